"""Small building blocks that several networks use."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from thermojax.layers.conv import Conv
from thermojax.layers.norms import BatchNorm
from thermojax.layers.platforms import get_platform

Images = Float[Array, "n h w c"]

HE = nn.initializers.he_normal()


def apply_batch_norm(
    x: Images, train: bool, name: str | None = None, epsilon: float = 1e-5
) -> Images:
    """Applies batch normalization over the global batch, across all devices."""
    return BatchNorm(epsilon, name=name)(x, train)


class ConvNorm(nn.Module):
    """A convolution, padded by half the kernel if `padded`, with batch norm and a leaky ReLU."""

    features: int
    kernel_size: int = 3
    strides: int = 1
    slope: float = 0.0
    padded: bool = True

    @nn.compact
    def __call__(self, x: Images, train: bool) -> Images:
        padding = self.kernel_size // 2 if self.padded else 0
        conv = Conv(self.features, self.kernel_size, self.strides, padding, use_bias=False)
        x = apply_batch_norm(conv(x), train)
        return nn.leaky_relu(x, self.slope) if self.slope else nn.relu(x)


class PRelu(nn.Module):
    """A leaky ReLU that learns a slope for each channel."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        slope = self.param("slope", nn.initializers.constant(0.25), x.shape[-1:]).astype(x.dtype)
        return slope * x + (1 - slope) * nn.relu(x)


@functools.partial(jax.jit, static_argnames="pixels")  # The exporter matches its name.
def pad_by_reflection(x: Images, pixels: int) -> Images:
    return jnp.pad(x, ((0, 0), (pixels, pixels), (pixels, pixels), (0, 0)), "reflect")


def apply_max_pool(x: Images, window_size: int = 2) -> Images:
    """Applies unpadded max pooling with stride 2. XLA's gradient is far slower on a CPU."""
    if get_platform() in ("onnx", "tpu"):
        return nn.max_pool(x, (window_size, window_size), (2, 2))
    for axis in (1, 2):
        count = (x.shape[axis] - window_size) // 2 + 1
        pair_count = count + (window_size - 1) // 2
        widths = [(0, 2 * pair_count - x.shape[n] if n == axis else 0, 0) for n in range(x.ndim)]
        pairs = lax.pad(x, jnp.zeros((), x.dtype), widths)
        pairs = pairs.reshape(*x.shape[:axis], pair_count, 2, *x.shape[axis + 1 :])
        taps = (
            lax.slice_in_dim(
                lax.index_in_dim(pairs, tap % 2, axis + 1, False),
                tap // 2,
                tap // 2 + count,
                axis=axis,
            )
            for tap in range(window_size)
        )
        x = functools.reduce(jnp.maximum, taps)
    return x


def upsample_nearest(x: Images) -> Images:
    """Doubles the resolution by nearest-neighbor upsampling."""
    n, h, w, c = x.shape
    return jnp.broadcast_to(x[:, :, None, :, None], (n, h, 2, w, 2, c)).reshape(n, 2 * h, 2 * w, c)


def extract_local_detail(images: Images) -> Float[Array, "n h w 1"]:
    """Returns the high-pass filtered grayscale image, saturated to equalize edge strengths."""
    gray_weights = np.full((images.shape[-1], 1), 1 / images.shape[-1], images.dtype)
    blurred = gray = (images @ gray_weights).reshape(images.shape[:3])
    for _ in "yx":
        # Downsampling by 4 and upsampling again takes two low-rank matrix products.
        pixels = np.arange(blurred.shape[-1])
        gaussians = np.exp(-np.square(pixels[:, None] - pixels[::4] - 1.5) / 24)
        downsampling = gaussians / gaussians.sum(0)
        upsampling = gaussians.T / gaussians.sum(1)
        blurred = (
            blurred @ downsampling.astype(gray.dtype) @ upsampling.astype(gray.dtype)
        ).swapaxes(1, 2)
    return jnp.tanh(6 * (gray - blurred))[..., None]


def append_edge_channel(images: Images) -> Images:
    """Appends the grayscale Laplacian, saturated so that eyes and outlines have similar weight."""
    blurred = gray = images.mean(-1)
    for _ in "yx":
        smoothing = sum(np.eye(blurred.shape[-1], k=k) * w for k, w in ((-1, 1), (0, 2), (1, 1)))
        blurred = (blurred @ (smoothing / np.sum(smoothing, 0)).astype(gray.dtype)).swapaxes(1, 2)
    return jnp.concatenate([images, jnp.tanh(20 * (gray - blurred))[..., None]], -1)
