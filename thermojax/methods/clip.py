"""A small CLIP, trained on captions generated from attribute labels."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, PyTree
from tokenizers import Tokenizer

from thermojax.data.sampling.captions import Captioned, TextTokenizer
from thermojax.data.sampling.face_samplers import Crops
from thermojax.errors import UserError, validate_ranges
from thermojax.evaluation.prompts import ZeroShot
from thermojax.methods.common.clip_config import read_clip_config
from thermojax.methods.contract import Batch, LabelCounts, LossTerms
from thermojax.methods.supervised import Supervised, parse_common_options
from thermojax.models.clip import Clip, Tower
from thermojax.models.weights.pretrained import Checkpoint, convert_torch_weights
from thermojax.models.weights.store import Model
from thermojax.runtime.scanning import Crop
from thermojax.storage import PathLike


@struct.dataclass
class Captioning(Supervised):
    tasks: ClassVar[tuple[str, ...]] = ("caption",)

    def run_network(self, weights: PyTree, batch: Batch, dtype: Any, **options: Any) -> Any:
        del options["train"]
        crops = batch["crop"].astype(dtype) if "crop" in batch else None
        return self.network.apply(weights, crops, batch.get("tokens"), **options)

    def losses(self, outputs: Any, batch: Batch) -> LossTerms:
        """Returns CLIP's two cross-entropies. Every caption of a face's class is a positive."""
        logits = outputs["scale"][:, None] * outputs["visual"] @ outputs["text"].T
        same_class = batch["label"][:, None] == batch["label"]
        ground_truth = optax.smooth_labels(same_class / same_class.sum(1, keepdims=True), 0.02)
        return {
            "contrastive": optax.softmax_cross_entropy(
                jnp.stack([logits, logits.T]), ground_truth
            ).mean()
        }

    def decode(self, outputs: Any) -> dict[str, Array]:
        return outputs

    def create_tokenizer(self, model: Model) -> TextTokenizer:
        """Returns an imported model's stored tokenizer, or else one built from its classes."""
        if "tokenizer" not in model.fitted:
            return self.sampler.create_tokenizer(model.classes)
        tokenizer = Tokenizer.from_str(model.fitted["tokenizer"].tobytes().decode())
        tokenizer.no_padding()
        return TextTokenizer(tokenizer, self.sampler.length)

    def read_architecture(self, source: PathLike) -> tuple[dict[str, Any], dict[str, Any], str]:
        return read_clip_config(source)

    def import_weights(self, like: PyTree, checkpoint: Checkpoint) -> PyTree:
        return convert_torch_weights(like, checkpoint)


@dataclasses.dataclass(frozen=True)
class ClipOptions:
    """The validated settings of this method. `Clip` describes the network's fields."""

    view: str
    crop: Crop
    vision_tower: Tower
    text_tower: Tower
    patch_size: int
    stem_layers: int
    vocabulary_size: int
    text_length: int
    embedding_size: int
    optimizer: dict[str, Any]


def _parse_tower(settings: Mapping[str, Any], prefix: str) -> Tower:
    keys = [f"{prefix}width", f"{prefix}layers", f"{prefix}heads"]
    tower = Tower(*(settings[key] for key in keys))
    if min(tower) < 1 or tower.width % tower.heads:
        raise UserError(
            f"{', '.join(keys)} are {', '.join(map(str, tower))}. Each must be positive, "
            "and the width must be a multiple of the heads."
        )
    return tower


def parse_options(settings: Mapping[str, Any]) -> ClipOptions:
    validate_ranges(
        settings, {"model.patch": (1, 128), "model.stem": (0, 3), "data.context": (0, 10)}
    )
    validate_ranges(settings, {"model.length": (10, 1024), "model.vocabulary": (8, 10**6)})
    patch_size = settings["model.patch"]
    return ClipOptions(
        optimizer=parse_common_options(settings, multiple=patch_size),
        view=settings["data.view"],
        crop=Crop(settings["data.size"], settings["data.context"]),
        vision_tower=_parse_tower(settings, "model."),
        text_tower=_parse_tower(settings, "model.text_"),
        patch_size=patch_size,
        stem_layers=settings["model.stem"],
        vocabulary_size=settings["model.vocabulary"],
        text_length=settings["model.length"],
        embedding_size=settings["model.features"],
    )


def build(settings: Mapping[str, Any], labels: LabelCounts) -> Captioning:
    options = parse_options(settings)
    network = Clip(
        vision=options.vision_tower,
        text=options.text_tower,
        patch=options.patch_size,
        stem=options.stem_layers,
        vocabulary=options.vocabulary_size,
        features=options.embedding_size,
    )
    crops = Crops(options.view, options.crop)
    sampler = Captioned(crops, options.vocabulary_size, options.text_length)
    evaluator = ZeroShot(options.crop, captioned=sampler)
    return Captioning(network, sampler, evaluator, **options.optimizer)
