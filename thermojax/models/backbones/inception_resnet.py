"""Inception-ResNet (Szegedy et al., 2017): v1 with facenet-pytorch's names, and v2 with timm's."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from thermojax.layers.blocks import apply_batch_norm
from thermojax.layers.conv import Conv
from thermojax.models.backbones.inception import (
    WIDTH,
    Unit,
    apply_stem,
    create_unit_factory,
    reduce,
)

# Branches of layers, each as (width, kernel, stride).
_Block = tuple[tuple[tuple, ...], ...]

_STEM = [f"conv2d_{name}" for name in ("1a", "2a", "2b", "3b", "4a")]
_SCALES = (0.17, 0.1, 0.2)
_V1 = (
    (((32,),), ((32,), (32, 3)), ((32,), (32, 3), (32, 3))),
    (((384, 3, 2),), ((192,), (192, 3), (256, 3, 2))),
    (((128,),), ((128,), (128, (1, 7)), (128, (7, 1)))),
    (((256,), (384, 3, 2)), ((256,), (256, 3, 2)), ((256,), (256, 3), (256, 3, 2))),
    (((192,),), ((192,), (192, (1, 3)), (192, (3, 1)))),
)
_V2 = (
    (((32,),), ((32,), (32, 3)), ((32,), (48, 3), (64, 3))),
    (((384, 3, 2),), ((256,), (256, 3), (384, 3, 2))),
    (((192,),), ((128,), (160, (1, 7)), (192, (7, 1)))),
    (((256,), (384, 3, 2)), ((256,), (288, 3, 2)), ((256,), (288, 3), (320, 3, 2))),
    (((192,),), ((192,), (224, (1, 3)), (256, (3, 1)))),
)
_MIXED = (((96,),), ((48,), (64, 5)), ((64,), (96, 3), (96, 3)))


def _apply_branches(apply_unit: Unit, x: Array, name: str, block: _Block) -> list[Array]:
    results = []
    for index, layers in enumerate(block):
        y = x
        for layer_index, layer in enumerate(layers):
            suffix = f".{layer_index}" if len(layers) > 1 else ""
            y = apply_unit(y, f"{name}.branch{index}{suffix}", *layer)
        results.append(y)
    return results


def _apply_stages(
    apply_unit: Unit, x: Array, blocks: tuple[_Block, ...], repeats: dict[str, int]
) -> Array:
    """Applies three stages of residual blocks. In `blocks`, reductions separate the stages."""

    def compute_residual(x: Array, name: str, block: _Block) -> Array:
        concatenated = jnp.concatenate(_apply_branches(apply_unit, x, name, block), -1)
        return Conv(x.shape[-1], 1, name=f"{name}.conv2d")(concatenated)

    for stage, (name, count) in enumerate(repeats.items()):
        if stage:
            reduced = _apply_branches(apply_unit, x, f"mixed_{5 + stage}a", blocks[2 * stage - 1])
            x = jnp.concatenate([*reduced, reduce(x)], -1)
        for index in range(count):
            x = nn.relu(
                x + _SCALES[stage] * compute_residual(x, f"{name}.{index}", blocks[2 * stage])
            )
    return x + compute_residual(x, "block8", blocks[-1])


class InceptionResNetV1(nn.Module):
    """FaceNet's network, before its embedding is normalized. The defaults are as published."""

    width: int = WIDTH
    blocks: tuple[int, ...] = (5, 10, 5)
    features: int = 512
    dropout: float = 0.2

    @nn.compact
    def __call__(self, x: Float[Array, "n h w 3"], train: bool = False) -> Float[Array, "n f"]:
        apply_unit = create_unit_factory("", self.width, train)
        x = apply_unit(apply_stem(apply_unit, x, _STEM), "conv2d_4b", 256, 3, 2)
        repeats = {f"repeat_{stage}": count for stage, count in enumerate(self.blocks, 1)}
        x = _apply_stages(apply_unit, x, _V1, repeats).mean((1, 2))
        x = nn.Dropout(self.dropout, deterministic=not train)(x)
        x = nn.Dense(self.features, use_bias=False, name="last_linear")(x)
        return apply_batch_norm(x, train, "last_bn", epsilon=1e-3)


class InceptionResNetV2(nn.Module):
    """Maps images in [-1, 1] to 1536 features, at the published `width` of the first layer."""

    width: int = WIDTH

    @nn.compact
    def __call__(self, x: Float[Array, "n h w 3"], train: bool = False) -> Float[Array, "n f"]:
        apply_unit = create_unit_factory("", self.width, train)
        x = reduce(apply_stem(apply_unit, x, _STEM))
        pooled = nn.avg_pool(x, (3, 3), padding="SAME", count_include_pad=False).astype(x.dtype)
        parts = (
            *_apply_branches(apply_unit, x, "mixed_5b", _MIXED),
            apply_unit(pooled, "mixed_5b.branch3.1", 64),
        )
        x = _apply_stages(
            apply_unit,
            jnp.concatenate(parts, -1),
            _V2,
            {"repeat": 10, "repeat_1": 20, "repeat_2": 9},
        )
        return apply_unit(x, "conv2d_7b", 1536).mean((1, 2))
