"""HTI's JPEG: the screen and the photograph as two JPEGs, then a grid of tenths of °C."""

import re

import numpy as np
from PIL import Image

from thermojax.errors import UserError
from thermojax.imaging.formats.cameras.binary import (
    create_photograph_loader,
    parse_capture_time,
    unpack_fields,
    unpack_grid,
)
from thermojax.imaging.formats.stored import StoredFrame

_END_OF_IMAGE = b"\xff\xd9"
# The second JPEG's signature, or as much of it as a truncated file has.
_BOUNDARY = re.compile(rb"\xff\xd9\xff(?:\xd8\xff|\xd8?\Z)")
_MIN_SIDE = 8
_MAX_SIDE = 1024
_INFO_BYTES = 256


def parse_hti_jpeg(image: Image.Image, content: bytes, origin: object) -> StoredFrame | None:
    # Phones also store a second JPEG after the first, but declare it in APP1 or APP2.
    is_declared = any(name in ("APP1", "APP2") for name, _ in getattr(image, "applist", ()))
    boundary = _BOUNDARY.search(content)
    if boundary is None:
        return None
    try:
        return _parse_trailer(content[boundary.start() + len(_END_OF_IMAGE) :], origin)
    except UserError:
        if is_declared:
            return None
        raise


def _parse_trailer(trailer: bytes, origin: object) -> StoredFrame:
    photograph, end_marker, grids = trailer.partition(_END_OF_IMAGE)
    width, height = unpack_fields("<2H", grids, 0, origin)
    is_valid = _MIN_SIDE <= min(width, height) <= max(width, height) <= _MAX_SIDE
    tenths = unpack_grid(grids, 4, (height, width), "<i2", origin) if is_valid else None
    # The display grid that follows repeats the size, which confirms the format.
    if tenths is None or unpack_fields("<2H", grids, 4 + tenths.nbytes, origin) != (width, height):
        raise UserError(
            f"{origin} has two JPEG images, as an HTI camera's file does, but no valid grid of "
            "temperatures after them. It is damaged, or from an unsupported model."
        )
    return StoredFrame(
        tenths / np.float32(10),
        "celsius",
        parse_capture_time(grids[8 + 3 * tenths.size :][:_INFO_BYTES].decode("latin-1")),
        load_photograph=create_photograph_loader(photograph + end_marker, origin),
    )
