"""The protocols between a method and the pipelines that train, evaluate and export it.

A method is a `flax.struct.dataclass`. Its architecture is static, and its scalars (learning rate,
loss weights) are leaves, so that runs which differ only in those share one compiled program. A
method's module constructs it with `build(settings, labels)`; see `registry`.
"""

import dataclasses
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, cast, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from thermojax.data.sampling.plans import Plan
from thermojax.data.sampling.samplers import Draw, Example
from thermojax.evaluation.specs import MetricSpec
from thermojax.imaging.color import RgbImage
from thermojax.layers.platforms import get_platform

if TYPE_CHECKING:
    from thermojax.models.weights.pretrained import Checkpoint
    from thermojax.models.weights.store import Model
    from thermojax.runtime.scanning import Crop
    from thermojax.storage import Path, PathLike

Batch = Mapping[str, Array]
LossTerms = dict[str, Array]
Preprocessor = Callable[[np.ndarray], np.ndarray]


class LabelCounts(NamedTuple):
    """The numbers of sensors, attribute classes, landmarks and subjects in the training data."""

    sensors: int = 2
    classes: int = 2
    points: int = 68
    people: int = 2


class Sampler(Protocol):
    """Produces a method's training examples."""

    @property
    def reads(self) -> str:
        """The example type: `pairs` (`Examples`), `frames` (`Frames`) or `views` (`Views`)."""

    @property
    def required_fields(self) -> tuple[str, ...]:
        """The fields that a record must have; see `dataset.open_references`."""

    def create_zero_batch(self, batch_size: int) -> Example:
        """Returns a batch of zeros with the shapes and dtypes of a training batch."""

    def draw(self, examples: Any, weights: Sequence[float], seed: int) -> Draw | Plan:
        """Returns the example at each position of an infinite stream.

        Step `s` starts at position `s * batch_size`. A `Draw` function runs on the host. A `Plan`
        renders the pixels on the device.
        """


class Evaluator(Protocol):
    """Computes a method's metrics from a predict function. `specs.BaseEvaluator` has defaults."""

    @property
    def selection_metric(self) -> str:
        """The metric whose highest validation value selects the checkpoint.

        `-NAME` selects the lowest value, and an empty name selects the latest checkpoint.
        """

    @property
    def caption(self) -> str:
        """The caption of the sample grid."""

    @property
    def primary_metrics(self) -> tuple[MetricSpec, ...]:
        """The metrics that reports display, most important first."""

    @property
    def baselines(self) -> Mapping[str, str]:
        """The label of each KEY in the yielded names `baseline/KEY/NAME`. It may be empty."""

    @property
    def sample_row_labels(self) -> tuple[str, ...]:
        """A label for each row of the sample grid, or none to display the grid undivided."""

    @property
    def crop(self) -> "Crop | None":
        """The face crop that the model takes, or None for whole images."""

    def fit_baseline(self, examples: Any) -> dict[str, np.ndarray]:
        """Returns the statistics of the training data that the trivial baselines use."""

    def __call__(
        self, predict: Callable, examples: Any, baseline: dict[str, np.ndarray] | None = None
    ) -> Iterator[tuple[str, Any]]:
        """Yields named scalars or tables; given `baseline`, also `baseline/NAME/*` and `notes`."""

    def draw_sample_grid(self, predict: Callable, examples: Any) -> RgbImage:
        """Draws the model's predictions for a few examples."""


@runtime_checkable
class SupportsPerceptualMetrics(Protocol):
    """An evaluator of generated images, which `--perceptual` requires."""

    def compute_perceptual_metrics(
        self, compute_metrics: Callable, predict: Callable, examples: Any, /
    ) -> Mapping[str, Any]:
        """Returns the result of `compute_metrics` on the pairs of real and generated images."""


@runtime_checkable
class SupportsWeightImport(Protocol):
    """A method that converts published PyTorch checkpoints."""

    def import_weights(self, template: PyTree, checkpoint: "Checkpoint", /) -> PyTree:
        """Returns the checkpoint as inference weights with the tree and shapes of `template`."""


@runtime_checkable
class SupportsArchitectureImport(Protocol):
    """A method whose published checkpoints define their own architecture."""

    def read_architecture(self, source: "PathLike") -> tuple[dict[str, Any], dict[str, Any], str]:
        """Returns setting overrides, arrays for `Model.fitted`, and the weights file's path."""


class TrialTrainer(Protocol):
    def __call__(self, method: "Method", weights: PyTree | None, step_count: int) -> Callable:
        """Trains `method` from `weights` without checkpoints, and returns its predict function."""


