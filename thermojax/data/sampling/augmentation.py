"""Random geometric transforms that preserve a face's labels.

Each function returns a stack of matrices with the leading dimensions `shape`.
"""

import numpy as np
from jaxtyping import Bool, Float
from numpy.random import Generator

from thermojax.imaging.geometry import Shape, create_axis_maps

Matrices = Float[np.ndarray, "*n 3 3"]


def draw_log_uniform(random: Generator, low: float, high: float, shape: Shape) -> np.ndarray:
    return np.exp(random.uniform(np.log(low), np.log(high), shape))


def _center_transforms(matrices: Matrices, size: float | np.ndarray) -> Matrices:
    """Makes the center of a square of `size` the fixed point of each linear map, in place."""
    matrices[..., :2, 2] = np.asarray(size)[..., None] / 2 * (1 - matrices[..., :2, :2].sum(-1))
    return matrices


def draw_pose(
    random: Generator, size: float | np.ndarray, degrees: float, mirrored: Bool[np.ndarray, "*n"]
) -> Matrices:
    """Draws a rotation of up to `degrees` and a change of aspect, about the center of a square."""
    aspect = draw_log_uniform(random, 0.94, 1.06, mirrored.shape)
    angle = np.radians(random.uniform(-degrees, degrees, mirrored.shape))
    rotation = create_axis_maps(np.cos(angle)[..., None], np.zeros(2))
    rotation[..., 0, 1] = np.sin(angle)
    rotation[..., 1, 0] = -np.sin(angle)
    scales = np.stack([np.where(mirrored, -aspect, aspect), 1 / aspect], -1)
    return _center_transforms(rotation @ create_axis_maps(scales, np.zeros(2)), size)


def draw_reframing(
    random: Generator, size: int, shift: float | np.ndarray, zoom: float, shape: Shape = ()
) -> Matrices:
    """Draws a shift of up to `shift` times `size`, and a scaling of up to `zoom` either way."""
    offsets = random.uniform(-1, 1, (*shape, 2)) * np.asarray(shift)[..., None] * size
    scales = draw_log_uniform(random, 1 / zoom, zoom, shape)[..., None]
    return create_axis_maps(scales, offsets + size / 2 * (1 - scales))


def draw_mirroring(random: Generator, size: int, shape: Shape) -> Matrices:
    """Draws the identity or a left-right reflection of a square, with equal probability."""
    mirrored = random.random((*shape, 1)) < 0.5
    return _center_transforms(create_axis_maps(np.where(mirrored, (-1, 1), 1), np.zeros(2)), size)
