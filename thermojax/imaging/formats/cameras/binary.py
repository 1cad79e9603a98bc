"""Bounds-checked access to the headers, grids and photographs inside camera files."""

import datetime
import re
import struct
from collections.abc import Callable

import numpy as np
from PIL import Image

from thermojax.errors import UserError
from thermojax.imaging.color import RgbImage
from thermojax.imaging.images import convert_to_rgb, open_image


def unpack_fields(layout: str, content: bytes, offset: int, origin: object) -> tuple:
    if not 0 <= offset <= len(content) - struct.calcsize(layout):
        raise UserError(f"{origin} is damaged or cut short: a header is incomplete.")
    return struct.unpack_from(layout, content, offset)


def unpack_grid(
    content: bytes, offset: int, shape: tuple[int, int], dtype: str, origin: object
) -> np.ndarray:
    count = shape[0] * shape[1]
    if not 0 < count * np.dtype(dtype).itemsize <= len(content) - offset:
        raise UserError(
            f"{origin} is damaged or cut short: its {shape[1]}x{shape[0]} thermal image is "
            "incomplete."
        )
    return np.frombuffer(content, dtype, count, offset).reshape(shape)


def list_jpeg_segments(image: Image.Image, name: str) -> list[bytes]:
    """Returns the payloads of a JPEG's segments with this name, such as `APP3`, in order."""
    return [payload for key, payload in getattr(image, "applist", ()) if key == name]


def create_photograph_loader(content: bytes, origin: object) -> Callable[[], RgbImage]:
    def load_photograph() -> RgbImage:
        with open_image(content, f"The photograph in {origin}") as image:
            return convert_to_rgb(image)

    return load_photograph


def parse_capture_time(text: str) -> float | None:
    """Parses a year, month, day and time of day. Cameras state no time zone, so it assumes UTC."""
    match = re.search(r"(\d{4})\D(\d\d)\D(\d\d)\D(\d\d:\d\d:\d\d)", text)
    if match is None:
        return None
    try:
        return datetime.datetime.fromisoformat(match.expand(r"\1-\2-\3T\4Z")).timestamp()
    except ValueError:
        return None
