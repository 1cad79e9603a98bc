"""16-bit quantization of images, for transfer to a device."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Array, Float, UInt16

_MAX_LEVEL = 65535


class QuantizedImages(NamedTuple):
    """Each image is `low + scale * levels`, to 1/131,070 of its own range of values."""

    levels: UInt16[np.ndarray, "*n h w c"]
    low: Float[np.ndarray, "*n"]
    scale: Float[np.ndarray, "*n"]

    def decode(self) -> Float[Array, "*n h w c"]:
        return self.levels * self.scale[..., None, None, None] + self.low[..., None, None, None]  # type: ignore[return-value]


def quantize_image(image: Float[np.ndarray, "h w c"]) -> QuantizedImages:
    """Quantizes one image. If any value is non-finite, so is the decoded image."""
    low = image.min()
    scale = (image.max() - low) / np.float32(_MAX_LEVEL)
    gain = 1 / float(scale) if scale > 0 else 0.0
    rows = image.reshape(len(image), -1)
    levels = cv2.addWeighted(rows, gain, rows, 0, -float(low) * gain, dtype=cv2.CV_16U)
    return QuantizedImages(levels.reshape(image.shape), low, scale)
