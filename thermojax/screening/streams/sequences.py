"""A stream from a thermal sequence, paired with an optional visible video."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator
from typing import Any

from thermojax.errors import UserError
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.sequences import ThermalFrame, ThermalSequence, open_sequence
from thermojax.imaging.images import rotate_clockwise
from thermojax.imaging.thermal import Thermal
from thermojax.runtime.frames import iterate_catching_errors
from thermojax.runtime.videos import iterate_rgb_frames
from thermojax.screening.streams.pairs import Pair, Stream, match_frames_by_time, validate_measured
from thermojax.storage import Path

# These disable a file's stored corrections, since screening applies its own to each face. At
# emissivity 1 the reflected temperature has no effect, and only replaces an implausible stored one.
_APPARENT_OPTIONS: dict[str, Any] = {
    "emissivity": 1.0,
    "distance_m": 0.0,
    "reflected_celsius": 20.0,
}
# The number of leading frames whose timestamps are validated before any frame is yielded.
_VALIDATED_FRAME_COUNT = 8

_log = logging.getLogger(__name__)


def create_apparent_options(path: Path, options: ReadOptions) -> ReadOptions:
    """Returns `options` with the settings that make `path` yield apparent temperatures."""
    sequence = open_sequence(path, dataclasses.replace(options, **_APPARENT_OPTIONS))
    names = _APPARENT_OPTIONS.keys() & sequence.radiometric_options
    return dataclasses.replace(options, **{name: _APPARENT_OPTIONS[name] for name in names})


def _skip_damaged_frames(sequence: ThermalSequence) -> Iterator[ThermalFrame]:
    """Logs and skips damaged frames. Raises if the first or the last one is damaged."""
    pending_error = None
    frames = iterate_catching_errors(sequence.iterate_frames, sequence.count_frames)
    for index, frame in enumerate(frames):
        if pending_error:
            _log.warning(f"Skipping a frame: {pending_error}")
            pending_error = None
        if not isinstance(frame, UserError):
            yield frame
        elif index == 0:
            raise frame
        else:
            pending_error = frame
    if pending_error:
        raise pending_error


def _get_time(frame: ThermalFrame, origin: object) -> float:
    if frame.time is None:
        raise UserError(f"{origin} has no timestamps. Give its frame rate with --fps.")
    return frame.time


def _iterate_timed_frames(sequence: ThermalSequence) -> Iterator[tuple[float, Thermal]]:
    """Yields each frame with its time in seconds since the first frame."""
    origin = sequence.origin
    frames = _skip_damaged_frames(sequence)
    leading_frames = list(itertools.islice(frames, _VALIDATED_FRAME_COUNT))
    validate_measured(leading_frames[0].thermal)
    times = [_get_time(frame, origin) for frame in leading_frames]
    # A single repeated timestamp is tolerated; a clock with a resolution of one second is not.
    if sum(later <= earlier for earlier, later in itertools.pairwise(times)) > len(times) / 4:
        raise UserError(
            f"The timestamps of {origin} do not increase from frame to frame. Give its frame rate "
            "with --fps."
        )
    for frame in itertools.chain(leading_frames, frames):
        yield round(_get_time(frame, origin) - times[0], 6), frame.thermal


def read_sequence(path: Path, visible_path: Path | None, options: ReadOptions) -> Stream:
    """Opens a sequence file or a directory of frames, as apparent temperatures.

    Embedded photographs are ignored: they are not the frames of a calibrated visible camera.
    """
    sequence = open_sequence(path, create_apparent_options(path, options))
    matches = match_frames_by_time(
        _iterate_timed_frames(sequence), iterate_rgb_frames(visible_path) if visible_path else ()
    )
    pairs = (
        Pair(time, thermal, None if image is None else rotate_clockwise(image, options.rotate))
        for time, thermal, image in matches
    )
    return Stream(sequence.camera, pairs)
