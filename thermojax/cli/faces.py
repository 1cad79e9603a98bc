"""The commands that detect and classify faces."""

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


def run_detect(flags: argparse.Namespace) -> Results:
    """Detects the faces in images and sequences, and optionally their landmarks.

    It prints a line for each image or frame. A RUN may be an exported .onnx file.
    """
    from thermojax.pipelines.inference.faces import detect

    results = detect(flags.run, flags.inputs, flags.landmarks, flags.out, parse_read_options(flags))
    return yield_or_raise_incomplete(results, "searched")


def run_classify(flags: argparse.Namespace) -> Results:
    """Classifies each face's attribute, such as glasses or a hat.

    The ANU-Net pipeline detects faces itself. A plain classifier needs --detector, unless each
    image shows one face, framed as in its training images.
    """
    from thermojax.pipelines.inference.faces import classify

    results = classify(
        flags.run, flags.inputs, flags.detector, flags.out, parse_read_options(flags)
    )
    return yield_or_raise_incomplete(results, "classified")


def add_subcommands(subcommands: Subcommands) -> None:
    for name, handler, config_name, model_flag, model_help in (
        ("detect", run_detect, "detector", "--landmarks", "adds each face's landmarks"),
        ("classify", run_classify, "anunet", "--detector", "detects the faces"),
    ):
        example = f"{name} runs/{config_name}-1a2b3c4d frames/ --out=annotated"
        parser = add_subcommand(subcommands, name, handler, example)
        add_run(parser)
        add_inputs(parser)
        parser.add_argument(model_flag, metavar="RUN", help=model_help)
        parser.add_argument("--out", metavar="DIR", help="saves an annotated image of each frame")
        add_read_options(parser)
