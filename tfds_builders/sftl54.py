"""SF-TL54."""

import collections
import dataclasses
import json
import logging
import posixpath
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from thermojax.data.sources.entries import Entry
from thermojax.data.sources.public import IMAGE_PATTERN, Config, PublicBuilder, Tree
from thermojax.errors import UserError, format_item_list
from thermojax.imaging import tables
from thermojax.records import Face, FaceAnnotation
from thermojax.storage import Path, read_bytes

_SPLIT_PATTERN = "(?P<split>train|val|test)"
_LANDMARK_COUNT = 54
_LANDMARK_GROUPS = (
    *("chin", "left_eyebrow", "right_eyebrow", "nose_bridge", "nose_tip", "left_eye", "right_eye"),
    *(f"lip_p{point}" for point in range(1, 7)),
)
# What parsing raises for JSON that is malformed or has another structure.
_PARSE_ERRORS = (ValueError, KeyError, TypeError, RecursionError)

_log = logging.getLogger(__name__)


class Builder(PublicBuilder):
    """SF-TL54: 2,556 thermal faces of 142 people with a box and 54 landmarks; 2,513 are paired."""

    name = "sftl54"
    HOMEPAGE = "https://github.com/IS2AI/thermal-facial-landmarks-detection"
    ARCHIVE = "https://huggingface.co/datasets/issai/SFTL54/resolve/main/sftl.zip"
    CITATION = (
        "Kuzdeuov, Koishigarina, Aubakirova, Abushakimova and Varol. SF-TL54: a thermal facial "
        "landmark dataset with visual pairs. IEEE/SICE SII 2022."
    )
    TERMS = "It needs no agreement. It is part of SpeakingFaces, whose licence is CC BY 4.0."
    LAYOUT = (
        "gray/train/images/STEM_1.png and rgb/train/STEM_3.png, with gray/train/json/STEM_1.json "
        "or iron/train/labels.jsonl"
    )
    POPULATION = "speakingfaces"
    BUILDER_CONFIGS = (Config("all", description="The grey thermal images and their pairs."),)

    @classmethod
    def list_entries(cls, tree: Tree, config: str) -> list[Entry]:
        stem = r"(?P<subject>\d+)_(?P<session>\d+)_(?P<image>[\d_]+)"
        pairs = tree.list_pairs(
            f"rgb/{_SPLIT_PATTERN}/(?:images/)?{stem}_3{IMAGE_PATTERN}",
            f"gray/{_SPLIT_PATTERN}/images/{stem}_1{IMAGE_PATTERN}",
        )
        annotations = _read_jsonl_annotations(tree)
        annotations |= _read_labelme_annotations(tree, annotations.keys())
        entries = []
        unannotated_paths = []
        for entry in pairs:
            if not entry.thermal:
                continue
            if annotations and entry.thermal.stem not in annotations:
                unannotated_paths.append(str(entry.thermal))  # A detector would learn a negative.
                continue
            annotation = annotations.get(entry.thermal.stem, FaceAnnotation())
            face = Face(
                entry.labels.subjects[0],
                visible=annotation if entry.visible else FaceAnnotation(),
                thermal=annotation,
            )
            labels = dataclasses.replace(entry.labels, faces=(face,))
            entries.append(dataclasses.replace(entry, labels=labels))
        if unannotated_paths:
            heading = f"Leaving out {len(unannotated_paths)} images of sftl54 without annotations:"
            _log.warning(format_item_list(heading, unannotated_paths))
        return entries


def _read_jsonl_annotations(tree: Tree) -> dict[str, FaceAnnotation]:
    """Returns the annotations of the Hugging Face release, by thermal image stem."""
    annotations = {}
    for _, path in tree.match(rf"iron/{_SPLIT_PATTERN}/labels\.jsonl"):
        text = tables.read_text(path)
        if not text.strip():
            raise UserError(f"{path} is empty. Extract the file again.")
        for line_number, line in enumerate(text.splitlines(), 1):
            if not line.strip():
                continue
            try:
                label = json.loads(line)
                stem = posixpath.splitext(posixpath.basename(label["image"]))[0]
                groups = [label[group] for group in _LANDMARK_GROUPS]
                annotations[stem] = _create_annotation(label["face"], groups)
            except _PARSE_ERRORS as error:
                raise _create_parse_error(f"{path}, line {line_number}", error) from error
    return annotations


def _read_labelme_annotations(
    tree: Tree, excluded_stems: Collection[str]
) -> dict[str, FaceAnnotation]:
    """Returns the annotations of the home page's release, by thermal image stem."""
    paths = {
        path.stem: path
        for palette in ("iron", "gray")  # Both have annotations, and the last takes precedence.
        for _, path in tree.match(rf"{palette}/{_SPLIT_PATTERN}/json/[\d_]+\.json")
    }
    return {
        stem: _read_labelme_file(path) for stem, path in paths.items() if stem not in excluded_stems
    }


def _read_labelme_file(path: Path) -> FaceAnnotation:
    try:
        shapes = json.loads(read_bytes(path))["shapes"]
        points = collections.defaultdict[str, list[Any]](list)
        for shape in shapes:
            points[shape["label"]] += shape["points"]
        box = points.pop("face", [])
        if points.keys() == {*_LANDMARK_GROUPS}:
            return _create_annotation(box, [points[group] for group in _LANDMARK_GROUPS])
        # The authors' scripts ignore the landmarks' labels, and read the shapes in file order.
        return _create_annotation(box, [s["points"] for s in shapes if s["label"] != "face"])
    except _PARSE_ERRORS as error:
        raise _create_parse_error(path, error) from error


def _create_annotation(box: Any, landmark_groups: Iterable[Any]) -> FaceAnnotation:
    """Returns a validated annotation. `box` is any two opposite corners, as LabelMe stores it."""
    corners = np.asarray(box, float).reshape(-1, 2)
    landmarks = np.array(
        [point for group in landmark_groups for point in np.reshape(group, (-1, 2))], float
    )
    if (len(corners), len(landmarks)) != (2, _LANDMARK_COUNT):
        raise ValueError(
            f"expected 2 box corners and {_LANDMARK_COUNT} landmarks, found {len(corners)} and "
            f"{len(landmarks)}"
        )
    if not np.isfinite([*corners, *landmarks]).all():
        raise ValueError("a coordinate is not a finite number")
    return FaceAnnotation.create(np.sort(corners, axis=0), landmarks)


def _create_parse_error(origin: object, error: Exception) -> UserError:
    cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
    return UserError(
        f"{origin} is not an SF-TL54 annotation: {cause}. Extract the file again, or delete the "
        "annotation to leave its image out."
    )
