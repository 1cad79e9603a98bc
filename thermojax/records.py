"""The record type that every method reads, and its serializers."""

import dataclasses
import json
from typing import Any, NamedTuple

import numpy as np

from thermojax.imaging import geometry
from thermojax.imaging.color import RgbImage
from thermojax.imaging.thermal import Thermal


class FaceAnnotation(NamedTuple):
    """A face's box and landmarks in one view, in pixels from the top left corner."""

    box: geometry.Box | None = None
    landmarks: tuple[tuple[float, float], ...] = ()

    @classmethod
    def create(cls, box: object = None, landmarks: object = ()) -> "FaceAnnotation":
        """Creates an annotation from array-likes, rounded to a thousandth of a pixel."""
        points = np.asarray(landmarks, float).reshape(-1, 2).round(3).tolist()
        corners = None if box is None else tuple(np.asarray(box, float).ravel().round(3).tolist())
        return cls(corners, tuple(map(tuple, points)))

    def transform(self, matrix: geometry.Matrix) -> "FaceAnnotation":
        box = self.box and geometry.compute_bounds(
            geometry.transform_points(matrix, geometry.list_corners(self.box))
        )
        return FaceAnnotation.create(
            box, geometry.transform_points(matrix, np.reshape(self.landmarks, (-1, 2)))
        )


class Face(NamedTuple):
    subject: str = ""
    attribute: str = ""
    distance_m: float | None = None
    offset_m: float | None = None
    visible: FaceAnnotation = FaceAnnotation()
    thermal: FaceAnnotation = FaceAnnotation()

    def transform(self, visible_matrix: geometry.Matrix, thermal_matrix: geometry.Matrix) -> "Face":
        return self._replace(
            visible=self.visible.transform(visible_matrix),
            thermal=self.thermal.transform(thermal_matrix),
        )


@dataclasses.dataclass(frozen=True)
class Record:
    """A visible view, a thermal view or both, with any number of faces.

    Attributes:
        name: Unique within its source.
        subjects: The depicted people or scenes, annotated or not. Each is in only one split.
    """

    name: str
    visible: RgbImage | None = None
    thermal: Thermal | None = None
    source: str = ""
    sensor: str = ""
    session: str = ""
    subjects: tuple[str, ...] = ()
    faces: tuple[Face, ...] = ()


# The keys below and their order are stored, and are inputs of the dataset digest.


def _serialize_annotation(annotation: FaceAnnotation) -> dict[str, Any]:
    return {"box": annotation.box, "landmarks": annotation.landmarks}


def _parse_annotation(stored: dict[str, Any]) -> FaceAnnotation:
    return FaceAnnotation.create(stored["box"], stored["landmarks"])


def serialize_faces(faces: tuple[Face, ...]) -> str:
    """Returns the JSON text that a packaged record stores in its `faces` feature."""
    return json.dumps([
        {
            "subject": face.subject,
            "attribute": face.attribute,
            "distance_m": face.distance_m,
            "offset_m": face.offset_m,
            "visible": _serialize_annotation(face.visible),
            "thermal": _serialize_annotation(face.thermal),
        }
        for face in faces
    ])  # fmt: skip


def parse_faces(text: str | bytes) -> tuple[Face, ...]:
    """Parses the output of `serialize_faces`."""
    return tuple(
        Face(
            subject=stored["subject"],
            attribute=stored["attribute"],
            distance_m=stored["distance_m"],
            offset_m=stored["offset_m"],
            visible=_parse_annotation(stored["visible"]),
            thermal=_parse_annotation(stored["thermal"]),
        )
        for stored in json.loads(text)
    )


def serialize_labels(record: Record) -> dict[str, Any]:
    """Returns `record` without its images, as hashed into a packaged copy's fingerprint."""
    return {
        "name": record.name,
        "visible": None,
        "thermal": None,
        "source": record.source,
        "sensor": record.sensor,
        "session": record.session,
        "subjects": record.subjects,
        "faces": [
            [
                face.subject,
                face.attribute,
                face.distance_m,
                face.offset_m,
                [face.visible.box, face.visible.landmarks],
                [face.thermal.box, face.thermal.landmarks],
            ]
            for face in record.faces
        ],
    }
