"""Face annotation with trained runs, and face cropping, for `data register`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thermojax.errors import UserError
from thermojax.imaging import boxes, geometry
from thermojax.imaging.landmarks import compute_eye_alignment, get_scheme
from thermojax.pipelines.inference.faces import load_face_model
from thermojax.records import Face, FaceAnnotation, Record
from thermojax.runtime.scanning import Crop
from thermojax.storage import PathLike

_CONTEXT = 1.4


def create_annotator(
    detectors: Sequence[PathLike], landmarks: Sequence[PathLike]
) -> Callable[[Record], Record]:
    """Returns a function that adds the largest face's missing box and landmarks to each view."""
    detector_models = {
        model.view: model for model in (load_face_model(run, "detect") for run in detectors)
    }
    landmark_models = {
        model.view: model for model in (load_face_model(run, "landmarks") for run in landmarks)
    }
    if len(detector_models) < len(detectors) or len(landmark_models) < len(landmarks):
        raise UserError("Give at most one --detector and one --landmarks for each view.")

    def annotate_record(record: Record) -> Record:
        if len(record.faces) > 1:
            return record
        (face,) = record.faces or [Face(next(iter(record.subjects), ""))]
        for view in detector_models | landmark_models:
            image = getattr(record, view)
            annotation = getattr(face, view)
            detections = [{"box": annotation.box}] if annotation.box else []
            if not detections and view in detector_models:
                detections = detector_models[view].detect(image, record.name)
            if annotation.landmarks or not detections:
                continue
            largest = [max(detections, key=lambda f: boxes.compute_areas(np.array(f["box"])))]
            (best,) = (
                landmark_models[view].locate(image, largest, record.name)
                if view in landmark_models
                else largest
            )
            changes: dict[str, Any] = {
                view: FaceAnnotation.create(best["box"], best.get("landmarks", ()))
            }
            face = face._replace(**changes)
        return dataclasses.replace(record, faces=(face,))

    return annotate_record if detector_models or landmark_models else lambda record: record


def _compute_crop(annotation: FaceAnnotation) -> tuple[geometry.Matrix, int]:
    if get_scheme(len(annotation.landmarks)).eyes:
        return compute_eye_alignment(np.array(annotation.landmarks))
    box = np.array(annotation.box or geometry.compute_bounds(np.array(annotation.landmarks)))
    side = max(1, round(_CONTEXT * max(boxes.compute_sizes(box))))
    return Crop(side, _CONTEXT).compute_matrix(box, ()), side


def crop_faces(record: Record, source_faces: Sequence[Face]) -> list[Record]:
    """Returns a square pair for each annotated face, eye-aligned if it has eye landmarks.

    Args:
        record: An aligned pair, whose annotations position the crops.
        source_faces: The same faces as the source labels them. The crops keep these annotations.
    """
    assert record.visible is not None and record.thermal
    to_visible = geometry.create_stretch(record.thermal.values.shape, record.visible.shape)
    visible_scale = round(to_visible[0, 0])
    crops = []
    for face_index, face in enumerate(record.faces):
        views = face.thermal, face.visible.transform(np.linalg.inv(to_visible))
        annotation = max(views, key=lambda model: (len(model.landmarks), model.box is not None))
        if annotation == FaceAnnotation():
            continue
        matrix, side = _compute_crop(annotation)
        visible_matrix = to_visible @ matrix @ np.linalg.inv(to_visible)
        values = geometry.warp_image(record.thermal.values, matrix, (side, side))
        values = values if record.thermal.unit == "celsius" else np.rint(values)
        crops.append(
            dataclasses.replace(
                record,
                name=f"{record.name}_face{face_index + 1}"
                if len(record.faces) > 1
                else record.name,
                visible=geometry.warp_image(
                    record.visible, visible_matrix, (side * visible_scale,) * 2
                ),
                thermal=dataclasses.replace(record.thermal, values=values),
                subjects=(face.subject,) if face.subject else record.subjects,
                faces=tuple(
                    f.transform(visible_matrix, matrix)
                    for f in source_faces[face_index : face_index + 1]
                ),
            )
        )
    if not crops:
        raise UserError(
            "no face is annotated or detected; --crop=face needs boxes or a --detector."
        )
    return crops
