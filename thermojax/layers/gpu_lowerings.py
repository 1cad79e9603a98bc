"""Convolutions in the forms for which cuDNN has tensor-core kernels.

Those need multiples of eight channels. A stride becomes a dilation in the gradients, and for a
dilated convolution of fewer channels cuDNN has no fast kernel.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from thermojax.layers.native import (
    Padding,
    Pair,
    compute_output_size,
    convolve_natively,
    transpose_convolution,
)

_CHANNEL_MULTIPLE = 8
_NO_PADDING = ((0, 0), (0, 0))


def _pad_channels(x: Array, *axes: int) -> Array:
    widths = [(0, -size % _CHANNEL_MULTIPLE if n in axes else 0) for n, size in enumerate(x.shape)]
    return jnp.pad(x, widths)


def _move_space_to_depth(
    x: Float[Array, "n h w c"], strides: Pair, starts: Pair, block_counts: Pair
) -> Float[Array, "n rows columns depth"]:
    """Turns each block of `strides` pixels into one pixel, after `starts` pixels of padding."""
    ends = [
        n * s - size - start
        for n, s, size, start in zip(block_counts, strides, x.shape[1:3], starts, strict=True)
    ]
    widths = [(0, 0, 0), (starts[0], ends[0], 0), (starts[1], ends[1], 0), (0, 0, 0)]
    x = lax.pad(x, jnp.zeros((), x.dtype), widths)
    x = x.reshape(len(x), block_counts[0], strides[0], block_counts[1], strides[1], -1)
    return x.swapaxes(2, 3).reshape(len(x), *block_counts, -1)


def convolve(
    x: Float[Array, "n h w c"], kernel: Float[Array, "kh kw c f"], strides: Pair, padding: Padding
) -> Float[Array, "n oh ow f"]:
    """Pads the channels, after moving the stride of an input with few channels into them."""
    height, width, channels, features = kernel.shape
    if channels < _CHANNEL_MULTIPLE and strides != (1, 1):
        taps = -(-height // strides[0]), -(-width // strides[1])
        rows, columns = map(compute_output_size, x.shape[1:3], (height, width), strides, padding)
        block_counts = rows + taps[0] - 1, columns + taps[1] - 1
        x = _move_space_to_depth(x, strides, (padding[0][0], padding[1][0]), block_counts)
        kernel = _move_space_to_depth(jnp.moveaxis(kernel, 3, 0), strides, (0, 0), taps)
        kernel = jnp.moveaxis(kernel, 0, 3)
        strides = (1, 1)
        padding = _NO_PADDING
    y = convolve_natively(_pad_channels(x, 3), _pad_channels(kernel, 2, 3), strides, padding)
    return y[..., :features]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3, 4))
def convolve_transposed(
    x: Float[Array, "n h w c"],
    kernel: Float[Array, "kh kw f c"],
    strides: Pair,
    padding: Padding,
    output_shape: tuple[int, ...],
) -> Float[Array, "n oh ow f"]:
    """Applies the transpose of `convolve`. Its gradients use `convolve` and its kernel gradient.

    JAX would derive a kernel gradient with a dilated input, which cuDNN does not support.
    """
    forward = functools.partial(convolve, strides=strides, padding=padding)
    return transpose_convolution(forward, x, kernel, output_shape)


def _save_operands(x: Array, kernel: Array, *geometry: tuple) -> tuple[Array, tuple[Array, Array]]:
    return convolve_transposed(x, kernel, *geometry), (x, kernel)


def _compute_gradients(
    strides: Pair, padding: Padding, _: tuple, operands: tuple[Array, Array], cotangent: Array
) -> tuple[Array, Array]:
    x, kernel = operands
    x_gradient, pull_back = jax.vjp(lambda k: convolve(cotangent, k, strides, padding), kernel)
    return x_gradient, pull_back(x)[0]


convolve_transposed.defvjp(_save_operands, _compute_gradients)
