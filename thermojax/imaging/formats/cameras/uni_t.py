"""UNI-T's BMP, after which come a display image without text, and its range of temperatures."""

from PIL import Image

from thermojax.errors import UserError
from thermojax.imaging.formats.cameras.binary import unpack_fields, unpack_grid
from thermojax.imaging.formats.stored import StoredFrame

_PALETTE_BYTES = 512
_SCREEN_SHAPE = 320, 240
_NOTE = "The camera's gain is not linear within range_celsius, so pixels have no temperatures."


def parse_uni_t_bmp(image: Image.Image, content: bytes, origin: object) -> StoredFrame | None:
    if not content:
        return None
    (bmp_size,) = unpack_fields("<I", content, 2, origin)
    width, height = unpack_fields("<2i", content, 18, origin)
    shape = abs(height), abs(width)
    trailer_bytes = len(content) - bmp_size
    # A screenshot with only part of a trailer is a truncated file, not an ordinary BMP.
    is_screenshot = shape == _SCREEN_SHAPE and trailer_bytes > 0
    if bmp_size < 3 * shape[0] * shape[1] or not (
        is_screenshot or trailer_bytes > shape[0] * shape[1]
    ):
        return None
    levels = unpack_grid(content, bmp_size, shape, "u1", origin)
    offset = bmp_size + levels.size + _PALETTE_BYTES
    is_fahrenheit, high, low = unpack_fields("<B2h", content, offset, origin)
    if is_fahrenheit > 1 or low > high:
        raise UserError(f"{origin} is damaged: the range after its UNI-T image is invalid.")
    limits = [(x / 10 - 32) / 1.8 if is_fahrenheit else x / 10 for x in (low, high)]
    metadata = {"range_celsius": [round(limit, 2) for limit in limits], "note": _NOTE}
    return StoredFrame(levels, metadata=metadata)
