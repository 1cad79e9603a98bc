"""Sampling plans: the random choices of training examples, separate from their pixels.

The host makes the choices for a block of examples in a few NumPy calls. The pixels are then
resampled on the device, or by OpenCV where that is faster or the images do not fit there.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int
from numpy.random import Generator

BLOCK_SIZE = 256

Example = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class ImageSource:
    """`read(index)` returns a float32 [height, width, channels] image, for indices to `count`."""

    read: Callable[[int], np.ndarray]
    count: int


@dataclasses.dataclass(frozen=True)
class Cutouts:
    """Squares of `size` pixels, each an affine warp of one image of `source`.

    Attributes:
        indices: The image indices. The pixels of a cutout with index -1 are unspecified but finite.
        matrices: The transforms from image to cutout coordinates.
        source_sizes: The images' (width, height).
        extents: The box of each cutout whose pixels are needed. None means the whole cutout.
        may_shrink: False declares that no matrix shrinks its image, which is cheaper on a device.
    """

    source: ImageSource
    size: int
    indices: Int[np.ndarray, "*n"]
    matrices: Float[np.ndarray, "*n 3 3"]
    source_sizes: Int[np.ndarray, "*n 2"]
    extents: Float[np.ndarray, "*n 4"] | None = None
    may_shrink: bool = True


# Arrays and `Cutouts`, possibly in nested dictionaries, with one row for each example.
Block = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Plan:
    """An infinite stream of examples, each a pure function of `seed` and its position.

    Attributes:
        plan_block: Makes the choices for `block_size` consecutive positions.
        augment: A JAX function from one example, with pixels in place of its `Cutouts`, to the
            arrays that the method takes.
    """

    plan_block: Callable[[range, Generator], Block]
    seed: int
    augment: Callable[[dict[str, Any]], dict[str, Array]] = dict
    block_size: int = BLOCK_SIZE

    def create_block(self, block_index: int) -> Block:
        positions = range(block_index * self.block_size, (block_index + 1) * self.block_size)
        return self.plan_block(positions, np.random.default_rng([self.seed, 1, block_index]))


def stack_columns(rows: Sequence[tuple]) -> list[np.ndarray]:
    """Returns an array for each field of `rows`."""
    return [np.array(column) for column in zip(*rows, strict=True)]


def choose_rows(candidates: Sequence[Sequence[tuple]], random: Generator) -> list[np.ndarray]:
    """Chooses one row from each list of `candidates`, and returns an array for each field."""
    choices = random.integers([len(rows) for rows in candidates]).tolist()
    return stack_columns([rows[choice] for rows, choice in zip(candidates, choices, strict=True)])
