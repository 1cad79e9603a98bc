"""SQLite files that contain personal data: owner-only, versioned and updated atomically."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from thermojax.errors import UserError
from thermojax.storage import PathLike, is_local, resolve_path


class Format(NamedTuple):
    """A database file format.

    Attributes:
        magic: Four bytes, stored as `application_id` in the file's header.
        uses_wal: Use a write-ahead log (WAL), so that readers and the writer never block each
            other. SQLite merges the WAL when the last connection closes.
    """

    name: str
    magic: bytes
    version: int
    schema: Sequence[str]
    uses_wal: bool = False
    lock_timeout_seconds: float = 300


def validate_local(path: PathLike, file_format: Format) -> None:
    if not is_local(path):
        raise UserError(
            f"The {file_format.name} {path} must be a local file, since SQLite needs file locks. "
            "Use a local path, and copy the file to the bucket afterwards."
        )


@contextlib.contextmanager
def open_transaction(
    path: PathLike, file_format: Format, *, write: bool
) -> Iterator[sqlite3.Connection]:
    """Yields a connection in a transaction, and commits it on exit.

    Write transactions create a missing file, are serialized, and are durable once committed.

    Raises:
        UserError: If the file is missing, has another format or version, or SQLite fails.
    """
    validate_local(path, file_format)
    resolved_path = resolve_path(path)
    magic = int.from_bytes(file_format.magic)
    if write and not resolved_path.exists():
        resolved_path.parent.mkdir(parents=True, exist_ok=True)
        os.close(os.open(resolved_path, os.O_CREAT | os.O_WRONLY, 0o600))
    if not resolved_path.exists():
        raise UserError(f"There is no {file_format.name} {path}.")
    try:
        connection = sqlite3.connect(
            resolved_path, timeout=file_format.lock_timeout_seconds, isolation_level=None
        )
        with contextlib.closing(connection) as db:
            for pragma in ("trusted_schema=OFF", "secure_delete=ON", "synchronous=EXTRA"):
                db.execute(f"PRAGMA {pragma}")
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            application_id, version, schema_version = (
                db.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("application_id", "user_version", "schema_version")
            )
            if write and not (schema_version or os.path.getsize(resolved_path)):
                os.chmod(resolved_path, 0o600)
                db.execute(f"PRAGMA application_id={magic}")
                for statement in (
                    f"PRAGMA user_version={file_format.version}",
                    *file_format.schema,
                ):
                    db.execute(statement)
            elif application_id != magic:
                raise UserError(f"{path} is not a thermojax {file_format.name}, or is empty.")
            elif version != file_format.version:
                raise UserError(
                    f"{path} has format version {version}, and this thermojax reads version "
                    f"{file_format.version}. Upgrade."
                )
            yield db
            db.execute("COMMIT")
            if write and file_format.uses_wal:
                with contextlib.suppress(sqlite3.OperationalError):  # The next write retries.
                    db.execute("PRAGMA journal_mode=WAL").fetchall()
                    db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
    except sqlite3.Error as error:
        raise UserError(f"Cannot use {path} as the {file_format.name}: {error}.") from error
