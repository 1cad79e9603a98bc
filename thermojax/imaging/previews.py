"""PNG previews for Jupyter. The encoder needs neither OpenCV nor Pillow, which training omits."""

import math
import struct
import zlib
from typing import Any

import numpy as np
from jaxtyping import UInt8

_MAX_PREVIEW_PX = 1024


def _encode_chunk(chunk_type: bytes, data: bytes) -> bytes:
    body = chunk_type + data
    return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))


def encode_preview(pixels: UInt8[np.ndarray, "h w ..."]) -> bytes:
    """Encodes a grey or RGB image as PNG, subsampled to at most 1024 pixels a side."""
    step = math.ceil(max(pixels.shape[:2]) / _MAX_PREVIEW_PX)
    pixels = np.asarray(pixels)[::step, ::step]
    height, width = pixels.shape[:2]
    color_type = 2 if pixels.ndim == 3 else 0
    # Each scanline starts with its filter type; 0 is unfiltered.
    scanlines = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))
    return (
        b"\x89PNG\r\n\x1a\n"
        + _encode_chunk(b"IHDR", struct.pack(">2I5B", width, height, 8, color_type, 0, 0, 0))
        + _encode_chunk(b"IDAT", zlib.compress(scanlines.tobytes()))
        + _encode_chunk(b"IEND", b"")
    )


class ImageArray(np.ndarray):
    """A NumPy array that Jupyter displays as an image while it is uint8 of shape (h, w, 3).

    Create one with `array.view(ImageArray)`. Arithmetic and reductions return plain arrays.
    """

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        result = np.asarray(array)
        return result[()] if return_scalar else result

    def _is_rgb_image(self) -> bool:
        return self.dtype == np.uint8 and self.shape[2:] == (3,) and self.size > 0

    def _repr_png_(self) -> bytes | None:
        return encode_preview(self) if self._is_rgb_image() else None

    def __repr__(self) -> str:
        if self._is_rgb_image():
            return f"ImageArray(shape={self.shape}, dtype=uint8)"
        return repr(np.asarray(self))
