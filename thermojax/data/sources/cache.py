"""The cache of packaged copies: their origins, listing and deletion."""

import os
from collections.abc import Iterable
from typing import Any

from thermojax import storage
from thermojax.data.sources.entries import Listing
from thermojax.data.sources.source import Source
from thermojax.storage import Path

_ORIGIN_FILE = "origin.json"


def _get_inode(path: str) -> str | None:
    """Returns the device and inode of a local path, which a rename preserves."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return f"{status.st_dev}:{status.st_ino}"


def record_origin(source: Source, listing: Listing) -> None:
    """Stores the source's path, and every directory that contains one of its files."""
    files = (path for entry in listing.entries for path in (entry.visible, entry.thermal) if path)
    leaf_paths = {os.path.dirname(path) for path in files} | (
        {source.location} if source.is_path else set()
    )
    paths = {
        os.fspath(path)
        for leaf_path in leaf_paths
        for path in (Path(leaf_path), *Path(leaf_path).parents)
    }
    origin = {"source": source.location, "inodes": {path: _get_inode(path) for path in paths}}
    storage.write_json(source.get_cache_directory() / _ORIGIN_FILE, origin)


def _read_origin(directory: Path) -> dict[str, Any]:
    path = directory / _ORIGIN_FILE
    return storage.read_json(path) if path.exists() else {"source": None, "inodes": {}}


def _list_subdirectories(directory: Path) -> list[Path]:
    return sorted(child for child in directory.iterdir() if child.is_dir())


def _count_bytes(path: Path) -> int:
    return sum(map(_count_bytes, path.iterdir())) if path.is_dir() else storage.get_file_size(path)


def list_directories() -> list[Path]:
    """Returns the cache directory of each source that has a packaged copy or a download."""
    directories = _list_subdirectories(storage.get_cache_directory("data"))
    return [directory for directory in directories if _list_subdirectories(directory)]


def describe_directory(directory: Path) -> dict[str, Any]:
    """Describes a cache directory. `source` is None if an earlier release did not record it."""
    source = _read_origin(directory)["source"]
    is_missing = (
        bool(source) and Source(source).is_path and not storage.resolve_path(source).exists()
    )
    return {
        "source": source,
        "source_missing": is_missing,
        "megabytes": round(_count_bytes(directory) / 1e6, 2),
        "directory": os.fspath(directory),
    }


def find_directories(source: Source) -> list[Path]:
    """Returns the cache directories with files of `source`, also under its former names."""
    cache_directories = {source.get_cache_directory()}
    path = Path(source.location)
    if source.is_path and path.is_dir():  # Copies without an origin are identified by path only.
        cache_directories |= {
            Source(os.fspath(child)).get_cache_directory() for child in path.iterdir()
        }
    inode = _get_inode(source.location) if source.is_path else None

    def contains_source(directory: Path) -> bool:
        inodes = _read_origin(directory)["inodes"]
        return source.location in inodes or (inode is not None and inode in inodes.values())

    return [d for d in list_directories() if d in cache_directories or contains_source(d)]


def delete_directories(directories: Iterable[Path]) -> None:
    for directory in directories:
        with storage.lock_directory(directory, wait=True):
            for child in _list_subdirectories(directory):
                child.rmtree()
            (directory / _ORIGIN_FILE).unlink(missing_ok=True)
