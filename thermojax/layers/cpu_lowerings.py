"""Convolutions on a CPU, where the result and each of its gradients has its own fastest form.

XLA's operator is near the processor's peak from 16 channels up. It is slow with fewer channels, in
the input gradient of a strided layer, and in the kernel gradient of a wide one.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from thermojax.layers.matrix_lowerings import MAX_TAPS, convolve_by_patches, convolve_by_winograd
from thermojax.layers.native import (
    Padding,
    Pair,
    compute_output_size,
    convolve_natively,
    transpose_convolution,
)

# Winograd's transforms are faster only when amortized over this many channels and output pixels.
_WINOGRAD_MINIMA = ((16, 4096), (32, 1024), (64, 256))
_STRIDED_WINOGRAD_MINIMA = ((32, 1024),)
_WIDE_CHANNELS = 48  # From this width, im2col is faster than XLA's operator.
_MAX_SHIFT_COUNT = 32  # Taps times channels.
_VECTOR_CHANNELS = 16  # With fewer outputs, XLA's operator leaves part of each vector empty.


def convolve_by_shifts(
    x: Float[Array, "n h w c"], kernel: Float[Array, "kh kw c f"], strides: Pair, padding: Padding
) -> Float[Array, "n oh ow f"]:
    """Sums a shifted copy of the input for each tap and channel, in one loop."""
    height, width, channels, _ = kernel.shape
    x = lax.optimization_barrier(
        lax.pad(
            x, jnp.zeros((), x.dtype), [(0, 0, 0), (*padding[0], 0), (*padding[1], 0), (0, 0, 0)]
        )
    )
    rows = x.shape[1] - height + 1
    columns = x.shape[2] - width + 1
    products = (
        lax.slice(x, (0, i, j, c), (len(x), i + rows, j + columns, c + 1), (1, *strides, 1))
        * kernel[i, j, c]
        for i in range(height)
        for j in range(width)
        for c in range(channels)
    )
    return lax.optimization_barrier(functools.reduce(jnp.add, products))


def convolve_column_blocks(
    x: Float[Array, "n h w c"],
    kernel: Float[Array, "kh kw c f"],
    strides: Pair,
    padding: Padding,
    block_size: int = 2,
) -> Float[Array, "n oh ow f"]:
    """Computes `block_size` adjacent output pixels as the channels of one, to fill the vectors."""
    stride = strides[1]
    left, _ = padding[1]
    features = kernel.shape[3]
    columns = compute_output_size(x.shape[2], kernel.shape[1], stride, padding[1])
    block_count = -(-columns // block_size)
    last_shift = (block_size - 1) * stride
    shifted_kernels = [
        jnp.pad(kernel, ((0, 0), (shift, last_shift - shift), (0, 0), (0, 0)))
        for shift in range(0, last_shift + 1, stride)
    ]
    right = (block_count * block_size - 1) * stride + kernel.shape[1] - x.shape[2] - left
    y = convolve_natively(
        x,
        jnp.concatenate(shifted_kernels, 3),
        (strides[0], block_size * stride),
        (padding[0], (left, max(0, right))),
    )
    return y.reshape(*y.shape[:2], -1, features)[:, :, :columns]


def _should_use_winograd(kernel_shape: tuple[int, ...], strides: Pair, output_pixels: int) -> bool:
    taps = [-(-size // stride) for size, stride in zip(kernel_shape, strides, strict=False)]
    minima = _WINOGRAD_MINIMA if strides == (1, 1) else _STRIDED_WINOGRAD_MINIMA
    return 1 < min(taps) <= max(taps) <= MAX_TAPS and any(
        min(kernel_shape[2:]) >= channels and output_pixels >= pixels for channels, pixels in minima
    )


def _convolve_filling_vectors(x: Array, kernel: Array, strides: Pair, padding: Padding) -> Array:
    _, width, channels, features = kernel.shape
    if features < _VECTOR_CHANNELS and width > 1:
        block_size = 4 if min(channels, features) <= 4 else 2
        return convolve_column_blocks(x, kernel, strides, padding, block_size)
    return convolve_natively(x, kernel, strides, padding)


def _mirror_convolution(kernel: Array, padding: Padding) -> tuple[Array, Pair, Padding]:
    """Returns the kernel, strides and padding of the transpose of a convolution of stride 1."""
    (top, bottom), (left, right) = padding
    rows = kernel.shape[0] - 1
    columns = kernel.shape[1] - 1
    mirrored_padding = (rows - top, rows - bottom), (columns - left, columns - right)
    return kernel[::-1, ::-1].swapaxes(2, 3), (1, 1), mirrored_padding


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _convolve_narrow(x: Array, kernel: Array, strides: Pair, padding: Padding) -> Array:
    if math.prod(kernel.shape[:3]) <= _MAX_SHIFT_COUNT:
        return convolve_by_shifts(x, kernel, strides, padding)
    return _convolve_filling_vectors(x, kernel, strides, padding)


@functools.partial(_convolve_narrow.defjvp, symbolic_zeros=True)
def _differentiate_narrow(
    strides: Pair, padding: Padding, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Computes the JVP. Each term is chosen for its transpose, which reverse mode runs."""
    x, kernel = primals
    x_tangent, kernel_tangent = tangents
    y = _convolve_narrow(x, kernel, strides, padding)
    terms = []
    if not isinstance(x_tangent, SymbolicZero):
        if strides == (1, 1) and 2 * y.shape[1] > x.shape[1]:
            mirrored_kernel, _, mirrored_padding = _mirror_convolution(kernel, padding)
            backward = functools.partial(
                _convolve_filling_vectors, strides=strides, padding=mirrored_padding
            )
            terms.append(transpose_convolution(backward, x_tangent, mirrored_kernel, y.shape))
        else:
            terms.append(convolve_by_patches(x_tangent, kernel, strides, padding))
    if not isinstance(kernel_tangent, SymbolicZero):
        terms.append(convolve_natively(x, kernel_tangent, strides, padding))
    return y, functools.reduce(jnp.add, terms)


