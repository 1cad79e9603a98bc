"""Video files. 16-bit grey frames are counts, and all others are display images."""

import contextlib
import itertools
import os
import struct
from collections.abc import Iterator

import cv2
import numpy as np

from thermojax.errors import UserError
from thermojax.imaging.formats.provenance import read_metadata
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.stored import StoredFrame, StoredSequence
from thermojax.imaging.images import validate_pixel_count
from thermojax.storage import Path, get_file_size, is_local

VIDEO_SUFFIXES = frozenset({".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v"})

# FFmpeg's tag of the pixel format gray16le. The last byte is the bit depth.
_GRAY16_TAG = b"Y1\0\x10"

# MP4 keeps XMP metadata in a box with this identifier. The term is IPTC's for a model's output.
_XMP = bytes.fromhex("be7acfcb97a942e89c71999491e3afac") + (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description '
    b'xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/" '
    b"Iptc4xmpExt:DigitalSourceType="
    b'"http://cv.iptc.org/newscodes/digitalsourcetype/trainedAlgorithmicMedia"/>'
    b"</rdf:RDF></x:xmpmeta>"
)
GENERATED_VIDEO_BOX = struct.pack(">I4s", len(_XMP) + 8, b"uuid") + _XMP


def is_generated_video(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, get_file_size(path) - len(GENERATED_VIDEO_BOX)))
        return file.read() == GENERATED_VIDEO_BOX


def iterate_video_frames(
    video: cv2.VideoCapture, path: object
) -> Iterator[tuple[float, np.ndarray]]:
    """Yields each frame's time in seconds, and the frame as OpenCV decodes it."""
    frame_count = 0
    declared_count = video.get(cv2.CAP_PROP_FRAME_COUNT)
    while (frame := video.read()[1]) is not None:
        frame_count += 1
        yield video.get(cv2.CAP_PROP_POS_MSEC) / 1000, frame
    # Some containers only estimate their length.
    if frame_count < max(1, 0.9 * declared_count - 2):
        raise UserError(f"{path} is no video, or is cut short: {frame_count} frames could be read.")


@contextlib.contextmanager
def _open_capture(path: Path, *, is_raw: bool) -> Iterator[cv2.VideoCapture]:
    parameters = [cv2.CAP_PROP_CONVERT_RGB, 0] if is_raw else []
    capture = cv2.VideoCapture(os.fspath(path), cv2.CAP_FFMPEG, parameters)
    try:
        if not capture.isOpened():
            raise UserError(f"{path} cannot be opened as a video: it is damaged or cut short.")
        yield capture
    finally:
        capture.release()


def _has_counts(path: Path) -> bool:
    with _open_capture(path, is_raw=False) as capture:
        sides = cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_WIDTH
        validate_pixel_count(tuple(int(capture.get(side)) for side in sides), path)
        tag = struct.pack("<I", int(capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT)) & 0xFFFFFFFF)
    # A big-endian format has the reversed tag.
    if tag != _GRAY16_TAG and _GRAY16_TAG[:3] in (tag[:3], tag[::-1][:3]):
        raise UserError(
            f"{path} has grey frames of over 8 bits in a pixel format that OpenCV would reduce to "
            "8. Convert it with: ffmpeg -i INPUT -c:v ffv1 -pix_fmt gray16le OUTPUT.mkv"
        )
    return tag == _GRAY16_TAG


def open_video(path: Path, options: ReadOptions) -> StoredSequence:
    if not is_local(path):
        raise UserError(f"{path} is a video, which must be a local file. Download it first.")
    has_counts = _has_counts(path)
    metadata = read_metadata(path) | ({"generated": True} if is_generated_video(path) else {})

    def iterate_decoded_frames() -> Iterator[tuple[float, np.ndarray]]:
        with _open_capture(path, is_raw=has_counts) as capture:
            yield from iterate_video_frames(capture, path)

    def iterate_frames(start: int) -> Iterator[StoredFrame]:
        # OpenCV's seeking is inexact, so earlier frames are decoded and discarded.
        for time, frame in itertools.islice(iterate_decoded_frames(), start, None):
            values = frame if has_counts else cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
            yield StoredFrame(values, time=time, metadata=metadata)

    return StoredSequence(iterate_frames, lambda: sum(1 for _ in iterate_decoded_frames()))
