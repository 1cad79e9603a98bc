"""The face tracker, on boxes of people who follow known trajectories."""

import numpy as np
import pytest

from thermojax.imaging import boxes
from thermojax.screening.stereo import Rig
from thermojax.screening.tracking import Tracker

SHAPE = (512, 640)
FOCAL_PX = 1000
FACE_SIZE_M = 0.2
FRAME_SECONDS = 0.125
NO_BOXES = np.zeros((0, 4))


@pytest.fixture
def tracker():
    return Tracker(Rig(FOCAL_PX, SHAPE[1] / 2, FACE_SIZE_M * FOCAL_PX, 60, None), SHAPE)


def project_box(offset_m, distance_m):
    """Returns the box of a face at the camera's height."""
    scale = FOCAL_PX / distance_m
    center = np.array([SHAPE[1] / 2 + scale * offset_m, SHAPE[0] / 2])
    return boxes.create_centered(center, np.full(2, scale * FACE_SIZE_M))


def track_standing_person(tracker, frame_count=8, frame_seconds=FRAME_SECONDS):
    """Returns the track of a person who stands at 2 m, and the time of the last frame."""
    for index in range(frame_count):
        time = (index + 1) * frame_seconds
        assert tracker.update(time, project_box(0, 2)[None]) == []
    (track,) = tracker.tracks
    return track, time


def skip_frames(tracker, time, frame_count):
    """Passes frames without faces. Returns the time of the last one, and the ended tracks."""
    ended = []
    for _ in range(frame_count):
        time += FRAME_SECONDS
        ended += tracker.update(time, NO_BOXES)
    return time, ended


def test_track_estimates_position_and_velocity_from_noisy_boxes(tracker):
    random = np.random.default_rng(0)
    for time in np.arange(1, 25) * FRAME_SECONDS:
        box = project_box(-0.3 + 0.2 * time, 3 - 0.5 * time) + random.normal(0, 1, 4)
        assert tracker.update(time, box[None]) == []
        (track,) = tracker.tracks
        assert not track.is_interrupted
    np.testing.assert_allclose(track.state, (0.3, 0, 1.5, 0.2, 0, -0.5), atol=0.04)


@pytest.mark.parametrize("is_occluded", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_crossing_people_keep_their_tracks_and_are_marked_interrupted(tracker, seed, is_occluded):
    """Their distances differ too little to identify them, so only their velocities do."""
    random = np.random.default_rng(seed)
    tracks = None
    interrupted_frames = [], []
    for frame, offset_m in enumerate(np.linspace(-0.45, 0.45, 25)):
        face_boxes = np.array([project_box(offset_m, 2), project_box(-offset_m, 2.1)])
        face_boxes += random.normal(0, 1, face_boxes.shape)
        visible_count = 1 if is_occluded and abs(offset_m) < 0.08 else 2
        detections = random.permutation(face_boxes[:visible_count])
        assert tracker.update((frame + 1) * FRAME_SECONDS, detections) == []
        tracks = tracks or sorted(tracker.tracks, key=lambda track: track.box[0])
        assert len(tracker.tracks) == 2
        for person in range(visible_count):
            if frame != 12:  # There the two boxes coincide.
                np.testing.assert_array_equal(tracks[person].box, face_boxes[person])
            if tracks[person].is_interrupted:
                interrupted_frames[person].append(frame)
    # The flag is set in the first frame after the overlap, or after the occluded person's gap.
    assert interrupted_frames == (([], [15]) if is_occluded else ([14], [14]))


@pytest.mark.parametrize(("missed_count", "is_interrupted"), [(1, False), (2, True), (14, True)])
def test_track_survives_a_gap_and_marks_a_long_one(tracker, missed_count, is_interrupted):
    track, time = track_standing_person(tracker)
    time, ended = skip_frames(tracker, time, missed_count)
    ended += tracker.update(time + FRAME_SECONDS, project_box(0, 2)[None])
    assert (tracker.tracks, ended, track.is_interrupted) == ([track], [], is_interrupted)
    tracker.update(time + 2 * FRAME_SECONDS, project_box(0, 2)[None])
    assert not track.is_interrupted


def test_frame_interval_of_a_slow_stream_is_not_a_gap(tracker):
    track, time = track_standing_person(tracker, frame_seconds=0.5)
    assert not track.is_interrupted
    tracker.update(time + 1, project_box(0, 2)[None])
    assert tracker.tracks == [track] and track.is_interrupted


@pytest.mark.parametrize(("frame_count", "timeout_frame_count"), [(2, 6), (3, 16)])
def test_unconfirmed_tracks_time_out_sooner(tracker, frame_count, timeout_frame_count):
    track, time = track_standing_person(tracker, frame_count)
    time, ended = skip_frames(tracker, time, timeout_frame_count)
    assert ended == []
    time, ended = skip_frames(tracker, time, 1)
    assert ended == [track] and tracker.tracks == []


@pytest.mark.parametrize(
    ("jump_m", "track_count", "is_interrupted"),
    [(0.02, 1, False), (0.09, 1, True), (0.3, 2, False)],
)
def test_jump_interrupts_a_track_or_starts_another(tracker, jump_m, track_count, is_interrupted):
    track, time = track_standing_person(tracker)
    tracker.update(time + FRAME_SECONDS, project_box(jump_m, 2)[None])
    assert (len(tracker.tracks), track.is_interrupted) == (track_count, is_interrupted)


def test_box_at_the_frame_border_starts_no_track(tracker):
    tracker.update(FRAME_SECONDS, np.array([[0.0, 200, 60, 300], [580, 200, 640, 300]]))
    assert tracker.tracks == []
