"""favtGAN's U-Net generator and PatchGAN discriminator (Ordun et al., 2021, section 2).

With no label they are the paper's pix2pix baseline. Both compute in their input's dtype.
"""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from thermojax.layers.conv import Conv
from thermojax.layers.norms import apply_instance_norm

_Conv4 = partial(Conv, kernel_size=4, kernel_init=nn.initializers.normal(0.02))
_SAME = ((2, 1), (2, 1))
_SLOPE = 0.2
_FIRST_DROPOUT_LEVEL = 3


def _create_uniform_initializer(fan_in: int) -> nn.initializers.Initializer:
    """Returns PyTorch's default for biases and linear layers, which the released networks use."""
    bound = fan_in**-0.5
    return lambda key, shape, dtype=jnp.float32: jax.random.uniform(
        key, shape, dtype, -bound, bound
    )


def count_levels(size: int) -> int:
    """Returns the U-Net's depth: the number of times that 2 divides `size`."""
    return (size & -size).bit_length() - 1


class LabelPlane(nn.Module):
    """Encodes the sensor label as an image channel, by a learned affine map for each pixel."""

    @nn.compact
    def __call__(
        self, label: Int[Array, " n"], images: Float[Array, "n h w c"]
    ) -> Float[Array, "n h w 1"]:
        shape = (*images.shape[1:3], 1)
        scale = self.param("scale", _create_uniform_initializer(1), shape)
        bias = self.param("bias", _create_uniform_initializer(1), shape)
        return (label[:, None, None, None] * scale + bias).astype(images.dtype)


class Generator(nn.Module):
    """Maps visible images in [-1, 1] to thermal images in [-1, 1].

    Attributes:
        width: Channels of the first layer; the deepest have eight times as many.
        channels: Channels of the output.
        labelled: Whether the label plane is an input.
        noisy: Whether three channels of Gaussian noise are an input.
        dropout: The rate in the layers that are eight times `width`.
    """

    width: int = 64
    channels: int = 3
    labelled: bool = True
    noisy: bool = False
    dropout: float = 0.5

    @nn.compact
    def __call__(
        self,
        visible: Float[Array, "n h w 3"],
        label: Int[Array, " n"],
        noise: Float[Array, "n h w 3"] | None = None,
        *,
        train: bool = False,
    ) -> Float[Array, "n h w channels"]:
        planes = [visible]
        if self.labelled:
            planes.append(LabelPlane(name="label")(label, visible))
        if self.noisy:
            assert noise is not None
            planes.append(noise.astype(visible.dtype))
        x = jnp.concatenate(planes, -1)

        def apply_dropout(x: Array, level: int) -> Array:
            deterministic = not train or level < _FIRST_DROPOUT_LEVEL
            return nn.Dropout(self.dropout, deterministic=deterministic)(x)

        depth = count_levels(visible.shape[1])
        widths = [self.width * min(2**level, 8) for level in range(depth)]
        block = partial(_Conv4, strides=2, padding=1, use_bias=False)
        skips = []
        for level, width in enumerate(widths):
            x = block(width, name=f"down{level + 1}")(x)
            if 0 < level < depth - 1:
                x = apply_instance_norm(x)
            x = apply_dropout(nn.leaky_relu(x, _SLOPE), level)
            skips.append(x)
        for level in reversed(range(depth - 1)):
            x = block(widths[level], transposed=True, name=f"up{depth - 1 - level}")(x)
            x = apply_dropout(nn.relu(apply_instance_norm(x)), level)
            x = jnp.concatenate([x, skips[level]], -1)
        bias_init = _create_uniform_initializer(16 * x.shape[-1])
        final = _Conv4(self.channels, padding=_SAME, upsample=2, bias_init=bias_init, name="final")
        return jnp.tanh(final(x).astype(jnp.float32))


class Discriminator(nn.Module):
    """Scores a pair's patches as real or fake, and predicts its sensor.

    Attributes:
        width: Channels of the first layer.
        sensors: Classes of the auxiliary head; 0 omits it.
        labelled: Whether the label plane is an input.
    """

    width: int = 64
    sensors: int = 2
    labelled: bool = True

    @nn.compact
    def __call__(
        self,
        thermal: Float[Array, "n h w channels"],
        visible: Float[Array, "n h w 3"],
        label: Int[Array, " n"],
    ) -> tuple[Float[Array, "n h/16 w/16 1"], Float[Array, "n sensors"] | None]:
        planes = [thermal, visible]
        if self.labelled:
            planes.append(LabelPlane(name="label")(label, visible))
        x = jnp.concatenate(planes, -1)

        logits = None
        if self.sensors:
            flat = x.reshape(len(x), -1)
            init = _create_uniform_initializer(flat.shape[1])
            head = nn.Dense(
                self.sensors, dtype=x.dtype, kernel_init=init, bias_init=init, name="aux"
            )
            logits = head(flat).astype(jnp.float32)

        for level in range(4):
            bias_init = _create_uniform_initializer(16 * x.shape[-1])
            name = f"down{level + 1}"
            x = _Conv4(self.width << level, strides=2, padding=1, bias_init=bias_init, name=name)(x)
            x = nn.leaky_relu(apply_instance_norm(x) if level else x, _SLOPE)
        patches = _Conv4(1, padding=_SAME, use_bias=False, name="final")(x)
        return patches.astype(jnp.float32), logits
