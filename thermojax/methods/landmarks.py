"""Landmark regression, with a confidence for each landmark."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, PyTree

from thermojax.data.sampling.face_samplers import Crops
from thermojax.errors import validate_ranges
from thermojax.evaluation.landmarks import NmeEvaluator
from thermojax.methods.contract import Batch, LabelCounts, LossTerms
from thermojax.methods.supervised import Supervised, parse_common_options
from thermojax.models.landmarks import STRIDE, LandmarkNet
from thermojax.runtime.scanning import Crop

# A landmark's confidence is the probability that its error is below this fraction of the face
# box's longer side.
_CONFIDENCE_RADIUS = 0.04


@struct.dataclass
class Landmarks(Supervised):
    tasks: ClassVar[tuple[str, ...]] = ("landmarks",)

    def run_network(self, weights: PyTree, batch: Batch, dtype: Any, **options: Any) -> Any:
        return self.network.apply(weights, batch["crop"].astype(dtype), **options)

    def losses(self, outputs: Any, batch: Batch) -> LossTerms:
        points, logits = outputs
        ground_truth = batch["landmarks"]
        crop = self.sampler.crop
        errors = optax.safe_norm(points - ground_truth, 1e-3, axis=-1) / (
            _CONFIDENCE_RADIUS * crop.size / crop.context
        )
        is_inside = ((ground_truth > 0) & (ground_truth < crop.size)).all(-1)
        return {
            "distance": jnp.mean(errors * is_inside),
            "confidence": 0.2 * optax.sigmoid_binary_cross_entropy(logits, errors < 1).mean(),
        }

    def decode(self, outputs: Any) -> dict[str, Array]:
        return {"landmarks": outputs[0], "confidence": nn.sigmoid(outputs[1])}


@dataclasses.dataclass(frozen=True)
class LandmarkOptions:
    view: str
    crop: Crop
    width: int
    optimizer: Mapping[str, Any]


def parse_options(settings: Mapping[str, Any]) -> LandmarkOptions:
    optimizer = parse_common_options(settings, multiple=STRIDE)
    validate_ranges(settings, {"data.context": (1, 10)})
    return LandmarkOptions(
        view=settings["data.view"],
        crop=Crop(settings["data.size"], settings["data.context"]),
        width=settings["model.width"],
        optimizer=optimizer,
    )


def build(settings: Mapping[str, Any], labels: LabelCounts) -> Landmarks:
    options = parse_options(settings)
    network = LandmarkNet(labels.points, options.width)
    crops = Crops(options.view, options.crop, labels.points)
    return Landmarks(network, crops, NmeEvaluator(options.crop), **options.optimizer)
