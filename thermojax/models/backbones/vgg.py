"""VGG-16's convolutions (Simonyan and Zisserman, 2015), and the LPIPS distance built on them."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from thermojax.layers.blocks import HE, apply_max_pool
from thermojax.layers.conv import Conv

WIDTHS = (64, 128, 256, 512, 512)
DEPTHS_19 = (2, 2, 4, 4, 4)
# ImageNet's mean and deviation, for input in [-1, 1].
_MEAN, _DEVIATION = np.array([[-0.030, -0.088, -0.188], [0.458, 0.448, 0.450]], np.float32)


class Vgg16(nn.Module):
    """Outputs the last activations of the first `stages` stages. Layers have timm's names."""

    stages: int = len(WIDTHS)
    width: int = WIDTHS[0]
    depths: tuple[int, ...] = (2, 2, 3, 3, 3)

    @nn.compact
    def __call__(self, images: Float[Array, "n h w 3"]) -> list[Float[Array, "n _ _ _"]]:
        x = ((images - _MEAN) / _DEVIATION).astype(images.dtype)
        index = 0
        feature_maps: list[Array] = []
        for width, depth in list(zip(WIDTHS, self.depths, strict=True))[: self.stages]:
            x = apply_max_pool(x) if feature_maps else x
            width = width * self.width // WIDTHS[0]
            for _ in range(depth):
                x = nn.relu(Conv(width, 3, padding=1, kernel_init=HE, name=f"features.{index}")(x))
                index += 2
            feature_maps.append(x)
            index += 1
        return feature_maps


def compute_feature_distance(
    features: Sequence[Array],
    reference_features: Sequence[Array],
    channel_weights: Sequence[Array] | None = None,
) -> Float[Array, " n"]:
    """Computes LPIPS (Zhang et al., 2018, eq. 1) between two lists of feature maps.

    Without `channel_weights`, every channel has a weight of one.
    """

    def normalize_channels(x: Array) -> Array:
        return x / jnp.sqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-12)

    weights = channel_weights or [jnp.ones(())] * len(features)
    distances = [
        (w * jnp.square(normalize_channels(a) - normalize_channels(b))).sum(-1).mean((1, 2))
        for a, b, w in zip(features, reference_features, weights, strict=True)
    ]
    return jnp.stack(distances).sum(0)
