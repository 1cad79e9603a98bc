"""A sweep's `results.csv` and `report.html`, built from its run directories."""

import collections
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thermojax import storage
from thermojax.evaluation.specs import EVALUATOR_KEY, parse_evaluator_spec
from thermojax.imaging import tables
from thermojax.imaging.color import RgbImage
from thermojax.imaging.images import read_picture
from thermojax.pipelines.reports import report
from thermojax.pipelines.reports.report import Figure, Section
from thermojax.pipelines.reports.run_report import (
    SAMPLES,
    format_psnr_peak,
    get_primary_metrics,
)
from thermojax.pipelines.sweep_plan import Plan, Run
from thermojax.pipelines.sweeps.history import add_finished_runs
from thermojax.stats.intervals import compute_mean_and_deviation

Result = dict[str, Any]
Scores = dict[str, dict[str, list[float]]]  # By group and metric, a value for each seed and fold.

_log = logging.getLogger(__name__)


def record_outcome(plan: Plan, run: Run, status: str | None, error: str = "") -> None:
    """Stores why a run did not finish, for all Slurm array tasks. A `status` of None clears it."""
    path = plan.directory / "unfinished" / f"{run.name}.json"
    if status is None:
        path.unlink(missing_ok=True)
    else:
        storage.write_json(path, {"status": status, "error": error})


def read_result(plan: Plan, run: Run) -> Result:
    row = {"run": run.name, "status": "pending", "seed": run.settings["seed"], **run.changes}
    outcome = plan.directory / "unfinished" / f"{run.name}.json"
    directory = plan.directory / run.name
    if outcome.exists():
        return row | storage.read_json(outcome)
    if (directory / "run.json").exists() and storage.read_json(directory / "run.json")["finished"]:
        return row | {"status": "finished"} | storage.read_json(directory / "metrics.json")
    return row


def write_results(plan: Plan) -> None:
    with storage.lock_directory(plan.directory, wait=True):
        plan = add_finished_runs(plan)
        results = [read_result(plan, run) for run in plan.runs]
        columns = list(
            dict.fromkeys(key for result in results for key in result if key != EVALUATOR_KEY)
        )
        rows = ([result.get(column, "") for column in columns] for result in results)
        storage.write_atomically(
            plan.directory / "results.csv", tables.format_csv([columns, *rows])
        )

        sections = _create_score_sections(plan, results) + _create_sample_sections(plan, results)
        unfinished_rows = [
            [r["run"], r["status"], r.get("error", "")]
            for r in results
            if r["status"] != "finished"
        ]
        if unfinished_rows:
            heading = f"{len(unfinished_rows)} of {len(results)} runs did not finish"
            sections.insert(
                0, Section(heading, table=[["Run", "Status", "Reason"], *unfinished_rows])
            )
        warning = ""
        if lengths := list(dict.fromkeys(run.length for run in plan.runs if run.length)):
            warning = (
                f"These runs were trained for different lengths ({', '.join(lengths)}), and only "
                "runs of one length are pooled or compared."
            )
            _log.warning(warning)
        notes = dict.fromkeys(
            [warning, plan.sweep.note, *(result.get("notes", "") for result in results)]
        )
        sentences = dict.fromkeys(
            s for note in notes for s in note.replace(". ", ".\n").splitlines()
        )
        report.write_page(
            plan.directory / "report.html", plan.directory.name, " ".join(sentences), sections
        )


def _find_baseline_label(plan: Plan, run: Run, metric: str, scores: Scores) -> str | None:
    """Returns the label of the group, of equal training length, that `run` is compared with."""
    peers = [other for other in plan.runs if other.length == run.length]
    for baseline_changes in plan.sweep.baselines:
        expected_settings = {
            key: value for key, value in run.point.items() if key not in baseline_changes
        } | dict(baseline_changes)
        for other in peers:
            if scores[other.label][metric] and expected_settings.items() <= other.settings.items():
                return other.label
    first = peers[0].label
    return first if not plan.sweep.baselines and scores[first][metric] else None


