"""DJI's R-JPEG, whose APP3 segments hold raw counts. Only DJI's SDK has their calibration."""

from PIL import ExifTags, Image

from thermojax.errors import UserError
from thermojax.imaging.formats.cameras.binary import (
    list_jpeg_segments,
    parse_capture_time,
    unpack_grid,
)
from thermojax.imaging.formats.stored import StoredFrame
from thermojax.imaging.images import convert_to_rgb

_SENSOR_SHAPES = ((512, 640), (1024, 1280), (256, 336))
_NOTE = (
    "DJI's counts rise with temperature, but have no fixed scale. For °C, convert the file to a "
    "TIFF with the DJI Thermal SDK or with dji-thermal-cli."
)


def parse_dji_jpeg(image: Image.Image, content: bytes, origin: object) -> StoredFrame | None:
    exif = image.getexif()
    is_dji = str(exif.get(ExifTags.Base.Make, "")).strip("\0 ").upper() == "DJI"
    payload = b"".join(list_jpeg_segments(image, "APP3"))
    if not payload:
        # Without counts, the description still names the palette.
        if is_dji and str(exif.get(ExifTags.Base.ImageDescription)).startswith("BlackHot"):
            return StoredFrame(convert_to_rgb(image), metadata={"palette": "black_hot"})
        return None
    # The palette image may be enlarged, so only the payload's size gives the sensor's.
    shape = next((s for s in _SENSOR_SHAPES if 2 * s[0] * s[1] == len(payload)), None)
    # Tools that strip EXIF leave the counts, and the settings in APP4.
    if not (is_dji or (shape and list_jpeg_segments(image, "APP4"))):
        return None
    if shape is None:
        raise UserError(
            f"{origin} is a DJI R-JPEG with {len(payload)} bytes of counts, which fit no known "
            f"sensor. {_NOTE}"
        )
    counts = unpack_grid(payload, 0, shape, "<u2", origin)
    time = parse_capture_time(str(exif.get(ExifTags.Base.DateTime)))
    return StoredFrame(counts, "counts", time, {"note": _NOTE, "is_nonlinear": True})
