"""Affine maps of points, boxes and images.

Coordinates are continuous: pixel (row, column) covers [column, column + 1] x [row, row + 1].
"""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, Int

Matrix = Float[np.ndarray, "3 3"]
Points = Float[np.ndarray, "n 2"]
Box = tuple[float, float, float, float]
Shape = tuple[int, ...]

_CORNERS = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])
# Between pixel indices and continuous coordinates.
_INDEX_TO_POINT = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
_POINT_TO_INDEX = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])


def create_translation(x: float, y: float) -> Matrix:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def create_scaling(x: float, y: float | None = None) -> Matrix:
    return np.array([[x, 0, 0], [0, x if y is None else y, 0], [0, 0, 1]], float)


def create_stretch(source: Shape, target: Shape) -> Matrix:
    """Returns the matrix that resizes one image shape to another."""
    return create_scaling(target[1] / source[1], target[0] / source[0])


def create_centered_similarity(shape: Shape, scale: float = 1, degrees: float = 0) -> Matrix:
    """Returns the matrix that scales and rotates anticlockwise about an image's centre."""
    center = shape[1] / 2, shape[0] / 2
    return np.vstack([cv2.getRotationMatrix2D(center, degrees, scale), (0, 0, 1)])


def transform_points(matrix: Matrix, points: Points) -> Points:
    """Applies a matrix to points, or a stack of matrices to a stack of point sets."""
    offset = matrix[:2, 2] if matrix.ndim == 2 else matrix[..., None, :2, 2]
    return points @ matrix[..., :2, :2].mT + offset


def list_corners(box: Box) -> Points:
    """Returns the corners, clockwise from the top left."""
    return np.array(box, float)[_CORNERS]


def get_image_box(shape: Shape) -> Box:
    return 0, 0, shape[1], shape[0]


def compute_bounds(points: Points) -> Box:
    x0, y0 = points.min(0).tolist()
    x1, y1 = points.max(0).tolist()
    return x0, y0, x1, y1


def compute_magnification(matrix: Matrix) -> float:
    return float(np.sqrt(abs(np.linalg.det(matrix[:2, :2]))))


def fit_similarity(source: Points, target: Points) -> Matrix:
    """Returns the least-squares scale, rotation and translation from `source` to `target`."""
    z = source @ (1, 1j)
    w = target @ (1, 1j)
    (a, b), *_ = np.linalg.lstsq(np.stack([z, np.ones_like(z)], 1), w)
    return np.array([[a.real, -a.imag, b.real], [a.imag, a.real, b.imag], [0, 0, 1]])


def find_covered_box(matrix: Matrix, source: Shape, target: Shape) -> tuple[int, int, int, int]:
    """Returns a box of target pixels that the warped source covers, for rotations under 45°."""
    x, y = transform_points(matrix, list_corners(get_image_box(source))).T
    x0, y0 = np.ceil(np.array([max(x[0], x[3], 0), max(y[0], y[1], 0)]) - 0.5)
    x1, y1 = np.floor(np.array([min(x[1], x[2], target[1]), min(y[2], y[3], target[0])]) + 0.5)
    return int(x0), int(y0), int(x1), int(y1)


class Resampling(NamedTuple):
    """The steps of a warp: crop `window`, average it down to `reduced_size`, and interpolate.

    Attributes:
        window: (x0, y0, x1, y1) in source pixels.
        reduced_size: (width, height).
        matrix: From pixel indices of the reduced image to pixel indices of the target.
    """

    window: Int[np.ndarray, "*n 4"]
    reduced_size: Int[np.ndarray, "*n 2"]
    matrix: Float[np.ndarray, "*n 3 3"]


def create_axis_maps(
    scales: Float[np.ndarray, "*n 2"], offsets: Float[np.ndarray, "*n 2"]
) -> Float[np.ndarray, "*n 3 3"]:
    """Returns the matrices that scale x and y and then add an offset. The arguments broadcast."""
    matrices = np.zeros((*np.broadcast(scales, offsets).shape[:-1], 3, 3))
    matrices[..., (0, 1), (0, 1)] = scales
    matrices[..., :2, 2] = offsets
    matrices[..., 2, 2] = 1
    return matrices


def plan_resampling(
    matrix: Float[np.ndarray, "*n 3 3"],
    source_size: Int[np.ndarray, "*n 2"],
    extent: Float[np.ndarray, "*n 4"],
    min_factor: float = 0,
) -> Resampling:
    """Plans warps that do not alias where they shrink.

    Args:
        matrix: From source to target coordinates.
        source_size: (width, height).
        extent: The box of the target whose pixels are needed.
        min_factor: The smallest ratio of `reduced_size` to the size of `window`.
    """
    factor = np.sqrt(abs(np.linalg.det(matrix[..., :2, :2])))[..., None].clip(min_factor)
    start = np.zeros_like(source_size)
    end = source_size
    reduced_size = source_size
    if (shrinks := factor < 0.75).any():
        source_corners = transform_points(np.linalg.inv(matrix), extent[..., _CORNERS])
        low = (source_corners.min(-2) - 2 / factor).clip(0, source_size - 1).astype(int)
        high = (source_corners.max(-2) + 2 / factor).clip(0, source_size - 1).astype(int) + 1
        start = np.where(shrinks, low, start)
        end = np.where(shrinks, high, end)
        reduced_size = np.where(shrinks, np.rint((high - low) * factor).clip(1).astype(int), end)
        matrix = matrix @ create_axis_maps((end - start) / reduced_size, start)
    index_matrix = _POINT_TO_INDEX @ matrix @ _INDEX_TO_POINT
    return Resampling(np.concatenate([start, end], -1), reduced_size, index_matrix)


def resample(
    image: np.ndarray, resampling: Resampling, shape: Shape, border: int = cv2.BORDER_REPLICATE
) -> np.ndarray:
    """Applies one `resampling`, and returns an image of `shape`."""
    x0, y0, x1, y1 = resampling.window.tolist()
    image = image[y0:y1, x0:x1]
    size = resampling.reduced_size.tolist()
    if size != [x1 - x0, y1 - y0]:
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return cv2.warpAffine(image, resampling.matrix[:2], (shape[1], shape[0]), borderMode=border)


def warp_image(
    image: np.ndarray, matrix: Matrix, shape: Shape, border: int = cv2.BORDER_REPLICATE
) -> np.ndarray:
    """Warps the image by `matrix` onto a grid of `shape`, with antialiasing where it shrinks."""
    resampling = plan_resampling(
        matrix, np.array(image.shape[1::-1]), np.array(get_image_box(shape))
    )
    return resample(image, resampling, shape, border)
