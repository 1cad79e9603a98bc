"""Conversion of the arrays, PIL images and paths that the Python API accepts.

Ambiguous input raises `UserError`, since a wrong interpretation would go unnoticed.
"""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from PIL import Image

from thermojax.errors import UserError
from thermojax.imaging import images
from thermojax.imaging.color import RgbImage
from thermojax.imaging.formats import image_files, thermal_files, units
from thermojax.imaging.thermal import UNIT_NAMES, Thermal
from thermojax.storage import PathLike


class SupportsArray(Protocol):
    """A NumPy or JAX array, a `Thermal`, or another object that `np.asarray` converts."""

    def __array__(self) -> np.ndarray: ...


ImageLike = SupportsArray | Image.Image | PathLike
ImageOrBatch = ImageLike | Sequence[ImageLike] | Iterator[ImageLike]

_CHANNEL_COUNTS = (1, 3, 4)
_MAX_CHANNELS = 4
# Floats may exceed [0, 1] by what rounds to the same 8-bit value.
_TOLERANCE = 0.5 / 255


def split_batch(batch: object, view: str = "visible") -> list[Any] | None:
    """Returns the images of a batch, or None if `batch` is a single image.

    A batch is a sequence or iterator of images, or an array of shape (n, h, w, c) or (n, h, w).

    Raises:
        UserError: If the shape is (3, h, w) or (4, h, w), which may be a channels-first image. For
            `view="thermal"`, that applies to uint8 only, since measurements have one channel.
    """
    if isinstance(batch, np.ndarray):
        array = batch
    elif isinstance(batch, (Thermal, str, bytes, os.PathLike, Image.Image)):
        return None
    elif isinstance(batch, (Sequence, Iterator)):
        return list(batch)
    else:
        array = _convert_to_array(batch, "the image")
    if array.ndim == 4:
        return list(array)
    if array.ndim != 3 or array.shape[2] <= _MAX_CHANNELS:
        return None
    if len(array) in (3, 4) and (view != "thermal" or array.dtype == np.uint8):
        raise UserError(
            f"An array of shape {array.shape} is ambiguous. For a channels-first image, pass "
            "np.moveaxis(image, 0, -1); for a batch of grey images, pass list(images)."
        )
    return list(array)


def _convert_to_array(image: object, origin: str) -> np.ndarray:
    """Returns the image as a NumPy array of integers or floats, of any shape."""
    if not hasattr(image, "__array__"):
        raise UserError(
            f"Cannot use {origin}: its type is {type(image).__name__}. Pass an array, a PIL image, "
            "a path, or a list of those. Convert nested lists of pixels with np.array."
        )
    if np.ma.is_masked(image):
        raise UserError(f"Cannot use {origin}: it has masked pixels. Pass image.filled(VALUE).")
    try:
        array = np.asarray(image)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(
            f"Cannot convert {origin} to a NumPy array. Pass a concrete array in host memory, "
            f"outside jax.jit and jax.vmap. The conversion reported: {error}"
        ) from error
    if array.dtype.kind in "ui" or array.dtype in (np.float32, np.float64):
        return array
    if array.dtype.kind == "f" or array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    raise UserError(f"Cannot use {origin}: its dtype is {array.dtype}. Pass integers or floats.")


def convert_to_pixel_array(image: object, origin: str) -> np.ndarray:
    """Returns a non-empty, finite array of shape (h, w), (h, w, 3) or (h, w, 4)."""
    array = _convert_to_array(image, origin)
    if not array.size:
        raise UserError(
            f"Cannot use {origin}: its shape {array.shape} is empty. Pass at least one pixel."
        )
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    elif array.ndim == 3 and len(array) == 1 and array.shape[2] > _MAX_CHANNELS:
        array = array[0]
    if not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _CHANNEL_COUNTS)):
        is_channels_first = array.ndim == 3 and len(array) in _CHANNEL_COUNTS
        hint = " For channels first, use np.moveaxis(image, -3, -1)." if is_channels_first else ""
        raise UserError(
            f"Cannot use {origin}: its shape is {array.shape}. Pass (height, width) or "
            f"(height, width, channels), with 1, 3 or 4 channels.{hint}"
        )
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise UserError(
            f"Cannot use {origin}: {np.count_nonzero(~np.isfinite(array))} values are NaN or "
            "infinite. Fill them, for example with np.nan_to_num, or crop them."
        )
    return array


def _convert_to_uint8(array: np.ndarray, origin: str) -> np.ndarray:
    """Scales floats in [0, 1] by 255, and casts whole numbers in [0, 255]."""
    if array.dtype == np.uint8:
        return array
    low = float(array.min())
    high = float(array.max())
    is_float = array.dtype.kind == "f"
    if is_float and low >= -_TOLERANCE and high <= 1 + _TOLERANCE:
        return np.rint(array.clip(0, 1) * 255).astype(np.uint8)
    if low >= 0 and high <= 255 and not (is_float and (array % 1).any()):
        return array.astype(np.uint8)
    if not is_float:
        remedy = "For a 16-bit photograph, pass image / 65535."
    elif low < 0:
        remedy = "For [-1, 1], pass (image + 1) / 2; for overshoot, pass image.clip(0, 1)."
    else:
        remedy = "For [0, 255], pass image / 255; for overshoot, pass image.clip(0, 1)."
    raise UserError(
        f"Cannot use {origin}: it has {array.dtype} values from {low:.6g} to {high:.6g}, but "
        f"an image has floats in [0, 1] or whole numbers in [0, 255]. {remedy}"
    )


