"""A landmark network whose points are differentiable with respect to its input."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from thermojax.layers.blocks import ConvNorm, Images, upsample_nearest
from thermojax.layers.conv import Conv

STRIDE = 16


class LandmarkNet(nn.Module):
    """A small U-Net that predicts one heat map per point. The point is the map's center of mass.

    Attributes:
        points: Number of landmarks.
        width: Channels of the first layer.
        feature_layer_names: The early layers whose outputs a perceptual loss compares.
    """

    feature_layer_names: ClassVar[tuple[str, ...]] = ("ConvNorm_0", "ConvNorm_2", "ConvNorm_4")
    points: int
    width: int

    @nn.compact
    def __call__(
        self, crops: Images, train: bool
    ) -> tuple[Float[Array, "n points 2"], Float[Array, "n points"]]:
        """Returns the points in the crop's pixels, and their confidence logits."""
        x = ConvNorm(self.width, 3, 2)(crops, train)
        skips = []
        for factor in (2, 4, 8):
            x = ConvNorm(self.width * factor, 3, 2)(x, train)
            x += ConvNorm(self.width * factor)(x, train)
            skips.append(x)
        pooled = x.mean((1, 2))
        for skip in skips[-2::-1]:
            x = upsample_nearest(ConvNorm(skip.shape[-1], 1)(x, train)) + skip
            x = ConvNorm(self.width * 4)(x, train)

        count, side = x.shape[:2]
        heat_maps = Conv(self.points, 1, use_bias=False)(x).reshape(count, -1, self.points)
        cells = (np.indices((side, side), np.float32)[::-1].reshape(2, -1).T + 0.5) / side
        weights = nn.softmax(heat_maps.astype(jnp.float32).transpose(0, 2, 1))
        return weights @ (cells * crops.shape[1]), nn.Dense(self.points)(pooled)
