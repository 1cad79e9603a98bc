"""A TFDS builder, selected with `--config.data.source=warm_shapes`.

The entry point names a subclass of `PublicBuilder`. This one renders its records. A builder of
files returns `tree.list_pairs(...)`, or entries with `visible` and `thermal` paths.
"""

import functools

import numpy as np

from thermojax.data.sources.entries import Entry
from thermojax.data.sources.public import Config, PublicBuilder, Tree
from thermojax.imaging.thermal import Thermal
from thermojax.records import Record

_SIZE = 64
_DISK_COUNT = 6
_RECORD_COUNTS = {"train": 48, "val": 8, "test": 8}


def render_record(name: str, seed: tuple[int, int]) -> Record:
    """Renders disks whose temperature rises with their red channel, from 24 to 38 °C."""
    random = np.random.default_rng(seed)
    rows, columns = np.mgrid[:_SIZE, :_SIZE]
    visible = np.full((_SIZE, _SIZE, 3), 32, np.uint8)
    celsius = np.full((_SIZE, _SIZE), 20, np.float32)
    for _ in range(_DISK_COUNT):
        row, column = random.uniform(0, _SIZE, 2)
        is_inside = np.hypot(rows - row, columns - column) < random.uniform(5, 14)
        color = random.integers(64, 256, 3)
        visible[is_inside] = color
        celsius[is_inside] = np.interp(color[0], (64, 255), (24, 38))
    return Record(name, visible, Thermal(celsius, "celsius", simulated=True))


class Builder(PublicBuilder):
    """Warm shapes: 64 simulated pairs of colored disks."""

    name = "warm_shapes"
    TERMS = "Apache-2.0"
    BUILDER_CONFIGS = (Config("all", description="Every pair, in °C.", measured=True),)

    @classmethod
    def list_entries(cls, tree: Tree, config: str) -> list[Entry]:
        entries = []
        for split_index, (split, record_count) in enumerate(_RECORD_COUNTS.items()):
            for index in range(record_count):
                name = f"{split}{index:02}"
                render = functools.partial(render_record, name, (split_index, index))
                entries.append(Entry(Record(name), split, render=render))
        return entries
