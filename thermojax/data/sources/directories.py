"""Directories as sources: `visible/` and `thermal/`, side-by-side pairs, or radiometric files."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from thermojax.data.sources import cyclegan
from thermojax.data.sources.entries import (
    SPLIT_NAMES,
    VIEWS,
    Entry,
    LayoutSummary,
    validate_record_count,
)
from thermojax.data.sources.frame_reader import FrameReader
from thermojax.data.sources.layout import (
    Layout,
    count_suffixes,
    format_counts,
    list_directory_names,
    normalize_name,
)
from thermojax.errors import UserError, format_item_list
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.sequences import open_sequence
from thermojax.imaging.formats.thermal_files import SEQUENCE_SUFFIXES, THERMAL_SUFFIXES
from thermojax.imaging.images import IMAGE_SUFFIXES
from thermojax.parallel import map_in_threads
from thermojax.records import Face, Record
from thermojax.storage import Path

# Other thermal files, such as videos, often lie beside the images that were exported from them.
# They are read only in the absence of these.
PRIMARY_SUFFIXES = IMAGE_SUFFIXES | {".npy", ".csv", ".fff", ".seq"}

LAYOUT = """\
  [train/ val/ test/] visible/ [SUBJECT/] NAME.jpg  beside  thermal/ [SUBJECT/] NAME.png
  or side-by-side pairs, or radiometric JPEGs, or a manifest.csv
  or YOLO, COCO or Pascal VOC annotations with their images, or CycleGAN's trainA/ and trainB/"""


def create_labels(name: str, subject: str = "", sensor: str = "", session: str = "") -> Record:
    """Returns the labels of an image of `subject`, which is empty if it is unknown."""
    subjects = (subject,) if subject else ()
    faces = tuple(Face(subject) for subject in subjects)
    return Record(name, sensor=sensor, session=session, subjects=subjects, faces=faces)


class Location(NamedTuple):
    """The view, the split and the remaining directories of a file."""

    view: str
    split: str
    levels: list[str]


def _parse_directories(names: Sequence[str], has_splits: bool) -> Location:
    """Parses a file's directories. Only the first view and split names count as such.

    A later view or split name is a subject's name.
    """
    view = split = ""
    levels: list[str] = []
    for index, name in enumerate(names):
        is_innermost = all(later in VIEWS for later in names[index + 1 :])
        if name in VIEWS and view in ("", name):
            view = name
        elif name in SPLIT_NAMES and (has_splits or levels or not is_innermost):
            if split and is_innermost and not levels and SPLIT_NAMES[name] != split:
                levels.append(name)
            split = split or SPLIT_NAMES[name]
        else:
            levels.append(name)
    return Location(view, split, levels)


def validate_levels(root: Path, locations: Mapping[Path, Location], layout: Layout) -> None:
    """Rejects nested directories if either level could be the subject."""
    depth = max(layout.subject_level or 0, layout.session_level or 0)
    for path, location in locations.items():
        if depth > 1 and len(location.levels) < depth:
            raise UserError(
                f"{path} is not {depth} directories deep, as the level options require."
            )
        if layout.subject_level is None and len(location.levels) > 1:
            outer, inner, *_ = location.levels
            raise UserError(
                f"{path} is below both {outer}/ and {inner}/, and either could be the person. "
                f"Write the source as {root}:subject_level=1 if it is {outer}, or with "
                f":subject_level=2 if it is {inner}; or give a manifest with a subject column."
            )


def _get_level(levels: Sequence[str], level: int | None) -> str:
    return levels[level - 1] if level and levels else ""


def create_entry(
    path: Path, location: Location, stem: str, files: Mapping[str, Path], layout: Layout
) -> Entry:
    """Returns the entry of `files`, which are keyed by view and include `path`."""
    subject = _get_level(location.levels, layout.subject_level or 1)
    session = _get_level(location.levels, layout.session_level)
    name = "/".join(filter(None, [location.split, *location.levels, stem]))
    labels = create_labels(name, subject, session=session)
    spellings = {normalize_name(part): part for part in path.parts[:-1]} if subject else {}
    names = tuple(spellings[subject] for subject in labels.subjects)
    return Entry(labels, location.split, files.get("visible"), files.get("thermal"), names=names)


