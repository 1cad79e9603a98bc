"""The lookup of the images that annotation files describe."""

import collections
import functools
import re
from collections.abc import Collection, Mapping, Sequence

from thermojax.data.sources.entries import SPLIT_NAMES, VIEWS
from thermojax.data.sources.layout import list_directory_names, normalize_name
from thermojax.errors import UserError, format_item_list
from thermojax.imaging.images import IMAGE_SUFFIXES
from thermojax.storage import Path

_ANNOTATED_SUFFIXES = IMAGE_SUFFIXES | {".npy", ".fff", ".irg", ".is2"}
# A directory whose name has only these tokens, split names and digits names no subject.
_STRUCTURAL_TOKENS = frozenset(
    re.findall(
        r"\w+",
        "image images img imgs jpegimages label labels annotation annotations anns xml xmls "
        "txt obj data dataset default set yolo coco voc vocdevkit darknet trainval",
    )
)


def list_tokens(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name)


def parse_split(name: str) -> str:
    """Returns the split in a normalized name such as `instances_val2017`, or an empty string."""
    splits = {(SPLIT_NAMES | {"trainval": "train"}).get(token) for token in list_tokens(name)}
    return "" if len(splits - {None}) != 1 else str((splits - {None}).pop())


@functools.lru_cache(4096)
def _simplify_directory(name: str) -> str:
    """Returns the split of a structural directory, which may be empty, or else `name`."""
    tokens = {*list_tokens(name)}
    if name in VIEWS or not tokens or tokens - _STRUCTURAL_TOKENS - SPLIT_NAMES.keys() - {*VIEWS}:
        return name
    # Directories such as data1 and set02 distinguish recordings.
    return parse_split(name) or (name if re.search(r"\D\d{1,3}$", name) else "")


class FileIndex:
    """The files below `root`, indexed by normalized name."""

    def __init__(self, root: Path, paths: Sequence[Path]) -> None:
        self.root = root
        self.paths = paths
        self.images = self.select_files(_ANNOTATED_SUFFIXES)

    def select_files(self, suffixes: Collection[str]) -> list[Path]:
        return [path for path in self.paths if path.suffix.lower() in suffixes]

    def list_levels(self, path: Path) -> list[str]:
        """Returns the directories of `path` without structural ones such as `images`."""
        return list(filter(None, map(_simplify_directory, list_directory_names(path, self.root))))

    def get_split(self, path: Path) -> str:
        return next((name for name in self.list_levels(path) if name in SPLIT_NAMES.values()), "")

    def match_annotation_files(self, paths: Sequence[Path]) -> dict[Path, list[Path]]:
        """Returns the files of `paths` that have each image's stem and non-structural directories.

        A file outside the view and split directories matches images inside them. If the
        directories never correspond, stems that are unique among the images suffice.
        """
        files_by_key = collections.defaultdict(list)
        for path in paths:
            files_by_key[*self.list_levels(path), normalize_name(path.stem)].append(path)
        matches = {}
        for image in self.images if paths else ():
            levels = self.list_levels(image)
            for ignored_names in ((), VIEWS, (*VIEWS, *SPLIT_NAMES)):
                key = (*(n for n in levels if n not in ignored_names), normalize_name(image.stem))
                if key in files_by_key:
                    matches[image] = files_by_key[key]
                    break
        return matches or self._match_unique_stems(paths)

    def _match_unique_stems(self, paths: Sequence[Path]) -> dict[Path, list[Path]]:
        files_by_stem = collections.defaultdict(list)
        for path in paths:
            files_by_stem[normalize_name(path.stem)].append(path)
        stems = {image: normalize_name(image.stem) for image in (self.images if paths else ())}
        if len({*stems.values()}) < len(stems):
            return {}
        return {
            image: files_by_stem[stem] for image, stem in stems.items() if stem in files_by_stem
        }

    @functools.cached_property
    def _images_by_path_suffix(self) -> dict[tuple[str, ...], list[Path]]:
        images = collections.defaultdict(list)
        for image in self.images:
            parts = (*list_directory_names(image, self.root), normalize_name(image.name))
            for start in range(len(parts)):
                images[parts[start:]].append(image)
        return images

    def find_images(self, reference: str) -> list[Path]:
        """Returns the images whose paths share the most final components with `reference`.

        Annotation files often hold paths of the machine that wrote them.
        """
        parts = split_reference(reference)
        matches = (self._images_by_path_suffix.get(parts[start:]) for start in range(len(parts)))
        return next(filter(None, matches), [])


def split_reference(reference: str) -> tuple[str, ...]:
    """Returns the normalized components of a POSIX or Windows path, without `.` and `..`."""
    return tuple(part for part in re.split(r"[\\/]", normalize_name(reference)) if part.strip("."))


def select_single_file(image: Path, annotation_files: Sequence[Path]) -> Path:
    """Returns the image's only annotation file, or one of several that have equal contents."""
    if len(annotation_files) > 1 and len({path.read_bytes() for path in annotation_files}) > 1:
        names = " and ".join(map(str, annotation_files))
        raise UserError(f"{image} has the different annotation files {names}. Keep only one.")
    return annotation_files[0]


def merge_split_lists(members: Mapping[str, Collection[Path]], origin: object) -> dict[Path, str]:
    """Returns each image's split. A split that repeats an earlier one is treated as missing.

    Raises:
        UserError: If two splits overlap partially.
    """
    splits: dict[Path, str] = {}
    distinct_members: list[set[Path]] = []
    for split in ("train", "val", "test"):
        images = {*members.get(split, ())}
        if images in distinct_members:
            continue
        distinct_members.append(images)
        if overlap := sorted(f"{p} ({splits[p]} and {split})" for p in images if p in splits):
            raise UserError(
                format_item_list(f"{origin} lists these images in two splits. Keep one:", overlap)
            )
        splits |= dict.fromkeys(images, split)
    return splits
