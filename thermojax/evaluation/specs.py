"""An evaluator's declarations for reports, and their serialization in `metrics.json`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from thermojax.runtime.scanning import Crop

EVALUATOR_KEY = "evaluator"

# Numbers under `test/` that describe the test data or the evaluation, not the model's quality.
_METADATA_NAMES = {"size", "images", "left_out", "faces", "people", "ms_per_image", "psnr_peak"}
_METADATA_SUFFIXES = ("_low", "_high", "_images")


class MetricSpec(NamedTuple):
    """A metric that reports display.

    Attributes:
        name: The name that the evaluator yields. It is stored as `test/NAME`.
        label: The column heading.
        unit: The unit, if any. An evaluator whose unit depends on the data yields `NAME_unit`,
            which takes precedence.
    """

    name: str
    label: str
    unit: str = ""


PSNR = MetricSpec("psnr", "PSNR", "dB")
SSIM = MetricSpec("ssim", "SSIM")
MAE = MetricSpec("mae", "MAE")
FID = MetricSpec("fid", "FID")
KID = MetricSpec("kid", "KID")

_STANDARD_METRICS = {spec.name: spec for spec in (PSNR, SSIM, MAE, FID, KID)}


class BaseEvaluator:
    """Defaults for an evaluator. A subclass defines `__call__` and `draw_sample_grid`.

    Reports omit a declared metric or baseline for which the evaluator yields no value.

    Attributes:
        selection_metric: The metric whose highest validation value selects the checkpoint.
            `-NAME` selects the lowest value, and an empty name the latest checkpoint.
        caption: A description of the sample grid.
        primary_metrics: The metrics that reports display, most important first. If it is empty,
            they display the metrics that have a baseline or, without baselines, all metrics.
        baselines: The label of each KEY in the yielded names `baseline/KEY/NAME`.
        sample_row_labels: A label for each of the sample grid's rows, which must have equal
            heights, with the input first. If it is empty, reports display the grid undivided.
        crop: The face crop that the model takes, or None for whole images. A dataclass field
            `crop` inherits the default None, unless it is declared with `dataclasses.field()`.
    """

    selection_metric: ClassVar[str] = ""
    caption: ClassVar[str] = ""
    primary_metrics: ClassVar[tuple[MetricSpec, ...]] = ()
    baselines: ClassVar[Mapping[str, str]] = {}
    sample_row_labels: ClassVar[tuple[str, ...]] = ()
    crop: "Crop | None" = None

    def fit_baseline(self, examples: Any) -> dict[str, np.ndarray]:
        """Returns the statistics of the training `examples` that the baselines require."""
        return {}


class EvaluatorSpec(NamedTuple):
    """The declarations that apply to one run. `BaseEvaluator` describes the fields."""

    primary_metrics: tuple[MetricSpec, ...]
    baselines: Mapping[str, str]
    sample_row_labels: tuple[str, ...]


def serialize_evaluator(evaluator: Any) -> dict[str, Any]:
    """Returns the entries that store the declarations of `evaluator` in `metrics.json`."""
    return {
        EVALUATOR_KEY: {
            "primary_metrics": [
                {"name": spec.name, "label": spec.label, "unit": spec.unit}
                for spec in evaluator.primary_metrics
            ],
            "baselines": dict(evaluator.baselines),
            "sample_row_labels": list(evaluator.sample_row_labels),
        }
    }


def _derive_metric_specs(metrics: Mapping[str, Any]) -> list[MetricSpec]:
    """Returns the metrics that have a baseline or, if none has one, every top-level test metric."""
    names = [
        key.removeprefix("test/")
        for key, value in metrics.items()
        if key.startswith("test/") and isinstance(value, int | float)
    ]
    candidates = [name.split("/", 2)[-1] for name in names if name.startswith("baseline/")] or [
        name for name in names if "/" not in name and name not in _METADATA_NAMES
    ]
    return [
        _STANDARD_METRICS.get(name, MetricSpec(name, name.replace("_", " ")))
        for name in dict.fromkeys(candidates)
        if name in names and not name.endswith(_METADATA_SUFFIXES)
    ]


def parse_evaluator_spec(metrics: Mapping[str, Any]) -> EvaluatorSpec:
    """Returns the declarations of the metrics and baselines that have values in `metrics`.

    Missing declarations, as in a `metrics.json` of an earlier release, are derived from the keys
    under `test/baseline/`.
    """
    stored = metrics.get(EVALUATOR_KEY, {})
    metric_specs = [
        MetricSpec(entry["name"], entry["label"], entry["unit"])
        for entry in stored.get("primary_metrics", ())
        if f"test/{entry['name']}" in metrics
    ] or _derive_metric_specs(metrics)
    baseline_keys = [key.split("/")[2] for key in metrics if key.startswith("test/baseline/")]
    labels = stored.get("baselines", {})
    return EvaluatorSpec(
        primary_metrics=tuple(
            spec._replace(unit=metrics.get(f"test/{spec.name}_unit", spec.unit))
            for spec in metric_specs
        ),
        baselines={
            key: labels.get(key, f"the {key.replace('_', ' ')} baseline")
            for key in (*labels, *baseline_keys)
            if key in baseline_keys
        },
        sample_row_labels=tuple(stored.get("sample_row_labels", ())),
    )
