"""Renders a sampler's stream as arrays, in a host stage and then a device stage."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PyTree

from thermojax.data.sampling.atlas import MIN_SHRINK_FACTOR, Atlas, build_atlas, resample_atlas
from thermojax.data.sampling.plans import Cutouts, ImageSource, Plan
from thermojax.data.sampling.quantization import QuantizedImages, quantize_image
from thermojax.data.sampling.samplers import Draw
from thermojax.imaging import geometry

_CACHED_BLOCK_COUNT = 32


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _PlannedCutouts:
    """`Cutouts` of the renderer's source number `source_index`, with their resampling planned."""

    source_index: int = dataclasses.field(metadata={"static": True})
    size: int = dataclasses.field(metadata={"static": True})
    may_shrink: bool = dataclasses.field(metadata={"static": True})
    indices: np.ndarray
    resampling: geometry.Resampling


def _is_image(node: object) -> bool:
    return isinstance(node, _PlannedCutouts | QuantizedImages)


def _stack_arrays(*arrays: np.ndarray) -> np.ndarray:
    return np.stack(arrays)


class Renderer:
    """Reads the examples of `draw`, a `Plan` or a function from a position to an example.

    The device resamples a plan's images if together they fit in `max_atlas_bytes`; otherwise the
    host does.
    """

    def __init__(self, draw: Draw | Plan, max_atlas_bytes: int = 0) -> None:
        self._draw = draw
        self._sources: list[ImageSource] = []
        self._get_block = functools.lru_cache(_CACHED_BLOCK_COUNT)(self._plan_block)
        self._atlases: list[Atlas] = []
        self._is_resident = False
        if not isinstance(draw, Plan):
            return
        self._get_block(0)  # Populates `_sources`.
        for source in self._sources if max_atlas_bytes else ():
            if (atlas := build_atlas(source, max_atlas_bytes)) is None:
                self._atlases.clear()
                break
            self._atlases.append(atlas)
            max_atlas_bytes -= atlas.sums.nbytes
        self._is_resident = bool(self._atlases)

    def take_atlases(self) -> list[Atlas]:
        """Returns the first argument of `render`, and releases the host's reference to it."""
        atlases = self._atlases
        self._atlases = []
        return atlases

    def _plan_block(self, block_index: int) -> PyTree:
        assert isinstance(self._draw, Plan)

        def plan_cutouts(node: Any) -> Any:
            if not isinstance(node, Cutouts):
                return node
            if node.source not in self._sources:
                self._sources.append(node.source)
            extents = np.array([0, 0, 1, 1]) * node.size if node.extents is None else node.extents
            resampling = geometry.plan_resampling(
                node.matrices, node.source_sizes, extents, MIN_SHRINK_FACTOR
            )
            source_index = self._sources.index(node.source)
            return _PlannedCutouts(
                source_index, node.size, node.may_shrink, node.indices, resampling
            )

        return jax.tree.map(plan_cutouts, self._draw.create_block(block_index))

    def _resample_on_host(self, cutouts: _PlannedCutouts) -> QuantizedImages:
        source = self._sources[cutouts.source_index]
        indices = cutouts.indices
        images = {}
        for slot in zip(*np.nonzero(indices >= 0), strict=True):
            resampling = geometry.Resampling(*(part[slot] for part in cutouts.resampling))
            image = source.read(int(indices[slot]))
            square = geometry.resample(image, resampling, (cutouts.size, cutouts.size))
            images[slot] = quantize_image(np.atleast_3d(square))
        shape = next(iter(images.values())).levels.shape
        levels = np.zeros((*indices.shape, *shape), np.uint16)
        lows, scales = np.zeros((2, *indices.shape), np.float32)
        for slot, quantized in images.items():
            levels[slot], lows[slot], scales[slot] = quantized
        return QuantizedImages(levels, lows, scales)

    def read(self, positions: Sequence[int]) -> PyTree:
        """Returns what the device needs for the examples at ascending `positions`, a row each."""
        if not isinstance(self._draw, Plan):
            return jax.tree.map(_stack_arrays, *map(self._draw, positions))
        block_indices, rows = np.divmod(positions, self._draw.block_size)
        parts = [
            jax.tree.map(lambda array: array[rows[block_indices == index]], self._get_block(index))  # noqa: B023
            for index in np.unique(block_indices).tolist()
        ]

        def prepare_node(node: Any) -> Any:
            if not isinstance(node, _PlannedCutouts):
                return node
            if not self._is_resident:
                return self._resample_on_host(node)
            inverted = node.resampling._replace(matrix=np.linalg.inv(node.resampling.matrix))
            return dataclasses.replace(node, indices=node.indices.clip(0), resampling=inverted)

        joined = jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
        return jax.tree.map(prepare_node, joined, is_leaf=_is_image)

    def render(self, atlases: Sequence[Atlas], row: PyTree) -> dict[str, Array]:
        """Renders one row of the output of `read` as an example. JAX can trace it."""

        def decode_node(node: Any) -> Any:
            if not isinstance(node, _PlannedCutouts):
                return node.decode() if isinstance(node, QuantizedImages) else node
            resample: Callable = functools.partial(
                resample_atlas,
                atlases[node.source_index],
                size=node.size,
                may_shrink=node.may_shrink,
            )
            for _ in node.indices.shape:
                resample = jax.vmap(resample)
            return resample(node.indices, *node.resampling)

        example = jax.tree.map(decode_node, row, is_leaf=_is_image)
        return self._draw.augment(example) if isinstance(self._draw, Plan) else example


def render_examples(
    draw: Draw | Plan, positions: Sequence[int], max_atlas_bytes: int = 0
) -> dict[str, np.ndarray]:
    """Returns the training examples at ascending `positions` as NumPy arrays, a row each."""
    renderer = Renderer(draw, max_atlas_bytes)
    render = jax.jit(jax.vmap(renderer.render, (None, 0)))
    return jax.tree.map(np.asarray, render(renderer.take_atlases(), renderer.read(positions)))
