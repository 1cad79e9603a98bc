"""Cutting images into overlapping tiles, and the transpose: adding tiles back into images.

Both directions are gathers of whole channel vectors, which XLA's CPU backend runs at the speed
of memory. JAX's own transpose of a gather is a scatter, which is serial and four times slower,
so the pair is one linear primitive whose transpose is its other direction. It therefore
differentiates to any order, forwards and backwards.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float


class Tiling(NamedTuple):
    """How one image axis is cut. Tile `t` holds the pixels `t * step - pad + p * phases + s`."""

    size: int
    tiles: int
    step: int
    points: int
    phases: int
    pad: int

    def list_pixels(self) -> np.ndarray:
        """Returns the pixel at each [point, tile, phase]; padding lies outside `range(size)`."""
        point, tile, phase = np.ogrid[: self.points, : self.tiles, : self.phases]
        return tile * self.step - self.pad + point * self.phases + phase

    def list_overlaps(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the point, tile and phase of every [overlap, pixel]; tile -1 means none."""
        window = self.points * self.phases
        overlap, pixel = np.ogrid[: -(-window // self.step), self.pad : self.pad + self.size]
        tile = pixel // self.step - overlap
        offset = pixel - tile * self.step
        is_valid = (tile >= 0) & (tile < self.tiles) & (offset < window)
        return offset // self.phases, np.where(is_valid, tile, -1), offset % self.phases


def cut_tiles(
    images: Float[Array, "n h w c"], rows: Tiling, columns: Tiling
) -> Float[Array, "point_y point_x n tile_y tile_x phase_y phase_x c"]:
    """Returns the tiles of `images`, zero-padded beyond the edges."""
    return _tiles_p.bind(images, rows=rows, columns=columns, inverse=False)


def add_overlapping_tiles(
    tiles: Float[Array, "point_y point_x n tile_y tile_x phase_y phase_x c"],
    rows: Tiling,
    columns: Tiling,
) -> Float[Array, "n h w c"]:
    """Applies the transpose of `cut_tiles`: each pixel is the sum of its copies."""
    return _tiles_p.bind(tiles, rows=rows, columns=columns, inverse=True)


def _run_unfused(function: Callable[..., Array], *arrays: Array) -> Array:
    """Runs `function` as a separate kernel.

    Fused with its neighbours, a gather recomputes its input and its indices for every element and
    loses vectorisation. `lax.optimization_barrier` is dropped before fusion on a CPU.
    """
    return set_xla_metadata(jax.jit(function)(*arrays), inlineable="false")


def _sum_rows(vectors: Array, *indices: Array) -> Array:
    """Returns the sum of `vectors[index]` over `indices`, where index -1 gives zeros."""
    rows = vectors.at
    return reduce(
        jnp.add,
        (
            jnp.where(
                index[:, None] >= 0,
                rows[jnp.maximum(index, 0)].get(
                    mode="promise_in_bounds", wrap_negative_indices=False
                ),
                0,
            )
            for index in indices
        ),
    )


def _gather_tiles(images: Array, rows: Tiling, columns: Tiling) -> Array:
    count, height, width, channels = images.shape
    y = jnp.asarray(rows.list_pixels(), jnp.int32)[:, None, None, :, None, :, None]
    x = jnp.asarray(columns.list_pixels(), jnp.int32)[None, :, None, None, :, None, :]
    image = jnp.arange(count)[:, None, None, None, None]
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    index = jnp.where(inside, (image * height + y) * width + x, -1)
    tiles = _run_unfused(_sum_rows, images.reshape(-1, channels), index.ravel())
    return tiles.reshape(*index.shape, channels)


def _sum_tiles(tiles: Array, rows: Tiling, columns: Tiling) -> Array:
    count = tiles.shape[2]
    channels = tiles.shape[-1]
    stride = np.cumprod((1, *tiles.shape[-2:0:-1]))[::-1]
    point_y, tile_y, phase_y = rows.list_overlaps()
    point_x, tile_x, phase_x = columns.list_overlaps()
    along_y = jnp.asarray(point_y * stride[0] + tile_y * stride[3] + phase_y * stride[5], jnp.int32)
    along_x = jnp.asarray(point_x * stride[1] + tile_x * stride[4] + phase_x * stride[6], jnp.int32)
    image = jnp.arange(count)[:, None, None] * int(stride[2])
    indices = [
        jnp.where(jnp.asarray(in_y)[:, None] & in_x, image + y[:, None] + x, -1).ravel()
        for y, in_y in zip(along_y, tile_y >= 0, strict=True)
        for x, in_x in zip(along_x, tile_x >= 0, strict=True)
    ]
    images = _run_unfused(_sum_rows, tiles.reshape(-1, channels), *indices)
    return images.reshape(count, rows.size, columns.size, channels)


def _apply_primitive(x: Array, *, rows: Tiling, columns: Tiling, inverse: bool) -> Array:
    return (_sum_tiles if inverse else _gather_tiles)(x, rows, columns)


def _infer_output_shape(x: Any, **parameters: Any) -> Any:
    shape = jax.eval_shape(
        partial(_apply_primitive, **parameters), jax.ShapeDtypeStruct(x.shape, x.dtype)
    )
    return jax.core.ShapedArray(shape.shape, x.dtype)


def _transpose_primitive(
    cotangent: Array, _: Any, *, inverse: bool, **tilings: Tiling
) -> list[Array]:
    return [_tiles_p.bind(cotangent, inverse=not inverse, **tilings)]


def _batch_primitive(
    operands: tuple[Array], axes: tuple[int], **parameters: Any
) -> tuple[Array, int]:
    x = jnp.moveaxis(operands[0], axes[0], -2)
    result = _tiles_p.bind(lax.collapse(x, x.ndim - 2), **parameters)
    return result.reshape(*result.shape[:-1], *x.shape[-2:]), result.ndim - 1


_tiles_p = Primitive("tiles")
_tiles_p.def_impl(jax.jit(_apply_primitive, static_argnames=("rows", "columns", "inverse")))
_tiles_p.def_abstract_eval(_infer_output_shape)
ad.deflinear2(_tiles_p, _transpose_primitive)
batching.primitive_batchers[_tiles_p] = _batch_primitive
mlir.register_lowering(_tiles_p, mlir.lower_fun(_apply_primitive, multiple_results=False))
