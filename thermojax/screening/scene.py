"""The static background of a thermal frame, whose shift measures the sensor's drift."""

import math
from typing import NamedTuple

import numpy as np

_ROW_COUNT = 40
_MODE_WIDTH_KELVIN = 0.25
# Pixels that are this much warmer than the background may show people.
_FOREGROUND_KELVIN = 4.0
_MIN_STATIC_FRACTION = 0.4
_REFRESH_SECONDS = 60.0
_HIDDEN_TIMEOUT_SECONDS = 3.0


class Shift(NamedTuple):
    """`is_reliable` is False if the two frames have too little background in common."""

    kelvin: float
    is_reliable: bool


def subsample_scene(celsius: np.ndarray) -> np.ndarray:
    step = max(1, len(celsius) // _ROW_COUNT)
    return celsius[::step, ::step].copy()


def measure_background_celsius(scene: np.ndarray) -> float:
    return float(np.quantile(scene, 0.1))


def measure_shift(scene: np.ndarray, earlier_scene: np.ndarray) -> Shift:
    """Returns the mode of the pixels' changes, which moving people do not affect."""
    changes = np.sort(scene - earlier_scene, axis=None)
    counts = np.searchsorted(changes, changes + _MODE_WIDTH_KELVIN) - np.arange(len(changes))
    mode = changes[counts.argmax()] + _MODE_WIDTH_KELVIN / 2
    is_background = [
        frame < measure_background_celsius(frame) + _FOREGROUND_KELVIN
        for frame in (scene, earlier_scene)
    ]
    background_count = max(np.logical_and(*is_background).sum(), 0.1 * scene.size)
    return Shift(
        float(np.median(changes[np.abs(changes - mode) < _MODE_WIDTH_KELVIN])),
        bool(counts.max() >= _MIN_STATIC_FRACTION * background_count),
    )


class SceneDrift:
    """Accumulates the scene's shift since the first frame."""

    def __init__(self) -> None:
        self._anchor: np.ndarray | None = None
        self._anchor_time = -math.inf
        self._anchor_drift = 0.0
        self._drift = 0.0
        self._match_time = -math.inf

    def update(self, time: float, scene: np.ndarray) -> float | None:
        """Returns the drift in kelvin, or None while the background is hidden.

        A background that stays different, as after the camera was moved, becomes the new anchor.
        """
        if self._anchor is not None and (shift := measure_shift(scene, self._anchor)).is_reliable:
            self._drift = self._anchor_drift + shift.kelvin
        elif time - self._match_time < _HIDDEN_TIMEOUT_SECONDS:
            return None
        else:
            self._anchor_time = -math.inf
        self._match_time = time
        if time - self._anchor_time > _REFRESH_SECONDS:
            self._anchor = scene
            self._anchor_time = time
            self._anchor_drift = self._drift
        return self._drift
