"""The contents of annotation files, independent of their format."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thermojax.data.coordinates import Size
from thermojax.errors import UserError, format_item_list
from thermojax.imaging.geometry import Box
from thermojax.storage import Path

Keypoints = tuple[tuple[float, float], ...]


class AnnotatedObject(NamedTuple):
    """One object of any class.

    Attributes:
        class_name: The normalized name, or the index of a class that has no name.
        keypoints: Empty unless every keypoint is labelled.
        is_crowd: Whether the box encloses several objects.
        has_unusable_keypoints: Whether the file has keypoints that `keypoints` omits.
    """

    class_name: str
    box: Box
    keypoints: Keypoints = ()
    is_crowd: bool = False
    has_unusable_keypoints: bool = False


class AnnotatedImage(NamedTuple):
    """An image file, with its declared split and size if the annotations state them."""

    path: Path
    objects: Sequence[AnnotatedObject]
    split: str = ""
    size: Size | None = None


@dataclasses.dataclass(frozen=True)
class AnnotationSet:
    """A dataset's images and objects.

    Attributes:
        class_names: The declared classes, which may include some without objects.
        is_normalized: Whether coordinates are fractions of the image's width and height.
        warnings: Descriptions of the files that were left out.
    """

    images: list[AnnotatedImage]
    class_names: Sequence[str] = ()
    is_normalized: bool = False
    warnings: Sequence[str] = ()


def compute_polygon_bounds(coordinates: Sequence[float]) -> Box:
    """Returns the bounds of the vertices `x y x y ...`."""
    xs = coordinates[::2]
    ys = coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def attach_keypoints(
    annotated: AnnotatedObject, points: np.ndarray, is_labelled: np.ndarray
) -> AnnotatedObject:
    """Adds `points` [count, 2] if all are labelled: a face has all of its landmarks or none."""
    if is_labelled.all():
        return annotated._replace(keypoints=tuple(map(tuple, points.tolist())))
    return annotated._replace(has_unusable_keypoints=bool(is_labelled.any()))


def reject_problems(origin: object, problems: Sequence[str]) -> None:
    if problems:
        raise UserError(format_item_list(f"{origin} has invalid annotations:", problems))


def describe_omitted_files(paths: Sequence[Path], description: str) -> list[str]:
    """Returns one warning about `paths`, or none if there are no paths."""
    return [f"Leaving out {len(paths)} {description}, such as {paths[0]}."] if paths else []
