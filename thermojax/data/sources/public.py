"""The base class of named datasets. Each subclass defines only how its entries are listed."""

import collections
import dataclasses
import functools
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from thermojax.data.sources.builder import RecordBuilder
from thermojax.data.sources.directories import create_labels
from thermojax.data.sources.entries import Entry, Listing
from thermojax.data.splits import select_held_out_groups
from thermojax.errors import UserError, format_suggestion
from thermojax.imaging import tables
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.images import IMAGE_SUFFIXES, find_files
from thermojax.storage import Path, resolve_path

IMAGE_PATTERN = r"\.(?:png|jpe?g|bmp|tiff?)"
_MANUAL_DIR = "~/tensorflow_datasets/downloads/manual"


@dataclasses.dataclass(eq=False)
class Config(tfds.core.BuilderConfig):
    """A dataset variant. Unless `measured` is set, its thermal images are 8-bit display images."""

    measured: bool = False


class Tree:
    """The files below `root`, at any depth, so an archive may be extracted anywhere in it."""

    def __init__(self, root: Path | None) -> None:
        self.root = root

    @functools.cached_property
    def files(self) -> list[Path]:
        """The image and annotation files. The directory is scanned on first access."""
        suffixes = IMAGE_SUFFIXES | {".csv", ".json", ".jsonl", ".txt"}
        return find_files(self.root, suffixes) if self.root and self.root.is_dir() else []

    def match(self, pattern: str) -> Iterator[tuple[re.Match[str], Path]]:
        """Yields the files whose paths end with `pattern`, ignoring case, in natural order."""
        expression = re.compile(f"/{pattern}$", re.IGNORECASE)
        matches = ((expression.search(os.fspath(path)), path) for path in self.files)
        return ((match, path) for match, path in matches if match)

    def list_pairs(
        self,
        visible: str | None,
        thermal: str,
        split: Callable[[dict[str, str]], str] | None = None,
    ) -> list[Entry]:
        """Returns one entry for each combination of values of the patterns' named groups.

        Args:
            visible: The path pattern of the visible images, if there are any.
            thermal: The path pattern of the thermal images. The groups `subject`, `session` and
                `split` also set the entry's labels.
            split: Maps the groups' values to a split name, overriding the `split` group.
        """
        files: dict[tuple, dict[str, Path]] = collections.defaultdict(dict)
        group_names = list(re.compile(thermal).groupindex)
        for view, pattern in (("thermal", thermal), ("visible", visible)):
            for match, path in self.match(pattern) if pattern else ():
                files[tuple(_normalize_group(match[group] or "") for group in group_names)][
                    view
                ] = path
        entries = []
        for key, views in files.items():
            groups = dict(zip(group_names, key, strict=True))
            name = "/".join(filter(None, key))
            labels = create_labels(
                name, groups.get("subject", ""), session=groups.get("session", "")
            )
            split_name = split(groups) if split else groups.get("split", "")
            entries.append(Entry(labels, split_name, views.get("visible"), views.get("thermal")))
        return entries


def _normalize_group(group: str) -> str:
    return str(int(group)) if group.isdigit() else group.casefold()


def read_image_rows(path: Path) -> list[tables.Row]:
    """Reads a table whose first column names images, which it returns without their directories.

    It skips any title and header, and the file's own name, which a directory listing includes.

    Raises:
        UserError: If no row names an image, or if another kind of row follows the first that does.
    """
    text = tables.read_text(path)

    def has_image_name(cells: list[str]) -> bool:
        return bool(re.search(f"{IMAGE_PATTERN}$", cells[0], re.IGNORECASE))

    rows = max(
        (list(tables.iterate_rows(text, delimiter, path)) for delimiter in tables.DELIMITERS),
        key=lambda candidate: sum(has_image_name(cells) for _, cells in candidate),
    )
    image_rows: list[tables.Row] = []
    header_cells = {path.name.casefold()}
    for line, cells in rows:
        if has_image_name(cells):
            image_rows.append((line, [posixpath.basename(cells[0]), *cells[1:]]))
        elif not image_rows:
            header_cells.add(cells[0].casefold())
        elif cells[0].casefold() not in header_cells:
            raise UserError(
                f"{path}, line {line}: {cells[0]!r} is not an image's name. Restore the file."
            )
    if not image_rows:
        raise UserError(f"{path} names no image in its first column. Restore the file.")
    return image_rows


def subsample_pairs(entries: Iterable[Entry], **max_counts: int) -> list[Entry]:
    """Returns at most `max_counts[split]` evenly spaced pairs of each split."""
    paired = [entry for entry in entries if entry.visible and entry.thermal]
    selected_entries = []
    for split, max_count in max_counts.items():
        split_entries = [entry for entry in paired if entry.split == split]
        selected_entries += [
            split_entries[i]
            for i in np.linspace(
                0, len(split_entries) - 1, min(max_count, len(split_entries)), dtype=int
            )
        ]
    return selected_entries


