"""Boxes, tiles, crops, samplers and metrics, without any network."""

import functools
import itertools

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import thermojax
from thermojax.data.dataset import Dataset
from thermojax.data.frames import Frame, Frames
from thermojax.data.sampling.collages import Scenes
from thermojax.data.sampling.face_samplers import Crops
from thermojax.data.sampling.plans import ImageSource
from thermojax.data.sampling.rendering import render_examples
from thermojax.data.sources import phantom
from thermojax.evaluation.attributes import compute_class_metrics
from thermojax.evaluation.detection import average_precision, match
from thermojax.imaging import boxes
from thermojax.imaging.landmarks import compute_eye_centers
from thermojax.runtime.scanning import Crop, find_faces

sides = st.floats(1, 50)
box_strategy = st.tuples(sides, sides, sides, sides).map(
    lambda v: boxes.create_centered(*np.reshape(v, (2, 2)))
)


@given(box_strategy, box_strategy)
def test_offsets_decode_to_their_box_and_overlap_is_symmetric(box, anchor):
    np.testing.assert_allclose(
        boxes.decode_offsets(boxes.encode_offsets(box, anchor), anchor), box, atol=1e-9
    )
    assert 0 <= boxes.compute_iou(box, anchor) == boxes.compute_iou(anchor, box) <= 1 + 1e-9
    assert boxes.compute_iou(box, box) == pytest.approx(1)


def apply_naive_nms(box_list, scores, max_box_count, overlap_threshold, use_iou):
    """Applies greedy NMS to integer boxes, counting overlap on sets of pixels."""
    pixels = [set(itertools.product(range(x0, x1), range(y0, y1))) for x0, y0, x1, y1 in box_list]

    def compute_overlap(a, b):
        return len(a & b) / (len(a | b) if use_iou else min(len(a), len(b)))

    kept = []
    for index in sorted(range(len(scores)), key=lambda index: -scores[index]):
        if all(compute_overlap(pixels[index], pixels[k]) <= overlap_threshold for k in kept):
            kept.append(index)
    return kept[:max_box_count]


@pytest.mark.parametrize("use_iou", [False, True])
@pytest.mark.parametrize("overlap_threshold", [0, 0.3, 0.5, 1])
@given(seed=st.integers(0, 10**6), box_count=st.integers(0, 40), max_box_count=st.integers(0, 40))
def test_nms_matches_a_naive_reference(use_iou, overlap_threshold, seed, box_count, max_box_count):
    """Small integer boxes and few distinct scores make ties and exact thresholds frequent."""
    random = np.random.default_rng(seed)
    corners = random.integers(0, 12, (box_count, 2))
    box_array = np.hstack([corners, corners + random.integers(1, 9, (box_count, 2))])
    scores = random.integers(0, 8, box_count) / 8
    options = max_box_count, overlap_threshold, use_iou
    kept = boxes.apply_nms(box_array.astype(float), scores, *options)
    assert kept.dtype.kind == "i"
    assert kept.tolist() == apply_naive_nms(box_array, scores, *options)


def test_nms_removes_a_contained_box_unless_it_uses_iou():
    box_array = np.array([[2.0, 2, 5, 5], [0, 0, 10, 10], [20, 0, 30, 10]])
    scores = np.array([0.8, 0.9, 0.7])
    assert boxes.apply_nms(box_array, scores, 5).tolist() == [1, 2]
    assert boxes.apply_nms(box_array, scores, 5, 0.5, True).tolist() == [1, 0, 2]


def find_bright_boxes(image):
    _, _, stats, _ = cv2.connectedComponentsWithStats((image[..., 0] > 0.5).astype(np.uint8))
    return np.hstack([stats[1:, :2], stats[1:, :2] + stats[1:, 2:4]]).astype(float)


def detect_bright_squares(batch):
    """Detects exactly the bright squares whose sides exceed 14 pixels."""
    predicted = np.zeros((len(batch["frame"]), 20, 4))
    for row, tile in zip(predicted, batch["frame"], strict=True):
        tile_boxes = find_bright_boxes(tile)
        row[: len(tile_boxes)] = tile_boxes
    return {"boxes": predicted, "scores": 1.0 * (boxes.compute_sizes(predicted).min(-1) > 14)}


@pytest.mark.parametrize("shape", [(120, 160), (333, 501), (1080, 1920), (700, 90)])
@given(size_fraction=st.floats(0, 1), x=st.floats(0, 1), y=st.floats(0, 1))
def test_tiling_detects_one_face_once_at_any_size_and_position(shape, size_fraction, x, y):
    smallest = max(20, 0.02 * max(shape)) + 1
    side = int(smallest * (0.8 * min(shape) / smallest) ** size_fraction)
    left, top = (int(2 + f * (extent - side - 12)) for f, extent in ((x, shape[1]), (y, shape[0])))
    image = np.zeros((*shape, 1), np.float32)
    image[top : top + side, left : left + side] = 1
    (predicted,), _ = find_faces(detect_bright_squares, image, 128)
    assert boxes.compute_iou(predicted, np.array([left, top, left + side, top + side])) > 0.7


def test_average_precision_matches_a_worked_example():
    ground_truth = np.array([[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]])
    predicted = np.array([[0, 0, 10, 10], [1, 0, 11, 10], [24, 0, 34, 10], [70, 0, 80, 10]])
    assert match(predicted, ground_truth, 0.3).tolist() == [0, -1, 1, -1]
    assert match(predicted, ground_truth, 0.5).tolist() == [0, -1, -1, -1]
    hits = np.array([True, False, True, False])
    assert average_precision(np.array([4, 3, 2, 1]), hits, 3) == pytest.approx((1 + 2 / 3) / 3)
    assert average_precision(np.ones(4), hits, 3) == pytest.approx(1 / 2 * 2 / 3)
    assert average_precision(np.ones(0), hits[:0], 3) == 0


