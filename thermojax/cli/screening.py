"""The fever screening commands."""

import argparse
import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from thermojax.cli.parsing import (
    Results,
    Subcommands,
    add_read_options,
    add_subcommand,
    parse_read_options,
)
from thermojax.errors import UserError
from thermojax.imaging.formats.read_options import OPTION_HELP, ReadOptions

if TYPE_CHECKING:
    from thermojax.screening.streams.pairs import Stream

# Screening corrects for emissivity and distance itself, so those options have no flags here.
_STREAM_OPTION_HELP = {
    name: OPTION_HELP[name]
    for name in ("scale", "offset", "unit", "window_celsius", "window_transmission")
} | {
    "rotate": "the clockwise rotation of thermal and visible frames: 90, 180 or 270",
    "fps": "the frame rate of a sequence without timestamps, or to request from a V4L2 camera",
}


def _parse_stream_options(flags: argparse.Namespace) -> ReadOptions:
    return parse_read_options(flags, _STREAM_OPTION_HELP)


def _open_stream(flags: argparse.Namespace) -> "Stream":
    from thermojax.screening.streams.cameras import open_stream

    return open_stream(flags.thermal, flags.visible, flags.camera, _parse_stream_options(flags))


def _create_number_list_parser(*counts: int) -> Callable[[str], list[float]]:
    def parse_numbers(text: str) -> list[float]:
        with contextlib.suppress(ValueError):
            if len(values := [float(part) for part in text.split(",")]) in counts:
                return values
        expected = " or ".join(map(str, counts))
        raise argparse.ArgumentTypeError(f"expected {expected} comma-separated numbers, not {text}")

    return parse_numbers


def _parse_recording_argument(text: str) -> tuple[str, float, float]:
    path, _, position = text.rpartition("=")
    try:
        distance_m, offset_m, *_ = *_create_number_list_parser(1, 2)(position), 0.0
    except argparse.ArgumentTypeError:
        raise UserError(
            f"Write {text} as RECORDING=DISTANCE_M[,OFFSET_M], as in far=2.5,-0.3."
        ) from None
    return path, distance_m, offset_m


def run_record(flags: argparse.Namespace) -> Results:
    """Saves a camera pair's frames in a directory, each named by its timestamp."""
    from thermojax.pipelines.screening.screen import record

    yield record(_open_stream(flags), flags.out, flags.seconds)


def run_calibrate_rig(flags: argparse.Namespace) -> Results:
    """Calibrates distance and its effect on readings, from one person at measured positions.

    It prints the error at held-out positions, and the usable range. Refitting an existing
    --out keeps its readings, and every setting that is not given again, including the blackbody.
    """
    from thermojax.pipelines.screening.screen import calibrate_rig
    from thermojax.screening.calibration import Blackbody, load_calibration
    from thermojax.storage import resolve_path

    fields = {
        "box": flags.blackbody,
        "celsius": flags.blackbody_celsius,
        "distance_m": flags.blackbody_m,
        "emissivity": flags.blackbody_emissivity,
    }
    fields = {name: value for name, value in fields.items() if value is not None}
    if (
        fields
        and resolve_path(flags.out).exists()
        and (stored := load_calibration(flags.out).room.blackbody)
    ):
        fields = vars(stored) | fields
    if fields and not fields.keys() >= {"box", "celsius", "distance_m"}:
        raise UserError(
            "--blackbody, --blackbody_celsius and --blackbody_m must be given together."
        )
    blackbody = Blackbody(**fields) if fields else None
    recordings = [_parse_recording_argument(text) for text in flags.recordings]
    arguments = {
        key: getattr(flags, key) for key in ("air_celsius", "humidity_percent", "route", "camera")
    }
    yield calibrate_rig(
        recordings,
        flags.models,
        flags.out,
        blackbody=blackbody,
        options=_parse_stream_options(flags),
        **arguments,
    )


def run_calibrate_readings(flags: argparse.Namespace) -> Results:
    """Fits the offset from skin to core, and a threshold, to a table of temperatures in °C."""
    from thermojax.pipelines.screening.screen import calibrate_readings

    yield calibrate_readings(
        flags.file, flags.skin, flags.oral, flags.fever, flags.sensitivity, flags.calibration
    )


def run_screen(flags: argparse.Namespace) -> Results:
    """Screens people for fever, and prints normal, elevated or no reading for each.

    This is not a medical device. Confirm an elevated result with a clinical thermometer.
    """
    arguments = flags.thermal, flags.models, flags.calibration
    if flags.demo and not any(arguments):
        from thermojax.pipelines.screening.demo import screen_demo

        return screen_demo(flags.demo)
    if flags.demo or not all(arguments):
        raise UserError("Give THERMAL, --models and --calibration; or --demo alone.")
    from thermojax.pipelines.screening.screen import screen

    return screen(_open_stream(flags), flags.models, flags.calibration, flags.video, flags.link)


def run_serve(flags: argparse.Namespace) -> Results:
    """Runs the edge server, which screens the streams of several gateways.

    Any address other than loopback requires a secret in THERMOJAX_TOKEN.
    """
    from thermojax.pipelines.screening.serving import serve

    serve(flags.models, flags.calibration, flags.log, flags.host, flags.port, flags.preview)
    return ()


