"""Validation of a source before training."""

import collections
import os
from typing import Any

import cv2
import numpy as np
from tqdm import tqdm

from thermojax import storage
from thermojax.data import alignment, splits
from thermojax.data.sources.entries import (
    AUGMENTATION_SUFFIX,
    Entry,
    Listing,
    RecordMetadata,
    summarize_record,
)
from thermojax.data.sources.layout import count_suffixes, format_counts
from thermojax.data.sources.source import Source, parse_sources
from thermojax.errors import UserError
from thermojax.imaging import geometry
from thermojax.imaging.color import RgbImage
from thermojax.imaging.drawing import draw_faces
from thermojax.imaging.formats.provenance import encode_png_with_metadata, read_metadata
from thermojax.imaging.images import resize_image
from thermojax.imaging.landmarks import get_scheme
from thermojax.imaging.palettes import colorize_fractions
from thermojax.parallel import map_catching_errors
from thermojax.records import Face, Record

_TILE_PX = 256
_PAIRS_PER_ROW = 2
_MAX_REPORTED_SIZES = 5


def check_source(
    source: str, manual_dir: str = "", sheet: storage.PathLike | None = None
) -> list[dict[str, Any]]:
    """Reads every file, and returns a report on each part of a SOURCE.

    A report's `problems` lists what would prevent paired training.

    Args:
        sheet: The path of a sample grid (PNG) to write. No other file is written.
    """
    if (
        sheet
        and (path := storage.resolve_path(sheet)).exists()
        and not read_metadata(path).get("sheet")
    ):
        raise UserError(f"{sheet} exists and is not a contact sheet. Choose another --sheet.")
    reports = []
    samples = []
    for part in parse_sources(source):
        report, sample = _check_listing(part, part.create_listing(manual_dir))
        reports.append(report)
        samples += sample
    if sheet and samples:
        content = encode_png_with_metadata(draw_sample_grid(samples), {"sheet": True})
        storage.write_atomically(storage.resolve_path(sheet), content, private=True)
        return [report | {"sheet": os.fspath(sheet)} for report in reports]
    return reports


def _check_listing(source: Source, listing: Listing) -> tuple[dict[str, Any], list[RgbImage]]:
    def read_entry_metadata(entry: Entry) -> tuple[RecordMetadata, tuple[Face, ...]]:
        record = entry.load(listing.options)
        return summarize_record(record, entry.split), record.faces

    readable = []
    errors: dict[str, None] = {}  # The frames of a damaged file have the same error.
    annotation_counts = collections.Counter[str]()
    results = map_catching_errors(read_entry_metadata, listing.entries)
    for entry, result in tqdm(results, "Reading", len(listing.entries), leave=False, delay=1):
        if isinstance(result, UserError):
            errors |= dict.fromkeys(str(result).split("\n  "))
        else:
            readable.append((entry, result[0]))
            annotation_counts.update(_count_annotations(result[1]))
    unreadable = list(errors)
    items = [item for _, item in readable]
    paired = [entry for entry, item in readable if item.paired]
    annotated = [entry for entry, item in readable if item.annotation_kinds]
    sampled_entries = alignment.sample_evenly(
        paired or annotated or [entry for entry, _ in readable], alignment.SAMPLE_COUNT
    )
    sample = [_create_preview(entry.load(listing.options)) for entry in sampled_entries]
    distance = alignment.measure_misalignment([pair for _, pair in sample if pair])

    names = collections.defaultdict(list)
    for item in items:
        names[item.pixels].append(item.name)
    leaks = splits.list_keys_in_several_splits(
        (subject, item.split) for item in items for subject in item.subjects
    )
    units = collections.Counter(item.unit for item in items if item.unit)
    thermal = [item for item in items if item.unit]
    summary = listing.summary
    paths = {path for e in listing.entries for path in (e.visible, e.thermal) if path}
    suffix_counts = format_counts(count_suffixes(paths) | dict(summary.ignored_files))
    attributes = collections.Counter(name for item in items for name in item.attributes)
    problems = {
        f"no file is usable among {suffix_counts}": not items,
        f"{len(unreadable)} files cannot be read": unreadable,
        "the thermal files have several units": len(units) > 1,
        f"{len(leaks)} subjects are in more than one split": leaks,
        "the views are misaligned: see data register": (distance or 0) > alignment.MAX_MISALIGNMENT,
    }
    return {
        "source": source.name,
        "format": summary.format or None,
        "records": len(items),
        "pairs": len(paired),
        "subjects": len({subject for item in items for subject in item.subjects}),
        "splits": collections.Counter(item.split or "undeclared" for item in items),
        "sensors": collections.Counter(item.sensor or source.name for item in items),
        "visible_sizes": _count_sizes([item.visible_shape for item in items]),
        "thermal_sizes": _count_sizes([item.thermal_shape for item in items]),
        "units": units,
        "range": [min(i.low for i in thermal), max(i.high for i in thermal)] if thermal else None,
        "landmarks": get_scheme(max((item.landmarks for item in items), default=0)).name,
        "boxes": annotation_counts["boxes"],
        "records_without_boxes": len(items) - len(annotated),
        "faces_with_landmarks": annotation_counts["landmarks"],
        "classes": dict(summary.classes or attributes),
        "ignored_boxes": dict(summary.ignored_boxes),
        "ignored_columns": list(summary.ignored_columns),
        "ignored_files": dict(summary.ignored_files),
        "simulated": bool(items) and all(item.simulated for item in items),
        "generated": sum(item.generated for item in items),
        "misalignment_percent_of_width": None if distance is None else round(100 * distance, 1),
        "unreadable": unreadable,
        "unpaired": [
            os.fspath(e.visible or e.thermal or "") for e, i in readable if paired and not i.paired
        ],
        "duplicates": [
            duplicate_names for duplicate_names in names.values() if len(duplicate_names) > 1
        ],
        "duplicates_across_splits": splits.list_keys_in_several_splits(
            (names[i.pixels][0], i.split) for i in items
        ),
        "augmented_copies_across_splits": splits.list_keys_in_several_splits(
            (entry.sequence.removesuffix(AUGMENTATION_SUFFIX), entry.split)
            for entry, _ in readable
            if entry.sequence.endswith(AUGMENTATION_SUFFIX)
        ),
        "subjects_across_splits": leaks,
        "warnings": list(summary.warnings),
        "problems": [problem for problem, is_present in problems.items() if is_present],
    }, [tiles for tiles, _ in sample]


