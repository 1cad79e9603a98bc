import collections
import shutil
import stat

import numpy as np
import pytest
from flir_files import encode_fff, encode_radiometric_jpeg
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tiny import run_command, spawn_command, wait_for_outcome, wait_until

import thermojax
from thermojax import UserError, read_picture, read_thermal
from thermojax.data import splits
from thermojax.data.dataset import Dataset, open_references
from thermojax.data.examples import Examples
from thermojax.data.sampling.rendering import render_examples
from thermojax.data.sampling.samplers import Pairs
from thermojax.data.sources.entries import RecordMetadata
from thermojax.imaging.formats.thermal_files import write_thermal
from thermojax.imaging.thermal import Thermal
from thermojax.storage import resolve_path


def write_pairs(root, names, dtype=np.uint8):
    """Writes random pairs. In `names`, `{}` represents the view's directory."""
    random = np.random.default_rng(len(str(root)))
    for name in names:
        gray = random.integers(256, size=(32, 32))
        for view, pixels in (
            ("visible", np.dstack([gray] * 3).astype("u1")),
            ("thermal", gray.astype(dtype)),
        ):
            (root / name.format(view)).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / name.format(view))
    return str(root)


def list_numbered_names(count):
    return [f"{{}}/{n}.png" for n in range(count)]


def test_directories_define_splits_and_subjects_and_system_files_are_ignored(tmp_path, caplog):
    names = [
        "Train/{}/Zoë/a b.PNG",
        "Train/{}/bo/a b.png",
        "{}/test/cy/a.bmp",
        "Train/{}/bo/lone.png",
    ]
    write_pairs(tmp_path, names)
    (tmp_path / "Train/thermal/bo/lone.png").unlink()
    for ignored_name in ("._a.png", ".DS_Store", "Thumbs.db"):
        (tmp_path / "Train/visible" / ignored_name).write_text("x")
    references = open_references(str(tmp_path), required_fields=Pairs.required_fields)
    actual = {(reference.split, *reference.item.subjects) for reference in references}
    assert actual == {("train", "zoë"), ("train", "bo"), ("test", "cy")}
    assert "train/bo/lone has no thermal image" in caplog.text


def test_side_by_side_radiometric_and_video_files_are_sources(tmp_path):
    gray = np.tile(np.arange(64, dtype=np.uint8), (48, 1))
    photo = np.dstack([gray, 255 - gray, gray])
    for directory in ("halves", "flir"):
        (tmp_path / directory).mkdir()
    Image.fromarray(np.hstack([photo, np.dstack([gray] * 3)])).save(tmp_path / "halves/a.png")
    record = open_references(f"{tmp_path}/halves")[0].read()
    assert (record.visible == photo).all() and (record.thermal.values == gray).all()
    Image.fromarray(gray).save(tmp_path / "halves/b.png")
    with pytest.raises(UserError, match="not two images side by side"):
        open_references(f"{tmp_path}/halves")

    (tmp_path / "flir/a.jpg").write_bytes(
        encode_radiometric_jpeg(encode_fff(gray + 0.0, photo=photo))
    )
    (tmp_path / "flir/b.seq").write_bytes(encode_fff(gray + 1.0) + encode_fff(gray + 2.0))
    metadata = [reference.item for reference in open_references(f"{tmp_path}/flir")]
    assert [(i.paired, round(i.low)) for i in metadata] == [(True, 0), (False, 1), (False, 2)]


def test_every_unreadable_file_is_listed_and_nothing_is_cached(tmp_path):
    write_pairs(tmp_path, list_numbered_names(6))
    truncated_names = ["visible/1.png", "thermal/1.png", "thermal/5.png"]
    for name in truncated_names:
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:200])
    outcome = run_command("data", "prepare", tmp_path)
    assert outcome.code == 2 and all(name in outcome.log for name in truncated_names)
    assert run_command("data", "forget", tmp_path).results[0]["deleted"] is False


