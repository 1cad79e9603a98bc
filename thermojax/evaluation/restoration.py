"""Evaluates restored faces against two baselines: the input, and its best Gaussian blur."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

import cv2
import numpy as np

from thermojax.data.alignment import sample_evenly
from thermojax.data.frames import Frames
from thermojax.data.sampling.portraits import Degraded
from thermojax.data.sampling.samplers import Example, stack
from thermojax.evaluation import fidelity
from thermojax.evaluation.specs import PSNR, BaseEvaluator
from thermojax.imaging.color import RgbImage, denormalize_rgb
from thermojax.runtime.scanning import Crop, Predict

_BLUR_SIGMAS_PX = np.geomspace(0.3, 4, 20)


def _compute_blurred_psnr(pair: Example, blur_px: float) -> float:
    return fidelity.compute_psnr(pair["clean"], cv2.GaussianBlur(pair["crop"], (0, 0), blur_px), 2)


@dataclasses.dataclass(frozen=True)
class Restoration(BaseEvaluator):
    """Mean PSNR over the three color channels. Each face's degradation is seeded by its index."""

    selection_metric: ClassVar[str] = "psnr"
    caption: ClassVar[str] = "Degraded faces, restored faces, and the originals."
    primary_metrics = (PSNR,)
    baselines: ClassVar[Mapping[str, str]] = {
        "degraded": "the degraded image",
        "blur": "the best blur",
    }
    degraded: Degraded

    @property
    def crop(self) -> Crop:  # type: ignore[override]
        return self.degraded.crop

    def _create_pairs(self, frames: Frames, indices: Iterable[int]) -> Iterator[Example]:
        return (self.degraded.create_pair(frames[i], np.random.default_rng(i)) for i in indices)

    def fit_baseline(self, frames: Frames) -> dict[str, np.ndarray]:
        pairs = self._create_pairs(frames, sample_evenly(range(len(frames)), 200))
        scores = np.mean(
            [[_compute_blurred_psnr(pair, blur) for blur in _BLUR_SIGMAS_PX] for pair in pairs], 0
        )
        return {"blur_px": _BLUR_SIGMAS_PX[[scores.argmax()]]}

    def __call__(
        self, predict: Predict, frames: Frames, baseline: dict[str, np.ndarray] | None = None
    ) -> Iterator[tuple[str, Any]]:
        rows = []
        for pair in self._create_pairs(frames, range(len(frames))):
            (restored,) = predict({"crop": pair["crop"][None]})["visible"]
            rows.append(
                [fidelity.compute_psnr(pair["clean"], x, 2) for x in (restored, pair["crop"])]
            )
            rows[-1] += [_compute_blurred_psnr(pair, baseline["blur_px"][0])] if baseline else []
        names = "psnr", "baseline/degraded/psnr", "baseline/blur/psnr"
        yield from zip(names[: 3 if baseline else 1], np.mean(rows, 0).tolist(), strict=False)
        if baseline:
            yield from {"psnr_peak": 255, "mae_unit": "grey levels"}.items()

    def draw_sample_grid(self, predict: Predict, frames: Frames) -> RgbImage:
        batch = stack(list(self._create_pairs(frames, range(len(frames)))))
        rows = batch["crop"], predict({"crop": batch["crop"]})["visible"], batch["clean"]
        return denormalize_rgb(np.vstack([np.hstack(list(row)) for row in rows]))
