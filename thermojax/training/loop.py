"""The training loop of every method, which schedules validation, checkpoints and termination.

It queues about a second of steps at a time, and blocks on the devices only to log their losses.
Wall-clock time affects only when it logs and saves, and when `max_minutes` expires.
"""

import dataclasses
import math
import time
from typing import Protocol

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from thermojax.errors import Interrupted, UserError
from thermojax.interrupts import defer_signals
from thermojax.training.checkpoints import Checkpoints, Progress
from thermojax.training.sharding import reduce_max_across_hosts
from thermojax.training.stepper import Stepper

# The checkpoint interval. It grows if saving would exceed this fraction of the run time.
_SAVE_INTERVAL_SECONDS = 15
_MAX_SAVE_TIME_FRACTION = 0.02
_LOG_SECONDS = 1.0


@dataclasses.dataclass(frozen=True)
class Schedule:
    steps: float = math.inf
    max_minutes: float = math.inf
    validate_every: int = 1000

    def compute_fraction_done(self, progress: Progress) -> float:
        """Returns the completed fraction of the run, which is at least 1 at its end."""
        return max(progress.step / self.steps, progress.seconds / 60 / self.max_minutes)

    def count_steps_to_log(self, progress: Progress, step_seconds: float) -> int:
        """Returns the number of steps before the next log, validation or limit; at least one."""
        seconds = min(_LOG_SECONDS, 60 * self.max_minutes - progress.seconds)
        steps_to_validation = self.validate_every - progress.step % self.validate_every
        return max(
            1, int(min(seconds / step_seconds, steps_to_validation, self.steps - progress.step))
        )


class Observer(Protocol):
    def log_steps(self, progress: Progress, history: list[dict[str, float]]) -> None:
        """Logs `history`, the loss terms of each step since the last call."""

    def validate(self, step: int, weights: PyTree) -> float:
        """Returns a score on held-out data. The checkpoint with the highest score is selected."""

    def flush(self) -> None: ...


@jax.jit
def _is_finite(state: PyTree) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(state)]).all()


def run_training_loop(
    stepper: Stepper, schedule: Schedule, checkpoints: Checkpoints, observer: Observer
) -> tuple[int, PyTree]:
    """Trains to the end of `schedule`, and returns the best step and its inference weights.

    Raises:
        UserError: If a loss term or the state becomes non-finite.
        Interrupted: After saving a checkpoint, if SIGINT or SIGTERM was received.
    """
    progress = stepper.progress

    def create_divergence_error(quantity: str, step: int) -> UserError:
        latest_step = checkpoints.get_latest_step()
        checkpoint_note = (
            f"The last good checkpoint, of step {latest_step}, is kept. " if latest_step else ""
        )
        return UserError(
            f"At step {step}, {quantity} became non-finite. {checkpoint_note}"
            "Try a lower train.learning_rate."
        )

    def compute_improved_score() -> float | None:
        """Validates, and returns the score if it exceeds the best so far, or else None."""
        (score,) = reduce_max_across_hosts(
            observer.validate(progress.step, stepper.get_inference_weights())
        )
        return score if progress.best_score is None or score > progress.best_score else None

    next_save_time = time.monotonic() + _SAVE_INTERVAL_SECONDS
    (is_finished,) = reduce_max_across_hosts(schedule.compute_fraction_done(progress) >= 1)
    step_count = 1
    with defer_signals() as signals:
        while not is_finished:
            first_step = progress.step + 1
            seconds_before = progress.seconds
            history = stepper.run_steps(step_count)
            for step, terms in enumerate(history, first_step):
                if non_finite_names := [
                    name for name, value in terms.items() if not math.isfinite(value)
                ]:
                    raise create_divergence_error(", ".join(non_finite_names), step)
            observer.log_steps(progress, history)
            if (
                progress.step % schedule.validate_every == 0
                and (score := compute_improved_score()) is not None
            ):
                progress.best_step = progress.step
                progress.best_score = score
            step_seconds = (progress.seconds - seconds_before) / step_count
            is_finished, is_save_due, signal, next_step_count = reduce_max_across_hosts(
                schedule.compute_fraction_done(progress) >= 1,
                time.monotonic() > next_save_time,
                max(signals, default=0),
                schedule.count_steps_to_log(progress, step_seconds),
            )
            is_finished = is_finished or signal
            step_count = int(next_step_count)
            if is_finished or is_save_due or progress.best_step == progress.step:
                if not _is_finite(stepper.state):
                    raise create_divergence_error("the weights", progress.step)
                start_time = time.monotonic()
                observer.flush()
                checkpoints.save(stepper.state, progress)
                next_save_time = start_time + max(
                    _SAVE_INTERVAL_SECONDS,
                    (time.monotonic() - start_time) / _MAX_SAVE_TIME_FRACTION,
                )
    (signal,) = reduce_max_across_hosts(max(signals, default=0))
    if signal:
        raise Interrupted(int(signal), f"Stopped and saved at step {progress.step}.")

    # A last step between validations may be selected, but is not recorded as the best: a run that
    # is extended later must select the same checkpoint as an uninterrupted one.
    is_last_step_best = (
        progress.step % schedule.validate_every and compute_improved_score() is not None
    )
    if is_last_step_best or progress.best_step is None or progress.best_step == progress.step:
        return progress.step, stepper.get_inference_weights()
    best_state, _ = checkpoints.restore(progress.best_step, stepper.state_like)
    return progress.best_step, stepper.method.get_inference_weights(best_state)
