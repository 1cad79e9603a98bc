"""Structure-based registration of a visible image to a thermal image.

Edges have the same position and orientation in both spectra, but not the same polarity. Each image
is therefore converted to a field of gradient directions with doubled angles, which is invariant to
the sign. A coarse search correlates the fields over scale, rotation and translation; Nelder-Mead
optimization then refines the best candidate at higher resolutions. Several pairs from one rig are
scored jointly.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float
from scipy import optimize

from thermojax.imaging import geometry
from thermojax.imaging.geometry import Matrix, Shape

GrayImage = Float[np.ndarray, "h w"]
Field = Float[np.ndarray, "h w 2"]

_SEARCH_SIDE = 160
_REFINE_SIDES = (256, 256, 512)
_SEARCH_DEGREES = (-4, -2, 0, 2, 4)
# The minimum z-score of the best candidate among all candidates. Unrelated images reach about 5.
MIN_CONFIDENCE = 6.0


class SearchRange(NamedTuple):
    """The maximum scale factor, and the maximum shift as a fraction of the long side."""

    scale: float
    shift: float


NARROW_RANGE = SearchRange(1.17, 0.14)
WIDE_RANGE = SearchRange(2.15, 0.3)


class Pair(NamedTuple):
    """Both views in grayscale, downscaled for registration, and their original shapes."""

    visible: GrayImage
    thermal: GrayImage
    visible_shape: Shape
    thermal_shape: Shape

    @classmethod
    def create(cls, visible: GrayImage, thermal: GrayImage) -> "Pair":
        side = _REFINE_SIDES[-1]
        return cls(
            _downscale_image(visible, 2 * side),
            _downscale_image(thermal, side),
            visible.shape,
            thermal.shape,
        )


@dataclasses.dataclass(frozen=True)
class Alignment:
    """`matrix` maps visible coordinates to thermal coordinates."""

    matrix: Matrix
    confidence: float

    @property
    def found(self) -> bool:
        return self.confidence >= MIN_CONFIDENCE


def _downscale_image(image: GrayImage, side: int) -> GrayImage:
    factor = min(1, side / max(image.shape))
    size = [max(1, round(length * factor)) for length in image.shape[::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _compute_field(image: GrayImage, mask: np.ndarray | None = None) -> Field:
    smooth = cv2.GaussianBlur(image, (0, 0), 0.4)
    x = cv2.Scharr(smooth, cv2.CV_32F, 1, 0)
    y = cv2.Scharr(smooth, cv2.CV_32F, 0, 1)
    energy = x * x + y * y
    # Normalizing by the local energy amplifies faint edges, and the floor suppresses noise.
    floor = 0.5 * cv2.blur(energy, (9, 9)) + 0.05 * cv2.mean(np.sqrt(energy), mask)[0] ** 2
    weight = 1 / (energy + floor + 1e-12)
    field = cv2.merge([(x * x - y * y) * weight, 2 * x * y * weight])
    field -= cv2.blur(field, (25, 25))
    return field if mask is None else cv2.copyTo(field, mask)


def _compute_warped_field(pair: Pair, matrix: Matrix, shape: Shape) -> Field:
    """Returns the field of the visible image warped by `matrix` to `shape`; zero outside it."""
    matrix = matrix @ geometry.create_stretch(pair.visible.shape, pair.visible_shape)
    outline = geometry.transform_points(
        matrix, geometry.list_corners(geometry.get_image_box(pair.visible.shape))
    )
    mask = cv2.fillConvexPoly(np.zeros(shape, np.uint8), np.rint(outline).astype(np.int32), [1])
    mask = cv2.erode(mask, np.ones((5, 5), np.uint8))
    return _compute_field(geometry.warp_image(pair.visible, matrix, shape), mask)


def _list_initial_transforms(pair: Pair) -> list[Matrix]:
    """Returns the stretch between the views and, if it is anisotropic, a uniform scaling."""
    stretched = geometry.create_stretch(pair.visible_shape, pair.thermal_shape)
    if abs(np.log(stretched[0, 0] / stretched[1, 1])) < 0.01:
        return [stretched]
    excess_height = pair.thermal_shape[0] - pair.visible_shape[0] * stretched[0, 0]
    return [
        stretched,
        geometry.create_translation(0, excess_height / 2)
        @ geometry.create_scaling(stretched[0, 0]),
    ]


def search_alignment(pairs: Sequence[Pair], search_range: SearchRange) -> Alignment:
    """Returns the best common alignment of `pairs`, which have equal shapes, on a coarse grid."""
    templates = [_compute_field(_downscale_image(pair.thermal, _SEARCH_SIDE)) for pair in pairs]
    shape = templates[0].shape[:2]
    margin = round(search_range.shift * max(shape))
    padded_shape = shape[0] + 2 * margin, shape[1] + 2 * margin
    downscaling = geometry.create_stretch(pairs[0].thermal_shape, shape)
    padding = geometry.create_translation(margin, margin)
    # Downscaling once makes each candidate's warp cheap.
    pairs = [
        pair._replace(visible=_downscale_image(pair.visible, 2 * _SEARCH_SIDE)) for pair in pairs
    ]
    scale_step_count = round(np.log(search_range.scale) / 0.032)
    candidates = [
        padding @ geometry.create_centered_similarity(shape, scale, degrees) @ downscaling @ start
        for start, scale, degrees in itertools.product(
            _list_initial_transforms(pairs[0]),
            search_range.scale ** np.linspace(-1, 1, 2 * scale_step_count + 1),
            _SEARCH_DEGREES,
        )
    ]
    scores = np.zeros((len(candidates), 2 * margin + 1, 2 * margin + 1), np.float32)
    for score, candidate in zip(scores, candidates, strict=True):
        for pair, template in zip(pairs, templates, strict=True):
            field = _compute_warped_field(pair, candidate, padded_shape)
            score += cv2.matchTemplate(field, template, cv2.TM_CCORR_NORMED)
    best_index, y, x = np.unravel_index(scores.argmax(), scores.shape)
    matrix = (
        np.linalg.inv(downscaling)
        @ geometry.create_translation(-float(x), -float(y))
        @ candidates[best_index]
    )
    return Alignment(matrix, float((scores.max() - scores.mean()) / (scores.std() + 1e-9)))


def _compute_stacked_fields(
    pairs: Sequence[Pair], matrix: Matrix, side: int
) -> tuple[Field, Field, Matrix]:
    """Returns both views' fields, stacked over `pairs`, and the map from thermal pixels to them."""
    thermal = np.dstack([_compute_field(_downscale_image(pair.thermal, side)) for pair in pairs])
    downscaling = geometry.create_stretch(pairs[0].thermal_shape, thermal.shape)
    visible = np.dstack(
        [_compute_warped_field(pair, downscaling @ matrix, thermal.shape[:2]) for pair in pairs]
    )
    return visible, thermal, downscaling


