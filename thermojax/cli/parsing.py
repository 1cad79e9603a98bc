"""Flags and result handling that several commands use."""

import argparse
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

from thermojax.errors import UserError
from thermojax.imaging.formats.read_options import OPTION_HELP, OPTION_TYPES, ReadOptions

Subcommands = argparse._SubParsersAction
Results = Iterable[dict[str, Any]]

_MAX_REPEATED_ERRORS = 50


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See: {self.prog} --help")


@dataclasses.dataclass
class Incomplete(Exception):
    """Raised after the results have been printed, if some of the work failed."""

    message: str


def yield_or_raise_incomplete(results: Results, participle: str) -> Results:
    """Yields each file's or frame's result, then raises `Incomplete` if any was an error.

    Args:
        participle: Completes the message "N files were not ...".
    """
    lines: list[str] = []
    error_count = 0
    noun = "files"
    for result in results:
        if "error" in result:
            error_count += 1
            noun = "files or frames" if result.get("frame") else noun
            if len(lines) < _MAX_REPEATED_ERRORS:
                lines.append(result["error"])
        yield result
    if error_count > len(lines):
        lines.append(f"... and {error_count - len(lines)} more")
    if error_count:
        raise Incomplete("\n  ".join([f"{error_count} {noun} were not {participle}:", *lines]))


def add_subcommand(
    subcommands: Subcommands,
    name: str,
    handler: Callable[[argparse.Namespace], Results],
    example: str,
) -> argparse.ArgumentParser:
    """Adds a subcommand whose help text is the docstring of `handler`."""
    description = (handler.__doc__ or "").replace("\n    ", "\n")
    parser = subcommands.add_parser(
        name,
        help=description.splitlines()[0],
        description=description,
        epilog=f"example:\n  thermojax {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.set_defaults(subcommand=handler)
    return parser


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run directory, or its model/")


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", metavar="INPUT", nargs="+", help="a file, or a directory of files"
    )


def add_read_options(
    parser: argparse.ArgumentParser, help_by_name: Mapping[str, str] = OPTION_HELP
) -> None:
    """Adds a flag for each `ReadOptions` field in `help_by_name`."""
    for name, text in help_by_name.items():
        metavar = "DEGREES" if name == "rotate" else None
        parser.add_argument(f"--{name}", type=OPTION_TYPES[name], metavar=metavar, help=text)


def parse_read_options(
    flags: argparse.Namespace, names: Iterable[str] = OPTION_HELP
) -> ReadOptions:
    return ReadOptions(**{name: getattr(flags, name) for name in names})


def add_manual_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--manual_dir", default="", help="where public datasets were extracted")


def add_alignment(parser: argparse.ArgumentParser, required: bool = False) -> None:
    text = "detects the face to align: a run, or a directory with MTCNN's weights"
    parser.add_argument("--detector", metavar="RUN", required=required, help=text)
    parser.add_argument(
        "--landmarks", metavar="RUN", help="locates the eyes; not needed with MTCNN"
    )
