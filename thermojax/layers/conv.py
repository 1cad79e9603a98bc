"""The convolution layer: standard parameters, and a lowering selected by platform and shape."""

import functools
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from thermojax.layers import cpu_lowerings, gpu_lowerings
from thermojax.layers.native import Padding, Pair, convolve_natively, transpose_convolution
from thermojax.layers.platforms import get_platform

_LOWERINGS = {"cpu": cpu_lowerings, "gpu": gpu_lowerings}


def convolve(
    x: Float[Array, "n h w c"],
    kernel: Float[Array, "kh kw c_per_group f"],
    strides: Pair = (1, 1),
    padding: Padding = ((0, 0), (0, 0)),
    groups: int = 1,
) -> Float[Array, "n oh ow f"]:
    """Computes `lax.conv_general_dilated` and its derivatives in the platform's fastest form."""
    if groups > 1 or get_platform() not in _LOWERINGS:
        return convolve_natively(x, kernel, strides, padding, groups)
    return _LOWERINGS[get_platform()].convolve(x, kernel, strides, padding)


def convolve_transposed(
    x: Float[Array, "n h w c"],
    kernel: Float[Array, "kh kw f_per_group c"],
    strides: Pair = (1, 1),
    padding: Padding = ((0, 0), (0, 0)),
    groups: int = 1,
    output_padding: Pair = (0, 0),
) -> Float[Array, "n oh ow f"]:
    """Applies the transpose of `convolve` with the same arguments, as PyTorch defines it."""
    size = [
        (x.shape[1 + i] - 1) * strides[i] + kernel.shape[i] - sum(padding[i]) + output_padding[i]
        for i in range(2)
    ]
    shape = len(x), *size, kernel.shape[2] * groups
    if groups == 1 and get_platform() in _LOWERINGS:
        return _LOWERINGS[get_platform()].convolve_transposed(x, kernel, strides, padding, shape)
    forward = functools.partial(convolve, strides=strides, padding=padding, groups=groups)
    return transpose_convolution(forward, x, kernel, shape)


def convolve_upsampled(
    x: Float[Array, "n h w c"], kernel: Float[Array, "kh kw c f"], factor: int, padding: Padding
) -> Float[Array, "n oh ow f"]:
    """Applies nearest-neighbor upsampling and `convolve` without materializing the large image.

    Upsampling is a transposed convolution with a box kernel, so the two kernels merge into one.
    """
    box_kernels = []
    mirrored_padding = []
    for k, (before, after) in zip(kernel.shape[:2], padding, strict=True):
        box_kernels.append(
            np.sum([np.eye(k + factor - 1, k, -shift) for shift in range(factor)], 0)[:, ::-1]
        )
        mirrored_padding.append((k - 1 - before, k - 1 - after))
    merged = jnp.einsum(
        "ai,bj,ijcf->abfc", *(jnp.asarray(b, kernel.dtype) for b in box_kernels), kernel
    )
    return convolve_transposed(
        x, merged, (factor, factor), (mirrored_padding[0], mirrored_padding[1])
    )


def _convert_to_pair(value: int | Pair) -> Pair:
    return (value, value) if isinstance(value, int) else value


class Conv(nn.Module):
    """A 2-D convolution of [n, h, w, c] images, computed in the input's dtype.

    Attributes:
        features: Output channels.
        kernel_size: One side, or (height, width).
        strides: One stride, or one for each axis.
        padding: Zeros on every side, or ((top, bottom), (left, right)).
        groups: Independent groups of channels.
        transposed: Apply the transpose. The kernel is then [kh, kw, out, in], as in Flax with
            `transpose_kernel=True`; otherwise it is [kh, kw, in, out].
        output_padding: Extra rows and columns at the far edges of a transposed result.
        upsample: Upsample the input by this factor first (stride 1, one group, not transposed).
    """

    features: int
    kernel_size: int | Pair
    strides: int | Pair = 1
    padding: int | Padding = 0
    groups: int = 1
    transposed: bool = False
    output_padding: int | Pair = 0
    upsample: int = 1
    use_bias: bool = True
    kernel_init: Any = nn.initializers.lecun_normal()
    bias_init: Any = nn.initializers.zeros

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"]) -> Float[Array, "n oh ow f"]:
        strides = _convert_to_pair(self.strides)
        pad = self.padding
        padding = ((pad, pad), (pad, pad)) if isinstance(pad, int) else pad
        if self.transposed:
            channel_shape = (self.features // self.groups, x.shape[-1])
        else:
            channel_shape = (x.shape[-1] // self.groups, self.features)
        shape = (*_convert_to_pair(self.kernel_size), *channel_shape)
        kernel = self.param("kernel", self.kernel_init, shape).astype(x.dtype)
        if self.upsample > 1:
            if self.transposed or strides != (1, 1) or self.groups > 1:
                raise ValueError("upsample needs a plain convolution of stride 1 and one group")
            y = convolve_upsampled(x, kernel, self.upsample, padding)
        elif self.transposed:
            output_padding_pair = _convert_to_pair(self.output_padding)
            y = convolve_transposed(x, kernel, strides, padding, self.groups, output_padding_pair)
        else:
            y = convolve(x, kernel, strides, padding, self.groups)
        if self.use_bias:
            y += self.param("bias", self.bias_init, (self.features,)).astype(x.dtype)
        return y
