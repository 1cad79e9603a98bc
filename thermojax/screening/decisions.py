"""From each track's samples to events: normal, elevated, or no reading with its reason.

Invariants:
- A decision is displayed only in a frame whose own sample agrees with it.
- After a gap, an occlusion or a changed reading, the person is decided again, under a new number.
"""

import itertools
import math

from thermojax.screening.calibration import Calibration
from thermojax.screening.population import PopulationReference
from thermojax.screening.tracking import Track
from thermojax.screening.visits import Event, Sample, Visit, average_samples


class Decider:
    """Groups each track's samples into visits and emits their events.

    Attributes:
        is_simulated: Whether the current frames are simulated, which each event states.
    """

    def __init__(self, calibration: Calibration) -> None:
        assert calibration.readings
        self.is_simulated = False
        self._camera = calibration.camera
        self._readings = calibration.readings
        has_blackbody = calibration.room.blackbody is not None
        self._population = None if has_blackbody else PopulationReference(calibration.readings)
        self._numbers = itertools.count(1)
        self._visits: dict[Track, Visit] = {}
        self._events: list[Event] = []

    @property
    def _threshold(self) -> float:
        if self._population is None:
            return self._readings.threshold_celsius
        if self._population.celsius is None:
            return math.inf
        return self._population.celsius + self._population.margin_kelvin

    def take_events(self) -> list[Event]:
        events = self._events
        self._events = []
        return events

    def is_decided(self, track: Track, skin_celsius: float) -> bool:
        """Returns whether this reading would only confirm the track's event."""
        visit = self._visits.get(track)
        if visit is None or track.is_interrupted:
            return False
        return visit.agrees_with_event(skin_celsius, self._threshold)

    def observe_track(self, track: Track, result: Sample | str) -> None:
        """Processes the current frame's sample of a track, or the fault that prevented one."""
        if self._population:
            self._population.expire(track.last_seen_time)
        visit = self._get_current_visit(track, is_readable=isinstance(result, Sample))
        visit.add_frame(track.last_seen_time, track.box)
        if isinstance(result, str):
            visit.add_fault(result)
            return
        visit.add_sample(result, self._threshold)
        if group := visit.take_current_group(self._threshold):
            self._emit_reading(visit, group)
            visit.is_confirmed = visit.agrees_with_event(result.skin_celsius, self._threshold)

    def _get_current_visit(self, track: Track, is_readable: bool) -> Visit:
        previous = self._visits.get(track)
        if previous and not (track.is_interrupted or previous.is_identity_uncertain(is_readable)):
            return previous
        is_continuation = bool(previous and previous.event) and not track.is_interrupted
        visit = Visit(0, track.last_seen_time, is_continuation)
        if previous and not self._close_visit(previous, is_track_over=False):
            # It was too short to report, so its frames count towards the next visit's report.
            visit.number = previous.number
            visit.frame_count = previous.frame_count
        else:
            visit.number = next(self._numbers)
        self._visits[track] = visit
        return visit

    def close_track(self, track: Track) -> None:
        if visit := self._visits.pop(track, None):
            self._close_visit(visit, is_track_over=True)

    def _close_visit(self, visit: Visit, is_track_over: bool) -> bool:
        """Emits the outstanding events, and returns whether the visit has had an event."""
        if group := visit.take_final_group(self._threshold):
            self._emit_reading(visit, group)
        if visit.should_report_no_reading(self._threshold, is_track_over):
            self._emit_event(visit, {"reason": visit.get_reason(), "frames": len(visit.pending)})
        return visit.event is not None

    def _classify_sample(self, sample: Sample) -> Event:
        skin = sample.skin_celsius
        decision = "elevated" if skin >= self._threshold else "normal"
        if self._population is None:
            values = {"skin_celsius": skin, "core_celsius": skin + self._readings.offset_celsius}
        elif self._population.celsius is None:
            return {"reason": "reference_missing"}
        else:
            values = {"relative_kelvin": skin - self._population.celsius}
        return {"decision": decision} | {key: round(value, 2) for key, value in values.items()}

    def _emit_reading(self, visit: Visit, group: list[Sample]) -> None:
        mean = average_samples(group)
        fields = self._classify_sample(mean) | {
            "time": mean.time,
            "distance_m": round(mean.distance_m, 2),
            "offset_m": round(mean.offset_m, 2),
            "frames": len(group),
            "box": mean.box.round(1).tolist(),
        }
        # A person who stays in view must not fill the reference.
        if self._population and visit.event is None and not visit.is_continuation:
            self._population.add(visit.time, mean.skin_celsius, mean.sensor_error)
        visit.decided_celsius = mean.skin_celsius
        self._emit_event(visit, fields)

    def _emit_event(self, visit: Visit, fields: Event) -> None:
        if visit.event is not None:
            visit.number = next(self._numbers)
        visit.event = {
            "camera": self._camera,
            "time": visit.time,
            "track": visit.number,
            "decision": "no_reading",
            "reason": None,
            **dict.fromkeys(("skin_celsius", "core_celsius", "relative_kelvin")),
            **dict.fromkeys(("distance_m", "offset_m", "frames")),
            "box": visit.box.round(1).tolist(),
            "simulated": self.is_simulated,
        } | fields
        self._events.append(visit.event)

    def describe_track(self, track: Track) -> Event:
        """Returns the track's event if the latest frame confirms it, or else its waiting state."""
        visit = self._visits[track]
        waiting = {"decision": "waiting", "reason": visit.fault}
        face = visit.event if visit.is_confirmed and visit.event else waiting
        return face | {"track": visit.number, "box": track.box.round(1).tolist()}
