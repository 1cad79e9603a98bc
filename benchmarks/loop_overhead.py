"""Times the training loop around a step that does almost nothing.

    python benchmarks/loop_overhead.py

`bare` is the loop on one batch in memory. `whole` adds sampling, Grain's prefetching, the transfer
to the device, the progress bar and TensorBoard's events, so it needs TensorFlow.
"""

import contextlib
import json
import tempfile
import time
from unittest import mock

import jax.numpy as jnp
import numpy as np
from flax import struct

from thermojax.methods.contract import Plain
from thermojax.training import loop, sharding
from thermojax.training.stepper import Stepper, repeat_batch

BATCH_SIZE = 12
SECONDS = 3


@struct.dataclass
class RunningSum(Plain):
    """Adds up its batches, and reports as many loss terms as favtGAN."""

    def init_state(self, key, batch, weights=None):
        return {"total": jnp.zeros(())}

    def step(self, state, frozen, batch, key, phase):
        total = state["total"] + batch["value"].sum()
        return {"total": total}, {f"term{index}": total + index for index in range(9)}

    def get_inference_weights(self, state):
        return state


def measure_overhead_ms(seconds, read_chunks=None, create_observer=None):
    mesh = sharding.create_single_mesh()
    read_chunks = read_chunks or repeat_batch({"value": np.ones(BATCH_SIZE, np.float32)}, mesh)
    stepper = Stepper(RunningSum(), mesh, 0, read_chunks)
    stepper.run_steps(1)
    schedule = loop.Schedule(max_minutes=seconds / 60, validate_every=500)
    observer = create_observer(schedule, stepper.progress) if create_observer else mock.Mock()
    observer.validate = lambda step, weights: -step
    started = time.perf_counter()
    with mock.patch.object(loop, "_is_finite"):
        loop.run_training_loop(
            stepper, schedule, mock.Mock(**{"restore.return_value": (None, None)}), observer
        )
    return 1000 * (time.perf_counter() - started) / (stepper.progress.step - 1)


def measure_whole_overhead_ms(seconds):
    from thermojax.data.sampling.plans import Plan
    from thermojax.storage import resolve_path
    from thermojax.training.batches import Feed
    from thermojax.training.monitor import Monitor
    from thermojax.training.writers import Events

    mesh = sharding.create_single_mesh()
    plan = Plan(lambda positions, random: {"value": random.random(len(positions))}, 0)
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.closing(Events(resolve_path(directory))) as events,
    ):

        def create_monitor(schedule, progress):
            return Monitor(RunningSum(), mesh, schedule, events, [], [], progress)

        return measure_overhead_ms(
            seconds, Feed(plan, BATCH_SIZE, mesh).read_chunks, create_monitor
        )


if __name__ == "__main__":
    for name, measure in (("bare", measure_overhead_ms), ("whole", measure_whole_overhead_ms)):
        print(json.dumps({"loop": name, "ms_per_step": round(measure(SECONDS), 3)}), flush=True)