def test_cached_copy_is_private_reused_invalidated_and_deleted(tmp_path, cache):
    write_pairs(tmp_path, list_numbered_names(3))

    def prepare_cache():
        return resolve_path(run_command("data", "prepare", tmp_path).results[0]["folder"])

    first = prepare_cache()
    assert stat.S_IMODE((cache / "data").stat().st_mode) == 0o700
    (first / "sentinel").touch()
    assert (prepare_cache() / "sentinel").exists()
    Image.new("L", (32, 32), 7).save(tmp_path / "thermal/0.png")
    second = prepare_cache()
    assert not first.exists() and open_references(str(tmp_path))[0].read().thermal.values.max() == 7
    shutil.rmtree(tmp_path)
    assert run_command("data", "forget", tmp_path).results[0]["deleted"] and not second.exists()


def test_incomplete_preparation_is_discarded_after_a_kill(tmp_path):
    write_pairs(tmp_path / "pairs", list_numbered_names(600))
    arguments = "data", "prepare", tmp_path / "pairs"
    process = spawn_command(*arguments, THERMOJAX_CACHE=str(tmp_path / "cache"))
    wait_until(lambda: list(tmp_path.glob("cache/data/*/*/*/records/incomplete*")), process)
    process.kill()
    assert wait_for_outcome(process).code == -9
    outcome = wait_for_outcome(spawn_command(*arguments, THERMOJAX_CACHE=str(tmp_path / "cache")))
    assert outcome.results[0]["records"] == 600 and not list(tmp_path.rglob("incomplete*"))


@pytest.mark.parametrize(
    ("unit", "ramp", "step"),
    [("counts", np.arange(65536), 0), ("celsius", np.linspace(-20, 120, 65536), 2e-5)],
)
def test_values_round_trip_through_packaging_encoding_and_writing(tmp_path, unit, ramp, step):
    ramp = ramp.reshape(256, 256).astype(np.float32)
    write_pairs(tmp_path, list_numbered_names(3))
    for n in range(3):
        (tmp_path / f"thermal/{n}.png").unlink()
        write_thermal(resolve_path(tmp_path / f"thermal/{n}"), Thermal(ramp, unit))
    dataset = Dataset.open(str(tmp_path))
    encoding = dataset.compute_encoding()
    encoded = Examples(dataset.references, 256, encoding, [])[0]["thermal"][..., 0]
    assert encoded.min() == pytest.approx(-1) and encoded.max() == pytest.approx(1)
    restored = read_thermal(
        write_thermal(resolve_path(tmp_path / "out"), Thermal(encoding.decode(encoded), unit))
    )
    assert restored.unit == unit and np.abs(restored.values - ramp).max() <= step


def test_units_mix_only_on_request(tmp_path, faces):
    display = write_pairs(tmp_path / "a,b", list_numbered_names(5))
    with pytest.raises(UserError, match="faces holds °C but a,b holds display"):
        Dataset.open(f"{faces},{display}").compute_encoding()
    mixed = Dataset.open(f"{faces}:unit=display,{display}")
    assert (mixed.compute_encoding().unit, mixed.sensors) == ("display", ["sharp", "soft", "a,b"])
    write_pairs(tmp_path / "a,b", ["{}/deep.png"], np.uint16)
    with pytest.raises(UserError, match=r"deep\.png holds raw counts"):
        Dataset.open(display)


def create_metadata(subjects):
    return [
        RecordMetadata(f"{n}", "", (s,), "", f"pixels{n}", "", 0, None)
        for n, s in enumerate(subjects)
    ]


@given(st.lists(st.integers(0, 40).map(str), min_size=3).filter(lambda s: len(set(s)) > 2))
def test_assigned_splits_are_subject_disjoint_and_nonempty(subjects):
    assignments = splits.assign_splits(create_metadata(subjects), "source")
    assert set(assignments) == {"train", "val", "test"}
    assert not splits.list_keys_in_several_splits(zip(subjects, assignments, strict=True))
    assert splits.assign_splits(create_metadata(subjects[::-1]), "source") == assignments[::-1]


