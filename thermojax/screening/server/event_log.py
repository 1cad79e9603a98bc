"""The server's events in SQLite. Ids keep increasing when the file is moved away while serving."""

import json
import logging
import os
import sqlite3
from collections.abc import Sequence

from thermojax.database import Format, open_transaction, validate_local
from thermojax.errors import UserError
from thermojax.screening.visits import Event
from thermojax.storage import PathLike, resolve_path

PAGE_SIZE = 1000

_FORMAT = Format(
    "event log",
    b"TJev",
    1,
    (
        "CREATE TABLE events (id INTEGER PRIMARY KEY AUTOINCREMENT, camera TEXT NOT NULL,"
        " time REAL NOT NULL, decision TEXT NOT NULL, event TEXT NOT NULL)",
    ),
    uses_wal=True,
    lock_timeout_seconds=1,
)

_log = logging.getLogger(__name__)


def _insert_events(db: sqlite3.Connection, events: Sequence[Event]) -> None:
    rows = [
        (e["id"], e["camera"], e["time"], e["decision"], json.dumps(_remove_id(e))) for e in events
    ]
    db.executemany("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?)", rows)


def _remove_id(event: Event) -> Event:
    return {key: value for key, value in event.items() if key != "id"}


class EventLog:
    """One thread may append while others list.

    Attributes:
        latest_id: The highest id that has been written.
    """

    def __init__(self, path: PathLike) -> None:
        validate_local(path, _FORMAT)
        self.path = resolve_path(path)
        self.latest_id = 0
        self._inode: int | None = None
        # This process's latest events, for when the file cannot be read.
        self._recent: list[Event] = []
        # The recent events that are in a moved file, and those that it may be missing.
        self._archived: list[Event] = []
        self._orphaned: list[Event] = []
        self.append([])

    def is_moved(self) -> bool:
        try:
            return self._inode not in (None, os.stat(self.path).st_ino)
        except OSError:
            return self._inode is not None

    def _detach_moved_file(self) -> None:
        _log.warning(f"{self.path} was moved. A new log continues after id {self.latest_id}.")
        self._archived = self._recent
        self._inode = None
        if self.path.exists():
            return
        # While another program reads the log, its latest events are in the write-ahead file alone.
        wal, index = (self.path.with_name(self.path.name + end) for end in ("-wal", "-shm"))
        if wal.exists() and os.path.getsize(wal):
            self._orphaned = self._recent
        wal.unlink(missing_ok=True)
        index.unlink(missing_ok=True)

    def append(self, events: Sequence[Event]) -> None:
        """Assigns ids to the events, and returns once they are durably stored."""
        if self.is_moved():
            self._detach_moved_file()
        with open_transaction(self.path, _FORMAT, write=True) as db:
            inode = os.stat(self.path).st_ino
            (stored_id,) = db.execute(
                "SELECT coalesce(max(seq), 0) FROM sqlite_sequence"
            ).fetchone()
            last_id = max(self.latest_id, stored_id)
            if stored_id < last_id:
                db.execute("DELETE FROM sqlite_sequence")
                db.execute("INSERT INTO sqlite_sequence VALUES ('events', ?)", [last_id])
            numbered = [{"id": id_, **event} for id_, event in enumerate(events, last_id + 1)]
            _insert_events(db, self._orphaned + numbered)
        self._inode = inode
        self._orphaned = []
        self._recent = (self._recent + numbered)[-PAGE_SIZE:]
        self.latest_id = last_id + len(events)

    def list_events(self, after_id: int, camera: str | None = None) -> list[Event]:
        """Returns up to `PAGE_SIZE` events with an id above `after_id`, in order."""
        query = "SELECT id, event FROM events WHERE id > ? AND camera = coalesce(?, camera)"
        recent = self._recent
        try:
            with open_transaction(self.path, _FORMAT, write=False) as db:
                rows = db.execute(f"{query} ORDER BY id LIMIT ?", [after_id, camera, PAGE_SIZE])
                stored = [{"id": id_, **json.loads(event)} for id_, event in rows]
        except UserError:
            is_cached = after_id >= self.latest_id - len(recent)
            if not (is_cached or self.is_moved() or self._inode is None):
                raise
            stored = recent
        events = {
            event["id"]: event
            for event in self._archived + stored
            if event["id"] > after_id and camera in (None, event["camera"])
        }
        return [events[id_] for id_ in sorted(events)[:PAGE_SIZE]]

    def list_latest_events(self, count: int) -> list[Event]:
        try:
            return self.list_events(max(0, self.latest_id - count))
        except UserError:
            return self._recent[-count:]
