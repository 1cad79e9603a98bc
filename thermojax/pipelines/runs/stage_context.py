"""The data loading and trial training that `Method.fit_stages` receives from the pipeline."""

from collections.abc import Callable
from typing import Any

from jaxtyping import PyTree

from thermojax.data.alignment import sample_evenly
from thermojax.data.dataset import Dataset
from thermojax.methods.contract import Method, Sampler, StageContext, TrialTrainer
from thermojax.models.weights.store import Model
from thermojax.pipelines.runs.evaluate import load_examples
from thermojax.pipelines.runs.options import TrainOptions
from thermojax.storage import Path
from thermojax.training import sharding
from thermojax.training.stepper import Stepper


def create_stage_context(
    run_directory: Path, model: Model, method: Method, dataset: Dataset, options: TrainOptions
) -> StageContext:
    """Returns a context that reads only the training and validation splits of `dataset`."""

    def load_split_examples(fitted_model: Model, split: str, max_count: int) -> Any:
        if split not in ("train", "val"):
            raise ValueError(f"split is {split!r}, but stages may read only 'train' and 'val'.")
        references = sample_evenly(dataset.select_split(split), max_count)
        return load_examples(fitted_model, method, references)

    def create_trial_trainer(fitted_model: Model, sampler: Sampler) -> TrialTrainer:
        from thermojax.training.batches import Feed  # Imports Grain, which takes seconds.

        references = dataset.select_split("train")
        examples = load_examples(fitted_model, method, references, training=True)
        sampling_weights = [reference.packaged.source.weight for reference in references]
        draw = sampler.draw(examples, sampling_weights, options.seed)
        mesh = sharding.create_data_mesh(options.batch_size)
        feed = Feed(draw, options.batch_size, mesh)

        def train_trial(method: Method, weights: PyTree | None, step_count: int) -> Callable:
            stepper = Stepper(method, mesh, options.seed, feed.read_chunks, weights)
            stepper.run_steps(step_count)
            return sharding.create_predictor(method, stepper.get_inference_weights(), mesh)

        return train_trial

    return StageContext(model, run_directory, load_split_examples, create_trial_trainer)
