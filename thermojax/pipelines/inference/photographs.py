"""Preprocessing of visible faces: alignment of a source by the eyes, and restoration."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from thermojax.data.sources.entries import Entry
from thermojax.data.sources.source import parse_sources
from thermojax.data.sources.writing import write_source
from thermojax.errors import UserError, format_item_list, validate_ranges
from thermojax.imaging import boxes, geometry
from thermojax.imaging.color import RgbImage
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.thermal_files import write_generated
from thermojax.imaging.images import IMAGE_SUFFIXES, read_picture
from thermojax.imaging.landmarks import align_face, compute_eye_alignment
from thermojax.parallel import map_catching_errors
from thermojax.pipelines.inference.faces import Results, load_face_model
from thermojax.records import Face, FaceAnnotation, Record
from thermojax.runtime.framing import NOWHERE
from thermojax.runtime.inputs import plan_outputs
from thermojax.storage import Path, PathLike

Annotator = Callable[[RgbImage, str], FaceAnnotation]


def create_annotator(detector: PathLike, landmarks: PathLike | None = None) -> Annotator:
    """Returns a function that gives the box and landmarks of a photograph's largest face."""
    detection_model = load_face_model(detector, "detect")
    landmark_model = load_face_model(landmarks, "landmarks") if landmarks else None
    for run, model in ((detector, detection_model), (landmarks, landmark_model)):
        if model and model.view == "thermal":
            raise UserError(f"{run} takes thermal images. Photographs need a visible model.")

    def annotate_face(image: RgbImage, origin: str) -> FaceAnnotation:
        if not (faces := detection_model.detect(image, origin)):
            raise UserError(f"No face was found in {origin}.")
        face = max(faces, key=lambda face: boxes.compute_areas(np.array(face["box"])))
        face = landmark_model.locate(image, [face], origin)[0] if landmark_model else face
        if "landmarks" not in face:
            raise UserError(f"{detector} finds no eyes. Add --landmarks, or use MTCNN.")
        return FaceAnnotation.create(face["box"], face["landmarks"])

    return annotate_face


def align_source(
    source: str,
    out: PathLike,
    detector: PathLike,
    landmarks: PathLike | None = None,
    size: int = 256,
) -> dict[str, Any]:
    """Writes the largest face of each photograph, with its labels, as a new source."""
    validate_ranges({"--size": size}, {"--size": (16, 2048)})
    annotate_face = create_annotator(detector, landmarks)
    errors = []
    entries = [
        dataclasses.replace(e, visible=e.thermal if e.halves else e.visible, thermal=None)
        for part in parse_sources(source)
        for e in part.create_listing().entries
        if e.visible or e.halves or e.render
    ]

    def align_entry(entry: Entry) -> tuple[Record, str]:
        record = entry.load(ReadOptions())
        origin = os.fspath(entry.visible or entry.labels.name)
        assert record.visible is not None
        if len(record.faces) > 1:
            raise UserError(f"{origin} is labelled with several faces.")
        annotation = annotate_face(record.visible, origin)
        matrix, _ = compute_eye_alignment(np.array(annotation.landmarks), size)
        face = next(iter(record.faces), Face())._replace(
            visible=annotation.transform(matrix), thermal=FaceAnnotation()
        )
        image = geometry.warp_image(record.visible, matrix, (size, size))
        return dataclasses.replace(record, visible=image, thermal=None, faces=(face,)), entry.split

    def iterate_records() -> Iterator[tuple[Record, str] | None]:
        for _, result in map_catching_errors(align_entry, entries):
            if isinstance(result, UserError):
                errors.append(str(result))
            yield None if isinstance(result, UserError) else result

    if len({entry.labels.name for entry in entries}) < len(entries):
        raise UserError("These sources have images of the same name. Align them one at a time.")
    try:
        return write_source(out, iterate_records(), len(entries)) | {"not_aligned": errors}
    except UserError as error:
        if errors and len(errors) == len(entries):
            raise UserError(format_item_list("No photograph could be aligned:", errors)) from error
        raise


def process_each_face(
    inputs: Sequence[PathLike],
    out: PathLike,
    detector: PathLike | None,
    landmarks: PathLike | None,
    size: int,
    process_face: Callable[[RgbImage, Path, Path], dict[str, Any]],
) -> Results:
    """Calls `process_face(image, output_stem, input_path)` for each photograph.

    With a `detector`, the image is the largest face, aligned to `size` pixels.
    """
    stems = plan_outputs(inputs, IMAGE_SUFFIXES, out)
    annotate_face = create_annotator(detector, landmarks) if detector else None

    def process_file(path: Path) -> dict[str, Any]:
        image = read_picture(path)
        if annotate_face:
            image = align_face(
                image, np.array(annotate_face(image, os.fspath(path)).landmarks), size
            )
        if stems[path].with_name(f"{stems[path].name}.png") == path:
            raise UserError(f"{path} would be replaced. Choose another --out.")
        return process_face(image, stems[path], path)

    for path, result in map_catching_errors(process_file, stems):
        metadata = {"error": str(result)} if isinstance(result, UserError) else result
        yield {"file": os.fspath(path), **metadata}


def restore(
    run: PathLike,
    inputs: Sequence[PathLike],
    out: PathLike,
    detector: PathLike | None = None,
    landmarks: PathLike | None = None,
) -> Results:
    """Writes each face at the model's size. Without `detector`, each image is one aligned face."""
    model = load_face_model(run, "restore")

    def restore_face(image: RgbImage, stem: Path, input_path: Path) -> dict[str, Any]:
        restored, _ = model.generate_visible(image, NOWHERE, "restore")
        output = write_generated(stem, restored, model.simulated, input_path)
        return {"output": os.fspath(output), "generated": True, "simulated": model.simulated}

    return process_each_face(inputs, out, detector, landmarks, model.size, restore_face)
