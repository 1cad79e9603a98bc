"""FLIR's FFF container: inside radiometric JPEGs, alone in `.fff`, and repeated in `.seq`.

Offsets follow ExifTool's documentation of the FLIR tags. The container and each of its records
state their own byte order.
"""

import dataclasses
import struct
from collections.abc import Collection, Iterator
from functools import lru_cache

import cv2
import numpy as np
from jaxtyping import UInt16
from PIL import Image

from thermojax.errors import UserError
from thermojax.imaging.color import RgbImage
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.stored import StoredFrame, StoredSequence, wrap_frame
from thermojax.imaging.formats.units import CONDITION_NAMES
from thermojax.imaging.images import convert_to_rgb, open_image
from thermojax.imaging.planck import Conditions, Planck, compute_object_celsius
from thermojax.imaging.thermal import ZERO_CELSIUS
from thermojax.storage import Path, get_file_size, get_file_stamp, read_bytes

_RAW = 0x01
_PHOTO = 0x0E
_CAMERA = 0x20
_OVERLAY = 0x2A
_MAGIC = (b"FFF\0", b"AFF\0")
_PIXEL_OFFSET = 32  # Where the image starts within its record.
_DIRECTORY_BYTES = 1 << 14
_MAX_FRAME_BYTES = 64 << 20
# A stored setting outside its range is a mistake, such as kelvin entered as °C. An option may
# still state such a value.
_PLAUSIBLE_RANGES = {
    "emissivity": (0.0099, 1),
    "distance_m": (0, 10_000),
    "air_celsius": (-90, 100),
    "reflected_celsius": (-100, 150),
    "humidity_percent": (0, 100),
    "window_celsius": (-90, 150),
    "window_transmission": (0.25, 1),
}


@dataclasses.dataclass(frozen=True)
class Frame:
    """One frame's records, by type."""

    records: dict[int, bytes]
    origin: object

    def decode_counts(self) -> UInt16[np.ndarray, "h w"]:
        record = self.records[_RAW]
        order = _get_byte_order(record)
        width, height = struct.unpack_from(order + "2H", record, 2)
        if record.startswith(b"\x89PNG", _PIXEL_OFFSET):
            with open_image(record[_PIXEL_OFFSET:], self.origin) as image:
                counts = np.asarray(image).astype(np.uint16)
            # Most cameras, but not all, write their PNG in the wrong byte order.
            return min(counts, counts.byteswap(), key=_compute_total_variation)
        if not 0 < 2 * width * height <= len(record) - _PIXEL_OFFSET:
            raise UserError(
                f"{self.origin} has a compressed or incomplete thermal image. Export it from "
                "FLIR's software as an uncompressed .seq file or a temperature CSV."
            )
        pixels = np.frombuffer(record, order + "u2", width * height, _PIXEL_OFFSET)
        return pixels.reshape(height, width).astype(np.uint16)

    def parse_calibration(self) -> tuple[Planck, Conditions] | None:
        """Returns the camera's constants and settings, or None if it is not radiometric."""
        record = self.records.get(_CAMERA, b"")
        if len(record) < 0x310:
            return None
        order = _get_byte_order(record)
        emissivity, distance_m, *kelvin, window, _, humidity = struct.unpack_from(
            order + "8f", record, 0x20
        )
        reflected, air, window_celsius = (k - ZERO_CELSIUS for k in kelvin)
        r1, b, f = struct.unpack_from(order + "3f", record, 0x58)
        alpha1, alpha2, beta1, beta2, x = struct.unpack_from(order + "5f", record, 0x70)
        o, r2 = struct.unpack_from(order + "if", record, 0x308)
        if not (r1 > 0 and r2 > 0 and b > 0):
            return None
        percent = humidity if humidity > 2 else 100 * humidity
        if not window:  # Cameras without the setting leave it and its temperature at zero.
            window = 1.0
            window_celsius = air
        return (
            Planck(r1, r2, b, f, o, x, (alpha1, alpha2), (beta1, beta2)),
            Conditions(emissivity, distance_m, air, reflected, percent, window_celsius, window),
        )

    def get_camera_name(self) -> str:
        """Returns the model and serial number, or an empty string without a serial number."""
        record = self.records.get(_CAMERA, b"")
        model, serial = (record[a:b].partition(b"\0")[0] for a, b in ((0xD4, 0xF4), (0x104, 0x114)))
        return (model + b" " + serial).decode("ascii", "replace").strip() if serial else ""

    def parse_time(self) -> float:
        """Returns the capture time in seconds since 1970, or 0 if it is missing."""
        record = self.records.get(_CAMERA, b"").ljust(0x38C, b"\0")
        seconds, milliseconds = struct.unpack_from(_get_byte_order(record) + "2I", record, 0x384)
        return seconds + (milliseconds & 0xFFFF) / 1000

    def extract_photograph(self, shape: tuple[int, ...]) -> RgbImage | None:
        """Returns the part of the embedded photograph that a thermal image of `shape` covers."""
        if _PHOTO not in self.records:
            return None
        with open_image(self.records[_PHOTO][_PIXEL_OFFSET:], self.origin) as image:
            if image.format == "PNG":  # Its channels are Y, Cb and Cr.
                image = Image.merge("YCbCr", image.split()[:3])
            photo = convert_to_rgb(image)
        overlay = self.records.get(_OVERLAY, b"").ljust(8, b"\0")
        candidates = (struct.unpack_from(order + "f2h", overlay) for order in "<>")
        real2ir, offset_x, offset_y = next((r for r in candidates if 0.25 < r[0] < 20), (1.0, 0, 0))
        height, width = photo.shape[:2]
        size = round(width / real2ir), round(width / real2ir * shape[0] / shape[1])
        if not 0 < min(size) <= max(size) <= 8 * max(width, height):
            raise UserError(f"{self.origin} has a photograph that does not fit its thermal image.")
        center = (width - 1) / 2 + offset_x, (height - 1) / 2 + offset_y
        return cv2.getRectSubPix(photo, size, center)


