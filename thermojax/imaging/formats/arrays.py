"""NumPy's `.npy` and MATLAB's `.mat` files, which hold one image or a stack of frames."""

import io
import math
import os
import struct
import tokenize
import warnings
import zlib
from collections.abc import Iterator

import numpy as np

from thermojax.errors import UserError
from thermojax.imaging.formats.provenance import read_metadata
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.stored import StoredFrame, StoredSequence
from thermojax.storage import MAX_BYTES, Path, get_file_size, is_local, read_bytes

_MAX_CHANNELS = 4
_MAX_HEADER_BYTES = 1 << 14
_SENSOR_SIDES = (
    *((24, 32), (60, 80), (62, 80), (120, 160), (192, 256), (240, 320), (256, 320), (256, 336)),
    *((288, 382), (288, 384), (348, 464), (480, 640), (512, 640), (768, 1024), (1024, 1280)),
)
_MATLAB_ITEM_BYTES = {"double": 8, "single": 4} | {
    f"{sign}int{8 * size}": size for sign in ("", "u") for size in (1, 2, 4, 8)
}
# The codes of data types in a MAT-file: the sizes of the numeric ones, and zlib's.
_ELEMENT_ITEM_BYTES = {1: 1, 2: 1, 3: 2, 4: 2, 5: 4, 6: 4, 7: 4, 9: 8, 12: 8, 13: 8}
_COMPRESSED_ELEMENT = 15
_COMPLEX_FLAG = 0x800
_MAT_HEADER_BYTES = 128


def _is_sensor_shape(shape: tuple[int, ...]) -> bool:
    return tuple(sorted(shape)) in _SENSOR_SIDES


def _parse_npy_header(path: Path) -> tuple[tuple[int, ...], bool, np.dtype, int]:
    """Returns the shape, whether the order is Fortran's, the dtype and the offset of the data."""
    file = io.BytesIO(read_bytes(path, _MAX_HEADER_BYTES, start=0))
    try:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        with warnings.catch_warnings(action="ignore"):
            shape, is_fortran, dtype = (
                np.lib.format.read_array_header_1_0(file)
                if is_first_version
                else np.lib.format.read_array_header_2_0(file)
            )
        if dtype.hasobject or min(shape, default=0) < 0:
            raise ValueError(f"it holds {dtype} in the shape {shape}")
        if file.tell() + math.prod(shape) * dtype.itemsize > get_file_size(path):
            raise ValueError("it is cut short")
    except (ValueError, TypeError, SyntaxError, EOFError, tokenize.TokenError) as error:
        raise UserError(f"{path} is not a whole NumPy array of numbers: {error}.") from error
    return shape, is_fortran, dtype, file.tell()


def _is_npy_stack(shape: tuple[int, ...], dtype: np.dtype, path: Path) -> bool:
    """Tells (n, h, w) from (h, w, c) by the last axis: no image is as narrow as 4 pixels."""
    if len(shape) != 3:
        return len(shape) == 4
    if shape[2] <= _MAX_CHANNELS:
        return False
    if shape[0] in (3, 4) and dtype == np.uint8:
        raise UserError(
            f"{path} holds uint8 in the shape {shape}, which may be colour channels or frames. "
            "Save (height, width, channels), or (frames, height, width, 1)."
        )
    if _is_sensor_shape(shape[:2]) and not _is_sensor_shape(shape[1:]):
        raise UserError(
            f"{path} has the shape {shape}, so its frames may lie along the first or the last "
            "axis. Save it as (frames, height, width, 1)."
        )
    return True


def open_npy(path: Path, options: ReadOptions) -> StoredSequence:
    """Reads (h, w), (h, w, c), (n, h, w) or (n, h, w, c), one frame at a time."""
    shape, is_fortran, dtype, offset = _parse_npy_header(path)
    is_stack = _is_npy_stack(shape, dtype, path)
    frame_count, frame_shape = (shape[0], shape[1:]) if is_stack else (1, shape)
    frame_bytes = math.prod(frame_shape) * dtype.itemsize
    if not 0 < frame_bytes <= MAX_BYTES:
        raise UserError(
            f"{path} has the shape {shape}. A frame needs at least one pixel, and at most "
            f"{MAX_BYTES >> 20} MB."
        )
    metadata = read_metadata(path)

    def iterate_values(start: int) -> Iterator[np.ndarray]:
        if is_fortran and frame_count > 1:  # The frames are interleaved, so seeking finds none.
            stack = (
                np.memmap(os.fspath(path), dtype, "r", offset, shape, "F")
                if is_local(path)
                else np.ndarray(shape, dtype, read_bytes(path), offset, order="F")
            )
            yield from (np.array(frame, order="C") for frame in stack[start:])
            return
        for index in range(start, frame_count):
            content = read_bytes(path, frame_bytes, start=offset + index * frame_bytes)
            if len(content) < frame_bytes:
                raise UserError(f"{path} is cut short in frame {index}.")
            yield np.ndarray(frame_shape, dtype, content, order="F" if is_fortran else "C")

    def iterate_frames(start: int) -> Iterator[StoredFrame]:
        for values in iterate_values(start):
            yield StoredFrame(values, metadata.get("unit", ""), metadata=metadata)

    return StoredSequence(iterate_frames, lambda: frame_count)


