"""A source's packaged copy, which TFDS writes once and again whenever its files change."""

import collections
import contextlib
import functools
import io
import json
import shutil
import tempfile
import threading
from typing import Any

import numpy as np

from thermojax import storage
from thermojax.data.sources import cache, phantom
from thermojax.data.sources.entries import METADATA_KEYS, Listing, parse_metadata
from thermojax.data.sources.layout import Layout
from thermojax.data.sources.source import Source
from thermojax.errors import UserError
from thermojax.imaging.landmarks import Scheme, get_scheme
from thermojax.imaging.thermal import Thermal, Unit
from thermojax.records import Record, parse_faces, serialize_labels
from thermojax.storage import Path

_FORMAT_VERSION = 1
_DATA_SUBDIRECTORY = "records/1.0.0"
_COPY_BYTES = 16 << 20


class Packaged:
    """Random access to a packaged source. `items[i]` is the metadata of `self[i]`."""

    def __init__(self, source: Source, directory: Path, population: str) -> None:
        self.source = source
        self.directory = directory
        self.population = population
        index = storage.read_json(
            directory / _DATA_SUBDIRECTORY / "metadata.json", _FORMAT_VERSION
        )["items"]
        self.items = [parse_metadata(stored) for stored in index]
        counts = collections.Counter[str]()
        self._positions = []
        for item in self.items:
            self._positions.append(counts[item.split])
            counts[item.split] += 1
        self._lock = threading.Lock()

    @property
    def unit(self) -> Unit | None:
        return next((item.unit for item in self.items if item.unit), None)

    @property
    def scheme(self) -> Scheme:
        return get_scheme(max(item.landmarks for item in self.items))

    @functools.cached_property
    def _splits(self) -> dict[str, Any]:
        import tensorflow_datasets as tfds

        directory = self.directory / _DATA_SUBDIRECTORY
        if not storage.is_local(directory):
            self._local_copy = tempfile.TemporaryDirectory()
            _copy_data(directory, directory := Path(self._local_copy.name))
        return tfds.builder_from_directory(directory).as_data_source()

    def __getitem__(self, index: int) -> Record:
        item = self.items[index]
        with self._lock:
            splits = self._splits
        example = splits[item.split or "unsplit"][self._positions[index]]
        values = example["thermal"][..., 0].astype(np.float32)
        return Record(
            item.name,
            example["visible"] if item.visible_shape else None,
            Thermal(values, item.unit, item.generated, item.simulated) if item.unit else None,
            self.source.name,
            item.sensor,
            bytes(example["session"]).decode(),
            item.subjects,
            parse_faces(example["faces"]),
        )


def _copy_data(source: Path, target: Path) -> None:
    """Copies packaged files to or from a bucket, since ArrayRecord needs a local file system."""
    target.mkdir(parents=True, exist_ok=True)
    for file in sorted(source.iterdir(), key=lambda file: file.name == "metadata.json"):
        with file.open("rb") as reader, (target / file.name).open("wb") as writer:
            shutil.copyfileobj(reader, writer, _COPY_BYTES)


def _compute_fingerprint(listing: Listing) -> str:
    """Returns a digest of the labels, and of each file's name, size, timestamps and inode."""

    def get_stamp(path: Path | None) -> object:
        try:
            return path and (str(path), storage.get_file_stamp(path))
        except OSError:
            return "unreadable"  # The builder reports the cause.

    entry_descriptions = (
        json.dumps(
            [
                serialize_labels(e.labels),
                e.split,
                get_stamp(e.visible),
                get_stamp(e.thermal),
                e.frame,
                *e.annotations,
            ]
        )
        for e in listing.entries
    )
    versions = [_FORMAT_VERSION, METADATA_KEYS, phantom.VERSION]
    if listing.render_version:
        versions.append(listing.render_version)
    return storage.compute_digest([*versions, *map(storage.compute_digest, entry_descriptions)])


def _serialize_layout(layout: Layout) -> dict[str, int | str]:
    """Returns the layout options that distinguish one packaged copy of a source from another."""
    stated_options = layout.get_stated_options()
    if layout.requires_subjects:
        stated_options["needs_subjects"] = True
    return {} if stated_options == {"subject_level": 1} else stated_options


def package_source(source: Source, manual_dir: str = "") -> Packaged:
    """Opens a source's packaged copy, writing it first if it is missing or stale."""
    with storage.lock_directory(source.get_cache_directory(), wait=True):
        listing = source.create_listing(manual_dir)
        options = listing.options.get_stated_options() | _serialize_layout(source.layout)
        copies_directory = source.get_cache_directory() / storage.compute_digest(
            [source.location, options]
        )
        directory = copies_directory / _compute_fingerprint(listing)
        # This file is written last, so it exists only in a complete copy.
        if not (directory / _DATA_SUBDIRECTORY / "metadata.json").exists():
            copies_directory.rmtree(missing_ok=True)
            cache.record_origin(source, listing)
            try:
                write = _write_copy if storage.is_local(directory) else _upload_copy
                write(listing, directory)
            except BaseException:
                copies_directory.rmtree(missing_ok=True)
                raise
        return Packaged(source, directory, listing.population)


def _write_copy(listing: Listing, directory: Path) -> None:
    import tensorflow_datasets as tfds

    from thermojax.data.sources.builder import Records

    builder = Records(listing, directory)
    tfds.disable_progress_bar()
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            builder.download_and_prepare(download_config=config)
    except Exception as error:
        if builder.user_error:
            raise builder.user_error from None
        if isinstance(error, OSError) or "No space left" in str(error):
            raise UserError(f"Cannot write the packaged copy in {directory}: {error}") from error
        raise


def _upload_copy(listing: Listing, directory: Path) -> None:
    with tempfile.TemporaryDirectory() as staging_directory:
        _write_copy(listing, Path(staging_directory))
        _copy_data(Path(staging_directory, _DATA_SUBDIRECTORY), directory / _DATA_SUBDIRECTORY)
