"""A gallery on disk: one SQLite file with names and embeddings, and no images."""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from thermojax.database import Format, open_transaction
from thermojax.errors import UserError, format_suggestion
from thermojax.gallery.matching import Gallery, Templates, Threshold, fit_threshold
from thermojax.storage import PathLike

DEFAULT_RATE = 0.01
MAX_IMAGES = 1_000_000

_FORMAT = Format(
    "gallery",
    b"TJgl",
    1,
    (
        "CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
        "CREATE TABLE faces (digest TEXT PRIMARY KEY, subject TEXT NOT NULL, name TEXT NOT NULL,"
        " stranger INTEGER NOT NULL, embedding BLOB NOT NULL)",
    ),
)


class Template(NamedTuple):
    """One face. `digest` identifies its pixels, and `subject` is the case-folded `name`."""

    digest: str
    subject: str
    name: str
    embedding: np.ndarray


def _query_metadata(db: sqlite3.Connection, path: PathLike, model: str | None) -> dict[str, Any]:
    """Returns the gallery's metadata.

    Args:
        model: The expected model digest, or None if no embedding will be compared.
    """
    metadata = {key: json.loads(value) for key, value in db.execute("SELECT key, value FROM facts")}
    if model and metadata.setdefault("model", model) != model:
        raise UserError(
            f"{path} was created by another model, whose embeddings are incompatible. "
            "Use that model, or enrol everyone in a new gallery."
        )
    return metadata


def _query_templates(db: sqlite3.Connection, strangers: bool) -> tuple[list[str], Templates]:
    query = "SELECT subject, name, embedding FROM faces WHERE stranger = ? ORDER BY rowid"
    people = dict[str, tuple[int, str]]()
    owners = []
    content = bytearray()
    for subject, name, embedding in db.execute(query, [strangers]):
        owners.append(people.setdefault(subject, (len(people), name))[0])
        content += embedding
    vectors = np.frombuffer(content, "<f4").reshape(len(owners), -1 if owners else 0)
    return [name for _, name in people.values()], Templates(vectors, np.array(owners, int))


def read_metadata(
    path: PathLike, model: str | None = None, *, write: bool = False
) -> dict[str, Any]:
    """Returns the gallery's metadata.

    Raises:
        UserError: If the file is not a gallery, or its model digest is not `model`.
    """
    with open_transaction(path, _FORMAT, write=write) as db:
        return _query_metadata(db, path, model)


def read_gallery(path: PathLike, model: str) -> Gallery:
    with open_transaction(path, _FORMAT, write=False) as db:
        metadata = _query_metadata(db, path, model)
        names, templates = _query_templates(db, strangers=False)
    if not names:
        raise UserError(f"Nobody is enrolled in {path}.")
    return Gallery(names, templates, Threshold(*metadata["threshold"]))


def _insert_templates(
    db: sqlite3.Connection, templates: Sequence[Template], stranger: bool
) -> None:
    for digest, subject, name, embedding in templates:
        query = "SELECT subject, name FROM faces WHERE digest = ? AND NOT stranger"
        owner = db.execute(query, [digest]).fetchone()
        if owner and owner[0] != subject and not stranger:
            raise UserError(
                f"One image is given as {name}'s and as {owner[1]}'s, so nothing was changed. "
                "Fix the names, or remove one of them first."
            )
        if not (owner or stranger):  # Enrolling a stranger's stored image removes that stranger.
            db.execute(
                "DELETE FROM faces WHERE stranger AND subject = ?"
                " AND subject IN (SELECT subject FROM faces WHERE digest = ?)",
                [subject, digest],
            )
        if not owner:
            row = digest, subject, name, stranger, embedding.astype("<f4").tobytes()
            db.execute("REPLACE INTO faces VALUES (?, ?, ?, ?, ?)", row)


class Update(NamedTuple):
    """The updated gallery. `namesakes` lists the strangers that have an enrolled subject's name."""

    gallery: Gallery
    metadata: dict[str, Any]
    namesakes: list[str]


def update_gallery(
    path: PathLike,
    model: str | None,
    enrolled: Sequence[Template],
    strangers: Sequence[Template],
    removed: Mapping[str, str],
    target: float | None,
    simulated: bool | None = None,
) -> Update:
    """Removes and adds templates and refits the threshold, in one transaction.

    Args:
        removed: Maps each subject to remove to its name as the user wrote it.
        target: The false accept rate, or None to keep the stored one.
    """
    with open_transaction(path, _FORMAT, write=True) as db:
        metadata = _query_metadata(db, path, model)
        for subject, name in removed.items():
            if not db.execute("DELETE FROM faces WHERE subject = ?", [subject]).rowcount:
                names = [row[0] for row in db.execute("SELECT DISTINCT name FROM faces")]
                hint = format_suggestion(name, names) if 0 < len(names) <= 50 else ""
                raise UserError(f"{name} is not in {path}, so nothing was changed. {hint}".strip())
        _insert_templates(db, enrolled, stranger=False)
        _insert_templates(db, strangers, stranger=True)
        namesakes = db.execute(
            "SELECT DISTINCT name FROM faces WHERE stranger"
            " AND subject IN (SELECT subject FROM faces WHERE NOT stranger)"
        ).fetchall()
        if db.execute("SELECT count(*) FROM faces").fetchone()[0] > MAX_IMAGES:
            raise UserError(f"A gallery holds at most {MAX_IMAGES:,} images.")
        if simulated is not None:
            metadata["simulated"] = simulated
        metadata["target"] = target or metadata.get("target", DEFAULT_RATE)
        names, templates = _query_templates(db, strangers=False)
        _, stranger_templates = _query_templates(db, strangers=True)
        metadata["threshold"] = fit_threshold(templates, stranger_templates, metadata["target"])
        db.executemany(
            "REPLACE INTO facts VALUES (?, ?)", [(k, json.dumps(v)) for k, v in metadata.items()]
        )
    gallery = Gallery(names, templates, metadata["threshold"])
    return Update(gallery, metadata, [name for (name,) in namesakes])
