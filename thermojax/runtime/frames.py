"""The frames of an input file, thermal or visible, read in order and past damaged frames."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from thermojax.errors import UserError
from thermojax.imaging.color import RgbImage
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.registry import open_stored_sequence
from thermojax.imaging.formats.sequences import FileSequence
from thermojax.imaging.formats.stored import StoredFrame
from thermojax.imaging.formats.videos import VIDEO_SUFFIXES
from thermojax.imaging.images import read_picture, rotate_clockwise
from thermojax.runtime.face_model import InputImage
from thermojax.runtime.videos import iterate_rgb_frames
from thermojax.storage import Path

# Returns a frame's time in seconds, or None, and its image. It may run on any thread.
FrameLoader = Callable[[], tuple[float | None, InputImage]]


class InputFrame(NamedTuple):
    """`load` raises `UserError` if the frame is damaged."""

    frame_index: int
    load: FrameLoader


def iterate_catching_errors[Frame](
    iterate_frames: Callable[[int], Iterator[Frame]], count_frames: Callable[[], int]
) -> Iterator[Frame | UserError]:
    """Yields each frame or its `UserError`, and restarts `iterate_frames` after a damaged frame.

    If `count_frames` fails too, as for a truncated stream, two consecutive errors end the sequence.
    """

    @functools.cache
    def find_frame_count() -> int | None:
        try:
            return count_frames()
        except UserError:
            return None

    index = 0
    previous_message = None
    while True:
        try:
            for frame in iterate_frames(index):
                yield frame
                index += 1
                previous_message = None
            return
        except UserError as error:
            message = str(error)
        frame_count = find_frame_count()
        is_unrecoverable = frame_count is None and previous_message is not None
        if not (is_unrecoverable and message == previous_message):
            yield UserError(message)
        index += 1
        previous_message = message
        if is_unrecoverable or (frame_count is not None and index >= frame_count):
            return


def _create_failing_loader(message: str) -> FrameLoader:
    def raise_error() -> tuple[float | None, InputImage]:
        raise UserError(message)

    return raise_error


def _iterate_thermal_loaders(path: Path, options: ReadOptions) -> Iterator[FrameLoader]:
    # Conversion is left to the loader, so that it runs in parallel, and so that its errors do not
    # restart the decoding of a compressed stream.
    stored = open_stored_sequence(path, options)
    sequence = FileSequence(stored, path, options)

    def convert_frame(frame: StoredFrame, index: int) -> tuple[float | None, InputImage]:
        converted = sequence.convert_frame(frame, index)
        return converted.time, converted.thermal

    frames = iterate_catching_errors(stored.iterate_frames, stored.count_frames)
    for index, frame in enumerate(frames):
        if isinstance(frame, UserError):
            yield _create_failing_loader(str(frame))
        else:
            yield functools.partial(convert_frame, frame, index)


def _iterate_visible_loaders(path: Path, options: ReadOptions) -> Iterator[FrameLoader]:
    def convert_frame(
        image: RgbImage, index: int, time: float | None
    ) -> tuple[float | None, InputImage]:
        time = index / options.fps if options.fps else time
        return time, rotate_clockwise(image, options.rotate)

    if path.suffix.lower() not in VIDEO_SUFFIXES:
        yield functools.partial(convert_frame, read_picture(path), 0, None)
        return
    index = None
    try:
        for index, (time, image) in enumerate(iterate_rgb_frames(path)):
            yield functools.partial(convert_frame, image, index, time)
    except UserError as error:
        if index is None:
            raise
        yield _create_failing_loader(str(error))


def iterate_input_frames(path: Path, view: str, options: ReadOptions) -> Iterator[InputFrame]:
    """Yields the frames of a file, for a model of the `view` "thermal" or "visible".

    Raises:
        UserError: Before the first frame, if the file cannot be opened or has no frames.
    """
    iterate_loaders = _iterate_thermal_loaders if view == "thermal" else _iterate_visible_loaders
    index = None
    for index, load in enumerate(iterate_loaders(path, options)):
        yield InputFrame(index, load)
    if index is None:
        raise UserError(f"{path} has no frames.")


class FrameCursor:
    """Finds frames by index, and decodes a file only once if its indices are requested in order."""

    def __init__(self) -> None:
        self._source: object = None
        self._frames: Iterator[InputFrame] = iter(())
        self._next_index = 0

    def find_loader(self, path: Path, view: str, options: ReadOptions, index: int) -> FrameLoader:
        """Returns the frame's loader, which raises `UserError` if the frame is unreadable."""
        if self._source != (path, view, options) or index < self._next_index:
            self._source = path, view, options
            self._frames = iterate_input_frames(path, view, options)
        self._next_index = index + 1
        try:
            return next(frame.load for frame in self._frames if frame.frame_index == index)
        except StopIteration:
            return _create_failing_loader(f"{path} has no readable frame {index}.")
        except UserError as error:
            return _create_failing_loader(str(error))
