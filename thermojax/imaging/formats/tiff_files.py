"""TIFF files, with a frame on each page apart from thumbnails and masks."""

import contextlib
import itertools
import math
import struct
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import tifffile
from PIL import ExifTags, Image

from thermojax.errors import UserError
from thermojax.imaging import images
from thermojax.imaging.formats.provenance import parse_metadata
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.stored import StoredFrame, StoredSequence
from thermojax.storage import MAX_BYTES, Path

_MAX_CHANNELS = 4
_MAX_PAGE_COUNT = 1_000_000
# The first frame is among this many pages.
_LEADING_PAGE_COUNT = 3
# For each EXIF orientation: whether to transpose, then the steps along rows and columns.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


@contextlib.contextmanager
def _open_tiff(path: Path) -> Iterator[tifffile.TiffFile]:
    try:
        with path.open("rb") as file, tifffile.TiffFile(file, name=path.name) as tiff:
            yield tiff
    except UserError:
        raise
    except Exception as error:  # tifffile passes on the errors of struct, NumPy and its codecs.
        raise UserError(f"{path} is damaged or cut short: {error}.") from error


def _iterate_pages(tiff: tifffile.TiffFile, path: Path) -> Iterator[Any]:
    """Yields the pages that are not flagged as thumbnails or masks."""
    layout = tiff.tiff
    for index in range(_MAX_PAGE_COUNT):
        page = tiff.pages[index].aspage()
        if not (page.is_reduced or page.is_mask):
            yield page
        # tifffile takes an invalid offset of the next page for the end of the file.
        tiff.filehandle.seek(page.offset)
        (tag_count,) = struct.unpack(layout.tagnoformat, tiff.filehandle.read(layout.tagnosize))
        tiff.filehandle.seek(tag_count * layout.tagsize, 1)
        (offset,) = struct.unpack(layout.offsetformat, tiff.filehandle.read(layout.offsetsize))
        if not offset:
            return
        if offset >= tiff.filehandle.size or offset in (page.offset, tiff.pages.first.offset):
            raise UserError(f"{path} is damaged or cut short after page {index}.")
    raise UserError(f"{path} has over {_MAX_PAGE_COUNT:,} pages, which is the limit.")


def _is_measurement(page: tifffile.TiffPage) -> bool:
    return page.bitspersample > 8


def _iterate_frame_pages(tiff: tifffile.TiffFile, path: Path) -> Iterator[tifffile.TiffPage]:
    """Skips 8-bit previews of measurements, and thumbnails that lack their flag."""
    pages = _iterate_pages(tiff, path)
    leading_pages = list(itertools.islice(pages, _LEADING_PAGE_COUNT))
    if not leading_pages:
        raise UserError(f"{path} holds only thumbnails or masks.")
    reference = max(leading_pages, key=lambda page: (_is_measurement(page), page.size))
    frame_count = 0
    for page in itertools.chain(leading_pages, pages):
        if (page.shape, page.dtype) == (reference.shape, reference.dtype):
            frame_count += 1
            yield page
        elif _is_measurement(page) == _is_measurement(reference) and 2 * page.size > reference.size:
            raise UserError(
                f"{path} has pages of {reference.dtype} {reference.shape} and of {page.dtype} "
                f"{page.shape}, so they are not frames of one sequence. Save them separately."
            )
    if tiff.is_imagej and (tiff.imagej_metadata or {}).get("images", 1) > frame_count:
        raise UserError(
            f"{path} is an ImageJ stack that is cut short or exceeds 4 GB. Save it as a BigTIFF."
        )


def _validate_page_size(page: tifffile.TiffPage, path: Path) -> None:
    images.validate_pixel_count((page.imagelength, page.imagewidth), path)
    if page.samplesperpixel > _MAX_CHANNELS or page.imagedepth > 1:
        raise UserError(
            f"{path} has {page.samplesperpixel * page.imagedepth} values for each pixel. "
            "A thermal image is one grid of numbers."
        )
    tile_bytes = math.prod(page.chunks) * page.bitspersample // 8
    if max(page.nbytes, tile_bytes) > MAX_BYTES:
        raise UserError(f"{path} expands to over {MAX_BYTES >> 20} MB, which is the limit.")


def _decode_upright(page: tifffile.TiffPage) -> np.ndarray:
    orientation = page.tags.valueof(ExifTags.Base.Orientation)
    is_transposed, row_step, column_step = _ORIENTATIONS.get(orientation, (False, 1, 1))
    values = page.asarray()
    values = values.swapaxes(0, 1) if is_transposed else values
    return np.ascontiguousarray(values[::row_step, ::column_step])


def _iterate_frames(path: Path, start: int) -> Iterator[StoredFrame]:
    with _open_tiff(path) as tiff, contextlib.ExitStack() as stack:
        file_metadata = parse_metadata(tiff.pages.first.description)
        image = None
        for page in itertools.islice(_iterate_frame_pages(tiff, path), start, None):
            _validate_page_size(page, path)
            if page.compression in tifffile.TIFF.DECOMPRESSORS and _is_measurement(page):
                values = _decode_upright(page)
            else:  # Pillow has the palettes and the LZW codec, and applies the orientation.
                with images.report_decoding_errors(path), warnings.catch_warnings(action="ignore"):
                    if image is None:
                        image = Image.open(stack.enter_context(path.open("rb")), formats=["TIFF"])
                    image.seek(page.index)
                    image.load()
                    values = (
                        np.asarray(image) if _is_measurement(page) else images.convert_to_rgb(image)
                    )
            metadata = parse_metadata(page.description) or file_metadata
            yield StoredFrame(values, metadata.get("unit", ""), metadata=metadata)


def open_tiff(path: Path, options: ReadOptions) -> StoredSequence:
    def count_frames() -> int:
        with _open_tiff(path) as tiff:
            return sum(1 for _ in _iterate_frame_pages(tiff, path))

    return StoredSequence(lambda start: _iterate_frames(path, start), count_frames)