def _get_byte_order(record: bytes) -> str:
    """Returns a `struct` prefix. A record begins with the number 2, in its own byte order."""
    return "<" if record[:1] != b"\0" else ">"


def _compute_total_variation(counts: np.ndarray) -> float:
    return float(np.abs(np.diff(counts.astype(np.int32).ravel())).sum())


def _parse_directory(content: bytes, origin: object) -> dict[int, tuple[int, int]]:
    """Returns the start and end offsets of each record type; type 0 is the directory itself."""
    if not content.startswith(_MAGIC):
        raise UserError(f"{origin} is not a FLIR radiometric file: it lacks the FFF header.")
    try:
        order = ">" if 100 <= struct.unpack_from(">I", content, 20)[0] < 200 else "<"
        start, count = struct.unpack_from(order + "2I", content, 24)
        spans = {0: (start, start + 32 * count)}
        for entry in range(start, start + 32 * count, 32):
            record_type, offset, length = struct.unpack_from(order + "H10x2I", content, entry)
            if record_type:
                spans.setdefault(record_type, (offset, offset + length))
    except struct.error:
        raise UserError(f"{origin} is cut short inside its FLIR header.") from None
    return spans


def _parse_frame(content: bytes, origin: object) -> Frame:
    spans = _parse_directory(content, origin)
    if max(end for _, end in spans.values()) > len(content):
        raise UserError(f"{origin} is cut short: its FLIR data is incomplete.")
    records = {record_type: content[start:end] for record_type, (start, end) in spans.items()}
    if len(records.get(_RAW, b"")) <= _PIXEL_OFFSET:
        raise UserError(f"{origin} holds FLIR data, but no thermal image.")
    return Frame(records, origin)


def _parse_jpeg_frame(image: Image.Image, origin: object) -> Frame | None:
    """Returns the frame stored in a radiometric JPEG's APP1 segments, or None."""
    segments = [s for name, s in getattr(image, "applist", ()) if s.startswith(b"FLIR\0")]
    return _parse_frame(b"".join(s[8:] for s in segments), origin) if segments else None


def _list_frame_spans(path: Path) -> list[tuple[int, int]]:
    """Returns the offset and length of each frame in a `.seq` or `.fff` file."""
    try:
        return _scan_frame_spans(path, get_file_stamp(path))
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror or error}.") from error


@lru_cache(maxsize=8)
def _scan_frame_spans(path: Path, file_stamp: object) -> list[tuple[int, int]]:
    """Scans the file. `file_stamp` only invalidates the cache when the file changes."""
    return list(_iterate_frame_spans(path))


def _iterate_frame_spans(path: Path) -> Iterator[tuple[int, int]]:
    start = 0
    padding = 0
    head = read_bytes(path, _DIRECTORY_BYTES, start=0)
    while padding >= 0:
        length = max(end for _, end in _parse_directory(head[padding:], path).values())
        if not 0 < length <= _MAX_FRAME_BYTES:
            raise UserError(f"{path} has an empty frame, or one over {_MAX_FRAME_BYTES >> 20} MB.")
        yield start + padding, length
        start += padding + length
        head = read_bytes(path, _DIRECTORY_BYTES, start=start)
        padding = head.find(_MAGIC[0])
        gap_bytes = padding if padding >= 0 else get_file_size(path) - start
        if gap_bytes >= length and any(head[:gap_bytes]):
            raise UserError(f"{path} is damaged: the frame at byte {start} lacks its FFF header.")


