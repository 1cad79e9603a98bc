"""Logs the paths of results, and the commands that open them."""

import logging
import os
import shlex
import shutil
import sys

_log = logging.getLogger(__name__)


def shorten_path(path: str | os.PathLike[str]) -> str:
    return os.fspath(path).removeprefix(os.getcwd() + os.sep)


def log_next_steps(directory: str, *files: str) -> None:
    sibling_path = os.path.join(os.path.dirname(sys.executable), "tensorboard")
    program = (
        "tensorboard" if shutil.which("tensorboard") == sibling_path else shorten_path(sibling_path)
    )
    _log.info(
        "Report: "
        + ", ".join(f"{shorten_path(directory)}/{name}" for name in ("report.html", *files))
    )
    _log.info(f"Curves and images: {shlex.join([program, '--logdir', shorten_path(directory)])}")