def test_class_metrics_match_a_worked_example():
    expected = {"accuracy": 3 / 6, "precision": 7 / 18, "recall": 7 / 18, "f_score": 7 / 18}
    assert compute_class_metrics("aaabbc", "aabbad") == pytest.approx(expected)


class Squares:
    """One frame, whose face is a bright square with five landmarks."""

    classes = ("looks left", "looks right")

    def __init__(self, references):
        image = np.full((100, 140, 1), -1, np.float32)
        image[30:70, 40:80] = 1
        points = np.array([[[50, 40], [70, 40], [60, 50], [52, 60], [68, 60]]], float)
        for x, y in points[0].astype(int):
            image[y - 2 : y + 2, x - 2 : x + 2] = -1
        self.references = references[:1]
        self.frame = Frame(
            image,
            np.array([[40.0, 30, 80, 70]]),
            points,
            np.array(["looks left"]),
            np.array([""]),
            "",
        )

    def __getitem__(self, index):
        return self.frame

    @functools.cached_property
    def image_source(self):
        return ImageSource(lambda index: self.frame.image, len(self.references))


@pytest.fixture(scope="module")
def data(faces):
    return Dataset.open(str(faces), required_fields=("thermal", "boxes"))


def list_examples(plan, count):
    batch = render_examples(plan, range(count))
    return [{name: array[row] for name, array in batch.items()} for row in range(count)]


def test_augmentation_transforms_boxes_and_landmarks_with_the_image(data):
    scene = Scenes("thermal", 96, collage=True).draw(Squares(data.references), [1], 0)
    counts = []
    for example in list_examples(scene, 60):
        predicted = example["boxes"][example["boxes"].any(1)].round().astype(int)
        counts.append(len(predicted))
        for x0, y0, x1, y1 in predicted:
            assert np.mean(example["frame"][y0:y1, x0:x1] > 0) > 0.55
    assert min(counts) == 0 and max(counts) >= 3

    crop = Crops("thermal", Crop(64, 1.3), points=5).draw(Squares(data.references), [1], 0)
    for example in list_examples(crop, 60):
        x, y = example["landmarks"].T.astype(int)
        assert x[0] < x[1] and x[3] < x[4]
        if min(*x, *y) >= 0 and max(*x, *y) < 64:
            assert (example["crop"][y, x] < 0).all()


def test_classes_that_name_a_side_are_never_mirrored(data):
    frames = Squares(data.references)
    frame = frames[0]
    frame.image[:] = np.linspace(-1, 1, 140)[:, None]

    def collect_gradient_signs():
        draw = Crops("thermal", Crop(32, 1.3)).draw(frames, [1], 0)
        return {
            bool(x["crop"][:, -1].mean() > x["crop"][:, 0].mean()) for x in list_examples(draw, 20)
        }

    assert collect_gradient_signs() == {True}
    frames.classes = ("hat",)
    frame.attributes[0] = "hat"
    assert collect_gradient_signs() == {True, False}


def test_small_dataset_trains_on_all_but_the_test_subject(tmp_path):
    thermojax.write_phantom(tmp_path / "few", people=4, images=6, size=32)
    dataset = Dataset.open(
        str(tmp_path / "few"), required_fields=("thermal", "attributes"), test_subjects="p0001"
    )
    people = {
        s: {reference.item.subjects[0] for reference in dataset.select_split(s)}
        for s in ("train", "val", "test")
    }
    assert people["test"] == {"p0001"} and set() < people["val"] <= people["train"]
    assert people["train"] == {"p0000", "p0002", "p0003"}


def test_frames_scale_their_annotations_when_resized(data):
    original, halved = (
        Frames(data.references, "thermal", data.compute_encoding(), [], prepare)[0]
        for prepare in (np.asarray, lambda image: image[:, ::2])
    )
    np.testing.assert_allclose(halved.boxes * (2, 1, 2, 1), original.boxes)
    np.testing.assert_allclose(halved.landmarks * (2, 1), original.landmarks)


def test_group_scenes_have_one_to_six_warm_faces_of_distinct_subjects():
    records = [entry.render() for entry in phantom.list_group_entries(6, 128)]
    assert [len(record.faces) for record in records] == [1, 2, 3, 4, 5, 6]
    assert len({subject for record in records for subject in record.subjects}) == 21
    for record in records:
        for face in record.faces:
            x, y = np.array(face.thermal.landmarks[57], int)  # The lower lip.
            assert record.thermal.values[y, x] > 30


def test_align_face_moves_the_eyes_to_canonical_positions():
    points = np.array(phantom.list_face_entries(1, 1)[0].render().faces[0].thermal.landmarks)
    image = np.zeros((128, 128), np.float32)
    for x, y in compute_eye_centers(points):
        image += np.exp(-np.square(np.indices(image.shape).T + 0.5 - (y, x)).sum(-1).T / 2)
    left, right = np.hsplit(thermojax.align_face(image, points, 100), 2)
    peaks = [np.unravel_index(half.argmax(), half.shape) for half in (left, right)]
    np.testing.assert_allclose(peaks, [(41.5, 35.5), (41.5, 13.5)], atol=1.5)
