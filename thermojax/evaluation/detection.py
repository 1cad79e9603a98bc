"""Evaluates a face detector on whole frames, against a baseline that predicts one fixed box."""

import dataclasses
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Bool, Float

from thermojax.data.frames import Frames
from thermojax.errors import UserError
from thermojax.evaluation.specs import BaseEvaluator, MetricSpec
from thermojax.imaging import boxes
from thermojax.imaging.color import RgbImage
from thermojax.imaging.drawing import FOUND, TRUE, draw_faces, stretch_contrast
from thermojax.imaging.images import resize_image
from thermojax.runtime.scanning import THRESHOLD, Image, Predict, find_faces

Detections = tuple[Float[np.ndarray, "n 4"], Float[np.ndarray, " n"]]
FaceColumns = Mapping[
    str, Any
]  # Some of `box`, `landmarks` and `attribute`, with a row for each face.

FACE_GRID_CAPTION = "Green is the model's prediction, and pink is the ground truth."

_CELL_SIZE = 256
_COLUMN_COUNT = 4
_MIN_SCORE = 0.02
_COCO_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


def match(predictions: np.ndarray, ground_truth: np.ndarray, min_iou: float) -> np.ndarray:
    """Greedily matches boxes, sorted by descending score, one-to-one to ground-truth boxes.

    Returns:
        For each box, the index of its ground-truth box, or -1 if no unmatched one has `min_iou`.
    """
    overlaps = boxes.compute_iou(predictions[:, None], ground_truth)
    matches = np.full(len(predictions), -1)
    for row in np.flatnonzero((overlaps >= min_iou).any(1)):
        if overlaps[row].max() >= min_iou:
            matches[row] = overlaps[row].argmax()
            overlaps[:, matches[row]] = 0
    return matches


def average_precision(scores: np.ndarray, hits: Bool[np.ndarray, " n"], face_count: int) -> float:
    """Returns the area under Pascal VOC's interpolated precision-recall curve.

    Detections with equal scores form one point of the curve.
    """
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.diff(scores[order], append=-1))
    correct = np.cumsum(hits[order])[ends]
    precision = np.maximum.accumulate((correct / (ends + 1))[::-1])[::-1]
    return float(precision @ np.diff(correct, prepend=0) / face_count)


def _compute_detection_metrics(
    predictions: Sequence[Detections], ground_truths: Sequence[np.ndarray], threshold: float
) -> dict[str, float]:
    scores = np.concatenate([score for _, score in predictions])
    face_count = sum(map(len, ground_truths))

    def match_detections(iou: float) -> np.ndarray:
        pairs = zip(predictions, ground_truths, strict=True)
        return np.concatenate(
            [match(box, ground_truth, iou) >= 0 for (box, _), ground_truth in pairs]
        )

    precisions = [
        average_precision(scores, match_detections(iou), face_count)
        for iou in (0.3, *_COCO_IOU_THRESHOLDS)
    ]
    reported = match_detections(0.5)[scores >= threshold]
    return {
        "ap50": precisions[1],
        "ap30": precisions[0],
        "ap": float(np.mean(precisions[1:])),
        "box_precision": float(reported.sum() / max(1, len(reported))),
        "box_recall": float(reported.sum() / face_count),
    }


def draw_face_grid(
    images: Sequence[Image],
    predictions: Sequence[FaceColumns],
    ground_truths: Sequence[FaceColumns],
) -> RgbImage:
    """Draws a grid of frames, with the ground truth in pink and the predictions in green."""
    row_count = -(-len(images) // _COLUMN_COUNT)
    sample_grid = np.zeros(
        (row_count * _CELL_SIZE, min(len(images), _COLUMN_COUNT) * _CELL_SIZE, 3), np.uint8
    )
    for index, (image, *layers) in enumerate(zip(images, ground_truths, predictions, strict=True)):
        scale = _CELL_SIZE / max(image.shape[:2])
        height, width = (max(1, round(size * scale)) for size in image.shape[:2])
        cell = resize_image(stretch_contrast(image), height, width)
        for columns, color in zip(layers, (TRUE, FOUND), strict=True):
            scaled = {k: v if k == "attribute" else v * scale for k, v in columns.items()}
            faces = [
                dict(zip(scaled, row, strict=True)) for row in zip(*scaled.values(), strict=True)
            ]
            cell = draw_faces(cell, faces, color)
        top, left = np.multiply(divmod(index, _COLUMN_COUNT), _CELL_SIZE)
        sample_grid[top : top + height, left : left + width] = cell
    return sample_grid


@dataclasses.dataclass(frozen=True)
class Detection(BaseEvaluator):
    """Average precision of the output of `detect`, at IoU 0.3, at 0.5, and over 0.5 to 0.95."""

    selection_metric: ClassVar[str] = "ap"
    caption: ClassVar[str] = FACE_GRID_CAPTION
    primary_metrics = (
        MetricSpec("ap50", "AP50"),
        MetricSpec("ap30", "AP30"),
        MetricSpec("ap", "AP50:95"),
        MetricSpec("box_precision", "box precision"),
        MetricSpec("box_recall", "box recall"),
    )
    baselines: ClassVar[Mapping[str, str]] = {"fixed_box": "a fixed box"}
    size: int
    tiled: bool = True

    def fit_baseline(self, frames: Frames) -> dict[str, np.ndarray]:
        return frames.compute_mean_box()

    def detect_faces(self, predict: Predict, image: Image, threshold: float = 0) -> Detections:
        return find_faces(predict, image, self.size, self.tiled, threshold)

    def __call__(
        self, predict: Predict, frames: Frames, baseline: dict[str, np.ndarray] | None = None
    ) -> Iterator[tuple[str, Any]]:
        predictions = []
        ground_truths = []
        frame_sizes = []
        seconds = []
        for index in range(len(frames)):
            frame = frames[index].filter_annotated("boxes")
            start_time = time.perf_counter()
            predictions.append(self.detect_faces(predict, frame.image, _MIN_SCORE))
            seconds.append(time.perf_counter() - start_time)
            ground_truths.append(frame.boxes)
            frame_sizes.append(frame.image.shape[1::-1] * 2)
        if not any(map(len, ground_truths)):
            raise UserError("The held-out records have no face boxes to score against.")
        yield from _compute_detection_metrics(
            predictions, ground_truths, THRESHOLD[self.tiled]
        ).items()
        if baseline:
            fixed_detections = [(baseline["box"][None] * size, np.ones(1)) for size in frame_sizes]
            yield from (
                (f"baseline/fixed_box/{k}", v)
                for k, v in _compute_detection_metrics(fixed_detections, ground_truths, 0).items()
            )
            yield "faces", sum(map(len, ground_truths))
            yield "ms_per_image", 1000 * float(np.median(seconds))

    def draw_sample_grid(self, predict: Predict, frames: Frames) -> RgbImage:
        sample_frames = [frames[index].filter_annotated("boxes") for index in range(len(frames))]
        predictions = [
            {"box": self.detect_faces(predict, frame.image)[0]} for frame in sample_frames
        ]
        return draw_face_grid(
            [f.image for f in sample_frames], predictions, [{"box": f.boxes} for f in sample_frames]
        )
