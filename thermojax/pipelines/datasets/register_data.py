"""Aligning a source's pairs, and writing them as a new source."""

import collections
import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from thermojax import storage
from thermojax.data import registration
from thermojax.data.alignment import create_registration_pair, sample_evenly
from thermojax.data.sources.entries import Entry, Listing
from thermojax.data.sources.source import parse_sources
from thermojax.data.sources.writing import claim_output_directory, write_source
from thermojax.errors import UserError
from thermojax.imaging import geometry, tables
from thermojax.imaging.geometry import Matrix
from thermojax.parallel import map_catching_errors
from thermojax.pipelines.datasets.face_crops import create_annotator, crop_faces
from thermojax.records import Record

_RIG_SAMPLE_COUNT = 12
_MAX_VISIBLE_SCALE = 4
_MIN_SIDE = 16

Annotator = Callable[[Record], Record]


class AlignmentResult(NamedTuple):
    records: list[Record]
    method: str
    residual_px: float
    matrix: Matrix
    crop: tuple[int, int, int, int]


def _match_landmarks(record: Record) -> np.ndarray:
    """Returns the landmarks that both views have, with shape [point, view, xy]."""
    faces = [f for f in record.faces if len(f.visible.landmarks) == len(f.thermal.landmarks) > 1]
    points = [p for f in faces for p in zip(f.visible.landmarks, f.thermal.landmarks, strict=True)]
    return np.reshape(points, (-1, 2, 2))


def _estimate_transform(pairs: list[registration.Pair], points: np.ndarray) -> tuple[Matrix, str]:
    if len(points):
        return geometry.fit_similarity(points[:, 0], points[:, 1]), "landmarks"
    alignment = registration.register_pairs(pairs)
    if not alignment.found:
        raise UserError("the two views share too little structure.")
    return alignment.matrix, "structure"


def _load_pair(entry: Entry, listing: Listing) -> Record:
    record = entry.load(listing.options)
    if record.visible is None or not record.thermal:
        raise UserError("it has only one view.")
    return record


def _estimate_rig_transforms(
    listing: Listing, annotate_record: Annotator
) -> dict[tuple, tuple[Matrix, str]]:
    """Estimates one transform per sensor and pair of image sizes, from a sample of its pairs."""

    def read_rig_key(entry: Entry) -> tuple:
        return _get_rig_key(_load_pair(entry, listing))

    groups = collections.defaultdict(list)
    rig_transforms = {}
    for entry, key in map_catching_errors(read_rig_key, listing.entries):
        if not isinstance(key, UserError):
            groups[key].append(entry)
    for key, entries in groups.items():
        records = (
            annotate_record(_load_pair(entry, listing))
            for entry in sample_evenly(entries, _RIG_SAMPLE_COUNT)
        )
        pairs, points = zip(
            *((create_registration_pair(r), _match_landmarks(r)) for r in records), strict=True
        )
        try:
            rig_transforms[key] = _estimate_transform(list(pairs), np.concatenate(points))
        except UserError:
            continue  # Each of its pairs is then reported.
    return rig_transforms


def _get_rig_key(record: Record) -> tuple:
    assert record.visible is not None and record.thermal
    return record.sensor, record.visible.shape, record.thermal.values.shape


def apply_alignment(record: Record, matrix: Matrix) -> tuple[Record, tuple[int, int, int, int]]:
    """Returns both views cropped to their common field of view, and its box in thermal pixels.

    Thermal values are never resampled. The visible view keeps up to four times their resolution.
    """
    assert record.visible is not None and record.thermal
    x0, y0, x1, y1 = crop = geometry.find_covered_box(
        matrix, record.visible.shape, record.thermal.values.shape
    )
    if min(x1 - x0, y1 - y0) < _MIN_SIDE:
        raise UserError("the two views hardly overlap.")
    visible_scale = int(
        np.clip(round(1 / geometry.compute_magnification(matrix)), 1, _MAX_VISIBLE_SCALE)
    )
    thermal_matrix = geometry.create_translation(-x0, -y0)
    visible_matrix = geometry.create_scaling(visible_scale) @ thermal_matrix @ matrix
    faces = (face.transform(visible_matrix, thermal_matrix) for face in record.faces)
    return dataclasses.replace(
        record,
        visible=geometry.warp_image(
            record.visible, visible_matrix, ((y1 - y0) * visible_scale, (x1 - x0) * visible_scale)
        ),
        thermal=dataclasses.replace(record.thermal, values=record.thermal.values[y0:y1, x0:x1]),
        faces=tuple(faces),
    ), crop


