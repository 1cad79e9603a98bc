"""The samples of one subject: those of a track since its identity was last uncertain."""

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from thermojax.screening.tracking import MIN_CONFIRMED_HIT_COUNT

Event = dict[str, Any]

# Agreeing samples required for a decision while the subject is in view, and after the track ends.
DECISION_SAMPLE_COUNT = 4
MIN_SAMPLE_COUNT = 2
AGREEMENT_KELVIN = 0.3

_DISTANCE_FAULTS = ("too_few_pixels", "out_of_range")
_FACE_FAULTS = ("glasses", "turned_away", "blurred", "obstructed", "implausible")
_MAX_OBSCURED_SECONDS = 0.3
_SUBSTANTIAL_SECONDS = 0.7


class Sample(NamedTuple):
    """One frame's reading. `sensor_error` has been subtracted from `skin_celsius`."""

    skin_celsius: float
    time: float
    box: np.ndarray
    distance_m: float
    offset_m: float
    sensor_error: float


def average_samples(samples: Sequence[Sample]) -> Sample:
    """Returns the last sample with the mean temperature."""
    return samples[-1]._replace(skin_celsius=float(np.mean([s.skin_celsius for s in samples])))


@dataclasses.dataclass
class Visit:
    """Methods take `threshold`, the lowest skin temperature that is elevated (inf if unknown).

    Attributes:
        number: The `track` of its events.
        is_continuation: The same uninterrupted track has an earlier event.
        pending: The samples that no event accounts for.
        is_confirmed: The latest frame's sample agrees with `event`, which may thus be displayed.
    """

    number: int
    start_time: float
    is_continuation: bool = False
    time: float = math.nan
    box: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(4))
    frame_count: int = 0
    pending: collections.deque[Sample] = dataclasses.field(
        default_factory=lambda: collections.deque(maxlen=3 * DECISION_SAMPLE_COUNT)
    )
    fault_counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    fault: str = ""
    event: Event | None = None
    decided_celsius: float = math.nan
    max_celsius: float = -math.inf
    obscured_time: float = math.inf
    is_confirmed: bool = False

    def add_frame(self, time: float, box: np.ndarray) -> None:
        self.time = time
        self.box = box
        self.frame_count += 1
        self.is_confirmed = False

    def add_fault(self, fault: str) -> None:
        self.fault = fault
        self.fault_counts[fault] += 1
        if fault in _FACE_FAULTS:
            self.obscured_time = min(self.obscured_time, self.time)

    def add_sample(self, sample: Sample, threshold: float) -> None:
        self.fault = ""
        self.obscured_time = math.inf
        self.max_celsius = max(self.max_celsius, sample.skin_celsius)
        self.is_confirmed = self.agrees_with_event(sample.skin_celsius, threshold)
        if not self.is_confirmed:
            self.pending.append(sample)
            return
        # An outlier is discarded, unless it may be a fever.
        kept = [other for other in self.pending if self._is_unreported_fever(other, threshold)]
        self.pending.clear()
        self.pending.extend(kept)

    def agrees_with_event(self, skin_celsius: float, threshold: float) -> bool:
        if self.event is None or abs(skin_celsius - self.decided_celsius) > AGREEMENT_KELVIN:
            return False
        return self.event["decision"] != "normal" or skin_celsius < threshold

    def _is_unreported_fever(self, sample: Sample, threshold: float) -> bool:
        if sample.skin_celsius < threshold:
            return False
        if self.event is None:
            return True
        is_higher = sample.skin_celsius > self.decided_celsius + AGREEMENT_KELVIN
        return is_higher and self.event["decision"] != "elevated"

    def is_identity_uncertain(self, is_readable: bool) -> bool:
        """Returns whether the next frame's face may be another person's, despite the track."""
        obscured_seconds = self.time - self.obscured_time
        if self.event is not None:
            return obscured_seconds > _MAX_OBSCURED_SECONDS
        had_glasses = obscured_seconds >= _SUBSTANTIAL_SECONDS and self.get_reason() == "glasses"
        return is_readable and had_glasses

    def _group_pending(self) -> list[list[Sample]]:
        """Returns, for each pending sample, those that are at most 0.3 K warmer, in time order."""
        return [
            [s for s in self.pending if 0 <= s.skin_celsius - low.skin_celsius <= AGREEMENT_KELVIN]
            for low in self.pending
        ]

    def take_current_group(self, threshold: float) -> list[Sample]:
        """Removes and returns enough agreeing samples for a decision, with the latest frame's.

        A group that would be normal must not be interleaved with warmer readings.
        """
        groups = [group for group in self._group_pending() if group[-1].time == self.time]
        group = max(groups, key=len, default=[])
        if len(group) < DECISION_SAMPLE_COUNT:
            return []
        mean = average_samples(group).skin_celsius
        recent_celsius = [
            s.skin_celsius for s in self.pending if s.time >= group[-DECISION_SAMPLE_COUNT].time
        ]
        if mean < threshold and max(recent_celsius) > mean + AGREEMENT_KELVIN:
            return []
        return self._remove_pending(group)

    def take_final_group(self, threshold: float) -> list[Sample]:
        """Removes and returns the warmest agreeing samples of a finished visit, if any.

        A group this small gives no normal result if the visit has a clearly warmer sample.
        """
        groups = [group for group in self._group_pending() if len(group) >= MIN_SAMPLE_COUNT]
        if not groups:
            return []
        max_celsius = max(group_sample.skin_celsius for group in groups for group_sample in group)
        group = max((g for g in groups if any(s.skin_celsius == max_celsius for s in g)), key=len)
        mean = average_samples(group).skin_celsius
        if self.event is not None and abs(mean - self.decided_celsius) <= AGREEMENT_KELVIN:
            return []
        is_contradicted = self.max_celsius >= max(threshold, mean + AGREEMENT_KELVIN)
        return [] if mean < threshold and is_contradicted else self._remove_pending(group)

    def _remove_pending(self, group: list[Sample]) -> list[Sample]:
        times = {sample.time for sample in group}
        others = [sample for sample in self.pending if sample.time not in times]
        self.pending.clear()
        self.pending.extend(others)
        return group

    def should_report_no_reading(self, threshold: float, is_track_over: bool) -> bool:
        """Returns whether a visit that ends without a further reading must be reported."""
        if any(self._is_unreported_fever(sample, threshold) for sample in self.pending):
            return True
        if self.event is not None:
            return False
        is_substantial = self.time - self.start_time >= _SUBSTANTIAL_SECONDS
        if self.is_continuation:  # Subjects turn away and leave the range after a result.
            return is_substantial and self.get_reason() not in ("turned_away", *_DISTANCE_FAULTS)
        if is_track_over:
            return (
                self.frame_count >= MIN_CONFIRMED_HIT_COUNT or len(self.pending) >= MIN_SAMPLE_COUNT
            )
        return is_substantial

    def get_reason(self) -> str:
        """Returns the reason for no reading. Distance faults rank last: every visit starts far."""
        if len(self.pending) >= MIN_SAMPLE_COUNT or self.event is not None:
            return "implausible"
        faults = [f for f, _ in self.fault_counts.most_common() if f not in _DISTANCE_FAULTS]
        return next(iter(faults), "too_brief" if self.pending else self.fault or "too_brief")
