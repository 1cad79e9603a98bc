import json
import resource
import shutil
import signal

import numpy as np
import pytest
import tifffile
from PIL import Image
from tiny import (
    create_tiny_config,
    list_saved_steps,
    list_tiny_flags,
    read_weights,
    run_command,
    spawn_command,
    wait_for_outcome,
    wait_until,
)

import thermojax
from thermojax import storage
from thermojax.data.dataset import Dataset
from thermojax.data.sampling.rendering import render_examples
from thermojax.data.sampling.samplers import Pairs
from thermojax.models.weights.store import load_model
from thermojax.simulation.canvas import SENSORS
from thermojax.simulation.portraits import render_portrait
from thermojax.training.writers import read_curves


def read_scores(run):
    metrics = json.loads((run / "metrics.json").read_text())
    return {key: value for key, value in metrics.items() if key.startswith(("test/", "val/"))}


def test_run_directory_has_curves_metrics_checkpoints_and_report(run):
    curves = read_curves(storage.resolve_path(run))
    assert list(curves["val/psnr"]) == [4, 8, 10] and len(curves["train/g_l1"]) == 10
    assert read_scores(run)["test/mae_unit"] == "kelvin" and list_saved_steps(run)[-1] == 10
    page = (run / "report.html").read_text()
    assert page.count("data:image/png") == 3 and "only simulated data" in page
    assert load_model(run).step == max(curves["val/psnr"], key=curves["val/psnr"].get)


def test_translator_beats_its_baselines_after_400_steps(tmp_path):
    thermojax.write_phantom(tmp_path / "data", people=40, images=4, size=32)
    changes = {"model__width": 12, "model__dropout": 0, "train__validate_every": 200}
    metrics = thermojax.train(
        create_tiny_config(tmp_path / "data", train__steps=400, **changes), tmp_path / "run"
    )
    baseline = max(metrics[f"test/baseline/{name}/psnr"] for name in ("grey", "mean"))
    assert metrics["test/psnr"] > baseline + 2


def test_sensor_label_selects_the_sensor_response(tmp_path):
    thermojax.write_phantom(tmp_path / "data", people=40, images=4, size=32)
    config = create_tiny_config(
        tmp_path / "data", "favtgan:best", model__width=12, model__dropout=0
    )
    config.update_from_flattened_dict({"loss.vgg_weight": 0.0, "data.crop_margin": 0})
    config.train.update(steps=600, validate_every=200)
    thermojax.train(config, tmp_path / "run")
    translator = thermojax.load_translator(tmp_path / "run")
    is_correct = []
    for person in range(40):
        ground_truths = [render_portrait(7, person, person, 32, sensor) for sensor in SENSORS]
        for sensor_index, ground_truth in enumerate(ground_truths):
            generated = translator(ground_truth.visible, ground_truth.sensor).values
            is_correct.append(
                np.argmin([np.abs(generated - t.thermal.values).mean() for t in ground_truths])
                == sensor_index
            )
    assert np.mean(is_correct) >= 0.95


