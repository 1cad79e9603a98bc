"""Entries, which locate a source's records, and metadata, which summarizes loaded records."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from thermojax.data.coordinates import ImageAnnotations, create_faces, rotate_thermal_faces
from thermojax.data.sources.frame_reader import FrameReader
from thermojax.errors import UserError
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.thermal_files import read_thermal, read_views
from thermojax.imaging.images import read_picture
from thermojax.imaging.thermal import Unit, compute_display_range
from thermojax.records import Face, Record, serialize_faces
from thermojax.storage import Path, compute_digest

MAX_RECORDS = 1_000_000
VIEWS = ("visible", "thermal")
SPLITS = ("train", "val", "test")
SPLIT_NAMES = {name: name for name in SPLITS} | {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "testing": "test",
}
# The end of `Entry.sequence` for Roboflow's augmented copies of one image.
AUGMENTATION_SUFFIX = ".rf"


@dataclasses.dataclass(frozen=True)
class Entry:
    """The files or the renderer of one record.

    Attributes:
        labels: The record without its images.
        split: The split that the source declares, or empty.
        halves: Whether an 8-bit `thermal` file is a side-by-side pair.
        render: Returns the complete record, for a source without files.
        names: The subjects as the source spells them; those in `labels` are case-folded.
        sequence: The name that the frames of one file, or the copies of one image, have in common.
        annotations: The faces from annotation files, which `load` converts to pixels. They replace
            the faces of `labels`.
        frame_reader: The reader that the frames of a multi-frame `thermal` file share.
    """

    labels: Record
    split: str = ""
    visible: Path | None = None
    thermal: Path | None = None
    frame: int = 0
    halves: bool = False
    render: Callable[[], Record] | None = None
    names: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    sequence: str = ""
    annotations: tuple[ImageAnnotations, ...] = ()
    frame_reader: FrameReader | None = dataclasses.field(default=None, compare=False, repr=False)

    def load(self, options: ReadOptions) -> Record:
        if self.render:
            record = self.render()
            if record.thermal and options.unit == "display":
                return dataclasses.replace(record, thermal=record.thermal.convert_to_display())
            return record
        visible = None
        thermal = None
        problems = []
        try:
            visible = read_picture(self.visible) if self.visible else None
        except UserError as error:
            problems.append(str(error))
        try:
            if self.thermal and self.frame_reader:
                frame = self.frame_reader.read_frame(self.frame, options)
                thermal = frame.thermal
                visible = visible if self.visible else frame.load_photograph()
            elif self.thermal and self.visible:
                thermal = read_thermal(self.thermal, options, self.frame)
            elif self.thermal:
                visible, thermal = read_views(self.thermal, options, self.frame, halves=self.halves)
        except UserError as error:
            is_photograph = self.annotations and "palette" in str(error)
            hint = " For photographs, add :view=visible to the source." if is_photograph else ""
            problems.append(f"{error}{hint}")
        if problems:
            raise UserError("\n  ".join(problems))
        record = dataclasses.replace(self.labels, visible=visible, thermal=thermal)
        return dataclasses.replace(record, faces=self._create_faces(record, options.rotate or 0))

    def _create_faces(self, record: Record, degrees: int) -> tuple[Face, ...]:
        """Returns the faces in the pixels of `record`, whose thermal view `degrees` rotated."""
        if not self.annotations:
            if degrees and record.thermal:
                return rotate_thermal_faces(record.faces, record.thermal.values.shape, degrees)
            return record.faces
        thermal_values = record.thermal.values if record.thermal else None
        images = {"visible": record.visible, "thermal": thermal_values}
        faces_by_view = []
        for annotations in sorted(self.annotations, key=lambda a: VIEWS.index(a.view)):
            path = getattr(self, annotations.view)
            image = images[annotations.view]
            if path and image is not None:
                rotation = degrees if annotations.view == "thermal" else 0
                faces_by_view.append(create_faces(annotations, path, image.shape, rotation))
        match faces_by_view:
            case [[visible_face], [thermal_face]]:
                faces = [thermal_face._replace(visible=visible_face.visible)]
            case _:
                faces = [face for view_faces in faces_by_view for face in view_faces]
        # A directory names one subject, who cannot be identified among several faces.
        if len(faces) == len(record.subjects) == 1:
            return (faces[0]._replace(subject=record.subjects[0]),)
        return tuple(faces)


class LayoutSummary(NamedTuple):
    """How a source's files were interpreted, and what was left out.

    Attributes:
        format: `images`, `manifest`, `cyclegan` or an annotation format; empty for a named dataset.
        classes: The number of boxes of each face class of an annotation format.
        ignored_boxes: The number of boxes that are not faces, by class.
        ignored_files: The number of files that are not read, by suffix.
    """

    format: str = ""
    classes: Mapping[str, int] = {}
    ignored_boxes: Mapping[str, int] = {}
    ignored_columns: Sequence[str] = ()
    ignored_files: Mapping[str, int] = {}
    warnings: Sequence[str] = ()


class Listing(NamedTuple):
    """A source's entries and the options for reading them.

    Attributes:
        population: A name common to the sources that contain the same subjects.
        render_version: The version of the builder that renders the entries, if one does.
    """

    entries: list[Entry]
    options: ReadOptions
    population: str = ""
    render_version: str = ""
    summary: LayoutSummary = LayoutSummary()


def validate_record_count(count: int, origin: object) -> None:
    if count > MAX_RECORDS:
        raise UserError(f"{origin} has over {MAX_RECORDS:,} records, which is the limit.")


def list_required_views(required_fields: Sequence[str]) -> list[str]:
    """Returns the views that a method with `required_fields` reads."""
    return [view for view in VIEWS if view in required_fields or "either" in required_fields]


class RecordMetadata(NamedTuple):
    """The properties of a record that are available without loading it.

    Attributes:
        pixels: A digest of the images, which identifies the record independently of its path.
        labels: A digest of the faces and the session.
        landmarks: The number of landmarks per face.
        annotation_kinds: The annotations of each view, such as `thermal boxes`. Landmarks imply a
            box.
        sequence: See `Entry.sequence`.
        inlier_range: `low` and `high` without outliers such as dead pixels.
    """

    name: str
    split: str
    subjects: tuple[str, ...]
    sensor: str
    pixels: str
    labels: str
    landmarks: int
    visible_shape: tuple[int, ...] | None
    thermal_shape: tuple[int, ...] | None = None
    unit: Unit | None = None
    low: float = 0
    high: float = 0
    generated: bool = False
    simulated: bool = False
    attributes: tuple[str, ...] = ()
    annotation_kinds: tuple[str, ...] = ()
    session: str = ""
    sequence: str = ""
    inlier_range: tuple[float, float] = (0, 0)

    def has(self, field: str, view: str) -> bool:
        """Returns whether the record has `field`.

        Args:
            field: A view, `either`, `attributes`, `subjects`, `boxes` or `landmarks`.
            view: The view to which `boxes` and `landmarks` refer.
        """
        if field in VIEWS:
            return bool(getattr(self, f"{field}_shape"))
        if field in ("attributes", "subjects"):
            return bool(getattr(self, field))
        return field == "either" or f"{view} {field}" in self.annotation_kinds

    @property
    def paired(self) -> bool:
        return bool(self.visible_shape and self.thermal_shape)


def serialize_metadata(metadata: RecordMetadata) -> dict[str, Any]:
    """Returns one element of `items` in a packaged copy's `metadata.json`."""
    return {
        "name": metadata.name,
        "split": metadata.split,
        "subjects": metadata.subjects,
        "sensor": metadata.sensor,
        "pixels": metadata.pixels,
        "labels": metadata.labels,
        "landmarks": metadata.landmarks,
        "visible_shape": metadata.visible_shape,
        "thermal_shape": metadata.thermal_shape,
        "unit": metadata.unit,
        "low": metadata.low,
        "high": metadata.high,
        "generated": metadata.generated,
        "simulated": metadata.simulated,
        "attributes": metadata.attributes,
        "marked": metadata.annotation_kinds,
        "session": metadata.session,
        "sequence": metadata.sequence,
        "inlier_range": metadata.inlier_range,
    }


