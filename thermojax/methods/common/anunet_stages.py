"""The ANU-Net paper's gradient-free stages: PCA, component selection and hyperparameter tuning.

They read only training and validation records. Their results are cached in the run directory.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jaxtyping import Array, Bool, Float, Int
from tqdm import tqdm

from thermojax import storage
from thermojax.data.frames import Frames
from thermojax.errors import validate_choice, validate_ranges
from thermojax.layers.platforms import jit_precisely
from thermojax.methods.contract import StageContext, StageResult
from thermojax.models.weights.store import Model
from thermojax.search.butterflies import BUTTERFLIES
from thermojax.search.horse_herd import HORSE_HERD
from thermojax.search.pca import Components, fit_pca
from thermojax.search.population import RANDOM, Budget, Costs, Positions, minimize_cost

_FORMAT_VERSION = 1
_MAX_PCA_FRAMES = 2000
_MAX_VALIDATION_FRAMES = 256
_NEIGHBOR_COUNT = 5
_STRATEGIES = {
    "selection": {"horse_herd": HORSE_HERD, "random": RANDOM, "none": None},
    "tuning": {"butterflies": BUTTERFLIES, "random": RANDOM, "none": None},
}
# The bounds of each tuned hyperparameter. The search is uniform in its logarithm.
_HYPERPARAMETER_RANGES = {
    "learning_rate": (3e-4, 1e-2),
    "weight_decay": (1e-3, 0.3),
    "dropout": (0.01, 0.4),
    "label_smoothing": (0.005, 0.2),
}

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class SearchOptions:
    """The settings of one population search. A `strategy` of None skips the search."""

    strategy: Any
    population_size: int
    generation_count: int
    seed: int


@dataclasses.dataclass(frozen=True)
class StageOptions:
    """The settings under `pca`, `selection` and `tuning`. A `component_count` of 0 skips PCA."""

    component_count: int
    selection: SearchOptions
    tuning: SearchOptions
    trial_step_count: int


class _LabeledPixels(NamedTuple):
    pixels: Float[Array, "frames pixels"]
    labels: Int[Array, " frames"]


def _parse_search_options(settings: Mapping[str, Any], stage: str) -> SearchOptions:
    name = validate_choice(settings, f"{stage}.search", _STRATEGIES[stage])
    validate_ranges(settings, {f"{stage}.members": (3, 1000), f"{stage}.generations": (1, 10**5)})
    return SearchOptions(
        strategy=_STRATEGIES[stage][name],
        population_size=settings[f"{stage}.members"],
        generation_count=settings[f"{stage}.generations"],
        seed=settings["seed"],
    )


def parse_stage_options(settings: Mapping[str, Any]) -> StageOptions:
    """Validates the stages' settings, and raises `UserError` for an invalid one."""
    selection = _parse_search_options(settings, "selection")
    tuning = _parse_search_options(settings, "tuning")
    validate_ranges(settings, {"pca.components": (0, 1024), "tuning.steps": (1, 10**6)})
    return StageOptions(settings["pca.components"], selection, tuning, settings["tuning.steps"])


def _run_search(
    compute_costs: Callable[[Positions], Costs], dimension_count: int, options: SearchOptions
) -> tuple[np.ndarray, float]:
    """Returns the best position within [-4, 4] in each dimension, and its cost."""
    budget = Budget(-4, 4, dimension_count, options.population_size, options.generation_count)
    position, min_cost = minimize_cost(
        compute_costs, options.strategy, budget, jax.random.key(options.seed)
    )
    return np.asarray(position), min_cost


def _flatten_frames(frames: Frames) -> _LabeledPixels:
    """Returns each frame's pixels as a row, with the label of its first face."""
    annotated = [frames[index].filter_annotated("attributes") for index in range(len(frames))]
    labels = [frames.classes.index(frame.attributes[0]) for frame in annotated]
    pixels = np.stack([frame.image.ravel() for frame in annotated])
    return _LabeledPixels(jnp.asarray(pixels), jnp.array(labels))


def _compute_component_mask(position: Any) -> Bool[Array, " components"]:
    """Selects the positive coordinates and the largest one, so that no mask is empty."""
    return (position > 0) | (position == position.max())