def _select_variable(variables: list[tuple[str, tuple[int, ...], str]], path: Path) -> str:
    """Returns the name of the only numeric variable that is large enough to be an image."""
    candidates = [
        (name, shape, matlab_class)
        for name, shape, matlab_class in variables
        if matlab_class in _MATLAB_ITEM_BYTES and 2 <= len(shape) <= 4 and min(shape[:2]) >= 2
        if sorted(shape)[-2] >= 4
    ]
    if len(candidates) != 1:
        listing = ", ".join(f"{name} {shape}" for name, shape, _ in candidates or variables[:20])
        problem = "several arrays that may be images" if candidates else "no numeric image"
        raise UserError(
            f"{path} has {problem}; its variables include: {listing or 'none'}. Save the thermal "
            "array alone, with save('frames.mat', 'NAME', '-v7')."
        )
    ((name, shape, matlab_class),) = candidates
    if math.prod(shape) * _MATLAB_ITEM_BYTES[matlab_class] > MAX_BYTES:
        raise UserError(
            f"{name} in {path} expands to over {MAX_BYTES >> 20} MB, which is the limit. Save it "
            "as a multi-page TIFF, which has none."
        )
    return name


def _split_element(content: memoryview, order: str) -> tuple[int, int, memoryview, memoryview]:
    """Returns the type, declared size and data of a MAT-file's element, and what follows it."""
    code, size = struct.unpack_from(order + "2I", content)
    if code >> 16:  # Up to four bytes of data share the tag.
        return code & 0xFFFF, code >> 16, content[4 : 4 + (code >> 16)], content[8:]
    padding = 0 if code == _COMPRESSED_ELEMENT else -size % 8
    return code, size, content[8 : 8 + size], content[8 + size + padding :]


def _validate_data_element(content: bytes, index: int, shape: tuple[int, ...]) -> None:
    """Checks the type and size of a variable's data, which SciPy's compiled reader trusts."""
    order = "<" if content[_MAT_HEADER_BYTES - 2 : _MAT_HEADER_BYTES] == b"IM" else ">"
    remainder = memoryview(content)[_MAT_HEADER_BYTES:]
    for _ in range(index + 1):
        code, _, matrix, remainder = _split_element(remainder, order)
    if code == _COMPRESSED_ELEMENT:
        matrix = memoryview(zlib.decompressobj().decompress(matrix, _MAX_HEADER_BYTES))[8:]
    if struct.unpack_from(order + "I", matrix, 8)[0] & _COMPLEX_FLAG:
        raise ValueError("its values are complex")
    matrix = matrix[16:]
    for _ in ("dimensions", "name", "data"):
        code, size, _data, matrix = _split_element(matrix, order)
    if not 0 < size == math.prod(shape) * _ELEMENT_ITEM_BYTES.get(code, 0):
        raise ValueError(f"{size} bytes of type {code} do not fill the shape {shape}")


def _load_matlab_array(path: Path) -> np.ndarray:
    content = read_bytes(path)
    if not content.startswith(b"MATLAB 5"):
        raise UserError(
            f"{path} is an HDF5 or MATLAB v7.3 file, which is not supported. Save it with "
            "save('frames.mat', 'NAME', '-v7')."
        )
    try:
        import scipy.io  # The edge installation lacks SciPy.
    except ImportError as error:
        raise UserError(f"Reading {path} requires SciPy: pip install scipy") from error
    try:
        with warnings.catch_warnings(action="error"):
            variables = scipy.io.whosmat(io.BytesIO(content))
            name = _select_variable(variables, path)
            index = [variable[0] for variable in variables].index(name)
            _validate_data_element(content, index, variables[index][1])
            return scipy.io.loadmat(io.BytesIO(content), variable_names=[name], mat_dtype=True)[
                name
            ]
    except UserError:
        raise
    except Exception as error:  # SciPy passes on the errors of zlib and NumPy.
        raise UserError(f"{path} is damaged or cut short: {error}.") from error


def open_mat(path: Path, options: ReadOptions) -> StoredSequence:
    """Reads (h, w), (h, w, n), (h, w, c, n) or uint8 (h, w, 3). SciPy loads the whole array."""
    array = _load_matlab_array(path)
    if array.ndim == 2 or (array.shape[2:] == (3,) and array.dtype == np.uint8):
        stack = array[None]
    elif (
        array.ndim == 3
        and _is_sensor_shape(array.shape[1:])
        and not _is_sensor_shape(array.shape[:2])
    ):
        stack = array  # Python programs save (n, h, w).
    else:
        stack = np.moveaxis(array, -1, 0)
    return StoredSequence(
        lambda start: (StoredFrame(np.ascontiguousarray(frame)) for frame in stack[start:]),
        lambda: len(stack),
    )
