"""Evaluates generators that have no per-image ground truth, by comparing sets of images.

The latest checkpoint is always used: `patch_distance` often prefers a visibly worse, earlier one.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import cv2
import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from thermojax.data.alignment import sample_evenly
from thermojax.data.frames import Frames, Views
from thermojax.data.sampling.portraits import Portraits, cut_portrait
from thermojax.evaluation.specs import FID, KID, BaseEvaluator, MetricSpec
from thermojax.imaging.color import RgbImage, denormalize_rgb
from thermojax.runtime.scanning import Crop

if TYPE_CHECKING:
    from thermojax.evaluation.perceptual import Perceptual

Images = Float[np.ndarray, "n size size channels"]

_MAX_PIXELS = 1 << 25  # Per image set, which is held in memory.
_MAX_IMAGE_COUNT = 2000
_MIN_GENERATED_COUNT = 64
_STYLE_COUNT = 10
_STYLED_IMAGE_COUNT = 8
_CELL_SIZE = 128
_PATCH_COUNT = 8192
_PATCH_DISTANCE = MetricSpec("patch_distance", "patch distance")


def _load_portraits(frames: Frames, crop: Crop, max_count: int = _MAX_IMAGE_COUNT) -> Images:
    indices = sample_evenly(range(len(frames)), min(max_count, _MAX_PIXELS // crop.size**2))
    return np.stack([cut_portrait(frames[index], crop) for index in indices])


def _sample_patches(images: Images) -> Iterator[np.ndarray]:
    """Yields rows of 5x5 patches from each level of a Laplacian pyramid, down to 8 px."""
    levels = list(images.clip(-1, 1))
    random = np.random.default_rng(0)
    while (side := len(levels[0])) >= 8:
        downsampled = [np.atleast_3d(cv2.pyrDown(image)) for image in levels]
        blurred = [np.atleast_3d(cv2.pyrUp(image)) for image in downsampled]
        if side == 8:  # The last level is the low-pass residual.
            blurred = [np.zeros_like(image) for image in blurred]
        windows = sliding_window_view(np.subtract(levels, blurred), (5, 5), (1, 2))
        indices = random.integers((len(images), side - 4, side - 4), size=(_PATCH_COUNT, 3))
        yield windows[tuple(indices.T)].reshape(_PATCH_COUNT, -1)
        levels = downsampled


def compute_patch_distance(real: Images, generated: Images) -> float:
    """Returns the sliced Wasserstein distance (Karras et al., 2018) between image patches.

    The unit is the standard deviation of the real patches. It requires no network and few images.
    """
    distances = []
    for a, b in zip(_sample_patches(real), _sample_patches(generated), strict=True):
        directions = _sample_normal(a.shape[1], 128)
        a, b = (np.sort(patches @ directions, 0) for patches in (a, b))
        distances.append(np.mean(np.abs(a - b).mean(0) / a.std(0).clip(1e-6)))
    return float(np.mean(distances))


def draw_grid(rows: list[Images]) -> RgbImage:
    def render_cell(image: np.ndarray) -> np.ndarray:
        color = denormalize_rgb(np.broadcast_to(image, (*image.shape[:2], 3)))
        return cv2.resize(color, (_CELL_SIZE, _CELL_SIZE), interpolation=cv2.INTER_AREA)

    return np.vstack([np.hstack([render_cell(image) for image in row]) for row in rows])


def _sample_normal(count: int, size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((count, size), np.float32)


@dataclasses.dataclass(frozen=True)
class Sampling(BaseEvaluator):
    """Compares untruncated samples with real faces. The baseline is the mean face."""

    caption: ClassVar[str] = "Generated faces, above a row of held-out ones."
    primary_metrics = (_PATCH_DISTANCE,)
    baselines: ClassVar[Mapping[str, str]] = {"mean": "the mean image"}
    portraits: Portraits
    latent: int

    def fit_baseline(self, frames: Frames) -> dict[str, np.ndarray]:
        return {"mean": _load_portraits(frames, self.portraits.crop, 1000).mean(0)}

    def _create_image_sets(self, predict: Any, frames: Frames) -> tuple[Images, Images]:
        real = _load_portraits(frames, self.portraits.crop)
        return real, predict(
            {"z": _sample_normal(max(len(real), _MIN_GENERATED_COUNT), self.latent)}
        )["image"]

    def __call__(
        self, predict: Any, frames: Frames, baseline: dict[str, np.ndarray] | None = None
    ) -> Iterator[tuple[str, Any]]:
        real, generated = self._create_image_sets(predict, frames)
        yield "patch_distance", compute_patch_distance(real, generated)
        yield "variety", float(generated.std(0).mean() / max(real.std(0).mean(), 1e-6))
        if baseline:
            yield (
                "baseline/mean/patch_distance",
                compute_patch_distance(real, baseline["mean"][None]),
            )

    def compute_perceptual_metrics(
        self, perceptual: "Perceptual", predict: Any, frames: Frames
    ) -> Iterator[tuple[str, Any]]:
        return perceptual.compare_sets(*self._create_image_sets(predict, frames))

    def draw_sample_grid(self, predict: Any, frames: Frames) -> RgbImage:
        real = _load_portraits(frames, self.portraits.crop)
        generated = predict({"z": _sample_normal(4 * len(real), self.latent)})["image"]
        return draw_grid([*np.split(generated, 4), real])


@dataclasses.dataclass(frozen=True)
class Styling(BaseEvaluator):
    """Compares photographs, each translated in a random style, with real thermal images.

    The baseline is the photograph in grayscale.
    """

    caption: ClassVar[str] = (
        "Photographs, each in three styles, and unrelated real thermal images. Generated thermal "
        "images are never measurements."
    )
    primary_metrics = (_PATCH_DISTANCE, FID, KID)
    baselines: ClassVar[Mapping[str, str]] = {"grey": "a grey copy"}
    crop: Crop = dataclasses.field()
    styles: int

    def _create_image_sets(self, predict: Any, views: Views) -> tuple[Images, Images, Images]:
        """Returns real, generated and grayscale images. Photographs repeat if they are fewer."""
        visible, real = (_load_portraits(frames, self.crop) for frames in views.frames.values())
        visible = visible[np.arange(max(len(real), len(visible))) % len(visible)]
        generated = predict(
            {"visible": visible, "style": _sample_normal(len(visible), self.styles)}
        )
        return real, generated, visible.mean(-1, keepdims=True)

    def _translate_in_styles(
        self, predict: Any, views: Views, count: int
    ) -> tuple[Images, list[Images]]:
        visible = _load_portraits(views.frames["visible"], self.crop, _STYLED_IMAGE_COUNT)
        styles = (np.tile(style, (len(visible), 1)) for style in _sample_normal(count, self.styles))
        return visible, [predict({"visible": visible, "style": style}) for style in styles]

    def __call__(
        self, predict: Any, views: Views, baseline: dict[str, np.ndarray] | None = None
    ) -> Iterator[tuple[str, Any]]:
        real, generated, gray = self._create_image_sets(predict, views)
        yield "patch_distance", compute_patch_distance(real, generated)
        # A pixel's standard deviation over styles, relative to that over real images.
        styled = np.std(self._translate_in_styles(predict, views, _STYLE_COUNT)[1], 0)
        yield "variety", float(styled.mean() / max(real.std(0).mean(), 1e-6))
        if baseline is not None:
            yield "baseline/grey/patch_distance", compute_patch_distance(real, gray)

    def compute_perceptual_metrics(
        self, perceptual: "Perceptual", predict: Any, views: Views
    ) -> Iterator[tuple[str, Any]]:
        real, generated, gray = self._create_image_sets(predict, views)
        yield from perceptual.compare_sets(real, generated)
        yield from (
            (f"baseline/grey/{n}", x)
            for n, x in perceptual.compare_sets(real, gray)
            if isinstance(x, float)
        )
        _, styled = self._translate_in_styles(predict, views, _STYLE_COUNT)
        pairs = (
            pair
            for variants in zip(*styled, strict=True)
            for pair in itertools.combinations(variants, 2)
        )
        yield (
            f"{perceptual.distance_name}_diversity",
            float(np.mean([*map(perceptual.compute_distance, pairs)])),
        )

    def draw_sample_grid(self, predict: Any, views: Views) -> RgbImage:
        if not all(map(len, views.frames.values())):  # report.subjects allows only one view.
            return draw_grid(
                [
                    _load_portraits(
                        max(views.frames.values(), key=len), self.crop, _STYLED_IMAGE_COUNT
                    )
                ]
            )
        visible, styled = self._translate_in_styles(predict, views, 3)
        real = _load_portraits(views.frames["thermal"], self.crop, _STYLED_IMAGE_COUNT)
        return draw_grid([visible, *styled, real[np.arange(len(visible)) % len(real)]])
