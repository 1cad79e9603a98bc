"""The builders on the layouts, splits and file lists that their sources' repositories document."""

import dataclasses
import json
import logging
import types
import zlib

import numpy as np
import pytest
from PIL import Image

from thermojax.data.dataset import Dataset
from thermojax.data.sources.source import parse_sources
from thermojax.errors import UserError
from thermojax.imaging.thermal import Encoding
from thermojax.pipelines.runs.evaluate import digest_all_keys, select_unseen_records
from thermojax.pipelines.settings import flatten_settings, load_config
from thermojax.tfds_builders import speakingfaces

GROUP_SIZES = {
    "chin": 17,
    "left_eyebrow": 5,
    "right_eyebrow": 5,
    "nose_bridge": 4,
    "nose_tip": 5,
    "left_eye": 6,
    "right_eye": 6,
    **{f"lip_p{index}": 1 for index in range(1, 7)},
}
LANDMARKS = tuple((index / 2, index / 4) for index in range(54))
STEM = "111_1_2_1_120_100"
TFW_HEADER = "image,xs,ys,xe,ye,p1x,p1y,p2x,p2y,p3x,p3y,p4x,p4y,p5x,p5y"
TFW_ROW = "103_1_1_4_450_1.png,1,2,20,22,5,6,15,6,10,11,6,16,14,16"


def write_images(root, *names):
    for name in names:
        pixels = np.random.default_rng(zlib.crc32(name.encode())).integers(256, size=(24, 32))
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(root / name)


def write_lines(path, *lines, newline="\n", encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(line + newline for line in lines).encode(encoding))


def list_entries(source, root):
    return parse_sources(source)[0].create_listing(str(root)).entries


def list_thermal_splits(source, root):
    return {entry.thermal.name: entry.split for entry in list_entries(source, root)}


def create_shapes():
    points = iter(LANDMARKS)
    return [
        {"label": "face", "points": [[20, 2], [1, 22]], "shape_type": "rectangle"},
        *(
            {"label": label, "points": [next(points) for _ in range(size)]}
            for label, size in GROUP_SIZES.items()
        ),
    ]


def write_sftl_frame(root, split, stem, shapes=None, palette="gray"):
    write_images(root, f"gray/{split}/images/{stem}_1.png", f"rgb/{split}/{stem}_3.png")
    label = {"shapes": shapes or create_shapes(), "imagePath": f"{stem}_1.png"}
    write_lines(root / f"{palette}/{split}/json/{stem}_1.json", json.dumps(label))


def write_speakingfaces(root, subjects):
    for subject in subjects:
        write_images(
            root / f"sub_{subject}_io/trial_1",
            f"thr_image/{subject}_1_1_4_101_1.png",
            f"rgb_image_aligned/{subject}_1_1_4_101_3.png",
        )


@pytest.mark.parametrize(
    ("shapes", "palette"),
    [
        (create_shapes(), "gray"),
        (create_shapes(), "iron"),
        (create_shapes()[::-1], "gray"),
        ([s | {"label": s["label"].replace("_", " ")} for s in create_shapes()], "gray"),
    ],
)
def test_sftl54_reads_labelme_boxes_and_ordered_landmarks(tmp_path, shapes, palette):
    write_sftl_frame(tmp_path, "test", STEM, shapes, palette)
    (entry,) = list_entries("sftl54", tmp_path)
    (face,) = entry.labels.faces
    assert face.thermal == face.visible == ((1, 2, 20, 22), LANDMARKS)
    assert (face.subject, entry.split) == ("111", "test")