def _create_selection_cost(
    pca: Components, training: _LabeledPixels, validation: _LabeledPixels, class_count: int
) -> Callable[[Positions], Costs]:
    """Returns 0.99 * nearest-neighbor validation error + 0.01 * fraction of components kept."""
    scores = pca.project(training.pixels)
    queries = pca.project(validation.pixels)
    votes = jax.nn.one_hot(training.labels, class_count)

    def compute_cost(position: Array) -> Array:
        mask = _compute_component_mask(position)
        similarity = 2 * (queries * mask) @ scores.T - jnp.square(scores * mask).sum(1)
        _, neighbors = jax.lax.top_k(similarity, min(_NEIGHBOR_COUNT, len(scores)))
        error_rate = (votes[neighbors].sum(1).argmax(1) != validation.labels).mean()
        return 0.99 * error_rate + 0.01 * mask.mean()

    return jit_precisely(jax.vmap(compute_cost))


def _fit_components(
    context: StageContext, options: StageOptions
) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    """Returns the PCA's `mean` and selected `basis`, and the metrics of both stages."""
    model = context.model
    training = _flatten_frames(context.load_examples(model, "train", _MAX_PCA_FRAMES))
    pca = fit_pca(training.pixels, limit=options.component_count)
    noise_variance = pca.noise_variance * (model.encoding.peak / 2) ** 2
    metrics = {"pca/components": len(pca.basis), "pca/noise_variance": noise_variance}
    basis = pca.basis
    if options.selection.strategy:
        validation = _flatten_frames(context.load_examples(model, "val", _MAX_VALIDATION_FRAMES))
        compute_costs = _create_selection_cost(pca, training, validation, len(model.classes))
        position, metrics["selection/cost"] = _run_search(
            compute_costs, len(basis), options.selection
        )
        basis = basis[_compute_component_mask(position)]
        metrics["selection/components"] = len(basis)
    return {"mean": np.asarray(pca.mean), "basis": np.asarray(basis)}, metrics


def _decode_hyperparameters(position: np.ndarray) -> dict[str, float]:
    ranges = zip(_HYPERPARAMETER_RANGES.items(), (position + 4) / 8, strict=True)
    return {name: float(low * (high / low) ** fraction) for (name, (low, high)), fraction in ranges}


def _tune_hyperparameters(
    context: StageContext, model: Model, classifier: Any, options: StageOptions
) -> dict[str, float]:
    """Minimizes the classifier's validation loss after a short run, and returns the metrics."""
    train_trial = context.create_trial_trainer(model, classifier.sampler)
    validation = context.load_examples(model, "val", _MAX_VALIDATION_FRAMES)
    initial_weights = model.weights.get("crop") or classifier.load_pretrained_weights()
    trial_count = options.tuning.population_size * options.tuning.generation_count

    @functools.cache
    def run_trial(*position: float) -> float:
        candidate = classifier.replace(**_decode_hyperparameters(np.array(position)))
        predict = train_trial(candidate, initial_weights, options.trial_step_count)
        return dict(classifier.evaluator(predict, validation))["log_loss"]

    with tqdm(desc="Tuning", total=trial_count, leave=False) as progress_bar:

        def compute_costs(positions: Positions) -> Costs:
            costs = []
            for row in positions.tolist():
                costs.append(run_trial(*row))
                progress_bar.update()
            return jnp.array(costs)

        position, min_cost = _run_search(compute_costs, len(_HYPERPARAMETER_RANGES), options.tuning)
    results = _decode_hyperparameters(position) | {"cost": min_cost}
    return {f"tuning/{name}": value for name, value in results.items()}


def fit_stages(context: StageContext, classifier: Any, options: StageOptions) -> StageResult:
    """Runs the stages, or reads their cached results.

    Returns:
        The model with its principal components, `classifier` with its tuned hyperparameters, and
        the metrics of each stage.
    """
    model = context.model
    metrics_path = context.run_directory / "stages.json"
    arrays_path = context.run_directory / "stages.safetensors"
    if metrics_path.exists():
        metrics = storage.read_json(metrics_path, _FORMAT_VERSION)["figures"]
        model = dataclasses.replace(model, fitted=safetensors.numpy.load(arrays_path.read_bytes()))
    else:
        metrics = {}
        if options.component_count:
            _log.info("Finding principal components.")
            fitted, metrics = _fit_components(context, options)
            model = dataclasses.replace(model, fitted=fitted)
        if options.tuning.strategy:
            metrics |= _tune_hyperparameters(context, model, classifier, options)
        if jax.process_index() == 0:
            storage.write_atomically(arrays_path, safetensors.numpy.save(model.fitted))
            storage.write_json(
                metrics_path, {"format_version": _FORMAT_VERSION, "figures": metrics}
            )
    hyperparameters = {
        name: metrics[f"tuning/{name}"]
        for name in _HYPERPARAMETER_RANGES
        if f"tuning/{name}" in metrics
    }
    return StageResult(model, classifier.replace(**hyperparameters), metrics)
