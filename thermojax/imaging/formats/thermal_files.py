"""Reading and writing of single thermal images."""

import dataclasses
import io

import numpy as np
import tifffile
from PIL import Image

from thermojax.errors import UserError
from thermojax.imaging.color import RgbImage
from thermojax.imaging.formats import image_files, registry
from thermojax.imaging.formats.provenance import (
    Metadata,
    describe_input,
    encode_png_with_metadata,
    read_metadata,
    serialize_metadata,
    validate_same_input,
)
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.sequences import (
    FileSequence,
    ThermalFrame,
    open_sequence,
)
from thermojax.imaging.thermal import Thermal
from thermojax.storage import Path, PathLike, write_atomically

THERMAL_SUFFIXES = registry.list_suffixes()
SEQUENCE_SUFFIXES = registry.list_suffixes(only_sequences=True)
AS_STORED = ReadOptions()


def read_thermal(path: PathLike, options: ReadOptions = AS_STORED, frame: int = 0) -> Thermal:
    """Reads any thermal file that docs/data.md lists. `frame` counts from 0 in a sequence."""
    return open_sequence(path, options).read_frame(frame).thermal


def decode_thermal_image(image: Image.Image, origin: object) -> Thermal:
    """Returns what `read_thermal` would return for the file of a Pillow image."""
    stored = image_files.parse_image(image, image_files.read_source(image), origin, AS_STORED)
    return FileSequence(stored, origin, AS_STORED).read_frame(0).thermal


def is_generated(path: Path) -> bool:
    """Returns whether a file is marked as a model's output."""
    return bool(read_metadata(path).get("generated"))


def read_views(
    path: PathLike, options: ReadOptions = AS_STORED, frame: int = 0, *, halves: bool = False
) -> tuple[RgbImage | None, Thermal]:
    """Returns a thermal file's embedded photograph, or None, and its thermal image.

    With `halves`, an 8-bit image is a pix2pix pair: visible on the left, thermal on the right.
    """
    sequence = open_sequence(path, options)
    if halves and isinstance(sequence, FileSequence):
        views = _split_pair(sequence, frame)
    else:
        views = sequence.read_frame(frame)
    return views.load_photograph(), views.thermal


def _split_pair(sequence: FileSequence, index: int) -> ThermalFrame:
    """Splits an 8-bit frame, unless it is a camera's own display image."""
    stored = sequence.read_stored_frame(index)
    pixels = stored.values
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or "range_celsius" in stored.metadata:
        return sequence.convert_frame(stored, index)
    height, width = pixels.shape[:2]
    if width % 2 or width < 1.4 * height:
        raise UserError(
            f"{sequence.origin} is {width}x{height}, so it is not two images side by side. Put "
            "single images in directories named visible/ and thermal/."
        )
    left, right = np.hsplit(pixels, 2)
    visible = np.ascontiguousarray(left if left.ndim == 3 else np.dstack([left] * 3))
    pair = dataclasses.replace(stored, values=right, load_photograph=lambda: visible)
    return sequence.convert_frame(pair, index, f"The right half of {sequence.origin}")


def describe_metadata(thermal: Thermal) -> Metadata:
    """Returns a file's unit, and whether it is generated or simulated."""
    return {"unit": thermal.unit, "generated": thermal.generated, "simulated": thermal.simulated}


def write_thermal(stem: Path, thermal: Thermal, input_path: Path | None = None) -> Path:
    """Writes °C as float TIFF, counts as 16-bit PNG and display as 8-bit PNG; returns the file.

    With `input_path`, it records that input, and does not replace another input's output.
    """
    max_value = 255 if thermal.unit == "display" else 65535
    is_in_range = (
        thermal.unit == "display" or 0 <= thermal.values.min() <= thermal.values.max() <= max_value
    )
    is_tiff = thermal.unit == "celsius" or not is_in_range
    path = stem.with_name(stem.name + (".tiff" if is_tiff else ".png"))
    metadata = describe_metadata(thermal)
    if input_path:
        validate_same_input(path, input_path)
        metadata |= describe_input(input_path, path)
    if is_tiff:
        file = io.BytesIO()
        values = thermal.values.astype(np.float32)
        tifffile.imwrite(file, values, description=serialize_metadata(metadata), metadata=None)
        write_atomically(path, file.getvalue())
    else:
        levels = np.rint(thermal.values).clip(0, max_value).astype(np.min_scalar_type(max_value))
        write_atomically(path, encode_png_with_metadata(levels, metadata))
    return path


def write_generated(
    stem: Path, image: RgbImage | Thermal, simulated: bool, input_path: Path | None = None
) -> Path:
    """Marks a model's image as generated. It replaces only generated files of the same input."""
    for path in (stem.with_name(stem.name + suffix) for suffix in (".png", ".tiff")):
        if path.exists() and not is_generated(path):
            raise UserError(
                f"{path} is not a model's output, so it stays unchanged. Choose another --out."
            )
    metadata: Metadata = {"generated": True, "simulated": simulated}
    if isinstance(image, Thermal):
        return write_thermal(stem, Thermal(image.values, image.unit, **metadata), input_path)
    path = stem.with_name(f"{stem.name}.png")
    if input_path:
        validate_same_input(path, input_path)
        metadata |= describe_input(input_path, path)
    write_atomically(path, encode_png_with_metadata(image, metadata))
    return path
