"""Thermal values, their unit, and their mapping to a network's range."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from thermojax.errors import UserError
from thermojax.imaging.previews import encode_preview

Unit = Literal["celsius", "counts", "display"]

ZERO_CELSIUS = 273.15
UNIT_NAMES = {"celsius": "°C", "counts": "raw counts", "display": "display intensity"}
AUTO_GAIN = "each image's minimum to maximum, apart from outlier pixels, became 0 to 255"
_MAX_OUTLIER_FRACTION = 0.02


def _reduce_blocks(values: np.ndarray, reduce: np.ufunc) -> np.ndarray:
    """Returns the minimum or maximum of every 3x3 block."""
    rows = reduce(reduce(values[:-2], values[1:-1]), values[2:])
    return reduce(reduce(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])


def compute_display_range(values: np.ndarray) -> tuple[float, float]:
    """Returns an image's minimum and maximum, apart from outliers such as dead pixels.

    The image's bulk is the range that whole 3x3 blocks reach. An outlier lies beyond it by more
    than twice its width. Many such pixels are a texture, not outliers.

    >>> image = np.repeat([20.0, 30.0], 18).reshape(6, 6)
    >>> image[0, 0] = -273
    >>> compute_display_range(image)
    (20.0, 30.0)
    """
    if min(values.shape[:2]) >= 3:
        low = float(_reduce_blocks(values, np.maximum).min())
        high = float(_reduce_blocks(values, np.minimum).max())
        margin = 2 * (high - low)
        if margin > 0 and (values.min() < low - margin or values.max() > high + margin):
            inliers = values[(values >= low - margin) & (values <= high + margin)]
            if values.size - inliers.size <= max(1, _MAX_OUTLIER_FRACTION * values.size):
                values = inliers
    return float(values.min()), float(values.max())


def scale_to_display(values: np.ndarray) -> np.ndarray:
    """Maps `compute_display_range` to whole numbers from 0 to 255."""
    low, high = compute_display_range(values)
    return np.rint((values - low) / (high - low or 1) * 255).clip(0, 255)


@dataclasses.dataclass(frozen=True)
class Thermal:
    """One thermal image. Display intensities are whole numbers from 0 to 255.

    Attributes:
        generated: Whether it is a model's output rather than a measurement.
        simulated: Whether it derives from the phantom.

    `np.asarray(thermal)` returns `values`, and Jupyter displays it as an image.
    """

    values: Float[np.ndarray, "h w"]
    unit: Unit
    generated: bool = False
    simulated: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)

    def __repr__(self) -> str:
        values = np.asarray(self)
        fields = [f"shape={self.shape}", f"unit={self.unit!r}"]
        if values.size and values.dtype.kind in "uif":
            fields += [f"min={values.min():.5g}", f"max={values.max():.5g}"]
        if self.generated:
            fields.append("generated=True")
        if self.simulated:
            fields.append("simulated=True")
        return f"Thermal({', '.join(fields)})"

    def _repr_png_(self) -> bytes | None:
        """Returns a grey preview for Jupyter: see `AUTO_GAIN`. Non-finite pixels are black."""
        values = np.asarray(self, np.float32)
        is_finite = np.isfinite(values)
        if values.ndim != 2 or not is_finite.any():
            return None
        values = np.where(is_finite, values, values[is_finite].min())
        levels = Thermal(values, self.unit).convert_to_display().values
        return encode_preview(np.rint(levels).clip(0, 255).astype(np.uint8))

    def convert_to_display(self) -> "Thermal":
        """Maps measurements to display intensity, as `AUTO_GAIN` describes."""
        if self.unit == "display":
            return self
        return dataclasses.replace(self, values=scale_to_display(self.values), unit="display")


@dataclasses.dataclass(frozen=True)
class Encoding:
    """A linear map of thermal values, the same for every image, that takes `low` and `high` to ∓1.

    >>> Encoding("celsius", 20, 40).encode(35.0)
    0.5
    """

    unit: Unit
    low: float = 0.0
    high: float = 255.0

    @property
    def peak(self) -> float:
        """The peak signal of a PSNR."""
        return self.high - self.low

    @property
    def difference_unit(self) -> str:
        return {"celsius": "kelvin", "counts": "counts", "display": "grey levels"}[self.unit]

    def encode[Values: (np.ndarray, float)](self, values: Values) -> Values:
        return (values - self.low) * (2 / self.peak) - 1

    def decode[Values: (np.ndarray, float)](self, encoded: Values) -> Values:
        return (encoded + 1) * (self.peak / 2) + self.low

    def check(self, unit: Unit, origin: str) -> None:
        """Raises `UserError` unless `unit` is this encoding's, or is °C for a display encoding."""
        if unit == self.unit or (unit, self.unit) == ("celsius", "display"):
            return
        if (unit, self.unit) == ("counts", "celsius"):
            remedy = (
                "Give the kelvin per count: --scale=K for detect, classify and identify, "
                "SOURCE:scale=K for a data source, or ReadOptions(scale=K) in Python."
            )
        elif unit == "counts":
            remedy = (
                "Convert it with --unit=display for detect, classify and identify, "
                'SOURCE:unit=display for a data source, or ReadOptions(unit="display") in Python.'
            )
        else:
            remedy = "Use data in the model's unit, or a model trained on this unit."
        raise UserError(
            f"{origin} holds {UNIT_NAMES[unit]}, but the model was trained on "
            f"{UNIT_NAMES[self.unit]}. {remedy}"
        )

    def convert_values(self, thermal: Thermal, origin: str) -> Float[np.ndarray, "h w"]:
        """Returns the image's values in this encoding's unit."""
        self.check(thermal.unit, origin)
        return (thermal if thermal.unit == self.unit else thermal.convert_to_display()).values


def serialize_encoding(encoding: Encoding) -> dict[str, Any]:
    """Returns the JSON object that `model.json` and ONNX metadata store."""
    return {"unit": encoding.unit, "low": encoding.low, "high": encoding.high}


def parse_encoding(metadata: Mapping[str, Any]) -> Encoding:
    """Inverts `serialize_encoding`."""
    return Encoding(unit=metadata["unit"], low=metadata["low"], high=metadata["high"])
