"""The `record`, `calibrate` and `screen` commands."""

import contextlib
import dataclasses
import itertools
import logging
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

from thermojax import storage
from thermojax.errors import UserError, validate_choice, validate_ranges
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.runtime.videos import open_mp4_writer
from thermojax.screening.calibration import ROUTES, Blackbody, Room, load_calibration
from thermojax.screening.fitting.readings import fit_readings, read_columns
from thermojax.screening.fitting.rig import CalibrationRecording, fit_rig
from thermojax.screening.labels import render_decisions
from thermojax.screening.screener import Screener
from thermojax.screening.streams.cameras import open_stream
from thermojax.screening.streams.pairs import Pair, Stream
from thermojax.screening.streams.recordings import write_recording
from thermojax.screening.visits import Event
from thermojax.screening.wire import simulate_link
from thermojax.storage import PathLike

_VIDEO_RATE = 10
_DEFAULT_ROOM = Room(air_celsius=22, humidity_percent=50, blackbody=None)

_log = logging.getLogger(__name__)


def record(stream: Stream, out: PathLike, seconds: float = 10) -> dict[str, Any]:
    """Saves the first `seconds` of `stream` as a recording in the directory `out`."""
    validate_ranges({"--seconds": seconds}, {"--seconds": (0.01, 86_400)})
    pairs = iter(stream.pairs)
    first = list(itertools.islice(pairs, 1))
    rest = itertools.takewhile(lambda pair: pair.time < first[0].time + seconds, pairs)
    frames = write_recording(
        storage.resolve_path(out), stream._replace(pairs=itertools.chain(first, rest))
    )
    return {"recording": os.fspath(out), "camera": stream.camera, "frames": frames}


def calibrate_rig(
    stands: Sequence[tuple[PathLike, float, float]],
    models: PathLike,
    out: PathLike,
    air_celsius: float | None = None,
    humidity_percent: float | None = None,
    blackbody: Blackbody | None = None,
    route: str | None = None,
    camera: str = "",
    options: ReadOptions | None = None,
) -> dict[str, Any]:
    """Fits a rig's calibration, writes it to `out` and returns its error metrics.

    Each of `stands` is a recording of one person, with the distance and offset in meters.

    If `out` exists, its readings, and each of its room settings and route that is None here, are
    kept. For a new file the defaults are 22 °C, 50%, no blackbody and the direct route.
    """
    existing = load_calibration(out) if storage.resolve_path(out).exists() else None
    recordings = [
        CalibrationRecording(os.fspath(path), open_stream(path, None, camera, options), *position)
        for path, *position in stands
    ]
    if existing and existing.camera != recordings[0].stream.camera:
        raise UserError(f"{out} is the calibration of {existing.camera!r}. Choose another --out.")
    arguments = {
        "air_celsius": air_celsius,
        "humidity_percent": humidity_percent,
        "blackbody": blackbody,
    }
    overrides: Any = {key: value for key, value in arguments.items() if value is not None}
    room = dataclasses.replace(existing.room if existing else _DEFAULT_ROOM, **overrides)
    route = route or (existing.route if existing else "direct")
    calibration, metrics = fit_rig(
        recordings, models, room, validate_choice({"--route": route}, "--route", ROUTES)
    )
    dataclasses.replace(calibration, readings=existing.readings if existing else None).save(out)
    return {"calibration": os.fspath(out), **metrics}


def calibrate_readings(
    file: PathLike,
    skin: str,
    oral: str,
    fever: float = 37.5,
    sensitivity: float = 0.95,
    calibration: PathLike | None = None,
) -> dict[str, Any]:
    """Fits the offset and threshold to two columns in °C, and adds them to any `calibration`."""
    rig = load_calibration(calibration) if calibration else None
    table, rows = read_columns(storage.resolve_path(file), skin, oral)
    readings, metrics = fit_readings(table[:, 0], table[:, 1], fever, sensitivity)
    if rig and calibration:
        dataclasses.replace(rig, readings=readings).save(calibration)
    return {"rows": rows, **metrics}


def _write_annotated_video(
    pairs: Iterable[Pair], screener: Screener, video: PathLike
) -> Generator[Pair]:
    """Yields `pairs` unchanged, and writes each to `video` once it has been screened."""
    path = storage.resolve_path(video)
    next_frame_time = None
    if path.suffix.lower() != ".mp4" or path.exists():
        raise UserError(f"--video is {video}; it must be a new file that ends in .mp4.")
    with open_mp4_writer(path, _VIDEO_RATE) as write_frame:
        for pair in pairs:
            yield pair
            image = render_decisions(pair.thermal, screener.in_view())
            next_frame_time = max(
                pair.time - 1, pair.time if next_frame_time is None else next_frame_time
            )
            while next_frame_time <= pair.time:
                write_frame(image)
                next_frame_time += 1 / _VIDEO_RATE


def screen(
    stream: Stream,
    models: PathLike,
    calibration: PathLike,
    video: PathLike | None = None,
    link: tuple[float, float] | None = None,
) -> Iterator[Event]:
    """Yields an event for each person.

    Args:
        video: A new .mp4 file for the annotated frames.
        link: The round-trip time in ms and the bandwidth in Mbit/s of a simulated network link.
    """
    screener = Screener(models, calibration, stream.camera)
    pairs = stream.pairs
    if link:
        validate_ranges(
            {"latency": link[0], "Mbit/s": link[1]}, {"latency": (0, 1e5), "Mbit/s": (0.01, 1e6)}
        )
        pairs = simulate_link(pairs, *link)
    with contextlib.ExitStack() as stack:
        if video:
            pairs = stack.enter_context(
                contextlib.closing(_write_annotated_video(pairs, screener, video))
            )
        yield from screener.screen(pairs)
