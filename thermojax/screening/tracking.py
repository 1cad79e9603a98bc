"""Face tracking across frames and occlusions, with a Kalman filter in meters."""

import collections
import dataclasses
import itertools
import statistics

import numpy as np

from thermojax.imaging import boxes
from thermojax.screening.stereo import Rig

# For lateral, vertical and forward velocity: the initial standard deviation in m/s, and the growth
# of its variance per second.
_INITIAL_VELOCITY_STD = np.array([0.4, 0.2, 0.6])
_PROCESS_NOISE = np.array([0.03, 0.01, 0.08])
# The standard deviation of a box's center and side, as a fraction of its side.
_MEASUREMENT_STD = np.array([0.08, 0.08, 0.06])
_GATING_THRESHOLD = 18.0
# A track may have switched to another person after a gap, a jump (by this squared Mahalanobis
# distance, and to a box of lower IoU), or an overlap of this IoU with another face.
_MAX_GAP_SECONDS = 0.3
_MAX_JUMP = 10.0
_MIN_JUMP_IOU = 0.6
_MAX_OVERLAP = 0.25
MIN_CONFIRMED_HIT_COUNT = 3
CONFIRMED_TIMEOUT_SECONDS = 2.0
_UNCONFIRMED_TIMEOUT_SECONDS = 0.8
_RECENT_SECONDS = 0.3


@dataclasses.dataclass(eq=False)
class Track:
    """One face's filter state.

    Attributes:
        state: [6] position in meters and velocity in m/s.
        box: The latest detection, made at `last_seen_time`.
        is_interrupted: The latest box may show another person than the one before it.
    """

    state: np.ndarray
    covariance: np.ndarray
    box: np.ndarray
    last_seen_time: float
    hit_count: int = 1
    is_interrupted: bool = False
    is_overlapping: bool = False