def _count_annotations(faces: tuple[Face, ...]) -> dict[str, int]:
    """Counts the faces that have a box, and those that have landmarks, in either view."""
    return {
        "boxes": sum(bool(face.visible.box or face.thermal.box) for face in faces),
        "landmarks": sum(bool(face.visible.landmarks or face.thermal.landmarks) for face in faces),
    }


def _draw_annotations(
    tile: RgbImage, record: Record, view: str, shape: tuple[int, ...]
) -> RgbImage:
    """Draws the faces of `view` on `tile`, which is a resized image of `shape`."""
    matrix = geometry.create_stretch(shape, tile.shape)
    faces = []
    for face in record.faces:
        box, landmarks = getattr(face, view).transform(matrix)
        fields = {"box": box, "landmarks": landmarks, "attribute": box and face.attribute}
        faces.append({key: value for key, value in fields.items() if value})
    # A black outline keeps the annotations visible on warm skin, which is yellow.
    outline = cv2.dilate(draw_faces(np.zeros_like(tile), faces).max(axis=-1), np.ones((3, 3)))
    return draw_faces(tile * (outline == 0)[..., None], faces)


def _count_sizes(shapes: list[tuple[int, ...] | None]) -> dict[str, int]:
    counts = collections.Counter(f"{shape[1]}x{shape[0]}" for shape in shapes if shape)
    common = dict(counts.most_common(_MAX_REPORTED_SIZES))
    other_count = counts.total() - sum(common.values())
    return common | ({"other": other_count} if other_count else {})


def _create_preview(record: Record) -> tuple[RgbImage, Any]:
    """Returns a row of the visible view, thermal view and overlay, and the registration pair."""
    view: Any = record.thermal.values if record.thermal else record.visible
    shape = np.array(view.shape[:2])
    size = np.maximum(1, shape * _TILE_PX // shape.max()).tolist()
    visible = thermal = np.zeros((*size, 3), np.uint8)
    if record.visible is not None:
        visible = resize_image(record.visible, *size)
    if record.thermal:
        thermal = colorize_fractions(
            resize_image(record.thermal.convert_to_display().values, *size) / 255
        )
    paired = record.visible is not None and record.thermal
    overlay = visible // 2 + thermal // 2
    if record.visible is not None:
        visible = _draw_annotations(visible, record, "visible", record.visible.shape)
    if record.thermal:
        thermal = _draw_annotations(thermal, record, "thermal", record.thermal.values.shape)
    tiles = np.hstack([visible, thermal, overlay])
    margins = (4, _TILE_PX - size[0] + 4), (4, 3 * (_TILE_PX - size[1]) + 4), (0, 0)
    return np.pad(tiles, margins), alignment.create_registration_pair(record) if paired else None


def draw_sample_grid(tiles: list[RgbImage]) -> RgbImage:
    tiles = tiles + [np.zeros_like(tiles[0])] * (-len(tiles) % _PAIRS_PER_ROW)
    rows = range(0, len(tiles), _PAIRS_PER_ROW)
    return np.vstack([np.hstack(tiles[row : row + _PAIRS_PER_ROW]) for row in rows])
