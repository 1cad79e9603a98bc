"""Evaluates a screener's events against the ground truth of a simulated walk."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from thermojax.imaging import boxes, geometry
from thermojax.screening.calibration import Calibration
from thermojax.screening.canthi import MIN_EYE_DISTANCE_PX, measure_eye_distance_px
from thermojax.screening.visits import Event
from thermojax.simulation.rig import FRAMES_PER_SECOND, PhantomRig
from thermojax.simulation.walks import FEVER_CELSIUS, Walk, Walker
from thermojax.stats.intervals import compute_wilson_interval

# A face is unobstructed if it is near enough, wholly in view and uncovered in this many frames.
CLEAR_FRAMES = 3
_MAX_HIDDEN_FRACTION = 0.6
# A head and the body below it, in meters relative to the center of the head.
_OUTLINE = np.array([[-0.1, -0.14, 0.1, 0.2], [-0.21, 0.16, 0.21, 9]])


def _project_face_box(walker: Walker, rig: PhantomRig, time: float) -> np.ndarray:
    return geometry.transform_points(
        rig.thermal.compute_projection(walker.get_position(time)), walker.annotation_m[0]
    ).ravel()


def list_faces(walk: Walk, rig: PhantomRig, time: float) -> list[tuple[Walker, np.ndarray, float]]:
    """Returns each person's box and the fraction of it that is hidden, nearest first."""
    frame = np.array(geometry.get_image_box(rig.thermal.shape), float)
    faces = []
    occluders = np.zeros((0, 4))
    for walker in reversed(walk.list_present(time)):
        box = _project_face_box(walker, rig, time)
        covered = boxes.compute_areas(boxes.compute_intersection(occluders, box)).max(initial=0)
        outside = boxes.compute_areas(box) - boxes.compute_areas(
            boxes.compute_intersection(box, frame)
        )
        faces.append((walker, box, float((covered + outside) / boxes.compute_areas(box))))
        occluders = np.vstack(
            [
                occluders,
                boxes.transform_boxes(
                    _OUTLINE, rig.thermal.compute_projection(walker.get_position(time))
                ),
            ]
        )
    return faces


def _count_unobstructed_frames(
    walk: Walk, rig: PhantomRig, range_m: Sequence[float]
) -> collections.Counter:
    counts = collections.Counter[Walker]()
    for time in np.arange(0, walk.seconds, 1 / FRAMES_PER_SECOND):
        if walk.is_frozen(time) or ("jump" in walk.hazards and time >= 7 and time % 7 < 0.4):
            continue
        for walker, _, hidden_fraction in list_faces(walk, rig, time):
            position = walker.get_position(time)
            landmarks = geometry.transform_points(
                rig.thermal.compute_projection(position), walker.annotation_m[1]
            )
            counts[walker] += bool(
                range_m[0] <= position[2] <= range_m[1]
                and measure_eye_distance_px(landmarks) >= MIN_EYE_DISTANCE_PX
                and not hidden_fraction
            )
    return counts


def match_event_to_subject(event: Event, walk: Walk, rig: PhantomRig) -> Walker | None:
    """Returns the person whose face overlaps the event's box most, apart from hidden ones."""
    overlaps = {
        walker: boxes.compute_iou(np.array(event["box"]), box)
        for walker, box, hidden_fraction in list_faces(walk, rig, event["time"])
        if hidden_fraction < _MAX_HIDDEN_FRACTION
    }
    best = max(overlaps, key=overlaps.__getitem__, default=None)
    return best if best and overlaps[best] > 0.2 else None


def _estimate_fraction(hits: Sequence[bool]) -> list[float] | None:
    if not len(hits):
        return None
    return [round(x, 4) for x in compute_wilson_interval(sum(hits), len(hits))]


def _summarize_errors(values: Sequence[float]) -> dict[str, float]:
    absolute_errors = np.abs(values)
    metrics = (
        {"mean": absolute_errors.mean(), "largest": absolute_errors.max(), "bias": np.mean(values)}
        if len(absolute_errors)
        else {}
    )
    return {name: round(float(value), 3) for name, value in metrics.items()}


def score_events(
    events: Sequence[Event], walk: Walk, rig: PhantomRig, calibration: Calibration
) -> dict[str, Any]:
    """Returns the screening metrics. Each fraction is [value, low, high], with a 95% interval.

    The oracle applies the calibration's threshold to the true skin temperature.
    """
    assert calibration.readings
    threshold = calibration.readings.threshold_celsius
    events_by_walker = collections.defaultdict(list)
    for event in events:
        events_by_walker[match_event_to_subject(event, walk, rig)].append(event)
    readings = [
        (w, e) for w in walk.walkers for e in events_by_walker[w] if e["decision"] != "no_reading"
    ]
    flagged = {walker: event["decision"] == "elevated" for walker, event in readings}
    counts = _count_unobstructed_frames(walk, rig, calibration.range_m)
    unobstructed = [
        w for w in walk.walkers if counts[w] >= CLEAR_FRAMES and not (w.glasses or w.cup)
    ]
    oracle = {walker: walker.skin_celsius >= threshold for walker in flagged}
    febrile = {walker: walker.core_celsius >= FEVER_CELSIUS for walker in walk.walkers}
    minutes = (walk.walkers[-1].start - walk.walkers[0].start + 0.5) / 60
    confusion_counts = collections.Counter(
        (febrile[walker], is_flagged) for walker, is_flagged in flagged.items()
    )
    summary = {
        "people": len(walk.walkers),
        "febrile": int(sum(febrile.values())),
        "people_per_minute": round(len(walk.walkers) / minutes, 1),
        "measured_per_minute": round(len(flagged) / minutes, 1),
        "one_event": _estimate_fraction(
            [len(events_by_walker[walker]) == 1 for walker in walk.walkers]
        ),
        "no_event": sum(not events_by_walker[walker] for walker in walk.walkers),
        "events_of_nobody": len(events_by_walker[None]),
        "unobstructed": len(unobstructed),
        "unobstructed_with_one_event": _estimate_fraction(
            [len(events_by_walker[walker]) == 1 for walker in unobstructed]
        ),
        "unobstructed_with_reading": _estimate_fraction(
            [walker in flagged for walker in unobstructed]
        ),
        "skin_error_kelvin": _summarize_errors(
            [e["skin_celsius"] - w.skin_celsius for w, e in readings if e["skin_celsius"]]
        ),
        "distance_error": _summarize_errors(
            [e["distance_m"] / w.get_position(e["time"])[2] - 1 for w, e in readings]
        ),
        "offset_error_m": _summarize_errors(
            [e["offset_m"] - w.get_position(e["time"])[0] for w, e in readings]
        ),
        "agreement_with_oracle": _estimate_fraction(
            [flagged[w] == oracle[w] for w in flagged if abs(w.skin_celsius - threshold) > 0.3]
        ),
        "true_positives": confusion_counts[True, True],
        "false_positives": confusion_counts[False, True],
        "true_negatives": confusion_counts[False, False],
        "false_negatives": confusion_counts[True, False],
        "not_measured": len(walk.walkers) - len(flagged),
        "reasons": dict(collections.Counter(e["reason"] for e in events if e["reason"])),
    }
    for prefix, decisions in (("", flagged), ("oracle_", oracle)):
        summary[f"{prefix}sensitivity"] = _estimate_fraction(
            [decisions[w] for w in decisions if febrile[w]]
        )
        summary[f"{prefix}specificity"] = _estimate_fraction(
            [not decisions[w] for w in decisions if not febrile[w]]
        )
    return summary | {"simulated": True}
