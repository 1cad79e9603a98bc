"""Manifest CSV files: one row for each face."""

import dataclasses
import difflib
import functools
import re
from collections.abc import Callable, Iterable, Iterator

from thermojax.data.sources.entries import (
    MAX_RECORDS,
    SPLIT_NAMES,
    VIEWS,
    Entry,
    validate_record_count,
)
from thermojax.data.sources.layout import normalize_name
from thermojax.errors import UserError, format_item_list
from thermojax.imaging import tables
from thermojax.records import Face, FaceAnnotation, Record
from thermojax.storage import Path, is_local, resolve_path, write_atomically

_BOX_COLUMNS = ("x0", "y0", "x1", "y1")
_ANNOTATION_COLUMNS = (*_BOX_COLUMNS, "landmarks")
COLUMNS = (
    *("visible", "thermal", "subject", "session", "sensor", "attribute", "split"),
    *(
        *_ANNOTATION_COLUMNS,
        "distance_m",
        "offset_m",
        *(f"visible_{column}" for column in _ANNOTATION_COLUMNS),
    ),
)

Cells = dict[str, str]


def list_manifest(path: Path) -> list[Entry]:
    """Returns one entry per image or pair, or raises one UserError that lists every invalid row."""
    entries: dict[tuple[Path | None, Path | None], Entry] = {}
    find_file = functools.cache(_create_file_finder(path.parent))
    problems = []
    for line, cells in _read_rows(path):
        try:
            entry = _parse_entry(cells, find_file)
            key = entry.visible, entry.thermal
            entries[key] = _merge_entries(entries[key], entry) if key in entries else entry
        except UserError as error:
            problems.append(f"line {line}: {error}")
    if problems:
        raise UserError(format_item_list(f"{path} has invalid rows:", problems))
    if not entries:
        raise UserError(f"{path} has a header but no rows.")
    faces = [face for entry in entries.values() for face in entry.labels.faces]
    landmark_counts = {
        len(annotation.landmarks) for f in faces for annotation in (f.visible, f.thermal)
    } - {0}
    if len(landmark_counts) > 1:
        raise UserError(
            f"{path} has faces with {sorted(landmark_counts)} landmarks; use one scheme."
        )
    return list(_assign_names(entries.values(), path.parent))


