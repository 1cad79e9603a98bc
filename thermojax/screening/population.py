"""The reference temperature without a blackbody: recent readings that were not elevated."""

import collections
import math
from typing import NamedTuple

import numpy as np

from thermojax.screening.calibration import Readings

_MAX_MEMBER_COUNT = 15
_MIN_CANDIDATE_COUNT = 5
_MIN_MEMBER_COUNT = 3
_MAX_AGE_SECONDS = 900
# A reference that the camera reads as this much warmer than usual may consist of fevers.
_MAX_CAMERA_ERROR_KELVIN = 1.5
_MIN_SEED_BAND_KELVIN = 0.3
_MAX_QUANTILE = 2 / 3


class _Entry(NamedTuple):
    time: float
    skin_celsius: float


class PopulationReference:
    def __init__(self, readings: Readings) -> None:
        self._readings = readings
        self.margin_kelvin = readings.threshold_celsius - readings.afebrile_median_celsius
        self._members = collections.deque[_Entry](maxlen=_MAX_MEMBER_COUNT)
        self._candidates = collections.deque[_Entry](maxlen=_MAX_MEMBER_COUNT)
        self._elevated = collections.deque[_Entry](maxlen=_MAX_MEMBER_COUNT)
        self._last_reference = math.inf
        self.celsius: float | None = None

    def expire(self, time: float) -> None:
        """Drops the readings that are too old, or from before the clock was set back."""
        for entries in (self._members, self._candidates, self._elevated):
            if entries and not 0 <= time - entries[0].time < _MAX_AGE_SECONDS:
                recent = [entry for entry in entries if 0 <= time - entry.time < _MAX_AGE_SECONDS]
                entries.clear()
                entries.extend(recent)
                self._update_reference()

    def add(self, time: float, skin_celsius: float, sensor_drift: float) -> None:
        """Adds a subject's reading, from which `sensor_drift` has been subtracted."""
        entry = _Entry(time, skin_celsius)
        threshold = self._readings.threshold_celsius
        lower_celsius = min(skin_celsius, skin_celsius + sensor_drift)
        is_implausible = lower_celsius >= threshold + _MAX_CAMERA_ERROR_KELVIN
        if self.celsius is not None:
            is_elevated = is_implausible or skin_celsius >= self.celsius + self.margin_kelvin
            (self._elevated if is_elevated else self._members).append(entry)
        # An expired reference still bounds the next, unless the camera's own reading is normal.
        elif not is_implausible and (
            skin_celsius < self._last_reference + self.margin_kelvin or lower_celsius < threshold
        ):
            self._candidates.append(entry)
            self._seed_members(skin_celsius - lower_celsius)
        self._update_reference()

    def _seed_members(self, drift_allowance: float) -> None:
        """Seeds the members from the coolest candidates, which excludes even a febrile majority."""
        if len(self._candidates) < _MIN_CANDIDATE_COUNT:
            return
        coolest = sorted(entry.skin_celsius for entry in self._candidates)[:2]
        seed = sum(coolest) / 2
        ceiling = seed + max(self.margin_kelvin, _MIN_SEED_BAND_KELVIN)
        members = [entry for entry in self._candidates if entry.skin_celsius < ceiling]
        is_plausible = (
            seed - drift_allowance
            <= self._readings.afebrile_median_celsius + _MAX_CAMERA_ERROR_KELVIN
        )
        if is_plausible and len(members) >= _MIN_MEMBER_COUNT:
            self._members.extend(members)
            self._candidates.clear()

    def _update_reference(self) -> None:
        """Estimates the median of healthy people.

        Some of them are judged elevated and left out, which would lower the members' median, so
        the number of elevated readings (never their values) raises the quantile, within a limit.
        """
        if len(self._members) < _MIN_MEMBER_COUNT:
            self._candidates.extend(self._members)
            self._members.clear()
            self.celsius = None
            return
        elevated_count = sum(entry.time >= self._members[0].time for entry in self._elevated)
        quantile = min(_MAX_QUANTILE, (1 + elevated_count / len(self._members)) / 2)
        values = [entry.skin_celsius for entry in self._members]
        self.celsius = self._last_reference = float(np.quantile(values, quantile))
