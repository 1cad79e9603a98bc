"""The options that describe how a source's files are arranged, and the listing of those files."""

import collections
import dataclasses
import unicodedata
from collections.abc import Iterable

from thermojax.errors import validate_choice, validate_ranges
from thermojax.imaging.formats.thermal_files import THERMAL_SUFFIXES
from thermojax.imaging.images import get_natural_sort_key
from thermojax.storage import Path, is_hidden_name

ANNOTATION_FORMATS = ("yolo", "coco", "voc")

_CHOICES = {
    "format": (*ANNOTATION_FORMATS, "cyclegan", "images"),
    "view": ("visible", "thermal"),
    "paired": ("true", "false"),
}
_FILE_SUFFIXES = THERMAL_SUFFIXES | {".txt", ".xml", ".json"}
_IGNORED_FILES = ("thumbs.db", "desktop.ini", "readme", "readme.md", "readme.txt", "license")


def normalize_name(name: str) -> str:
    """Returns `name` case-folded and in Unicode normalization form C."""
    return unicodedata.normalize("NFC", name).casefold()


@dataclasses.dataclass(frozen=True)
class Layout:
    """The arrangement of a source's files. None means that the files determine the value.

    Attributes:
        subject_level: The directory level, from 1, that names the person. Directories that name a
            view or a split are not levels. None accepts only unambiguous layouts.
        session_level: The level that names the session, if any.
        requires_subjects: Every file shows a person, so a directory `Val` may be a subject.
        format: An annotation format, `cyclegan`, or `images`, which ignores annotation files.
        view: The view of the images that are in no directory `visible` or `thermal`.
        classes: The annotation classes that are faces, joined by `+`, or `all`.
        keypoints: The number of keypoints in a YOLO row; 0 if its coordinates are a polygon.
        paired: `true` if equal stems in CycleGAN's two domains are pairs, or `false`.
        suffixes: The suffixes of the thermal files in a directory, joined by `+`.
    """

    subject_level: int | None = None
    session_level: int | None = None
    requires_subjects: bool = False
    format: str | None = None
    view: str | None = None
    classes: str | None = None
    keypoints: int | None = None
    paired: str | None = None
    suffixes: str | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) is not None:
                validate_choice(vars(self), name, choices)
        validate_ranges(vars(self), {"keypoints": (0, 1000)})

    def get_stated_options(self) -> dict[str, int | str]:
        """Returns the values of the source options that are not None."""
        values = {name: getattr(self, name) for name in LAYOUT_OPTION_PARSERS}
        return {name: value for name, value in values.items() if value is not None}


LAYOUT_OPTION_PARSERS = {
    "subject_level": int,
    "session_level": int,
    "format": normalize_name,
    "view": normalize_name,
    "classes": normalize_name,
    "keypoints": int,
    "paired": normalize_name,
    "suffixes": normalize_name,
}


def list_files(directory: Path) -> list[Path]:
    """Returns the files below `directory` in natural order, without hidden and README files."""
    paths = []
    for child in sorted(directory.iterdir(), key=lambda path: get_natural_sort_key(path.name)):
        if is_hidden_name(child.name) or child.name.lower() in _IGNORED_FILES:
            continue
        # Testing the suffix first avoids a request for each file of a bucket.
        is_file = child.suffix.lower() in _FILE_SUFFIXES or not child.is_dir()
        paths += [child] if is_file else list_files(child)
    return paths


def list_directory_names(path: Path, root: Path) -> list[str]:
    """Returns the normalized names of the directories between `root` and the file `path`."""
    return [normalize_name(name) for name in path.parts[len(root.parts) : -1]]


def count_suffixes(paths: Iterable[Path]) -> dict[str, int]:
    suffixes = (path.suffix.lower() or "no suffix" for path in paths)
    return dict(collections.Counter(suffixes).most_common())


def format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count})" for name, count in counts.items())
