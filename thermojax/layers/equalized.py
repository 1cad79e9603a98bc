"""StyleGAN2's layers (Karras et al., 2020), which GANs N' Roses also uses.

Weights are stored with unit standard deviation and scaled at run time (equalized learning rate).
Their names are those of rosinality's checkpoints.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from thermojax.layers.blocks import Images
from thermojax.layers.blur import blur
from thermojax.layers.conv import convolve, convolve_transposed, convolve_upsampled

Styles = Float[Array, "n styles"]

_ZEROS = nn.initializers.zeros
# Nearest-neighbor upsampling followed by this kernel equals zero insertion followed by the blur.
_BILINEAR = np.outer((1, 2, 1), (1, 2, 1)).astype(np.float32) / 16


def apply_activation(x: Array) -> Array:
    return math.sqrt(2) * nn.leaky_relu(x, 0.2)


def _create_scaled_kernel(module: nn.Module, *shape: int, rate: float = 1) -> Array:
    stored = module.param("kernel", nn.initializers.normal(1 / rate), shape)
    return stored * (rate / math.sqrt(math.prod(shape[:-1])))


class Linear(nn.Module):
    """A dense layer. `rate` is its learning rate multiplier."""

    features: int
    activated: bool = True
    bias: float = 0.0
    rate: float = 1.0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = _create_scaled_kernel(self, x.shape[-1], self.features, rate=self.rate)
        bias = self.param("bias", nn.initializers.constant(self.bias), (self.features,))
        y = x @ kernel.astype(x.dtype) + (bias * self.rate).astype(x.dtype)
        return apply_activation(y) if self.activated else y


class EqualConv(nn.Module):
    """A convolution that preserves the resolution, or with `down` blurs and halves it."""

    features: int
    size: int = 3
    down: bool = False
    activated: bool = True
    biased: bool = True

    @nn.compact
    def __call__(self, x: Images) -> Images:
        kernel = _create_scaled_kernel(
            self, self.size, self.size, x.shape[-1], self.features
        ).astype(x.dtype)
        if self.down:
            y = convolve(blur(x, self.size // 2 + 1), kernel, (2, 2))
        else:
            y = convolve(x, kernel, padding=((self.size // 2,) * 2,) * 2)  # type: ignore[arg-type]
        if self.biased:
            y += self.param("bias", _ZEROS, (self.features,)).astype(x.dtype)
        return apply_activation(y) if self.activated else y


class Residual(nn.Module):
    """A residual block that halves the resolution, or without `features` preserves the shape."""

    features: int | None = None

    @nn.compact
    def __call__(self, x: Images) -> Images:
        y = EqualConv(x.shape[-1])(x)
        if self.features is None:
            return (x + EqualConv(x.shape[-1])(y)) / math.sqrt(2)
        skip = EqualConv(self.features, 1, down=True, activated=False, biased=False)(x)
        return (skip + EqualConv(self.features, down=True)(y)) / math.sqrt(2)


class _Modulated(nn.Module):
    """A modulated convolution. It scales the activations, so one kernel serves the whole batch."""

    features: int
    size: int
    up: bool = False
    demodulated: bool = True

    @nn.compact
    def __call__(self, x: Images, w: Styles, shift: Array | None = None) -> Images:
        kernel = _create_scaled_kernel(self, self.size, self.size, x.shape[-1], self.features)
        scales = Linear(x.shape[-1], False, 1.0, name="modulation")(w.astype(jnp.float32))
        scales = scales if shift is None else scales + shift
        x = x * scales[:, None, None].astype(x.dtype)
        weights = kernel.astype(x.dtype)
        if self.up:
            y = blur(convolve_transposed(x, 4 * weights.swapaxes(2, 3), (2, 2)), 1)
        else:
            y = convolve(x, weights, padding=((self.size // 2,) * 2,) * 2)  # type: ignore[arg-type]
        if not self.demodulated:
            return y
        norms = jnp.square(scales) @ jnp.square(kernel).sum((0, 1))
        return y * jax.lax.rsqrt(norms + 1e-8)[:, None, None].astype(x.dtype)


class Styled(nn.Module):
    """A modulated 3x3 convolution, optional `noise`, and activation. `shift` offsets its scales."""

    features: int
    up: bool = False

    @nn.compact
    def __call__(
        self, x: Images, w: Styles, noise: Array | None = None, shift: Array | None = None
    ) -> Images:
        y = _Modulated(self.features, 3, self.up, name="conv")(x, w, shift)
        if noise is not None:
            y += (self.param("noise.weight", _ZEROS, (1,)) * noise).astype(y.dtype)
        return apply_activation(
            y + self.param("activate.bias", _ZEROS, (self.features,)).astype(y.dtype)
        )


class ToImage(nn.Module):
    """Projects features to an image, and adds the upsampled image of the level `below`."""

    channels: int

    @nn.compact
    def __call__(self, x: Images, w: Styles, below: Images | None = None) -> Images:
        y = _Modulated(self.channels, 1, demodulated=False, name="conv")(x, w).astype(jnp.float32)
        y += self.param("bias", _ZEROS, (self.channels,))
        if below is None:
            return y
        kernel = jnp.asarray(_BILINEAR[..., None, None] * np.eye(self.channels, dtype=np.float32))
        return y + convolve_upsampled(below, kernel, 2, ((1, 1), (1, 1)))


def compute_batch_deviation(x: Array) -> Array:
    """Returns each feature's standard deviation over the global batch, across all devices."""
    return jnp.sqrt(x.astype(jnp.float32).var(0) + 1e-8).astype(x.dtype)


def append_deviation_channel(x: Array) -> Array:
    """Appends a channel that contains the mean minibatch standard deviation."""
    return jnp.concatenate(
        [x, jnp.broadcast_to(compute_batch_deviation(x).mean(), (*x.shape[:-1], 1))], -1
    )
