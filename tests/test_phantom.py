"""The phantom's labels are correct, and untrained baselines score poorly on it."""

import cv2
import numpy as np
import pytest

from thermojax.data.sources import phantom
from thermojax.imaging.landmarks import get_scheme
from thermojax.simulation.anatomy import Expression, Person


@pytest.fixture(scope="module")
def records():
    return np.reshape([entry.render() for entry in phantom.list_face_entries(100)], (100, 6))


def get_box(record):
    return np.array(record.faces[0].thermal.box)


def get_landmarks(record):
    return np.array(record.faces[0].thermal.landmarks)


def extract_face_vectors(records, view):
    """Returns each face at 48 px as a zero-mean unit vector."""
    vectors = []
    for record in records.flat:
        x0, y0, x1, y1 = get_box(record).round().astype(int)
        image = record.thermal.values if view == "thermal" else record.visible.mean(-1)
        vectors.append(cv2.resize(image[y0:y1, x0:x1], (48, 48)).ravel())
    vectors = vectors - np.mean(vectors, 1, keepdims=True)
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).reshape(*records.shape, -1)


@pytest.mark.parametrize("view", ["thermal", "visible"])
def test_pixel_correlation_is_a_weak_identity_baseline(records, view):
    faces = extract_face_vectors(records, view)
    nearest = np.einsum("pid,gjd->pigj", faces[:, 2:], faces[:, :2]).max(-1).argmax(-1)
    assert 0.03 < np.mean(nearest == np.arange(100)[:, None]) < 0.8


@pytest.mark.parametrize("view", ["thermal", "visible"])
def test_nearest_neighbor_is_a_weak_attribute_baseline(records, view):
    faces = extract_face_vectors(records, view)
    predictions = np.einsum("pid,gjd->pigj", faces[70:], faces[:70]).max(2).argmax(-1)
    assert 0.25 < np.mean(predictions == np.arange(6)) < 0.7


def test_mean_shape_has_a_high_nme_in_the_ground_truth_box(records):
    boxes, points = (np.array([f(r) for r in records.flat]) for f in (get_box, get_landmarks))
    origin = boxes[:, None, :2]
    size = boxes[:, None, 2:] - boxes[:, None, :2]
    prediction = origin + size * ((points - origin) / size)[:420].mean(0)
    eye_distances = np.linalg.norm(points[:, 36:42].mean(1) - points[:, 42:48].mean(1), axis=-1)
    assert (np.linalg.norm(prediction - points, axis=-1).mean(1) / eye_distances)[
        420:
    ].mean() > 0.15


def test_fixed_box_is_a_weak_detection_baseline(records):
    boxes = np.array([get_box(record) for record in records.flat])
    a = np.vstack([boxes[:420], boxes[:420].mean(0)])[:, None]
    b = boxes[420:]
    overlap = (np.minimum(a, b)[..., 2:] - np.maximum(a, b)[..., :2]).clip(0).prod(-1)
    areas = sum((box[..., 2:] - box[..., :2]).prod(-1) for box in (a, b))
    hits = (overlap / (areas - overlap) >= 0.5).mean(1).max()
    assert hits**2 < 0.3  # With one score for all, precision and recall are both the hit rate.


def sample_temperature(record, point):
    return cv2.getRectSubPix(record.thermal.values, (1, 1), tuple(point - 0.5))[0, 0]


def test_canthi_are_warm_and_glasses_hide_them(records):
    def sample_eye_temperature(record):
        return sample_temperature(record, get_landmarks(record)[36:42].mean(0))

    without_glasses = [r for r in records[:, 0] if r.sensor == "sharp"]
    differences = [
        sample_temperature(r, get_landmarks(r)[39]) - sample_temperature(r, get_landmarks(r)[30])
        for r in without_glasses
    ]
    assert np.median(differences) > 1.5
    assert (
        np.median([*map(sample_eye_temperature, without_glasses)])
        - np.median([*map(sample_eye_temperature, records[:, 4])])
        > 5
    )


def test_sensors_differ_in_response(records):
    coldest = {
        name: np.mean(
            [np.quantile(r.thermal.values, 0.1) for r in records.flat if r.sensor == name]
        )
        for name in ("sharp", "soft")
    }
    assert coldest["soft"] - coldest["sharp"] > 1


def test_rendering_is_deterministic_and_depends_on_the_seed(records):
    repeated, other = (phantom.list_face_entries(1, seed=seed)[0].render() for seed in (0, 1))
    np.testing.assert_array_equal(repeated.thermal.values, records[0, 0].thermal.values)
    assert repeated.thermal.simulated and repeated.subjects != other.subjects
    assert np.abs(repeated.thermal.values - other.thermal.values).mean() > 1
    assert np.ptp(phantom.list_scene_entries(1)[0].render().thermal.values) > 8


def test_landmark_scheme_mirrors_a_face_onto_itself():
    points = Person.create(0, 3).compute_landmarks(Expression(smile=0.5, gape=0.5))
    np.testing.assert_allclose(points[list(get_scheme(68).flip)] * (-1, 1), points, atol=1e-6)