def _create_score_sections(plan: Plan, results: list[Result]) -> list[Section]:
    scores: Scores = collections.defaultdict(lambda: collections.defaultdict(list))
    weights: Scores = collections.defaultdict(lambda: collections.defaultdict(list))
    metrics = plan.sweep.metrics or list(
        dict.fromkeys(m for r in results for m in get_primary_metrics(r))
    )
    has_folds = any(run.fold for run in plan.runs)
    for run, result in zip(plan.runs, results, strict=True):
        for metric in set(metrics) & result.keys():
            scores[run.label][metric].append(result[metric])
            weights[run.label][metric].append(
                result.get("test/faces") or result.get("test/images", 1)
            )

    def compute_pooled_mean(group: str, metric: str) -> float:
        return float(np.average(scores[group][metric], weights=weights[group][metric]))

    sections = []
    for metric in metrics:
        table = [
            [
                "Run",
                "Folds and seeds" if has_folds else "Seeds",
                "Mean",
                "Spread",
                "Change",
                "Against",
                "Published",
            ]
        ]
        for run in {run.label: run for run in plan.runs}.values():
            published = plan.sweep.published.get(run.settings["name"], {}).get(metric)
            values = scores[run.label][metric]
            cells = ["", "", "", ""]
            if values:
                mean = compute_pooled_mean(run.label, metric)
                deviation = compute_mean_and_deviation(values)[1]
                baseline_label = _find_baseline_label(plan, run, metric, scores)
                cells[0] = report.format_metric(metric, mean)
                cells[1] = report.format_metric(metric, deviation)
                if baseline_label and baseline_label != run.label:
                    change = mean - compute_pooled_mean(baseline_label, metric)
                    sign = "+" if change >= 0 else ""
                    cells[2] = sign + report.format_metric(metric, change)
                    cells[3] = baseline_label
            if values or published:
                table.append([run.label, str(len(values)), *cells, str(published or "")])
        if len(table) > 1:
            table = table if plan.sweep.published else [row[:-1] for row in table]
            sections.append(Section(metric, _describe_metric(metric, results, has_folds), table))
    return sections


def _describe_metric(metric: str, results: list[Result], has_folds: bool) -> str:
    """Returns the text above the table of `metric`: its unit, and how runs are pooled."""
    text = "Spread is the standard deviation over seeds."
    if has_folds:
        text = "The mean weights each fold by its test faces. Spread is over folds and seeds."
    name = metric.rpartition("/")[2]
    units = set()
    peaks = set()
    for result in results:
        if metric in result:
            declared = {s.name: s.unit for s in parse_evaluator_spec(result).primary_metrics}
            units.add(result.get(f"test/{name}_unit", declared.get(name, "")))
            peaks.add(format_psnr_peak(result) if name == "psnr" else "")
    if peak := " or ".join(sorted(peaks - {""})):
        return f"In decibels, with a peak of {peak}. {text}"
    if unit := " or ".join(sorted(units - {""})):
        return f"Unit: {unit}. {text}"
    return text


def _create_row_figures(
    row_labels: Sequence[str], rows_by_run: Mapping[str, list[RgbImage]]
) -> list[Figure]:
    """Returns each row that is identical in several runs once, and then each run's other rows."""
    first_rows, *other_runs = rows_by_run.values()
    shared_indices = [
        index
        for index, row in enumerate(first_rows)
        if other_runs and all(np.array_equal(row, rows[index]) for rows in other_runs)
    ]
    return [report.create_image_figure(row_labels[i], first_rows[i]) for i in shared_indices] + [
        report.create_image_figure(f"{run_name}: {row_labels[index]}", row)
        for run_name, rows in rows_by_run.items()
        for index, row in enumerate(rows)
        if index not in shared_indices
    ]


def _create_sample_sections(plan: Plan, results: list[Result]) -> list[Section]:
    """Returns the sample grid of each group's first seed. Grids of one input share a section."""
    figures_by_caption = collections.defaultdict[str, list[Figure]](list)
    rows_by_input = collections.defaultdict[tuple, dict[str, list[RgbImage]]](dict)
    displayed_labels = set()
    for run, result in zip(plan.runs, results, strict=True):
        path = plan.directory / run.name / SAMPLES
        if result["status"] != "finished" or run.label in displayed_labels or not path.exists():
            continue
        displayed_labels.add(run.label)
        sample_grid = read_picture(path)
        caption = result.get("caption", "")
        row_labels = parse_evaluator_spec(result).sample_row_labels
        if rows := report.split_sample_grid(sample_grid, row_labels):
            rows_by_input[caption, row_labels, rows[0].tobytes()][run.name] = rows
        else:
            figures_by_caption[caption].append(report.create_image_figure(run.name, sample_grid))
    return [
        Section("The same test images", caption, figures=_create_row_figures(row_labels, rows))
        for (caption, row_labels, _), rows in rows_by_input.items()
    ] + [
        Section("Test images", caption, figures=figures)
        for caption, figures in figures_by_caption.items()
    ]