def test_extended_run_matches_an_uninterrupted_run_if_the_data_moves(
    run, faces, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    first = thermojax.train(create_tiny_config(faces, train__steps=6))
    shutil.copytree(faces, "moved/faces")
    second = thermojax.train(create_tiny_config("moved/faces"))
    assert first["workdir"] == second["workdir"] and second["train/steps"] == 10
    (directory,) = tmp_path.glob("runs/favtgan-*")
    assert read_weights(directory) == read_weights(run) and read_scores(directory) == read_scores(
        run
    )
    assert thermojax.train(create_tiny_config("moved/faces")) == second


def test_config_json_reproduces_a_run(run, tmp_path):
    assert run_command(f"--config={run}/config.json", f"--workdir={tmp_path}").code == 0
    assert read_weights(tmp_path) == read_weights(run)


def test_training_resumes_exactly_after_kills_and_signals(faces, tmp_path):
    overrides = {"train__steps": 400, "train__validate_every": 50}
    thermojax.train(create_tiny_config(faces, **overrides), tmp_path / "uninterrupted")
    directory = tmp_path / "resumed"
    flags = list_tiny_flags(faces, directory, **overrides)

    process = spawn_command(*flags)
    wait_until(
        lambda: list_saved_steps(directory) and list(directory.glob("checkpoints/*tmp*")), process
    )
    process.kill()
    assert wait_for_outcome(process).code == -9
    for number in (signal.SIGTERM, signal.SIGINT):
        before = list_saved_steps(directory)[-1]
        process = spawn_command(*flags)
        wait_until(lambda before=before: max(list_saved_steps(directory)) > before, process)
        process.send_signal(number)
        outcome = wait_for_outcome(process)
        assert outcome.code == 128 + number
        assert f"saved at step {list_saved_steps(directory)[-1]}" in outcome.log
    outcome = wait_for_outcome(spawn_command(*flags))
    assert (
        outcome.code == 0 and outcome.log.startswith("Run directory") and "Resuming" in outcome.log
    )
    assert not any(word in outcome.log.lower() for word in ("tensorflow", "warning", "xla"))
    assert read_weights(directory) == read_weights(tmp_path / "uninterrupted")
    assert (
        read_scores(directory) == read_scores(tmp_path / "uninterrupted")
        and len(list_saved_steps(directory)) <= 2
    )


def test_another_run_in_the_directory_is_rejected(run, faces):
    outcome = run_command(*list_tiny_flags(f"{faces}:cap=9", run, seed=1))
    assert outcome.code == 2 and "seed: 0 there, 1 now" in outcome.log and "the data" in outcome.log
    with storage.lock_directory(storage.resolve_path(run)):
        assert "Another process" in run_command(*list_tiny_flags(faces, run)).log


def test_training_stops_at_epoch_and_minute_limits(faces, tmp_path):
    config = create_tiny_config(faces)
    config.train.update(steps=None, epochs=2)
    source = Dataset.open(str(faces))
    assert thermojax.train(config, tmp_path)["train/steps"] == -(
        -2 * len(source.select_split("train")) // 4
    )
    config.train.update(epochs=None, max_minutes=0.01)
    assert thermojax.train(config, tmp_path)["train/minutes"] >= 0.01


def test_non_finite_loss_stops_and_keeps_the_last_checkpoint(faces, tmp_path, monkeypatch):
    draw_original = Pairs.draw

    def draw_with_nan(self, *arguments):
        """Returns a function of the position, as a user's sampler does."""
        rows = render_examples(draw_original(self, *arguments), range(64))
        rows["thermal"] = rows["thermal"] * np.where(np.arange(64) == 22, np.nan, 1)[
            :, None, None, None
        ].astype("f")
        return lambda position: {name: array[position % 64] for name, array in rows.items()}

    monkeypatch.setattr(Pairs, "draw", draw_with_nan)
    outcome = run_command(*list_tiny_flags(faces, tmp_path))
    assert outcome.code == 2 and "At step 6" in outcome.log and "g_l1" in outcome.log
    assert list_saved_steps(tmp_path) == [4] and not (tmp_path / "model").exists()


def test_failed_write_is_an_error(faces, tmp_path):
    """RLIMIT_FSIZE simulates a full disk."""
    process = spawn_command(*list_tiny_flags(faces, tmp_path))
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    outcome = wait_for_outcome(process)
    assert outcome.code == 2 and "Cannot" in outcome.log and "Traceback" not in outcome.log
    assert not outcome.results and not (tmp_path / "metrics.json").exists()


def test_fine_tuning_inherits_weights_and_training_records(run, faces, tmp_path):
    thermojax.write_phantom(tmp_path / "new", people=4, images=1, size=64, seed=1)
    config = create_tiny_config(
        tmp_path / "new", init_from=run, train__learning_rate=0, train__steps=1
    )
    thermojax.train(config, tmp_path / "tuned")
    parent = load_model(run)
    child = load_model(tmp_path / "tuned")
    np.testing.assert_allclose(
        child.weights["up1"]["kernel"], parent.weights["up1"]["kernel"], 1e-5
    )
    assert set(parent.seen) < set(child.seen)
    outcome = run_command(*list_tiny_flags(faces, tmp_path / "wide", init_from=run, model__width=8))
    assert "another architecture" in outcome.log


def test_report_subjects_limits_the_faces(faces, tmp_path):
    thermojax.train(create_tiny_config(faces, train__steps=4, report__subjects="none"), tmp_path)
    assert "image/png" not in (tmp_path / "report.html").read_text()
    assert not any(b"PNG" in file.read_bytes() for file in tmp_path.glob("events.*"))


def test_eval_reproduces_test_metrics_and_excludes_training_records(run, faces):
    expected = {key: value for key, value in read_scores(run).items() if key.startswith("test/")}
    on_test_split = thermojax.evaluate(run)
    on_all_data = thermojax.evaluate(run / "model", str(faces))
    assert {key: on_test_split[key] for key in expected} == expected
    assert (
        on_all_data["test/psnr"] == on_test_split["test/psnr"]
        and "Left out" in on_all_data["notes"]
    )
    assert on_all_data["test/left_out"] + on_all_data["test/images"] == 30
    outcome = run_command("eval", run, f"--data={faces}:unit=display")
    assert outcome.code == 2 and "trained on °C" in outcome.log


@pytest.mark.realdata
def test_roadscene_baselines_match_reference_values(real, tmp_path):
    config = create_tiny_config(
        real / "roadscene", data__size=256, train__steps=1, train__batch_size=1
    )
    metrics = thermojax.train(config, tmp_path)
    actual = [metrics[f"test/baseline/{n}/{m}"] for m in ("psnr", "ssim") for n in ("grey", "mean")]
    assert actual[:2] == pytest.approx([10.46, 14.93], abs=0.01)
    assert actual[2:] == pytest.approx([0.306, 0.401], abs=0.003)
    assert "split by image" in metrics["notes"] and not metrics["simulated"]


def test_translate_keeps_sizes_and_is_deterministic(run, faces, tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    sizes = {"a.png": (160, 120), "deep/b.JPG": (37, 91), "c.bmp": (1, 1)}
    for name, size in sizes.items():
        Image.open(faces / "visible/p0000_00.png").resize(size).save(tmp_path / "in" / name)
    (tmp_path / "in/bad.png").write_text("not an image")
    outcome = run_command("translate", run, tmp_path / "in", f"--out={tmp_path}/all")
    assert outcome.code == 1 and "bad.png" in outcome.log and len(outcome.results) == 4
    for name, size in sizes.items():
        thermal = thermojax.read_thermal((tmp_path / "all" / name).with_suffix(".tiff"))
        assert (thermal.values.shape, thermal.unit, thermal.generated) == (
            size[::-1],
            "celsius",
            True,
        )
    thermojax.translate(run / "model", [tmp_path / "in/a.png"], tmp_path / "one")
    thermojax.translate(run, [tmp_path / "in/a.png"], tmp_path / "soft", sensor="Soft")
    batched, single, soft = (
        tifffile.imread(tmp_path / f"{out}/a.tiff") for out in ("all", "one", "soft")
    )
    assert (single == batched).all() and (single != soft).any()


def test_translate_never_overwrites_a_measurement(run, faces):
    measured = (faces / "thermal/p0000_00.tiff").read_bytes()
    outcome = run_command(
        "translate", run, faces / "visible/p0000_00.png", f"--out={faces}/thermal"
    )
    assert outcome.code == 1 and (faces / "thermal/p0000_00.tiff").read_bytes() == measured
    collision = run_command(
        "translate", run, faces / "visible", faces / "thermal", f"--out={faces}/x"
    )
    assert collision.code == 2 and "one file" in collision.log


def test_damaged_and_newer_models_are_rejected(run, tmp_path):
    shutil.copytree(run / "model", tmp_path / "model")
    (tmp_path / "model/weights.safetensors").write_bytes(read_weights(run)[:999])
    assert "damaged" in run_command("eval", tmp_path).log
    (tmp_path / "model/model.json").write_text('{"format_version": 99}')
    assert "format version 99" in run_command("eval", tmp_path).log
