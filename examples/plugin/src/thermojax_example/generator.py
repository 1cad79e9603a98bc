"""A generator for favtGAN, selected with `--config.model.architecture=dilated`.

The entry point names a function that takes a `GeneratorSpec` and returns a Flax module.
`GeneratorSpec` documents the module's inputs and output. ONNX export requires no extra code.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from thermojax.methods.common.generators import GeneratorSpec


class DilatedGenerator(nn.Module):
    """Residual blocks of dilated convolutions at full resolution."""

    width: int
    channels: int
    sensor_count: int
    uses_noise: bool
    dropout: float

    @nn.compact
    def __call__(
        self, visible: jax.Array, label: jax.Array, noise: jax.Array, *, train: bool = False
    ) -> jax.Array:
        """Maps [n, h, w, 3] images and [n] sensor labels to [n, h, w, channels] in [-1, 1]."""
        x = jnp.concatenate([visible, noise], -1) if self.uses_noise else visible
        x = nn.Conv(self.width, (3, 3))(x)
        if self.sensor_count:
            x += nn.Embed(self.sensor_count, self.width)(label)[:, None, None]
        for dilation in (1, 2, 4):
            residual = nn.gelu(nn.GroupNorm(num_groups=1)(x))
            residual = nn.Dropout(self.dropout, deterministic=not train)(residual)
            x += nn.Conv(self.width, (3, 3), kernel_dilation=dilation)(residual)
        return jnp.tanh(nn.Conv(self.channels, (1, 1))(x))


def build_generator(spec: GeneratorSpec) -> DilatedGenerator:
    return DilatedGenerator(
        spec.width, spec.channels, spec.sensor_count, spec.uses_noise, spec.dropout
    )
