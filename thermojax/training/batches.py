"""Chunks of a sampler's batches on the devices, prefetched by Grain."""

from collections.abc import Iterator

import grain
import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PyTree

from thermojax.data.sampling.plans import Plan
from thermojax.data.sampling.rendering import Renderer
from thermojax.data.sampling.samplers import Draw
from thermojax.methods.contract import Batch
from thermojax.parallel import count_cores
from thermojax.training import backend, sharding

_MAX_STEPS = 2**31 - 1
# One transfer and one program serve this many steps, which amortizes their cost to the host.
_MAX_STEPS_PER_CHUNK = 16
_MAX_CHUNK_BYTES = 32 << 20
_MAX_ATLAS_BYTES = 4 << 30


def _compute_atlas_budget(mesh: Mesh) -> int:
    """Returns the bytes of images to keep on each device: none on a CPU, where OpenCV is faster."""
    memory = mesh.local_devices[0].memory_stats() or {}
    return min(_MAX_ATLAS_BYTES, memory.get("bytes_limit", 0) // 5)


class Feed:
    """A stateless batch reader: batch `s` starts at example `s * batch_size`."""

    def __init__(self, draw: Draw | Plan, batch_size: int, mesh: Mesh) -> None:
        self._batch_size = batch_size
        self._mesh = mesh
        self._renderer = Renderer(draw, _compute_atlas_budget(mesh))
        self._atlases = sharding.replicate(self._renderer.take_atlases(), mesh)
        render_batch = jax.vmap(self._renderer.render, (None, 0))
        examples = jax.eval_shape(render_batch, self._atlases, self._renderer.read([0]))
        example_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(examples))
        step_count = _MAX_CHUNK_BYTES // (example_bytes * batch_size)
        self._steps_per_chunk = min(max(1, step_count), _MAX_STEPS_PER_CHUNK)
        self._render_chunk = jax.jit(
            jax.vmap(render_batch, (None, 0)),
            out_shardings=sharding.create_chunk_sharding(mesh),
            compiler_options=backend.get_compiler_options(),
        )

    def _read_chunk(self, chunk_index: int) -> PyTree:
        steps = chunk_index * self._steps_per_chunk + np.arange(self._steps_per_chunk)
        positions = steps[:, None] * self._batch_size + sharding.get_host_indices(self._batch_size)
        rows = self._renderer.read(positions.ravel().tolist())
        chunk = jax.tree.map(lambda array: array.reshape(positions.shape + array.shape[1:]), rows)
        return sharding.gather_chunk(chunk, self._mesh)

    def read_chunks(self, first_step: int) -> Iterator[Batch]:
        """Yields chunks from the one that contains `first_step`. See `stepper.ReadChunks`."""
        # With atlases, the threads only plan, which holds the GIL, so more would delay the loop.
        thread_count = 1 if self._atlases else min(16, max(1, count_cores() // 2))
        options = grain.ReadOptions(num_threads=thread_count, prefetch_buffer_size=thread_count + 1)
        indices = grain.MapDataset.range(first_step // self._steps_per_chunk, _MAX_STEPS)
        chunks = indices.map(self._read_chunk).to_iter_dataset(options)
        return (self._render_chunk(self._atlases, chunk) for chunk in chunks)