def _parse_shape(stored: list[int] | None) -> tuple[int, ...] | None:
    return None if stored is None else tuple(stored)


def parse_metadata(stored: dict[str, Any]) -> RecordMetadata:
    """Parses the output of `serialize_metadata`."""
    return RecordMetadata(
        name=stored["name"],
        split=stored["split"],
        subjects=tuple(stored["subjects"]),
        sensor=stored["sensor"],
        pixels=stored["pixels"],
        labels=stored["labels"],
        landmarks=stored["landmarks"],
        visible_shape=_parse_shape(stored["visible_shape"]),
        thermal_shape=_parse_shape(stored["thermal_shape"]),
        unit=stored["unit"],
        low=stored["low"],
        high=stored["high"],
        generated=stored["generated"],
        simulated=stored["simulated"],
        attributes=tuple(stored["attributes"]),
        annotation_kinds=tuple(stored["marked"]),
        session=stored["session"],
        sequence=stored["sequence"],
        inlier_range=tuple(stored["inlier_range"]),
    )


# The keys are an input of the fingerprint, so adding one invalidates existing packaged copies.
METADATA_KEYS = tuple(serialize_metadata(RecordMetadata("", "", (), "", "", "", 0, None)))


def summarize_record(record: Record, split: str) -> RecordMetadata:
    visible = record.visible
    thermal = record.thermal
    pixels = hashlib.sha256()
    for view in (visible, thermal and thermal.values):
        pixels.update(b"" if view is None else np.ascontiguousarray(view).data)
    annotations = [(view, getattr(face, view)) for face in record.faces for view in VIEWS]
    annotation_kinds = {
        f"{view} boxes"
        for view, annotation in annotations
        if annotation.box or annotation.landmarks
    }
    annotation_kinds |= {
        f"{view} landmarks" for view, annotation in annotations if annotation.landmarks
    }
    metadata = RecordMetadata(
        record.name,
        split,
        record.subjects,
        record.sensor,
        pixels.hexdigest()[:16],
        compute_digest([serialize_faces(record.faces), record.session]),
        max((len(annotation.landmarks) for _, annotation in annotations), default=0),
        None if visible is None else visible.shape[:2],
        attributes=tuple(face.attribute for face in record.faces if face.attribute),
        annotation_kinds=tuple(sorted(annotation_kinds)),
        session=record.session,
    )
    if thermal is None:
        return metadata
    low = float(thermal.values.min())
    high = float(thermal.values.max())
    return metadata._replace(
        thermal_shape=thermal.values.shape,
        unit=thermal.unit,
        low=low,
        high=high,
        inlier_range=(low, high)
        if thermal.unit == "display"
        else compute_display_range(thermal.values),
        generated=thermal.generated,
        simulated=thermal.simulated,
    )
