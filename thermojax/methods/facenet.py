"""Thermal-FaceNet: face embeddings, with a softmax, triplet, angular or contrastive loss."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Bool, Float, PyTree

from thermojax.data.sampling.people_sampler import People
from thermojax.errors import UserError, validate_choice, validate_ranges
from thermojax.evaluation.recognition import Recognition
from thermojax.methods.contract import Batch, LabelCounts, LossTerms
from thermojax.methods.supervised import Supervised, parse_common_options
from thermojax.models.backbones.arcface import IrSe
from thermojax.models.backbones.inception_resnet import InceptionResNetV1
from thermojax.models.embedder import Embedder
from thermojax.models.weights.pretrained import Checkpoint, convert_torch_weights
from thermojax.runtime.scanning import Crop

Pairs = Bool[Array, "n n"]
Cosines = Float[Array, "n n"]

_LOSSES = ("softmax", "triplet", "angular", "none")
_CONTEXT = 1.3  # A crop from a box then has about the framing of an eye-aligned crop.
_TRIPLET_MARGIN = 0.2
_ANGULAR_MARGIN = 0.5
_ANGULAR_SCALE = 30.0
_TEMPERATURE = 0.1


def normalize_vectors(vectors: Array) -> Array:
    return vectors * jax.lax.rsqrt(jnp.square(vectors).sum(-1, keepdims=True) + 1e-12)


def compute_triplet_loss(cosines: Cosines, positive: Pairs, negative: Pairs) -> Array:
    """Returns FaceNet's loss (Schroff et al., 2015, eq. 3) on squared distances.

    Mining is semi-hard: each positive pair takes the nearest negative that is farther than the
    positive, or else the farthest negative.
    """
    distances = 2 - 2 * cosines
    to_negative = distances[:, None]
    farther = negative[:, None] & (to_negative > distances[..., None])
    nearest = jnp.where(farther, to_negative, 5).min(-1)
    farthest = jnp.where(negative, distances, 0).max(-1, keepdims=True)
    excess = distances - jnp.where(farther.any(-1), nearest, farthest) + _TRIPLET_MARGIN
    valid = positive & negative.any(1, keepdims=True)
    return (nn.relu(excess) * valid).sum() / valid.sum().clip(1)


def compute_contrastive_loss(cosines: Cosines, positive: Pairs, negative: Pairs) -> Array:
    """Returns InfoNCE (van den Oord et al., 2018) of each positive against all negatives."""
    logits = cosines / _TEMPERATURE
    negative_logsumexp = nn.logsumexp(jnp.where(negative, logits, -1e4), 1, keepdims=True)
    return (nn.softplus(negative_logsumexp - logits) * positive).sum() / positive.sum().clip(1)


def compute_angular_logits(cosines: Array, ground_truth: Array) -> Array:
    """Returns ArcFace's eq. 3. Past π the cosine would rise again, so the margin is linear."""
    angle = jnp.arccos(cosines.clip(-0.9999, 0.9999)) + _ANGULAR_MARGIN
    margin_cosines = jnp.where(
        angle < jnp.pi, jnp.cos(angle), cosines - _ANGULAR_MARGIN * jnp.sin(_ANGULAR_MARGIN)
    )
    return _ANGULAR_SCALE * jnp.where(ground_truth, margin_cosines, cosines)


class _EmbedderWithCenters(nn.Module):
    """Outputs the embeddings and, in training, the class center of each training subject."""

    embedder: Embedder
    subject_count: int

    @nn.compact
    def __call__(self, crops: Array, train: bool) -> tuple[Array, Array | None]:
        vectors = self.embedder(crops, train)
        if not (self.subject_count and (train or self.is_mutable_collection("params"))):
            return vectors, None
        shape = vectors.shape[-1], self.subject_count
        return vectors, self.param("centres", nn.initializers.lecun_normal(), shape)


@struct.dataclass
class FaceNet(Supervised):
    tasks: ClassVar[tuple[str, ...]] = ("embed",)
    loss: str = struct.field(pytree_node=False)
    contrastive_weight: float | None

    def run_network(self, weights: PyTree, batch: Batch, dtype: Any, **options: Any) -> Any:
        return self.network.apply(weights, batch["crop"].astype(dtype), **options)

    def losses(self, outputs: Any, batch: Batch) -> LossTerms:
        vectors, centers = outputs
        terms = LossTerms()
        same = {key: batch[key][:, None] == batch[key] for key in ("person", "group", "camera")}
        positive = same["group"] & ~jnp.eye(len(vectors), dtype=bool)
        negative = ~same["person"]
        cosines = normalize_vectors(vectors) @ normalize_vectors(vectors).T
        if self.loss == "triplet":
            terms["triplet"] = compute_triplet_loss(cosines, positive, negative)
        elif self.loss != "none":
            ground_truth = nn.one_hot(batch["person"], centers.shape[1])
            logits = vectors @ centers
            if self.loss == "angular":
                logits = compute_angular_logits(
                    normalize_vectors(vectors) @ normalize_vectors(centers.T).T, ground_truth > 0
                )
            terms[self.loss] = optax.softmax_cross_entropy(logits, ground_truth).mean()
        if self.contrastive_weight is not None:
            cross_camera = positive & ~same["camera"]
            positive = jnp.where(cross_camera.any(1, keepdims=True), cross_camera, positive)
            contrastive_loss = compute_contrastive_loss(cosines, positive, negative)
            terms["contrastive"] = self.contrastive_weight * contrastive_loss
        return terms

    def decode(self, outputs: Any) -> dict[str, Array]:
        return {"embedding": normalize_vectors(outputs[0])}

    def get_inference_weights(self, state: PyTree) -> PyTree:
        """Omits the class centers, which are biometric templates of the training subjects."""
        return {kind: {"embedder": layers["embedder"]} for kind, layers in state["average"].items()}

    def import_weights(self, like: PyTree, checkpoint: Checkpoint) -> PyTree:
        if self.network.embedder.sharpen:
            raise UserError(
                "No published network has model.sharpen. Use the preset paper or arcface."
            )
        return convert_torch_weights(like, checkpoint, skip=2)


