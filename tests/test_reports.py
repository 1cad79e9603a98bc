"""Run and sweep reports of any evaluator, from synthetic metrics."""

import csv
import html
import json
import re
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest

import thermojax
from thermojax import storage
from thermojax.evaluation.specs import (
    BaseEvaluator,
    MetricSpec,
    parse_evaluator_spec,
    serialize_evaluator,
)
from thermojax.imaging.images import encode_png
from thermojax.pipelines.reports.run_report import (
    format_summary,
    get_primary_metrics,
    write_run_report,
)
from thermojax.pipelines.settings import create_base_config, nest_settings
from thermojax.pipelines.sweep_plan import plan_sweep
from thermojax.pipelines.sweeps.results import write_results
from thermojax.pipelines.sweeps.workers import Worker

COMMON_METRICS = {
    "test/size": 16,
    "test/images": 8,
    "test/left_out": 0,
    "simulated": False,
    "notes": "",
    "caption": "Depth maps.",
    "train/steps": 4,
    "train/chosen_step": 2,
    "train/minutes": 0.5,
}


class DepthEvaluator(BaseEvaluator):
    primary_metrics = (MetricSpec("rmse", "RMSE", "m"), MetricSpec("absent", "Absent"))
    baselines: ClassVar[Mapping[str, str]] = {"plane": "a fitted plane", "unused": "Unused"}
    sample_row_labels = ("input", "predicted")


def create_depth_metrics(rmse=0.25):
    scores = {"test/ssim": 0.5, "test/rmse": rmse, "test/baseline/plane/rmse": 0.75}
    return COMMON_METRICS | scores | serialize_evaluator(DepthEvaluator())


def create_sample_grid(*row_values):
    return np.vstack([np.full((8, 32, 3), value, np.uint8) for value in row_values])


def create_plugin_config(source="phantom"):
    config = create_base_config()
    config.update(name="depth", method="depth", width=8)
    config.data.source = source
    config.train.steps = 600
    return config


def render_run_report(directory, metrics, sample_grid=None):
    write_run_report(storage.resolve_path(directory), {"seed": 0}, metrics, {}, sample_grid)
    return (directory / "report.html").read_text()


def write_finished_run(directory, settings, metrics, sample_grid=None):
    storage.write_json(directory / "run.json", {"finished": True})
    storage.write_json(directory / "config.json", {"format_version": 1, **nest_settings(settings)})
    storage.write_json(directory / "metrics.json", metrics)
    if sample_grid is not None:
        (directory / "samples.png").write_bytes(encode_png(sample_grid))


def parse_table(page, heading):
    section = page.split(f"<h2>{heading}</h2>")[1].split("<h2>")[0]
    rows = re.findall("<tr>(.*?)</tr>", section)
    return [list(map(html.unescape, re.findall("<t[hd]>(.*?)</t[hd]>", row))) for row in rows]


def list_captions(page):
    return re.findall("<figcaption>(.*?)</figcaption>", page)


def read_results_csv(directory):
    with open(directory / "results.csv") as file:
        return list(csv.DictReader(file))


def test_report_shows_declared_and_undeclared_baselines(tmp_path):
    metrics = create_depth_metrics() | {"test/baseline/nearest_neighbor/rmse": 0.5}
    page = render_run_report(tmp_path, metrics, create_sample_grid(0, 9))
    assert parse_table(page, "Scores") == [
        ["Data", "Predictor", "RMSE (m)"],
        ["all", "the model", "0.250"],
        ["all", "a fitted plane", "0.750"],
        ["all", "the nearest neighbor baseline", "0.500"],
    ]
    assert list_captions(page) == ["input", "predicted"] and "Stages" not in page
    assert format_summary(metrics) == (
        "Test RMSE (m): 0.250, against 0.750 for a fitted plane and 0.500 for the nearest "
        "neighbor baseline."
    )


@pytest.mark.parametrize(
    ("evaluator", "heading"), [(DepthEvaluator(), "RMSE (m)"), (BaseEvaluator(), "rmse")]
)
def test_report_requires_no_baseline(tmp_path, evaluator, heading):
    metrics = COMMON_METRICS | {"test/rmse": 0.25} | serialize_evaluator(evaluator)
    assert parse_table(render_run_report(tmp_path, metrics), "Scores") == [
        ["Data", "Predictor", heading],
        ["all", "the model", "0.250"],
    ]
    assert format_summary(metrics) == f"Test {heading}: 0.250."


def test_report_requires_no_metric(tmp_path):
    metrics = COMMON_METRICS | serialize_evaluator(BaseEvaluator())
    assert parse_table(render_run_report(tmp_path, metrics), "Scores") == []
    assert "no test metrics" in format_summary(metrics)


