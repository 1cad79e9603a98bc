"""Face detection by MTCNN, and `data align`."""

import csv
import importlib.util
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tiny import run_command

import thermojax
from thermojax.data.dataset import open_references
from thermojax.imaging.color import denormalize_rgb
from thermojax.imaging.landmarks import compute_eye_centers
from thermojax.models.weights.store import load_model

# As fractions of the aligned image's side.
EYE_POSITIONS = np.array([(0.36, 0.42), (0.64, 0.42)])


@pytest.fixture(scope="module")
def mtcnn_directory():
    """The weights that ship in facenet-pytorch. The package is not imported."""
    spec = importlib.util.find_spec("facenet_pytorch")
    if spec is None:
        pytest.skip("requires `pip install --no-deps facenet-pytorch`")
    return Path(spec.origin).parent / "data"


def write_manifest(directory, rows):
    with (directory / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("visible", "subject", "attribute", "split"), *rows])


def test_align_warps_faces_keeps_labels_and_lists_failures(trained, relabelled, people, tmp_path):
    """The photographs are thermal images in gray, so that the thermal networks apply."""
    encoding = load_model(trained("detector")[0]).encoding
    source = tmp_path / "source"
    source.mkdir()
    rows = []
    expected_images = {}
    for reference in open_references(str(people))[:36:6]:
        record = reference.read()
        (face,) = record.faces
        image = denormalize_rgb(np.dstack([encoding.encode(record.thermal.values)] * 3))
        Image.fromarray(image).save(source / f"{face.subject}.png")
        rows.append((f"{face.subject}.png", face.subject, face.attribute, "test"))
        landmarks = np.array(face.thermal.landmarks)
        expected_images[face.subject] = thermojax.align_face(image, landmarks, 48)
    Image.new("RGB", (64, 64)).save(source / "empty.png")
    write_manifest(source, [*rows, ("empty.png", "nobody", "normal", "train")])
    detector, landmarks = (
        f"--{name}={relabelled(name, tmp_path / name)}" for name in ("detector", "landmarks")
    )

    arguments = "data", "align", source, detector, "--size=48"
    outcome = run_command(*arguments, landmarks, f"--out={tmp_path}/aligned")
    (error,) = outcome.results[0]["not_aligned"]
    assert outcome.code == 1 and "No face" in error and "empty.png" in error
    labels = []
    for reference in open_references(f"{tmp_path}/aligned"):
        record = reference.read()
        (face,) = record.faces
        labels.append((f"{face.subject}.png", face.subject, face.attribute, reference.split))
        eyes = compute_eye_centers(np.array(face.visible.landmarks))
        np.testing.assert_allclose(eyes, 48 * EYE_POSITIONS, atol=0.05)
        # In gray levels. Without alignment, the error is 30 to 65.
        assert np.abs(record.visible - expected_images[face.subject].astype(int)).mean() < 15
    assert labels == rows
    assert run_command(*arguments, f"--out={tmp_path}/no_landmarks").code == 2


@pytest.mark.realdata
def test_mtcnn_matches_facenet_pytorch_on_real_faces(real, mtcnn_directory):
    large, small = (Image.open(real / "london" / f) for f in ("normal/001.jpg", "smile/004.jpg"))
    canvas = Image.new("RGB", (700, 512), "gray")
    canvas.paste(large)
    canvas.paste(small.resize((160, 160)), (530, 300))
    image = np.array(canvas)
    model = thermojax.load_face_model(mtcnn_directory)
    faces = sorted(model.detect(image), key=lambda face: face["box"])
    # The outputs of facenet-pytorch 2.6.0 on this image.
    expected_boxes = [(170.9, 140.8, 343.2, 374.5), (584.3, 344.0, 634.5, 413.5)]
    expected_landmarks = [
        [(213.7, 239.4), (296.4, 236.9), (251.2, 283.0), (225.2, 323.0), (289.4, 321.8)],
        [(598.5, 370.7), (621.5, 371.6), (609.8, 384.7), (597.8, 395.0), (621.5, 395.6)],
    ]
    assert [face["score"] for face in faces] == pytest.approx([1, 1], abs=1e-3)
    np.testing.assert_allclose([face["box"] for face in faces], expected_boxes, atol=0.25)
    np.testing.assert_allclose([face["landmarks"] for face in faces], expected_landmarks, atol=0.25)
    assert model.detect(image[:290, 520:]) == []


@pytest.mark.realdata
def test_align_with_mtcnn_removes_the_roll_of_real_faces(real, mtcnn_directory, tmp_path):
    rows = []
    for subject, degrees in (("001", 15), ("002", -12)):
        image = Image.open(real / f"london/normal/{subject}.jpg").resize((256, 256))
        image.rotate(degrees, Image.Resampling.BICUBIC).save(tmp_path / f"{subject}.png")
        rows.append((f"{subject}.png", subject, "normal", "train"))
    write_manifest(tmp_path, rows)
    flags = f"--detector={mtcnn_directory}", "--size=128", f"--out={tmp_path}/aligned"
    assert run_command("data", "align", tmp_path / "manifest.csv", *flags).code == 0
    references = open_references(f"{tmp_path}/aligned")
    assert len(references) == 2
    model = thermojax.load_face_model(mtcnn_directory)
    for reference in references:
        (face,) = model.detect(reference.read().visible)
        np.testing.assert_allclose(face["landmarks"][:2], 128 * EYE_POSITIONS, atol=2)
