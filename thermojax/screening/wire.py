"""The wire format of a frame pair, and a simulation of a slow network link.

Four big-endian bytes give the length of a JSON header. The header is followed by the thermal frame,
in hundredths of a kelvin as little-endian uint16, and the visible frame, if any, as a JPEG.
"""

import json
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from thermojax.errors import UserError
from thermojax.imaging.formats.telemetry import remove_telemetry_rows
from thermojax.imaging.images import convert_to_rgb, encode_jpeg, open_image
from thermojax.imaging.thermal import ZERO_CELSIUS, Thermal
from thermojax.screening.streams.pairs import Pair, validate_measured

FORMAT_VERSION = 1
MAX_HEADER_BYTES = 1024


class Message(NamedTuple):
    """A received frame pair. The JPEG is not decoded yet, since a busy server may drop it."""

    time: float
    thermal: Thermal
    jpeg: bytes
    visible_shape: tuple[int, int] | None

    def decode_pair(self) -> Pair:
        if not self.jpeg:
            return Pair(self.time, self.thermal)
        with open_image(self.jpeg, "The visible frame") as image:
            return Pair(self.time, self.thermal, convert_to_rgb(image))


def encode_message(pair: Pair) -> bytes:
    time, thermal, visible = pair
    validate_measured(thermal)
    metadata = {"format_version": FORMAT_VERSION, "time": time, "shape": thermal.values.shape}
    header = json.dumps(metadata | {"simulated": thermal.simulated}).encode()
    counts = np.rint((thermal.values + ZERO_CELSIUS) * 100).clip(0, 65535).astype("<u2")
    jpeg = b"" if visible is None else encode_jpeg(visible)
    return b"".join([len(header).to_bytes(4), header, counts.tobytes(), jpeg])


def decode_message(body: bytes) -> Message:
    start = 4 + min(int.from_bytes(body[:4]), MAX_HEADER_BYTES)
    try:
        header = json.loads(body[4:start])
        if header["format_version"] != FORMAT_VERSION:
            raise ValueError(f"this server reads format version {FORMAT_VERSION}")
        time = float(header["time"])
        height, width = header["shape"]
        if not (math.isfinite(time) and height > 0 and width > 0):
            raise ValueError("its time or shape is invalid")
        counts = np.frombuffer(body, "<u2", height * width, start).reshape(height, width)
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise UserError(f"The frame is malformed: {error}.") from error
    celsius = remove_telemetry_rows(counts) * np.float32(0.01) - np.float32(ZERO_CELSIUS)
    thermal = Thermal(celsius, "celsius", simulated=header.get("simulated") is True)
    if not (jpeg := body[start + counts.nbytes :]):
        return Message(time, thermal, b"", None)
    with open_image(jpeg, "The visible frame") as image:
        return Message(time, thermal, jpeg, image.size[::-1])


def simulate_link(pairs: Iterable[Pair], round_trip_ms: float, megabits: float) -> Iterator[Pair]:
    """Yields the pairs that would arrive with one in flight at a time, as in `stream`."""
    idle_time = -math.inf
    pending_pair = None
    for pair in pairs:
        if pending_pair and idle_time <= pair.time:  # The newest frame when the link became idle.
            idle_time = max(idle_time, pending_pair.time) + round_trip_ms / 1000
            idle_time += 8 * len(encode_message(pending_pair)) / (megabits * 1e6)
            yield pending_pair
        pending_pair = pair
    yield from filter(None, [pending_pair])