def _align_record(
    record: Record,
    rig_transforms: dict[tuple, tuple[Matrix, str]] | None,
    annotate_record: Annotator,
    crop_to_faces: bool,
) -> AlignmentResult:
    """Aligns one pair. Predicted annotations are used to align and crop, but are not written."""
    annotated = annotate_record(record)
    pair = create_registration_pair(record)
    points = _match_landmarks(annotated)
    if rig_transforms is not None and _get_rig_key(record) not in rig_transforms:
        raise UserError("its rig's views share too little structure.")
    matrix, method = (
        _estimate_transform([pair], points)
        if rig_transforms is None
        else rig_transforms[_get_rig_key(record)]
    )
    aligned, crop = apply_alignment(record, matrix)
    if len(points):
        errors = geometry.transform_points(matrix, points[:, 0]) - points[:, 1]
        residual = float(np.sqrt(np.square(errors).sum(1).mean()))
    else:
        residual = registration.measure_residual_px(pair, matrix)
    if crop_to_faces:
        faces = crop_faces(apply_alignment(annotated, matrix)[0], aligned.faces)
        return AlignmentResult(faces, method, residual, matrix, crop)
    return AlignmentResult([aligned], method, residual, matrix, crop)


def register_source(
    source: str,
    out: storage.PathLike,
    rig: bool = False,
    manual_dir: str = "",
    crop: str | None = None,
    detectors: Sequence[storage.PathLike] = (),
    landmarks: Sequence[storage.PathLike] = (),
) -> dict[str, Any]:
    """Aligns each pair of `source`, and writes the result to `out`.

    Pairs with landmarks in both views are aligned by those, and others by their structure.
    `out/registration.csv` lists each pair's transform. Pairs that fail are reported and omitted.

    Args:
        rig: Whether to estimate one transform for all pairs of a sensor and image size.
        crop: `face` crops each pair to its faces.
        detectors: Detector runs, at most one per view, for faces that the source does not annotate.
        landmarks: Landmark runs, at most one per view, for faces without landmarks.
    """
    part, *others = parse_sources(source)
    if others:
        raise UserError("Register one source at a time.")
    if crop not in (None, "face"):
        raise UserError(f"crop is {crop!r}; the only choice is face.")
    directory = claim_output_directory(out)
    listing = part.create_listing(manual_dir)
    annotate_record = create_annotator(detectors, landmarks)
    rig_transforms = _estimate_rig_transforms(listing, annotate_record) if rig else None
    header = ["name", "by", "residual_px", *"abcdef", "crop_x0", "crop_y0", "crop_x1", "crop_y1"]
    rows: list[list[Any]] = []
    failures: dict[str, str] = {}

    def iterate_aligned_records() -> Iterator[tuple[Record, str] | None]:
        def align_entry(entry: Entry) -> AlignmentResult:
            return _align_record(
                _load_pair(entry, listing),
                rig_transforms,
                annotate_record,
                crop_to_faces=bool(crop),
            )

        for entry, result in map_catching_errors(align_entry, listing.entries):
            if isinstance(result, UserError):
                failures[entry.labels.name] = str(result)
                yield None
            else:
                values = np.round([result.residual_px, *result.matrix[:2].flat], 6).tolist()
                rows.append([entry.labels.name, result.method, *values, *result.crop])
                yield from ((record, entry.split) for record in result.records)
        if not rows:
            name, reason = next(iter(failures.items()))
            hint = "" if rig else " If the cameras were fixed together, try --rig."
            raise UserError(f"No pair could be aligned. For {name}, {reason}{hint}")

    summary = write_source(directory, iterate_aligned_records(), len(listing.entries))
    storage.write_atomically(directory / "registration.csv", tables.format_csv([header, *rows]))
    return summary | {
        "transforms": os.fspath(directory / "registration.csv"),
        "median_residual_px": round(float(np.median([row[2] for row in rows])), 2),
        "not_aligned": failures,
    }