def test_sftl54_releases_have_equal_annotations(tmp_path):
    write_sftl_frame(tmp_path, "test", STEM)
    expected = list_entries("sftl54", tmp_path)
    (tmp_path / f"gray/test/json/{STEM}_1.json").unlink()
    label = {shape["label"]: np.squeeze(shape["points"]).tolist() for shape in create_shapes()}
    line = json.dumps(label | {"image": f"images/{STEM}_1.png"})
    write_lines(tmp_path / "iron/test/labels.jsonl", line, "", encoding="utf-8-sig")
    assert list_entries("sftl54", tmp_path) == expected
    write_lines(tmp_path / "iron/test/labels.jsonl", line, line[:50])
    with pytest.raises(UserError, match=r"labels\.jsonl, line 2"):
        list_entries("sftl54", tmp_path)
    write_lines(tmp_path / "iron/test/labels.jsonl")
    with pytest.raises(UserError, match=r"labels\.jsonl is empty"):
        list_entries("sftl54", tmp_path)


def test_sftl54_pairs_only_equal_stems(tmp_path):
    write_sftl_frame(tmp_path, "test", STEM)
    (tmp_path / f"rgb/test/{STEM}_3.png").rename(tmp_path / "rgb/test/111_1_2_1_120_99_3.png")
    (entry,) = list_entries("sftl54", tmp_path)
    (face,) = entry.labels.faces
    assert (entry.visible, face.visible.box, face.thermal.landmarks) == (None, None, LANDMARKS)


def test_sftl54_leaves_out_an_unannotated_image(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("thermojax"), "propagate", True)
    write_sftl_frame(tmp_path, "test", STEM)
    write_images(tmp_path, "gray/test/images/111_1_2_2_7_9_1.png")
    assert list_thermal_splits("sftl54", tmp_path) == {f"{STEM}_1.png": "test"}
    assert "111_1_2_2_7_9_1.png" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"shapes": [', "Expecting value"),
        ("{}", "'shapes' is missing"),
        ("[]", "not an SF-TL54 annotation"),
        (json.dumps({"shapes": create_shapes()[:-1]}), "found 2 and 53"),
        (json.dumps({"shapes": create_shapes()[1:]}), "found 0 and 54"),
        (json.dumps({"shapes": create_shapes()}).replace("26.5", "NaN"), "finite"),
    ],
    ids=["truncated", "no_shapes", "array", "53_landmarks", "no_box", "nan"],
)
def test_sftl54_rejects_an_invalid_labelme_file(tmp_path, content, message):
    write_sftl_frame(tmp_path, "test", STEM)
    write_lines(tmp_path / f"gray/test/json/{STEM}_1.json", content)
    with pytest.raises(UserError, match=rf"{STEM}_1\.json.*{message}"):
        list_entries("sftl54", tmp_path)


def test_speakingfaces_has_its_published_split(tmp_path):
    expected = {1: "train", 100: "train", 101: "val", 120: "val", 121: "test", 142: "test"}
    write_speakingfaces(tmp_path, expected)
    entries = list_entries("speakingfaces", tmp_path)
    assert {int(entry.labels.subjects[0]): entry.split for entry in entries} == expected


def test_mixing_speakingfaces_with_sftl54_requires_test_subjects(tmp_path):
    splits = {1: "train", 2: "train", 101: "val", 111: "test", 121: "test"}
    write_speakingfaces(tmp_path, splits)
    for subject, split in splits.items():
        write_sftl_frame(tmp_path, split, f"{subject}_1_2_1_120_100")
    with pytest.raises(UserError, match=r"speakingfaces: 111 \(val and test\)$"):
        Dataset.open("speakingfaces,sftl54", str(tmp_path))
    dataset = Dataset.open("speakingfaces,sftl54", str(tmp_path), test_subjects="111,121")
    test_subjects = [reference.item.subjects[0] for reference in dataset.select_split("test")]
    assert sorted(test_subjects) == ["111", "111", "121", "121"]


