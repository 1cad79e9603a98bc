"""The reader of each format. A file's first bytes select it, except for text, which has none."""

import re

from thermojax.errors import UserError
from thermojax.imaging.formats import arrays, flir, image_files, temperature_csv, tiff_files, videos
from thermojax.imaging.formats.cameras import cptv_files, fluke, infiray
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.stored import Reader, StoredSequence
from thermojax.storage import Path, read_bytes

_READERS = (
    Reader(
        rb"\x89PNG|\xff\xd8\xff|BM|RIFF....WEBP",
        image_files.open_image_file,
        {".png", ".jpg", ".jpeg", ".bmp", ".webp"},
    ),
    Reader(rb"II[*+]\0|MM\0[*+]", tiff_files.open_tiff, {".tif", ".tiff"}, is_sequence=True),
    Reader(rb"\x93NUMPY", arrays.open_npy, {".npy"}, is_sequence=True),
    Reader(rb"MATLAB |\x89HDF", arrays.open_mat, {".mat"}, is_sequence=True),
    Reader(rb"[FA]FF\0", flir.open_fff, {".fff", ".seq"}, is_sequence=True),
    Reader(rb"\x1f\x8b", cptv_files.open_cptv, {".cptv"}, is_sequence=True),
    Reader(rb"PK\x03\x04", fluke.open_is2, {".is2"}),
    Reader(rb"\xca\xac|\xba\xab|\x04\xa0", infiray.open_irg, {".irg"}),
    Reader(
        rb"....(ftyp|moov|mdat|wide|free)|RIFF....AVI |\x1a\x45\xdf\xa3",
        videos.open_video,
        videos.VIDEO_SUFFIXES,
        is_sequence=True,
    ),
)
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_SIGNATURE_BYTES = 16


def list_suffixes(*, only_sequences: bool = False) -> frozenset[str]:
    """Returns the suffixes to search a directory for. Most `.txt` files there are not images."""
    readers = (reader for reader in _READERS if reader.is_sequence or not only_sequences)
    return frozenset({".csv"}).union(*(reader.suffixes for reader in readers))


def open_stored_sequence(path: Path, options: ReadOptions) -> StoredSequence:
    """Opens a file with the reader of its format."""
    if path.suffix.lower() in _TEXT_SUFFIXES:
        return temperature_csv.open_csv(path, options)
    head = read_bytes(path, _SIGNATURE_BYTES, start=0)
    for reader in _READERS:
        if re.match(reader.signature, head, re.DOTALL):
            return reader.open_file(path, options)
    if len(head) < _SIGNATURE_BYTES:
        raise UserError(f"{path} is empty or cut short: it has {len(head)} bytes.")
    raise UserError(
        f"{path} is not a PNG, JPEG, BMP, TIFF or WebP image, a video, a .npy or .mat array, or a "
        "FLIR, ZIP-based Fluke .IS2, InfiRay .irg or CPTV file. Export it from the "
        "camera's software as a temperature CSV or a TIFF."
    )
