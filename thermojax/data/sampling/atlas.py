"""A dataset's images in one device array, and `geometry.resample` of them in JAX.

The array holds each image's summed-area table, so an average over any box costs the same.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from thermojax.data.alignment import sample_evenly
from thermojax.data.sampling.plans import ImageSource
from thermojax.data.sampling.quantization import quantize_image
from thermojax.parallel import map_in_threads

# Sums wrap around at 2**32, so a box is exact up to 256x256 pixels. A pixel of a cutout covers two
# cells of the reduced image in each direction, which this factor keeps within that size.
MIN_SHRINK_FACTOR = 0.01

_SIZE_SAMPLE_COUNT = 16


class Atlas(NamedTuple):
    """Image `i` has a table of `row_lengths[i]` columns that starts at `sums[starts[i]]`."""

    sums: UInt32[Array, "pixels c"]
    starts: Int[Array, " images"]
    row_lengths: Int[Array, " images"]
    lows: Float[Array, " images"]
    scales: Float[Array, " images"]


def build_atlas(source: ImageSource, max_bytes: int) -> Atlas | None:
    """Returns the atlas as NumPy arrays, or None if it would exceed `max_bytes`."""
    sample = [
        source.read(index).nbytes
        for index in sample_evenly(range(source.count), _SIZE_SAMPLE_COUNT)
    ]
    if np.mean(sample) * source.count > max_bytes:
        return None

    def create_table(index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        levels, low, scale = quantize_image(source.read(index))
        padded = np.pad(levels, ((1, 0), (1, 0), (0, 0)))
        return padded.cumsum(0, np.uint32).cumsum(1, np.uint32), low, scale

    entries = []
    byte_count = 0
    for entry in map_in_threads(create_table, range(source.count)):
        entries.append(entry)
        byte_count += entry[0].nbytes
        if byte_count > max_bytes:
            return None
    tables, lows, scales = zip(*entries, strict=True)
    rows = [table.reshape(-1, table.shape[-1]) for table in tables]
    starts = np.cumsum([0, *map(len, rows[:-1])], dtype=np.int32)
    row_lengths = np.array([table.shape[1] for table in tables], np.int32)
    return Atlas(np.concatenate(rows), starts, row_lengths, np.array(lows), np.array(scales))  # type: ignore[arg-type]


def _list_taps(
    coordinate: Array, start: Array, end: Array, cell_count: Array, may_shrink: bool
) -> list[tuple[Array, Array]]:
    """Returns the table indices and weights that interpolate two cell averages along one axis."""
    cell_px = (end - start) / cell_count
    coordinate = coordinate.clip(0, cell_count - 1)
    cell = jnp.minimum(jnp.floor(coordinate), jnp.maximum(cell_count - 2, 0))
    second_weight = coordinate - cell
    taps = []
    for edge_index, coefficient in enumerate(
        (second_weight - 1, 1 - 2 * second_weight, second_weight)
    ):
        edge = jnp.minimum(start + (cell + edge_index) * cell_px, end)
        index = edge.astype(jnp.int32)
        weight = coefficient / cell_px
        if may_shrink:
            fraction = edge - index
            taps += [(index, weight * (1 - fraction))]
            taps += [(jnp.minimum(index + 1, end), weight * fraction)]
        else:
            taps += [(jnp.rint(edge).astype(jnp.int32), weight)]
    return taps


def resample_atlas(
    atlas: Atlas,
    index: Int[Array, ""],
    window: Int[Array, "4"],
    reduced_size: Int[Array, "2"],
    inverse_matrix: Float[Array, "3 3"],
    size: int,
    may_shrink: bool,
) -> Float[Array, "size size c"]:
    """Applies a `geometry.Resampling`, whose matrix is given inverted, to image `index`."""
    y, x = jnp.indices((size, size), jnp.float32)
    (first_x, _), *column_taps = _list_taps(
        inverse_matrix[0, 0] * x + inverse_matrix[0, 1] * y + inverse_matrix[0, 2],
        *(window[0], window[2], reduced_size[0], may_shrink),
    )
    (first_y, _), *row_taps = _list_taps(
        inverse_matrix[1, 0] * x + inverse_matrix[1, 1] * y + inverse_matrix[1, 2],
        *(window[1], window[3], reduced_size[1], may_shrink),
    )
    start = atlas.starts[index]
    row_length = atlas.row_lengths[index]

    def read_row(row: Array) -> list[Array]:
        """Returns the sums between the first tap's column and each other tap's."""
        first, *others = (
            atlas.sums.at[start + row * row_length + column].get(
                mode="promise_in_bounds", wrap_negative_indices=False
            )
            for column in (first_x, *(column for column, _ in column_taps))
        )
        return [other - first for other in others]

    # The weights of an axis sum to zero, so subtracting the first tap changes nothing but makes
    # the sums small enough for float32.
    first_row = read_row(first_y)
    levels = jnp.zeros(())
    for row, row_weight in row_taps:
        for total, above, (_, weight) in zip(read_row(row), first_row, column_taps, strict=True):
            levels += (row_weight * weight)[..., None] * (total - above).astype(jnp.float32)
    return levels * atlas.scales[index] + atlas.lows[index]