def _read_frame(path: Path, span: tuple[int, int]) -> Frame:
    return _parse_frame(read_bytes(path, span[1], start=span[0]), path)


def _validate_conditions(
    conditions: Conditions, camera: Planck, stated_names: Collection[str], origin: object
) -> None:
    """Refuses implausible stored settings, unless they have no effect on the temperatures."""
    ignored_names = set(stated_names)
    if conditions.emissivity == 1:
        ignored_names.add("reflected_celsius")
    if conditions.window_transmission == 1:
        ignored_names.add("window_celsius")
    if conditions.distance_m == 0:
        ignored_names |= {"air_celsius", "humidity_percent"}
    implausible = {
        name: getattr(conditions, name)
        for name, (low, high) in _PLAUSIBLE_RANGES.items()
        if name not in ignored_names and not low <= getattr(conditions, name) <= high
    }
    if implausible:
        settings = ", ".join(f"{name} is {value:.4g}" for name, value in implausible.items())
        flags = " and ".join(f"--{name}" for name in implausible)
        raise UserError(
            f"{origin} stores implausible settings: {settings}. Give the true values with {flags}, "
            "or repeat the stored ones there to confirm them."
        )
    with np.errstate(all="ignore"):
        transmission = camera.compute_transmission(
            conditions.distance_m, conditions.air_celsius, conditions.humidity_percent
        )
    if transmission <= 0:
        raise UserError(
            f"{origin}: the camera's atmospheric model transmits nothing over "
            f"{conditions.distance_m:.4g} m. Give the correct --distance_m and --humidity_percent."
        )


def _convert_to_celsius(
    frame: Frame, counts: np.ndarray, options: ReadOptions
) -> np.ndarray | None:
    """Returns None if the frame has no calibration, or if `options` asks for counts."""
    calibration = frame.parse_calibration()
    if calibration is None or options.unit == "counts":
        return None
    if options.scale or options.unit not in (None, "celsius", "display"):
        raise UserError(f"{frame.origin} carries its own calibration; give it no scale or unit.")
    camera, conditions = calibration
    overrides = {k: v for k, v in options.get_stated_options().items() if k in CONDITION_NAMES}
    conditions = dataclasses.replace(conditions, **overrides)
    _validate_conditions(conditions, camera, overrides, frame.origin)
    # An image has far fewer distinct counts than pixels.
    low = counts.min()
    levels = np.arange(low, int(counts.max()) + 1)
    table = compute_object_celsius(levels, camera, conditions, options.air_paths or 1)
    with np.errstate(over="ignore"):
        celsius = table.astype(np.float32).take(counts - low)
    valid = np.isfinite(celsius)
    if valid.all():
        return celsius
    if valid.mean() < 0.5 or overrides:
        raise UserError(
            f"{frame.origin}: {np.sum(~valid)} pixels have no temperature at emissivity "
            f"{conditions.emissivity:.2f} and {conditions.reflected_celsius:.1f} °C reflected. "
            "Give the correct --emissivity and --reflected_celsius."
        )
    # A clear sky can lie below the calibrated range; cameras show it as their coldest value.
    return np.where(valid, celsius, celsius[valid].min())


def _convert_frame(frame: Frame, options: ReadOptions) -> StoredFrame:
    counts = frame.decode_counts()
    celsius = _convert_to_celsius(frame, counts, options)
    return StoredFrame(
        counts if celsius is None else celsius,
        "" if celsius is None else "celsius",
        frame.parse_time() or None,
        load_photograph=lambda: frame.extract_photograph(counts.shape),
    )


def _list_radiometric_options(frame: Frame, options: ReadOptions) -> frozenset[str]:
    is_calibrated = frame.parse_calibration() is not None and options.unit != "counts"
    return CONDITION_NAMES if is_calibrated else frozenset()


def parse_flir_jpeg(
    image: Image.Image, origin: object, options: ReadOptions
) -> StoredSequence | None:
    if (frame := _parse_jpeg_frame(image, origin)) is None:
        return None
    return wrap_frame(
        _convert_frame(frame, options),
        camera=frame.get_camera_name(),
        radiometric_options=_list_radiometric_options(frame, options),
    )


def open_fff(path: Path, options: ReadOptions) -> StoredSequence:
    """Opens a `.seq` or `.fff` file."""
    first_frame = _read_frame(path, next(_iterate_frame_spans(path)))

    def iterate_frames(start: int) -> Iterator[StoredFrame]:
        # Only random access needs the index of all frames, which is cached.
        for span in _list_frame_spans(path)[start:] if start else _iterate_frame_spans(path):
            yield _convert_frame(_read_frame(path, span), options)

    return StoredSequence(
        iterate_frames,
        lambda: sum(1 for _ in _iterate_frame_spans(path)),
        first_frame.get_camera_name(),
        _list_radiometric_options(first_frame, options),
    )
