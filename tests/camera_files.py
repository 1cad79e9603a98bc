"""Encodes small files in the layouts of cameras and recorders. Each encoder takes °C."""

import datetime
import io
import struct
import tempfile
import zipfile
from pathlib import Path

import cptv
import cv2
import numpy as np
import scipy.io
import tifffile
from flir_files import encode_fff, encode_image
from PIL import ExifTags, Image

START_TIME = 1_609_502_400  # 2021-01-01 12:00:00 UTC
PHOTOGRAPH = np.zeros((32, 48, 3), np.uint8)
PHOTOGRAPH[:16, :16] = 255

# A grey preview is read as a display image if a reader misses the data beside it.
_PREVIEW = np.full((16, 16, 3), 90, np.uint8)


def create_frames(frame_count, shape=(24, 32)):
    """Returns (n, h, w) °C with an off-centre warm spot. Each frame is 0.01 K warmer."""
    y, x = np.mgrid[0 : 1 : shape[0] * 1j, 0 : 1 : shape[1] * 1j]
    scene = 20 + 2 * x + y + 12 * np.exp(-20 * ((x - 0.4) ** 2 + (y - 0.3) ** 2))
    return scene.round(2) + 0.01 * np.arange(frame_count)[:, None, None]


def convert_to_counts(celsius, counts_per_kelvin=100):
    return np.rint((celsius + 273.15) * counts_per_kelvin).astype("<u2")


def _insert_segments(jpeg, marker, payload):
    chunks = (payload[start : start + 65000] for start in range(0, len(payload), 65000))
    segments = b"".join(struct.pack(">2BH", 0xFF, marker, len(c) + 2) + c for c in chunks)
    return jpeg[:2] + segments + jpeg[2:]


def encode_dji_jpeg(counts, description="default"):
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "DJI"
    exif[ExifTags.Base.ImageDescription] = description
    exif[ExifTags.Base.DateTime] = "2021:01:01 12:00:00"
    jpeg = _insert_segments(encode_image(_PREVIEW, "JPEG", exif=exif), 0xE4, bytes(224))
    return _insert_segments(jpeg, 0xE3, counts.tobytes())


def encode_infiray_jpeg(celsius):
    counts = convert_to_counts(celsius, 64)
    height, width = counts.shape
    header = b"\0\2\0\1IJPEG\0".ljust(32, b"\0") + b"".join(
        struct.pack("<Q3HBx", size, 0, width, 2 * height, 8) for size in (100, counts.nbytes, 0)
    )
    jpeg = _insert_segments(encode_image(_PREVIEW, "JPEG"), 0xE3, bytes(100) + counts.tobytes())
    return _insert_segments(jpeg, 0xE2, header)


def encode_irg(celsius):
    photograph = encode_image(PHOTOGRAPH, "JPEG")
    header = b"\xca\xac" + struct.pack(
        "<HI2H10xI", 128, celsius.size, *celsius.shape, len(photograph)
    )
    grids = bytes(celsius.size) + convert_to_counts(celsius, 16).tobytes()
    return header.ljust(126, b"\0") + b"\xac\xca" + grids + photograph


def encode_hti_screen():
    return encode_image(_PREVIEW, "JPEG")


def encode_hti_jpeg(celsius):
    size = struct.pack("<2H", *celsius.shape[::-1])
    grids = size + np.rint(celsius * 10).astype("<i2").tobytes() + size + bytes(celsius.size)
    info = b"HT-04D\0" + b"2021/01/01-12:00:00\0"
    return encode_hti_screen() + encode_image(PHOTOGRAPH, "JPEG") + grids + info


def encode_uni_t_screen():
    return encode_image(np.full((320, 240, 3), 90, np.uint8), "BMP")


def encode_uni_t_bmp(levels, low, high, is_fahrenheit=False):
    limits = struct.pack("<B2h", is_fahrenheit, round(10 * high), round(10 * low))
    return encode_uni_t_screen() + levels.tobytes() + bytes(512) + limits + bytes(21)


