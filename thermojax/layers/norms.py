"""Normalization layers. Their statistics, and their gradient's, take one pass over the input."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

EPSILON = 1e-5
_MOMENTUM = 0.9

Axes = tuple[int, ...]


def _compute_moments(x: Array, axes: Axes) -> tuple[Array, Array]:
    """Returns the mean and the biased variance over `axes`, in float32."""
    x = x.astype(jnp.float32)
    mean = x.mean(axes, keepdims=True)
    return mean, jnp.maximum(jnp.square(x).mean(axes, keepdims=True) - jnp.square(mean), 0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _normalize(axes: Axes, epsilon: float, x: Array, scale: Array, bias: Array) -> Array:
    mean, variance = _compute_moments(x, axes)
    return (x - mean) * (scale * jax.lax.rsqrt(variance + epsilon)) + bias


@_normalize.defjvp
def _differentiate_normalize(
    axes: Axes, epsilon: float, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    """Computes the JVP. Its transpose has two independent sums, used by all three gradients."""
    x, scale, bias = primals
    x_tangent, scale_tangent, bias_tangent = tangents
    mean, variance = _compute_moments(x, axes)
    centered = x - mean
    precision = jax.lax.rsqrt(variance + epsilon)
    scaled_tangent = x_tangent.astype(jnp.float32) * (scale * precision)
    offset = bias_tangent - scaled_tangent.mean(axes, keepdims=True)
    slope = scale_tangent - precision * (scaled_tangent * centered).mean(axes, keepdims=True)
    y = centered * (scale * precision) + bias
    return y, scaled_tangent + offset + centered * (slope * precision)


@jax.jit  # The exporter matches its name.
def apply_instance_norm(x: Float[Array, "n h w c"]) -> Float[Array, "n h w c"]:
    """Applies PyTorch's default instance norm (biased variance, not affine) in float32."""
    # A flat image has a mean far above its deviation, which must cancel before it is squared.
    # In bfloat16 the input's own rounding is the larger error.
    shifted = x - jax.lax.stop_gradient(x[:, :1, :1]) if x.dtype == jnp.float32 else x
    return _normalize((1, 2), EPSILON, shifted, jnp.ones(()), jnp.zeros(())).astype(x.dtype)


class BatchNorm(nn.Module):
    """Flax's `BatchNorm` over all axes but the last, with its variables and a cheaper gradient."""

    epsilon: float = EPSILON

    @nn.compact
    def __call__(self, x: Float[Array, "*n c"], train: bool) -> Float[Array, "*n c"]:
        shape = x.shape[-1:]
        axes = tuple(range(x.ndim - 1))
        mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        variance = self.variable("batch_stats", "var", jnp.ones, shape)
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        if not train:
            gain = scale * jax.lax.rsqrt(variance.value + self.epsilon)
            return ((x - mean.value) * gain + bias).astype(x.dtype)
        if not self.is_initializing():
            for running, moment in zip((mean, variance), _compute_moments(x, axes), strict=True):
                running.value = _MOMENTUM * running.value + (1 - _MOMENTUM) * moment.ravel()
        return _normalize(axes, self.epsilon, x, scale, bias).astype(x.dtype)
