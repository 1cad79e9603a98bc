"""Conversion of a FLIR camera's counts to temperatures.

Atmospheric transmission applies once, over the whole distance, as in FLIR Tools. An external window
is at the lens. Thermimage instead has two half paths, with the window between them.
"""

import dataclasses

import numpy as np
from jaxtyping import Float

from thermojax.imaging.thermal import ZERO_CELSIUS


@dataclasses.dataclass(frozen=True)
class Planck:
    """One camera's calibration. The defaults are those of a FLIR SC660."""

    r1: float = 21106.77
    r2: float = 0.012545258
    b: float = 1501.0
    f: float = 1.0
    o: float = -7340.0
    x: float = 1.9
    alpha: tuple[float, float] = (0.006569, 0.01262)
    beta: tuple[float, float] = (-0.002276, -0.00667)

    def convert_to_counts(self, celsius: float) -> float:
        """Returns the signal of a black body at this temperature."""
        return self.r1 / (self.r2 * (np.exp(self.b / (celsius + ZERO_CELSIUS)) - self.f)) - self.o

    def convert_to_celsius(
        self, counts: Float[np.ndarray, "*shape"]
    ) -> Float[np.ndarray, "*shape"]:
        """Returns the temperature of the black body that gives this signal."""
        return self.b / np.log(self.r1 / (self.r2 * (counts + self.o)) + self.f) - ZERO_CELSIUS

    def compute_transmission(
        self, distance_m: float, air_celsius: float, humidity_percent: float
    ) -> float:
        """Returns the fraction of radiation that `distance_m` of air transmits."""
        saturated = np.exp(np.polyval((6.8455e-7, -0.00027816, 0.06939, 1.5587), air_celsius))
        water = np.sqrt(humidity_percent / 100 * saturated)
        near, far = np.exp(-np.sqrt(distance_m) * (self.alpha + np.multiply(self.beta, water)))
        return self.x * near + (1 - self.x) * far


@dataclasses.dataclass(frozen=True)
class Conditions:
    """The object's emissivity, and the air and window between it and the camera."""

    emissivity: float = 1.0
    distance_m: float = 0.0
    air_celsius: float = 20.0
    reflected_celsius: float = 20.0
    humidity_percent: float = 50.0
    window_celsius: float = 20.0
    window_transmission: float = 1.0


def compute_object_celsius(
    counts: Float[np.ndarray, "*shape"], camera: Planck, conditions: Conditions, air_paths: int = 1
) -> Float[np.ndarray, "*shape"]:
    """Returns the object's temperature, by inverting each layer from the lens to the object.

    It is NaN where less signal arrived than the surroundings alone would give.
    """
    air = (
        camera.compute_transmission(
            conditions.distance_m / air_paths, conditions.air_celsius, conditions.humidity_percent
        ),
        conditions.air_celsius,
    )
    window = conditions.window_transmission, conditions.window_celsius
    surface = conditions.emissivity, conditions.reflected_celsius
    layers = (air, window, air, surface) if air_paths == 2 else (window, air, surface)
    signal = np.asarray(counts, np.float64)
    with np.errstate(all="ignore"):
        for transmission, celsius in layers:
            if transmission != 1:  # Otherwise the layer emits nothing, whatever its temperature.
                emitted = (1 - transmission) * camera.convert_to_counts(celsius)
                signal = (signal - emitted) / transmission
        return np.where(signal + camera.o > 0, camera.convert_to_celsius(signal), np.nan)
