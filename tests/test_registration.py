import csv
import dataclasses

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import list_tiny_flags, run_command

from thermojax import read_picture, read_thermal
from thermojax.data.alignment import check_alignment
from thermojax.data.dataset import open_references
from thermojax.data.sources import phantom
from thermojax.data.sources.writing import write_source
from thermojax.imaging import geometry
from thermojax.records import FaceAnnotation, Record


def create_similarity(shape, scale, degrees, x, y):
    shift = geometry.create_translation(x * shape[1], y * shape[1])
    return shift @ geometry.create_centered_similarity(shape, scale, degrees)


@given(st.floats(0.5, 2), st.floats(-30, 30), st.floats(-0.1, 0.1), st.floats(-0.1, 0.1))
def test_images_and_points_transform_consistently(scale, degrees, x, y):
    matrix = create_similarity((64, 96), scale, degrees, x, y)
    point = np.array([[50.0, 30.0]])
    centers = np.stack(np.meshgrid(np.arange(96), np.arange(64)), -1) + 0.5
    warped = geometry.warp_image(np.exp(-np.square(centers - point).sum(-1) / 18), matrix, (64, 96))
    centroid = np.average(centers.reshape(-1, 2), 0, warped.ravel())
    np.testing.assert_allclose(centroid, geometry.transform_points(matrix, point)[0], atol=0.1)
    square = geometry.list_corners((0, 0, 5, 5))
    np.testing.assert_allclose(
        geometry.fit_similarity(square, geometry.transform_points(matrix, square)),
        matrix,
        atol=1e-9,
    )


def write_misaligned_source(directory, records, matrices, landmarks=False):
    warped = [
        dataclasses.replace(
            r,
            visible=geometry.warp_image(r.visible, m, r.visible.shape, cv2.BORDER_CONSTANT),
            faces=tuple(
                f._replace(visible=f.visible.transform(m) if landmarks else FaceAnnotation())
                for f in r.faces
            ),
        )
        for r, m in zip(records, matrices, strict=True)
    ]
    write_source(
        directory, [(r, "train" if i else "test") for i, r in enumerate(warped)], len(warped)
    )
    return directory


def compute_corner_errors(out, records, matrices):
    """Returns each pair's mean corner error in pixels, or infinity if it was not aligned."""
    with open(out / "registration.csv") as file:
        estimates = {
            row["name"]: np.array([*(float(row[k]) for k in "abcdef"), 0, 0, 1]).reshape(3, 3)
            for row in csv.DictReader(file)
        }
    errors = []
    for record, matrix in zip(records, matrices, strict=True):
        corners = geometry.list_corners(geometry.get_image_box(record.visible.shape))
        recovered = geometry.transform_points(
            estimates.get(record.name, np.eye(3)) @ matrix, corners
        )
        errors.append(
            np.linalg.norm(recovered - corners, axis=1).mean()
            if record.name in estimates
            else np.inf
        )
    return errors


def draw_similarities(records):
    random = np.random.default_rng(0)
    low = (0.9, -3, -0.08, -0.08)
    high = (1.1, 3, 0.08, 0.08)
    return [
        create_similarity(record.visible.shape, *random.uniform(low, high)) for record in records
    ]


@pytest.mark.realdata
def test_roadscene_registers_within_two_pixels(real, tmp_path):
    directory = real / "roadscene/test"
    records = [
        Record(file.stem, read_picture(file), read_thermal(directory / "thermal" / file.name))
        for file in sorted(directory.glob("visible/*"))
    ]
    matrices = draw_similarities(records)
    run_command(
        "data",
        "register",
        write_misaligned_source(tmp_path / "in", records, matrices),
        f"--out={tmp_path}/out",
    )
    assert np.median(compute_corner_errors(tmp_path / "out", records, matrices)) < 2
    assert check_alignment(open_references(str(real / "roadscene")), allow=False) == []


@pytest.mark.parametrize("scale", [0.5, 2])
def test_misaligned_rig_is_rejected_until_registered(tmp_path, scale):
    records = [entry.render() for entry in phantom.list_scene_entries(5, 160)]
    matrices = [create_similarity((160, 160), scale, 2, 0.05, -0.03)] * len(records)
    source = write_misaligned_source(tmp_path / "in", records, matrices)
    user_error = run_command(*list_tiny_flags(source, tmp_path / "run"))
    assert user_error.code == 2 and f"data register {source}" in user_error.log
    assert "allow_misaligned" in user_error.log
    assert run_command("data", "register", source, "--rig", f"--out={tmp_path}/out").code == 0
    assert max(compute_corner_errors(tmp_path / "out", records, matrices)) < 2
    assert check_alignment(open_references(f"{tmp_path}/out"), allow=False) == []


@pytest.mark.parametrize("landmarks", [True, False])
def test_registered_source_keeps_temperatures_labels_and_splits(tmp_path, landmarks):
    records = [entry.render() for entry in phantom.list_face_entries(4, 1, 160)]
    records[3] = dataclasses.replace(
        records[3], visible=np.zeros_like(records[3].visible), faces=()
    )
    matrices = draw_similarities(records)
    source = write_misaligned_source(tmp_path / "in", records, matrices, landmarks)
    outcome = run_command("data", "register", source, f"--out={tmp_path}/out")
    assert outcome.code == 1 and list(outcome.results[0]["not_aligned"]) == [records[3].name]
    assert max(compute_corner_errors(tmp_path / "out", records, matrices)[:3]) < (
        0.01 if landmarks else 3
    )
    references = open_references(f"{tmp_path}/out")
    assert [reference.split for reference in references] == ["test", "train", "train"]
    for reference, before in zip(references, records, strict=False):
        after = reference.read()
        x, y = (
            np.subtract(before.faces[0].thermal.box, after.faces[0].thermal.box)[:2]
            .round()
            .astype(int)
        )
        height, width = after.thermal.values.shape
        assert (after.thermal.values == before.thermal.values[y : y + height, x : x + width]).all()
        assert (after.thermal.unit, after.subjects) == ("celsius", before.subjects)
    assert "not empty" in run_command("data", "register", source, f"--out={source}").log
