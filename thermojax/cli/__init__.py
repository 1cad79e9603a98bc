"""Argument parsing and JSON output. A command imports its implementation only when it runs."""

import argparse
import contextlib
import json
import sys
from collections.abc import Sequence
from typing import TextIO

from thermojax import __version__
from thermojax.cli import data, faces, generators, models, recognition, screening, training
from thermojax.cli.parsing import Incomplete, Parser
from thermojax.errors import Interrupted, UserError

_OVERRIDE_PREFIX = "--config."
_COMMANDS_WITH_CONFIG = ("train", "sweep", "import", "synthesize")


def _parser() -> Parser:
    parser = Parser(
        prog="thermojax",
        description="Thermal face imaging in JAX. Results go to standard output as JSON.",
        epilog="example: thermojax --config=favtgan",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=__version__)
    subcommands = parser.add_subparsers(metavar="COMMAND", required=True)
    for module in (training, models, faces, recognition, generators, screening, data):
        module.add_subcommands(subcommands)
    return parser


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Returns the parsed flags, with the `subcommand` handler and the config `overrides`."""
    if arguments and arguments[0].startswith(("--config", "--workdir")):
        arguments = ["train", *arguments]
    other_arguments: list[str] = []
    overrides: list[str] = []
    for argument in arguments:
        if argument.startswith(_OVERRIDE_PREFIX) and arguments[0] in _COMMANDS_WITH_CONFIG:
            overrides.append(argument.removeprefix(_OVERRIDE_PREFIX))
        elif overrides and "=" not in overrides[-1] and not argument.startswith("--"):
            overrides[-1] += f"={argument}"
        else:
            other_arguments.append(argument)
    return _parser().parse_args(other_arguments, argparse.Namespace(overrides=overrides))


def _execute_command(arguments: Sequence[str], results: TextIO) -> None:
    try:
        with contextlib.redirect_stdout(results):  # For --help.
            flags = parse(arguments)
    finally:
        results.flush()
    for result in flags.subcommand(flags):
        print(json.dumps(result), file=results, flush=True)


def run(arguments: Sequence[str], results: TextIO) -> int:
    """Runs one command line and returns its exit code."""
    try:
        _execute_command(arguments, results)
        return 0
    except Interrupted as interruption:
        code = 128 + interruption.number
        message = str(interruption)
    except KeyboardInterrupt:
        code = 130
        message = "Stopped."
    except Incomplete as error:
        code = 1
        message = error.message
    except UserError as error:
        code = 2
        message = str(error)
    except ModuleNotFoundError as error:
        code = 2
        message = f"This command requires {error.name}. In a checkout of thermojax: pip install ."
    except MemoryError:
        code = 2
        message = "There is not enough memory. Use smaller images or batches."
    except OSError as error:
        code = 2
        message = f"{error.filename or 'A file'}: {error.strerror or error}."
    print(f"thermojax: {message}", file=sys.stderr)
    return code