def _count_frames(path: Path, options: ReadOptions) -> int:
    sequence = None
    try:
        sequence = open_sequence(path, options)
        return max(1, sequence.count_frames())
    except UserError as error:
        if sequence is None:
            return 1  # Loading it reports the error, along with every other invalid file.
        # The first frame may be intact, so loading it would not report the error.
        raise UserError(f"{error} Fix or remove the file.") from None


def count_frames_by_file(entries: Sequence[Entry], options: ReadOptions) -> dict[Path | None, int]:
    """Returns the frame count of each thermal file whose format can hold several frames."""
    paths = [e.thermal for e in entries if e.thermal]
    paths = [path for path in paths if path.suffix.lower() in SEQUENCE_SUFFIXES]
    counts = map_in_threads(lambda path: _count_frames(path, options), paths)
    return dict(zip(paths, counts, strict=True))


def expand_sequences(entries: Sequence[Entry], options: ReadOptions, origin: Path) -> list[Entry]:
    """Replaces the entry of each multi-frame thermal file with an entry for each frame."""
    frame_counts = count_frames_by_file(entries, options)
    validate_record_count(sum(frame_counts.get(e.thermal, 1) for e in entries), origin)
    expanded = []
    for entry in entries:
        frame_count = frame_counts.get(entry.thermal, 1)
        if frame_count == 1 or not entry.thermal:
            expanded.append(entry)
            continue
        name = entry.labels.name
        reader = FrameReader(entry.thermal, frame_count)
        for frame in range(frame_count):
            labels = dataclasses.replace(entry.labels, name=f"{name}/{frame}")
            expanded.append(
                dataclasses.replace(
                    entry, labels=labels, frame=frame, sequence=name, frame_reader=reader
                )
            )
    return expanded


def _select_suffixes(
    root: Path, paths: Sequence[Path], layout: Layout, options: ReadOptions
) -> frozenset[str]:
    """Returns the suffixes of the thermal files to read among `paths`."""
    if layout.suffixes is not None:
        suffixes = frozenset(f".{name.strip('. ')}" for name in layout.suffixes.split("+"))
        if unknown := sorted(suffixes - THERMAL_SUFFIXES):
            raise UserError(
                f"{root}: suffixes has {unknown[0]}, but thermal files end in "
                f"{', '.join(sorted(THERMAL_SUFFIXES))}."
            )
        return suffixes
    secondary_suffixes = THERMAL_SUFFIXES - PRIMARY_SUFFIXES
    if secondary_suffixes.isdisjoint(count_suffixes(paths)):
        return PRIMARY_SUFFIXES
    for path in paths:
        suffix = path.suffix.lower()
        # A CSV file may be a table that describes the clips.
        if suffix in PRIMARY_SUFFIXES and (suffix != ".csv" or _has_thermal_grid(path, options)):
            return PRIMARY_SUFFIXES
    return secondary_suffixes


def _has_thermal_grid(path: Path, options: ReadOptions) -> bool:
    try:
        open_sequence(path, options).read_frame(0)
    except UserError:
        return False
    return True


def _locate_files(
    root: Path, directory_names: Mapping[Path, list[str]], layout: Layout, options: ReadOptions
) -> dict[Path, Location]:
    """Returns the location of each file to read.

    Raises:
        UserError: If the directory or one of its views has files, but none that can be read.
    """
    primary_paths = [path for path in directory_names if path.suffix.lower() in PRIMARY_SUFFIXES]
    all_names = {name for p in primary_paths or directory_names for name in directory_names[p]}
    has_splits = not layout.requires_subjects or "train" in map(SPLIT_NAMES.get, all_names)
    locations = {
        path: _parse_directories(names, has_splits) for path, names in directory_names.items()
    }
    paths_by_view = collections.defaultdict(list)
    for path, location in locations.items():
        paths_by_view[location.view].append(path)
    if all_names.isdisjoint(VIEWS):
        paths_by_view = collections.defaultdict(list, {layout.view or "": list(locations)})
    else:
        paths_by_view.pop("", None)
    selected: dict[Path, str] = {}
    for view, paths in paths_by_view.items():
        suffixes = (
            IMAGE_SUFFIXES if view == "visible" else _select_suffixes(root, paths, layout, options)
        )
        supported = [path for path in paths if path.suffix.lower() in suffixes]
        if not supported:
            found = format_counts(count_suffixes(paths))
            raise UserError(
                f"{root} has no {view}{' ' if view else ''}images"
                + (f": the files found are {found}. " if found else ". ")
                + "The supported suffixes are "
                + ", ".join(sorted(IMAGE_SUFFIXES if view == "visible" else THERMAL_SUFFIXES))
                + f". Expected:\n{LAYOUT}"
            )
        selected |= dict.fromkeys(supported, view)
    return {p: at._replace(view=selected[p]) for p, at in locations.items() if p in selected}


