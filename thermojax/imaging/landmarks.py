"""Landmark schemes, and face alignment by the eyes."""

import dataclasses
import os
from typing import Any, NamedTuple, overload

import numpy as np
from PIL import Image

from thermojax.errors import UserError
from thermojax.imaging import boxes, geometry
from thermojax.imaging.conversion import (
    ImageLike,
    convert_to_pixel_array,
    convert_to_thermal,
    convert_to_visible,
)
from thermojax.imaging.geometry import Matrix, Points
from thermojax.imaging.previews import ImageArray
from thermojax.imaging.thermal import Thermal

# The eye centres after alignment, in fractions of the crop's side.
_EYE_POSITIONS = np.array([[0.36, 0.42], [0.64, 0.42]])


class Scheme(NamedTuple):
    """The meaning of a set of landmarks. None denotes unknown indices.

    Attributes:
        flip: `flip[i]` is the index of landmark `i` after a horizontal flip.
        eyes: The indices of the eye on the image's left, and of the eye on its right.
    """

    name: str
    inner_canthi: tuple[int, int] | None = None
    flip: tuple[int, ...] | None = None
    eyes: tuple[slice, slice] | None = None


def _concatenate_ranges(*ranges: tuple[int, int]) -> tuple[int, ...]:
    return tuple(i for a, b in ranges for i in (range(a, b - 1, -1) if a > b else range(a, b + 1)))


_FLIP_68 = _concatenate_ranges(
    (16, 0), (26, 17), (27, 30), (35, 31), (45, 42), (47, 46), (39, 36), (41, 40),
    (54, 48), (59, 55), (64, 60), (67, 65),
)  # fmt: skip
_SCHEMES = {
    5: Scheme("five", None, (1, 0, 2, 4, 3), np.s_[0:1, 1:2]),
    54: Scheme("sftl54", (39, 42), None, np.s_[36:42, 42:48]),
    68: Scheme("ibug68", (39, 42), _FLIP_68, np.s_[36:42, 42:48]),
}


def get_scheme(points: int) -> Scheme:
    return _SCHEMES.get(points, Scheme(f"custom{points}" if points else "none"))


def compute_eye_centers(points: Points) -> Points:
    eyes = get_scheme(len(points)).eyes
    if eyes is None:
        counts = ", ".join(map(str, _SCHEMES))
        raise UserError(f"Eye positions are defined for {counts} landmarks, not for {len(points)}.")
    return np.array([np.mean(points[eye], 0) for eye in eyes])


def compute_nme_normalizer(points: Points, box: np.ndarray) -> float:
    """Returns the divisor of the normalized mean error (NME), in pixels.

    It is the distance between the eye centres or, for a scheme without eyes, the box's side.
    """
    if get_scheme(len(points)).eyes is None:
        return float(np.sqrt(boxes.compute_areas(box)).clip(1))
    return float(np.linalg.norm(np.diff(compute_eye_centers(points), axis=0)).clip(1))


def get_five_point_weights(points: int) -> np.ndarray:
    """Returns the [5, 68] weights that give the eye centres, nose tip and mouth corners."""
    if points != 68:
        raise UserError(f"Five points can be taken from 68, but not from {points}.")
    identity = np.eye(points, dtype=np.float32)
    return np.vstack([compute_eye_centers(identity), identity[[30, 48, 54]]])


def compute_eye_alignment(points: Points, size: int | None = None) -> tuple[Matrix, int]:
    """Returns the matrix onto an upright square crop, and the crop's side in pixels.

    Without `size`, the face keeps its scale.
    """
    eyes = compute_eye_centers(points)
    size = size or max(1, round(np.linalg.norm(eyes[1] - eyes[0]) / np.ptp(_EYE_POSITIONS[:, 0])))
    return geometry.fit_similarity(eyes, _EYE_POSITIONS * size), size


@overload
def align_face(image: Thermal, landmarks: Any, size: int | None = None) -> Thermal: ...  # type: ignore[overload-overlap]


@overload
def align_face(image: ImageLike, landmarks: Any, size: int | None = None) -> np.ndarray: ...


def align_face(image: Any, landmarks: Any, size: int | None = None) -> np.ndarray | Thermal:
    """Returns a square crop with the eyes horizontal and at fixed positions.

    Args:
        image: A `Thermal` or an (h, w) or (h, w, c) array, whose unit and range are preserved; or
            a photograph as a PIL image or a path.
        landmarks: 5, 54 or 68 (x, y) points, in pixels.
        size: The crop's side in pixels. By default the face keeps its scale.
    """
    points = np.asarray(landmarks)
    if points.shape[1:] != (2,) or points.dtype.kind not in "uif" or not np.isfinite(points).all():
        raise UserError('landmarks must be finite [x, y] pairs, such as a face\'s "landmarks".')
    matrix, size = compute_eye_alignment(points, size)
    if isinstance(image, Thermal):
        thermal = convert_to_thermal(image)
        values = geometry.warp_image(thermal.values, matrix, (size, size))
        is_integral = thermal.unit != "celsius"
        return dataclasses.replace(thermal, values=np.rint(values) if is_integral else values)
    if isinstance(image, (str, os.PathLike, Image.Image)):
        pixels = convert_to_visible(image)
    else:
        pixels = convert_to_pixel_array(image, "the image")
    if pixels.dtype not in (np.uint8, np.uint16, np.float64):  # OpenCV warps few other dtypes.
        pixels = pixels.astype(np.float32, copy=False)
    return geometry.warp_image(pixels, matrix, (size, size)).view(ImageArray)
