"""InfiRay's JPEG (P2 Pro), and the `.irg` files of InfiRay and Vevor cameras."""

import struct
import warnings

import infiray_irg
import numpy as np
from PIL import Image

from thermojax.errors import UserError
from thermojax.imaging.color import RgbImage
from thermojax.imaging.formats.cameras.binary import (
    list_jpeg_segments,
    unpack_fields,
    unpack_grid,
)
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.stored import StoredFrame, StoredSequence, wrap_frame
from thermojax.imaging.images import convert_to_rgb, validate_pixel_count
from thermojax.imaging.thermal import ZERO_CELSIUS
from thermojax.storage import Path, read_bytes

_DIRECTORY_OFFSET = 32
_ENTRY = "<Q3HBx"  # Size, format, width, height and bits.
_COUNTS_PER_KELVIN = 64


def parse_infiray_jpeg(image: Image.Image, content: bytes, origin: object) -> StoredFrame | None:
    headers = list_jpeg_segments(image, "APP2")
    header = next((segment for segment in headers if segment[4:10] == b"IJPEG\0"), None)
    if header is None:
        return None
    display_size, *_ = unpack_fields(_ENTRY, header, _DIRECTORY_OFFSET, origin)
    offset = _DIRECTORY_OFFSET + struct.calcsize(_ENTRY)
    size, _, width, _, _ = unpack_fields(_ENTRY, header, offset, origin)
    # The stated height counts bytes in some files and pixels in others, so the size decides.
    shape = size // (2 * max(width, 1)), width
    payload = b"".join(list_jpeg_segments(image, "APP3"))
    counts = unpack_grid(payload, display_size, shape, "<u2", origin)
    return StoredFrame(counts / np.float32(_COUNTS_PER_KELVIN) - ZERO_CELSIUS, "celsius")


def open_irg(path: Path, options: ReadOptions) -> StoredSequence:
    content = read_bytes(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            _, celsius, photograph = infiray_irg.load(content)
    except Exception as error:  # It passes on the errors of struct, NumPy and Pillow.
        raise UserError(f"{path} is a damaged InfiRay file: {error}") from error

    def load_photograph() -> RgbImage:
        validate_pixel_count(photograph.size[::-1], path)
        try:
            return convert_to_rgb(photograph)
        except (OSError, SyntaxError, ValueError) as error:
            raise UserError(f"The photograph in {path} is damaged: {error}.") from error

    loader = None if photograph is None else load_photograph
    return wrap_frame(StoredFrame(celsius, "celsius", load_photograph=loader))
