"""A method's state on the devices, and its compiled step.

Step `s` depends only on the state before it, the seed and `s`, so a resumed run reproduces an
uninterrupted one exactly.
"""

import functools
import itertools
import time
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, PyTree, UInt32

from thermojax.data.sampling.samplers import Example
from thermojax.methods.contract import Batch, Method
from thermojax.training import backend, sharding
from thermojax.training.checkpoints import Checkpoints, Progress

# Given a step, yields the chunk that contains its batch and then all later ones. A chunk is the
# batches of k steps on the devices, as [k, batch, ...], and begins at a multiple of k.
ReadChunks = Callable[[int], Iterator[Batch]]
# The seed and the number of completed steps. It stays on the devices.
Counter = UInt32[Array, "2"]


def repeat_batch(batch: Example, mesh: Mesh) -> ReadChunks:
    """Returns a reader that gives every step the same batch, for timing."""
    chunk = sharding.gather_chunk({name: array[None] for name, array in batch.items()}, mesh)
    return lambda _: itertools.repeat(chunk)


def _create_key(seed: Array, step: Array | int) -> Array:
    return jax.random.fold_in(jax.random.key(seed), step)


def _init_state(method: Method, chunk: Batch, counter: Counter, weights: PyTree) -> PyTree:
    batch = jax.tree.map(lambda array: array[0], chunk)
    return method.init_state(_create_key(counter[0], 0), batch, weights)


def _update_state(
    method: Method,
    state: PyTree,
    frozen_weights: PyTree,
    chunk: Batch,
    counter: Counter,
    phase: Hashable,
) -> tuple[PyTree, Counter, dict[tuple[str, ...], Array]]:
    """Returns the loss terms as one array, under the tuple of their names."""
    seed, step = counter
    batch = jax.tree.map(lambda array: array[step % len(array)], chunk)
    state, terms = method.step(state, frozen_weights, batch, _create_key(seed, step + 1), phase)
    names = tuple(sorted(terms))
    values = jnp.array([terms[name] for name in names], jnp.float32)
    return state, jnp.stack([seed, step + 1]), {names: values}


@functools.cache
def _create_programs(mesh: Mesh) -> tuple[Any, Any]:
    jit = functools.partial(
        jax.jit,
        out_shardings=sharding.create_replicated_sharding(mesh),
        compiler_options=backend.get_compiler_options(),
    )
    return jit(_init_state), jit(
        _update_state, donate_argnames=("state", "counter"), static_argnames="phase"
    )


class Stepper:
    """Runs training steps from the latest of `checkpoints`, else `weights`, else random weights."""

    def __init__(
        self,
        method: Method,
        mesh: Mesh,
        seed: int,
        read_chunks: ReadChunks,
        weights: PyTree | None = None,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        self.method, self._frozen_weights = sharding.replicate(
            (method, method.load_frozen_weights()), mesh
        )
        init, self._update = _create_programs(mesh)
        self._compiled: dict[Hashable, Callable] = {}
        latest_step = checkpoints.get_latest_step() if checkpoints else None
        self._chunks = read_chunks(latest_step or 0)
        self._chunk = next(self._chunks)
        self._steps_per_chunk = len(jax.tree.leaves(self._chunk)[0])
        self._counter = sharding.replicate(np.array([seed, latest_step or 0], np.uint32), mesh)

        arguments = self.method, self._chunk, self._counter, sharding.replicate(weights, mesh)
        self.state_like = jax.tree.map(
            lambda leaf: leaf.update(sharding=sharding.create_replicated_sharding(mesh)),
            init.eval_shape(*arguments),
        )
        if checkpoints and latest_step:
            self.state, self.progress = checkpoints.restore(latest_step, self.state_like)
        else:
            self.state = init(*arguments)
            self.progress = Progress()

    def get_inference_weights(self) -> PyTree:
        """Returns weights that are valid only until the next step, which reuses their memory."""
        return self.method.get_inference_weights(self.state)

    def _list_arguments(self) -> tuple:
        return self.method, self.state, self._frozen_weights, self._chunk, self._counter

    def _get_program(self, step: int) -> Callable:
        phase = self.method.get_phase(step)
        if phase not in self._compiled:
            self._compiled[phase] = self._update.lower(*self._list_arguments(), phase).compile()
        return self._compiled[phase]

    def run_steps(self, step_count: int) -> list[dict[str, float]]:
        """Queues `step_count` updates, then blocks and returns the loss terms of each."""
        progress = self.progress
        results = []
        programs = [self._get_program(progress.step + index) for index in range(step_count)]
        start_time = time.perf_counter()
        for program in programs:
            self.state, self._counter, terms = program(*self._list_arguments())
            results.append(terms)
            progress.step += 1
            if progress.step % self._steps_per_chunk == 0:
                fetch_start_time = time.perf_counter()
                self._chunk = next(self._chunks)
                if self._counter.is_ready():  # The devices are idle.
                    progress.waited += time.perf_counter() - fetch_start_time
        results = jax.device_get(results)
        progress.seconds += time.perf_counter() - start_time
        return [
            dict(zip(names, values.tolist(), strict=True))
            for terms in results
            for names, values in terms.items()
        ]
