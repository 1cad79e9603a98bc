"""A small residual U-Net for translation in real time.

It differs from favtGAN's generator in four ways. Skips are added, not concatenated. There is no
normalization, so brightness reaches the output. Pooled features and a learned sensor embedding
scale and shift every decoder level. Fine detail is the visible image's detail times a predicted
gain, so that no wide layer runs at full resolution.
"""

from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from thermojax.layers.blocks import extract_local_detail
from thermojax.layers.conv import Conv

_WIDTHS = (1, 2, 4, 6, 6)
STRIDE = 2 ** len(_WIDTHS)

_Conv3 = partial(Conv, kernel_size=3, padding=1)
_DownConv = partial(
    Conv, kernel_size=4, strides=2, padding=1, kernel_init=nn.initializers.he_normal()
)
_UpConv = partial(Conv, kernel_size=4, strides=2, padding=1, transposed=True)
_apply_leaky_relu = partial(nn.leaky_relu, negative_slope=0.1)


class ResidualGenerator(nn.Module):
    """Maps visible to thermal images, both in [-1, 1]. Sides must be multiples of `STRIDE`.

    Attributes:
        width: Channels of the first layer; the deepest have six times as many.
        channels: Channels of the output.
        sensors: Number of sensor labels to embed; 0 ignores the label.
        noisy: Whether three channels of Gaussian noise are an input.
        dropout: The rate of channel dropout at the two deepest levels.
    """

    width: int = 16
    channels: int = 1
    sensors: int = 2
    noisy: bool = False
    dropout: float = 0.0

    @nn.compact
    def __call__(
        self,
        visible: Float[Array, "n h w 3"],
        label: Int[Array, " n"],
        noise: Float[Array, "n h w 3"] | None = None,
        *,
        train: bool = False,
    ) -> Float[Array, "n h w channels"]:
        detail = extract_local_detail(visible)
        x = jnp.concatenate([visible, detail], -1)
        skips = []
        if self.noisy:
            assert noise is not None
            x = jnp.concatenate([x, noise.astype(x.dtype)], -1)
        for level, factor in enumerate(_WIDTHS):
            x = _apply_leaky_relu(_DownConv(self.width * factor, name=f"down{level + 1}")(x))
            if level >= len(_WIDTHS) - 2:
                # Vertical position predicts temperature: sky above, road or body below.
                height = jnp.linspace(-1, 1, x.shape[1], dtype=x.dtype)[:, None, None]
                x += height * self.param(
                    f"height{level + 1}", nn.initializers.normal(0.3), x.shape[-1:]
                ).astype(x.dtype)
                x += _apply_leaky_relu(_Conv3(x.shape[-1], name=f"mix{level + 1}")(x))
                x = nn.Dropout(self.dropout, (1, 2), deterministic=not train)(x)
            skips.append(x)

        context = x.mean((1, 2), keepdims=True)
        if self.sensors:
            shape = self.sensors, x.shape[-1]
            embedding = self.param("sensors", nn.initializers.normal(0.5), shape)
            context += (nn.one_hot(label, self.sensors) @ embedding)[:, None, None].astype(x.dtype)
        for level in reversed(range(len(_WIDTHS) - 1)):
            width = skips[level].shape[-1]
            zeros = nn.initializers.zeros
            x = _UpConv(width, name=f"up{level + 1}")(x) + skips[level]
            scale, shift = (
                Conv(width, 1, kernel_init=zeros, name=f"{name}{level + 1}")(context)
                for name in ("scale", "shift")
            )
            x = _apply_leaky_relu(x * (1 + scale) + shift)
            if level:
                x += _apply_leaky_relu(_Conv3(width, name=f"refine{level + 1}")(x))

        small_init = nn.initializers.normal(0.01)
        base, gain = (
            _UpConv(self.channels, kernel_init=small_init, name=name)(x)
            for name in ("base", "gain")
        )
        return jnp.tanh((base + gain * detail).astype(jnp.float32))
