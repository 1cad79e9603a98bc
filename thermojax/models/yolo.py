"""YOLOv3 (Redmon and Farhadi, 2018) for one class: a residual backbone and three heads."""

from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from thermojax.imaging import boxes
from thermojax.layers.blocks import ConvNorm, Images, upsample_nearest
from thermojax.layers.conv import Conv

STRIDES = (32, 16, 8)

_Unit = partial(ConvNorm, slope=0.1)
_SHAPES_PER_CELL = 3


class Candidates(NamedTuple):
    """Each anchor's face logit, and the offsets from the anchor to the face's box."""

    anchors: Float[Array, "*n anchors 4"]
    logits: Float[Array, "n anchors"]
    offsets: Float[Array, "n anchors 4"]

    @classmethod
    def create(cls, anchors: np.ndarray, *maps: Images) -> "Candidates":
        """Creates candidates from heads that output five values for each anchor of each cell."""
        raw = jnp.concatenate([x.reshape(len(x), -1, 5) for x in maps], 1).astype(jnp.float32)
        return cls(jnp.asarray(anchors), raw[..., 4] - 4, raw[..., :4])  # Faces are rare.

    @property
    def boxes(self) -> Float[Array, "n anchors 4"]:
        return boxes.decode_offsets(self.offsets, self.anchors)


def create_anchors(size: int) -> np.ndarray:
    """Returns anchors of nine upright shapes, log-spaced like the faces of training collages."""
    shapes = np.geomspace(0.85 * size, 14, 9).reshape(3, 3, 1) * (0.8, 1)
    grids = (
        boxes.create_anchor_grid(size // s, s, x) for s, x in zip(STRIDES, shapes, strict=True)
    )
    return np.concatenate(list(grids))


class Yolo(nn.Module):
    """At a width of 32, `deep` is the published network on Darknet-53.

    Otherwise each stage has one unit at most, and no layer runs at full resolution.
    """

    width: int
    deep: bool

    @nn.compact
    def __call__(self, frames: Images, train: bool) -> Candidates:
        def apply_unit(x: Images, *shape: int) -> Images:
            return _Unit(*shape)(x, train)

        x = apply_unit(frames, self.width) if self.deep else frames
        feature_maps = []
        heads = list[Array]()
        for level, unit_count in enumerate((1, 2, 8, 8, 4) if self.deep else (0, 0, 1, 1, 1)):
            width = self.width * 2 ** (level + 1)
            x = apply_unit(x, width, 3, 2)
            for _ in range(unit_count):
                x += apply_unit(apply_unit(x, width // 2, 1), width)
            feature_maps.append(x)
        for feature_map in feature_maps[:1:-1]:
            width = feature_map.shape[-1]
            if heads:
                x = jnp.concatenate(
                    [upsample_nearest(apply_unit(x, width // 2, 1)), feature_map], -1
                )
            x = apply_unit(x, width // 2, 1)
            for _ in range(2 if self.deep else 0):
                x = apply_unit(apply_unit(x, width), width // 2, 1)
            head = Conv(5 * _SHAPES_PER_CELL, 1, kernel_init=nn.initializers.normal(0.01))
            heads.append(head(apply_unit(x, width)))
        return Candidates.create(create_anchors(frames.shape[1]), *heads)
