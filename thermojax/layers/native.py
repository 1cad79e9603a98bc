"""XLA's own convolution, which defines the values that every lowering must reproduce."""

from collections.abc import Callable

import jax
from jax import lax
from jaxtyping import Array, Float

Pair = tuple[int, int]
Padding = tuple[Pair, Pair]


def compute_output_size(size: int, kernel_size: int, stride: int, padding: Pair) -> int:
    return (size + sum(padding) - kernel_size) // stride + 1


def convolve_natively(
    x: Float[Array, "n h w c"],
    kernel: Float[Array, "kh kw c_per_group f"],
    strides: Pair,
    padding: Padding,
    groups: int = 1,
) -> Float[Array, "n oh ow f"]:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, kernel, strides, padding, dimension_numbers=layout, feature_group_count=groups
    )


def transpose_convolution(
    convolve: Callable[[Array, Array], Array], x: Array, kernel: Array, shape: tuple[int, ...]
) -> Array:
    """Applies to `x` the transpose of `convolve(., kernel)`, whose input has `shape`."""
    abstract_input = jax.ShapeDtypeStruct(shape, x.dtype)
    return jax.linear_transpose(lambda y: convolve(y, kernel), abstract_input)(x)[0]
