"""Parsing of SOURCE arguments, and the listing of each source's entries."""

import dataclasses
import logging
import os
import re
from typing import TYPE_CHECKING, Any

from thermojax import storage
from thermojax.data.sources import phantom, registry
from thermojax.data.sources.annotations import listing as annotations
from thermojax.data.sources.annotations.file_index import FileIndex
from thermojax.data.sources.directories import (
    PRIMARY_SUFFIXES,
    count_frames_by_file,
    expand_sequences,
    list_directory,
)
from thermojax.data.sources.entries import Entry, LayoutSummary, Listing, validate_record_count
from thermojax.data.sources.layout import (
    ANNOTATION_FORMATS,
    LAYOUT_OPTION_PARSERS,
    Layout,
    list_files,
    normalize_name,
)
from thermojax.data.sources.manifests import list_ignored_columns, list_manifest
from thermojax.data.sources.writing import UNFINISHED
from thermojax.errors import UserError, format_suggestion
from thermojax.imaging.formats.read_options import OPTION_TYPES, ReadOptions
from thermojax.imaging.formats.thermal_files import SEQUENCE_SUFFIXES
from thermojax.storage import Path

if TYPE_CHECKING:
    from thermojax.data.sources.public import PublicBuilder

_LEVEL_OPTIONS = ("subject_level", "session_level")
_OPTION_PARSERS: dict[str, Any] = {
    "weight": float,
    "cap": int,
    "population": normalize_name,
    **LAYOUT_OPTION_PARSERS,
    **OPTION_TYPES,
}
_MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt")
_FILE_SUFFIXES = (*_MANIFEST_SUFFIXES, *annotations.ANNOTATION_FILE_SUFFIXES)
# Every source of a format has a file of this name, so its directory identifies it.
_CONVENTIONAL_FILE_NAMES = ("manifest.csv", "data.yaml", "dataset.yaml", "_annotations.coco.json")
# The formats to which each layout option applies.
_OPTION_FORMATS = {
    "classes": ANNOTATION_FORMATS,
    "keypoints": ("yolo",),
    "paired": ("cyclegan",),
    "suffixes": ("images", "cyclegan"),
    "view": (*ANNOTATION_FORMATS, "images"),
}

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Source:
    """One part of a SOURCE: `LOCATION[:weight=W][:cap=N][:unit=...]`.

    Attributes:
        location: A phantom's name, a builder's name with an optional `/config`, or an absolute
            path.
        weight: The relative sampling frequency of each training record. At 0, the source is used
            only for validation and test.
        cap: The maximum number of training records.
        population: The namespace of subject names. Equal names in different populations are
            different people.
    """

    location: str
    weight: float = 1.0
    cap: int | None = None
    options: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    layout: Layout = dataclasses.field(default_factory=Layout)
    population: str | None = None

    @property
    def is_path(self) -> bool:
        return os.path.isabs(self.location) or not storage.is_local(self.location)

    @property
    def is_public(self) -> bool:
        return not (self.is_path or self.location in phantom.SETS)

    def replace_layout(self, **changes: Any) -> "Source":
        return dataclasses.replace(self, layout=dataclasses.replace(self.layout, **changes))

    @property
    def name(self) -> str:
        """The name that identifies the source in results."""
        if self.location in phantom.SETS:
            return self.location.replace("/", "_")
        if not self.is_path:
            return self.location.partition("/")[0]
        path = Path(self.location)
        if normalize_name(path.name) in _CONVENTIONAL_FILE_NAMES:
            return path.parent.name
        return path.stem if path.suffix.lower() in _FILE_SUFFIXES else path.name

    def __str__(self) -> str:
        options = {"weight": self.weight, "cap": self.cap, **self.options.get_stated_options()}
        options |= self.layout.get_stated_options()
        options |= {"population": self.population}
        stated_options = {
            k: v for k, v in options.items() if v is not None and (k, v) != ("weight", 1)
        }
        return self.location + "".join(f":{key}={value}" for key, value in stated_options.items())

    def get_cache_directory(self) -> Path:
        """Returns the directory of this source's packaged copies and downloads."""
        location = self.location.removesuffix("/manifest.csv") if self.is_path else self.name
        return storage.get_cache_directory("data") / storage.compute_digest(location)

    def create_listing(self, manual_dir: str = "") -> Listing:
        if self.location in phantom.SETS:
            listing = Listing(phantom.SETS[self.location](), self.options)
        elif self.is_path:
            entries, summary = _list_path(Path(self.location), self.layout, self.options)
            listing = Listing(entries, self.options, summary=summary)
        else:
            name, _, config = self.location.partition("/")
            listing = load_builder(name).create_listing(
                config, manual_dir, self.get_cache_directory() / "downloads", self.options
            )
        validate_record_count(len(listing.entries), self.location)
        self._validate_options(listing)
        for warning in listing.summary.warnings:
            _log.warning(warning)
        return listing

    def _validate_options(self, listing: Listing) -> None:
        """Rejects the options that would have no effect on `listing`."""
        format_name = listing.summary.format
        for name in sorted(self.layout.get_stated_options().keys() & _OPTION_FORMATS.keys()):
            if format_name not in _OPTION_FORMATS[name]:
                raise UserError(
                    f"{self.location} is read as {format_name or 'a named dataset'}, but the "
                    f"option {name} applies only to: {', '.join(_OPTION_FORMATS[name])}."
                )
        if self.layout.format not in (None, format_name):
            raise UserError(
                f"{self.location} is read as {format_name or 'a named dataset'}, so "
                f"format={self.layout.format} cannot apply to it."
            )
        if self.options.rotate and not any(entry.thermal for entry in listing.entries):
            raise UserError(f"rotate applies to thermal files, and {self.location} has none.")


