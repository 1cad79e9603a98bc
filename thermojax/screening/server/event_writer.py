"""Writing events on a dedicated thread, so that a slow or failing log never stops screening."""

import json
import logging
import math
import threading
import time
from collections.abc import Callable, Sequence

from thermojax.screening.server.event_log import EventLog
from thermojax.screening.visits import Event

MAX_BUFFERED_EVENTS = 10_000

_RETRY_SECONDS = 0.5
_MAX_DELAY_SECONDS = 3.0

_log = logging.getLogger(__name__)


class EventWriter:
    """Buffers events until they are written. It drops none: callers stop when `is_full`.

    Args:
        on_written: Called with each batch of events once it is on the disk.
    """

    def __init__(self, log: EventLog, on_written: Callable[[Sequence[Event]], None]) -> None:
        self._log = log
        self._on_written = on_written
        self._changed = threading.Condition()
        self._buffer: list[Event] = []
        self._oldest_time = math.inf
        self._error = ""
        self._is_closed = False
        self._thread = threading.Thread(target=self._write_until_closed, daemon=True)
        self._thread.start()

    @property
    def fault(self) -> str:
        """Why events are not reaching the log; empty if they are."""
        is_late = time.monotonic() - self._oldest_time > _MAX_DELAY_SECONDS
        if not (self._error or is_late):
            return ""
        cause = self._error or "The disk does not respond."
        return f"The event log cannot be written; {len(self._buffer)} events are waiting. {cause}"

    @property
    def is_full(self) -> bool:
        return len(self._buffer) >= MAX_BUFFERED_EVENTS

    def list_buffered_events(self, count: int) -> list[Event]:
        return self._buffer[-count:]

    def submit(self, events: Sequence[Event]) -> None:
        if events:
            with self._changed:
                self._buffer += events
                self._oldest_time = min(self._oldest_time, time.monotonic())
                self._changed.notify_all()

    def flush(self, timeout_seconds: float) -> bool:
        """Returns whether the buffer became empty within the timeout."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._buffer, timeout_seconds)

    def _write_until_closed(self) -> None:
        while not self._is_closed:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._is_closed or (self._buffer and not self._error), _RETRY_SECONDS
                )
            self._write_buffer()

    def _write_buffer(self) -> None:
        batch = self._buffer.copy()
        if not (batch or self._error or self._log.is_moved()):
            return
        try:
            self._log.append(batch)
        except Exception as error:  # The thread must outlive any failure, and retry.
            if str(error) != self._error:
                _log.error(f"Events are being buffered: {error}")
            self._error = str(error)
            return
        if self._error:
            _log.warning(f"The event log works again, and has the {len(batch)} buffered events.")
        self._on_written(batch)
        with self._changed:
            del self._buffer[: len(batch)]
            self._oldest_time = time.monotonic() if self._buffer else math.inf
            self._error = ""
            self._changed.notify_all()

    def close(self) -> None:
        """Makes a last attempt, and prints to standard error each event that it cannot write."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self._thread.join()
        self._write_buffer()
        for event in self._buffer:
            _log.error(f"Not in the event log: {json.dumps(event)}")