def run_stream(flags: argparse.Namespace) -> Results:
    """Sends a camera's frames to the edge server, and prints its events.

    A recording plays at its recorded rate. The server's secret, if any, is in THERMOJAX_TOKEN.
    """
    from thermojax.pipelines.screening.serving import stream_to

    return stream_to(_open_stream(flags), flags.server)


def _add_calibrate_subcommands(subcommands: Subcommands) -> argparse.ArgumentParser:
    group = subcommands.add_parser(
        "calibrate",
        help="Calibrates a rig, or its readings.",
        epilog="example: thermojax calibrate readings study.csv --skin=canthus --oral=oral",
    )
    actions = group.add_subparsers(metavar="ACTION", required=True)
    example = "calibrate readings study.csv --skin=canthus --oral=oral --calibration=rig.json"
    parser = add_subcommand(actions, "readings", run_calibrate_readings, example)
    parser.add_argument("file", metavar="FILE")
    for name in ("skin", "oral"):
        parser.add_argument(f"--{name}", metavar="COLUMN", required=True)
    parser.add_argument(
        "--fever", type=float, default=37.5, help="the lowest febrile oral °C (default: 37.5)"
    )
    parser.add_argument(
        "--sensitivity", type=float, default=0.95, help="the target sensitivity (default: 0.95)"
    )
    parser.add_argument(
        "--calibration", metavar="FILE", help="a rig's calibration, to add the result to"
    )

    example = "calibrate rig near=1 middle=1.7,0.3 far=2.4,-0.3 --models=models --out=rig.json"
    parser = add_subcommand(actions, "rig", run_calibrate_rig, example)
    parser.add_argument("recordings", metavar="RECORDING=DISTANCE_M[,OFFSET_M]", nargs="+")
    parser.add_argument("--out", metavar="FILE", required=True)
    parser.add_argument(
        "--route", help="how thermal landmarks are found: direct (default) or csgan"
    )
    parser.add_argument(
        "--blackbody",
        metavar="X0,Y0,X1,Y1",
        type=_create_number_list_parser(4),
        help="the blackbody's box, in pixels",
    )
    for name, text in (
        ("blackbody_celsius", "the blackbody's set temperature"),
        ("blackbody_m", "the blackbody's distance"),
        ("blackbody_emissivity", "the blackbody's emissivity (default: 0.97)"),
        ("air_celsius", "the air temperature (default: 22)"),
        ("humidity_percent", "the relative humidity (default: 50)"),
    ):
        parser.add_argument(f"--{name}", type=float, metavar="X", help=text)
    return parser


def add_subcommands(subcommands: Subcommands) -> None:
    camera = "/dev/video2 --scale=0.01"
    record_parser = add_subcommand(
        subcommands, "record", run_record, f"record {camera} --visible=/dev/video0 --out=near"
    )
    rig_parser = _add_calibrate_subcommands(subcommands)
    screen_parser = add_subcommand(
        subcommands, "screen", run_screen, f"screen {camera} --models=models --calibration=rig.json"
    )
    serve_parser = add_subcommand(
        subcommands, "serve", run_serve, "serve --models=models --calibration=rig.json"
    )
    stream_parser = add_subcommand(subcommands, "stream", run_stream, f"stream {camera}")
    for parser in (record_parser, screen_parser, stream_parser):
        text = "a recording, a sequence such as .seq or .cptv, a directory of frames or a camera"
        parser.add_argument(
            "thermal", metavar="THERMAL", nargs="?" if parser is screen_parser else None, help=text
        )
        parser.add_argument("--visible", help="a video, a V4L2 camera or an rtsp:// address")
    for parser in (record_parser, screen_parser, stream_parser, rig_parser):
        parser.add_argument(
            "--camera", default="", help="the thermal camera's name, if it has none"
        )
        add_read_options(parser, _STREAM_OPTION_HELP)
    for parser in (rig_parser, screen_parser, serve_parser):
        parser.add_argument(
            "--models", metavar="DIR", required=parser is not screen_parser, help="exported models"
        )
    record_parser.add_argument("--out", metavar="DIR", required=True, help="a new directory")
    record_parser.add_argument(
        "--seconds", type=float, default=10, help="the duration (default: 10)"
    )
    screen_parser.add_argument("--calibration", metavar="FILE")
    screen_parser.add_argument(
        "--video", metavar="FILE.mp4", help="saves the frames with their decisions"
    )
    screen_parser.add_argument(
        "--link",
        metavar="MS,MBITS",
        type=_create_number_list_parser(2),
        help="replays over a simulated link",
    )
    screen_parser.add_argument(
        "--demo",
        metavar="DIR",
        nargs="?",
        const="screening-demo",
        help="generates and screens a simulated clip",
    )
    serve_parser.add_argument(
        "--calibration", metavar="FILE", action="append", required=True, help="one for each camera"
    )
    serve_parser.add_argument(
        "--log",
        metavar="FILE",
        default="events.db",
        help="the SQLite event log (default: events.db)",
    )
    serve_parser.add_argument(
        "--host", default="127.0.0.1", help="the listen address (default: 127.0.0.1)"
    )
    serve_parser.add_argument("--port", type=int, default=8750, help="default: 8750")
    serve_parser.add_argument("--preview", action="store_true", help="shows the live thermal frame")
    stream_parser.add_argument(
        "--server",
        default="http://127.0.0.1:8750",
        help="the server's URL (default: http://127.0.0.1:8750)",
    )