def list_public_names() -> list[str]:
    """Returns the names of the built-in and plugin TFDS builders, without importing them."""
    return list(registry.find_entry_points())


def load_builder(name: str) -> "type[PublicBuilder]":
    """Imports the TFDS builder of the dataset `name`.

    Raises:
        UserError: If the name is unknown, or its entry point is not an importable builder.
    """
    from thermojax.data.sources.public import PublicBuilder

    entry_points = registry.find_entry_points()
    if name not in entry_points:
        raise UserError(f"Unknown dataset {name!r}. {format_suggestion(name, entry_points)}")
    target = entry_points[name].value
    try:
        builder = entry_points[name].load()
    except Exception as error:  # Importing a plugin runs arbitrary code.
        raise UserError(
            f"Cannot import the dataset {name!r} from {target}: {type(error).__name__}: {error}"
        ) from error
    if not (isinstance(builder, type) and issubclass(builder, PublicBuilder)):
        raise UserError(
            f"The dataset {name!r} refers to {target}, which is not a subclass of "
            "thermojax.data.sources.public.PublicBuilder."
        )
    return builder


def parse_sources(text: str, *, must_exist: bool = True) -> list[Source]:
    """Parses a SOURCE, splitting at each comma that is not part of an existing path.

    >>> [source.weight for source in parse_sources(".:weight=0,phantom:weight=2")]
    [0.0, 2.0]
    """
    parts = text.split(",")
    sources = []
    while parts:
        path_part_counts = (
            n for n in range(len(parts), 1, -1) if _is_existing_path(",".join(parts[:n]))
        )
        part_count = next(path_part_counts, 1)
        sources.append(_parse_source(",".join(parts[:part_count]).strip(), must_exist))
        parts = parts[part_count:]
    return sources


def _split_options(text: str) -> tuple[str, dict[str, str]]:
    stated_options = {}
    while match := re.search(r":(\w+)=([^:/,]*)$", text):
        text = text[: match.start()]
        stated_options[match[1]] = match[2]
    return text, stated_options


def _is_existing_path(text: str) -> bool:
    return os.path.exists(os.path.expanduser(_split_options(text)[0]))


