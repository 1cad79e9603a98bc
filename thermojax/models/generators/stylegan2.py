"""StyleGAN2's generator and discriminator (Karras et al., 2020)."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from thermojax.layers.blocks import Images
from thermojax.layers.equalized import (
    EqualConv,
    Linear,
    Residual,
    Styled,
    ToImage,
    append_deviation_channel,
)

Codes = Float[Array, "n rows latent"]  # W+.


def list_widths(size: int, width: int, budget: int) -> tuple[int, ...]:
    """Returns the channels at each resolution from 4 px: `min(width, budget / resolution)`."""
    return tuple(max(1, min(width, budget >> level)) for level in range(2, size.bit_length()))


class Generator(nn.Module):
    """Maps latents of size `widths[0]` to images. Stored noise makes inference deterministic."""

    widths: tuple[int, ...]
    mapping_layers: int = 8
    channels: int = 3
    noisy: bool = True

    @property
    def latent(self) -> int:
        return self.widths[0]

    @property
    def rows(self) -> int:
        return 2 * len(self.widths)

    @property
    def style_widths(self) -> list[int]:
        """The input channels of each styled layer, which together are the style space."""
        return [width for width in self.widths for _ in range(2)][:-1]

    def setup(self) -> None:
        layers = range(1, self.mapping_layers + 1)
        self.mapping = [Linear(self.latent, rate=0.01, name=f"style.{n}") for n in layers]
        self.constant = self.param("input.input", nn.initializers.normal(1), (1, 4, 4, self.latent))
        outputs = [width for width in self.widths for _ in range(2)][1:]
        self.styled = [
            Styled(width, n % 2 == 1, name=f"convs.{n - 1}" if n else "conv1")
            for n, width in enumerate(outputs)
        ]
        names = ["to_rgb1", *(f"to_rgbs.{n}" for n in range(len(self.widths) - 1))]
        self.image_layers = [ToImage(self.channels, name=name) for name in names]
        self.stored_noises = [
            self.variable("noises", f"noises.noise_{n}", self._create_initial_noise, n).value
            for n in range(len(outputs))
        ]

    @staticmethod
    def _create_initial_noise(layer: int) -> Array:
        side = 2 ** ((layer + 5) // 2)
        return jax.random.normal(jax.random.key(layer), (1, side, side, 1))

    def map_to_w(self, z: Float[Array, "n latent"]) -> Float[Array, "n latent"]:
        w = z * jax.lax.rsqrt(jnp.square(z).mean(-1, keepdims=True) + 1e-8)
        for layer in self.mapping:
            w = layer(w)
        return w

    def synthesize_images(
        self, codes: Codes, key: PRNGKeyArray | None = None, shifts: Sequence[Array] | None = None
    ) -> Images:
        """Synthesizes images from codes in W+.

        Args:
            codes: One row for each layer.
            key: Seeds new noise. Without it, the stored noise is used.
            shifts: Offsets in style space, one [n, channels] array for each styled layer.
        """
        x = jnp.broadcast_to(self.constant.astype(codes.dtype), (len(codes), 4, 4, self.latent))
        image = None
        for n, (layer, noise) in enumerate(zip(self.styled, self.stored_noises, strict=True)):
            if key is not None:
                noise = jax.random.normal(jax.random.fold_in(key, n), (len(x), *noise.shape[1:]))
            x = layer(x, codes[:, n], noise if self.noisy else None, shifts[n] if shifts else None)
            if n % 2 == 0:
                image = self.image_layers[n // 2](x, codes[:, n + 1], image)
        assert image is not None
        return image

    def __call__(self, z: Float[Array, "n latent"]) -> Images:
        return self.synthesize_images(jnp.repeat(self.map_to_w(z)[:, None], self.rows, 1))


class Discriminator(nn.Module):
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Images) -> Float[Array, " n"]:
        x = EqualConv(self.widths[-1], 1)(x)
        for width in self.widths[-2::-1]:
            x = Residual(width)(x)
        x = EqualConv(self.widths[0])(append_deviation_channel(x)).reshape(len(x), -1)
        return Linear(1, activated=False)(Linear(self.widths[0])(x))[:, 0].astype(jnp.float32)
