"""Evaluates thermal-to-visible translation by running visible-light networks on its output."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from thermojax.data.frames import Views
from thermojax.data.sampling.augmentation import draw_reframing
from thermojax.data.sampling.samplers import Example, stack
from thermojax.data.sampling.tiles import Tiles
from thermojax.evaluation.specs import BaseEvaluator, MetricSpec
from thermojax.imaging import geometry
from thermojax.imaging.color import RgbImage, denormalize_rgb
from thermojax.imaging.drawing import FOUND, TRUE, draw_faces
from thermojax.imaging.images import resize_image
from thermojax.imaging.landmarks import compute_nme_normalizer
from thermojax.runtime.scanning import Predict

_CHUNK_SIZE = 16
_CELL_SIZE = 192


@dataclasses.dataclass(frozen=True)
class VisualizationEvaluator(BaseEvaluator):
    """Compares the landmarks that `judge` predicts in the generated and in the real photograph.

    The baseline passes the thermal tile, in grayscale, to `judge` and `detector`.
    """

    selection_metric: ClassVar[str] = "-landmark_error"
    caption: ClassVar[str] = "Thermal tiles, generated photographs and true ones, with landmarks."
    primary_metrics = (
        MetricSpec("landmark_error", "landmark error"),
        MetricSpec("faces_found", "faces found"),
    )
    baselines: ClassVar[Mapping[str, str]] = {"grey": "a grey copy"}
    tiles: Tiles
    judge: Any
    detector: Any

    @property
    def crop(self) -> Any:  # type: ignore[override]
        return self.tiles.crop

    def _predict_batches(
        self, predict: Predict, views: Views
    ) -> Iterator[tuple[Example, np.ndarray]]:
        """Yields batches of tiles with their generated photographs.

        Tiles are jittered as much as the face search's, so the mean shape is a poor prediction.
        """

        def create_pair(index: int) -> Example:
            jitter = draw_reframing(np.random.default_rng(index), self.crop.size, 0.06, 1.1)
            return self.tiles.create_pair(views, index, jitter)

        for start in range(0, len(views), _CHUNK_SIZE):
            batch = stack([create_pair(index) for index in range(start, len(views))[:_CHUNK_SIZE]])
            yield batch, predict({"crop": batch["crop"]})["visible"]

    def compute_perceptual_metrics(self, perceptual: Any, predict: Predict, views: Views) -> Any:
        batches = self._predict_batches(predict, views)
        return perceptual(
            pair for b, generated in batches for pair in zip(b["visible"], generated, strict=True)
        )

    def __call__(
        self, predict: Predict, views: Views, baseline: dict[str, np.ndarray] | None = None
    ) -> Iterator[tuple[str, Any]]:
        names = [""] if baseline is None else ["", "baseline/grey/"]
        scores: dict[str, list] = {
            n + m: [] for m in ("landmark_error", "faces_found") for n in names
        }
        for batch, generated in self._predict_batches(predict, views):
            ground_truth = self.judge(crop=batch["visible"])["landmarks"]
            normalizers = [
                compute_nme_normalizer(points, np.array(geometry.compute_bounds(points)))
                for points in ground_truth
            ]
            for name, tiles in zip(
                names, (generated, np.repeat(batch["crop"], 3, -1)), strict=False
            ):
                distances = np.linalg.norm(
                    self.judge(crop=tiles)["landmarks"] - ground_truth, axis=-1
                )
                scores[f"{name}landmark_error"] += list(distances.mean(1) / normalizers)
                scores[f"{name}faces_found"] += list(
                    self.detector(frame=tiles)["scores"].max(1) > 0.5
                )
        yield from ((name, float(np.mean(values))) for name, values in scores.items())

    def draw_sample_grid(self, predict: Predict, views: Views) -> RgbImage:
        batch, generated = next(self._predict_batches(predict, views))
        rows = []
        for tiles, color in (
            (np.repeat(batch["crop"], 3, -1), None),
            (generated, FOUND),
            (batch["visible"], TRUE),
        ):
            points = self.judge(crop=tiles)["landmarks"] * _CELL_SIZE / self.judge.size
            cells = [resize_image(denormalize_rgb(tile), _CELL_SIZE, _CELL_SIZE) for tile in tiles]
            if color:
                cells = [
                    draw_faces(p, [{"landmarks": x}], color)
                    for p, x in zip(cells, points, strict=True)
                ]
            rows.append(np.hstack(cells))
        return np.vstack(rows)
