"""The conversion of annotation coordinates to the pixels of a loaded image."""

from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from thermojax.errors import UserError
from thermojax.imaging.geometry import Matrix
from thermojax.imaging.images import IMAGE_SUFFIXES
from thermojax.records import Face, FaceAnnotation
from thermojax.storage import Path

Size = tuple[float, float]

# For each EXIF orientation, the map from the stored to the displayed unit square.
_ORIENTATION_MATRICES = {
    1: ((1, 0, 0), (0, 1, 0)),
    2: ((-1, 0, 1), (0, 1, 0)),
    3: ((-1, 0, 1), (0, -1, 1)),
    4: ((1, 0, 0), (0, -1, 1)),
    5: ((0, 1, 0), (1, 0, 0)),
    6: ((0, -1, 1), (1, 0, 0)),
    7: ((0, -1, 1), (-1, 0, 1)),
    8: ((0, 1, 0), (-1, 0, 1)),
}
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)
_ORIENTATION_BY_ROTATION = {0: 1, 90: 6, 180: 3, 270: 8}


class ImageAnnotations(NamedTuple):
    """The faces of one image file, in the coordinates of its annotation file.

    Attributes:
        faces: The attribute and the annotation of each face.
        size: The image's width and height according to the annotation file, if it states them.
        is_normalized: Whether coordinates are fractions of the width and height.
    """

    view: str
    faces: tuple[tuple[str, FaceAnnotation], ...]
    size: Size | None = None
    is_normalized: bool = False


def _create_orientation_matrix(orientation: int) -> Matrix:
    return np.array([*_ORIENTATION_MATRICES[orientation], (0, 0, 1)], float)


def _get_unrotated_size(shape: tuple[int, ...], degrees: int) -> Size:
    return (shape[0], shape[1]) if degrees % 180 else (shape[1], shape[0])


def _create_rotation(size: Size, shape: tuple[int, ...], degrees: int) -> Matrix:
    """Maps an image of `size` onto an array of `shape` that is rotated clockwise by `degrees`."""
    rotation = _create_orientation_matrix(_ORIENTATION_BY_ROTATION[degrees])
    return np.diag([shape[1], shape[0], 1]) @ rotation @ np.diag([1 / size[0], 1 / size[1], 1])


def rotate_thermal_faces(
    faces: tuple[Face, ...], shape: tuple[int, ...], degrees: int
) -> tuple[Face, ...]:
    """Rotates thermal annotations clockwise. `shape` is that of the rotated image."""
    matrix = _create_rotation(_get_unrotated_size(shape, degrees), shape, degrees)
    return tuple(face._replace(thermal=face.thermal.transform(matrix)) for face in faces)


def _read_header(path: Path) -> tuple[Size | None, int]:
    """Returns the size at which annotation tools display a file, and its EXIF orientation."""
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        return None, 1
    try:
        with path.open("rb") as file, Image.open(file) as image:
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            # Pillow applies a TIFF's orientation to its size, but not that of other formats.
            is_transposed = orientation in _TRANSPOSING_ORIENTATIONS and image.format != "TIFF"
            width, height = image.size[::-1] if is_transposed else image.size
    except (OSError, SyntaxError, ValueError):  # Such as a float64 TIFF, which only tifffile reads.
        return None, 1
    return (width, height), orientation if orientation in _ORIENTATION_MATRICES else 1


def _is_resized(first: Size, second: Size) -> bool:
    """Returns whether two sizes have one aspect ratio, to within a pixel of the smaller."""
    return abs(first[0] * second[1] - first[1] * second[0]) < max(*first, *second)


def _format_size(size: Size) -> str:
    return f"{size[0]:g}x{size[1]:g}"


def _create_pixel_matrix(
    annotations: ImageAnnotations, path: Path, shape: tuple[int, ...], degrees: int
) -> Matrix:
    loaded_size = _get_unrotated_size(shape, degrees)
    displayed_size, orientation = _read_header(path)
    displayed_size = displayed_size or loaded_size
    # A radiometric JPEG displays an enlargement of its thermal data.
    if displayed_size != loaded_size and not (
        orientation == 1 and _is_resized(displayed_size, loaded_size)
    ):
        raise UserError(
            f"{path} was annotated as a {_format_size(displayed_size)} image, which does not "
            f"correspond to its {_format_size(loaded_size)} thermal data. Convert it with "
            "`thermojax read --out`, and annotate the result."
        )
    size = annotations.size or displayed_size
    if annotations.is_normalized:
        return _create_rotation((1, 1), shape, degrees)
    if _is_resized(size, displayed_size):
        return _create_rotation(size, shape, degrees)
    if orientation in _TRANSPOSING_ORIENTATIONS and _is_resized(size[::-1], displayed_size):
        # The annotation tool ignored the EXIF orientation.
        normalization = _create_orientation_matrix(orientation) @ _create_rotation(size, (1, 1), 0)
        return _create_rotation((1, 1), shape, degrees) @ normalization
    raise UserError(
        f"{path} is {_format_size(displayed_size)}, but its annotations are for an image of "
        f"{_format_size(size)}. Use the images that were annotated."
    )


def create_faces(
    annotations: ImageAnnotations, path: Path, shape: tuple[int, ...], degrees: int
) -> list[Face]:
    """Returns the faces in the pixels of a loaded image, with their boxes clipped to it.

    Args:
        path: The image file.
        shape: The shape of the loaded image.
        degrees: The clockwise rotation that the reader applied.

    Raises:
        UserError: If the annotations do not correspond to the image.
    """
    if not annotations.faces:
        return []
    matrix = _create_pixel_matrix(annotations, path, shape, degrees)
    faces = []
    for attribute, stored in annotations.faces:
        box, landmarks = stored.transform(matrix)
        x0, y0, x1, y1 = clipped = np.clip(np.asarray(box), 0, shape[1::-1] * 2)
        if not (x0 < x1 and y0 < y1):
            raise UserError(f"{path} has the box {stored.box} outside the image. Correct it.")
        annotation = FaceAnnotation.create(clipped, landmarks)
        is_thermal = annotations.view == "thermal"
        face = Face(thermal=annotation) if is_thermal else Face(visible=annotation)
        faces.append(face._replace(attribute=attribute))
    return faces
