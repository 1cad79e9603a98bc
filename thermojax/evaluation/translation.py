"""Evaluates a visible-to-thermal translator against the mean image and a grayscale copy."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from jaxtyping import Float

from thermojax.data.sampling.samplers import Example, stack
from thermojax.evaluation import fidelity
from thermojax.evaluation.specs import MAE, PSNR, SSIM, BaseEvaluator
from thermojax.imaging.color import RgbImage, denormalize_rgb
from thermojax.imaging.thermal import Encoding

if TYPE_CHECKING:
    from thermojax.data.examples import Examples

Predict = Callable[[Example], np.ndarray]
Baseline = dict[str, np.ndarray]

NO_MEASUREMENT = "Generated thermal images are a model's prediction, never measurements."

_CHUNK_SIZE = 32
_MAX_BASELINE_IMAGE_COUNT = 1000


def iterate_predictions(
    predict: Predict, examples: "Examples"
) -> Iterator[tuple[Example, np.ndarray]]:
    """Yields every example with its prediction, in order."""
    for start in range(0, len(examples), _CHUNK_SIZE):
        chunk = [examples[i] for i in range(start, min(start + _CHUNK_SIZE, len(examples)))]
        yield from zip(chunk, predict(stack(chunk)), strict=True)


def _compute_image_metrics(
    ground_truth: Float[np.ndarray, "h w"], estimate: Float[np.ndarray, "h w"], encoding: Encoding
) -> dict[str, float]:
    """Compares images encoded in [-1, 1]. SSIM's luminance term requires a shift to [0, 2]."""
    return {
        "psnr": fidelity.compute_psnr(ground_truth, estimate, 2),
        "ssim": fidelity.compute_ssim(ground_truth + 1, estimate + 1, 2),
        "mae": float(np.abs(ground_truth - estimate).mean(dtype=np.float64)) * encoding.peak / 2,
    }


@dataclasses.dataclass(frozen=True)
class Translation(BaseEvaluator):
    """Mean per-image PSNR, SSIM and absolute error, at the size of the examples.

    Attributes:
        as_published: Also compute PSNR and SSIM as favtGAN's released code computes them.
    """

    selection_metric: ClassVar[str] = "psnr"
    caption: ClassVar[str] = NO_MEASUREMENT
    primary_metrics = (PSNR, SSIM, MAE)
    baselines: ClassVar[Mapping[str, str]] = {"mean": "the mean image", "grey": "a grey copy"}
    sample_row_labels = ("visible", "generated", "real")
    as_published: bool = False

    def fit_baseline(self, examples: "Examples") -> Baseline:
        """Returns the mean thermal image of each sensor label, from up to 1,000 examples each."""
        sums: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(()))
        counts = collections.Counter[str]()
        for index, reference in enumerate(examples.references):
            if counts[reference.sensor] < _MAX_BASELINE_IMAGE_COUNT:
                example = examples[index]
                sums[reference.sensor] = sums[reference.sensor] + example["thermal"][..., 0]
                counts[reference.sensor] += 1
        return {
            str(examples.labels[sensor]): (sums[sensor] / count).astype(np.float32)
            for sensor, count in counts.items()
            if sensor in examples.labels
        }

    def compute_perceptual_metrics(
        self, perceptual: Callable, predict: Predict, examples: "Examples"
    ) -> Any:
        return perceptual(
            (example["thermal"], generated)
            for example, generated in iterate_predictions(predict, examples)
        )

    def score_each_image(
        self, predict: Predict, examples: "Examples", baseline: Baseline | None = None
    ) -> Iterator[dict[str, float]]:
        for example, predicted in iterate_predictions(predict, examples):
            ground_truth = example["thermal"][..., 0]
            estimate = predicted[..., 0]
            scores = _compute_image_metrics(ground_truth, estimate, examples.encoding)
            if baseline:
                gray = example["visible"].mean(-1)
                mean = baseline[str(example["sensor"])]
                for name, baseline_image in (("grey", gray), ("mean", mean)):
                    measured = _compute_image_metrics(
                        ground_truth, baseline_image, examples.encoding
                    )
                    scores |= {f"baseline/{name}/{key}": value for key, value in measured.items()}
            if self.as_published:
                published = fidelity.compute_published_metrics(
                    example["visible"], ground_truth, estimate
                )
                scores["as_published/psnr"], scores["as_published/ssim"] = published
            yield scores

    def __call__(
        self, predict: Predict, examples: "Examples", baseline: Baseline | None = None
    ) -> Iterator[tuple[str, Any]]:
        """Yields the metrics, overall and under `source/NAME/`."""
        values = collections.defaultdict(list)
        for reference, scores in zip(
            examples.references, self.score_each_image(predict, examples, baseline), strict=True
        ):
            for prefix in ("", f"source/{reference.source}/"):
                for name, value in scores.items():
                    values[prefix + name].append(value)
        for name, measured in sorted(values.items(), key=lambda pair: "source/" in pair[0]):
            yield name, float(np.mean(measured))
        if baseline:
            yield "psnr_peak", examples.encoding.peak
            yield "mae_unit", examples.encoding.difference_unit

    def draw_sample_grid(self, predict: Predict, examples: "Examples") -> RgbImage:
        """Draws a column per example. The generated and real rows have one color scale."""
        from thermojax.imaging.palettes import colorize_fractions

        pairs = list(iterate_predictions(predict, examples))
        visible = np.hstack([example["visible"] for example, _ in pairs])
        real = np.hstack([example["thermal"][..., 0] for example, _ in pairs])
        thermal = np.vstack([np.hstack([predicted[..., 0] for _, predicted in pairs]), real])
        if examples.encoding.unit == "display":
            thermal_rgb = denormalize_rgb(np.dstack([thermal] * 3))
        else:
            low, high = np.quantile(real, (0.005, 0.999))
            thermal_rgb = colorize_fractions((thermal - low) / (high - low + 1e-6))
        return np.vstack([denormalize_rgb(visible), thermal_rgb])
