"""Two ways to turn a convolution into matrix products, which XLA runs well on a CPU."""

from functools import cache

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from thermojax.layers.native import Padding, Pair, compute_output_size
from thermojax.layers.tiles import Tiling, add_overlapping_tiles, cut_tiles

# Interpolation points, with infinity as the last. More than six lose too much float32 precision.
_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5)
MAX_TAPS = 4


def convolve_by_patches(
    x: Float[Array, "n h w c"], kernel: Float[Array, "kh kw c f"], strides: Pair, padding: Padding
) -> Float[Array, "n oh ow f"]:
    """Convolves by one matrix product of all input patches with the kernel (im2col)."""
    rows, columns = (
        Tiling(size, compute_output_size(size, k, stride, pad), stride, 1, k, pad[0])
        for size, k, stride, pad in zip(
            x.shape[1:3], kernel.shape[:2], strides, padding, strict=True
        )
    )
    weights = kernel.reshape(-1, kernel.shape[-1])
    patches = cut_tiles(x, rows, columns).reshape(-1, len(weights))
    return (patches @ weights).reshape(len(x), rows.tiles, columns.tiles, -1)


@cache
def _compute_winograd_transforms(
    kernel: int, stride: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns Winograd's input, kernel and output transforms along one axis (Cook-Toom).

    A kernel of stride s is s kernels of stride 1, one for each phase of the input. The kernel
    transform has the shape [point, phase, kernel].
    """
    taps = -(-kernel // stride)
    outputs = min(4, len(_POINTS) + 2 - taps)
    points = outputs + taps - 1

    def create_vandermonde_matrix(terms: int) -> np.ndarray:
        finite = np.vander(_POINTS[: points - 1], terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    by_phase = np.eye(taps * stride, kernel).reshape(taps, stride, kernel)
    return (
        np.linalg.inv(create_vandermonde_matrix(points)).T,
        np.tensordot(create_vandermonde_matrix(taps), by_phase, 1),
        create_vandermonde_matrix(outputs).T,
    )


def convolve_by_winograd(
    x: Float[Array, "n h w c"], kernel: Float[Array, "kh kw c f"], strides: Pair, padding: Padding
) -> Float[Array, "n oh ow f"]:
    """Convolves by Winograd's minimal filtering (Lavin and Gray, 2016), extended to strides.

    A 4x4 tile of outputs takes 25 products instead of 64 for a 4x4 kernel of stride 2, and 36
    instead of 144 for a 3x3 kernel of stride 1. The transforms are matrix products too: on a
    CPU, one dense product is faster than the equivalent sparse additions.
    """
    transforms = []
    inputs = []
    outputs = []
    for size, k, stride, pad in zip(x.shape[1:3], kernel.shape[:2], strides, padding, strict=True):
        transforms.append(_compute_winograd_transforms(k, stride))
        tile, points = transforms[-1][2].shape
        out = compute_output_size(size, k, stride, pad)
        tiles = -(-out // tile)
        inputs.append(Tiling(size, tiles, tile * stride, points, stride, pad[0]))
        outputs.append(Tiling(out, tiles, tile, tile, 1, 0))
    input_transform, kernel_transform, output_transform = (
        jnp.asarray(np.kron(*pair), x.dtype) for pair in zip(*transforms, strict=True)
    )
    points = len(input_transform)
    features = kernel.shape[-1]
    taps = kernel_transform.shape[-1]

    u = (kernel_transform.reshape(-1, taps) @ kernel.reshape(taps, -1)).reshape(
        points, -1, features
    )
    v = (input_transform @ cut_tiles(x, *inputs).reshape(points, -1)).reshape(
        points, -1, u.shape[1]
    )
    y = output_transform @ (v @ u).reshape(points, -1)
    rows, columns = outputs
    y = y.reshape(rows.points, columns.points, len(x), rows.tiles, columns.tiles, 1, 1, features)
    return add_overlapping_tiles(y, rows, columns)
