"""The commands that enroll and identify people."""

import argparse

from thermojax.cli.parsing import (
    Results,
    Subcommands,
    add_inputs,
    add_read_options,
    add_run,
    add_subcommand,
    parse_read_options,
    yield_or_raise_incomplete,
)


def run_enroll(flags: argparse.Namespace) -> Results:
    """Adds people to a gallery, or removes them, and refits its threshold.

    SOURCE has a directory for each person, or a manifest with a subject column. The gallery stores
    names and embeddings, and no images.
    """
    from thermojax.pipelines.inference.recognition import enroll

    summary = enroll(
        *(flags.run, flags.source, flags.gallery, flags.detector, flags.landmarks),
        *(flags.remove, flags.strangers, flags.false_accept_rate, flags.view),
    )
    return yield_or_raise_incomplete([*summary.pop("errors"), summary], "enrolled")


def run_identify(flags: argparse.Namespace) -> Results:
    """Identifies the person in each image or frame. The subject is null for a stranger.

    Use the same --detector and --landmarks as for enroll. A RUN may be an exported .onnx file.
    """
    from thermojax.pipelines.inference.recognition import identify

    results = identify(
        *(flags.run, flags.inputs, flags.gallery, flags.detector, flags.landmarks),
        *(flags.view, parse_read_options(flags)),
    )
    return yield_or_raise_incomplete(results, "identified")


def add_subcommands(subcommands: Subcommands) -> None:
    enroll_parser = add_subcommand(
        subcommands, "enroll", run_enroll, "enroll runs/facenet people/ --gallery=staff.db"
    )
    identify_parser = add_subcommand(
        subcommands, "identify", run_identify, "identify runs/facenet new/ --gallery=staff.db"
    )
    enroll_parser.add_argument(
        "run", metavar="RUN", nargs="?", help="the model; optional with --remove"
    )
    add_run(identify_parser)
    for parser in (enroll_parser, identify_parser):
        parser.add_argument("--gallery", metavar="FILE", required=True)
        parser.add_argument("--detector", metavar="RUN", help="detects the faces in full frames")
        parser.add_argument("--landmarks", metavar="RUN", help="aligns the faces by their eyes")
        parser.add_argument("--view", help="for a model of both views: thermal or visible")
    enroll_parser.add_argument("source", metavar="SOURCE", nargs="?")
    enroll_parser.add_argument("--remove", metavar="SUBJECT", action="append", default=[])
    enroll_parser.add_argument(
        "--strangers", metavar="SOURCE", help="other people, to fit the threshold"
    )
    enroll_parser.add_argument(
        "--false_accept_rate",
        type=float,
        help="the fraction of strangers to accept; default: the gallery's, or 0.01 for a new one",
    )
    add_inputs(identify_parser)
    add_read_options(identify_parser)
