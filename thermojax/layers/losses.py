"""Differentiable distances between images in [-1, 1], beyond the pixel-wise ones."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

Images = Float[Array, "n h w c"]


def _average_windows(x: Images) -> Images:
    """Averages 8x8 windows at stride 4, which is far cheaper than a Gaussian at every pixel."""
    n, h, w, c = x.shape
    return nn.avg_pool(x.reshape(n, h // 4, 4, w // 4, 4, c).mean((2, 4)), (2, 2))


def compute_structure_loss(x: Images, y: Images) -> Float[Array, ""]:
    """Returns one minus SSIM's contrast and structure term."""
    mean_x = _average_windows(x)
    mean_y = _average_windows(y)
    variances = _average_windows(x * x + y * y) - mean_x**2 - mean_y**2
    covariance = _average_windows(x * y) - mean_x * mean_y
    c2 = (0.03 * 2) ** 2
    return 1 - jnp.mean((2 * covariance + c2) / (variances + c2))
