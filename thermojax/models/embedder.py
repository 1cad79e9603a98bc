"""A wrapper that maps face crops to embeddings with any backbone."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from thermojax.layers.blocks import Images, extract_local_detail


def _normalize_contrast(crops: Images) -> Images:
    """Standardizes a gray crop by its central region, removing the camera's gain and offset."""
    gray = crops.mean(-1, jnp.float32, keepdims=True)
    side = crops.shape[1]
    center = gray[:, side // 4 : 3 * side // 4, side // 3 : 2 * side // 3]
    mean = center.mean((1, 2), keepdims=True)
    variance = jnp.square(center - mean).mean((1, 2), keepdims=True)
    return jnp.tanh(0.4 * (gray - mean) * jax.lax.rsqrt(variance + 1e-5)).astype(crops.dtype)


class Embedder(nn.Module):
    """Computes unnormalized embeddings of face crops.

    Attributes:
        trunk: The backbone. This name is part of the stored parameter paths.
        sharpen: Whether its channels are the gray crop, its contrast and its detail, not RGB.
    """

    trunk: nn.Module
    sharpen: bool

    def __call__(self, crops: Images, train: bool) -> Float[Array, "n features"]:
        if self.sharpen:
            contrast = _normalize_contrast(crops)
            planes = [crops.mean(-1, keepdims=True), contrast, extract_local_detail(0.3 * contrast)]
            crops = jnp.concatenate(planes, -1)
        return self.trunk(jnp.broadcast_to(crops, (*crops.shape[:3], 3)), train).astype(jnp.float32)
