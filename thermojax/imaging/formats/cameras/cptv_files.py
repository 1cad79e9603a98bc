"""CPTV clips, which are gzipped differences between the frames of a FLIR Lepton."""

import contextlib
import gzip
import io
import itertools
from collections.abc import Iterator

import cptv
import numpy as np

from thermojax.errors import UserError
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.stored import StoredFrame, StoredSequence
from thermojax.imaging.thermal import ZERO_CELSIUS
from thermojax.storage import Path

_MAX_PIXELS = 1280 * 1024
_MAX_FRAME_BYTES = 4 * _MAX_PIXELS
_BUFFER_BYTES = 1 << 17
_MAX_FRAME_COUNT = 1_000_000
_RADIOMETRIC_MODEL = b"lepton3.5"
# Equal to the conversion of the same counts with scale=0.01.
_CELSIUS_BY_COUNT = (np.arange(1 << 16) * 0.01 - ZERO_CELSIUS).astype(np.float32)


class _CheckedStream:
    """Bounds each read, and makes truncation an error: the library takes it for the clip's end.

    It also buffers, since the library reads each field of a header separately.
    """

    def __init__(self, stream: gzip.GzipFile) -> None:
        self._stream = stream
        self._buffer = io.BytesIO()

    def seek(self, offset: int) -> None:
        self._stream.seek(offset)
        self._buffer = io.BytesIO()

    def read(self, size: int) -> bytes:
        content = self._buffer.read(size)
        if len(content) == size:
            return content
        if size > _MAX_FRAME_BYTES:
            raise ValueError(f"a frame expands to over {_MAX_FRAME_BYTES >> 20} MB")
        try:
            content += self._stream.read(size - len(content))
            self._buffer = io.BytesIO(self._stream.read1(_BUFFER_BYTES))
        except EOFError as error:
            raise ValueError("it is cut short") from error
        return content


@contextlib.contextmanager
def _open_reader(path: Path) -> Iterator[cptv.CPTVReader]:
    try:
        with path.open("rb") as file:
            reader = cptv.CPTVReader(file)
            if not 1 < reader.x_resolution * reader.y_resolution <= _MAX_PIXELS:
                raise ValueError(f"its frames are {reader.x_resolution}x{reader.y_resolution}")
            reader.s = _CheckedStream(reader.s)
            yield reader
    except Exception as error:  # The library passes on the errors of gzip, struct and NumPy.
        raise UserError(f"{path} cannot be read as a CPTV clip: {error}.") from error


def _iterate_frames(path: Path, start: int, keeps_counts: bool) -> Iterator[StoredFrame]:
    with _open_reader(path) as reader:
        # A background frame is an average that the recorder stores first, not a moment of the clip.
        frames = (frame for frame in reader if not frame.background_frame)
        first_frames = list(itertools.islice(frames, 2))
        has_times = any(frame.time_on for frame in first_frames)
        for index, frame in enumerate(itertools.chain(first_frames, frames)):
            if index == _MAX_FRAME_COUNT:
                raise ValueError(f"it has over {_MAX_FRAME_COUNT:,} frames")
            if index < start:
                continue
            time = None
            if has_times:
                time = (reader.timestamp + (frame.time_on - first_frames[0].time_on)).timestamp()
            elif reader.fps:
                time = reader.timestamp.timestamp() + index / reader.fps
            if keeps_counts or reader.model != _RADIOMETRIC_MODEL:
                yield StoredFrame(frame.pix, "counts", time)
            else:  # Every count is in range, and "clip" is NumPy's fastest mode.
                yield StoredFrame(_CELSIUS_BY_COUNT.take(frame.pix, mode="clip"), "celsius", time)


def open_cptv(path: Path, options: ReadOptions) -> StoredSequence:
    """A Lepton 3.5's clips are in °C, and those of other models are in counts."""
    with _open_reader(path) as reader:
        model = (reader.model or b"").decode("ascii", "replace")
        camera = f"{model} {reader.camera_serial}".strip() if reader.camera_serial else ""
    keeps_counts = options.unit == "counts" or options.scale is not None
    return StoredSequence(
        lambda start: _iterate_frames(path, start, keeps_counts),
        lambda: sum(1 for _ in _iterate_frames(path, 0, keeps_counts=True)),
        camera,
    )
