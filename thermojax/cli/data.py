"""The commands that read, check and convert data."""

import argparse

from thermojax.cli.parsing import (
    Incomplete,
    Results,
    Subcommands,
    add_alignment,
    add_manual_dir,
    add_read_options,
    add_subcommand,
    parse_read_options,
)
from thermojax.errors import UserError


def run_read(flags: argparse.Namespace) -> Results:
    """Prints the shape, unit and range of a thermal file, and its frame count.

    The unit is celsius, counts or display. Only files that store temperatures give celsius.
    """
    from thermojax.pipelines.datasets.read_file import describe_thermal

    yield describe_thermal(flags.file, parse_read_options(flags), flags.frame, flags.out)


def run_data_check(flags: argparse.Namespace) -> Results:
    """Reads every file of a source, and reports counts, sizes, units, leaks and alignment."""
    from thermojax.pipelines.datasets.check_data import check_source

    reports = check_source(flags.source, flags.manual_dir, flags.sample_grid_path)
    yield from reports
    if problems := [f"{r['source']}: {problem}" for r in reports for problem in r["problems"]]:
        raise Incomplete("; ".join(problems) + ".")


def run_data_prepare(flags: argparse.Namespace) -> Results:
    """Packages a source through TFDS. Training does this automatically when required."""
    from thermojax.pipelines.datasets.prepare_data import prepare_source

    return prepare_source(flags.source, flags.manual_dir)


def run_data_forget(flags: argparse.Namespace) -> Results:
    """Deletes the packaged copies of a source, or all of them. The original files are kept."""
    from thermojax.pipelines.datasets.prepare_data import forget_all_sources, forget_source

    if flags.all == bool(flags.source):
        raise UserError("Give either a SOURCE or --all.")
    return forget_all_sources() if flags.all else forget_source(flags.source)


def run_data_list(flags: argparse.Namespace) -> Results:
    """Lists the packaged copies in the cache, which contain the sources' images."""
    from thermojax.pipelines.datasets.prepare_data import list_packaged_sources

    return list_packaged_sources()


def run_data_register(flags: argparse.Namespace) -> Results:
    """Aligns a source's pairs, and writes them as a new source."""
    from thermojax.pipelines.datasets.register_data import register_source

    result = register_source(
        flags.source,
        flags.out,
        flags.rig,
        flags.manual_dir,
        flags.crop,
        flags.detector,
        flags.landmarks,
    )
    yield result
    if failed := result["not_aligned"]:
        raise Incomplete(
            f"{len(failed)} records were not aligned, and are omitted from {flags.out}."
        )


def run_data_align(flags: argparse.Namespace) -> Results:
    """Crops and aligns the face in each photograph, and writes a new source."""
    from thermojax.pipelines.inference.photographs import align_source

    result = align_source(flags.source, flags.out, flags.detector, flags.landmarks, flags.size)
    yield result
    if failed := result["not_aligned"]:
        raise Incomplete(f"{len(failed)} photographs are omitted from {flags.out}.")


def run_data_phantom(flags: argparse.Namespace) -> Results:
    """Writes simulated faces and streets as a source."""
    from thermojax.pipelines.datasets.phantom_files import write_phantom

    yield write_phantom(flags.out, flags.people, flags.images, flags.scenes, flags.size, flags.seed)


def add_subcommands(subcommands: Subcommands) -> None:
    parser = add_subcommand(
        subcommands, "read", run_read, "read FLIR0001.jpg --emissivity=0.98 --out=celsius.npy"
    )
    parser.add_argument("file", metavar="FILE", help="a thermal file, or a directory of frames")
    parser.add_argument("--out", metavar="FILE.npy", help="saves the frame's array")
    parser.add_argument(
        "--frame", type=int, default=0, help="the frame index in a sequence, from 0"
    )
    add_read_options(parser)

    group = subcommands.add_parser(
        "data",
        help="Checks, packages, aligns or simulates data.",
        epilog="example: thermojax data check my_pairs",
    )
    actions = group.add_subparsers(metavar="ACTION", required=True)
    parsers = {
        name: add_subcommand(actions, name, handler, f"data {name} {arguments}".strip())
        for name, handler, arguments in (
            ("check", run_data_check, "my_pairs --sheet=sheet.png"),
            ("prepare", run_data_prepare, "eurecom --manual_dir=downloads"),
            ("forget", run_data_forget, "my_pairs"),
            ("register", run_data_register, "my_pairs --rig --out=aligned"),
            ("align", run_data_align, "photos --detector=mtcnn --out=level"),
            ("phantom", run_data_phantom, "--people=20 --out=simulated"),
            ("list", run_data_list, ""),
        )
    }
    for name in ("check", "prepare", "forget", "register", "align"):
        parsers[name].add_argument(
            "source",
            metavar="SOURCE",
            nargs="?" if name == "forget" else None,
            help="a directory, a manifest or a dataset name",
        )
    parsers["forget"].add_argument("--all", action="store_true", help="deletes every copy")
    for name in ("check", "prepare", "register"):
        add_manual_dir(parsers[name])
    for name in ("register", "align", "phantom"):
        parsers[name].add_argument("--out", metavar="DIR", required=True, help="a new directory")
    add_alignment(parsers["align"], required=True)
    parsers["align"].add_argument(
        "--size", type=int, default=256, help="the image size in pixels (default: 256)"
    )
    parsers["check"].add_argument(
        "--sheet", dest="sample_grid_path", metavar="FILE.png", help="saves a grid of samples"
    )
    parsers["register"].add_argument(
        "--rig", action="store_true", help="the cameras were rigidly mounted together"
    )
    parsers["register"].add_argument(
        "--crop", choices=["face"], help="crops each pair to its faces"
    )
    for name in ("detector", "landmarks"):
        parsers["register"].add_argument(
            f"--{name}",
            metavar="RUN",
            action="append",
            default=[],
            help="annotates faces that the source does not; repeat it for the other view",
        )
    for name, default, text in (
        ("people", 200, "the number of people"),
        ("images", 6, "the number of images per person"),
        ("scenes", 0, "the number of street scenes"),
        ("size", 128, "the image size in pixels"),
        ("seed", 0, "each seed gives different people"),
    ):
        parsers["phantom"].add_argument(
            f"--{name}", type=int, default=default, help=f"{text} (default: {default})"
        )
