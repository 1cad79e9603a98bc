"""Local and cloud storage: paths, atomic writes, locks and the cache directory."""

import contextlib
import hashlib
import json
import os
from collections.abc import Collection, Iterator
from typing import Any

import filelock
from etils.epath import Path

from thermojax.buckets import BucketPath
from thermojax.errors import UserError

PathLike = str | os.PathLike[str]

MAX_BYTES = 512 << 20


def is_local(path: PathLike) -> bool:
    return "://" not in os.fspath(path)


def resolve_path(path: PathLike) -> Path:
    """Returns the absolute form of a local path, or a `gs://` URL unchanged."""
    return Path(os.path.abspath(os.path.expanduser(path))) if is_local(path) else BucketPath(path)


def get_file_size(path: Path) -> int:
    # `Path.stat` looks up the owner's name, and fails for an id without a passwd entry.
    return os.path.getsize(path) if is_local(path) else path.stat().length


def get_file_stamp(path: Path) -> tuple[int, ...]:
    """Returns values that differ once a file has been rewritten or swapped with another.

    Archives and `rsync -t` set the size and mtime, but cannot set the inode or ctime.
    """
    if is_local(path):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    remote = path.stat()
    return remote.length, remote.mtime


def compute_digest(value: Any) -> str:
    """Returns a 16-digit hexadecimal digest of a JSON-serializable value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def read_bytes(path: Path, limit: int = MAX_BYTES, *, start: int | None = None) -> bytes:
    """Reads an entire file, or up to `limit` bytes from the offset `start`.

    Raises:
        UserError: If the file is unreadable, or exceeds `limit` bytes and `start` is None.
    """
    try:
        if start is None and get_file_size(path) > limit:
            raise UserError(f"{path} is larger than the limit of {limit >> 20} MB.")
        with path.open("rb") as file:
            file.seek(start or 0)
            return file.read(-1 if start is None else limit)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror or error}.") from error


def restrict_to_owner(path: Path) -> None:
    """Removes group and other permissions from a local path, if it exists and the user owns it."""
    if is_local(path):
        with contextlib.suppress(FileNotFoundError, PermissionError):
            os.chmod(path, os.stat(path).st_mode & 0o7700)


def create_private_directory(path: Path) -> None:
    """Creates a directory with owner-only permissions. A non-empty one keeps its mode."""
    path.mkdir(parents=True, exist_ok=True)
    if is_local(path) and not any(path.iterdir()):
        restrict_to_owner(path)


def write_atomically(path: Path, content: bytes | str, *, private: bool = False) -> None:
    """Writes a file atomically. A `private` file has owner-only permissions."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        if private and is_local(path):
            temporary_path.touch()
            restrict_to_owner(temporary_path)
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)
        temporary_path.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            temporary_path.unlink(missing_ok=True)
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error


def is_hidden_name(name: str) -> bool:
    """Returns whether `name` is a dotfile or operating system metadata, such as `__MACOSX`."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def validate_output_directory(path: Path, ignored_names: Collection[str] = ()) -> None:
    """Validates that `path` does not exist or is an empty directory.

    Args:
        path: The value of `--out`.
        ignored_names: Entries that the directory may contain, besides hidden ones.

    Raises:
        UserError: If `path` is a file, or a directory with any other entry.
    """
    if not path.exists():
        return
    if not path.is_dir() or any(
        not is_hidden_name(child.name) and child.name not in ignored_names
        for child in path.iterdir()
    ):
        raise UserError(f"{path} is not empty. Choose a new --out.")


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path, version: int | None = None) -> Any:
    """Reads a JSON file, whose `format_version` must be `version` if one is given."""
    try:
        value = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error
    stored_version = value.get("format_version") if isinstance(value, dict) else None
    if version is not None and stored_version != version:
        raise UserError(
            f"{path} has format version {stored_version}, and this thermojax reads version "
            f"{version}. If a newer thermojax wrote it, upgrade."
        )
    return value


def get_cache_directory(name: str) -> Path:
    """Returns an owner-only directory in `$THERMOJAX_CACHE` (default `~/.cache/thermojax`)."""
    directory = resolve_path(os.environ.get("THERMOJAX_CACHE") or "~/.cache/thermojax") / name
    directory.parent.mkdir(parents=True, exist_ok=True)
    directory.mkdir(mode=0o700 if is_local(directory) else None, exist_ok=True)
    return directory


@contextlib.contextmanager
def lock_directory(directory: Path, *, wait: bool = False) -> Iterator[None]:
    """Holds an exclusive lock on a local directory. The lock is released if its process exits.

    Raises:
        UserError: If `wait` is False and another process holds the lock for 2 seconds.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        if is_local(directory):
            try:
                stack.enter_context(filelock.FileLock(directory / ".lock", -1 if wait else 2))
            except filelock.Timeout:
                raise UserError(
                    f"Another process is using {directory}. "
                    "Wait for it, or choose another --workdir."
                ) from None
        yield
