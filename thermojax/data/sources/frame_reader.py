"""Reading of a multi-frame file's records in a single pass, from several threads."""

import threading
from collections.abc import Iterator

from thermojax.errors import UserError
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.sequences import ThermalFrame, open_sequence
from thermojax.storage import Path

# This exceeds the distance by which the threads of `map_in_threads` can reorder requests.
_MAX_BUFFERED_FRAMES = 32


class FrameReader:
    """Shares one decoder among the entries of a file, since a compressed stream cannot seek.

    Frames that are requested in approximately ascending order are each decoded once.
    """

    def __init__(self, path: Path, frame_count: int) -> None:
        self._path = path
        self._frame_count = frame_count
        self._lock = threading.Lock()
        self._options: ReadOptions | None = None
        self._frames: Iterator[ThermalFrame] | None = None
        self._next_index = 0
        self._skipped_frames: dict[int, ThermalFrame] = {}
        self._failure: tuple[int, str] | None = None

    def read_frame(self, index: int, options: ReadOptions) -> ThermalFrame:
        with self._lock:
            if options != self._options:
                self._options = options
                self._frames = self._failure = None
                self._skipped_frames.clear()
            if index in self._skipped_frames:
                return self._skipped_frames.pop(index)
            # Retrying each later frame would decode the stream up to the failure every time.
            if self._failure and index >= self._failure[0]:
                raise UserError(self._failure[1])
            try:
                return self._advance_to_frame(index, options)
            except UserError as error:
                self._frames = None
                self._failure = self._next_index, str(error)
                raise

    def _advance_to_frame(self, index: int, options: ReadOptions) -> ThermalFrame:
        if self._frames is None or not 0 <= index - self._next_index <= _MAX_BUFFERED_FRAMES:
            self._next_index = index if index > _MAX_BUFFERED_FRAMES else 0
            self._frames = open_sequence(self._path, options).iterate_frames(self._next_index)
            self._skipped_frames.clear()
        for frame in self._frames:
            self._next_index = frame.index + 1
            if self._next_index == self._frame_count:
                self._frames = None  # This closes the file.
            if frame.index == index:
                return frame
            self._skipped_frames[frame.index] = frame
            if len(self._skipped_frames) > _MAX_BUFFERED_FRAMES:
                del self._skipped_frames[min(self._skipped_frames)]
        raise UserError(f"{self._path} has no frame {self._next_index}. It changed during reading.")
