"""Evaluates a face classifier against a baseline that predicts the most frequent class."""

import collections
import dataclasses
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float

from thermojax.data.frames import Frame, Frames
from thermojax.evaluation.detection import FACE_GRID_CAPTION, Detection, draw_face_grid, match
from thermojax.evaluation.specs import BaseEvaluator, MetricSpec
from thermojax.imaging import geometry
from thermojax.imaging.color import RgbImage
from thermojax.runtime.scanning import Crop, Predict

MISSED = "(not found)"

_MIN_IOU = 0.3


def compute_class_metrics(
    ground_truths: Sequence[str], predictions: Sequence[str]
) -> dict[str, float]:
    """Returns accuracy, and macro averages over the classes that occur in `ground_truths`."""
    correct_counts = collections.Counter(
        t for t, g in zip(ground_truths, predictions, strict=True) if t == g
    )
    true_counts = collections.Counter(ground_truths)
    predicted_counts = collections.Counter(predictions)
    hits, actual, predicted = (
        np.array([counts[c] for c in true_counts])
        for counts in (correct_counts, true_counts, predicted_counts)
    )
    return {
        "accuracy": float(hits.sum() / len(ground_truths)),
        "precision": float(np.mean(hits / predicted.clip(1))),
        "recall": float(np.mean(hits / actual)),
        "f_score": float(np.mean(2 * hits / (actual + predicted))),
    }


@dataclasses.dataclass(frozen=True)
class Attributes(BaseEvaluator):
    """Classifies the ground-truth boxes or, with a `detection`, the detected boxes.

    An undetected face counts as misclassified.
    """

    selection_metric: ClassVar[str] = "-log_loss"
    caption: ClassVar[str] = FACE_GRID_CAPTION
    primary_metrics = (
        MetricSpec("accuracy", "accuracy"),
        MetricSpec("precision", "precision"),
        MetricSpec("recall", "recall"),
        MetricSpec("f_score", "F-score"),
        *Detection.primary_metrics,
    )
    baselines: ClassVar[Mapping[str, str]] = {
        **Detection.baselines,
        "commonest": "the commonest class",
    }
    crop: Crop = dataclasses.field()
    detection: Detection | None = None

    def fit_baseline(self, frames: Frames) -> dict[str, np.ndarray]:
        class_counts = collections.Counter(
            a for reference in frames.references for a in reference.item.attributes
        )
        return frames.compute_mean_box() | {
            "counts": np.array([class_counts[name] for name in frames.classes])
        }

    def _predict_probabilities(
        self, predict: Predict, frame: Frame, class_count: int
    ) -> tuple[Float[np.ndarray, "faces 4"], Float[np.ndarray, "faces classes"]]:
        """Returns each face's input box and class probabilities, which are zero if undetected."""
        face_boxes = frame.boxes.copy()
        is_detected = np.ones(len(frame.boxes), bool)
        if self.detection:
            candidates, _ = self.detection.detect_faces(predict, frame.image)
            true_boxes = np.where(
                np.isnan(face_boxes), geometry.get_image_box(frame.image.shape), face_boxes
            )
            matches = match(candidates, true_boxes, _MIN_IOU)
            face_boxes[matches[matches >= 0]] = candidates[matches >= 0]
            is_detected = np.isin(range(len(face_boxes)), matches)
        probabilities = np.zeros((len(face_boxes), class_count))
        if is_detected.any():
            outputs = self.crop.describe(predict, frame.image, face_boxes[is_detected])
            probabilities[is_detected] = outputs["probabilities"]
        return face_boxes, probabilities

    def __call__(
        self, predict: Predict, frames: Frames, baseline: dict[str, np.ndarray] | None = None
    ) -> Iterator[tuple[str, Any]]:
        ground_truths = list[str]()
        rows = []
        seconds = []
        classes = frames.classes
        for index in range(len(frames)):
            frame = frames[index].filter_annotated("attributes")
            start_time = time.perf_counter()
            rows.append(self._predict_probabilities(predict, frame, len(classes))[1])
            seconds.append(time.perf_counter() - start_time)
            ground_truths += frame.attributes.tolist()
        probabilities = np.concatenate(rows)
        predictions = _decode_class_names(probabilities, classes)
        yield from compute_class_metrics(ground_truths, predictions).items()
        true_class_probabilities = (
            probabilities * (np.array(ground_truths)[:, None] == classes)
        ).sum(1)
        yield "log_loss", float(-np.log(true_class_probabilities.clip(1e-3)).mean())

        confusion_counts = collections.Counter(zip(ground_truths, predictions, strict=True))
        class_counts = collections.Counter(sorted(ground_truths))
        for name, count in class_counts.items():
            yield f"class/{name}/accuracy", confusion_counts[name, name] / count
        columns = [*classes, MISSED] if self.detection else classes
        table = [
            [name, *(confusion_counts[name, prediction] for prediction in columns)]
            for name in class_counts
        ]
        yield "confusion", [["true, guessed", *columns], *table]
        if baseline:
            majority_predictions = [classes[baseline["counts"].argmax()]] * len(ground_truths)
            for name, value in compute_class_metrics(ground_truths, majority_predictions).items():
                yield f"baseline/commonest/{name}", value
            if self.detection:
                yield from self.detection(predict, frames, baseline)
            yield "faces", len(ground_truths)
            yield "ms_per_image", 1000 * float(np.median(seconds))

    def draw_sample_grid(self, predict: Predict, frames: Frames) -> RgbImage:
        sample_frames = [frames[i].filter_annotated("attributes") for i in range(len(frames))]
        annotations = []
        for frame in sample_frames:
            face_boxes, probabilities = self._predict_probabilities(
                predict, frame, len(frames.classes)
            )
            face_boxes = np.where(
                np.isnan(face_boxes), geometry.get_image_box(frame.image.shape), face_boxes
            )
            names = zip(
                _decode_class_names(probabilities, frames.classes), frame.attributes, strict=True
            )
            labels = [
                prediction if prediction == expected else f"{prediction}\ntruly {expected}"
                for prediction, expected in names
            ]
            annotations.append({"box": face_boxes, "attribute": labels})
        return draw_face_grid(
            [frame.image for frame in sample_frames], annotations, [{}] * len(sample_frames)
        )


def _decode_class_names(probabilities: np.ndarray, classes: Sequence[str]) -> list[str]:
    return [classes[row.argmax()] if row.any() else MISSED for row in probabilities]