def _normalize_column(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", cell.casefold()).strip("_")


def _score_header(columns: list[str]) -> int:
    """Counts the recognized columns of a row, or returns 0 if none of them is a view."""
    return sum(column in COLUMNS for column in columns) if {*VIEWS} & {*columns} else 0


def _find_header(text: str, path: Path) -> tables.Header:
    best_header = tables.find_header(text, path, _normalize_column, _score_header)
    if best_header is None:
        raise UserError(
            f"{path} has no header with a visible or a thermal column. A manifest has any of: "
            f"{', '.join(COLUMNS[:14])}."
        )
    return best_header


def list_ignored_columns(path: Path) -> list[str]:
    """Returns the normalized names of the manifest's columns that are not in `COLUMNS`."""
    header = _find_header(tables.read_text(path), path)
    return [name for name in header.columns if name and name not in COLUMNS]


def _read_rows(path: Path) -> Iterator[tuple[int, Cells]]:
    text = tables.read_text(path)
    delimiter, line, header = _find_header(text, path)
    for name in header:
        # An ignored "subjects" column would leak subjects between splits.
        missing = [column for column in COLUMNS if column not in header]
        close_matches = difflib.get_close_matches(name, missing, n=1, cutoff=0.8)
        if name not in COLUMNS and close_matches:
            raise UserError(
                f"{path} has a column {name!r}. Did you mean {close_matches[0]}? Rename it."
            )
        if name in COLUMNS and header.count(name) > 1:
            raise UserError(f"{path} has two columns named {name}.")
    if max(text.count("\n"), text.count("\r")) > MAX_RECORDS:
        _validate_size(tables.iterate_rows(text, delimiter, path), line, header, path)
    return tables.iterate_body_rows(text, delimiter, path, line, header, _normalize_column)


def _validate_size(
    rows: Iterable[tables.Row], header_line: int, header: list[str], path: Path
) -> None:
    """Counts distinct images without resolving any path, which is the slow part of listing."""
    indices = [header.index(view) for view in ("visible", "thermal") if view in header]
    keys = set()
    for line, cells in rows:
        if line > header_line:
            keys.add(hash(tuple(cells[index] for index in indices if index < len(cells))))
            validate_record_count(len(keys), path)


def _create_file_finder(directory: Path) -> Callable[[str], Path]:
    """Returns a function that resolves a cell to a file, ignoring case and slash direction."""

    @functools.cache
    def list_children(parent: Path) -> dict[str, Path]:
        return (
            {normalize_name(child.name): child for child in parent.iterdir()}
            if parent.is_dir()
            else {}
        )

    def match_path(path: Path) -> Path | None:
        if path.exists():
            return path
        parent = match_path(path.parent) if path.parent != path else None
        return parent and list_children(parent).get(normalize_name(path.name))

    def find_file(cell: str) -> Path:
        cell = cell.replace("\\", "/")
        path = match_path(resolve_path(directory / cell if is_local(cell) else cell))
        if path is None or path.is_dir():
            raise UserError(f"{cell} is missing; paths are relative to {directory}.")
        return path

    return find_file


def _parse_number(cells: Cells, column: str) -> float | None:
    cell = cells.get(column, "")
    value = tables.parse_number(cell)
    if cell and value is None:
        raise UserError(f"{column} is {cell!r}, which is not a number.")
    return value


def _parse_annotation(cells: Cells, prefix: str = "") -> FaceAnnotation:
    box = [value for c in _BOX_COLUMNS if (value := _parse_number(cells, prefix + c)) is not None]
    if box and not (len(box) == 4 and box[0] < box[2] and box[1] < box[3]):
        raise UserError(f"a box requires {prefix}x0 < {prefix}x1 and {prefix}y0 < {prefix}y1.")
    cell = cells.get(f"{prefix}landmarks", "")
    if re.search(r"\d,\d+ ", cell) and not re.search(r"[.\[(]", cell):
        raise UserError(
            f"the commas in {prefix}landmarks may separate x from y or be decimal signs. "
            "Write them as: 10.5 20.5 30.5 40.5"
        )
    values = [tables.parse_number(part) for part in re.findall(r"[^\s,;|\[\]()]+", cell)]
    if None in values or len(values) % 2:
        raise UserError(f"{prefix}landmarks must be numbers in pairs: x y x y ...")
    return FaceAnnotation.create(box or None, values)


def _parse_entry(cells: Cells, find_file: Callable[[str], Path]) -> Entry:
    visible, thermal = (
        find_file(cells[v]) if cells.get(v) else None for v in ("visible", "thermal")
    )
    if not (visible or thermal):
        raise UserError("the row names no visible and no thermal file.")
    subject, attribute, sensor, session, split = (
        normalize_name(cells.get(c, ""))
        for c in ("subject", "attribute", "sensor", "session", "split")
    )
    if split and split not in SPLIT_NAMES:
        raise UserError(f"split is {cells['split']!r}; expected train, val or test.")
    thermal_annotation = _parse_annotation(cells)
    visible_annotation = _parse_annotation(cells, "visible_")
    if not thermal:
        if not any(visible_annotation):
            visible_annotation = thermal_annotation
        thermal_annotation = FaceAnnotation()
    distance_m = _parse_number(cells, "distance_m")
    offset_m = _parse_number(cells, "offset_m")
    face = Face(
        subject,
        attribute,
        distance_m,
        offset_m,
        visible=visible_annotation,
        thermal=thermal_annotation,
    )
    has_face = (
        any(thermal_annotation) or any(visible_annotation) if "x0" in cells else face != Face()
    )
    subjects = (subject,) if subject else ()
    labels = Record(
        "", sensor=sensor, session=session, subjects=subjects, faces=(face,) if has_face else ()
    )
    names = (cells["subject"],) if subject else ()
    return Entry(labels, SPLIT_NAMES.get(split, ""), visible, thermal, names=names)


def _merge_entries(first: Entry, second: Entry) -> Entry:
    first_labels = first.labels
    second_labels = second.labels
    if (first.split, first_labels.sensor, first_labels.session) != (
        second.split,
        second_labels.sensor,
        second_labels.session,
    ):
        raise UserError("an earlier row gives the same image another split, sensor or session.")
    subjects = dict.fromkeys(first_labels.subjects + second_labels.subjects)
    faces = dict.fromkeys(first_labels.faces + second_labels.faces)
    labels = dataclasses.replace(first_labels, subjects=tuple(subjects), faces=tuple(faces))
    return dataclasses.replace(first, labels=labels, names=first.names + second.names)


def _assign_names(entries: Iterable[Entry], directory: Path) -> Iterator[Entry]:
    name_counts: dict[str, int] = {}
    for entry in entries:
        path = entry.thermal or entry.visible
        assert path
        parts = (
            path.relative_to(directory).parts if path.is_relative_to(directory) else path.parts[-2:]
        )
        name = "/".join([*(p for p in parts[:-1] if p not in ("thermal", "visible")), path.stem])
        name_counts[name] = name_counts.get(name, 0) + 1
        if name_counts[name] > 1:
            name += f"~{name_counts[name]}"
        yield dataclasses.replace(entry, labels=dataclasses.replace(entry.labels, name=name))


def create_manifest_rows(
    record: Record, split: str, visible: str, thermal: str
) -> list[dict[str, object]]:
    """Returns the manifest rows of `record`, whose views are the files `visible` and `thermal`."""
    record_cells = {"visible": visible, "thermal": thermal, "split": split}
    record_cells |= {"sensor": record.sensor, "session": record.session}
    rows: list[dict[str, object]] = []
    for face in record.faces:
        row: dict[str, object] = {
            **record_cells,
            "subject": face.subject,
            "attribute": face.attribute,
            "distance_m": face.distance_m,
            "offset_m": face.offset_m,
        }
        for prefix, annotation in (("", face.thermal), ("visible_", face.visible)):
            row |= {
                prefix + c: value
                for c, value in zip(_BOX_COLUMNS, annotation.box or (), strict=False)
            }
            row[f"{prefix}landmarks"] = " ".join(f"{x} {y}" for x, y in annotation.landmarks)
        rows.append(row)
    subjects_without_faces = [
        s for s in record.subjects if s not in {face.subject for face in record.faces}
    ]
    return rows + [{**record_cells, "subject": subject} for subject in subjects_without_faces] or [
        {**record_cells}
    ]


def write_manifest(directory: Path, rows: list[dict[str, object]]) -> Path:
    """Writes `manifest.csv` with the columns that are non-empty in any row."""
    columns = [c for c in COLUMNS if any(row.get(c) not in (None, "") for row in rows)]
    table: list[Iterable[object]] = [columns, *([row.get(c, "") for c in columns] for row in rows)]
    write_atomically(directory / "manifest.csv", tables.format_csv(table))
    return directory / "manifest.csv"
