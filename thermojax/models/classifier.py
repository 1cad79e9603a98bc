"""A backbone with a linear head on each of its outputs."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from thermojax.layers.blocks import Images, extract_local_detail
from thermojax.models.anunet import AnuNet
from thermojax.models.backbones.vgg import Vgg16


class Classifier(nn.Module):
    """Classifies face crops.

    Attributes:
        trunk: The backbone. This name is part of the stored parameter paths.
        sharpen: Whether to amplify local detail first: a frown is only a few tenths of a kelvin.
    """

    trunk: nn.Module
    classes: int
    sharpen: bool

    @nn.compact
    def __call__(
        self, crops: Images, train: bool, dropout: Any = 0.0
    ) -> list[Float[Array, "n classes"]]:
        """Returns each head's logits.

        `dropout` is an argument so that a search can vary it without recompiling.
        """
        if self.sharpen:
            crops = 0.5 * crops + 2 * extract_local_detail(crops)
        if isinstance(self.trunk, AnuNet):
            pooled = self.trunk(crops, train)
        else:
            color = jnp.broadcast_to(crops, (*crops.shape[:3], 3))
            if isinstance(self.trunk, Vgg16):
                pooled = [self.trunk(color)[-1].mean((1, 2))]
            else:
                pooled = [self.trunk(color, train)]
        logits = []
        for index, features in enumerate(pooled):
            if train:
                keep_mask = jax.random.bernoulli(
                    self.make_rng("dropout"), 1 - dropout, features.shape
                )
                features = features * keep_mask / (1 - dropout)
            logits.append(nn.Dense(self.classes, name=f"head{index}")(features))
        return logits