def _parse_source(text: str, must_exist: bool) -> Source:
    location, stated_options = _split_options(text)
    values = {}
    for key, value in stated_options.items():
        if key not in _OPTION_PARSERS:
            raise UserError(
                f"{text}: a source has no option {key!r}. {format_suggestion(key, _OPTION_PARSERS)}"
            )
        try:
            values[key] = _OPTION_PARSERS[key](value)
        except ValueError:
            raise UserError(f"{text}: {key} must be a number, not {value!r}.") from None
    weight = values.pop("weight", 1.0)
    cap = values.pop("cap", None)
    if not 0 <= weight <= 1000 or (cap is not None and cap < 1):
        raise UserError(f"{text}: weight must be from 0 to 1000, and cap must be at least 1.")
    levels = {name: values[name] for name in _LEVEL_OPTIONS if name in values}
    if min(levels.values(), default=1) < 1 or len(set(levels.values())) < len(levels):
        raise UserError(f"{text}: subject_level and session_level count from 1, and must differ.")
    layout = Layout(**{name: values.pop(name) for name in LAYOUT_OPTION_PARSERS if name in values})
    population = values.pop("population", None)
    public_names = list_public_names()
    is_public = location.partition("/")[0] in public_names and not os.path.exists(location)
    if not (is_public or location in phantom.SETS):
        if must_exist and not (location and storage.resolve_path(location).exists()):
            suggestion = format_suggestion(location, [*phantom.SETS, *public_names])
            raise UserError(
                f"The source {location!r} is not a directory, manifest or dataset. {suggestion}"
            )
        location = os.fspath(storage.resolve_path(location))
    return Source(location, weight, cap, ReadOptions(**values), layout, population)


def _list_path(
    path: Path, layout: Layout, options: ReadOptions
) -> tuple[list[Entry], LayoutSummary]:
    if path.is_dir():
        if (path / UNFINISHED).exists():
            raise UserError(f"{path} is unfinished. Run the command that wrote it again.")
        manifests = [
            child for child in path.iterdir() if normalize_name(child.name) == "manifest.csv"
        ]
        if manifests and not layout.format:
            return _list_manifest(manifests[0], options)
        return _list_files(FileIndex(path, list_files(path)), layout, options)
    if path.suffix.lower() in _MANIFEST_SUFFIXES:
        return _list_manifest(path, options)
    if path.suffix.lower() in annotations.ANNOTATION_FILE_SUFFIXES:
        return annotations.list_annotation_file(path, layout)
    raise UserError(
        f"{path} is one file. A source must be a directory, a manifest CSV, a COCO JSON file or a "
        "YOLO dataset's YAML file."
    )


def _list_manifest(path: Path, options: ReadOptions) -> tuple[list[Entry], LayoutSummary]:
    """Lists a manifest. A row with a clip and no coordinates describes each of its frames."""

    def is_clip(entry: Entry) -> bool:
        has_coordinates = any(any(face.thermal) for face in entry.labels.faces)
        suffix = entry.thermal.suffix.lower() if entry.thermal else ""
        return suffix in SEQUENCE_SUFFIXES - PRIMARY_SUFFIXES and not has_coordinates

    rows = list_manifest(path)
    entries = [entry for entry in rows if not is_clip(entry)]
    truncated = [p for p, count in count_frames_by_file(entries, options).items() if count > 1]
    warning = (
        f"{path} describes only the first frame of {len(truncated)} multi-frame files, such as "
        f"{next(iter(truncated), '')}. To read every frame, give their directory as the source."
    )
    entries += expand_sequences([entry for entry in rows if is_clip(entry)], options, path)
    return entries, LayoutSummary(
        "manifest",
        ignored_columns=list_ignored_columns(path),
        warnings=[warning] if truncated else [],
    )


def _list_files(
    index: FileIndex, layout: Layout, options: ReadOptions
) -> tuple[list[Entry], LayoutSummary]:
    """Lists a directory in the stated format, or else in the format that its files are in."""
    root = index.root
    formats = [layout.format] if layout.format else annotations.detect_formats(index)
    if not layout.format and formats and annotations.is_paired_directory(index):
        entries, summary = list_directory(root, index.paths, layout, options)
        warning = (
            f"{root} is read as pairs, without its annotation files. To read them, write the "
            f"source as {root}:format={formats[0]}."
        )
        return entries, summary._replace(warnings=[*summary.warnings, warning])
    if len(formats) > 1:
        raise UserError(
            f"{root} has {' and '.join(formats)} annotations. Select one format, as in "
            f"{root}:format={formats[0]}."
        )
    if formats and formats[0] in ANNOTATION_FORMATS:
        return annotations.list_annotated_directory(index, formats[0], layout)
    return list_directory(root, index.paths, layout, options)
