"""Progress reporting: a progress bar, and TensorBoard scalars and images."""

import math

from jax.sharding import Mesh
from jaxtyping import PyTree
from tqdm import tqdm

from thermojax.data.examples import Examples
from thermojax.data.frames import Frames
from thermojax.methods.contract import Method
from thermojax.training.checkpoints import Progress
from thermojax.training.loop import Schedule
from thermojax.training.sharding import create_predictor
from thermojax.training.writers import Events

_POINTS_PER_VALIDATION = 10
_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


class Monitor:
    """The loop's observer. It scores `validation` and draws a grid of `sample_examples`."""

    def __init__(
        self,
        method: Method,
        mesh: Mesh,
        schedule: Schedule,
        events: Events,
        validation: Examples | Frames,
        sample_examples: Examples | Frames,
        progress: Progress,
    ) -> None:
        self.method = method
        self.mesh = mesh
        self.schedule = schedule
        self.events = events
        self.validation = validation
        self.sample_examples = sample_examples
        self._log_interval = math.ceil(schedule.validate_every / _POINTS_PER_VALIDATION)
        self._previous_totals = progress.step, progress.seconds, progress.waited
        self._pending_terms: list[dict[str, float]] = []
        self._bar: tqdm | None = None
        self._score_text = ""

    def log_steps(self, progress: Progress, history: list[dict[str, float]]) -> None:
        last_step = progress.step if self.schedule.compute_fraction_done(progress) >= 1 else None
        for step, terms in enumerate(history, progress.step - len(history) + 1):
            self._pending_terms.append(terms)
            if step % self._log_interval == 0 or step == last_step:
                self.events.write_averages(step, "train", self._pending_terms)
                self._pending_terms = []
        if (
            last_step
            or progress.step // self._log_interval > self._previous_totals[0] // self._log_interval
        ):
            totals = progress.step, progress.seconds, progress.waited
            steps, seconds, wait_seconds = (
                b - a for a, b in zip(self._previous_totals, totals, strict=True)
            )
            self._previous_totals = totals
            speed = {
                "speed/step_seconds": seconds / steps,
                "speed/data_wait_share": wait_seconds / seconds,
            }
            self.events.write(progress.step, speed)
        self._update_progress_bar(progress)

    def _update_progress_bar(self, progress: Progress) -> None:
        fraction_done = min(1, self.schedule.compute_fraction_done(progress))
        if self._bar is None:  # Created after the first step, so its rate excludes compilation.
            self._bar = tqdm(
                total=1,
                initial=fraction_done,
                bar_format=_BAR_FORMAT,
                mininterval=1,
                smoothing=0.05,
            )
        self._bar.set_description_str(f"step {progress.step}", refresh=False)
        self._bar.set_postfix_str(self._score_text, refresh=False)
        self._bar.n = min(self._bar.n, fraction_done)
        self._bar.update(fraction_done - self._bar.n)

    def validate(self, step: int, weights: PyTree) -> float:
        evaluator = self.method.evaluator
        predict = create_predictor(self.method, weights, self.mesh)
        scores = dict(evaluator(predict, self.validation))
        self.events.write(step, {f"val/{name}": value for name, value in scores.items()})
        if len(self.sample_examples):
            self.events.write_image(
                step, "held_out", evaluator.draw_sample_grid(predict, self.sample_examples)
            )
        if not (name := evaluator.selection_metric.removeprefix("-")):
            return step
        self._score_text = f"val/{name} {scores[name]:.4g}"
        score = scores[name] if name == evaluator.selection_metric else -scores[name]
        return score if math.isfinite(score) else -1e30

    def flush(self) -> None:
        self.events.flush()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
