"""The metadata in thermojax's own output files, which decides whether one may be replaced."""

import json
import os
import struct
import zlib
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from thermojax import storage
from thermojax.errors import UserError
from thermojax.imaging.images import encode_png
from thermojax.storage import Path

METADATA_KEY = "thermojax"

Metadata = dict[str, Any]

_PNG_HEADER_BYTES = 33
_MAX_TRAILER_BYTES = 1024


def serialize_metadata(metadata: Metadata) -> str:
    return json.dumps({METADATA_KEY: metadata})


def parse_metadata(text: str) -> Metadata:
    """Returns an empty dictionary for any text that `serialize_metadata` did not write."""
    try:
        return dict(json.loads(text)[METADATA_KEY])
    except (ValueError, KeyError, TypeError):
        return {}


def encode_png_with_metadata(pixels: np.ndarray, metadata: Metadata) -> bytes:
    png = encode_png(pixels)
    chunk = f"tEXt{METADATA_KEY}\0{serialize_metadata(metadata)}".encode()
    text = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return png[:_PNG_HEADER_BYTES] + text + png[_PNG_HEADER_BYTES:]


def parse_trailer(content: bytes) -> Metadata:
    """Reads metadata that follows the data of a file, where NumPy and video players ignore it."""
    tail = content[-_MAX_TRAILER_BYTES:].decode("latin-1")
    start = tail.rfind(f'{{"{METADATA_KEY}"')
    return parse_metadata(tail[start:].partition("\n")[0]) if start >= 0 else {}


def read_metadata(path: Path) -> Metadata:
    """Reads a file's metadata without decoding its pixels."""
    try:
        with path.open("rb") as file:
            signature = file.read(4)
            file.seek(0)
            if signature == b"\x89PNG":
                return parse_metadata(Image.open(file).info.get(METADATA_KEY, ""))
            if signature[:2] in (b"II", b"MM"):
                return parse_metadata(tifffile.TiffFile(file).pages.first.description)
            file.seek(max(0, storage.get_file_size(path) - _MAX_TRAILER_BYTES))
            return parse_trailer(file.read())
    except (OSError, ValueError, IndexError, struct.error, Image.DecompressionBombError):
        return {}


def describe_input(input_path: Path, output_path: Path) -> Metadata:
    """Identifies an output's input by a digest, which stays valid if both are moved together."""
    relative_path = os.path.relpath(os.fspath(input_path), os.fspath(output_path.parent))
    return {"input": storage.compute_digest(relative_path)}


def validate_same_input(output_path: Path, input_path: Path) -> None:
    """Raises `UserError` if `output_path` records that it was made from another input."""
    digest = describe_input(input_path, output_path)["input"]
    if output_path.exists() and read_metadata(output_path).get("input", digest) != digest:
        raise UserError(
            f"{output_path} was made from another input than {input_path}, so it is not "
            "replaced. Choose another --out, or delete it."
        )
