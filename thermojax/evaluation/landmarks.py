"""Evaluates predicted landmarks against a baseline that predicts the mean shape."""

import dataclasses
import time
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from thermojax.data.alignment import sample_evenly
from thermojax.data.frames import Frame, Frames
from thermojax.evaluation.detection import FACE_GRID_CAPTION, draw_face_grid
from thermojax.evaluation.specs import BaseEvaluator, MetricSpec
from thermojax.imaging import boxes, geometry
from thermojax.imaging.color import RgbImage
from thermojax.imaging.landmarks import compute_nme_normalizer, get_scheme
from thermojax.runtime.scanning import Crop, Predict, cut_crop

_BOX_JITTER = 0.04
_FAILURE_THRESHOLD = 0.1


def _load_jittered_frame(frames: Frames, index: int) -> Frame:
    """Returns a frame whose boxes have random errors like those of a detector.

    A ground-truth box often touches the outer landmarks, so it would leak their positions.
    """
    frame = frames[index].filter_annotated("landmarks")
    rng = np.random.default_rng(index)
    errors = rng.normal(0, _BOX_JITTER, frame.boxes.shape) * np.tile(
        boxes.compute_sizes(frame.boxes), 2
    )
    return frame._replace(boxes=frame.boxes + errors)


@dataclasses.dataclass(frozen=True)
class NmeEvaluator(BaseEvaluator):
    """Normalized mean error (NME): the mean landmark error as a fraction of the eye distance."""

    selection_metric: ClassVar[str] = "-landmark_error"
    caption: ClassVar[str] = FACE_GRID_CAPTION
    primary_metrics = (
        MetricSpec("landmark_error", "landmark error"),
        MetricSpec("landmark_failures", "landmark failures"),
    )
    baselines: ClassVar[Mapping[str, str]] = {"mean_shape": "the mean shape"}
    crop: Crop = dataclasses.field()

    def fit_baseline(self, frames: Frames) -> dict[str, np.ndarray]:
        sample = [
            frames[i].filter_annotated("landmarks") for i in sample_evenly(range(len(frames)), 1000)
        ]
        shapes = [
            (f.landmarks - f.boxes[:, None, :2]) / boxes.compute_sizes(f.boxes[:, None])
            for f in sample
        ]
        return {"shape": np.concatenate(shapes).mean(0)}

    def __call__(
        self, predict: Predict, frames: Frames, baseline: dict[str, np.ndarray] | None = None
    ) -> Iterator[tuple[str, Any]]:
        errors: dict[str, list[float]] = {"": [], "baseline/mean_shape/": []}
        seconds = []
        for index in range(len(frames)):
            frame = _load_jittered_frame(frames, index)
            start_time = time.perf_counter()
            predictions = {"": self.crop.describe(predict, frame.image, frame.boxes)["landmarks"]}
            seconds.append(time.perf_counter() - start_time)
            if baseline:
                corner = frame.boxes[:, None, :2]
                size = boxes.compute_sizes(frame.boxes[:, None])
                predictions["baseline/mean_shape/"] = corner + size * baseline["shape"]
            normalizers = list(map(compute_nme_normalizer, frame.landmarks, frame.boxes))
            for name, points in predictions.items():
                distances = np.linalg.norm(points - frame.landmarks, axis=-1)
                errors[name] += (distances.mean(1) / normalizers).tolist()
        for name, face_errors in errors.items():
            if face_errors:
                yield f"{name}landmark_error", float(np.mean(face_errors))
                yield (
                    f"{name}landmark_failures",
                    float(np.mean(np.array(face_errors) > _FAILURE_THRESHOLD)),
                )
        if baseline:
            has_eyes = get_scheme(len(baseline["shape"])).eyes is not None
            yield "landmark_error_unit", "eye distances" if has_eyes else "box sides"
            yield "faces", len(errors[""])
            yield "ms_per_image", 1000 * float(np.median(seconds))

    def draw_sample_grid(self, predict: Predict, frames: Frames) -> RgbImage:
        images = []
        predictions = []
        ground_truths = []
        window = Crop(256, self.crop.context)
        for index in range(len(frames)):
            frame = _load_jittered_frame(frames, index)
            points = self.crop.describe(predict, frame.image, frame.boxes[:1])["landmarks"]
            matrix = window.compute_matrix(frame.boxes[0], frame.image.shape)
            images.append(cut_crop(frame.image, matrix, window.size))
            predictions.append({"landmarks": geometry.transform_points(matrix, points)})
            ground_truths.append(
                {"landmarks": geometry.transform_points(matrix, frame.landmarks[:1])}
            )
        return draw_face_grid(images, predictions, ground_truths)