class PublicBuilder(RecordBuilder, skip_registration=True):  # type: ignore[call-arg]
    """The base class of named datasets. A subclass sets `name` and implements `list_entries`.

    A plugin registers its subclass in the entry-point group `thermojax.datasets`. The entry
    point's name is then a SOURCE, optionally followed by `/config`.

    Attributes:
        LAYOUT: The directory layout that `list_entries` expects.
        ARCHIVE: The archive's URL, if it is public. Otherwise users download it from HOMEPAGE.
        POPULATION: A name common to the datasets that contain the same subjects.
        BUILDER_CONFIGS: The dataset's variants. The first is the default.
        VERSION: Increment it when the output of `Entry.render` changes, to invalidate the cache.
    """

    HOMEPAGE: ClassVar[str] = ""
    CITATION: ClassVar[str] = ""
    TERMS: ClassVar[str] = ""
    LAYOUT: ClassVar[str] = ""
    ARCHIVE: ClassVar[str] = ""
    POPULATION: ClassVar[str] = ""
    BUILDER_CONFIGS: ClassVar[tuple[Config, ...]] = (Config("all", description="Every record."),)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # TFDS exposes `manual_dir` only to builders with instructions, and a dataset with an
        # ARCHIVE may also have been extracted manually.
        cls.MANUAL_DOWNLOAD_INSTRUCTIONS = cls._format_instructions()

    @classmethod
    def list_entries(cls, tree: Tree, config: str) -> list[Entry]:
        """Returns the entries of the variant `config`, or an empty list if `tree` lacks its files.

        A builder whose entries have `render` can ignore `tree`; it needs no download or manual_dir.
        """
        raise NotImplementedError

    @classmethod
    def _format_instructions(cls) -> str:
        return f"Get it from {cls.HOMEPAGE} and extract it. {cls.TERMS} Expected:\n  {cls.LAYOUT}"

    @classmethod
    def create_listing(
        cls, name: str, manual_dir: str, downloads: Path, options: ReadOptions
    ) -> Listing:
        """Lists the dataset from `manual_dir`, or else downloads its ARCHIVE, if it has one."""
        configs = {config.name: config for config in cls.BUILDER_CONFIGS}
        if name and name not in configs:
            raise UserError(
                f"{cls.name} has no config {name!r}. {format_suggestion(name, configs)}"
            )
        manager = tfds.download.DownloadManager(download_dir=downloads, dataset_name=cls.name)
        config = configs.get(name, cls.BUILDER_CONFIGS[0])
        return cls._list_config(config, resolve_path(manual_dir or _MANUAL_DIR), manager, options)

    @classmethod
    def _list_config(
        cls, config: Config, root: Path | None, manager: Any, options: ReadOptions
    ) -> Listing:
        entries = cls.list_entries(Tree(root), config.name)
        if not entries and cls.ARCHIVE:
            try:
                root = Path(manager.download_and_extract(cls.ARCHIVE))
            except Exception as error:  # The HTTP client and each extractor raise their own.
                raise UserError(
                    f"Cannot download {cls.ARCHIVE} ({type(error).__name__}). Extract it manually "
                    f"and set data.manual_dir to its directory. Expected:\n  {cls.LAYOUT}"
                ) from error
            entries = cls.list_entries(Tree(root), config.name)
        if not entries:
            location = root or "the manual directory, which is missing or empty"
            raise UserError(
                f"{cls.name} is not in {location} (data.manual_dir names the directory). "
                + cls._format_instructions()
            )
        if not any(entry.split for entry in entries):
            groups = [(entry.labels.subjects or [entry.labels.name])[0] for entry in entries]
            test_groups = select_held_out_groups(groups, "test")
            entries = [
                dataclasses.replace(entry, split="test" if group in test_groups else "train")
                for entry, group in zip(entries, groups, strict=True)
            ]
        if not config.measured:
            options = dataclasses.replace(options, unit=options.unit or "display")
        render_version = str(cls.VERSION) if any(entry.render for entry in entries) else ""
        return Listing(entries, options, cls.POPULATION, render_version)

    def is_eight_bit(self) -> bool:
        return not self.builder_config.measured

    def _list_records(self, manager: tfds.download.DownloadManager) -> Listing:
        try:
            root = manager.manual_dir
        except AssertionError:  # TFDS raises it if the directory is missing or empty.
            root = None
        return self._list_config(self.builder_config, root, manager, ReadOptions())

    def _info(self) -> tfds.core.DatasetInfo:
        return self._create_info(
            description=self.__doc__ or "",
            homepage=self.HOMEPAGE,
            citation=self.CITATION,
            license=self.TERMS,
        )