def _is_pointwise(kernel: Array, strides: Pair, padding: Padding) -> bool:
    return kernel.shape[:2] == strides == (1, 1) and padding == ((0, 0), (0, 0))


def convolve(
    x: Float[Array, "n h w c"], kernel: Float[Array, "kh kw c f"], strides: Pair, padding: Padding
) -> Float[Array, "n oh ow f"]:
    """Convolves with the lowering that is fastest for these shapes."""
    channels, features = kernel.shape[2:]
    if _is_pointwise(kernel, strides, padding):
        return (x.reshape(-1, channels) @ kernel[0, 0]).reshape(*x.shape[:3], features)
    if _should_use_winograd(kernel.shape, strides, x.size // channels // (strides[0] * strides[1])):
        return convolve_by_winograd(x, kernel, strides, padding)
    if max(channels, features) < _WIDE_CHANNELS or math.prod(kernel.shape[:3]) <= _MAX_SHIFT_COUNT:
        return _convolve_narrow(x, kernel, strides, padding)
    if strides == (1, 1) and features < channels:
        # Patches of the output are smaller than patches of the input.
        size = map(compute_output_size, x.shape[1:3], kernel.shape[:2], strides, padding)
        mirrored_kernel, _, mirrored_padding = _mirror_convolution(kernel, padding)
        backward = functools.partial(convolve_by_patches, strides=strides, padding=mirrored_padding)
        return transpose_convolution(backward, x, mirrored_kernel, (len(x), *size, features))
    return convolve_by_patches(x, kernel, strides, padding)


def convolve_transposed(
    x: Float[Array, "n h w c"],
    kernel: Float[Array, "kh kw f c"],
    strides: Pair,
    padding: Padding,
    output_shape: tuple[int, ...],
) -> Float[Array, "n oh ow f"]:
    """Applies the transpose of `convolve`."""
    use_winograd = _should_use_winograd(kernel.shape, strides, x.size // x.shape[3])
    lowering = convolve_by_winograd if use_winograd else convolve_by_patches
    forward = functools.partial(lowering, strides=strides, padding=padding)
    return transpose_convolution(forward, x, kernel, output_shape)