def _convert_array_to_rgb(array: np.ndarray, origin: str) -> RgbImage:
    pixels = _convert_to_uint8(array, origin)
    if pixels.shape[2:] == (3,):
        return pixels
    return images.convert_to_rgb(Image.fromarray(pixels))


def _is_rgb_array(image: object) -> bool:
    return (
        isinstance(image, np.ndarray)
        and image.dtype == np.uint8
        and image.shape[2:] == (3,)
        and image.size > 0
        and not isinstance(image, np.ma.MaskedArray)
    )


def convert_to_visible(image: Any, origin: str = "the image") -> RgbImage:
    """Converts one photograph to uint8 RGB. Transparent pixels become black, as in files.

    Args:
        image: A path, a PIL image, or an array of shape (h, w) or (h, w, c) with 1, 3 or 4
            channels, of floats in [0, 1] or of whole numbers in [0, 255].
        origin: Identifies the image in error messages.

    Raises:
        UserError: If `image` is anything else.
    """
    if _is_rgb_array(image):
        return image
    if isinstance(image, Thermal):
        raise UserError(
            f"This model takes visible images, but {origin} is thermal. Pass a photograph."
        )
    if isinstance(image, (str, os.PathLike)):
        return images.read_picture(image)
    # PIL's 32-bit modes have no defined range, so the rules for arrays apply to them.
    if isinstance(image, Image.Image) and image.mode not in ("I", "F"):
        with images.report_decoding_errors(origin):
            images.validate_pixel_count(image.size[::-1], origin)
            return images.convert_to_rgb(image)
    if isinstance(image, Image.Image):
        with images.report_decoding_errors(origin):
            image = np.asarray(image)
    return _convert_array_to_rgb(convert_to_pixel_array(image, origin), origin)


def _validate_thermal(thermal: Thermal, origin: str) -> Thermal:
    """Returns a `Thermal`, which a caller may have constructed, with finite (h, w) values."""
    if thermal.unit not in UNIT_NAMES:
        raise UserError(
            f"Cannot use {origin}: its unit is {thermal.unit!r}. Convert its values to one of "
            f"{', '.join(UNIT_NAMES)}."
        )
    values = convert_to_pixel_array(thermal.values, origin)
    if values.ndim != 2:
        raise UserError(
            f"Cannot use {origin}: its values have the shape {values.shape}, but a Thermal holds "
            "one (height, width) image. Pass a false-colour array without wrapping it in Thermal."
        )
    if values.dtype.kind != "f":
        values = values.astype(np.float32)
    return thermal if values is thermal.values else dataclasses.replace(thermal, values=values)


def convert_to_thermal(image: Any, origin: str = "the image") -> Thermal:
    """Converts one thermal image, with the unit that the same data would have in a file.

    Args:
        image: A `Thermal`, a path, a PIL image or an array. One channel follows the rules of
            `interpret_values`. RGB and RGBA are grey or false-colour display intensity.
        origin: Identifies the image in error messages.

    Raises:
        UserError: If `image` is anything else, or its unit cannot be inferred.
    """
    if isinstance(image, Thermal):
        return _validate_thermal(image, origin)
    if isinstance(image, (str, os.PathLike)):
        return thermal_files.read_thermal(image)
    if isinstance(image, Image.Image):
        with images.report_decoding_errors(origin):
            images.validate_pixel_count(image.size[::-1], origin)
            return thermal_files.decode_thermal_image(image, origin)
    array = convert_to_pixel_array(image, origin)
    if array.ndim == 3:
        is_replicated = array.shape[2] == 3 and (array == array[..., :1]).all()
        # Equal channels may hold a measurement, unless they are floats in [0, 1].
        if is_replicated and (array.dtype.kind != "f" or np.abs(array).max() > 1 + _TOLERANCE):
            array = array[..., 0]
        else:
            array = _convert_array_to_rgb(array, origin)
    return units.interpret_values(array, origin, thermal_files.AS_STORED)


def _convert_to_either_view(image: Any, origin: str) -> RgbImage | Thermal:
    """Takes RGB as visible and a measurement as thermal, and rejects what may be either."""
    if isinstance(image, Thermal):
        return _validate_thermal(image, origin)
    if isinstance(image, (str, os.PathLike)):
        if os.path.splitext(image)[1].lower() not in images.IMAGE_SUFFIXES:
            return convert_to_thermal(image, origin)
        origin = os.fspath(image)
    elif isinstance(image, Image.Image):
        # A radiometric JPEG, a 16-bit image and a marked file are identifiably thermal.
        if image_files.has_thermal_data(image):
            return convert_to_thermal(image, origin)
        if image.mode not in ("1", "L", "LA"):
            return convert_to_visible(image, origin)
    else:
        array = convert_to_pixel_array(image, origin)
        if array.ndim == 3:
            return convert_to_visible(array, origin)
        if array.dtype != np.uint8:
            return convert_to_thermal(array, origin)
    raise UserError(
        f"This model takes visible and thermal images, and {origin} may be either. Pass "
        "read_picture(path) or an RGB array for a photograph, and read_thermal(path) or "
        "Thermal(values, unit) for a thermal image."
    )


def convert_image(image: Any, view: str, origin: str = "the image") -> RgbImage | Thermal:
    """Converts one image for a model whose `view` is "visible", "thermal" or "both"."""
    if view == "visible":
        return convert_to_visible(image, origin)
    if view == "thermal":
        return convert_to_thermal(image, origin)
    return _convert_to_either_view(image, origin)