@dataclasses.dataclass(frozen=True)
class FaceNetOptions:
    """The validated settings of this method.

    Attributes:
        block_counts: Number of residual blocks in each stage of the backbone.
        invented_fraction: The setting `data.invented`.
        retouched_fraction: The setting `data.retouched`.
        optimizer: Keyword arguments of `Supervised`.
    """

    view: str
    crop: Crop
    architecture: str
    width: int
    block_counts: tuple[int, ...]
    stride: int
    embedding_size: int
    dropout: float
    sharpen: bool
    identity_loss: str
    contrastive_weight: float | None
    images_per_person: int
    invented_fraction: float
    retouched_fraction: float
    false_accept_rate: float
    optimizer: dict[str, Any]

    @property
    def uses_class_centers(self) -> bool:
        return self.identity_loss in ("softmax", "angular")


def _parse_block_counts(text: str, architecture: str, size: int) -> tuple[int, ...]:
    counts = tuple(int(part) if part.strip().isdecimal() else 0 for part in text.split(","))
    valid_depth = 2 ** len(counts) <= size if architecture == "ir_se" else len(counts) == 3
    if not (valid_depth and all(0 < count <= 100 for count in counts)):
        raise UserError(f"model.blocks is {text!r}. Give each stage's count, such as 5,10,5.")
    return counts


def parse_options(settings: Mapping[str, Any]) -> FaceNetOptions:
    optimizer = parse_common_options(settings, views=("thermal", "visible", "both"))
    validate_ranges(settings, {"model.features": (2, 4096), "model.dropout": (0, 0.99)})
    validate_ranges(settings, {"model.stride": (1, 4), "loss.contrastive_weight": (0, 1e6)})
    validate_ranges(settings, {"data.invented": (0, 1), "eval.false_accept_rate": (1e-6, 1)})
    validate_ranges(settings, {"data.retouched": (0, 1)})
    architecture = validate_choice(settings, "model.architecture", ("inception_resnet_v1", "ir_se"))
    if architecture == "inception_resnet_v1":
        validate_ranges(settings, {"data.size": (75, 2048), "model.width": (2, 512)})
    size = settings["data.size"]
    options = FaceNetOptions(
        view=settings["data.view"],
        crop=Crop(size, _CONTEXT),
        architecture=architecture,
        width=settings["model.width"],
        block_counts=_parse_block_counts(settings["model.blocks"], architecture, size),
        stride=settings["model.stride"],
        embedding_size=settings["model.features"],
        dropout=settings["model.dropout"],
        sharpen=settings["model.sharpen"],
        identity_loss=validate_choice(settings, "loss.identity", _LOSSES),
        contrastive_weight=settings["loss.contrastive_weight"] or None,
        images_per_person=settings["train.images_per_person"],
        invented_fraction=settings["data.invented"],
        retouched_fraction=settings["data.retouched"],
        false_accept_rate=settings["eval.false_accept_rate"],
        optimizer=optimizer,
    )
    uses_pairs = options.contrastive_weight or not options.uses_class_centers
    validate_ranges(settings, {"train.images_per_person": (2 if uses_pairs else 1, 1024)})
    person_count, remainder = divmod(settings["train.batch_size"], options.images_per_person)
    if remainder or person_count < 2:
        raise UserError(
            f"train.batch_size must be a multiple of {options.images_per_person} "
            "(train.images_per_person), for two people or more."
        )
    if options.identity_loss == "none" and not options.contrastive_weight:
        raise UserError("There is no loss. Set loss.identity or loss.contrastive_weight.")
    if options.uses_class_centers and options.invented_fraction:
        raise UserError(
            f"The {options.identity_loss} loss has classes only for real people. "
            "Set data.invented=0."
        )
    return options


def _build_backbone(options: FaceNetOptions) -> nn.Module:
    head = options.embedding_size, options.dropout
    if options.architecture == "ir_se":
        return IrSe(options.width, options.block_counts, options.stride, *head)
    return InceptionResNetV1(options.width, options.block_counts, *head)


def build(settings: Mapping[str, Any], labels: LabelCounts) -> FaceNet:
    options = parse_options(settings)
    embedder = Embedder(_build_backbone(options), options.sharpen)
    return FaceNet(
        _EmbedderWithCenters(embedder, labels.people if options.uses_class_centers else 0),
        People(
            options.view,
            options.crop,
            options.images_per_person,
            options.invented_fraction,
            options.retouched_fraction,
        ),
        Recognition(options.view, options.crop, options.false_accept_rate),
        loss=options.identity_loss,
        contrastive_weight=options.contrastive_weight,
        **options.optimizer,
    )
