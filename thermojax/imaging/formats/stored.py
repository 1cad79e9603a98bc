"""What a reader finds in a file, before the user's options are applied."""

import dataclasses
from collections.abc import Callable, Iterator, Set
from typing import Any, NamedTuple

import numpy as np

from thermojax.imaging.color import RgbImage
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.storage import Path


@dataclasses.dataclass(frozen=True)
class StoredFrame:
    """One frame's values, in the file's own dtype and orientation.

    Attributes:
        unit: The unit that the file states for `values`; empty if it states none.
        time: Seconds since 1970, or since the start of the file; None if it has no timestamps.
        metadata: `generated` and `simulated`, and any `range_celsius` or `note` for the user.
            `is_nonlinear` marks counts that no `scale` converts to °C, and `palette` is the
            default of that option.
        load_photograph: Decodes the embedded photograph, if there is one.
    """

    values: np.ndarray
    unit: str = ""
    time: float | None = None
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict)
    load_photograph: Callable[[], RgbImage | None] | None = None


@dataclasses.dataclass(frozen=True)
class StoredSequence:
    """The frames of a file; an image is a sequence of one.

    Attributes:
        iterate_frames: Yields the frames from an index on, with one in memory at a time.
        camera: The camera's model and serial number, if the file has both.
        radiometric_options: The `ReadOptions` fields, such as `emissivity`, that it applies.
    """

    iterate_frames: Callable[[int], Iterator[StoredFrame]]
    count_frames: Callable[[], int]
    camera: str = ""
    radiometric_options: frozenset[str] = frozenset()


class Reader(NamedTuple):
    """One format.

    Attributes:
        signature: A regular expression that matches the first bytes of its files.
        suffixes: The suffixes by which its files are found in a directory.
        is_sequence: Whether a file may have several frames.
    """

    signature: bytes
    open_file: Callable[[Path, ReadOptions], StoredSequence]
    suffixes: Set[str]
    is_sequence: bool = False


def wrap_frame(frame: StoredFrame, **fields: Any) -> StoredSequence:
    return StoredSequence(lambda start: iter([frame][start:]), lambda: 1, **fields)
