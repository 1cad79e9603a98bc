"""CycleGAN's networks (Zhu et al., 2017), with CS-GAN's residual blocks."""

from functools import partial

import flax.linen as nn
import jax.numpy as jnp

from thermojax.layers.blocks import Images, pad_by_reflection
from thermojax.layers.conv import Conv
from thermojax.layers.norms import apply_instance_norm

# The paper's Fig. 8: CycleGAN's block, its ablations ab¹ and ab², and its own.
BLOCKS = ("basic", "bottleneck", "single_skip", "dual")

_Conv = partial(Conv, kernel_init=nn.initializers.normal(0.02))


def _apply_norm_relu(x: Images) -> Images:
    return nn.relu(apply_instance_norm(x))


def _apply_conv(x: Images, features: int, kernel: int) -> Images:
    return _Conv(features, kernel)(pad_by_reflection(x, kernel // 2) if kernel > 1 else x)


class _Block(nn.Module):
    kind: str
    inner: int

    @nn.compact
    def __call__(self, x: Images) -> Images:
        outer = x.shape[-1]
        inner = self.inner
        if self.kind == "basic":
            return x + apply_instance_norm(
                _apply_conv(_apply_norm_relu(_apply_conv(x, outer, 3)), outer, 3)
            )
        if self.kind == "bottleneck":
            squeezed = _apply_norm_relu(
                _apply_conv(_apply_norm_relu(_apply_conv(x, inner, 1)), inner, 3)
            )
            return x + apply_instance_norm(_apply_conv(squeezed, outer, 1))
        # Section II-C: w = G(x), z = F(w) + w, y = H(z) + x.
        w = _apply_conv(_apply_norm_relu(x), inner, 1)
        z = _apply_conv(_apply_norm_relu(_apply_conv(_apply_norm_relu(w), inner, 3)), inner, 3)
        return x + _apply_conv(_apply_norm_relu(z + w if self.kind == "dual" else z), outer, 1)


class Generator(nn.Module):
    """Maps images in [-1, 1] to images of `channels`. The blocks are four times `width` wide."""

    channels: int = 3
    width: int = 64
    blocks: int = 9
    block: str = "dual"
    inner: int = 128

    @nn.compact
    def __call__(self, x: Images) -> Images:
        x = _apply_norm_relu(_apply_conv(x, self.width, 7))
        for factor in (2, 4):
            x = _apply_norm_relu(_Conv(self.width * factor, 3, 2, 1)(x))
        for _ in range(self.blocks):
            x = _Block(self.block, self.inner)(x)
        for factor in (2, 1):
            x = _apply_norm_relu(
                _Conv(self.width * factor, 3, 2, 1, transposed=True, output_padding=1)(x)
            )
        return jnp.tanh(_apply_conv(x, self.channels, 7).astype(jnp.float32))


class PatchDiscriminator(nn.Module):
    """Scores each patch of 70 by 70 pixels."""

    width: int = 64

    @nn.compact
    def __call__(self, x: Images) -> Images:
        for level, stride in enumerate((2, 2, 2, 1)):
            x = _Conv(self.width * 2**level, 4, stride, 1)(x)
            x = nn.leaky_relu(apply_instance_norm(x) if level else x, 0.2)
        return _Conv(1, 4, 1, 1)(x).astype(jnp.float32)
