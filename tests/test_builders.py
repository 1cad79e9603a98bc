"""Each public dataset's builder, on a small directory tree in its layout."""

import functools
import http.server
import itertools
import json
import shutil
import subprocess
import sys
import threading
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image
from tiny import run_command

from thermojax import tfds_builders
from thermojax.data.dataset import Dataset, open_references
from thermojax.data.sources.entries import Entry
from thermojax.data.sources.public import subsample_pairs
from thermojax.imaging import palettes
from thermojax.records import Record


def expand_templates(*templates, **axes):
    combinations = [dict(zip(axes, v, strict=True)) for v in itertools.product(*axes.values())]
    return [template.format(**values) for template in templates for values in combinations]


SFTL = (("train", 1), ("train", 2), ("val", 101), ("test", 111))
FILES = [
    *expand_templates(
        "e/{s:03}/TH/TH_{s:03}_1_{n}.tiff",
        "e/{s:03}/VIS/VIS_{s:03}_1_{n}.jpg",
        s=(1, 3, 4),
        n=("01_NN", "05_ESp"),
    ),
    *expand_templates(
        "i/{s}/{f}/{v}-1.bmp",
        s=("Meng", "Meng2", "a", "b"),
        f=("Expression/ex1", "Illumination/2on"),
        v="LV",
    ),
    "i/a/Expression/ex1/L-2.bmp",
    *expand_templates(
        "a/{p}/RGB/FLIR_0000{n}.jpg",
        "a/{p}/thermal_8_bit/FLIR_0000{n}.jpeg",
        "a/{p}/thermal_16_bit/FLIR_0000{n}.tiff",
        "a/{p}/Annotated_thermal_8_bit/FLIR_0000{n}.jpeg",
        p=("train", "val"),
        n=(1, 2),
    ),
    *expand_templates(
        "a2/video_{v}_test/data/video-{v}{n}-frame-000001-x.jpg", v=("rgb", "thermal"), n=range(3)
    ),
    *expand_templates("o/{n}a/img_0000{f}.bmp", "o/{n}b/img_0001{f}.bmp", n=(1, 2, 4), f=range(5)),
    *expand_templates("t/face0{s}/000{n}.jpg", s=(1, 2, 3), n=(1, 2)),
    *expand_templates(
        "s/sub_{s}_io/trial_1/thr_image/{s}_1_1_2_{f}_1.png",
        "s/sub_{s}_io/trial_1/rgb_image/{s}_1_1_2_{f}_2.png",
        "s/sub_{s}_io/trial_1/rgb_image_aligned/{s}_1_1_2_{f}_3.png",
        "s/sub_{s}_ia/trial_1/thr_image_cmd/{s}_1_2_2_7_{f}_1.png",
        "s/sub_{s}_ia/trial_1/rgb_image_cmd_aligned/{s}_1_2_2_7_{f}_3.png",
        s=(1, 2, 121),
        f=(1, 11, 101),
    ),
    *(f"sftl/gray/{split}/images/{s}_1_2_1_5_9_1.png" for split, s in SFTL),
    *(f"sftl/rgb/{split}/{s}_1_2_1_5_{8 if s == 2 else 9}_3.png" for split, s in SFTL),
    "TFW/train/indoor/103_1_1_4_450_1.png",
    "TFW/train/outdoor/4076.png",
    "TFW/test/outdoor/1.png",
    *expand_templates(
        "u/TD_IR_E_Set1/{s}/TD_IR_E_1.jpg",
        "u/rgb/{s}/TD_RGB_E_1.jpg",
        "u/TD_IR_A_Set1/{s}/TD_IR_A_0.jpg",
        s=(1, 2, 3),
    ),
    *expand_templates("u/{v}-128x128/{s}-TD-A-0.jpg", v=("RGB-faces", "thermal-face"), s=(1, 2, 3)),
    *expand_templates(
        "LLVIP/{v}/{p}/01000{n}.jpg", v=("infrared", "visible"), p=("train", "test"), n=(1, 2)
    ),
    *expand_templates(
        "r/{v}/FLIR_0000{n}.jpg",
        v=("cropinfrared", "crop_LR_visible", "crop_HR_visible"),
        n=range(4),
    ),
]


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """One `manual_dir` that holds all the datasets."""
    root = tmp_path_factory.mktemp("manual")
    for name in FILES:
        pixels = np.random.default_rng(zlib.crc32(name.encode())).integers(
            256, size=(24, 32), dtype="u1"
        )
        if name.endswith(".tiff"):
            pixels = pixels.astype(np.uint16) + 7000
        elif "thr_image" in name or name.startswith("TFW"):
            pixels = palettes.colorize_fractions(pixels / 255, "iron")
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / name)
    names = {
        f"video-rgb{n}-frame-000001-x.jpg": f"video-thermal{n}-frame-000001-x.jpg" for n in range(3)
    }
    (root / "a2/rgb_to_thermal_vid_map.json").write_text(json.dumps(names))
    counts = {"chin": 17, "left_eyebrow": 5, "right_eyebrow": 5, "nose_bridge": 4, "nose_tip": 5}
    label = {part: [[1, 2]] * n for part, n in (counts | {"left_eye": 6, "right_eye": 6}).items()}
    label |= {f"lip_p{n}": [3, 4] for n in range(1, 7)} | {"face": [[1, 2], [20, 22]]}
    for split, subject in SFTL:
        (root / "sftl/iron" / split).mkdir(parents=True, exist_ok=True)
        with open(root / "sftl/iron" / split / "labels.jsonl", "a") as file:
            print(json.dumps(label | {"image": f"{subject}_1_2_1_5_9_1.png"}), file=file)
    row = "4076.png,1,2,9,9" + ",5" * 10
    (root / "TFW/train/outdoor.csv").write_text(f"image,xs,ys,xe,ye\n{row}\n{row}\n")
    return root


