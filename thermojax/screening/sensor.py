"""Monitoring a thermal sensor for stalls, jumps and drift, against a blackbody and the scene."""

import math
from typing import NamedTuple

import numpy as np

from thermojax.screening.blackbody import BlackbodyMonitor, measure_blackbody_error
from thermojax.screening.calibration import Room, SensorBaseline
from thermojax.screening.scene import SceneDrift, measure_shift, subsample_scene

_JUMP_KELVIN = 0.2
_SETTLING_SECONDS = 0.4
_REFERENCE_TIMEOUT_SECONDS = 3.0


class Health(NamedTuple):
    """`error` is what the sensor adds to a temperature. It is valid only if `fault` is empty."""

    error: float = 0.0
    fault: str = ""


class Sensor:
    """Estimates the sensor's error in each frame. Its state persists across stream restarts."""

    def __init__(self, room: Room, baseline: SensorBaseline | None = None) -> None:
        self._room = room
        self._blackbody = BlackbodyMonitor(baseline)
        self._drift = SceneDrift()
        self._previous_scene: np.ndarray | None = None
        self._previous_time = math.inf
        # The sum of the forward steps of the camera's clock, which may be set back.
        self._elapsed = 0.0
        self._jump_time = -math.inf
        self._reference_time = -math.inf

    @property
    def is_blackbody_rejected(self) -> bool:
        return self._blackbody.is_rejected

    def restart_stream(self) -> None:
        self._previous_scene = None
        self._reference_time = -math.inf

    def is_stalled(self, celsius: np.ndarray) -> bool:
        """Returns whether the frame repeats the previous one, which sensor noise rules out."""
        previous = self._previous_scene
        return previous is not None and np.array_equal(subsample_scene(celsius), previous)

    def update(self, time: float, celsius: np.ndarray, faces: np.ndarray) -> Health:
        """Processes a frame and its [n, 4] face boxes, which may occlude the blackbody."""
        self._elapsed += max(0.0, time - self._previous_time)
        self._previous_time = time
        scene = subsample_scene(celsius)
        previous = self._previous_scene
        if previous is not None and abs(measure_shift(scene, previous).kelvin) > _JUMP_KELVIN:
            self._jump_time = self._elapsed
        self._previous_scene = scene
        if self._room.blackbody:
            measured = measure_blackbody_error(celsius, faces, self._room)
            error, is_referenced = self._blackbody.update(self._elapsed, scene, measured)
        else:
            error = self._drift.update(self._elapsed, scene)
            is_referenced = error is not None
        if is_referenced:
            self._reference_time = self._elapsed
        if self._elapsed - self._jump_time < _SETTLING_SECONDS:
            return Health(fault="sensor_jump")
        if error is None or self._elapsed - self._reference_time > _REFERENCE_TIMEOUT_SECONDS:
            return Health(fault="reference_missing")
        return Health(error)
