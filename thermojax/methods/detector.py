"""The two face detectors' losses: YOLOv3's, and those of LeNet-5 with region proposals."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Bool, Float, PyTree

from thermojax.data.sampling.collages import Scenes
from thermojax.evaluation.detection import Detection
from thermojax.imaging import boxes
from thermojax.methods.contract import Batch, LabelCounts, LossTerms
from thermojax.methods.supervised import Supervised, parse_common_options
from thermojax.models.yolo import STRIDES, Candidates, Yolo

GroundTruthBoxes = Float[Array, "n faces 4"]
Mask = Bool[Array, "n anchors"]


def _compute_overlaps(
    candidates: Array, ground_truth: GroundTruthBoxes
) -> Float[Array, "n faces anchors"]:
    return boxes.compute_iou(candidates[..., None, :, :], ground_truth[:, :, None])


def _normalize_overlaps(overlaps: Array) -> Array:
    """Returns each anchor's IoU with a face, as a fraction of that face's maximum IoU."""
    return overlaps / overlaps.max(-1, keepdims=True).clip(1e-6)


def _compute_loss_terms(
    candidates: Candidates,
    ground_truth: GroundTruthBoxes,
    match_scores: Array,
    is_positive: Mask,
    negative_weight: Array,
) -> LossTerms:
    """Returns the objectness cross-entropy and the smooth L1 box loss, per positive anchor.

    Args:
        candidates: The network's predictions for each anchor.
        ground_truth: The face boxes.
        match_scores: [n, faces, anchors]. An anchor regresses to the face with its highest score.
        is_positive: The anchors that are assigned to a face.
        negative_weight: The weight of the other anchors' cross-entropy.

    """
    matched_boxes = jnp.take_along_axis(ground_truth, match_scores.argmax(1)[..., None], 1)
    targets = boxes.encode_offsets(
        jnp.where(is_positive[..., None], matched_boxes, candidates.anchors), candidates.anchors
    )
    box_losses = optax.huber_loss(candidates.offsets, targets, delta=0.05).sum(-1) / 0.05
    cross_entropy = optax.sigmoid_binary_cross_entropy(candidates.logits, is_positive)
    positive_count = is_positive.sum().clip(1)
    return {
        "objectness": (cross_entropy * jnp.where(is_positive, 1, negative_weight)).sum()
        / positive_count,
        "box": 2 * (box_losses * is_positive).sum() / positive_count,
    }


@struct.dataclass
class Detector(Supervised):
    tasks: ClassVar[tuple[str, ...]] = ("detect",)

    def run_network(self, weights: PyTree, batch: Batch, dtype: Any, **options: Any) -> Any:
        return self.network.apply(weights, batch["frame"].astype(dtype), **options)

    def losses(self, outputs: Any, batch: Batch) -> LossTerms:
        """Assigns a face to all anchors near its best IoU, which converges faster than one."""
        ground_truth = batch["boxes"]
        match_scores = _normalize_overlaps(_compute_overlaps(outputs.anchors, ground_truth))
        is_ignored = (
            _compute_overlaps(jax.lax.stop_gradient(outputs.boxes), ground_truth).max(1) > 0.7
        )
        return _compute_loss_terms(
            outputs, ground_truth, match_scores, match_scores.max(1) > 0.8, ~is_ignored
        )

    def decode(self, outputs: Any) -> dict[str, Array]:
        return {"boxes": outputs.boxes, "scores": nn.sigmoid(outputs.logits)}


@struct.dataclass
class TwoStageDetector(Detector):
    def losses(self, outputs: Any, batch: Batch) -> LossTerms:
        """Uses Faster R-CNN's IoU thresholds, and the expectation of its 256-anchor sample."""
        proposals, detections, _ = outputs
        ground_truth = batch["boxes"]
        overlaps = _compute_overlaps(proposals.anchors, ground_truth)
        match_scores = _normalize_overlaps(overlaps)
        is_positive = (overlaps.max(1) >= 0.7) | (match_scores.max(1) > 0.99)
        negative_weight = (overlaps.max(1) < 0.3) * (256 / len(proposals.anchors))
        proposal_terms = _compute_loss_terms(
            proposals, ground_truth, match_scores, is_positive, negative_weight
        )
        overlaps = _compute_overlaps(detections.anchors, ground_truth)
        detection_terms = _compute_loss_terms(
            detections, ground_truth, overlaps, overlaps.max(1) >= 0.5, jnp.ones(())
        )
        return {
            f"proposal_{name}": value for name, value in proposal_terms.items()
        } | detection_terms

    def decode(self, outputs: Any) -> dict[str, Array]:
        _, detections, logits = outputs
        joint_probabilities = nn.sigmoid(detections.logits) * nn.sigmoid(logits)
        return {"boxes": detections.boxes, "scores": jnp.sqrt(joint_probabilities)}


@dataclasses.dataclass(frozen=True)
class DetectorOptions:
    size: int
    view: str
    crowded: float
    width: int
    deep: bool
    optimizer: Mapping[str, Any]


def parse_options(settings: Mapping[str, Any]) -> DetectorOptions:
    return DetectorOptions(
        size=settings["data.size"],
        view=settings["data.view"],
        crowded=settings.get("data.crowded", 0),  # Older runs lack this key.
        width=settings["model.width"],
        deep=settings["model.deep"],
        optimizer=parse_common_options(settings, multiple=STRIDES[0]),
    )


def build(settings: Mapping[str, Any], labels: LabelCounts) -> Detector:
    options = parse_options(settings)
    network = Yolo(options.width, options.deep)
    scenes = Scenes(options.view, options.size, collage=True, crowded=options.crowded)
    return Detector(network, scenes, Detection(options.size), **options.optimizer)
