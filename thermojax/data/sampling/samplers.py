"""The sampler of aligned pairs. A batch is a pure function of the seed and the step."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.random import Generator

from thermojax.data.sampling.plans import Block, Cutouts, Example, ImageSource, Plan

if TYPE_CHECKING:
    from thermojax.data.examples import Examples

Draw = Callable[[int], Example]


def stack(examples: Sequence[Example]) -> Example:
    return {key: np.stack([example[key] for example in examples]) for key in examples[0]}


def create_shuffled_order(weights: Sequence[float], seed: int) -> Callable[[int], int]:
    """Returns a function from stream position to record index, reshuffled in each epoch."""
    epoch_length = max(1, round(sum(weights)))
    cumulative_weights = np.cumsum(weights)

    @functools.lru_cache(maxsize=4)
    def create_epoch_order(epoch: int) -> np.ndarray:
        # Systematic sampling: a record of weight 2.5 occurs two or three times.
        random = np.random.default_rng([seed, 0, epoch])
        offsets = (np.arange(epoch_length) + random.random()) * (
            cumulative_weights[-1] / epoch_length
        )
        return random.permutation(np.searchsorted(cumulative_weights[:-1], offsets, side="right"))

    return lambda position: int(
        create_epoch_order(position // epoch_length)[position % epoch_length]
    )


@dataclasses.dataclass(frozen=True)
class Pairs:
    """Aligned pairs. Both views are mirrored and cropped together.

    Attributes:
        margin: Pairs are read this many pixels larger than the network's size, and cropped to it at
            a random offset.
    """

    reads: ClassVar[str] = "pairs"
    required_fields: ClassVar[tuple[str, ...]] = ("visible", "thermal")
    size: int = 256
    margin: int = 0

    def create_zero_batch(self, batch_size: int) -> Example:
        shape = batch_size, self.size, self.size
        visible, thermal = (np.zeros((*shape, channels), np.float32) for channels in (3, 1))
        return {"visible": visible, "thermal": thermal, "sensor": np.zeros(batch_size, np.int32)}

    def draw(self, examples: "Examples", weights: Sequence[float], seed: int) -> Plan:
        get_record_index = create_shuffled_order(weights, seed)
        size = self.size
        sources = {
            view: ImageSource(functools.partial(examples.read_view, view), len(examples))
            for view in self.required_fields
        }

        def draw_matrix(position: int) -> list[list[int]]:
            random = np.random.default_rng([seed, 1, position])
            top, left = random.integers(self.margin + 1, size=2).tolist()
            first_row = [-1, 0, size + left] if random.integers(2) else [1, 0, -left]
            return [first_row, [0, 1, -top], [0, 0, 1]]

        def plan_block(positions: range, _: Generator) -> Block:
            indices = np.array([get_record_index(position) for position in positions])
            matrices = np.array([draw_matrix(position) for position in positions], float)
            source_sizes = np.full((len(positions), 2), examples.size)
            return {
                view: Cutouts(source, size, indices, matrices, source_sizes, may_shrink=False)
                for view, source in sources.items()
            } | {"sensor": examples.sensor_labels[indices]}

        return Plan(plan_block, seed)
