"""Measuring the sensor's error on a blackbody, and deciding whether the blackbody is valid.

Sensor drift moves the readings of the blackbody and of the scene alike, and a change in the room
moves the scene's alone. The change in a valid blackbody's reading therefore lies between zero and
the scene's change. Anything else is a fault of the blackbody.
"""

import math
from typing import NamedTuple

import numpy as np

from thermojax.imaging import boxes
from thermojax.screening.calibration import Room, SensorBaseline
from thermojax.screening.scene import measure_background_celsius, measure_shift

_MAX_SPREAD_KELVIN = 0.5
_MAX_SENSOR_ERROR_KELVIN = 5.0
_TOLERANCE_KELVIN = 0.25
# Since the calibration, the camera and the room may have moved in opposite directions.
_BASELINE_TOLERANCE_KELVIN = 1.0
_MAX_ROOM_KELVIN_PER_SECOND = 0.001
# Each refresh of the anchor discards this much unexplained change, and carries the rest over.
_REFRESH_SECONDS = 600.0
_REFRESH_TOLERANCE_KELVIN = 0.05
# How long a changed scene, or a blackbody that was wrong from the start, must stay consistent.
_CONFIRMATION_SECONDS = 120.0


def measure_blackbody_error(celsius: np.ndarray, faces: np.ndarray, room: Room) -> float | None:
    """Returns the sensor's error in kelvin, or None if the blackbody is hidden or uneven."""
    blackbody = room.blackbody
    assert blackbody
    box = np.array(blackbody.box)
    heads = boxes.create_centered(boxes.compute_centers(faces), 1.3 * boxes.compute_sizes(faces))
    x0, y0, x1, y1 = np.rint(
        boxes.create_centered(boxes.compute_centers(box), boxes.compute_sizes(box) / 2)
    ).astype(int)
    low, median, high = np.quantile(celsius[y0:y1, x0:x1], (0.05, 0.5, 0.95))
    surface = room.compute_surface_celsius(median, blackbody.emissivity, blackbody.distance_m)
    error = surface - blackbody.celsius
    is_hidden = boxes.compute_areas(boxes.compute_intersection(heads, box)).any()
    if is_hidden or high - low >= _MAX_SPREAD_KELVIN or not abs(error) < _MAX_SENSOR_ERROR_KELVIN:
        return None
    # The error was found at the surface; at the sensor it is smaller by the emissivity.
    return error * blackbody.emissivity


def _compute_excess(blackbody_change: float, scene_change: float) -> float:
    """Returns the part of the blackbody's change that neither drift nor the room explains."""
    low, high = sorted((0.0, scene_change))
    return blackbody_change - min(max(blackbody_change, low), high)


def _clip_magnitude(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


class _Anchor(NamedTuple):
    """A frame in which the blackbody was accepted, and the sensor's error in it."""

    time: float
    scene: np.ndarray
    error: float


class BlackbodyMonitor:
    """A rejection never expires: it ends when the blackbody agrees with the scene again.

    Args:
        baseline: The readings at calibration. Without it, the first frame is assumed to be valid.
    """

    def __init__(self, baseline: SensorBaseline | None) -> None:
        self.is_rejected = False
        self._baseline = baseline
        self._anchor: _Anchor | None = None
        self._error = 0.0
        # What the room, and not the sensor, has added to the scene since the anchor.
        self._room_change = 0.0
        self._update_time = 0.0
        self._confirmation_start = math.inf

    def _matches_baseline(self, scene: np.ndarray, measured: float) -> bool:
        background = measure_background_celsius(scene)
        self._baseline = self._baseline or SensorBaseline(measured, background)
        change = measured - self._baseline.error_kelvin
        scene_change = background - self._baseline.background_celsius
        is_strict = self.is_rejected and self._anchor is None
        excess = change - scene_change if is_strict else _compute_excess(change, scene_change)
        return abs(excess) <= _BASELINE_TOLERANCE_KELVIN

    def _has_confirmation_elapsed(self, time: float) -> bool:
        self._confirmation_start = min(self._confirmation_start, time)
        return time - self._confirmation_start >= _CONFIRMATION_SECONDS

    def _accept_unanchored(self, time: float, scene: np.ndarray, measured: float) -> bool:
        """Evaluates a reading in a frame whose scene has no anchor to be compared with."""
        if self._anchor is None:
            if self.is_rejected and not self._has_confirmation_elapsed(time):
                return False
        elif self.is_rejected:
            return False
        elif not self._has_confirmation_elapsed(time):
            return abs(measured - self._error) <= _TOLERANCE_KELVIN
        self._anchor = _Anchor(time, scene, measured)
        self._error = measured
        self._room_change = 0.0
        self._update_time = time
        self.is_rejected = False
        return True

    def _accept_anchored(
        self, time: float, scene: np.ndarray, measured: float, scene_change: float
    ) -> bool:
        assert self._anchor
        change = measured - self._anchor.error
        excess = _compute_excess(change, scene_change)
        age = time - self._anchor.time
        room_change = scene_change - change
        if abs(excess) > _TOLERANCE_KELVIN:
            self.is_rejected = True
            return False
        # The estimate of the room follows at a limited rate, and not at all after a rejection.
        max_step = _MAX_ROOM_KELVIN_PER_SECOND * (time - self._update_time)
        step = (
            0.0
            if self.is_rejected
            else _clip_magnitude(room_change + excess - self._room_change, max_step)
        )
        if abs(room_change - self._room_change - step) > _TOLERANCE_KELVIN:
            return False
        self.is_rejected = False
        self._error = measured
        self._room_change += step
        self._update_time = time
        if age > _REFRESH_SECONDS:
            discarded_excess = _clip_magnitude(excess, _REFRESH_TOLERANCE_KELVIN)
            self._anchor = _Anchor(time, scene, measured - excess + discarded_excess)
            self._room_change -= room_change + excess
        return True

    def update(
        self, time: float, scene: np.ndarray, measured: float | None
    ) -> tuple[float | None, bool]:
        """Processes a subsampled frame and its result from `measure_blackbody_error`.

        Returns:
            The sensor's error if it is known, and whether the blackbody was accepted in this
            frame. If it was not, the error is extrapolated from the scene.
        """
        shift = measure_shift(scene, self._anchor.scene) if self._anchor else None
        scene_change = shift.kelvin if shift and shift.is_reliable else None
        if scene_change is not None:
            self._confirmation_start = math.inf
        if measured is None:
            is_accepted = False
        elif not self._matches_baseline(scene, measured):
            self.is_rejected = True
            self._confirmation_start = math.inf
            is_accepted = False
        elif scene_change is None:
            is_accepted = self._accept_unanchored(time, scene, measured)
        else:
            is_accepted = self._accept_anchored(time, scene, measured, scene_change)
        if is_accepted:
            return measured, True
        if scene_change is None or self._anchor is None:
            return None, False
        return self._anchor.error + scene_change - self._room_change, False