class Tracker:
    def __init__(self, rig: Rig, shape: tuple[int, ...]) -> None:
        self._rig = rig
        self._frame_size = np.array(shape[::-1])
        self._time = 0.0
        self._frame_times = collections.deque[float](maxlen=10)
        self._mean_forward_speed = 0.0  # The initial forward speed of a new track.
        self.tracks: list[Track] = []

    def _is_truncated(self, box: np.ndarray) -> bool:
        return bool((box[:2] < 1).any() or (box[2:] > self._frame_size - 1).any())

    def _measure_position(self, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns a box's position and covariance. Size errors act along the line of sight."""
        distance_m = self._rig.box_px_m / boxes.compute_sizes(box)[1]
        ray = np.append((boxes.compute_centers(box) - self._frame_size / 2) / self._rig.focal_px, 1)
        noise_factor = np.diag(np.full(3, self._rig.box_px_m / self._rig.focal_px))
        noise_factor[:, 2] = ray * distance_m
        noise_factor *= _MEASUREMENT_STD * (3 if self._is_truncated(box) else 1)
        return ray * distance_m, noise_factor @ noise_factor.T

    def _predict_tracks(self, seconds: float) -> None:
        transition = np.kron([[1, seconds], [0, 1]], np.eye(3))
        growth = [[seconds**3 / 3, seconds**2 / 2], [seconds**2 / 2, seconds]]
        noise = np.kron(growth, np.diag(_PROCESS_NOISE))
        for track in self.tracks:
            track.state = transition @ track.state
            track.covariance = transition @ track.covariance @ transition.T + noise

    def _is_expired(self, track: Track, time: float) -> bool:
        timeout_seconds = (
            CONFIRMED_TIMEOUT_SECONDS
            if track.hit_count >= MIN_CONFIRMED_HIT_COUNT
            else _UNCONFIRMED_TIMEOUT_SECONDS
        )
        position = track.state[:3]
        is_outside = (
            np.abs(position[:2]) * self._rig.focal_px > 0.55 * self._frame_size * position[2]
        )
        return time - track.last_seen_time > (
            min(0.4, timeout_seconds) if is_outside.any() else timeout_seconds
        )

    def _compute_max_gap_seconds(self) -> float:
        """Returns the longest absence that is not a gap. It exceeds the frame interval."""
        intervals = [b - a for a, b in itertools.pairwise(self._frame_times)]
        return max(_MAX_GAP_SECONDS, 1.5 * statistics.median_low(intervals or [0]))

    def _mark_overlaps(self, time: float, faces: np.ndarray) -> None:
        for track in self.tracks:
            if track.last_seen_time == time:
                is_overlapping = (boxes.compute_iou(track.box, faces) > _MAX_OVERLAP).sum() > 1
                track.is_interrupted |= track.is_overlapping and not is_overlapping
                track.is_overlapping = bool(is_overlapping)

    def advance(self, time: float) -> list[Track]:
        """Predicts the tracks at `time`, and returns those that have ended."""
        self._predict_tracks(time - self._time)
        self._time = time
        ended = [track for track in self.tracks if self._is_expired(track, time)]
        self.tracks = [track for track in self.tracks if track not in ended]
        return ended

    def update(self, time: float, faces: np.ndarray) -> list[Track]:
        """Processes one frame's [n, 4] boxes, and returns the tracks that have ended."""
        ended = self.advance(time)
        self._frame_times.append(time)
        max_gap_seconds = self._compute_max_gap_seconds()
        measurements = [self._measure_position(box) for box in faces]
        costs = []
        for track, (face_index, (position, noise)) in itertools.product(
            self.tracks, enumerate(measurements)
        ):
            innovation = position - track.state[:3]
            innovation_covariance = track.covariance[:3, :3] + noise
            distance = innovation @ np.linalg.solve(innovation_covariance, innovation)
            # A box that a hat or a neighbor has distorted still overlaps the last one.
            overlaps = (
                time - track.last_seen_time < _RECENT_SECONDS
                and boxes.compute_iou(track.box, faces[face_index]) > 0.35
            )
            if distance < _GATING_THRESHOLD or overlaps:
                penalty = 3 if track.hit_count < MIN_CONFIRMED_HIT_COUNT else 0
                cost = distance + np.linalg.slogdet(innovation_covariance)[1] + penalty
                innovation_covariance *= max(1, distance / 6) ** 2
                costs.append((cost, face_index, track, innovation, innovation_covariance, distance))
        unmatched_indices = set(range(len(faces)))
        for _, face_index, track, innovation, innovation_covariance, distance in sorted(
            costs, key=lambda cost: cost[0]
        ):
            if face_index in unmatched_indices and track.last_seen_time < time:
                is_jump = (
                    distance > _MAX_JUMP
                    and boxes.compute_iou(track.box, faces[face_index]) < _MIN_JUMP_IOU
                )
                track.is_interrupted = bool(
                    time - track.last_seen_time > max_gap_seconds or is_jump
                )
                gain = track.covariance[:, :3] @ np.linalg.inv(innovation_covariance)
                track.state = track.state + gain @ innovation
                track.covariance = track.covariance - gain @ track.covariance[:3]
                track.box = faces[face_index]
                track.last_seen_time = time
                track.hit_count += 1
                if track.hit_count > 2 * MIN_CONFIRMED_HIT_COUNT:
                    self._mean_forward_speed += 0.05 * (track.state[5] - self._mean_forward_speed)
                unmatched_indices.remove(face_index)
        for face_index in sorted(unmatched_indices):
            if not self._is_truncated(faces[face_index]):
                state = np.zeros(6)
                covariance = np.diag(np.append(np.zeros(3), _INITIAL_VELOCITY_STD**2))
                state[:3], covariance[:3, :3] = measurements[face_index]
                state[5] = self._mean_forward_speed
                self.tracks.append(Track(state, covariance, faces[face_index], time))
        self._mark_overlaps(time, faces)
        return ended