def _pair_files(
    locations: Mapping[Path, Location], stems: Mapping[Path, str], layout: Layout
) -> list[Entry]:
    views: dict[tuple[str, ...], dict[str, Path]] = collections.defaultdict(dict)
    duplicates = []
    for path, (view, split, levels) in locations.items():
        other = views[split, *levels, stems[path]].setdefault(view or "thermal", path)
        if other != path:
            duplicates.append(f"{other} and {path}")
    if duplicates:
        raise UserError(
            format_item_list("Files are paired by stem, so keep only one of each of:", duplicates)
        )
    entries = []
    for (*_, stem), files in views.items():
        path = next(iter(files.values()))
        entry = create_entry(path, locations[path], stem, files, layout)
        halves = not locations[path].view and path.suffix.lower() in PRIMARY_SUFFIXES
        entries.append(dataclasses.replace(entry, halves=True) if halves else entry)
    return entries


def _get_domain_stems(
    root: Path, locations: Mapping[Path, Location], layout: Layout
) -> tuple[dict[Path, str], list[str]]:
    """Returns the stems by which CycleGAN's files are paired, and any warning."""
    are_equal, are_pairs = cyclegan.compare_stems(
        {path: [view, split, *levels] for path, (view, split, levels) in locations.items()}
    )
    if layout.paired == "true" or (are_pairs and layout.paired is None):
        return {path: cyclegan.get_pair_stem(path) for path in locations}, []
    stems = {path: f"{normalize_name(path.stem)}.{at.view}" for path, at in locations.items()}
    warning = (
        f"The A and B images of {root} are read as unpaired, because consecutive numbers do not "
        f"imply pairs. If equal numbers are pairs, write the source as {root}:paired=true."
    )
    return stems, [warning] if are_equal and layout.paired is None else []


def list_directory(
    root: Path, paths: Sequence[Path], layout: Layout, options: ReadOptions
) -> tuple[list[Entry], LayoutSummary]:
    """Pairs the files `paths` by stem. A directory that names no view or split names a subject."""
    validate_record_count(sum(p.suffix.lower() in THERMAL_SUFFIXES for p in paths) // 2, root)
    directory_names = {path: list_directory_names(path, root) for path in paths}
    domain_names = cyclegan.translate_domains(directory_names, layout)
    if layout.format == "cyclegan" and not domain_names:
        raise UserError(f"{root} has no files in directories such as trainA/ and trainB/.")
    locations = _locate_files(root, domain_names or directory_names, layout, options)
    validate_levels(root, locations, layout)
    stems = {path: normalize_name(path.stem) for path in locations}
    warnings: list[str] = []
    if domain_names:
        stems, warnings = _get_domain_stems(root, locations, layout)
    file_entries = _pair_files(locations, stems, layout)
    entries = expand_sequences(file_entries, options, root)
    ignored_files = count_suffixes(path for path in paths if path not in locations)
    secondary = {s: n for s, n in ignored_files.items() if s in THERMAL_SUFFIXES - PRIMARY_SUFFIXES}
    if secondary and layout.suffixes is None:
        example = next(iter(secondary)).removeprefix(".")
        warnings.append(
            f"Leaving out the files {format_counts(secondary)} of {root}, which has other images. "
            f"To read them instead, write the source as {root}:suffixes={example}."
        )
    format_name = "cyclegan" if domain_names else "images"
    return entries, LayoutSummary(format_name, ignored_files=ignored_files, warnings=warnings)
