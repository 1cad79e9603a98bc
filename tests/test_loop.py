"""The loop around a trivial step: when it waits for the device, and what it saves."""

from unittest import mock

import jax
import numpy as np
import pytest
from loop_overhead import RunningSum

from thermojax import UserError
from thermojax.data.sampling.plans import Plan
from thermojax.training import loop, sharding
from thermojax.training.batches import Feed
from thermojax.training.checkpoints import Checkpoints, Progress
from thermojax.training.stepper import Stepper

BATCH_SIZE = 3


def run_loop(directory, step_count, compute_values=np.array):
    """Trains on examples whose value is their position. Returns the stepper and observer."""
    mesh = sharding.create_single_mesh()
    checkpoints = Checkpoints(directory)
    plan = Plan(lambda positions, random: {"value": compute_values(positions)}, 0)
    stepper = Stepper(
        RunningSum(), mesh, 0, Feed(plan, BATCH_SIZE, mesh).read_chunks, None, checkpoints
    )
    observer = mock.Mock(validate=lambda step, weights: step)
    loop.run_training_loop(
        stepper, loop.Schedule(step_count, validate_every=100), checkpoints, observer
    )
    return stepper, observer


def test_host_reads_from_the_device_only_to_log(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_LOG_SECONDS", 1e6)
    read_counts = []
    run_steps = Stepper.run_steps
    array_type = type(jax.numpy.zeros(1))

    def count_queued_steps(stepper, step_count):
        """Records the step at which any array's value is first needed on the host."""
        steps = []
        read_value = array_type._value.fget
        spy = property(lambda array: (steps.append(stepper.progress.step), read_value(array))[1])
        with mock.patch.object(array_type, "_value", spy):
            history = run_steps(stepper, step_count)
        read_counts.append(sorted(set(steps)))
        return history

    monkeypatch.setattr(Stepper, "run_steps", count_queued_steps)
    _, observer = run_loop(tmp_path, 250)
    assert read_counts == [[1], [100], [200], [250]]
    totals = [
        terms["term0"] for call in observer.log_steps.call_args_list for terms in call.args[1]
    ]
    assert totals == [sum(range(BATCH_SIZE * step)) for step in range(1, 251)]


@pytest.mark.parametrize("first_step_count", [16, 37])
def test_resuming_inside_or_between_chunks_skips_and_repeats_no_example(tmp_path, first_step_count):
    run_loop(tmp_path, first_step_count)
    stepper, _ = run_loop(tmp_path, 90)
    assert stepper.state["total"] == sum(range(BATCH_SIZE * 90))


def test_non_finite_loss_among_queued_steps_reaches_no_checkpoint(tmp_path):
    def inject_nan_at_step_150(positions):
        return np.where(np.array(positions) == BATCH_SIZE * 149, np.nan, 1)

    with pytest.raises(UserError, match=r"At step 150, term0.*of step 100, is kept"):
        run_loop(tmp_path, 250, inject_nan_at_step_150)
    assert Checkpoints(tmp_path).get_latest_step() == 100


def test_steps_are_queued_only_up_to_the_next_limit():
    schedule = loop.Schedule(steps=950, max_minutes=1, validate_every=500)
    assert schedule.count_steps_to_log(Progress(1, 0), step_seconds=0.125) == 8
    assert schedule.count_steps_to_log(Progress(1, 0), step_seconds=3) == 1
    assert schedule.count_steps_to_log(Progress(497, 0), step_seconds=0.125) == 3
    assert schedule.count_steps_to_log(Progress(948, 0), step_seconds=0.125) == 2
    assert schedule.count_steps_to_log(Progress(1, 59.5), step_seconds=0.125) == 4
