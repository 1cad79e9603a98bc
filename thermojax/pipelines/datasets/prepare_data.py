"""Creating and deleting the packaged copies of sources."""

import collections
import os
from typing import Any

from thermojax.data.sources import cache, packaging
from thermojax.data.sources.source import parse_sources


def prepare_source(source: str, manual_dir: str = "") -> list[dict[str, Any]]:
    """Packages each part of a SOURCE through TFDS, unless its copy is up to date."""
    return [
        {
            "source": packaged.source.name,
            "records": len(packaged.items),
            "splits": collections.Counter(item.split or "undeclared" for item in packaged.items),
            "unit": packaged.unit,
            "landmarks": packaged.scheme.name,
            "folder": os.fspath(packaged.directory),
        }
        for packaged in (
            packaging.package_source(part, manual_dir) for part in parse_sources(source)
        )
    ]


def list_packaged_sources() -> list[dict[str, Any]]:
    """Describes each source that has a packaged copy or a download in the cache."""
    return [cache.describe_directory(directory) for directory in cache.list_directories()]


def forget_source(source: str) -> list[dict[str, Any]]:
    """Deletes what was packaged or downloaded from a SOURCE, even if its own files are gone.

    For a directory, that is every copy with a file from below it.
    """
    results = []
    for part in parse_sources(source, must_exist=False):
        directories = cache.find_directories(part)
        cache.delete_directories(directories)
        results.append({"source": part.name, "deleted": bool(directories)})
    return results


def forget_all_sources() -> list[dict[str, Any]]:
    """Deletes every packaged copy and download."""
    results = [{"source": row["source"], "deleted": True} for row in list_packaged_sources()]
    cache.delete_directories(cache.list_directories())
    return results
