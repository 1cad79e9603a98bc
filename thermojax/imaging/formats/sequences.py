"""Thermal files and directories as sequences of frames, read in constant memory."""

import abc
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from thermojax.errors import UserError
from thermojax.imaging.color import RgbImage
from thermojax.imaging.formats import registry
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.stored import StoredFrame, StoredSequence
from thermojax.imaging.formats.units import interpret_values
from thermojax.imaging.images import get_natural_sort_key, rotate_clockwise
from thermojax.imaging.thermal import Thermal
from thermojax.storage import Path, PathLike, is_hidden_name, resolve_path

_USER_METADATA_KEYS = ("range_celsius", "note")


@dataclasses.dataclass(frozen=True)
class ThermalFrame:
    """One frame, after every option, including `rotate`, has been applied.

    Attributes:
        time: Seconds since 1970, or since the start of the sequence. It is None if there are no
            timestamps and no `fps`.
        metadata: May have `range_celsius`, the limits of a display image, and a `note`.
        load_photograph: Decodes the embedded photograph; returns None if there is none.
    """

    index: int
    time: float | None
    thermal: Thermal
    metadata: dict[str, Any]
    load_photograph: Callable[[], RgbImage | None]


class ThermalSequence(abc.ABC):
    """The frames of a file or a directory. It holds no file open between iterations.

    Attributes:
        origin: Identifies the sequence in error messages.
        camera: The camera's model and serial number, or an empty string.
        radiometric_options: The `ReadOptions` fields, such as `emissivity`, that apply to it.
    """

    origin: object
    camera: str
    radiometric_options: frozenset[str]

    @abc.abstractmethod
    def count_frames(self) -> int:
        """Returns the exact number of frames, which takes a pass over a compressed stream."""

    @abc.abstractmethod
    def iterate_frames(self, start: int = 0) -> Iterator[ThermalFrame]:
        """Yields the frames from the index `start` on."""

    def read_frame(self, index: int) -> ThermalFrame:
        """Returns one frame. A compressed stream is decoded from its start on every call."""
        return self._select_frame(self.iterate_frames, index)

    def _select_frame[Frame](self, iterate: Callable[[int], Iterator[Frame]], index: int) -> Frame:
        if index >= 0 and (frame := next(iterate(index), None)) is not None:
            return frame
        frame_count = self.count_frames()
        if not frame_count:
            raise UserError(f"{self.origin} has no frames.")
        contents = (
            "is a single image: it has frame 0"
            if frame_count == 1
            else f"has frames 0 to {frame_count - 1}"
        )
        raise UserError(f"{self.origin} {contents}, and no frame {index}.")


class FileSequence(ThermalSequence):
    """Applies the options that do not depend on the format to the frames of one reader."""

    def __init__(self, stored: StoredSequence, origin: object, options: ReadOptions) -> None:
        self.origin = origin
        self.camera = stored.camera
        self.radiometric_options = stored.radiometric_options
        self._stored = stored
        applied_options: dict[str, Any] = dict.fromkeys(stored.radiometric_options)
        self._options = (
            dataclasses.replace(options, **applied_options) if applied_options else options
        )

    def count_frames(self) -> int:
        return self._stored.count_frames()

    def iterate_frames(self, start: int = 0) -> Iterator[ThermalFrame]:
        index = -1
        for index, frame in enumerate(self._stored.iterate_frames(start), start):
            yield self.convert_frame(frame, index)
        if index < 0 and start == 0:
            raise UserError(f"{self.origin} has no frames.")

    def read_stored_frame(self, index: int) -> StoredFrame:
        return self._select_frame(self._stored.iterate_frames, index)

    def convert_frame(self, frame: StoredFrame, index: int, origin: object = None) -> ThermalFrame:
        options = self._options
        origin = origin or (f"Frame {index} of {self.origin}" if index else self.origin)
        if options.scale and frame.metadata.get("is_nonlinear"):
            raise UserError(f"{origin} cannot take a scale. {frame.metadata.get('note', '')}")
        if "range_celsius" in frame.metadata:  # The levels precede the camera's palette.
            options = dataclasses.replace(options, palette=None)
        elif "palette" in frame.metadata and not options.palette:
            options = dataclasses.replace(options, palette=frame.metadata["palette"])
        # This removes telemetry rows, so it precedes the rotation.
        interpreted = interpret_values(frame.values, origin, options, frame.unit)
        thermal = Thermal(
            rotate_clockwise(interpreted.values, options.rotate),
            interpreted.unit,
            generated=bool(frame.metadata.get("generated")),
            simulated=bool(frame.metadata.get("simulated")),
        )
        load_stored_photograph = frame.load_photograph

        def load_photograph() -> RgbImage | None:
            photograph = load_stored_photograph() if load_stored_photograph else None
            return None if photograph is None else rotate_clockwise(photograph, options.rotate)

        return ThermalFrame(
            index,
            index / options.fps if options.fps else frame.time,
            thermal.convert_to_display() if options.unit == "display" else thermal,
            {key: frame.metadata[key] for key in _USER_METADATA_KEYS if key in frame.metadata},
            load_photograph,
        )


def _open_file(path: Path, origin: object, options: ReadOptions) -> FileSequence:
    return FileSequence(registry.open_stored_sequence(path, options), origin, options)


class _DirectorySequence(ThermalSequence):
    """The thermal files directly inside a directory, in natural order, with one frame each."""

    def __init__(self, directory: Path, options: ReadOptions) -> None:
        suffixes = registry.list_suffixes()
        try:
            names = [
                child.name for child in directory.iterdir() if child.suffix.lower() in suffixes
            ]
        except OSError as error:
            raise UserError(f"{directory} cannot be read: {error.strerror or error}.") from error
        self._names = sorted(itertools.filterfalse(is_hidden_name, names), key=get_natural_sort_key)
        if not self._names:
            raise UserError(
                f"{directory} has no frames: no file directly inside it ends in "
                f"{', '.join(sorted(suffixes))}."
            )
        self._directory = self.origin = directory
        self._options = options
        first_file = self._open_frame_file(0)
        self.camera = first_file.camera
        self.radiometric_options = first_file.radiometric_options

    def _open_frame_file(self, index: int) -> FileSequence:
        path = self._directory / self._names[index]
        return _open_file(path, path, self._options)

    def count_frames(self) -> int:
        return len(self._names)

    def iterate_frames(self, start: int = 0) -> Iterator[ThermalFrame]:
        fps = self._options.fps
        for index in range(start, len(self._names)):
            sequence = self._open_frame_file(index)
            frame, *later_frames = itertools.islice(sequence.iterate_frames(), 2)
            if later_frames:
                raise UserError(
                    f"{sequence.origin} has several frames, so it is not one frame of "
                    f"{self.origin}. Pass the file itself."
                )
            yield dataclasses.replace(frame, index=index, time=index / fps if fps else frame.time)


def open_sequence(path: PathLike, options: ReadOptions = ReadOptions()) -> ThermalSequence:  # noqa: B008
    """Opens a thermal file, or a directory of frames. An image is a sequence of one frame.

    Raises:
        UserError: If the format is unknown or the file is damaged. Damage to a later frame is
            raised when the iteration reaches it.
    """
    resolved_path = resolve_path(path)
    if resolved_path.is_dir():
        return _DirectorySequence(resolved_path, options)
    return _open_file(resolved_path, path, options)
