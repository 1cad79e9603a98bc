"""No subject is in two splits, and ambiguous directory layouts are rejected."""

import json
import shutil

import numpy as np
import pytest
from flir_files import encode_fff
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tiny import create_tiny_config, run_command

import thermojax
from thermojax.data.dataset import Dataset, open_references, split_references


def write_images(root, names):
    for name in names:
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(list(str(path).encode())).integers(256, size=(32, 32))
        Image.fromarray(pixels.astype(np.uint8)).save(path)
    return str(root)


def list_subjects(references, *splits):
    return {
        subject
        for reference in references
        if reference.split in splits
        for subject in reference.item.subjects
    }


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    names = [f"thermal/day{day}/s{person}/0.png" for day in range(4) for person in range(8)]
    return write_images(tmp_path_factory.mktemp("days"), names)


def test_nested_directories_require_subject_level(days):
    outcome = run_command("data", "check", days)
    assert outcome.code == 2 and "subject_level=2 if it is s0" in outcome.log
    with pytest.raises(thermojax.UserError, match="either could be the person"):
        Dataset.open(days)
    references = Dataset.open(f"{days}:subject_level=2").references
    assert len(list_subjects(references, "train", "val", "test")) == 8
    assert not list_subjects(references, "test") & list_subjects(references, "train", "val")


def test_split_by_session_keeps_each_session_in_one_split(days):
    references = Dataset.open(
        f"{days}:subject_level=2:session_level=1", split_by="session"
    ).references
    assignments = {(reference.read().session, reference.split) for reference in references}
    assert len(assignments) == 4 and {split for _, split in assignments} == {"train", "val", "test"}
    with pytest.raises(thermojax.UserError, match="session column"):
        Dataset.open(f"{days}:subject_level=2", split_by="session")


def test_subject_can_be_named_like_a_split(tmp_path):
    source = write_images(tmp_path, ["train/thermal/Val/0.png", "test/thermal/ann/0.png"])
    references = open_references(source)
    assert (list_subjects(references, "train"), list_subjects(references, "test")) == (
        {"val"},
        {"ann"},
    )


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    names = [f"thermal/s{person}/0.png" for person in range(24)]
    return [write_images(tmp_path_factory.mktemp("visit"), names) for _ in range(2)]


@given(st.lists(st.sets(st.integers(0, 23), min_size=6), min_size=2, max_size=2))
def test_equal_names_in_two_sources_are_in_one_split(visits, people):
    sources = [
        [reference for reference in open_references(",".join(visits)) if reference.source in path]
        for path in visits
    ]
    references = [
        source[index] for source, indices in zip(sources, people, strict=True) for index in indices
    ]
    references = split_references(references, "subject", set(), ("subjects",))
    parts = [list_subjects(references, split) for split in ("train", "val", "test")]
    assert all(parts) and sum(map(len, parts)) == len(set().union(*parts))


def test_declared_split_extends_to_the_same_person_in_another_source(visits, tmp_path):
    declared = write_images(tmp_path, [f"test/thermal/s{n}/0.png" for n in range(9)])
    references = Dataset.open(f"{visits[0]},{declared}").references
    assert list_subjects(references, "test").isdisjoint(list_subjects(references, "train", "val"))


def test_eval_excludes_training_subjects_from_other_data(run, faces, tmp_path):
    thermojax.write_phantom(tmp_path / "other", people=10, images=2, size=32)
    metrics = thermojax.evaluate(run, str(tmp_path / "other"))
    training_subjects = list_subjects(Dataset.open(str(faces)).references, "train", "val")
    assert metrics["test/left_out"] == 2 * len(training_subjects) > 0
    assert thermojax.evaluate(run, f"{tmp_path}/other:population=b")["test/left_out"] == 0


def test_existing_run_keeps_its_recorded_split(faces, tmp_path, monkeypatch):
    from thermojax.pipelines.runs import train

    thermojax.write_phantom(tmp_path / "few", people=4, images=2, size=32)
    source = f"{faces},{tmp_path}/few"
    assert Dataset.open(source, version=1).compute_digest() != Dataset.open(source).compute_digest()
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(
            train, "_open_recorded_dataset", lambda *_: (Dataset.open(source, version=1), 1)
        )
        first = thermojax.train(create_tiny_config(source, train__steps=4))
    for path in tmp_path.glob("runs/*/**/[rm]*[nl].json"):  # As release 0.2.0 wrote them.
        content = json.loads(path.read_text())
        keys = content.keys() - {"split_version", "seen_keys"}
        path.write_text(json.dumps({key: content[key] for key in keys}))
    assert thermojax.evaluate(first["workdir"])["test/psnr"] == pytest.approx(first["test/psnr"])
    extended = thermojax.train(create_tiny_config(source, train__steps=8))
    assert (extended["workdir"], extended["test/images"]) == (
        first["workdir"],
        first["test/images"],
    )
    assert "recorded split" in extended["notes"]


def test_sequence_without_subjects_stays_in_one_split(tmp_path):
    frames = np.random.default_rng(0).uniform(20, 30, (4, 10, 8, 8))
    for index, clip in enumerate(frames):
        (tmp_path / f"{index}.seq").write_bytes(b"".join(map(encode_fff, clip)))
    references = Dataset.open(str(tmp_path)).references
    assert (
        len({(reference.item.name.partition("/")[0], reference.split) for reference in references})
        == 4
    )


@pytest.mark.realdata
def test_an_existing_run_reads_its_flir_images_as_it_trained_on_them(real, tmp_path):
    shutil.copy(real / "cameras/flir_e60_room.jpg", tmp_path)
    (earlier,), (current,) = (open_references(str(tmp_path), version=version) for version in (1, 2))
    assert earlier.item.pixels == "7ee3d6829eb8d3cc"  # From release 0.2.0.
    assert current.item.high == pytest.approx(34.440, abs=0.001)
