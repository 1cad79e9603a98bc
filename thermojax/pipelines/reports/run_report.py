"""One run's `report.html`: metrics with their baselines, samples, curves and settings."""

from collections.abc import Mapping
from typing import Any

from thermojax import storage
from thermojax.evaluation.specs import EVALUATOR_KEY, MetricSpec, parse_evaluator_spec
from thermojax.imaging.color import RgbImage
from thermojax.imaging.images import encode_png
from thermojax.pipelines.reports import report
from thermojax.pipelines.reports.report import Section
from thermojax.pipelines.settings import Settings

Metrics = Mapping[str, Any]
Curves = Mapping[str, Mapping[int, float]]

SAMPLES = "samples.png"

_MODEL_LABEL = "the model"
_NON_STAGE_PREFIXES = {"train", "val", "test", EVALUATOR_KEY, "caption", "notes", "simulated"}


def get_primary_metrics(metrics: Metrics) -> list[str]:
    """Returns the keys of a run's primary metrics, most important first."""
    return [f"test/{spec.name}" for spec in parse_evaluator_spec(metrics).primary_metrics]


def format_psnr_peak(metrics: Metrics) -> str:
    """Returns the peak value of PSNR with its unit, or an empty string if `metrics` has none."""
    if "test/psnr_peak" not in metrics:
        return ""
    return f"{metrics['test/psnr_peak']:g} {metrics.get('test/mae_unit', '')}".rstrip()


def _format_peak_sentence(metrics: Metrics) -> str:
    peak = format_psnr_peak(metrics)
    return f" PSNR's peak is {peak}." if peak else ""


def _format_heading(spec: MetricSpec) -> str:
    return f"{spec.label} ({spec.unit})" if spec.unit else spec.label


def format_summary(metrics: Metrics) -> str:
    """Returns a sentence that compares the first primary metric with its baselines."""
    evaluator = parse_evaluator_spec(metrics)
    if not evaluator.primary_metrics:
        return "The evaluator returned no test metrics."
    spec = evaluator.primary_metrics[0]
    baseline_scores = [
        f"{report.format_metric(spec.name, metrics[key])} for {label}"
        for baseline, label in evaluator.baselines.items()
        if (key := f"test/baseline/{baseline}/{spec.name}") in metrics
    ]
    score = report.format_metric(spec.name, metrics[f"test/{spec.name}"])
    comparison = f", against {' and '.join(baseline_scores)}" if baseline_scores else ""
    return f"Test {_format_heading(spec)}: {score}{comparison}.{_format_peak_sentence(metrics)}"


def _format_with_interval(key: str, metrics: Metrics) -> str:
    value, low, high = (
        report.format_metric(key, metrics.get(key + suffix)) for suffix in ("", "_low", "_high")
    )
    return f"{value} [{low}, {high}]" if low else value


def _create_score_section(metrics: Metrics) -> Section:
    evaluator = parse_evaluator_spec(metrics)
    sources = [key.split("/")[2] for key in metrics if key.startswith("test/source/")]
    subsets = {f"test/source/{source}/": source for source in sources}
    if len(subsets) != 1:  # The row of a single source would equal the overall row.
        subsets = {"test/": "all"} | subsets
    predictors = {"": _MODEL_LABEL} | {
        f"baseline/{key}/": label for key, label in evaluator.baselines.items()
    }
    table = [["Data", "Predictor", *map(_format_heading, evaluator.primary_metrics)]]
    for subset_prefix, subset in subsets.items():
        for predictor_prefix, predictor in predictors.items():
            cells = [
                _format_with_interval(subset_prefix + predictor_prefix + spec.name, metrics)
                for spec in evaluator.primary_metrics
            ]
            if any(cells):
                table.append([subset, predictor, *cells])
    text = (
        f"Over {metrics['test/images']} test images, with a model of {metrics['test/size']} px."
        f"{_format_peak_sentence(metrics)} "
        f"Validation chose step {metrics['train/chosen_step']} of {metrics['train/steps']}, "
        f"trained in {metrics['train/minutes']:.1f} minutes."
    )
    return Section("Scores", text, table if len(table) > 1 else ())


def _create_confusion_section(metrics: Metrics) -> Section:
    header, *rows = metrics["test/confusion"]
    table = [
        [*map(str, row), report.format_metric("", metrics.get(f"test/class/{row[0]}/accuracy"))]
        for row in rows
    ]
    text = "Each row is a true class, and each column a predicted class."
    return Section("Confusion", text, [[*header, "accuracy"], *table])


def _create_roc_section(metrics: Metrics) -> Section:
    """Plots the tables `test/roc` and `test/cmc`, and each baseline's `test/KEY_roc` and so on."""
    predictors = {"test/": _MODEL_LABEL} | {
        f"test/{key}_": label for key, label in parse_evaluator_spec(metrics).baselines.items()
    }
    plots = [
        {
            label: metrics[prefix + name]
            for prefix, label in predictors.items()
            if len(metrics.get(prefix + name, ())) > 1
        }
        for name in ("roc", "cmc")
    ]
    plots = [plot for plot in plots if plot]
    text = "With 95% intervals, from resampling the people."
    return Section(
        "ROC and CMC", text, figures=[report.create_bands_figure(plots)] if plots else []
    )


def _list_stage_rows(metrics: Metrics) -> list[list[str]]:
    """Returns the metrics that a method's `fit_stages` added, as rows of name and value."""
    return [
        [key, f"{value:.4g}" if isinstance(value, float) else str(value)]
        for key, value in metrics.items()
        if key.partition("/")[0] not in _NON_STAGE_PREFIXES
    ]


def _create_sample_section(metrics: Metrics, sample_grid: RgbImage) -> Section:
    row_labels = parse_evaluator_spec(metrics).sample_row_labels
    if rows := report.split_sample_grid(sample_grid, row_labels):
        figures = list(map(report.create_image_figure, row_labels, rows))
    else:
        figures = [report.create_image_figure("", sample_grid)]
    return Section("Held-out images", metrics.get("caption", ""), figures=figures)


def write_run_report(
    directory: storage.Path,
    settings: Settings,
    metrics: Metrics,
    curves: Curves,
    sample_grid: RgbImage | None,
) -> None:
    """Writes `report.html`, and `sample_grid` as `samples.png` for a sweep's report."""
    sections = [_create_score_section(metrics)]
    if "test/confusion" in metrics:
        sections.append(_create_confusion_section(metrics))
    if "test/roc" in metrics:
        sections.append(_create_roc_section(metrics))
    if stage_rows := _list_stage_rows(metrics):
        text = "Fitted before gradient training."
        sections.append(Section("Stages", text, [["Metric", "Value"], *stage_rows]))
    if sample_grid is None:
        (directory / SAMPLES).unlink(missing_ok=True)
    else:
        storage.write_atomically(directory / SAMPLES, encode_png(sample_grid), private=True)
        sections.append(_create_sample_section(metrics, sample_grid))
    top_level_curves = {
        name: points
        for name, points in sorted(curves.items())
        if name.startswith(("train/", "val/")) and name.count("/") == 1
    }
    if top_level_curves:
        figure = report.create_curves_figure(top_level_curves)
        sections.append(Section("Curves", "The x axis is the training step.", figures=[figure]))
    setting_rows = ([key, str(value)] for key, value in settings.items())
    sections.append(Section("Settings", table=[["Key", "Value"], *setting_rows]))
    report.write_page(directory / "report.html", directory.name, metrics["notes"], sections)
