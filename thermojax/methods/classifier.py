"""Face attribute classification, with cross-entropy on each of the network's heads."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, PyTree

from thermojax.data.sampling.face_samplers import Crops
from thermojax.errors import UserError, format_suggestion, validate_ranges
from thermojax.evaluation.attributes import Attributes
from thermojax.methods.contract import Batch, LabelCounts, LossTerms
from thermojax.methods.supervised import Supervised, parse_common_options
from thermojax.models.anunet import AnuNet
from thermojax.models.backbones import inception, vgg
from thermojax.models.backbones.inception_resnet import InceptionResNetV2
from thermojax.models.classifier import Classifier
from thermojax.models.weights import pretrained
from thermojax.runtime.scanning import Crop


class _Backbone(NamedTuple):
    """A backbone's module class, timm checkpoint, checkpoint width and minimum crop size."""

    module_class: Any
    checkpoint: str
    pretrained_width: int
    min_size: int


_BACKBONES = {
    "vgg16": _Backbone(vgg.Vgg16, pretrained.VGG, vgg.WIDTHS[0], 16),
    "inception_v3": _Backbone(inception.InceptionV3, pretrained.INCEPTION, inception.WIDTH, 75),
    "inception_resnet_v2": _Backbone(
        InceptionResNetV2, pretrained.INCEPTION_RESNET, inception.WIDTH, 75
    ),
}


@struct.dataclass
class Classification(Supervised):
    """`checkpoint` names the pretrained weights that initialize the backbone, if any."""

    tasks: ClassVar[tuple[str, ...]] = ("classify",)
    dropout: float
    label_smoothing: float
    checkpoint: str = struct.field(pytree_node=False)

    def load_pretrained_weights(self) -> PyTree | None:
        if not self.checkpoint:
            return None
        variables = pretrained.load_pretrained(self.network.trunk, self.checkpoint, inception.SIZE)
        return {collection: {"trunk": layers} for collection, layers in variables.items()}

    def run_network(self, weights: PyTree, batch: Batch, dtype: Any, **options: Any) -> Any:
        crops = batch["crop"].astype(dtype)
        return self.network.apply(weights, crops, dropout=self.dropout, **options)

    def losses(self, outputs: Any, batch: Batch) -> LossTerms:
        ground_truth = nn.one_hot(batch["label"], self.network.classes)
        ground_truth = optax.smooth_labels(ground_truth, self.label_smoothing)
        return {
            "cross_entropy": optax.softmax_cross_entropy(jnp.stack(outputs), ground_truth).mean()
        }

    def decode(self, outputs: Any) -> dict[str, Array]:
        return {"probabilities": nn.softmax(jnp.stack(outputs)).mean(0)}


@dataclasses.dataclass(frozen=True)
class ClassifierOptions:
    """The classifier's settings. `depth` and `stride` apply only to the ANU-Net backbone."""

    architecture: str
    width: int
    depth: int
    stride: int
    is_pretrained: bool
    sharpen: bool
    dropout: float
    label_smoothing: float
    view: str
    crop: Crop
    optimizer: Mapping[str, Any]


def parse_options(settings: Mapping[str, Any], size_key: str) -> ClassifierOptions:
    architecture = settings["model.architecture"]
    validate_ranges(settings, {"data.context": (0, 10), "model.dropout": (0, 0.99)})
    validate_ranges(settings, {"loss.label_smoothing": (0, 0.99), size_key: (16, 2048)})
    if architecture == "anunet":
        validate_ranges(settings, {"model.depth": (1, 6), "model.stride": (1, 4)})
        total_stride = settings["model.stride"] * 2 ** settings["model.depth"]
        optimizer = parse_common_options(settings, size_key, total_stride)
        if settings["model.pretrained"]:
            raise UserError("ANU-Net has no pretrained weights. Set model.pretrained=False.")
    elif architecture in _BACKBONES:
        optimizer = parse_common_options(settings, size_key)
        validate_ranges(settings, {size_key: (_BACKBONES[architecture].min_size, 2048)})
    else:
        suggestion = format_suggestion(architecture, [*_BACKBONES, "anunet"])
        raise UserError(f"There is no architecture {architecture!r}. {suggestion}")
    return ClassifierOptions(
        architecture=architecture,
        width=settings["model.width"],
        depth=settings["model.depth"],
        stride=settings["model.stride"],
        is_pretrained=settings["model.pretrained"],
        sharpen=settings["model.sharpen"],
        dropout=settings["model.dropout"],
        label_smoothing=settings["loss.label_smoothing"],
        view=settings["data.view"],
        crop=Crop(settings[size_key], settings["data.context"]),
        optimizer=optimizer,
    )


def _build_backbone(options: ClassifierOptions) -> Any:
    if options.architecture not in _BACKBONES:
        return AnuNet(options.width, options.depth, options.stride)
    backbone = _BACKBONES[options.architecture]
    width = backbone.pretrained_width if options.is_pretrained else options.width
    return backbone.module_class(width=width)


def build(
    settings: Mapping[str, Any], labels: LabelCounts, size_key: str = "data.size"
) -> Classification:
    """Builds the classifier. `size_key` names the setting that holds the crop size."""
    options = parse_options(settings, size_key)
    return Classification(
        Classifier(_build_backbone(options), labels.classes, options.sharpen),
        Crops(options.view, options.crop),
        Attributes(options.crop),
        dropout=options.dropout,
        label_smoothing=options.label_smoothing,
        checkpoint=_BACKBONES[options.architecture].checkpoint if options.is_pretrained else "",
        **options.optimizer,
    )
