"""False-colour palettes and their inversion, since their luminance is not monotonic."""

from collections.abc import Callable
from functools import cache

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from thermojax.errors import UserError
from thermojax.imaging.color import RgbImage, compute_luminance
from thermojax.imaging.images import split_rows

# Evenly spaced colours, from cold to hot. FLIR cameras put iron in their JPEGs with less contrast.
# No two follow the same path through colour space, which would make them indistinguishable.
_STOPS = {
    "iron": "001118 0f0163 410090 6c00a5 9103a7 b21199 cc2481 e03a60 f05440 fc6d22 ff890a ffa400 "
    "ffbf00 ffd618 ffeb46 fbfa94 f4ffff",
    "iron_jpeg": "001f25 1d1167 480b8d 6e0aa0 8f11a1 ab1d95 c12e7f d24162 e05745 ea6d2b f18516 "
    "f39d0a f4b40c f3c821 efda49 e8e78d e1efef",
    "ironbow": "00000a 0d0075 3c0096 6d009c 95009b b20295 c30f89 d2236f e03a39 e94d0d f16603 "
    "f78200 fca100 febf02 ffda0e ffef63 fffff6",
    "rainbow": "01034a 001c6a 003d9a 0058c8 0071df 078db2 3ba745 8ec508 cfd602 efce08 fdab13 "
    "ff6e24 fb203c f72355 fb6570 ffb099 ffe9d0",
    "violet_rainbow": "8000ff 4062fa 00b5eb 40ecd4 80ffb4 c0eb8d ffb360 ff6030 ff0000",
}
_OPENCV = {
    "jet": cv2.COLORMAP_JET,
    "turbo": cv2.COLORMAP_TURBO,
    "hot": cv2.COLORMAP_HOT,
    "inferno": cv2.COLORMAP_INFERNO,
    "magma": cv2.COLORMAP_MAGMA,
    "plasma": cv2.COLORMAP_PLASMA,
    "viridis": cv2.COLORMAP_VIRIDIS,
}
PALETTES = (*_STOPS, *_OPENCV)
# Only the user can tell these apart.
GRAY_PALETTES = ("white_hot", "black_hot")

# In 8-bit levels: JPEG's colour noise in a grey image, and how far from its palette the colours
# of a compressed image may lie. The quantile tolerates a logo or a scale bar.
_GRAY_SPREAD = 12
_MAX_DISTANCE = 30
_QUANTILE = 0.9
_SAMPLE_SIZE = 2048
_MAX_SEARCHED_PIXELS = 250_000
_MIN_FOREGROUND_PIXELS = 64


@cache
def get_palette(name: str) -> Float[np.ndarray, "256 3"]:
    if name in _OPENCV:
        ramp = np.arange(256, dtype=np.uint8)[None]
        return cv2.applyColorMap(ramp, _OPENCV[name])[0, :, ::-1].astype(np.float32)
    stops = np.frombuffer(bytes.fromhex(_STOPS[name]), np.uint8).reshape(-1, 3)
    positions = np.linspace(0, 255, len(stops))
    return np.stack([np.interp(range(256), positions, c) for c in stops.T], 1).astype(np.float32)


def colorize_fractions(fraction: Float[np.ndarray, "..."], name: str = "inferno") -> RgbImage:
    """Maps values in [0, 1] to false colour."""
    return np.rint(get_palette(name)).astype(np.uint8)[
        np.rint(fraction.clip(0, 1) * 255).astype(int)
    ]


def _find_nearest_indices(colors: Float[np.ndarray, "n 3"], table: np.ndarray) -> np.ndarray:
    bias = np.square(table).sum(1) / 2
    blocks = np.array_split(colors, len(colors) // 4096 + 1)
    return np.concatenate([(block @ table.T - bias).argmax(1) for block in blocks])


def _select_chromatic(colors: np.ndarray) -> np.ndarray:
    return colors[np.ptp(colors, axis=1) > _GRAY_SPREAD]


def _sample_false_colors(image: RgbImage) -> Float[np.ndarray, "n 3"] | None:
    """Returns a sample of the chromatic pixels, or None if the image is grey.

    Black and white fit most palettes, so they are excluded. A little colour in a grey image is an
    overlay, unless it makes up most of what differs from a uniform background.
    """
    rng = np.random.default_rng(0)
    indices = rng.integers(image.size // 3, size=_SAMPLE_SIZE)
    sample = image[np.unravel_index(indices, image.shape[:2])].astype(np.float32)
    if len(chromatic := _select_chromatic(sample)) >= 0.05 * len(sample):
        return chromatic
    background = np.median(sample, axis=0)
    if np.mean(np.abs(sample - background).max(axis=1) <= _GRAY_SPREAD) < 0.9:
        return None
    step = 1 + int(np.sqrt(image.size / 3 / _MAX_SEARCHED_PIXELS))
    pixels = image[::step, ::step].reshape(-1, 3).astype(np.float32)
    foreground = pixels[np.abs(pixels - background).max(axis=1) > _GRAY_SPREAD]
    chromatic = _select_chromatic(foreground)
    if len(chromatic) < max(_MIN_FOREGROUND_PIXELS, len(foreground) / 2):
        return None
    return chromatic[rng.integers(len(chromatic), size=_SAMPLE_SIZE)]


def _fit_palette(image: RgbImage, origin: object) -> str:
    if (colors := _sample_false_colors(image)) is None:
        return "white_hot"
    distances = {}
    for name in PALETTES:
        table = get_palette(name)
        distances[name] = np.linalg.norm(
            colors - table[_find_nearest_indices(colors, table)], axis=1
        )
    name = min(distances, key=lambda n: distances[n].mean() + np.quantile(distances[n], _QUANTILE))
    if np.quantile(distances[name], _QUANTILE) > _MAX_DISTANCE:
        raise UserError(
            f"{origin} is in colour, but in no known thermal palette. If it is a thermal "
            "image, export it in grey or name the nearest palette (palette=NAME) of: "
            f"{', '.join(PALETTES + GRAY_PALETTES)}."
        )
    return name


def convert_to_intensity(
    image: UInt8[np.ndarray, "h w ..."], origin: object, name: str = ""
) -> Float[np.ndarray, "h w"]:
    """Returns the display intensity, which rises with heat, of a grey or RGB image.

    Raises:
        UserError: If the palette `name` is empty and no palette fits the image.
    """
    if image.ndim == 2:
        intensity = image.astype(np.float32)
    elif (name := name or _fit_palette(image, origin)) in GRAY_PALETTES:
        intensity = _map_strips(lambda strip: np.rint(compute_luminance(strip)), image)
    else:
        intensity = _map_strips(lambda strip: _invert_palette(strip, name), image)
    return 255 - intensity if name == "black_hot" else intensity


def _map_strips(convert: Callable[[RgbImage], np.ndarray], image: RgbImage) -> np.ndarray:
    intensity = np.empty(image.shape[:2], np.float32)
    for rows in split_rows(image.shape):
        intensity[rows] = convert(image[rows])
    return intensity


def _invert_palette(image: RgbImage, name: str) -> np.ndarray:
    codes, inverse_indices = np.unique(
        image.reshape(-1, 3) @ np.array([65536, 256, 1]), return_inverse=True
    )
    colors = (codes[:, None] >> np.array([16, 8, 0]) & 255).astype(np.float32)
    table = get_palette(name)
    if name == "jet":
        # A black background is equally far from both of its ends, so noise would choose one.
        table = np.vstack([table, np.zeros((1, 3), np.float32)])
    return (_find_nearest_indices(colors, table) % 256)[inverse_indices].reshape(image.shape[:2])