def test_adding_subjects_keeps_existing_split_assignments():
    people = [str(n) for n in range(120)]
    assert splits.assign_splits(create_metadata(people), "")[:80] == splits.assign_splits(
        create_metadata(people[:80]), ""
    )


def test_split_leakage_is_rejected_and_test_subjects_and_cap_apply(tmp_path, faces):
    names = [f"train/{{}}/{person}/1.png" for person in "abc"] + ["test/{}/a/2.png"]
    source = write_pairs(tmp_path, names)
    with pytest.raises(UserError, match=r"a \((train|val) and test\)"):
        Dataset.open(source)
    assert len(Dataset.open(source, split_by="frame").select_split("test")) == 1
    assert {
        reference.item.subjects
        for reference in Dataset.open(source, test_subjects="B").select_split("test")
    } == {("b",)}
    with pytest.raises(UserError, match="names z"):
        Dataset.open(source, test_subjects="z")
    capped = Dataset.open(f"{faces}:cap=5")
    uncapped = Dataset.open(str(faces))
    assert len(capped.select_split("train")) == 5 and len(capped.select_split("test")) == len(
        uncapped.select_split("test")
    )


def test_sampler_weights_records_and_transforms_both_views_equally(tmp_path):
    dataset = Dataset.open(write_pairs(tmp_path, list_numbered_names(3)))
    examples = Examples(dataset.references, 32, dataset.compute_encoding(), [])
    batch = render_examples(Pairs(16, margin=16).draw(examples, [1, 1, 1], 0), range(8))
    half_level = 1 / 65535
    np.testing.assert_allclose(batch["visible"][..., :1], batch["thermal"], atol=2 * half_level)
    thermal_batch = render_examples(Pairs(32).draw(examples, [1, 3, 2], 0), range(60))["thermal"]
    assert sorted(
        collections.Counter(round(float(x.sum(dtype=float)), 3) for x in thermal_batch).values()
    ) == [10, 20, 30]
    assert len({x.tobytes() for x in thermal_batch}) == 6


def test_data_check_reports_each_problem(tmp_path):
    write_pairs(
        tmp_path / "d", [f"{s}/{{}}/ann/{n}.png" for s in ("train", "test") for n in range(3)]
    )
    root = tmp_path / "d"
    for view in ("visible", "thermal"):
        shutil.copy(root / f"train/{view}/ann/0.png", root / f"test/{view}/ann/0.png")
    (root / "train/visible/ann/1.png").unlink()
    (root / "test/thermal/ann/2.png").write_text("not an image")
    outcome = run_command("data", "check", root, f"--sheet={tmp_path}/sheet.png")
    (report,) = outcome.results
    assert outcome.code == 1 and (report["pairs"], report["thermal_sizes"]) == (4, {"32x32": 5})
    assert (
        report["unpaired"] == [f"{root}/train/thermal/ann/1.png"] and len(report["unreadable"]) == 1
    )
    assert report["subjects_across_splits"] == ["ann (train and test)"]
    assert len(report["duplicates_across_splits"]) == 1
    assert (
        report["misalignment_percent_of_width"] < 1 and read_picture(tmp_path / "sheet.png").any()
    )


def test_large_source_spills_to_disk_in_small_buckets_and_keeps_its_order(tmp_path, monkeypatch):
    from tensorflow_datasets.core import shuffle

    spills = []
    read = shuffle._Bucket.read_values
    monkeypatch.setattr(shuffle, "MAX_MEM_BUFFER_SIZE", 1)
    monkeypatch.setattr(shuffle._Bucket, "read_values", lambda b: spills.append(len(b)) or read(b))
    thermojax.write_phantom(tmp_path / "many", people=6, images=2, size=32)
    references = Dataset.open(str(tmp_path / "many")).references
    assert sum(spills) == 12 and max(spills) == 1
    assert all(
        reference.read().faces[0].subject == reference.item.subjects[0] for reference in references
    )