@pytest.mark.parametrize("split_version", [1, 2])
def test_evaluation_leaves_out_subjects_trained_under_another_split(
    tmp_path, monkeypatch, split_version
):
    write_speakingfaces(tmp_path, [1, 2, 101, *range(121, 143)])
    with monkeypatch.context() as patch:  # Without declared splits, subjects are hashed.
        patch.setattr(speakingfaces, "_get_published_split", lambda subject: "")
        hashed = Dataset.open("speakingfaces", str(tmp_path), version=split_version)
    trained = hashed.select_split("train", "val")
    model = types.SimpleNamespace(
        settings=flatten_settings(load_config("favtgan")),
        seen=[reference.item.pixels for reference in trained],
        seen_keys=digest_all_keys(trained) if split_version > 1 else [],
        split_version=split_version,
        encoding=Encoding("display"),
        sensors=hashed.sensors,
        classes=[],
        points=0,
        simulated=False,
    )
    sampler = types.SimpleNamespace(reads="pairs", required_fields=("visible", "thermal"))
    published = Dataset.open("speakingfaces", str(tmp_path), version=split_version)
    unseen, notes = select_unseen_records(
        model, types.SimpleNamespace(sampler=sampler), published.references
    )
    hashed_test, published_test = (
        {reference.item.name for reference in dataset.select_split("test")}
        for dataset in (hashed, published)
    )
    assert {reference.item.name for reference in unseen} == hashed_test & published_test
    assert f"Left out {len(published_test - hashed_test)} records" in notes[0]


def test_tfw_reads_each_frame_once_and_prefers_the_original(tmp_path):
    write_images(tmp_path, "val/indoor_gray/103_1_1_4_450_1.png", "train/outdoor_gray/3312.png")
    write_lines(tmp_path / "val/indoor.csv", TFW_HEADER, TFW_ROW)
    outdoor, indoor = list_entries("tfw", tmp_path)
    (face,) = indoor.labels.faces
    assert (face.subject, face.thermal.box, indoor.split) == ("103", (1, 2, 20, 22), "val")
    assert face.thermal.landmarks == ((5, 6), (15, 6), (10, 11), (6, 16), (14, 16))
    original = "val/indoor/103_1_1_4_450_1.png"
    write_images(tmp_path, original)
    first, second = list_entries("tfw", tmp_path)
    assert (first, dataclasses.replace(second, thermal=indoor.thermal)) == (outdoor, indoor)
    assert str(second.thermal) == str(tmp_path / original)


def test_tfw_reads_a_resaved_table_and_rejects_an_invalid_row(tmp_path):
    write_images(tmp_path, "val/indoor/103_1_1_4_450_1.png")
    path = tmp_path / "val/indoor.csv"
    write_lines(path, TFW_HEADER, TFW_ROW)
    expected = list_entries("tfw", tmp_path)
    rows = ["Faces", TFW_HEADER.replace(",", ";"), "", TFW_ROW.replace(",", ";") + ",0"]
    write_lines(path, *rows, newline="\r\n", encoding="utf-16")
    assert list_entries("tfw", tmp_path) == expected
    for row in (TFW_ROW[:-3], TFW_ROW.replace(",22", ",?"), TFW_ROW[:10]):
        write_lines(path, TFW_HEADER, TFW_ROW, row)
        with pytest.raises(UserError, match=r"indoor\.csv, line 3"):
            list_entries("tfw", tmp_path)


