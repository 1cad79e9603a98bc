"""Restoration of noisy face images, trained on clean images that the sampler degrades."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, PyTree

from thermojax.data.sampling.portraits import Degraded
from thermojax.errors import validate_ranges
from thermojax.evaluation.restoration import Restoration
from thermojax.methods.contract import Batch, LabelCounts, LossTerms
from thermojax.methods.supervised import Supervised, parse_common_options
from thermojax.models.backbones import vgg
from thermojax.models.generators.dfdnet import Restorer
from thermojax.models.weights import pretrained
from thermojax.runtime.scanning import Crop

_CONTEXT = 1.3


@struct.dataclass
class Restoring(Supervised):
    tasks: ClassVar[tuple[str, ...]] = ("restore",)
    from_imagenet: bool = struct.field(pytree_node=False)
    feature_weight: float | None

    @property
    def optimizer(self) -> optax.GradientTransformation:
        freeze_encoder = optax.masked(optax.set_to_zero(), lambda p: {k: k == "encoder" for k in p})
        return optax.chain(super().optimizer, freeze_encoder)

    def load_pretrained_weights(self) -> PyTree | None:
        if not self.from_imagenet:
            return None
        variables = pretrained.load_pretrained(self.network.encoder, pretrained.VGG19, 32)
        return {"params": {"encoder": variables["params"]}}

    def run_network(self, weights: PyTree, batch: Batch, dtype: Any, **options: Any) -> Any:
        clean = batch["clean"].astype(dtype) if options.pop("train") else None
        result = self.network.apply(weights, batch["crop"].astype(dtype), clean, **options)
        if clean is None:
            return result
        restored, statistics = result
        constant_weights = jax.lax.stop_gradient(weights)
        features = (
            self.network.apply(constant_weights, x.astype(dtype), method="extract_features")
            for x in (restored, clean)
        )
        return (restored, *features), statistics

    def losses(self, outputs: Any, batch: Batch) -> LossTerms:
        restored, restored_features, clean_features = outputs
        terms = {"pixels": 100 * jnp.square(restored - batch["clean"]).mean()}
        if self.feature_weight is not None:
            distances = vgg.compute_feature_distance(restored_features, clean_features)
            terms["features"] = self.feature_weight * distances.mean(dtype="float32")
        return terms

    def decode(self, outputs: Any) -> dict[str, Array]:
        return {"visible": outputs.clip(-1, 1)}


@dataclasses.dataclass(frozen=True)
class RestorerOptions:
    """The validated settings of this method. A pretrained encoder ignores `width`."""

    crop: Crop
    width: int
    levels: int
    atom_count: int
    from_imagenet: bool
    feature_weight: float | None
    optimizer: dict[str, Any]


def parse_options(settings: Mapping[str, Any]) -> RestorerOptions:
    validate_ranges(
        settings,
        {"model.levels": (1, 4), "model.atoms": (1, 4096), "loss.feature_weight": (0, 1e6)},
    )
    levels = settings["model.levels"]
    return RestorerOptions(
        optimizer=parse_common_options(settings, multiple=2 ** (levels + 1), views=("visible",)),
        crop=Crop(settings["data.size"], _CONTEXT),
        width=settings["model.width"],
        levels=levels,
        atom_count=settings["model.atoms"],
        from_imagenet=settings["model.pretrained"],
        feature_weight=settings["loss.feature_weight"] or None,
    )


def build(settings: Mapping[str, Any], labels: LabelCounts) -> Restoring:
    options = parse_options(settings)
    if options.from_imagenet:
        encoder = vgg.Vgg16(options.levels + 1, vgg.WIDTHS[0], vgg.DEPTHS_19)
    else:
        encoder = vgg.Vgg16(options.levels + 1, options.width, (1,) * 5)
    sampler = Degraded(options.crop)
    return Restoring(
        Restorer(encoder, options.atom_count),
        sampler,
        Restoration(sampler),
        from_imagenet=options.from_imagenet,
        feature_weight=options.feature_weight,
        **options.optimizer,
    )
