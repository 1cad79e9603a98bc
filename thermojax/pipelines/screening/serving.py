"""Running the edge server, and sending a camera's frames to it."""

import logging
import os
import socket
from collections.abc import Iterator, Sequence

from thermojax.errors import UserError, validate_ranges
from thermojax.screening.calibration import load_calibration
from thermojax.screening.screener import Screener
from thermojax.screening.server.client import send_stream
from thermojax.screening.server.event_log import EventLog
from thermojax.screening.streams.pairs import Stream
from thermojax.screening.visits import Event
from thermojax.storage import PathLike

TOKEN_VARIABLE = "THERMOJAX_TOKEN"
MAX_CAMERAS = 32
_MIN_TOKEN_LENGTH = 16

_log = logging.getLogger(__name__)


def _read_token() -> str:
    token = os.environ.get(TOKEN_VARIABLE, "")
    if token and not (len(token) >= _MIN_TOKEN_LENGTH and token.isascii() and token.isprintable()):
        raise UserError(
            f"{TOKEN_VARIABLE} must have at least {_MIN_TOKEN_LENGTH} printable ASCII characters."
        )
    return token


def serve(
    models: PathLike,
    calibrations: Sequence[PathLike],
    log: PathLike = "events.db",
    host: str = "127.0.0.1",
    port: int = 8750,
    preview: bool = False,
) -> None:
    """Serves the calibrated cameras until it is stopped. Port 0 selects a free port."""
    import uvicorn

    from thermojax.screening.server.app import create_app, is_loopback

    validate_ranges({"--port": port}, {"--port": (0, 65535)})
    if not (token := _read_token()) and not is_loopback(host):
        raise UserError(
            f"Other machines could reach {host!r}. First set {TOKEN_VARIABLE} to a long secret."
        )
    cameras = [load_calibration(path).camera for path in calibrations]
    if not 0 < len(set(cameras)) == len(cameras) <= MAX_CAMERAS:
        raise UserError(f"Give one --calibration for each camera, and at most {MAX_CAMERAS}.")
    screeners = [Screener(models, *camera) for camera in zip(calibrations, cameras, strict=True)]
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error
    with listener:
        app = create_app(screeners, EventLog(log), token, preview)
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            limit_concurrency=64 + 4 * len(cameras),
            timeout_graceful_shutdown=5,
        )
        name = f"[{host}]" if ":" in host else host
        _log.info(f"The operator's page: http://{name}:{listener.getsockname()[1]}/")
        uvicorn.Server(config).run([listener])


def stream_to(stream: Stream, server: str = "http://127.0.0.1:8750") -> Iterator[Event]:
    """Sends a camera's frames to a server, and yields each of its events once that is logged."""
    return send_stream(stream, server, _read_token())
