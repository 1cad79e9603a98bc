"""The gateway client, which sends one camera's frames to the edge server and receives events."""

import http.client
import json
import logging
import math
import time
import urllib.parse
from collections.abc import Iterator

from thermojax.errors import UserError
from thermojax.screening import wire
from thermojax.screening.streams.pairs import Pair, Stream
from thermojax.screening.visits import Event

_MAX_LATENESS_SECONDS = 0.25
_RETRY_SECONDS = 0.5
_TIMEOUT_SECONDS = 30
_REPORT_DELAY_SECONDS = 1
_REPORT_INTERVAL_SECONDS = 60

_log = logging.getLogger(__name__)


def _iterate_in_real_time(stream: Stream) -> Iterator[Pair]:
    """Yields pairs at their recorded rate, and skips those that are overdue."""
    start = None
    skipped_count = 0
    for pair in stream.pairs:
        start = time.monotonic() - pair.time if start is None else start
        lead_seconds = 0 if stream.live else start + pair.time - time.monotonic()
        time.sleep(max(0, lead_seconds))
        if lead_seconds > -_MAX_LATENESS_SECONDS:
            yield pair
        else:
            skipped_count += 1
    if skipped_count:
        _log.warning(f"{skipped_count} frames were overdue, and were not sent.")


class ServerConnection:
    """An HTTP connection that reconnects after a failure. It follows no proxy or redirect."""

    def __init__(self, server: str, camera: str, token: str, timeout_seconds: float) -> None:
        address = urllib.parse.urlsplit(server)
        connection_classes = {
            "http": http.client.HTTPConnection,
            "https": http.client.HTTPSConnection,
        }
        try:
            self.connection = connection_classes[address.scheme](
                address.hostname or "", address.port, timeout=10
            )
        except (KeyError, ValueError, http.client.InvalidURL):
            raise UserError(f"--server is {server}; write it as http://127.0.0.1:8750.") from None
        self._server = server
        self._root = address.path.rstrip("/")
        self._timeout_seconds = timeout_seconds
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._query: dict[str, object] = {"camera": camera}
        self._failure_time = math.inf
        self._next_report_time = math.inf

    def _report_fault(self, fault: str) -> None:
        """Logs a fault that has lasted a second, and then every minute."""
        now = time.monotonic()
        if not fault:
            self._next_report_time = math.inf
        elif now >= self._next_report_time:
            _log.error(f"{self._server}: {fault}")
            self._next_report_time = now + _REPORT_INTERVAL_SECONDS
        elif self._next_report_time == math.inf:
            self._next_report_time = now + _REPORT_DELAY_SECONDS

    def post(self, action: str, body: bytes = b"") -> list[Event] | None:
        """Returns the events since the last response, or None if the request must be repeated."""
        path = f"{self._root}/{action}?{urllib.parse.urlencode(self._query)}"
        started = time.monotonic()
        try:
            self.connection.request("POST", path, body, self._headers)
            response = self.connection.getresponse()
            payload = json.loads(response.read())
        except (OSError, http.client.HTTPException, ValueError) as error:
            self._handle_failure(f"does not answer: {error}.", started)
            return None
        if response.status >= 500 or response.status == 408:
            self._handle_failure(f"is failing: {payload.get('detail')}", started)
            return None
        if response.status >= 300:
            raise UserError(f"{self._server} rejected the request: {payload.get('detail')}")
        self._failure_time = math.inf
        self._query["after"] = payload["after"]
        self._report_fault(payload.get("fault", ""))
        return payload["events"]

    def _handle_failure(self, cause: str, request_time: float) -> None:
        self.connection.close()
        self._failure_time = min(self._failure_time, request_time)
        is_timed_out = time.monotonic() - self._failure_time > self._timeout_seconds
        if "after" not in self._query or is_timed_out:
            raise UserError(f"{self._server} {cause}")
        self._report_fault(f"it {cause}")
        time.sleep(_RETRY_SECONDS)


def send_stream(stream: Stream, server: str, token: str = "") -> Iterator[Event]:
    """Yields the camera's events once they are logged. For a live camera it retries forever.

    Raises:
        UserError: If the server rejects a frame, or cannot log a recording's events.
    """
    timeout_seconds = math.inf if stream.live else _TIMEOUT_SECONDS
    connection = ServerConnection(server, stream.camera, token, timeout_seconds)
    try:
        for pair in _iterate_in_real_time(stream):
            yield from connection.post("frames", wire.encode_message(pair)) or ()
        while (events := connection.post("finish")) != []:
            yield from events or ()
    finally:
        connection.connection.close()