def refine_transform(pairs: Sequence[Pair], matrix: Matrix) -> Matrix:
    """Returns the similarity transform near `matrix` that maximizes the edge correlation."""
    for side in _REFINE_SIDES:
        visible, thermal, downscaling = _compute_stacked_fields(pairs, matrix, side)
        # After blurring, edges that are a pixel apart still correlate, so all regions contribute.
        visible, thermal = (cv2.GaussianBlur(field, (0, 0), 1) for field in (visible, thermal))
        matrix = (
            np.linalg.inv(downscaling)
            @ _optimize_correction(visible, thermal)
            @ downscaling
            @ matrix
        )
    return matrix


def _optimize_correction(visible: Field, thermal: Field) -> Matrix:
    radius = max(thermal.shape[:2]) / 2

    def create_correction(pixels: np.ndarray) -> Matrix:
        scale_px, rotation_px, x, y = pixels
        similarity = geometry.create_centered_similarity(
            thermal.shape, 1 + scale_px / radius, 57.3 * rotation_px / radius
        )
        return geometry.create_translation(x, y) @ similarity

    def compute_cost(pixels: np.ndarray) -> float:
        warped = geometry.warp_image(
            visible, create_correction(pixels), thermal.shape, cv2.BORDER_CONSTANT
        )
        return -float(np.einsum("ijk,ijk->i", warped, thermal).sum())

    simplex = np.vstack([np.zeros(4), np.eye(4)]) * 1.5 - 0.3
    options = {"initial_simplex": simplex, "xatol": 0.1, "fatol": np.inf, "maxfev": 150}
    return create_correction(
        optimize.minimize(compute_cost, np.zeros(4), method="Nelder-Mead", options=options).x
    )


def register_pairs(pairs: Sequence[Pair]) -> Alignment:
    """Aligns one pair, or estimates the common alignment of several pairs from a fixed rig."""
    alignment = search_alignment(pairs, NARROW_RANGE if len(pairs) == 1 else WIDE_RANGE)
    if not alignment.found and len(pairs) == 1:
        alignment = search_alignment(pairs, WIDE_RANGE)
    if not alignment.found:
        return alignment
    return Alignment(refine_transform(pairs, alignment.matrix), alignment.confidence)


def measure_residual_px(pair: Pair, matrix: Matrix) -> float:
    """Returns the median residual shift of the best-matching 8 of 16 patches, in thermal pixels."""
    visible, thermal, downscaling = _compute_stacked_fields([pair], matrix, _REFINE_SIDES[0])
    radius_px = 6
    visible = np.pad(visible, ((radius_px, radius_px), (radius_px, radius_px), (0, 0)))
    rows, columns = (
        itertools.pairwise(np.linspace(0, side, min(side, 4) + 1, dtype=int))
        for side in thermal.shape[:2]
    )
    peaks = []
    for (top, bottom), (left, right) in itertools.product(rows, columns):
        search_window = visible[top : bottom + 2 * radius_px, left : right + 2 * radius_px]
        scores = cv2.matchTemplate(search_window, thermal[top:bottom, left:right], cv2.TM_CCORR)
        upsampled_scores = cv2.resize(scores, None, fx=5, fy=5, interpolation=cv2.INTER_CUBIC)
        _, peak, _, peak_position = cv2.minMaxLoc(upsampled_scores)
        peaks.append((peak, np.hypot(*((np.array(peak_position) + 0.5) / 5 - 0.5 - radius_px))))
    shifts = [shift for _, shift in sorted(peaks)[len(peaks) // 2 :]]
    return float(np.median(shifts)) / geometry.compute_magnification(downscaling)


def measure_displacement(pair: Pair, matrix: Matrix) -> float:
    """Returns the mean displacement between the views after plain resizing, in image widths."""
    error = geometry.create_stretch(pair.visible_shape, pair.thermal_shape) @ np.linalg.inv(matrix)
    grid_fractions = np.stack(np.meshgrid(*[np.linspace(0.1, 0.9, 5)] * 2), -1).reshape(-1, 2)
    points = grid_fractions * pair.thermal_shape[::-1]
    distances = np.linalg.norm(geometry.transform_points(error, points) - points, axis=1)
    return float(distances.mean()) / pair.thermal_shape[1]