def test_yielded_unit_overrides_the_declared_unit():
    metrics = create_depth_metrics() | {"test/rmse_unit": "mm"}
    assert parse_evaluator_spec(metrics).primary_metrics == (MetricSpec("rmse", "RMSE", "mm"),)


def test_report_lists_stage_metrics_of_any_prefix(tmp_path):
    stages = {"kmeans/inertia": 1.23456, "kmeans/points": 123456, "solver": "lloyd"}
    page = render_run_report(tmp_path, create_depth_metrics() | stages | {"val/rmse": 0.3})
    assert parse_table(page, "Stages")[1:] == [
        ["kmeans/inertia", "1.235"],
        ["kmeans/points", "123456"],
        ["solver", "lloyd"],
    ]


def test_sample_grid_that_does_not_match_its_labels_is_shown_undivided(tmp_path):
    page = render_run_report(tmp_path, create_depth_metrics(), create_sample_grid(0, 9)[:15])
    assert list_captions(page) == [""]


def test_declarations_are_derived_for_an_older_metrics_file(tmp_path):
    with tarfile.open(Path(__file__).parent / "golden/v1.tar.xz") as archive:
        (member,) = (m for m in archive if m.name.removeprefix("./") == "run/metrics.json")
        metrics = json.load(archive.extractfile(member))
    assert get_primary_metrics(metrics) == ["test/psnr", "test/ssim", "test/mae"]
    header, *rows = parse_table(render_run_report(tmp_path, metrics), "Scores")
    assert header[2:] == ["PSNR (dB)", "SSIM", f"MAE ({metrics['test/mae_unit']})"]
    assert [row[1:3] for row in rows] == [
        ["the model", f"{metrics['test/psnr']:.2f}"],
        ["the grey baseline", f"{metrics['test/baseline/grey/psnr']:.2f}"],
        ["the mean baseline", f"{metrics['test/baseline/mean/psnr']:.2f}"],
    ]


def test_sweep_report_uses_the_declarations_and_includes_older_runs(tmp_path):
    plan = plan_sweep(create_plugin_config(), tmp_path, ["width=8,16,32"])
    for run, rmse in zip(plan.runs, (0.5, 0.25, 0.625), strict=True):
        metrics = create_depth_metrics(rmse)
        width = run.settings["width"]
        if width == 32:
            del metrics["evaluator"]
        write_finished_run(
            plan.directory / run.name, run.settings, metrics, create_sample_grid(0, width)
        )
    write_results(plan)
    page = (tmp_path / "report.html").read_text()
    assert parse_table(page, "test/rmse")[1:] == [
        ["width=8", "1", "0.500", "", "", ""],
        ["width=16", "1", "0.250", "", "-0.250", "width=8"],
        ["width=32", "1", "0.625", "", "+0.125", "width=8"],
    ]
    assert "Unit: m." in page and "test/ssim" not in page
    assert list_captions(page) == [
        "input",
        "width=8-seed0: predicted",
        "width=16-seed0: predicted",
        "width=32-seed0",
    ]
    expected_columns = {"run", "status", "seed", "width", *create_depth_metrics()} - {"evaluator"}
    assert read_results_csv(tmp_path)[0].keys() == expected_columns


def test_setting_added_by_a_release_changes_no_existing_sweep(tmp_path):
    older_config = create_plugin_config()
    config = create_plugin_config()
    config.loss = {"gan_mode": "lsgan"}
    assert plan_sweep(config, None, []).directory == plan_sweep(older_config, None, []).directory
    for run_config, seed in ((config, 0), (older_config, 1)):
        plan = plan_sweep(run_config, tmp_path, [f"seed={seed}"])
        (run,) = plan.runs
        write_finished_run(plan.directory / run.name, run.settings, create_depth_metrics())
    write_results(plan)
    rows = read_results_csv(tmp_path)
    assert len(rows) == 2 and "loss.gan_mode" not in rows[0]


def test_dry_run_times_each_value_of_a_method_specific_setting(faces, tmp_path, monkeypatch):
    measured_widths = []

    def request_job(worker, job, settings=None):
        if job == "devices":
            return {"platform": "cpu", "device_count": 1, "chip_count": 1}
        measured_widths.append(settings["width"])
        return {"step_seconds": settings["width"] / 10, "disk_bytes": 0}

    monkeypatch.setattr(Worker, "request_job", request_job)
    axes = ["width=8,16", "seed=0,1"]
    rows = thermojax.estimate_sweep(create_plugin_config(str(faces)), tmp_path, axes)
    assert measured_widths == [8, 16]
    assert [row["minutes"] for row in rows] == [8, 8, 16, 16]