@pytest.fixture
def manual_dir(tmp_path):
    """Eurecom, ADAS and IRIS with some pairs that the favtGAN repository's lists do not name."""
    for subject, image in (("001", "01_NN"), ("003", "05_ESp"), ("003", "06_AEC")):
        stem = f"{subject}_1_{image}"
        write_images(tmp_path / subject, f"TH/TH_{stem}.tiff", f"VIS/VIS_{stem}.jpg")
    for part, frames in {
        "train": ("00050", "00051"),
        "val": ("08865", "08866", "10227"),
        "video": ("video_00050",),
    }.items():
        for frame in frames:
            write_images(
                tmp_path / part, f"RGB/FLIR_{frame}.jpg", f"thermal_8_bit/FLIR_{frame}.jpeg"
            )
    for directory, frame in (
        ("bernard/Expression/ex1", 458),
        ("bernard/Expression/ex1", 459),
        ("bernard/Illumination/2on", 458),
        ("Meng/Expression/ex2", 1203),
        ("Meng2/Expression/ex2", 1203),
    ):
        write_images(tmp_path / directory, f"L-{frame}.bmp", f"V-{frame}.bmp")
    write_lines(
        tmp_path / "dataset_proc/train_EA_files.txt",
        *("1_003_1_05_ESp.bmp", "FLIR_00050.bmp", "train_EA_files.txt"),
    )
    write_lines(
        tmp_path / "dataset_proc/test_EA_files.txt",
        *("1_001_1_01_NN.bmp", "FLIR_08865.bmp", "FLIR_10227.bmp", "test_EA_files.txt"),
    )
    for name, other_row in (("EI_s", "1_003_1_01_NN.bmp,0"), ("IO_s", "img_0.bmp,1")):
        rows = ("filename,label", other_row, "bernard-458.bmp,1", "Meng-1203.bmp,1")
        write_lines(tmp_path / f"labels/{name}.csv", *rows, newline="\r\n")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("eurecom", {"TH_003_1_05_ESp.tiff": "train", "TH_001_1_01_NN.tiff": "test"}),
        (
            "adas",
            {"FLIR_00050.jpeg": "train", "FLIR_08865.jpeg": "test", "FLIR_10227.jpeg": "test"},
        ),
        ("iris", {"L-458.bmp": "train", "L-1203.bmp": "test"}),
    ],
)
def test_favtgan_config_has_exactly_the_listed_pairs(manual_dir, name, expected):
    assert list_thermal_splits(f"{name}/favtgan", manual_dir) == expected
    assert len(list_entries(f"{name}/favtgan", manual_dir)) == len(expected)
    assert len(list_entries(name, manual_dir)) > len(expected)
    for path in [*manual_dir.glob("dataset_proc/*"), *manual_dir.glob("labels/*")]:
        path.unlink()
    assert len(list_entries(f"{name}/favtgan", manual_dir)) > len(expected)


@pytest.mark.parametrize(
    ("name", "missing_file", "message"),
    [
        ("adas", "val/RGB/FLIR_08865.jpg", "flir_08865: its visible or thermal image is missing"),
        ("eurecom", "003/TH/TH_003_1_05_ESp.tiff", "1_003_1_05_esp: its visible or thermal"),
        ("iris", "Meng/Expression/ex2/V-1203.bmp", "meng-1203: its visible or thermal"),
        ("adas", "dataset_proc/test_EA_files.txt", "also requires test_EA_files.txt"),
    ],
)
def test_favtgan_config_rejects_a_missing_file(manual_dir, name, missing_file, message):
    (manual_dir / missing_file).unlink()
    with pytest.raises(UserError, match=message):
        list_entries(f"{name}/favtgan", manual_dir)


@pytest.mark.parametrize(
    ("name", "list_name", "line", "message"),
    [
        ("adas", "dataset_proc/test_EA_files.txt", "FLIR_00050.bmp", "Both .* list these images"),
        ("adas", "dataset_proc/test_EA_files.txt", "1_001_1_01_NN.bmp", "no image of this dataset"),
        ("adas", "dataset_proc/test_EA_files.txt", "<!DOCTYPE html>", "names no image"),
        ("iris", "labels/IO_s.csv", "Meng-1203.bmp,0", "list different images"),
    ],
)
def test_favtgan_config_rejects_an_invalid_list(manual_dir, name, list_name, line, message):
    write_lines(manual_dir / list_name, line)
    with pytest.raises(UserError, match=message):
        list_entries(f"{name}/favtgan", manual_dir)


def test_favtgan_config_rejects_a_stem_of_two_pairs(manual_dir):
    write_images(manual_dir / "Meng/Expression/ex3", "L-1203.bmp", "V-1203.bmp")
    with pytest.raises(UserError, match=r"meng-1203: matches .*ex2.* and .*ex3"):
        list_entries("iris/favtgan", manual_dir)
