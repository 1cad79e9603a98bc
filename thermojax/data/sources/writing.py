"""Writing records as a source that every command reads."""

import os
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from thermojax import storage
from thermojax.data.sources.manifests import create_manifest_rows, write_manifest
from thermojax.errors import UserError
from thermojax.imaging.formats.thermal_files import write_thermal
from thermojax.imaging.images import encode_png
from thermojax.records import Record

UNFINISHED = ".unfinished"


def claim_output_directory(out: storage.PathLike) -> storage.Path:
    """Resolves `out`, and deletes the images of an unfinished earlier write.

    Raises:
        UserError: If `out` is a file, or a non-empty directory without such a write.
    """
    directory = storage.resolve_path(out)
    if (directory / UNFINISHED).exists() and not (directory / UNFINISHED).read_text():
        for view in ("visible", "thermal"):
            (directory / view).rmtree(missing_ok=True)
    else:
        storage.validate_output_directory(directory)
    return directory


def write_source(
    out: storage.PathLike, records: Iterable[tuple[Record, str] | None], total: int
) -> dict[str, Any]:
    """Writes (record, split) pairs as `visible/`, `thermal/` and `manifest.csv`. Skips None."""
    directory = claim_output_directory(out)
    rows = []
    record_count = 0
    storage.write_atomically(directory / UNFINISHED, "")
    for record, split in filter(None, tqdm(records, "Writing", total, leave=False, delay=1)):
        name = "/".join(part.lstrip(".") or "_" for part in record.name.split("/"))
        visible = thermal = ""
        if record.visible is not None:
            visible = f"visible/{name}.png"
            storage.write_atomically(directory / visible, encode_png(record.visible))
        if record.thermal:
            suffix = write_thermal(directory / "thermal" / name, record.thermal).suffix
            thermal = f"thermal/{name}{suffix}"
        rows += create_manifest_rows(record, split, visible, thermal)
        record_count += 1
    if not rows:
        (directory / UNFINISHED).unlink()
        raise UserError(f"There was no record to write to {out}.")
    manifest = write_manifest(directory, rows)
    (directory / UNFINISHED).unlink()
    return {"manifest": os.fspath(manifest), "records": record_count}
