"""TensorBoard events through CLU. Importing this module imports TensorFlow."""

import collections
import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from clu import asynclib, metric_writers, metrics
from tensorboard.backend.event_processing.event_file_loader import (
    EventFileLoader,
    RawEventFileLoader,
)
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.util import tensor_util

from thermojax.errors import UserError
from thermojax.imaging.color import RgbImage
from thermojax.storage import Path, restrict_to_owner

Curves = dict[str, dict[int, float]]


def _format_markdown_table(table: list[list[Any]]) -> str:
    """Formats a Markdown table. Punctuation is escaped, so that class names are not markup."""
    header, *rows = (
        [re.sub(r"[^\w ]|_", lambda match: f"&#{ord(match[0])};", str(cell)) for cell in row]
        for row in table
    )
    return "\n".join(f"|{'|'.join(row)}|" for row in (header, ["---"] * len(header), *rows))


class Events:
    """A run's event file. It writes nothing unless `active`, which is True only on host 0."""

    def __init__(self, directory: Path, active: bool = True) -> None:
        with contextlib.suppress(RuntimeError):  # Raised if TensorFlow is already initialized.
            tf.config.set_visible_devices([], "GPU")
        self.directory = directory
        with self._translate_errors():
            writers = [metric_writers.SummaryWriter(os.fspath(directory))] if active else []
            # A thread does the writing, so the loop can queue the next steps meanwhile.
            self._writer = metric_writers.AsyncWriter(metric_writers.MultiWriter(writers))

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (tf.errors.OpError, asynclib.AsyncError) as raised:
            error = raised.__cause__ if isinstance(raised, asynclib.AsyncError) else raised
            if not isinstance(error, tf.errors.OpError):
                raise
            cause = "No space left on device" if "No space left" in error.message else error.message
            raise UserError(
                f"Cannot write TensorBoard events in {self.directory}: {cause}."
            ) from error

    def write_averages(self, step: int, group: str, history: Sequence[Mapping[str, float]]) -> None:
        """Writes `group/NAME`: the mean of each name over the entries of `history` that have it."""
        averages = {}
        for name in sorted({name for values in history for name in values}):
            series = np.array([values[name] for values in history if name in values])
            averages[f"{group}/{name}"] = metrics.Average(series.sum(), np.int64(len(series)))
        self.write(step, {name: float(mean.compute()) for name, mean in averages.items()})

    def write(self, step: int, values: Mapping[str, Any]) -> None:
        """Writes numbers as scalars, and tables (lists of rows) as text."""
        tables = {
            name: _format_markdown_table(rows)
            for name, rows in values.items()
            if isinstance(rows, list)
        }
        with self._translate_errors():
            self._writer.write_scalars(step, {k: v for k, v in values.items() if k not in tables})
            if tables:
                self._writer.write_texts(step, tables)

    def write_image(self, step: int, name: str, image: RgbImage) -> None:
        with self._translate_errors():
            self._writer.write_images(step, {name: image[None]})

    def write_settings(self, settings: Mapping[str, Any]) -> None:
        with self._translate_errors():
            self._writer.write_hparams(settings)

    def flush(self) -> None:
        with self._translate_errors():
            self._writer.flush()

    def close(self) -> None:
        with self._translate_errors():
            self._writer.close()


def remove_images(directory: Path) -> None:
    """Rewrites the event files that contain images without them."""

    def has_image(record: bytes) -> bool:
        values = Event.FromString(record).summary.value
        return any(value.metadata.plugin_data.plugin_name == "images" for value in values)

    for path in directory.glob("events.out.tfevents.*"):
        if not any(map(has_image, RawEventFileLoader(os.fspath(path)).Load())):
            continue
        temporary_path = directory / ".events.partial"
        with tf.io.TFRecordWriter(os.fspath(temporary_path)) as writer:
            restrict_to_owner(temporary_path)
            for record in RawEventFileLoader(os.fspath(path)).Load():
                if not has_image(record):
                    writer.write(record)
        temporary_path.replace(path)


def read_curves(directory: Path) -> Curves:
    """Returns every scalar by name and step. For a step repeated on resume, the later value."""
    curves: Curves = collections.defaultdict(dict)
    for file in sorted(directory.glob("events.out.tfevents.*")):
        for event in EventFileLoader(os.fspath(file)).Load():
            for value in event.summary.value:
                if value.metadata.plugin_data.plugin_name == "scalars":
                    curves[value.tag][event.step] = float(tensor_util.make_ndarray(value.tensor))
    return curves
