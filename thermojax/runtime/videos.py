"""Reading, writing and translation of video files, frame by frame in constant memory."""

import contextlib
import errno
import os
import struct
from collections.abc import Callable, Iterator

import cv2
import numpy as np
import tifffile

from thermojax.errors import UserError
from thermojax.imaging.color import RgbImage
from thermojax.imaging.formats.provenance import (
    Metadata,
    describe_input,
    serialize_metadata,
    validate_same_input,
)
from thermojax.imaging.formats.thermal_files import describe_metadata
from thermojax.imaging.formats.videos import GENERATED_VIDEO_BOX, iterate_video_frames
from thermojax.imaging.thermal import Thermal
from thermojax.parallel import map_in_threads
from thermojax.runtime.translator import Translator
from thermojax.storage import Path


def iterate_rgb_frames(path: Path) -> Iterator[tuple[float, RgbImage]]:
    """Yields each frame of a visible video, with its time in seconds."""
    video = cv2.VideoCapture(os.fspath(path), cv2.CAP_FFMPEG)
    try:
        for time, frame in iterate_video_frames(video, path):
            yield time, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
    finally:
        video.release()


def _read_frame_rate(path: Path) -> float:
    video = cv2.VideoCapture(os.fspath(path), cv2.CAP_FFMPEG)
    return round(video.get(cv2.CAP_PROP_FPS), 2) or 25


@contextlib.contextmanager
def open_mp4_writer(path: Path, frame_rate: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that appends a grey or RGB uint8 frame.

    The file remains playable after an error.
    """
    writer = cv2.VideoWriter()
    frame_count = 0

    def write_frame(frame: np.ndarray) -> None:
        nonlocal frame_count
        # The codec needs even sides, and would drop the odd row and column.
        padded = cv2.copyMakeBorder(
            frame, 0, len(frame) % 2, 0, frame.shape[1] % 2, cv2.BORDER_REPLICATE
        )
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        is_color = frame.ndim == 3
        if not (
            frame_count
            or writer.open(os.fspath(path), codec, frame_rate, padded.shape[1::-1], is_color)
        ):
            raise OSError(errno.EIO, "it cannot be opened for writing", os.fspath(path))
        writer.write(cv2.cvtColor(padded, cv2.COLOR_RGB2BGR) if is_color else padded)
        frame_count += 1

    try:
        yield write_frame
    finally:
        writer.release()
    # OpenCV reports no failure of its own.
    if (
        frame_count
        and cv2.VideoCapture(os.fspath(path)).get(cv2.CAP_PROP_FRAME_COUNT) != frame_count
    ):
        raise OSError(errno.EIO, "not every frame was stored", os.fspath(path))


def _write_mp4(
    path: Path, frames: Iterator[Thermal], frame_rate: float, metadata: Metadata
) -> None:
    with open_mp4_writer(path, frame_rate) as write_frame:
        for thermal in frames:
            write_frame(thermal.values.astype(np.uint8))
    text = f"{serialize_metadata(metadata)}\n".encode()
    with open(path, "ab") as file:
        file.write(struct.pack(">I4s", len(text) + 8, b"free") + text + GENERATED_VIDEO_BOX)


def _write_pages(path: Path, frames: Iterator[Thermal], metadata: Metadata) -> None:
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for thermal in frames:
            description = serialize_metadata(describe_metadata(thermal) | metadata)
            tiff.write(thermal.values, description=description, metadata=None)


def translate_video(
    translator: Translator, path: Path, output_path: Path, sensor: str | None
) -> Path:
    """Writes grey MP4, or a multi-page float TIFF if `output_path` ends in `.tiff`."""
    validate_same_input(output_path, path)
    metadata = describe_input(path, output_path)
    images = (image for _, image in iterate_rgb_frames(path))
    frames = map_in_threads(lambda image: translator(image, sensor), images)
    partial_path = output_path.with_name(f".{output_path.stem}.partial{output_path.suffix}")
    try:
        output_path.parent.mkdir(parents=True, exist_ok=True)
        if output_path.suffix == ".tiff":
            _write_pages(partial_path, frames, metadata)
        else:
            _write_mp4(partial_path, frames, _read_frame_rate(path), metadata)
        return partial_path.replace(output_path)
    except OSError as error:
        raise UserError(f"Cannot write {output_path}: {error.strerror or error}.") from error
    finally:
        partial_path.unlink(missing_ok=True)
