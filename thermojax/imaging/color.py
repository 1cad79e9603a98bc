"""RGB images: luminance and normalization."""

from typing import Any

import numpy as np
from jaxtyping import Float, Shaped, UInt8

RgbImage = UInt8[np.ndarray, "h w 3"]


def compute_luminance(image: Shaped[np.ndarray, "*shape 3"]) -> Float[np.ndarray, "*shape"]:
    """Returns Rec. 601 luminance, as float32 on the image's scale."""
    return image.astype(np.float32) @ np.array([0.299, 0.587, 0.114], np.float32)


def normalize_rgb(image: Any) -> Any:
    """Maps a NumPy or JAX array from [0, 255] to float32 in [-1, 1]."""
    return image * np.float32(2 / 255) - 1


def denormalize_rgb(encoded: np.ndarray) -> RgbImage:
    return np.rint((encoded.clip(-1, 1) + 1) * 127.5).astype(np.uint8)
