"""PNG, JPEG, BMP and WebP files, and the thermal data that cameras embed in them."""

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin

from thermojax.errors import UserError
from thermojax.imaging import images
from thermojax.imaging.formats import flir
from thermojax.imaging.formats.cameras import dji, hti, infiray, uni_t
from thermojax.imaging.formats.provenance import METADATA_KEY, Metadata, parse_metadata
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.stored import StoredFrame, StoredSequence, wrap_frame
from thermojax.storage import Path, read_bytes, resolve_path

# By Pillow's name of the format. Each parser returns None for another maker's file.
_JPEG_PARSERS = (infiray.parse_infiray_jpeg, dji.parse_dji_jpeg, hti.parse_hti_jpeg)
_CAMERA_PARSERS = {"JPEG": _JPEG_PARSERS, "MPO": _JPEG_PARSERS, "BMP": (uni_t.parse_uni_t_bmp,)}


def open_image_file(path: Path, options: ReadOptions) -> StoredSequence:
    content = read_bytes(path)
    with images.open_image(content, path) as image:
        if image.format == "PNG" and content[24] == 16 and not image.mode.startswith("I"):
            raise UserError(f"{path} has 16 bits in several channels. Save one grey channel.")
        return parse_image(image, content, path, options)


def parse_image(
    image: Image.Image, content: bytes, origin: object, options: ReadOptions
) -> StoredSequence:
    """Returns the camera's embedded data, or else the pixels. `content` is the image's file."""
    if sequence := _parse_camera_data(image, content, origin, options):
        return sequence
    is_gray = image.mode in ("L", "F") or image.mode.startswith("I")
    pixels = np.asarray(ImageOps.exif_transpose(image)) if is_gray else images.convert_to_rgb(image)
    metadata = _parse_image_metadata(image)
    return wrap_frame(StoredFrame(pixels, metadata.get("unit", ""), metadata=metadata))


def _parse_camera_data(
    image: Image.Image, content: bytes, origin: object, options: ReadOptions
) -> StoredSequence | None:
    if sequence := flir.parse_flir_jpeg(image, origin, options):
        return sequence
    for parse in _CAMERA_PARSERS.get(image.format or "", ()):
        if frame := parse(image, content, origin):
            return wrap_frame(frame)
    return None


def _parse_image_metadata(image: Image.Image) -> Metadata:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return parse_metadata(image.tag_v2.get(TiffImagePlugin.IMAGEDESCRIPTION, ""))
    return parse_metadata(image.info.get(METADATA_KEY, ""))


def read_source(image: Image.Image) -> bytes:
    """Returns the file of a Pillow image if a camera may have appended data to it, else b""."""
    if image.format not in _CAMERA_PARSERS:
        return b""
    if (file := getattr(image, "fp", None)) and not getattr(file, "closed", False):
        file.seek(0)
        return file.read()
    filename = getattr(image, "filename", "")
    path = resolve_path(filename) if filename and isinstance(filename, str) else None
    return read_bytes(path) if path and path.exists() else b""


def has_thermal_data(image: Image.Image) -> bool:
    """Returns whether a Pillow image has over 8 bits, a camera's data or a declared unit."""
    return (
        image.mode.startswith(("I", "F"))
        or "unit" in _parse_image_metadata(image)
        or _parse_camera_data(image, read_source(image), "the image", ReadOptions()) is not None
    )
