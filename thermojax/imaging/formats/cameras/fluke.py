"""Fluke's `.IS2`: a ZIP archive of counts, a photograph, and settings in protocol buffers."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator

import numpy as np

from thermojax.errors import UserError
from thermojax.imaging.formats.cameras.binary import create_photograph_loader, unpack_grid
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.stored import StoredFrame, StoredSequence, wrap_frame
from thermojax.storage import Path, read_bytes

_COUNTS = "Images/Main/IR.data"
_MAX_MEMBER_BYTES = 64 << 20
_MAX_MESSAGE_BYTES = 1 << 20
_COUNTS_METADATA = {"is_nonlinear": True, "note": "Omit --unit=counts to read it in °C."}
_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5


def _read_varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = stream.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("a number is too long")


def _iterate_fields(message: bytes) -> Iterator[tuple[int, object]]:
    """Yields each field's number and value. Fluke publishes no schema; fixed fields are floats."""
    stream = io.BytesIO(message)
    while stream.tell() < len(message):
        number, wire_type = divmod(_read_varint(stream), 8)
        if wire_type == _VARINT:
            yield number, _read_varint(stream)
        elif wire_type == _BYTES:
            yield number, stream.read(_read_varint(stream))
        elif wire_type in (_FIXED32, _FIXED64):
            layout = "<f" if wire_type == _FIXED32 else "<d"
            yield number, struct.unpack(layout, stream.read(struct.calcsize(layout)))[0]
        else:
            raise ValueError(f"a field has the wire type {wire_type}")


def _parse_fields(message: bytes) -> dict:
    return dict(_iterate_fields(message))


def _parse_curve(calibration: bytes) -> np.ndarray:
    """Returns rows of (lowest °C, highest °C, c, b, a), with counts = c + b·T + a·T²."""
    ranges = [value for number, value in _iterate_fields(calibration) if number == 3]
    if len(ranges) != 1:
        raise ValueError(f"it has {len(ranges)} calibration ranges, and only one is supported")
    segments = [
        _parse_fields(value)  # type: ignore[arg-type]
        for number, value in _iterate_fields(ranges[0])  # type: ignore[arg-type]
        if number == 9
    ]
    rows = np.array([[fields.get(n, 0.0) for n in range(1, 6)] for fields in segments], float)
    rows = rows[rows[:, 3] > 1e-6]  # The coldest segment is a constant placeholder.
    if not (len(rows) and np.isfinite(rows).all()):
        raise ValueError("its calibration curve is invalid")
    return rows[np.argsort(rows[:, 0])]


def _convert_to_counts(curve: np.ndarray, celsius: np.ndarray) -> np.ndarray:
    _, _, c, b, a = curve[np.searchsorted(curve[1:, 0], celsius, "right")].T
    return c + b * celsius + a * celsius**2


def _convert_to_celsius(curve: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Counts below the curve give its lowest temperature."""
    bounds = _convert_to_counts(curve, curve[:, 0])
    counts = counts.clip(min=bounds[0])
    _, _, c, b, a = curve[np.searchsorted(bounds[1:], counts, "right")].T
    return 2 * (counts - c) / (b + np.sqrt(b**2 + 4 * a * (counts - c)))


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    limit = _MAX_MESSAGE_BYTES if name.endswith(".gpbenc") else _MAX_MEMBER_BYTES
    member = archive.getinfo(name)
    # zipfile bounds the output of these two methods only.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} has the compression method {member.compress_type}")
    if member.file_size > limit:
        raise ValueError(f"{name} expands to over {limit >> 20} MB, which is the limit")
    with archive.open(member) as file:
        return file.read(limit)


def _parse_archive(archive: zipfile.ZipFile, path: Path, options: ReadOptions) -> StoredSequence:
    camera = _parse_fields(_read_member(archive, "CameraInfo.gpbenc"))
    settings = _parse_fields(_read_member(archive, "Images/Main/IRImageInfo.gpbenc"))
    curve = _parse_curve(_read_member(archive, "CalibrationData.gpbenc"))
    shape = int(camera[8]), int(camera[7])
    # One row of telemetry precedes the image.
    counts = unpack_grid(_read_member(archive, _COUNTS), 2 * shape[1], shape, "<u2", path)
    stated = options.get_stated_options()
    emissivity = stated.get("emissivity", settings[10])
    reflected_celsius = stated.get("reflected_celsius", settings.get(11, 0.0))
    if not (0.01 <= emissivity <= 1 and -100 <= reflected_celsius <= 2000):
        raise UserError(
            f"{path} stores an emissivity of {emissivity:.3g} and {reflected_celsius:.4g} °C "
            "reflected. Give the true values with --emissivity and --reflected_celsius."
        )
    reflected = _convert_to_counts(curve, np.array(reflected_celsius))
    levels = np.arange(counts.min(), int(counts.max()) + 1)
    with np.errstate(all="ignore"):
        table = _convert_to_celsius(curve, (levels - (1 - emissivity) * reflected) / emissivity)
    # Members are named for their size in hexadecimal, so the last name is the largest photograph.
    names = [n for n in archive.namelist() if n.startswith("Images/Main/") and n.endswith(".jpg")]
    loader = create_photograph_loader(_read_member(archive, max(names)), path) if names else None
    celsius = table.astype(np.float32).take(counts - counts.min())
    frame = StoredFrame(celsius, "celsius", load_photograph=loader)
    if options.unit == "counts":
        frame = StoredFrame(counts, "counts", metadata=_COUNTS_METADATA, load_photograph=loader)
    return wrap_frame(
        frame,
        camera=name.decode("ascii", "replace") if isinstance(name := camera.get(23), bytes) else "",
        radiometric_options=frozenset({"emissivity", "reflected_celsius"}),
    )


def open_is2(path: Path, options: ReadOptions) -> StoredSequence:
    """Applies the stored emissivity and reflected temperature, unless `options` replaces them."""
    try:
        with zipfile.ZipFile(io.BytesIO(read_bytes(path))) as archive:
            return _parse_archive(archive, path, options)
    except KeyError as error:
        raise UserError(
            f"{path} is a ZIP archive, but not a Fluke .IS2 file of a supported layout ({error}). "
            "Export it from SmartView as a temperature CSV."
        ) from error
    except (
        *(zipfile.BadZipFile, zlib.error, struct.error, OSError, EOFError),
        *(ValueError, TypeError, IndexError, OverflowError, RuntimeError),
    ) as error:
        raise UserError(f"{path} cannot be read as a Fluke .IS2 file: {error}.") from error
