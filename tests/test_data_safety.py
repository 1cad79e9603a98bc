"""User files are not overwritten, and cached faces are current, private and deletable."""

import csv
import os
import shutil
import stat

import numpy as np
import pytest
import tifffile
from tiny import create_tiny_config, list_tiny_flags, run_command

import thermojax
from thermojax.data.dataset import Dataset, open_references
from thermojax.runtime.videos import open_mp4_writer
from thermojax.storage import resolve_path


@pytest.mark.parametrize("name", ["config.json", "metrics.json", "report.html", "samples.png"])
def test_training_overwrites_no_user_file(faces, tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    outcome = run_command(*list_tiny_flags(faces, tmp_path))
    assert outcome.code == 2 and name in outcome.log
    assert (tmp_path / name).read_text() == '{"mine": 1}'


def test_sweep_overwrites_no_user_file(faces, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(thermojax.UserError, match=r"results\.csv"):
        thermojax.sweep(create_tiny_config(faces), tmp_path)


def test_sample_grid_and_array_overwrite_only_earlier_outputs(faces, tmp_path):
    photograph = shutil.copy(faces / "visible/p0000_00.png", tmp_path)
    np.save(tmp_path / "mine.npy", np.zeros(3))
    first = faces / "thermal/p0000_00.tiff"
    second = faces / "thermal/p0000_01.tiff"
    assert run_command("data", "check", faces, f"--sheet={photograph}").code == 2
    assert run_command("read", first, f"--out={tmp_path}/mine.npy").code == 2
    for _ in range(2):
        assert run_command("data", "check", faces, f"--sheet={tmp_path}/sheet.png").code == 0
        assert run_command("read", first, f"--out={tmp_path}/a.npy").code == 0
    assert run_command("read", second, f"--out={tmp_path}/a.npy").code == 2
    assert np.array_equal(np.load(tmp_path / "a.npy"), thermojax.read_thermal(first).values)
    assert thermojax.read_thermal(tmp_path / "a.npy").simulated


@pytest.mark.parametrize("suffix", [".png", ".mp4"])
def test_translate_overwrites_only_the_output_of_the_same_input(run, faces, tmp_path, suffix):
    inputs = [tmp_path / name / f"photo{suffix}" for name in "ab"]
    for path, photograph in zip(inputs, sorted(faces.glob("visible/*")), strict=False):
        path.parent.mkdir()
        if suffix == ".png":
            shutil.copy(photograph, path)
        else:
            with open_mp4_writer(resolve_path(path), 10) as write:
                write(thermojax.read_picture(photograph))
    (result,) = thermojax.translate(run, inputs[:1], tmp_path / "out")
    content = resolve_path(result["output"]).read_bytes()
    assert "another input" in thermojax.translate(run, inputs[1:], tmp_path / "out")[0]["error"]
    assert resolve_path(result["output"]).read_bytes() == content
    assert thermojax.translate(run, inputs[:1], tmp_path / "out") == [result]


def test_run_images_are_private_and_can_be_removed(run, faces, tmp_path):
    from thermojax.training.writers import read_curves

    def count_images(directory):
        return sum(path.read_bytes().count(b"IHDR") for path in directory.glob("events*"))

    for path in (
        run,
        run / "samples.png",
        run / "report.html",
        run / "model",
        *run.glob("events*"),
    ):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path
    directory = shutil.copytree(run, tmp_path / "run")
    assert count_images(directory) > 0
    thermojax.train(create_tiny_config(faces, report__subjects="none"), directory)
    assert count_images(directory) == 0 and not (directory / "samples.png").exists()
    assert (
        read_curves(resolve_path(directory))["train/g_l1"]
        == read_curves(resolve_path(run))["train/g_l1"]
    )


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Two files of one size and mtime, as unzip leaves them, with a separate cache."""
    monkeypatch.setenv("THERMOJAX_CACHE", str(tmp_path / "cache"))
    for name, celsius in (("ann", 30), ("bob", 36)):
        path = tmp_path / "source/thermal" / name / "1.tiff"
        path.parent.mkdir(parents=True)
        tifffile.imwrite(path, np.full((32, 32), celsius, np.float32))
        os.utime(path, (1.7e9, 1.7e9))
    return tmp_path / "source"


def test_swapped_or_rewritten_files_are_packaged_again(source):
    def list_temperatures():
        return [reference.read().thermal.values.max() for reference in open_references(str(source))]

    assert list_temperatures() == [30, 36]
    for old, new in (("ann", "x"), ("bob", "ann"), ("x", "bob")):
        (source / "thermal" / old).rename(source / "thermal" / new)
    assert list_temperatures() == [36, 30]
    tifffile.imwrite(source / "thermal/ann/1.tiff", np.full((32, 32), 33, np.float32))
    os.utime(source / "thermal/ann/1.tiff", (1.7e9, 1.7e9))
    assert list_temperatures() == [33, 30]


def test_forget_finds_every_copy_of_a_directory(source, tmp_path):
    def count_copies():
        return len(list(tmp_path.glob("cache/data/*/*/*/records")))

    (source / "labels.tsv").write_text("thermal\nthermal/ann/1.tiff\n")
    (tmp_path / "outside.csv").write_text("thermal\nsource/thermal/bob/1.tiff\n")
    thermojax.write_phantom(tmp_path / "other", people=1, images=1, size=32)
    thermojax.prepare_source(
        f"{source},{source}/labels.tsv,{tmp_path}/outside.csv,{tmp_path}/other"
    )
    source.rename(tmp_path / "renamed")
    assert thermojax.forget_source(f"{tmp_path}/renamed")[0]["deleted"] and count_copies() == 1
    (listed,) = run_command("data", "list").results
    assert listed["source"] == f"{tmp_path}/other" and listed["megabytes"] > 0
    assert run_command("data", "forget").code == 2 and count_copies() == 1
    assert len(run_command("data", "forget", "--all").results) == 1 and count_copies() == 0


def test_repeated_sweep_keeps_earlier_runs_and_states_their_lengths(run, faces, tmp_path):
    for name in ("favtgan-seed0", "variant=no_noise-seed0"):
        shutil.copytree(run, tmp_path / name)
    thermojax.sweep(
        create_tiny_config(faces, train__steps=12), tmp_path, ["seed=0,1"], only=["seed=0"]
    )
    with open(tmp_path / "results.csv") as file:
        rows = {row["run"]: row["train.steps"] for row in csv.DictReader(file)}
    assert rows == {"favtgan-seed0": "12", "favtgan-seed1": "", "variant=no_noise-seed0": "10"}
    report = (tmp_path / "report.html").read_text()
    assert "different lengths" in report and "variant=no_noise (10 steps)" in report


def test_dead_pixel_does_not_widen_the_training_range(tmp_path):
    for index in range(3):
        celsius = np.tile(np.linspace(20 + index, 36, 32, dtype=np.float32), (32, 1))
        celsius[5, 5] = -90
        tifffile.imwrite(tmp_path / f"{index}.tiff", celsius)
    dataset = Dataset.open(str(tmp_path))
    assert 20 <= dataset.compute_encoding().low <= 21
    assert min(reference.read().thermal.values.min() for reference in dataset.references) == 20
