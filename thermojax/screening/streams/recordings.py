"""A recording: `thermal/` and `visible/`, with each frame named for its time in seconds."""

import itertools
import logging
from collections.abc import Collection, Iterator

from thermojax import storage
from thermojax.errors import UserError
from thermojax.imaging import tables
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.sequences import open_sequence
from thermojax.imaging.formats.thermal_files import THERMAL_SUFFIXES, write_thermal
from thermojax.imaging.images import (
    IMAGE_SUFFIXES,
    encode_jpeg,
    find_files,
    read_picture,
    rotate_clockwise,
)
from thermojax.imaging.thermal import Thermal
from thermojax.screening.streams.pairs import Pair, Stream, match_frames_by_time, validate_measured
from thermojax.screening.streams.sequences import create_apparent_options
from thermojax.storage import Path

FORMAT_VERSION = 1
_METADATA_FILE_NAME = "recording.json"

_log = logging.getLogger(__name__)


def _list_timed_frames(directory: Path, suffixes: Collection[str]) -> list[tuple[float, Path]]:
    frames = []
    for path in find_files(directory, suffixes) if directory.is_dir() else ():
        if (time := tables.parse_number(path.stem)) is None:
            raise UserError(f"{path} is not named for its time in seconds, as 12.375.tiff is.")
        frames.append((time, path))
    return sorted(frames, key=lambda frame: frame[0])


def _read_single_frame(path: Path, options: ReadOptions) -> Thermal:
    frame, *later_frames = itertools.islice(open_sequence(path, options).iterate_frames(), 2)
    if later_frames:
        raise UserError(f"{path} has several frames, but a recording has one in each file.")
    return frame.thermal


def is_recording(path: Path) -> bool:
    """Returns whether `path` is a directory with `thermal/`, in any letter case."""
    return path.is_dir() and any(child.name.lower() == "thermal" for child in path.iterdir())


def read_recording(directory: Path, options: ReadOptions) -> Stream:
    """Opens a recording. A damaged frame is logged and skipped, unless it is the first.

    With `options.fps`, the files' names only order the frames and pair the two views.
    """
    views = {child.name.lower(): child for child in directory.iterdir()}
    thermal = _list_timed_frames(views.get("thermal", directory / "thermal"), THERMAL_SUFFIXES)
    visible = _list_timed_frames(views.get("visible", directory / "visible"), IMAGE_SUFFIXES)
    if not thermal:
        raise UserError(f"{directory} is not a recording: it has no frames in thermal/.")
    intervals = (b[0] - a[0] for a, b in itertools.pairwise(thermal))
    if not options.fps and len(thermal) > 2 and min(intervals) >= 1:
        raise UserError(
            f"The frames in {directory} are a second or more apart by their names, which is too "
            "slow for tracking. Name each for its time in seconds, as 12.375.tiff is, or "
            "give --fps."
        )
    options = create_apparent_options(thermal[0][1], options)

    def iterate_pairs() -> Iterator[Pair]:
        for index, (time, file, visible_file) in enumerate(match_frames_by_time(thermal, visible)):
            try:
                yield Pair(
                    index / options.fps if options.fps else time,
                    _read_single_frame(file, options),
                    visible_file and rotate_clockwise(read_picture(visible_file), options.rotate),
                )
            except UserError as error:
                if file == thermal[0][1]:
                    raise
                _log.warning(f"Skipping a frame: {error}")

    metadata = (
        storage.read_json(views[_METADATA_FILE_NAME], FORMAT_VERSION)
        if _METADATA_FILE_NAME in views
        else {}
    )
    return Stream(str(metadata.get("camera", "")), iterate_pairs())


def write_recording(directory: Path, stream: Stream) -> int:
    """Writes `stream` to a new directory, created owner-only. Returns the number of frames."""
    storage.validate_output_directory(directory)
    frame_count = 0
    previous_name = None
    for time, thermal, visible in stream.pairs:
        validate_measured(thermal)
        if not frame_count:
            directory.mkdir(0o700, parents=True, exist_ok=True)
            metadata = {"format_version": FORMAT_VERSION, "camera": stream.camera}
            storage.write_json(directory / _METADATA_FILE_NAME, metadata)
        name = f"{time:014.3f}"
        if name == previous_name:
            _log.warning(f"Skipping a frame: its time, {time:.3f} s, equals the previous frame's.")
            continue
        previous_name = name
        frame_count += 1
        if visible is not None:
            storage.write_atomically(directory / "visible" / f"{name}.jpg", encode_jpeg(visible))
        write_thermal(directory / "thermal" / name, thermal)
    return frame_count
