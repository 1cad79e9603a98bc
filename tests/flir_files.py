"""Writes small FLIR files, in either byte order."""

import io
import struct

import numpy as np
from PIL import Image

from thermojax.imaging.planck import Planck

CAMERA = Planck(r1=17096.45, r2=0.046642, b=1428.0, o=-342)


def encode_image(pixels, format, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, **options)
    return file.getvalue()


def encode_fff(
    celsius,
    header_order=">",
    record_order="<",
    png=None,
    photo=None,
    overlay=(1.0, 0, 0),
    time=0,
    settings=(1, 0, 293.15, 293.15, 293.15, 1, 0, 0.5),
):
    """Encodes one FFF frame. `png` is None for raw pixels, or whether the PNG is byte-swapped.

    `settings` are emissivity, distance, the reflected, air and window temperatures in kelvin, the
    window's transmission, an unused value and the humidity.
    """
    counts = np.rint(CAMERA.convert_to_counts(celsius)).astype(np.uint16)
    pixels = counts.astype(record_order + "u2").tobytes()
    if png is not None:
        pixels = encode_image(counts.byteswap() if png else counts, "PNG")
    camera = bytearray(0x400)
    struct.pack_into(record_order + "H", camera, 0, 2)
    struct.pack_into(record_order + "8f", camera, 0x20, *settings)
    struct.pack_into(record_order + "2I", camera, 0x384, int(time), round(time % 1 * 1000))
    struct.pack_into(record_order + "3f", camera, 0x58, CAMERA.r1, CAMERA.b, CAMERA.f)
    struct.pack_into(record_order + "5f", camera, 0x70, *CAMERA.alpha, *CAMERA.beta, CAMERA.x)
    struct.pack_into(record_order + "if", camera, 0x308, CAMERA.o, CAMERA.r2)
    records = {
        1: struct.pack(record_order + "3H26x", 2, *counts.shape[::-1]) + pixels,
        0x20: camera,
    }
    if photo is not None:
        records[0x0E] = bytes(32) + encode_image(photo, "JPEG", quality=95)
        records[0x2A] = struct.pack(record_order + "f2h", *overlay)
    header = b"FFF\0" + bytes(16) + struct.pack(header_order + "3I32x", 100, 64, len(records))
    offset = 64 + 32 * len(records)
    for kind, record in records.items():
        header += struct.pack(header_order + "H10x2I12x", kind, offset, len(record))
        offset += len(record)
    return header + b"".join(records.values())


def encode_radiometric_jpeg(frame):
    chunks = [frame[start : start + 5000] for start in range(0, len(frame), 5000)]
    segments = b"".join(
        b"\xff\xe1" + struct.pack(">H5s3B", len(c) + 10, b"FLIR", 1, i, len(chunks) - 1) + c
        for i, c in enumerate(chunks)
    )
    preview = encode_image(np.zeros((8, 8, 3), np.uint8), "JPEG")
    return preview[:2] + segments + preview[2:]
