"""Opening a stream from a recording, a thermal sequence or live cameras."""

import collections
import contextlib
import dataclasses
import os
import re
import threading
import time
from collections.abc import Callable, Iterator

import cv2
import numpy as np

from thermojax.errors import UserError
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.units import interpret_values
from thermojax.imaging.images import rotate_clockwise
from thermojax.screening.streams.pairs import Pair, Stream, match_frames_by_time
from thermojax.screening.streams.recordings import is_recording, read_recording
from thermojax.screening.streams.sequences import read_sequence
from thermojax.storage import PathLike, resolve_path

_FRAME_TIMEOUT_SECONDS = 10
_Y16_PARAMETERS = [
    cv2.CAP_PROP_FOURCC,
    cv2.VideoWriter.fourcc(*"Y16 "),
    cv2.CAP_PROP_CONVERT_RGB,
    0,
]
_TIMEOUT_PARAMETERS = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 5000, cv2.CAP_PROP_READ_TIMEOUT_MSEC, 5000]


def _is_device(source: str) -> bool:
    return source.startswith("/dev/")


def _is_live(source: str) -> bool:
    return _is_device(source) or source.lower().startswith(("rtsp://", "rtsps://"))


def _open_capture(source: str, is_thermal: bool, fps: float | None = None) -> cv2.VideoCapture:
    if _is_device(source):
        capture = cv2.VideoCapture(source, cv2.CAP_V4L2, _Y16_PARAMETERS if is_thermal else [])
    else:
        capture = cv2.VideoCapture(source, cv2.CAP_FFMPEG, _TIMEOUT_PARAMETERS)
    if not capture.isOpened():
        kind = "a 16-bit thermal" if is_thermal else "a visible"
        without_password = re.sub(r"//.*@", "//", source)
        raise UserError(f"{without_password} cannot be opened as {kind} camera.")
    if fps:  # The driver selects its nearest rate. Frames are still timestamped on arrival.
        capture.set(cv2.CAP_PROP_FPS, fps)
    return capture


def _get_device_name(source: str) -> str:
    """Returns the device's udev name, which contains its vendor, model and serial number."""
    links = resolve_path("/dev/v4l/by-id")
    names = [p.name for p in links.glob("*") if os.path.realpath(p) == os.path.realpath(source)]
    return re.sub(r"-video-index\d+$", "", min(names, default=""))


class Live:
    """Reads a camera on a thread into a short ring buffer, so that latency stays bounded."""

    def __init__(self, open_camera: Callable[[], cv2.VideoCapture]) -> None:
        self._frames = collections.deque[tuple[float, np.ndarray]](maxlen=8)
        self._arrived = threading.Condition()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._read_frames, args=[open_camera(), open_camera])
        self._thread.start()

    def _read_frames(
        self, capture: cv2.VideoCapture, reopen: Callable[[], cv2.VideoCapture]
    ) -> None:
        while threading.main_thread().is_alive() and not self._closed.is_set():
            if (frame := capture.read()[1]) is not None:
                with self._arrived:
                    self._frames.append((time.time(), frame))
                    self._arrived.notify_all()
            elif not self._closed.wait(1):
                capture.release()
                with contextlib.suppress(UserError):
                    capture = reopen()
        capture.release()

    def list_recent_frames(
        self, after: float = 0, wait: float = 0
    ) -> list[tuple[float, np.ndarray]]:
        """Returns the frames later than `after`, waiting up to `wait` seconds for one."""
        with self._arrived:
            self._arrived.wait_for(lambda: any(t > after for t, _ in self._frames), wait)
            return [frame for frame in self._frames if frame[0] > after]

    def close(self) -> None:
        self._closed.set()
        self._thread.join()


def _create_live_pair(
    time: float, counts: np.ndarray, bgr_frame: np.ndarray | None, origin: str, options: ReadOptions
) -> Pair:
    # This removes telemetry rows, so it precedes the rotation.
    thermal = interpret_values(counts, origin, options)
    thermal = dataclasses.replace(thermal, values=rotate_clockwise(thermal.values, options.rotate))
    if bgr_frame is None:
        return Pair(time, thermal)
    visible = cv2.cvtColor(bgr_frame, cv2.COLOR_BGR2RGB)
    return Pair(time, thermal, rotate_clockwise(visible, options.rotate))


def _iterate_live_pairs(thermal: str, visible: str | None, options: ReadOptions) -> Iterator[Pair]:
    with contextlib.ExitStack() as stack:
        thermal_camera = stack.enter_context(
            contextlib.closing(Live(lambda: _open_capture(thermal, True, options.fps)))
        )
        visible_camera = visible and Live(lambda: _open_capture(visible, False))
        if visible_camera:
            stack.callback(visible_camera.close)
        latest_time = 0.0
        while frames := thermal_camera.list_recent_frames(latest_time, _FRAME_TIMEOUT_SECONDS):
            ((latest_time, counts, visible_frame),) = match_frames_by_time(
                frames[-1:], visible_camera.list_recent_frames() if visible_camera else ()
            )
            yield _create_live_pair(latest_time, counts, visible_frame, thermal, options)
    raise UserError(f"{thermal} has sent no frame for {_FRAME_TIMEOUT_SECONDS} seconds.")


def open_stream(
    thermal: PathLike,
    visible: PathLike | None = None,
    camera: str = "",
    options: ReadOptions | None = None,
) -> Stream:
    """Opens a thermal source, paired with an optional visible source.

    Args:
        thermal: A recording, any thermal sequence, a directory of frames or a V4L2 device.
        visible: The visible source. Two files are assumed to start at the same time.
        camera: The thermal camera's name, if the source does not state one.
        options: `rotate` applies to both sources. A sequence without timestamps needs `fps`.
    """
    thermal_source = os.fspath(thermal)
    visible_source = os.fspath(visible) if visible else None
    if visible_source and _is_live(visible_source) != _is_live(thermal_source):
        raise UserError("One camera is live and the other is a file, so they cannot be paired.")
    if _is_live(thermal_source) and not _is_device(thermal_source):
        raise UserError("RTSP carries display images, not temperatures. Use it for --visible.")
    options = options or ReadOptions()
    path = resolve_path(thermal)
    if not path.exists() or (
        visible_source and not (_is_live(visible_source) or os.path.isfile(visible_source))
    ):
        missing_source = visible_source if path.exists() else thermal_source
        raise UserError(f"There is no file, directory or device {missing_source}.")
    if _is_device(thermal_source):
        stream = Stream(
            _get_device_name(thermal_source),
            _iterate_live_pairs(thermal_source, visible_source, options),
            live=True,
        )
    elif is_recording(path):
        if visible_source:
            raise UserError(f"A recording has its own visible frames, in {thermal_source}/visible.")
        stream = read_recording(path, options)
    else:
        stream = read_sequence(path, resolve_path(visible) if visible else None, options)
    if not (stream.camera or camera):
        raise UserError(f"{thermal_source} does not identify its camera. Name it with --camera.")
    if camera and stream.camera not in ("", camera):
        raise UserError(
            f"{thermal_source} is from the camera {stream.camera!r}, not from {camera!r}."
        )
    return stream._replace(camera=stream.camera or camera)