def _encode_message(fields):
    """Encodes protocol buffer fields: floats, and integers and byte strings below 128."""
    message = b""
    for number, value in fields.items():
        if isinstance(value, float):
            wire_type, payload = 5, struct.pack("<f", value)
        elif isinstance(value, int):
            wire_type, payload = 0, bytes([value])
        else:
            wire_type, payload = 2, bytes([len(value)]) + value
        key = 8 * number + wire_type
        message += bytes([key] if key < 128 else [key % 128 + 128, key // 128]) + payload
    return message


def encode_is2(celsius, emissivity=1.0, replaced_members=()):
    def compute_signal(value):
        return 5000 + 100 * value + 0.5 * value**2

    signal = emissivity * compute_signal(celsius) + (1 - emissivity) * compute_signal(22)
    height, width = celsius.shape
    segment = _encode_message({1: -20.0, 2: 150.0, 3: 5000.0, 4: 100.0, 5: 0.5})
    members = {
        "CameraInfo.gpbenc": _encode_message({7: width, 8: height, 23: b"Ti401P-1"}),
        "CalibrationData.gpbenc": _encode_message({3: _encode_message({9: segment})}),
        "Images/Main/IRImageInfo.gpbenc": _encode_message({10: emissivity, 11: 22.0}),
        "Images/Main/IR.data": bytes(2 * width) + np.rint(signal).astype("<u2").tobytes(),
        "Images/Main/00300020.jpg": encode_image(PHOTOGRAPH, "JPEG"),
    }
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in (members | dict(replaced_members)).items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)
    return file.getvalue()


def encode_cptv(frames, model=b"lepton3.5"):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "clip.cptv")
        with path.open("wb") as file:
            writer = cptv.CPTVWriter(file)
            writer.timestamp = datetime.datetime.fromtimestamp(START_TIME, datetime.UTC)
            writer.model = model
            writer.write_header()
            for index, counts in enumerate(convert_to_counts(frames)):
                time_on = datetime.timedelta(seconds=index / 4)
                writer.write_frame(cptv.Frame(counts, time_on, datetime.timedelta(), 0, 0))
            writer.close()
        return path.read_bytes()


def encode_seq(frames):
    return b"".join(
        encode_fff(frame, time=START_TIME + index / 4) for index, frame in enumerate(frames)
    )


def encode_tiff(frames, **options):
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as tiff:
        for frame in frames:
            tiff.write(frame, metadata=None, **options)
    return file.getvalue()


def encode_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def encode_mat(variables, **options):
    file = io.BytesIO()
    scipy.io.savemat(file, variables, **options)
    return b"MATLAB 5.0 MAT-file".ljust(116) + file.getvalue()[116:]  # Without the current date.


def encode_video(frames):
    """Encodes uint8 or uint16 grey frames losslessly, at 4 frames per second."""
    depth = cv2.CV_16U if frames.dtype == np.uint16 else cv2.CV_8U
    parameters = [cv2.VIDEOWRITER_PROP_DEPTH, depth, cv2.VIDEOWRITER_PROP_IS_COLOR, 0]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "clip.mkv")
        codec = cv2.VideoWriter.fourcc(*"FFV1")
        writer = cv2.VideoWriter(
            str(path), cv2.CAP_FFMPEG, codec, 4, frames.shape[:0:-1], parameters
        )
        for frame in frames:
            writer.write(frame)
        writer.release()
        return path.read_bytes()


def format_log(frames, format_prefix=lambda index: f"{START_TIME + index / 4},"):
    return "".join(
        format_prefix(index) + ",".join(map("{:.2f}".format, frame.ravel().tolist())) + "\n"
        for index, frame in enumerate(frames)
    )


SEQUENCE_ENCODERS = {
    "a.seq": encode_seq,
    "a.cptv": encode_cptv,
    "a.tiff": encode_tiff,
    "a.npy": encode_npy,
    "a.mat": lambda frames: encode_mat({"frames": np.moveaxis(frames, 0, -1), "fps": 4}),
    "a.mkv": lambda frames: encode_video(convert_to_counts(frames)),
    "a.csv": lambda frames: format_log(frames).encode(),
}