@pytest.mark.parametrize(
    ("name", "train", "test", "pairs", "unit"),
    [
        ("eurecom", 4, 2, 6, "counts"),
        ("eurecom/favtgan", 4, 2, 6, "display"),
        ("iris", 5, 4, 8, "display"),
        ("iris/favtgan", 2, 1, 3, "display"),
        ("adas", 2, 2, 4, "display"),
        ("adas/v1_counts", 2, 2, 4, "counts"),
        ("adas/v2", 2, 1, 3, "display"),
        ("adas/favtgan", 2, 2, 4, "display"),
        ("osu", 10, 5, 15, "display"),
        ("osu/favtgan", 4, 1, 5, "display"),
        ("terravic", 4, 2, 0, "display"),
        ("speakingfaces", 8, 4, 12, "display"),
        ("speakingfaces/all", 12, 6, 18, "display"),
        ("sftl54", 2, 1, 3, "display"),
        ("tfw", 2, 1, 0, "display"),
        ("tufts", 4, 2, 3, "display"),
        ("tufts/cropped", 2, 1, 3, "display"),
        ("llvip", 2, 2, 4, "display"),
        ("roadscene", 3, 1, 4, "display"),
    ],
)
def test_tfds_builds_each_dataset(tree, tmp_path, name, train, test, pairs, unit):
    builder = tfds.builder(name, data_dir=tmp_path, file_format="array_record")
    config = tfds.download.DownloadConfig(manual_dir=tree, try_download_gcs=False)
    builder.download_and_prepare(download_config=config)
    splits = {split: list(source) for split, source in builder.as_data_source().items()}
    assert (len(splits["train"]), len(splits["test"])) == (train, test)
    examples = [example for part in splits.values() for example in part]
    assert sum(example["has_visible"] for example in examples) == pairs
    assert {(e["unit"].decode(), e["thermal"].shape) for e in examples} == {(unit, (24, 32, 1))}
    train_subjects, test_subjects = (
        {s for e in splits[p] for s in json.loads(e["subjects"])} for p in ("train", "test")
    )
    assert (
        not train_subjects & test_subjects
        and builder.info.citation
        and builder.info.as_proto.redistribution_info.license
    )


def test_builders_parse_labels_and_combine_into_the_paper_dataset(tree):
    (face,) = open_references("sftl54", str(tree))[0].read().faces
    assert (face.thermal.box, len(face.thermal.landmarks)) == ((1, 2, 20, 22), 54)
    assert [len(reference.read().faces) for reference in open_references("tfw", str(tree))] == [
        0,
        0,
        2,
    ]
    mix = Dataset.open("eurecom/favtgan,iris/favtgan", str(tree))
    assert (mix.sensors, mix.compute_encoding().unit) == (["eurecom", "iris"], "display")
    assert {s for reference in mix.select_split("test") for s in reference.item.subjects} == {
        "1",
        "meng",
    }


def test_subsample_pairs_returns_the_paper_counts():
    entries = [
        Entry(Record(f"{n}"), "train" if n < 8000 else "test", "v", "t") for n in range(9000)
    ]
    assert len({entry.labels.name for entry in subsample_pairs(entries, train=842, test=98)}) == 940


def test_missing_dataset_error_names_the_download_site(tmp_path):
    outcome = run_command("data", "prepare", "eurecom", f"--manual_dir={tmp_path}")
    assert outcome.code == 2 and "eurecom.fr" in outcome.log and "TH_001_1_01_NN" in outcome.log


def test_sftl54_downloads_once(tree, tmp_path, monkeypatch):
    shutil.make_archive(tmp_path / "sftl", "zip", tree, "sftl")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/sftl.zip"
        monkeypatch.setattr(tfds_builders.sftl54.Builder, "ARCHIVE", address)
        first = Dataset.open("sftl54", str(tmp_path / "nothing"))
        server.shutdown()
    assert len(first.references) == 4
    assert (
        Dataset.open("sftl54", str(tmp_path / "nothing")).compute_digest() == first.compute_digest()
    )


def test_tfds_command_builds_a_dataset(tree, tmp_path, monkeypatch):
    arguments = (
        "--imports=thermojax.tfds_builders",
        f"--manual_dir={tree}",
        f"--data_dir={tmp_path}",
    )
    # The command imports these at its start, and a build never uses them.
    for module in ("apache_beam", "mlcroissant"):
        (tmp_path / f"{module}.py").write_text("DoFn = Dataset = object")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    program = Path(sys.executable).with_name("tfds")
    result = subprocess.run(
        [program, "build", "llvip", *arguments],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert (
        tfds.builder_from_directory(tmp_path / "llvip/all/1.0.0").info.splits["test"].num_examples
        == 2
    )
