"""CLIP's two towers (Radford et al., 2021). Layers are named as in Hugging Face's checkpoints."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from thermojax.layers.blocks import HE, Images
from thermojax.layers.conv import Conv

Tokens = Int[Array, "n length"]

_MEAN, _DEVIATION = np.array(
    [[0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]], np.float32
)
_EMBEDDING_INIT = nn.initializers.normal(0.02)


class Tower(NamedTuple):
    width: int
    layers: int
    heads: int


def _apply_layer_norm(x: Array, name: str) -> Array:
    return nn.LayerNorm(1e-5, x.dtype, name=name)(x)


class _Encoder(nn.Module):
    tower: Tower
    causal: bool

    @nn.compact
    def __call__(self, x: Float[Array, "n length width"]) -> Float[Array, "n length width"]:
        width, layers, heads = self.tower

        def apply_dense(x: Array, name: str, features: int = width) -> Array:
            return nn.Dense(features, dtype=x.dtype, name=name)(x)

        for layer in (f"layers.{index}" for index in range(layers)):
            y = _apply_layer_norm(x, f"{layer}.layer_norm1")
            q, k, v = (
                apply_dense(y, f"{layer}.self_attn.{n}_proj").reshape(*x.shape[:2], heads, -1)
                for n in "qkv"
            )
            y = jax.nn.dot_product_attention(q, k, v, is_causal=self.causal).reshape(x.shape)
            x += apply_dense(y, f"{layer}.self_attn.out_proj")
            y = apply_dense(
                _apply_layer_norm(x, f"{layer}.layer_norm2"), f"{layer}.mlp.fc1", 4 * width
            )
            x += apply_dense(y * nn.sigmoid(1.702 * y), f"{layer}.mlp.fc2")
        return x


class _Vision(nn.Module):
    tower: Tower
    patch: int
    stem: int

    @nn.compact
    def __call__(self, images: Images) -> Float[Array, "n width"]:
        x = (((images + 1) / 2 - _MEAN) / _DEVIATION).astype(images.dtype)
        width = self.tower.width
        for level in range(self.stem):
            x = nn.relu(
                Conv(width >> (self.stem - level), 3, 2 if level else 1, 1, kernel_init=HE)(x)
            )
        patch = self.patch >> max(0, self.stem - 1)
        x = Conv(width, patch, patch, use_bias=False, name="embeddings.patch_embedding")(x)
        class_token = self.param("embeddings.class_embedding", _EMBEDDING_INIT, (width,)).astype(
            x.dtype
        )
        x = jnp.concatenate(
            [jnp.broadcast_to(class_token, (len(x), 1, width)), x.reshape(len(x), -1, width)], 1
        )
        x += self.param(
            "embeddings.position_embedding.weight", nn.initializers.normal(0.3), x.shape[1:]
        ).astype(x.dtype)
        x = _Encoder(self.tower, False, name="encoder")(_apply_layer_norm(x, "pre_layrnorm"))
        return _apply_layer_norm(x[:, 0], "post_layernorm")


class _Text(nn.Module):
    tower: Tower
    vocabulary: int

    @nn.compact
    def __call__(self, tokens: Tokens) -> Float[Array, "n width"]:
        shape = self.vocabulary, self.tower.width
        x = self.param("embeddings.token_embedding.weight", _EMBEDDING_INIT, shape)[tokens]
        x += self.param("embeddings.position_embedding.weight", _EMBEDDING_INIT, x.shape[1:])
        x = _apply_layer_norm(_Encoder(self.tower, True, name="encoder")(x), "final_layer_norm")
        # The end-of-text token has the highest ID.
        return x[jnp.arange(len(x)), tokens.argmax(1)]


class Clip(nn.Module):
    """Embeds images in [-1, 1], and texts, as unit vectors.

    Attributes:
        stem: Number of convolutions before the patches. They let a small tower learn from few
            images (Xiao et al., 2021). Published checkpoints have none.
    """

    vision: Tower
    text: Tower
    patch: int
    stem: int
    vocabulary: int
    features: int

    @nn.compact
    def __call__(self, images: Images | None, tokens: Tokens | None) -> dict[str, Array]:
        pooled = {}
        if images is not None:
            color = jnp.broadcast_to(images, (*images.shape[:3], 3))
            pooled["visual"] = _Vision(self.vision, self.patch, self.stem, name="vision_model")(
                color
            )
        if tokens is not None:
            pooled["text"] = _Text(self.text, self.vocabulary, name="text_model")(tokens)
        scale = self.param("logit_scale", nn.initializers.constant(np.log(1 / 0.07)), (1,))
        outputs = {
            "scale": jnp.broadcast_to(
                jnp.exp(scale).clip(max=100), len(next(iter(pooled.values())))
            )
        }
        for name, x in pooled.items():
            y = nn.Dense(self.features, use_bias=False, name=f"{name}_projection")(x)
            outputs[name] = y / jnp.linalg.norm(y, axis=-1, keepdims=True)
        return outputs
