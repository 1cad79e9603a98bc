"""Files that commit 8bf16f6 wrote open, resume and reproduce their outputs."""

import csv
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from golden.write_v1 import CONFIGS, PIPELINE, TRANSLATOR, list_flags

import thermojax
from thermojax import cli, storage
from thermojax.methods.contract import LabelCounts
from thermojax.methods.registry import build_method
from thermojax.pipelines.settings import flatten_settings
from thermojax.screening import wire
from thermojax.screening.server.event_log import EventLog
from thermojax.training.writers import read_curves


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch):
    """Unpacks the files into the working directory, and returns their expected outputs."""
    shutil.unpack_archive(Path(__file__).parent / "golden/v1.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text().replace("/tmp/v1", str(tmp_path)))


def list_state_shapes(name):
    """Returns the dtype and shape of each checkpoint entry of a config, by parameter path."""
    method = build_method(flatten_settings(thermojax.load_config(name)), LabelCounts())
    weights = {"mean": np.zeros((1, 8, 64), np.float32)} if name == "styleclip" else None
    state = jax.eval_shape(
        method.init_state, jax.random.key(0), method.sampler.create_zero_batch(2), weights
    )
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): f"{leaf.dtype}{list(leaf.shape)}"
        for path, leaf in jax.tree.leaves_with_path(state)
    }


def assert_same_scores(metrics, expected_metrics, prefixes=("test/",)):
    scores = {
        name: value
        for name, value in expected_metrics.items()
        if name.startswith(prefixes) and not isinstance(value, list) and "ms_per" not in name
    }
    assert len(scores) > 5
    assert {name: metrics[name] for name in scores} == pytest.approx(scores, abs=1e-3)


@pytest.mark.parametrize("model", ["run", "run/model", "translator.onnx"])
def test_translators_reproduce_their_output(expected, model):
    image = thermojax.read_picture("faces/visible/p0000_00.png")
    thermal = thermojax.load_translator(model)(image)
    assert thermal.unit == "celsius"
    np.testing.assert_allclose(thermal.values, expected["translation"], atol=0.01)


@pytest.mark.parametrize(("run", "name"), [("run", "metrics"), ("anunet", "pipeline_metrics")])
def test_runs_reproduce_their_scores(expected, run, name):
    config = json.loads(Path(run, "model/model.json").read_text())
    config["settings"]["data.source"] = str(Path("faces").resolve())
    Path(run, "model/model.json").write_text(json.dumps(config))
    assert_same_scores(thermojax.evaluate(run), expected[name])


def test_run_resumes_in_its_default_directory(expected, caplog):
    directory = Path("runs", expected["default_run_name"])
    shutil.copytree("run", directory)
    with caplog.at_level("INFO", "thermojax"):
        metrics = thermojax.train(thermojax.load_config("favtgan", [*TRANSLATOR, "train.steps=8"]))
    assert "Resuming from step 4" in caplog.text and Path(metrics["workdir"]).samefile(directory)
    assert_same_scores(metrics, expected["resumed_metrics"], ("test/", "val/", "train/steps"))
    assert list(read_curves(storage.resolve_path(directory))["train/g_l1"]) == list(range(1, 9))


def test_pipeline_resumes_with_its_fitted_stages(expected, caplog):
    config = thermojax.load_config("anunet", [*PIPELINE, "train.steps=6"])
    with caplog.at_level("INFO", "thermojax"):
        metrics = thermojax.train(config, "anunet")
    assert "Resuming from step 4" in caplog.text and "principal" not in caplog.text
    for name in ("tuning/learning_rate", "selection/cost"):
        assert metrics[name] == expected["pipeline_metrics"][name]


def test_sweep_keeps_its_finished_run_and_trains_the_other(expected):
    config = thermojax.load_config("favtgan", TRANSLATOR)
    first, _ = thermojax.sweep(config, "sweep", ["seed=1,2"])
    assert_same_scores(first, expected["sweep"][0])
    assert first["train/minutes"] == expected["sweep"][0]["train/minutes"]
    with open("sweep/results.csv") as file:
        assert [row["status"] for row in csv.DictReader(file)] == ["finished"] * 2


@pytest.mark.parametrize("model", ["facenet", "models/thermal_facenet.onnx"])
def test_gallery_identifies_and_updates(expected, model):
    probes = [result["file"] for result in expected["identities"]]
    results = thermojax.identify(model, probes, "gallery.db")
    for result, expected_result in zip(results, expected["identities"], strict=True):
        assert result["subject"] == expected_result["subject"]
        assert result["distance"] == pytest.approx(expected_result["distance"], abs=2e-3)
    assert thermojax.enroll(model, None, "gallery.db", remove=["p0000"])["people"] == 9


def test_recording_and_calibration_reproduce_their_event(expected):
    (event,) = thermojax.screen(thermojax.open_stream("recording"), "models", "rig.json")
    (expected_event,) = expected["events"]
    assert event["decision"] == expected_event["decision"] == "normal"
    for name in ("skin_celsius", "core_celsius", "distance_m"):
        assert event[name] == pytest.approx(expected_event[name], abs=0.011)


def test_event_log_lists_and_appends(expected):
    log = EventLog("events.db")
    log.append(expected["events"])
    assert log.list_events(0) == [{"id": number, **expected["events"][0]} for number in (1, 2)]


def test_frame_message_decodes():
    expected_pair = next(iter(thermojax.open_stream("recording").pairs))
    pair = wire.decode_message(Path("frame.bin").read_bytes()).decode_pair()
    assert pair.time == expected_pair.time
    np.testing.assert_allclose(pair.thermal.values, expected_pair.thermal.values, atol=0.006)


def test_checkpoints_keep_their_parameter_paths_and_shapes(expected):
    digests = {name: storage.compute_digest(list_state_shapes(name)) for name in CONFIGS}
    assert digests == expected["state_digests"]


def test_commands_keep_their_flags(expected):
    flags = list_flags(cli._parser())
    for command, expected_flags in expected["flags"].items():
        assert set(expected_flags) <= set(flags[command]), command