@dataclasses.dataclass(frozen=True)
class StageContext:
    """The services that the training pipeline provides to `Method.fit_stages`.

    Attributes:
        model: The run's model before training. Its weights are those of `init_from`, or empty.
        run_directory: The directory that caches the results for a resumed run.
        load_examples: Maps `(model, split, max_count)` to evenly spaced examples of `train` or
            `val`, preprocessed for that model. The test split is not available.
        create_trial_trainer: Maps `(model, sampler)` to a trainer on the training split.
    """

    model: "Model"
    run_directory: "Path"
    load_examples: Callable[["Model", str, int], Any]
    create_trial_trainer: Callable[["Model", Sampler], TrialTrainer]


@dataclasses.dataclass(frozen=True)
class StageResult:
    """The result of `Method.fit_stages`.

    Attributes:
        model: The model to train, with any fitted arrays in `fitted`.
        method: The method to train, with any tuned hyperparameters.
        metrics: Values to add to `metrics.json` and the report.
    """

    model: "Model"
    method: "Method"
    metrics: Mapping[str, float]


class Method(Protocol):
    """A training method. `Plain` implements the optional members."""

    @property
    def tasks(self) -> tuple[str, ...]:
        """The tasks that its models perform, such as `translate` or `detect`."""

    @property
    def sampler(self) -> Sampler: ...

    @property
    def evaluator(self) -> Evaluator: ...

    @property
    def uses_tiling(self) -> bool:
        """Whether detection scans an image in tiles, instead of resizing it to one frame."""

    def load_pretrained_weights(self) -> PyTree | None:
        """Returns the initial weights of a new run, or None for random initialization."""

    def load_frozen_weights(self) -> PyTree:
        """Returns weights that `step` reads but does not train. They are not donated or saved."""

    def fit_stages(self, context: StageContext) -> StageResult:
        """Runs the gradient-free stages that precede training, including on each resume."""

    def init_state(self, key: PRNGKeyArray, batch: Batch, weights: PyTree | None = None) -> PyTree:
        """Returns all mutable training state as one tree, starting from `weights` if given."""

    def get_phase(self, step: int) -> Hashable:
        """Returns the static argument that selects a compiled variant of `step`.

        A lazy regularizer, for example, has a phase with its penalty and a phase without.
        """

    def step(
        self,
        state: PyTree,
        frozen_weights: PyTree,
        batch: Batch,
        key: PRNGKeyArray,
        phase: Hashable,
        /,
    ) -> tuple[PyTree, LossTerms]:
        """Returns the state after one update, and each loss term."""

    def get_inference_weights(self, state: PyTree) -> PyTree:
        """Returns the part of the state that inference requires."""

    def predict_batch(self, weights: PyTree, batch: Batch, key: PRNGKeyArray) -> PyTree:
        """Returns predictions, each of which is independent of the other examples in `batch`."""

    def create_preprocessor(self, model: "Model") -> Preprocessor:
        """Returns the function applied to each encoded [h, w, c] frame before the sampler."""

    def get_default_box(self, model: "Model") -> Float[np.ndarray, " 4"] | None:
        """Returns the face box to use without a detector, as fractions of the image's sides.

        None means that the whole image is the face crop.
        """

    def validate_export(self) -> None:
        """Raises `UserError` if the method's models cannot be exported to ONNX."""


class Plain:
    """The defaults of `Method`: no pretrained or frozen weights, stages or preprocessing."""

    uses_tiling: ClassVar[bool] = True

    def load_pretrained_weights(self) -> PyTree | None:
        return None

    def load_frozen_weights(self) -> PyTree:
        return {}

    def fit_stages(self, context: StageContext) -> StageResult:
        return StageResult(context.model, cast(Method, self), {})

    def get_phase(self, step: int) -> Hashable:
        return None

    def create_preprocessor(self, model: "Model") -> Preprocessor:
        return np.asarray

    def get_default_box(self, model: "Model") -> Float[np.ndarray, " 4"] | None:
        return model.baseline.get("box")

    def validate_export(self) -> None:
        pass


def get_training_dtype() -> Any:
    """Returns the activation dtype: bfloat16 on accelerators. Weights and losses stay float32."""
    return jnp.float32 if get_platform() == "cpu" else jnp.bfloat16


def map_in_batches(
    function: Callable[[Example], PyTree], examples: Example, batch_size: int = 0
) -> PyTree:
    """Applies `function` to any number of examples, in padded batches of one compiled size.

    The default `batch_size` is 6, or 1 for a single example. The result omits the padding.
    """
    example_count = len(next(iter(examples.values())))
    batch_size = batch_size or (6 if example_count > 1 else 1)
    results = []
    for start in range(0, example_count, batch_size):
        rows = np.arange(start, start + batch_size).clip(max=example_count - 1)
        results.append(jax.device_get(function({k: value[rows] for k, value in examples.items()})))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:example_count], *results)
