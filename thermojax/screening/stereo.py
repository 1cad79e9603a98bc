"""Estimation of a face's distance and offset from landmark disparity, or from landmark spread.

A point is a complex number, x + iy in pixels, so that one product scales and rotates it.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thermojax.imaging.geometry import Points

_RIDGE_PENALTY = 1.0


class FaceObservation(NamedTuple):
    """One face's landmarks in each camera, and the confidence of the thermal ones."""

    thermal: Points
    confidence: np.ndarray
    visible: Points | None


def convert_to_complex(points: Points) -> np.ndarray:
    return np.asarray(points) @ (1, 1j)


def convert_to_points(numbers: np.ndarray) -> Points:
    return np.stack([np.real(numbers), np.imag(numbers)], -1)


def measure_spread_px(points: Points) -> float:
    return float(np.std(convert_to_complex(points)))


@dataclasses.dataclass(frozen=True)
class Stereo:
    """thermal = scale * visible + shift + baseline / distance. Each field is [real, imaginary].

    Attributes:
        weights: The paper's regression (eqs. 3 and 4) on `extract_features`, if it fits better.
    """

    scale: list[float]
    shift: list[float]
    baseline: list[float]
    weights: list[list[float]] | None = None

    @classmethod
    def fit(cls, observations: Sequence[FaceObservation], distances_m: np.ndarray) -> "Stereo":
        visible, thermal = (
            convert_to_complex(np.array([s[i] for s in observations])) for i in (2, 0)
        )
        terms = np.stack(np.broadcast_arrays(visible, 1, 1 / distances_m[:, None]), -1)
        return cls(
            *convert_to_points(np.linalg.lstsq(terms.reshape(-1, 3), thermal.ravel())[0]).tolist()
        )

    @property
    def zoom(self) -> float:
        """Thermal pixels per visible pixel."""
        return abs(complex(*self.scale))

    def map_to_thermal(self, visible: np.ndarray, distance_m: float | np.ndarray) -> np.ndarray:
        parallax = complex(*self.baseline) / distance_m
        return complex(*self.scale) * visible + complex(*self.shift) + parallax

    def map_to_visible(self, thermal: np.ndarray, distance_m: float) -> np.ndarray:
        return (thermal - self.map_to_thermal(np.zeros(()), distance_m)) / complex(*self.scale)

    def _compute_disparities(self, observation: FaceObservation) -> np.ndarray:
        """Returns complex disparities, scaled so that the real part is 1 / distance.

        The real part lies along the baseline, and the imaginary part across it.
        """
        assert observation.visible is not None
        at_infinity = self.map_to_thermal(convert_to_complex(observation.visible), np.inf)
        return (convert_to_complex(observation.thermal) - at_infinity) / complex(*self.baseline)

    def compute_distance_m(self, observation: FaceObservation) -> float:
        return 1 / max(float(self._compute_disparities(observation).real.mean()), 1e-3)

    def extract_features(self, observation: FaceObservation) -> np.ndarray:
        """Returns the paper's lengths and angles, the face's column (for offset), and a bias."""
        disparities = self._compute_disparities(observation)
        column = observation.thermal[:, 0].mean()
        return np.concatenate([np.abs(disparities), np.angle(disparities), [column, 1]])

    def fit_regression(
        self, observations: Sequence[FaceObservation], positions_m: np.ndarray
    ) -> "Stereo":
        """Returns a copy with `weights`, fitted by ridge regression on standardized features.

        Args:
            positions_m: [n, 2] distance and offset of each observation.
        """
        rows = np.array([self.extract_features(observation)[:-1] for observation in observations])
        mean = rows.mean(0)
        deviation = rows.std(0) + 1e-6
        z = (rows - mean) / deviation
        slopes = np.linalg.solve(z.T @ z + _RIDGE_PENALTY * np.eye(len(mean)), z.T @ positions_m)
        slopes /= deviation[:, None]
        weights = np.vstack([slopes, positions_m.mean(0) - mean @ slopes])
        return dataclasses.replace(self, weights=weights.tolist())


@dataclasses.dataclass(frozen=True)
class Rig:
    """The thermal camera's geometry. A length in `px_m` is pixels at a distance of one meter."""

    focal_px: float
    center_px: float
    box_px_m: float
    spread_px_m: float
    stereo: Stereo | None

    def estimate_position(self, observation: FaceObservation) -> tuple[float, float]:
        """Returns distance and offset in meters.

        Face size varies little, so a stereo estimate that disagrees with it is discarded.
        """
        distance_m = self.spread_px_m / max(measure_spread_px(observation.thermal), 1e-3)
        stereo_distance_m = (
            self.stereo
            and observation.visible is not None
            and self.stereo.compute_distance_m(observation)
        )
        if self.stereo and stereo_distance_m and 0.75 < stereo_distance_m / distance_m < 1.33:
            if self.stereo.weights:
                return tuple(
                    (self.stereo.extract_features(observation) @ self.stereo.weights).tolist()
                )
            distance_m = stereo_distance_m
        column = float(observation.thermal[:, 0].mean())
        return distance_m, (column - self.center_px) * distance_m / self.focal_px
