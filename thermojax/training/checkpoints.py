"""Orbax checkpoints of all training state. The latest and the best checkpoint are retained."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import orbax.checkpoint as ocp
from jaxtyping import PyTree

from thermojax.errors import UserError
from thermojax.storage import Path


@dataclasses.dataclass
class Progress:
    """The position of a run in its schedule.

    Attributes:
        seconds: Total time spent in training steps.
        waited: The part of `seconds` in which the devices waited for input.
    """

    step: int = 0
    seconds: float = 0.0
    waited: float = 0.0
    best_step: int | None = None
    best_score: float | None = None


def serialize_progress(progress: Progress) -> dict[str, Any]:
    return {
        "step": progress.step,
        "seconds": progress.seconds,
        "waited": progress.waited,
        "best_step": progress.best_step,
        "best_score": progress.best_score,
    }


def parse_progress(stored: Mapping[str, Any]) -> Progress:
    return Progress(
        step=stored["step"],
        seconds=stored["seconds"],
        waited=stored["waited"],
        best_step=stored["best_step"],
        best_score=stored["best_score"],
    )


@dataclasses.dataclass
class _LatestAndBestPolicy:
    best_step: int | None = None

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        latest = max((checkpoint.step for checkpoint in checkpoints), default=None)
        return [checkpoint.step in (latest, self.best_step) for checkpoint in checkpoints]


class Checkpoints:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._policy = _LatestAndBestPolicy()
        options = ocp.CheckpointManagerOptions(
            preservation_policy=self._policy,
            enable_async_checkpointing=False,
            cleanup_tmp_directories=True,
        )
        self._manager = ocp.CheckpointManager(directory, options=options)

    def get_latest_step(self) -> int | None:
        return self._manager.latest_step()

    def save(self, state: PyTree, progress: Progress) -> None:
        if progress.step == self.get_latest_step():
            return
        self._policy.best_step = progress.best_step
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(state),
            progress=ocp.args.JsonSave(serialize_progress(progress)),
        )
        try:
            is_saved = self._manager.save(progress.step, args=items, force=True)
            self._manager.wait_until_finished()  # Only this reports a full disk.
            if not is_saved:
                raise OSError("it was skipped")
        except (OSError, ValueError) as error:
            cause = "No space left on device" if "No space left" in str(error) else error
            raise UserError(
                f"Cannot save step {progress.step} in {self.directory}: {cause}. Earlier "
                "checkpoints are intact; fix the cause and run the same command again."
            ) from error

    def restore(self, step: int, abstract_state: PyTree) -> tuple[PyTree, Progress]:
        """Returns the state and progress saved at `step`.

        Args:
            abstract_state: The state's shapes and current shardings, which may differ from the
                saved shardings.

        Raises:
            UserError: If the checkpoint cannot be read.
        """
        items = ocp.args.Composite(
            state=ocp.args.StandardRestore(abstract_state), progress=ocp.args.JsonRestore()
        )
        try:
            restored = self._manager.restore(step, args=items)
        except Exception as error:  # TensorStore raises plain exceptions.
            raise UserError(
                f"The checkpoint {self.directory / str(step)} cannot be read: {error}. "
                "Delete it to resume from an earlier one."
            ) from error
        return jax.block_until_ready(restored["state"]), parse_progress(restored["progress"])

    def close(self) -> None:
        self._manager.close()
