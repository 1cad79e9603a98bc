"""Finding, reading, encoding and resizing ordinary image files."""

import contextlib
import io
import os
import re
import warnings
from collections.abc import Collection, Iterator

import cv2
import numpy as np
from jaxtyping import Shaped
from PIL import ExifTags, Image, ImageOps

from thermojax.errors import UserError
from thermojax.imaging.color import RgbImage
from thermojax.imaging.previews import ImageArray
from thermojax.storage import Path, PathLike, is_hidden_name, read_bytes, resolve_path

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"})
MAX_PIXELS = 120_000_000

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP")
_STRIP_PIXELS = 4_000_000
_JPEG_OPTIONS = [cv2.IMWRITE_JPEG_QUALITY, 90]


def get_natural_sort_key(name: PathLike) -> list[str | int]:
    """Returns a sort key that orders `2.png` before `10.png`."""
    return [int(s) if i % 2 else s for i, s in enumerate(re.split(r"(\d+)", os.fspath(name)))]


def find_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    """Returns the files below `directory` that have one of `suffixes`, in any letter case."""
    paths = []
    for child in sorted(directory.iterdir(), key=lambda path: get_natural_sort_key(path.name)):
        if is_hidden_name(child.name):
            continue
        if child.suffix.lower() in suffixes:
            paths.append(child)
        elif child.is_dir():
            paths += find_files(child, suffixes)
    return paths


def validate_pixel_count(shape: tuple[int, ...], origin: object) -> None:
    if not 0 < shape[0] * shape[1] <= MAX_PIXELS:
        raise UserError(
            f"{origin} is {shape[1]}x{shape[0]} pixels. An image needs at least one pixel and "
            f"at most {MAX_PIXELS // 10**6} million."
        )


@contextlib.contextmanager
def open_image(content: bytes, origin: object) -> Iterator[Image.Image]:
    """Yields a Pillow image. Errors in opening or decoding it are raised as `UserError`."""
    with report_decoding_errors(origin):
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
        validate_pixel_count(image.size[::-1], origin)
        yield image


@contextlib.contextmanager
def report_decoding_errors(origin: object) -> Iterator[None]:
    """Converts Pillow's exceptions to `UserError`."""
    try:
        yield
    except Image.UnidentifiedImageError:
        raise UserError(f"{origin} is not a PNG, JPEG, BMP, TIFF or WebP image.") from None
    except Image.DecompressionBombError:
        raise UserError(f"{origin} has over {MAX_PIXELS // 10**6} million pixels.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"{origin} is damaged or cut short: {error}.") from error


def is_plain(content: bytes) -> bool:
    """Returns whether every decoder gives these bytes the same upright RGB pixels."""
    with open_image(content, "The image") as image:
        return (
            image.format == "JPEG" or (image.format == "PNG" and content[24] == 8)
        ) and _is_upright_rgb(image)


def _is_upright_rgb(image: Image.Image) -> bool:
    is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    return is_upright and image.mode == "RGB" and not image.has_transparency_data


def _reduce_to_uint8(samples: np.ndarray) -> np.ndarray:
    """Keeps the top 8 bits in use: sensors store 8, 10, 12 or 14 bits unscaled in 16."""
    bit_count = int(samples.max()).bit_length()
    return (samples >> min(8, max(0, bit_count + bit_count % 2 - 8))).astype(np.uint8)


def convert_to_rgb(image: Image.Image) -> RgbImage:
    """Returns upright uint8 RGB, with transparency composited over black."""
    if _is_upright_rgb(image):
        return _copy_rgb(image)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        image = Image.fromarray(_reduce_to_uint8(np.asarray(image)))
    elif image.mode == "F":
        raise ValueError("it holds floating-point values, which a photograph does not")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return _copy_rgb(image)


def _copy_rgb(image: Image.Image) -> RgbImage:
    """Converts a large image in strips, since `np.asarray` makes two more copies of its input."""
    width, height = image.size
    if width * height <= _STRIP_PIXELS:
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    pixels = np.empty((height, width, 3), np.uint8)
    for rows in split_rows(pixels.shape):
        pixels[rows] = np.asarray(image.crop((0, rows.start, width, rows.stop)).convert("RGB"))
    return pixels


def split_rows(shape: tuple[int, ...]) -> list[slice]:
    """Returns strips of an image, in which to process it with bounded temporary memory."""
    step = max(1, _STRIP_PIXELS // shape[1])
    return [slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step)]


def read_picture(path: PathLike) -> RgbImage:
    """Reads a photograph in any colour mode as (h, w, 3) uint8 RGB, applying its EXIF rotation."""
    content = read_bytes(resolve_path(path))
    with open_image(content, path) as image:
        pixels = convert_to_rgb(image)
        # Pillow keeps only the high byte of 16-bit colour, which is dark if 14 bits are in use.
        if _has_16_bit_color(image, content) and pixels.max() < 64:
            flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH
            samples = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
            if samples is None:
                raise ValueError("its 16-bit samples cannot be decoded")
            pixels = _reduce_to_uint8(samples)
    return pixels.view(ImageArray)


def _has_16_bit_color(image: Image.Image, content: bytes) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return 16 in np.ravel(image.getexif().get(ExifTags.Base.BitsPerSample, 8))
    return image.format == "PNG" and content[24] == 16


def encode_png(pixels: Shaped[np.ndarray, "h w ..."]) -> bytes:
    """Encodes 8-bit RGB, or 8- or 16-bit grey, as PNG with fast compression."""
    return cv2.imencode(".png", pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1].tobytes()


def encode_jpeg(image: RgbImage) -> bytes:
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), _JPEG_OPTIONS)[1].tobytes()


def resize_image(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resizes a uint8 image or one float32 channel, with antialiased bicubic interpolation."""
    if pixels.shape[:2] == (height, width):
        return pixels
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC))


def rotate_clockwise(pixels: np.ndarray, degrees: int | None) -> np.ndarray:
    """Applies `ReadOptions.rotate`, a multiple of 90 or None."""
    return np.ascontiguousarray(np.rot90(pixels, -int(degrees) // 90)) if degrees else pixels
