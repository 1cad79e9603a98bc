"""Inception-v3 (Szegedy et al., 2016) up to its pooled features. Layers have timm's names."""

from collections.abc import Callable, Sequence

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from thermojax.layers.blocks import apply_batch_norm, apply_max_pool
from thermojax.layers.conv import Conv

SIZE = 299
WIDTH = 32
_ROW = (1, 7)
_COLUMN = (7, 1)

Unit = Callable[..., Array]


def _apply_average_pool(x: Array) -> Array:
    return nn.avg_pool(x, (3, 3), padding="SAME").astype(x.dtype)


def reduce(x: Array) -> Array:
    return apply_max_pool(x, 3)


def _apply_chain(apply_unit: Unit, x: Array, name: str, *layers: tuple) -> Array:
    for index, layer in enumerate(layers, 1):
        x = apply_unit(x, f"{name}_{index}", *layer)
    return x


def _apply_block_5(apply_unit: Unit, x: Array, pooled: int) -> list[Array]:
    return [
        apply_unit(x, "branch1x1", 64),
        _apply_chain(apply_unit, x, "branch5x5", (48,), (64, 5)),
        _apply_chain(apply_unit, x, "branch3x3dbl", (64,), (96, 3), (96, 3)),
        apply_unit(_apply_average_pool(x), "branch_pool", pooled),
    ]


def _apply_reduction_6(apply_unit: Unit, x: Array, _: int) -> list[Array]:
    deep = _apply_chain(apply_unit, x, "branch3x3dbl", (64,), (96, 3), (96, 3, 2))
    return [apply_unit(x, "branch3x3", 384, 3, 2), deep, reduce(x)]


def _apply_block_6(apply_unit: Unit, x: Array, width: int) -> list[Array]:
    return [
        apply_unit(x, "branch1x1", 192),
        _apply_chain(apply_unit, x, "branch7x7", (width,), (width, _ROW), (192, _COLUMN)),
        _apply_chain(
            apply_unit,
            x,
            "branch7x7dbl",
            (width,),
            (width, _COLUMN),
            (width, _ROW),
            (width, _COLUMN),
            (192, _ROW),
        ),
        apply_unit(_apply_average_pool(x), "branch_pool", 192),
    ]


def _apply_reduction_7(apply_unit: Unit, x: Array, _: int) -> list[Array]:
    return [
        _apply_chain(apply_unit, x, "branch3x3", (192,), (320, 3, 2)),
        _apply_chain(
            apply_unit, x, "branch7x7x3", (192,), (192, _ROW), (192, _COLUMN), (192, 3, 2)
        ),
        reduce(x),
    ]


def _apply_block_7(apply_unit: Unit, x: Array, _: int) -> list[Array]:
    def apply_split_branch(y: Array, name: str) -> list[Array]:
        return [apply_unit(y, f"{name}a", 384, (1, 3)), apply_unit(y, f"{name}b", 384, (3, 1))]

    return [
        apply_unit(x, "branch1x1", 320),
        *apply_split_branch(apply_unit(x, "branch3x3_1", 384), "branch3x3_2"),
        *apply_split_branch(
            _apply_chain(apply_unit, x, "branch3x3dbl", (448,), (384, 3)), "branch3x3dbl_3"
        ),
        apply_unit(_apply_average_pool(x), "branch_pool", 192),
    ]


_BLOCKS = {
    **{
        f"5{part}": (_apply_block_5, pooled)
        for part, pooled in zip("bcd", (32, 64, 64), strict=True)
    },
    "6a": (_apply_reduction_6, 0),
    **{
        f"6{part}": (_apply_block_6, width)
        for part, width in zip("bcde", (128, 160, 160, 192), strict=True)
    },
    "7a": (_apply_reduction_7, 0),
    "7b": (_apply_block_7, 0),
    "7c": (_apply_block_7, 0),
}


def create_unit_factory(prefix: str, first_width: int, train: bool) -> Unit:
    """Returns a function that applies convolution, batch norm and ReLU.

    Its layer names start with `prefix`, and its widths are scaled by `first_width / WIDTH`.
    """

    def apply_unit(
        x: Array, name: str, width: int, kernel: int | tuple = 1, stride: int = 1, pad: bool = True
    ) -> Array:
        sides = (kernel, kernel) if isinstance(kernel, int) else kernel
        vertical, horizontal = (side // 2 if pad and stride == 1 else 0 for side in sides)
        padding = ((vertical, vertical), (horizontal, horizontal))
        name = prefix + name
        width = width * first_width // WIDTH
        x = Conv(width, sides, stride, padding, use_bias=False, name=f"{name}.conv")(x)
        return nn.relu(apply_batch_norm(x, train, f"{name}.bn", epsilon=1e-3))

    return apply_unit


def apply_stem(apply_unit: Unit, x: Array, names: Sequence[str]) -> Array:
    """Applies the five layers that every Inception network begins with."""
    x = apply_unit(apply_unit(x, names[0], 32, 3, 2), names[1], 32, 3, pad=False)
    x = reduce(apply_unit(x, names[2], 64, 3))
    return apply_unit(apply_unit(x, names[3], 80), names[4], 192, 3, pad=False)


class InceptionV3(nn.Module):
    """Maps images in [-1, 1] to 2048 features, at the published `width` of the first layer."""

    width: int = WIDTH

    @nn.compact
    def __call__(self, x: Float[Array, "n h w 3"], train: bool = False) -> Float[Array, "n f"]:
        names = "1a_3x3", "2a_3x3", "2b_3x3", "3b_1x1", "4a_3x3"
        x = reduce(apply_stem(create_unit_factory("Conv2d_", self.width, train), x, names))
        for name, (block, width) in _BLOCKS.items():
            x = jnp.concatenate(
                block(create_unit_factory(f"Mixed_{name}.", self.width, train), x, width), -1
            )
        return x.mean((1, 2))
