"""The ANU-Net paper's two networks, trained together: LeNet-5 detects, and ANU-Net classifies.

Its gradient-free stages run first; see `common/anunet_stages.py`.
"""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar

import numpy as np
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from thermojax.data.sampling.collages import Scenes
from thermojax.data.sampling.face_samplers import ScenesAndCrops
from thermojax.errors import UserError
from thermojax.evaluation.attributes import Attributes
from thermojax.evaluation.detection import Detection
from thermojax.imaging.preparation import Preparation
from thermojax.methods import classifier
from thermojax.methods.common import anunet_stages
from thermojax.methods.contract import (
    Batch,
    LabelCounts,
    LossTerms,
    Plain,
    Preprocessor,
    StageContext,
    StageResult,
)
from thermojax.methods.detector import TwoStageDetector
from thermojax.methods.supervised import parse_common_options
from thermojax.models import lenet
from thermojax.models.weights.store import Model


@dataclasses.dataclass(frozen=True)
class PipelineOptions:
    """The pipeline's settings, except those of its classifier.

    `Pipeline` does not store them: as a static field they would prevent the runs of an ablation
    from sharing a compiled step. Its hooks read them from the model's settings.
    """

    frame_size: int
    uses_median_filter: bool
    uses_detector: bool
    stages: anunet_stages.StageOptions
    optimizer: Mapping[str, Any]


def parse_options(settings: Mapping[str, Any]) -> PipelineOptions:
    return PipelineOptions(
        frame_size=settings["data.size"],
        uses_median_filter=settings["median"],
        uses_detector=settings["lenet"],
        stages=anunet_stages.parse_stage_options(settings),
        optimizer=parse_common_options(settings, multiple=lenet.SIZE),
    )


@struct.dataclass
class Pipeline(Plain):
    """See `contract.Method`. The keys of `parts` name each network's input: `frame` or `crop`."""

    uses_tiling: ClassVar[bool] = False
    parts: dict[str, Any]
    sampler: Any = struct.field(pytree_node=False)
    evaluator: Any = struct.field(pytree_node=False)

    @property
    def tasks(self) -> tuple[str, ...]:
        return ("detect", "classify") if "frame" in self.parts else ("classify",)

    def load_pretrained_weights(self) -> PyTree | None:
        return {"crop": self.parts["crop"].load_pretrained_weights()}

    def fit_stages(self, context: StageContext) -> StageResult:
        options = parse_options(context.model.settings)
        result = anunet_stages.fit_stages(context, self.parts["crop"], options.stages)
        tuned_pipeline = dataclasses.replace(self, parts=self.parts | {"crop": result.method})
        return dataclasses.replace(result, method=tuned_pipeline)

    def init_state(self, key: PRNGKeyArray, batch: Batch, weights: PyTree | None = None) -> PyTree:
        initial_weights = weights or {}
        return {
            name: part.init_state(key, batch, initial_weights.get(name))
            for name, part in self.parts.items()
        }

    def step(
        self,
        state: PyTree,
        frozen_weights: PyTree,
        batch: Batch,
        key: PRNGKeyArray,
        phase: Hashable = None,
    ) -> tuple[PyTree, LossTerms]:
        new_state = {}
        terms = LossTerms()
        for name, part in self.parts.items():
            new_state[name], part_terms = part.step(state[name], frozen_weights, batch, key)
            terms |= part_terms
        return new_state, terms

    def get_inference_weights(self, state: PyTree) -> PyTree:
        return {name: part.get_inference_weights(state[name]) for name, part in self.parts.items()}

    def predict_batch(self, weights: PyTree, batch: Batch, key: PRNGKeyArray) -> dict[str, Array]:
        (name,) = batch
        return self.parts[name].predict_batch(weights[name], batch, key)

    def create_preprocessor(self, model: Model) -> Preprocessor:
        options = parse_options(model.settings)
        return Preparation(options.frame_size, options.uses_median_filter, **model.fitted)

    def get_default_box(self, model: Model) -> Float[np.ndarray, " 4"] | None:
        """Returns None without LeNet-5, because the classifier then trains on whole frames."""
        return super().get_default_box(model) if "frame" in self.parts else None

    def validate_export(self) -> None:
        raise UserError(
            "The ANU-Net pipeline cannot be exported. Export a detector, and a classifier "
            "trained with --config.model.architecture=anunet."
        )


def build(settings: Mapping[str, Any], labels: LabelCounts) -> Pipeline:
    options = parse_options(settings)
    if not options.uses_detector:
        settings = {**settings, "data.context": 0}  # The crop is the whole frame.
    crop_classifier = classifier.build(settings, labels, "data.crop_size")
    if not options.uses_detector:
        return Pipeline(
            {"crop": crop_classifier}, crop_classifier.sampler, crop_classifier.evaluator
        )
    scenes = Scenes("thermal", options.frame_size, collage=False)
    detection = Detection(options.frame_size, tiled=False)
    detector = TwoStageDetector(lenet.ProposalDetector(), scenes, detection, **options.optimizer)
    return Pipeline(
        {"frame": detector, "crop": crop_classifier},
        ScenesAndCrops(scenes, crop_classifier.sampler),
        Attributes(crop_classifier.sampler.crop, detection),
    )
