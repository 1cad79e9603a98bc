"""YOLO, COCO and Pascal VOC sources. Each image has a bright rectangle that its box encloses."""

import json

import numpy as np
import pytest
from flir_files import encode_fff
from PIL import ExifTags, Image

from thermojax.data.dataset import Dataset
from thermojax.data.sources.source import parse_sources
from thermojax.errors import UserError
from thermojax.imaging.drawing import FOUND
from thermojax.pipelines.datasets.check_data import check_source

BOX = (16, 8, 32, 28)
ROW = "0 0.3 0.45 0.2 0.5"
POINTS = ((20, 12), (28, 12), (24, 18), (22, 24), (26, 24))


def write_files(root, files):
    """Writes text, JSON, or an 80x40 image for each integer, which is its background level."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int):
            pixels = np.full((40, 80), content, np.uint8)
            pixels[8:28, 16:32] = 255
            Image.fromarray(pixels).save(path)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
    return root


def load_records(source):
    listing = parse_sources(str(source))[0].create_listing()
    return {entry.labels.name: entry.load(listing.options) for entry in listing.entries}


def load_boxes(source):
    return {name: [f.thermal.box for f in r.faces] for name, r in load_records(source).items()}


def find_rectangle(record):
    rows, columns = np.nonzero(record.thermal.values > 200)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


def create_coco(file_name, size=(80, 40), category=None, **fields):
    return {
        "images": [{"id": 7, "file_name": file_name, "width": size[0], "height": size[1]}],
        "categories": [{"id": 1, "name": "face", **(category or {})}],
        "annotations": [{"image_id": 7, "category_id": 1, "bbox": [16, 8, 16, 20], **fields}],
    }


def create_voc(file_name="", name="face"):
    box = "<bndbox><xmin>16</xmin><ymin>8</ymin><xmax>32</xmax><ymax>28.0</ymax></bndbox>"
    part = "<part><name>eye</name><bndbox><xmin>1</xmin></bndbox></part>"
    return (
        f"<annotation><filename>{file_name}</filename><size><width>80</width><height>40</height>"
        f"</size><object><name>{name}</name>{part}{box}</object></annotation>"
    )


LAYOUTS = {
    "ultralytics": {
        "data.yaml": "path: /other/faces\ntrain: images/train\nval: images/x\nnames:\n  0: face",
        "images/train/a.png": 0, "labels/train/a.txt": ROW,
        "images/x/b.png": 1, "labels/x/b.txt": ROW, "runs/plot.png": 2,
    },
    "roboflow yolo": {
        "data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
        "names: ['0']",
        "train/images/a.png": 0, "train/labels/a.txt": ROW, "README.roboflow.txt": "Exported",
        "valid/images/b.png": 1, "valid/labels/b.txt": "0 0.2 0.2 0.4 0.2 0.4 0.7 0.3 0.7",
    },
    "darknet": {
        "obj.names": "Face\r\n\r\n", "train.txt": "data/obj/a.png", "valid.txt": "C:\\obj\\B.png",
        "obj/a.png": 0, "obj/a.txt": f"\ufeff\r\n{ROW}\r\n",
        "obj/b.png": 1, "obj/B.TXT": "0\t0,3\t0,45\t0,2\t0,5",
    },
    "unlabelled test split": {
        "Images/Train/a.png": 0, "Labels/Train/a.txt": ROW,
        "Images/Val/b.png": 1, "Labels/Val/b.txt": f"{ROW} 0.93", "Images/Test/c.png": 2,
    },
    "unconventional directories": {
        "frames/train/a.png": 0, "boxes/train/a.txt": ROW,
        "frames/val/b.png": 1, "boxes/val/b.txt": ROW,
    },
    "coco": {
        "train2017/a.png": 0, "annotations/instances_train2017.json": create_coco("a.png"),
        "val2017/b.png": 1, "annotations/instances_val2017.json": create_coco("b.png"),
        "annotations/person_keypoints_val2017.json": create_coco("b.png"),
        "annotations/captions_val2017.json": {"images": [{"file_name": "b.png"}]},
    },
    "roboflow coco": {
        "train/a.png": 0, "train/_annotations.coco.json": create_coco("a.png"),
        "valid/b.png": 1, "valid/_annotations.coco.json": create_coco(
            "b.png", bbox=[], segmentation=[[16, 8, 32, 8, 20, 28]]
        ),
    },
    "cvat coco": {
        "images/Train/a.png": 0, "annotations/instances_Train.json": create_coco("a.png"),
        "images/Validation/b.png": 1, "annotations/instances_Validation.json": create_coco(
            "b.png", (160, 80), bbox=[32, 16, 32, 40]
        ),
    },
    "voc": {
        "VOC2007/JPEGImages/a.png": 0, "VOC2007/Annotations/a.xml": create_voc(),
        "VOC2007/JPEGImages/b.png": 1, "VOC2007/Annotations/2.xml": create_voc("b.png"),
        "VOC2007/SegmentationClass/a.png": 2, "VOC2007/ImageSets/Main/val.txt": "b\n",
        "VOC2007/ImageSets/Main/trainval.txt": "a\nb\n",
    },
    "voc beside images": {
        "train/a.png": 0, "train/a.xml": create_voc(), "train/unannotated.png": 2,
        "valid/b.png": 1, "valid/b.xml": create_voc("renamed.png"),
    },
}  # fmt: skip


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_splits_and_boxes(tmp_path, layout):
    listing = parse_sources(str(write_files(tmp_path, LAYOUTS[layout])))[0].create_listing()
    assert [(e.split, e.thermal.name) for e in listing.entries] == [
        ("train", "a.png"),
        ("val", "b.png"),
    ]
    for entry in listing.entries:
        record = entry.load(listing.options)
        assert (record.visible, record.subjects, record.thermal.values.shape) == (
            None,
            (),
            (40, 80),
        )
        assert [(face.thermal.box, face.attribute) for face in record.faces] == [(BOX, "")]


def test_an_annotation_file_is_a_source(tmp_path):
    coco = write_files(tmp_path / "coco", LAYOUTS["coco"])
    assert load_boxes(coco / "annotations/instances_val2017.json") == {"val/b": [BOX]}
    yolo = write_files(tmp_path / "yolo", LAYOUTS["roboflow yolo"]) / "data.yaml"
    assert load_boxes(yolo) == {"train/a": [BOX], "val/b": [BOX]}
    assert parse_sources(str(yolo))[0].name == "yolo"


def test_coco_files_find_equally_named_images_in_their_own_split(tmp_path):
    files = {"train/a.png": 0, "test/a.png": 1}
    files |= {f"annotations/{split}.json": create_coco("a.png") for split in ("train", "test")}
    records = load_records(write_files(tmp_path, files))
    assert {name: r.thermal.values.min() for name, r in records.items()} == {
        "train/a": 0,
        "test/a": 1,
    }


def test_empty_and_missing_label_files_are_backgrounds(tmp_path):
    write_files(tmp_path, {"a.png": 0, "a.txt": ROW, "b.png": 1, "b.txt": "", "c.png": 2})
    assert load_boxes(tmp_path) == {"a": [BOX], "b": [], "c": []}


def test_the_view_is_thermal_unless_a_directory_or_an_option_says_otherwise(tmp_path):
    root = write_files(tmp_path / "a", {"visible/images/a.png": 0, "visible/labels/a.txt": ROW})
    write_files(tmp_path / "b", {"a.png": 0, "a.txt": ROW})
    for source in (root, root / "visible", f"{tmp_path}/b:view=visible"):
        record = load_records(source)["a"]
        assert record.thermal is None and record.faces[0].visible.box == BOX


def test_pairs_read_their_annotation_files_only_on_request(tmp_path):
    files = {"visible/ann/a.png": 0, "thermal/ann/a.png": 1, "labels/ann/a.txt": ROW}
    files |= {"visible/bob/a.png": 2, "thermal/bob/a.png": 3}
    assert load_boxes(write_files(tmp_path, files)) == {"ann/a": [None], "bob/a": [None]}
    (face,) = load_records(f"{tmp_path}:format=yolo")["ann/a"].faces
    assert (face.subject, face.visible.box, face.thermal.box) == ("ann", BOX, BOX)


def test_text_files_that_are_not_labels_do_not_change_a_source(tmp_path):
    files = {"a.png": 0, "a.txt": "A street at night", "notes.json": {"images": 1}, "a.xml": "<a/>"}
    assert load_records(write_files(tmp_path, files))["a"].visible.shape == (40, 40, 3)


@pytest.mark.parametrize(
    ("names", "option", "expected"),
    [
        ("person face", "", {1: ""}),
        ("Thermal-Faces laptop surface", "", {0: ""}),
        ("mask no_mask", "", {0: "mask", 1: "no_mask"}),
        ("face_mask person face_nomask", "", {0: "face_mask", 2: "face_nomask"}),
        ("person", ":classes=person", {0: ""}),
        ("yes no car", ":classes=Yes+no", {0: "yes", 1: "no"}),
        ("ann bob", ":classes=all", {0: "ann", 1: "bob"}),
        ("person", "", "not evident"),
        ("ann bob", "", "not evident"),
        ("masked_person unmasked_person", "", "not evident"),
        ("face mask", "", "not evident"),
        ("face", ":classes=faces", "Did you mean face"),
    ],
)
def test_classes_become_faces_and_attributes(tmp_path, names, option, expected):
    rows = [f"{index} {(index + 1) / 8} 0.5 0.25 0.5" for index in range(len(names.split()))]
    files = {"data.yaml": f"names: [{', '.join(names.split())}]", "a.png": 0}
    source = f"{write_files(tmp_path, files | {'a.txt': '\n'.join(rows)})}{option}"
    if isinstance(expected, str):
        with pytest.raises(UserError, match=expected):
            load_records(source)
    else:
        faces = load_records(source)["a"].faces
        assert {face.thermal.box[0] / 10: face.attribute for face in faces} == expected


def test_yolo_keypoints_are_landmarks(tmp_path):
    flagged = " ".join(f"{x / 80} {y / 40} 2" for x, y in POINTS)
    write_files(tmp_path, {"a.png": 0, "a.txt": f"{ROW} {flagged}\n{ROW} {flagged[:-1]}0"})
    assert [f.thermal.landmarks for f in load_records(tmp_path)["a"].faces] == [POINTS, ()]
    write_files(tmp_path, {"a.txt": f"{ROW} {flagged.replace(' 2', '')}"})
    with pytest.raises(UserError, match="keypoints=5"):
        load_records(tmp_path)
    assert load_records(f"{tmp_path}:keypoints=5")["a"].faces[0].thermal == (BOX, POINTS)
    write_files(tmp_path, {"data.yaml": "names: [face]\nkpt_shape: [5, 2]"})
    assert load_records(tmp_path)["a"].faces[0].thermal == (BOX, POINTS)


@pytest.mark.parametrize(
    ("names", "order", "expected"),
    [
        ("1 2 3 4 5", (0, 1, 2, 3, 4), POINTS),
        ("nose left_eye right_eye mouth_left mouth_right", (2, 1, 0, 4, 3), POINTS),
        ("nose left_eye right_eye left_ear right_ear", (2, 1, 0, 4, 3), ()),
    ],
)
def test_coco_keypoints_are_ordered_as_landmarks(tmp_path, names, order, expected):
    keypoints = [value for index in order for value in (*POINTS[index], 2)]
    coco = create_coco("a.png", category={"keypoints": names.split()}, keypoints=keypoints)
    records = load_records(write_files(tmp_path, {"a.png": 0, "faces.json": coco}))
    assert records["a"].faces[0].thermal == (BOX, expected)


@pytest.mark.parametrize("rotate", ["", ":rotate=90", ":rotate=180", ":rotate=270"])
@pytest.mark.parametrize("file_name", ["a.txt", "a.xml", "faces.json", "manifest.csv"])
def test_boxes_rotate_with_the_image(tmp_path, file_name, rotate):
    contents = {"a.txt": ROW, "a.xml": create_voc(), "faces.json": create_coco("a.png")}
    content = contents.get(file_name, "thermal,x0,y0,x1,y1\na.png,16,8,32,28\n")
    record = load_records(f"{write_files(tmp_path, {'a.png': 0, file_name: content})}{rotate}")["a"]
    assert record.faces[0].thermal.box == find_rectangle(record)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("orientation", [3, 5, 6, 7, 8])
def test_boxes_follow_the_exif_orientation(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    with Image.open(write_files(tmp_path, {"stored.png": 0}) / "stored.png") as image:
        image.save(tmp_path / f"a{suffix}", exif=exif)
    displayed = load_records(f"{tmp_path}:view=thermal")["a"]
    x0, y0, x1, y1 = expected = tuple(map(int, find_rectangle(displayed)))
    size = displayed.thermal.values.shape[::-1]
    documents = [create_coco(f"a{suffix}", size, bbox=[x0, y0, x1 - x0, y1 - y0])]
    documents += [create_coco(f"a{suffix}")] if orientation > 4 else []
    for document in documents:
        assert load_boxes(write_files(tmp_path, {"faces.json": document})) == {"a": [expected]}


def test_normalized_boxes_apply_to_radiometric_data(tmp_path):
    (tmp_path / "a.fff").write_bytes(encode_fff(np.full((40, 80), 30.0)))
    assert load_boxes(write_files(tmp_path, {"a.txt": ROW})) == {"a": [BOX]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"labels/a.txt": "0 24 18 16 20"}, "a.txt, line 1: coordinates must be fractions"),
        ({"labels/a.txt": f"{ROW}\n0 0.3 0.4"}, "line 2: expected `class x y width height`"),
        ({"a.txt": "1" + ROW[1:], "classes.txt": "face"}, "class 1 is not among"),
        ({"labels/b.txt": ROW}, "no image with yolo annotations"),
        ({"a.txt": ROW, "data.yaml": "names: [face"}, "not valid YAML"),
        ({"a.txt": ROW, "a.xml": create_voc()}, "yolo and voc annotations"),
        ({"c.json": json.dumps(create_coco("a.png"))[:-9]}, "not valid JSON"),
        ({"_annotations.coco.json": ""}, "not valid JSON"),
        ({"c.json": create_coco("b.png")}, "b.png is not an image below"),
        ({"c.json": create_coco("a.png", bbox=[1, None])}, "`bbox` must hold finite numbers"),
        ({"c.json": create_coco("a.png", (64, 64))}, "annotations are for an image of 64x64"),
        ({"c.json": create_coco("a.png", bbox=[90, 0, 5, 5])}, "outside the image"),
        ({"a.xml": create_voc()[:-5]}, "not valid XML"),
        ({"a.xml": '<!DOCTYPE a [<!ENTITY e "face">]>' + create_voc(name="&e;")}, "XML entities"),
    ],
)
def test_invalid_annotations_are_reported(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        load_records(write_files(tmp_path, {"a.png": 0} | files))


def test_augmented_copies_share_a_split_and_edited_labels_are_repackaged(tmp_path):
    for index in range(24):
        stem = f"face{index // 4}_jpg.rf.{index:032x}"
        write_files(tmp_path, {f"images/{stem}.png": index, f"labels/{stem}.txt": ROW})
    for split_by in ("subject", "frame"):
        dataset = Dataset.open(str(tmp_path), "", ("thermal", "boxes"), split_by)
        splits = {(r.item.name.partition("_")[0], r.split) for r in dataset.references}
        assert len(splits) == 6 and {split for _, split in splits} == {"train", "val", "test"}
    assert dataset.references[-1].read().faces[0].thermal.box == BOX
    write_files(tmp_path, {f"labels/{stem}.txt": "0 0.5 0.5 1 1"})
    dataset = Dataset.open(str(tmp_path), "", ("thermal", "boxes"))
    assert dataset.references[-1].read().faces[0].thermal.box == (0, 0, 80, 40)


def test_check_counts_boxes_and_classes(tmp_path):
    coco = create_coco("a.png")
    face = coco["annotations"][0]
    coco["images"].append({"id": 8, "file_name": "b.png"})
    coco["categories"].append({"id": 2, "name": "person"})
    coco["annotations"] += [face | {"iscrowd": 1}, face | {"category_id": 2}]
    (report,) = check_source(str(write_files(tmp_path, {"a.png": 0, "b.png": 1, "c.json": coco})))
    assert (report["format"], report["boxes"], report["records_without_boxes"]) == ("coco", 1, 1)
    assert report["classes"] == {"face": 1}
    assert report["ignored_boxes"] == {"face (iscrowd)": 1, "person": 1}


def test_check_lists_ignored_columns_and_draws_annotations(tmp_path):
    manifest = "thermal,x0,y0,x1,y1,landmarks,attribute,Room\na.png,10,5,40,35,60 20,Smile,2\n"
    write_files(tmp_path, {"a.png": 0, "manifest.csv": manifest})
    (report,) = check_source(str(tmp_path), sheet=tmp_path / "sheet.png")
    assert (report["ignored_columns"], report["classes"]) == (["room"], {"smile": 1})
    with Image.open(tmp_path / "sheet.png") as sheet:
        is_drawn = (np.asarray(sheet)[4:, 4 + 256 :] == FOUND).all(axis=-1)
    assert is_drawn[16:112, 32].all() and is_drawn[112, 32:128].all() and is_drawn[64, 192]
    assert not is_drawn[64, 140:185].any()
