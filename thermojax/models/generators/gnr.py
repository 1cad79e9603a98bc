"""The networks of GANs N' Roses (Chong and Forsyth, 2021). The defaults are as published."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from thermojax.layers.blocks import Images, append_edge_channel
from thermojax.layers.equalized import (
    EqualConv,
    Linear,
    Residual,
    Styled,
    Styles,
    ToImage,
    append_deviation_channel,
    compute_batch_deviation,
)

STYLES = 8


def _apply_backbone(x: Images, width: int, levels: int, sharpen: bool) -> list[Images]:
    """Returns the feature map at each resolution, largest first."""
    maps = [EqualConv(width, 1)(append_edge_channel(x) if sharpen else x)]
    for level in range(1, levels + 1):
        maps.append(Residual(width << level)(maps[-1]))
    return maps


class Encoder(nn.Module):
    """Encodes an image as content, a feature map downsampled `levels` times, and a style.

    With `skips`, the content includes the larger feature maps. Detail then need not be learned
    through four blurs, which is too slow on a CPU.
    """

    width: int = 64
    levels: int = 3
    sharpen: bool = False
    skips: bool = False

    @nn.compact
    def __call__(self, images: Images) -> tuple[list[Images], Styles]:
        *larger, x = _apply_backbone(images, self.width, self.levels, self.sharpen)
        x = Residual()(x)
        feature_count = x.shape[-1]
        content = EqualConv(feature_count, 1)(EqualConv(feature_count, 1)(x))
        while x.shape[1] > 4:
            x = EqualConv(feature_count, down=True)(x)
        style = Linear(STYLES, activated=False)(Linear(feature_count)(x.reshape(len(x), -1)))
        return [*larger, content] if self.skips else [content], style.astype(jnp.float32)


class Decoder(nn.Module):
    channels: int = 3
    levels: int = 3

    @nn.compact
    def __call__(self, content: list[Images], w: Styles) -> Images:
        *larger, x = content
        feature_count = x.shape[-1]
        for _ in range(5):
            w = Linear(feature_count, rate=0.01)(w)
        x = (x + Styled(feature_count)(Styled(feature_count)(x, w), w)) / math.sqrt(2)
        x = Styled(feature_count)(x, w)
        image = ToImage(self.channels)(x, w)
        for _ in range(self.levels):
            x = Styled(x.shape[-1] // 2, up=True)(x, w)
            if larger:
                x = (x + larger.pop()) / math.sqrt(2)
            x = Styled(x.shape[-1])(x, w)
            image = ToImage(self.channels)(x, w, image)
        return image


class ImageDiscriminator(nn.Module):
    """Outputs logits for small patches, for large patches, and for the batch's diversity."""

    width: int = 64
    levels: int = 3
    sharpen: bool = False

    @nn.compact
    def __call__(self, images: Images) -> list[Array]:
        fine, coarse = (
            _apply_backbone(images, self.width, self.levels, self.sharpen)[-1] for _ in range(2)
        )
        feature_count = coarse.shape[-1]
        coarse = Residual(feature_count)(Residual(feature_count)(coarse))
        features = Linear(feature_count // 4)(
            EqualConv(feature_count, down=True)(coarse).reshape(len(coarse), -1)
        )
        diversity = Linear(1, activated=False)(compute_batch_deviation(features))
        patches = [EqualConv(1, 1, activated=False)(x) for x in (fine, coarse)]
        return [logits.astype(jnp.float32) for logits in (*patches, diversity)]


class StyleDiscriminator(nn.Module):
    width: int = 256

    @nn.compact
    def __call__(self, x: Styles) -> list[Float[Array, "n 1"]]:
        for _ in range(4):
            x = Linear(self.width)(x)
        return [Linear(1, activated=False)(Linear(self.width)(append_deviation_channel(x)))]
