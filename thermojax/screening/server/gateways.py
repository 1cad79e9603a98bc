"""The server's worker for one camera. It holds one waiting frame, and a newer one replaces it."""

import logging
import math
import threading
import time
from collections.abc import Sequence
from typing import Any

import prometheus_client as prometheus

from thermojax.errors import UserError
from thermojax.imaging.thermal import Thermal
from thermojax.screening.screener import Screener
from thermojax.screening.server.event_writer import EventWriter
from thermojax.screening.visits import Event
from thermojax.screening.wire import Message

_IDLE_TIMEOUT_SECONDS = 3.0
_MAX_FACE_AGE_SECONDS = 1.0
# The screener has not read a frame for which it reports one of these.
_UNREAD_FAULTS = ("clock_stalled", "camera_stalled")

_log = logging.getLogger(__name__)


class Meters:
    def __init__(self) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        common_options: Any = {"namespace": "thermojax", "registry": registry}
        self.frames = prometheus.Counter(
            "frames", "By their fate", ["camera", "fate"], **common_options
        )
        self.events = prometheus.Counter(
            "events", "Logged", ["camera", "decision"], **common_options
        )
        self.seconds = prometheus.Histogram(
            "frame_seconds", "To screen one", ["camera"], **common_options
        )

    def count_events(self, events: Sequence[Event]) -> None:
        for event in events:
            self.events.labels(event["camera"], event["decision"]).inc()


class Gateway:
    """`preview` keeps the newest thermal frame in memory, for the operator's page."""

    def __init__(
        self, screener: Screener, writer: EventWriter, meters: Meters, preview: bool
    ) -> None:
        self.screener = screener
        self.camera = screener.calibration.camera
        self.counts = dict.fromkeys(("screened", "dropped", "refused"), 0)
        self.frame: Thermal | None = None
        self._writer = writer
        self._meters = meters
        self._preview = preview
        self._changed = threading.Condition()
        self._screening_lock = threading.Lock()
        self._pending_message: Message | None = None
        self._faces: list[Event] = []
        self._rejection = ""
        self._received_time = -math.inf
        self._screened_time = -math.inf
        self._is_closed = False
        self._thread = threading.Thread(target=self._screen_until_closed, daemon=True)
        self._thread.start()

    def _count_frame(self, outcome: str) -> None:
        with self._changed:
            self.counts[outcome] += 1
        self._meters.frames.labels(self.camera, outcome).inc()

    def reject_frame(self, reason: str) -> None:
        self._count_frame("refused")
        if reason != self._rejection:
            _log.warning(f"{self.camera}: a frame was refused. {reason}")
        self._rejection = reason
        self._faces = []

    def submit(self, message: Message) -> None:
        self.screener.validate_frame(message.thermal, message.visible_shape)
        with self._changed:
            if self._pending_message:
                self._count_frame("dropped")
            self._pending_message = message
            self._received_time = time.monotonic()
            self._changed.notify()

    def _screen_until_closed(self) -> None:
        while not self._is_closed:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._pending_message or self._is_closed, _IDLE_TIMEOUT_SECONDS
                )
            self.advance(finish=time.monotonic() - self._received_time >= _IDLE_TIMEOUT_SECONDS)

    def advance(self, finish: bool) -> None:
        """Screens any waiting frame. With `finish`, it then closes the tracks still in view."""
        with self._screening_lock:
            with self._changed:
                message = self._pending_message
                self._pending_message = None
            if message:
                self._screen_message(message)
            if finish:
                self._faces = []
                self.frame = None
                self._writer.submit(self.screener.finish())

    def _screen_message(self, message: Message) -> None:
        try:
            with self._meters.seconds.labels(self.camera).time():
                self._writer.submit(self.screener(*message.decode_pair()))
        except Exception as error:  # No frame may stop the camera's screening.
            if not isinstance(error, UserError):
                _log.exception(f"{self.camera}: screening failed.")
            self.reject_frame(str(error))
            return
        is_read = self.screener.fault not in _UNREAD_FAULTS
        self._count_frame("screened" if is_read else "dropped")
        self._rejection = ""
        self._faces = self.screener.in_view()
        self.frame = message.thermal if self._preview else None
        if is_read:
            self._screened_time = time.monotonic()

    @property
    def is_online(self) -> bool:
        """Whether frames are being screened, which receiving them does not prove."""
        return time.monotonic() - self._screened_time < _IDLE_TIMEOUT_SECONDS

    @property
    def fault(self) -> str:
        rejection = self._rejection and f"A frame was refused. {self._rejection}"
        return self._writer.fault or rejection or self.screener.fault

    def get_state(self) -> dict[str, Any]:
        calibration = self.screener.calibration
        is_current = time.monotonic() - self._screened_time < _MAX_FACE_AGE_SECONDS
        return {
            "camera": self.camera,
            "shape": calibration.thermal_shape,
            "online": self.is_online,
            "fault": self.fault,
            "relative": calibration.room.blackbody is None,
            "simulated": calibration.simulated,
            "preview": self.frame is not None,
            "faces": self._faces if is_current and not self._writer.fault else [],
            **self.counts,
        }

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()
        self.advance(finish=True)
