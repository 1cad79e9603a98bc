"""Data parallelism: the batch is split over one mesh axis, and everything else is replicated."""

import functools
import logging
from collections.abc import Callable

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from thermojax.data.sampling.samplers import Example
from thermojax.errors import UserError
from thermojax.layers.platforms import jit_precisely
from thermojax.methods.contract import Method, map_in_batches
from thermojax.training.backend import get_compiler_options

_log = logging.getLogger(__name__)
_PREDICT_BATCH_SIZE = 4


def create_data_mesh(batch_size: int | None = None) -> Mesh:
    """Returns the largest mesh that divides `batch_size`, with equal device counts per host."""
    host_count = jax.process_count()
    local_count = jax.local_device_count()
    device_counts = [
        n for n in range(1, local_count + 1) if not batch_size or batch_size % (n * host_count) == 0
    ]
    if not device_counts:
        raise UserError(
            f"train.batch_size is {batch_size}; make it a multiple of {host_count} hosts."
        )
    if device_counts[-1] < local_count:
        _log.warning(
            f"A batch of {batch_size} does not divide among {host_count * local_count} devices: "
            f"using {host_count * device_counts[-1]} of them."
        )
    devices = [
        device
        for host in range(host_count)
        for device in jax.local_devices(host)[: device_counts[-1]]
    ]
    return Mesh(np.array(devices), ("data",))


def create_single_mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()[:1]), ("data",))


def create_replicated_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def create_batch_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec("data"))


def _put_on_devices(tree: PyTree, sharding: NamedSharding) -> PyTree:
    """Transfers to the devices a tree of which every host has a full copy."""

    def put_leaf(leaf: object) -> jax.Array:
        array = np.asarray(leaf)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return jax.tree.map(put_leaf, tree)


def replicate(tree: PyTree, mesh: Mesh) -> PyTree:
    return _put_on_devices(tree, create_replicated_sharding(mesh))


def get_host_indices(batch_size: int) -> range:
    """Returns the indices in a global batch that this host reads."""
    host_batch_size = batch_size // jax.process_count()
    return range(host_batch_size * jax.process_index(), host_batch_size * (jax.process_index() + 1))


def create_chunk_sharding(mesh: Mesh) -> NamedSharding:
    """Returns the sharding of a chunk: the batches of several steps, as [steps, batch, ...]."""
    return NamedSharding(mesh, PartitionSpec(None, "data"))


def gather_chunk(local_chunk: PyTree, mesh: Mesh) -> PyTree:
    """Assembles the global chunk from each host's examples at its `get_host_indices`."""
    return jax.make_array_from_process_local_data(create_chunk_sharding(mesh), local_chunk)


def reduce_max_across_hosts(*values: float) -> list[float]:
    """Returns the maximum of each value over all hosts, so that all take the same branch."""
    if jax.process_count() == 1:
        return list(values)
    return multihost_utils.process_allgather(np.array(values, np.float32)).max(0).tolist()


@functools.cache
def _predict(mesh: Mesh) -> Callable:
    def predict_with_seed(
        method: Method, weights: PyTree, batch: PyTree, seed: jax.Array
    ) -> PyTree:
        return method.predict_batch(weights, batch, jax.random.key(seed))

    return jit_precisely(
        predict_with_seed,
        out_shardings=create_replicated_sharding(mesh),
        compiler_options=get_compiler_options(),
    )


def create_predictor(
    method: Method,
    weights: PyTree,
    mesh: Mesh,
    seed: int = 0,
    per_device: int = _PREDICT_BATCH_SIZE,
) -> Callable[[Example], PyTree]:
    """Returns a function that predicts any number of examples, `per_device` per device at once."""
    if not isinstance(jax.tree.leaves(weights)[0], jax.Array):
        weights = replicate(weights, mesh)
    method, replicated_seed = replicate((method, np.uint32(seed)), mesh)

    def predict_on_devices(batch: Example) -> PyTree:
        return _predict(mesh)(
            method, weights, _put_on_devices(batch, create_batch_sharding(mesh)), replicated_seed
        )

    return lambda examples: map_in_batches(predict_on_devices, examples, per_device * mesh.size)
