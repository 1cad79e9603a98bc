"""Seeded truncation and corruption of every format: each gives frames or a `UserError`."""

import gzip
import os
import struct
import time

import camera_files
import numpy as np
import pytest
from camera_files import SEQUENCE_ENCODERS, convert_to_counts, create_frames
from flir_files import encode_fff, encode_radiometric_jpeg

from thermojax import UserError
from thermojax.imaging.formats.sequences import open_sequence

# The cptv package calls logger.warn for each unknown field.
pytestmark = pytest.mark.filterwarnings("ignore:The 'warn' method:DeprecationWarning")

CASE_COUNT = int(os.environ.get("THERMOJAX_FUZZ_CASES", "40"))
MAX_CPU_SECONDS = 2
FRAMES = create_frames(3)
ENCODERS = {
    **{name: lambda encode=encode: encode(FRAMES) for name, encode in SEQUENCE_ENCODERS.items()},
    "a.cptv": lambda: camera_files.encode_cptv(create_frames(3, (120, 160))),
    "zlib.mat": lambda: camera_files.encode_mat({"frames": FRAMES}, do_compression=True),
    "zlib.tiff": lambda: camera_files.encode_tiff(FRAMES, compression="zlib"),
    "gray.tiff": lambda: camera_files.encode_tiff(FRAMES.astype(np.uint8)),
    "flir.jpg": lambda: encode_radiometric_jpeg(
        encode_fff(FRAMES[0], photo=camera_files.PHOTOGRAPH)
    ),
    "dji.jpg": lambda: camera_files.encode_dji_jpeg(convert_to_counts(np.zeros((256, 336)))),
    "infiray.jpg": lambda: camera_files.encode_infiray_jpeg(FRAMES[0]),
    "hti.jpg": lambda: camera_files.encode_hti_jpeg(FRAMES[0]),
    "uni_t.bmp": lambda: camera_files.encode_uni_t_bmp(np.ones((320, 240), np.uint8), 10, 30),
    "a.irg": lambda: camera_files.encode_irg(FRAMES[0]),
    "a.is2": lambda: camera_files.encode_is2(FRAMES[0]),
}
# Cut exactly here, these files are ordinary images, with no trace of the camera.
SCREEN_LENGTHS = {
    "hti.jpg": len(camera_files.encode_hti_screen()),
    "uni_t.bmp": len(camera_files.encode_uni_t_screen()),
}


def read_frames(path, content):
    """Returns the thermal images, or None after a `UserError` that names the file."""
    path.write_bytes(content)
    start = time.thread_time()
    try:
        sequence = open_sequence(path)
        frames = list(sequence.iterate_frames())
        assert sequence.count_frames() == len(frames) > 0
        frames[0].load_photograph()
        return [frame.thermal for frame in frames]
    except UserError as error:
        assert path.name in str(error)
        return None
    finally:
        assert time.thread_time() - start < MAX_CPU_SECONDS


def sample_offsets(rng, length, count):
    """Favours both ends of the file, where its headers are."""
    distances = (length ** rng.random(count)).astype(int) - 1
    choices = distances, length - 1 - distances, rng.integers(length, size=count)
    return np.choose(rng.integers(3, size=count), choices)


@pytest.mark.parametrize("name", ENCODERS)
def test_truncated_file_gives_original_frames_or_an_error(tmp_path, name):
    content = ENCODERS[name]()
    expected = read_frames(tmp_path / name, content)
    assert expected
    lengths = set(sample_offsets(np.random.default_rng(0), len(content), CASE_COUNT))
    if boundary := SCREEN_LENGTHS.get(name):
        lengths = (lengths | {boundary + n for n in (1, 2, 3, 4, 500, 1000)}) - {boundary}
    for length in sorted(lengths):
        if name == "a.csv" and (length < 200 or content[length : length + 6].count(b"\n")):
            continue  # Text has no length field, so a shortened last number is still a number.
        actual = read_frames(tmp_path / name, content[:length]) or []
        for thermal, original in zip(actual, expected, strict=False):
            assert thermal.unit == original.unit, length
            np.testing.assert_array_equal(thermal.values, original.values)
        # These formats have no exact frame count, so whole leading frames are a valid file.
        if name not in ("a.seq", "a.mkv"):
            assert len(actual) in (0, len(expected)), length


@pytest.mark.parametrize("name", ENCODERS)
def test_corrupted_file_gives_finite_frames_or_an_error(tmp_path, name):
    content = np.frombuffer(ENCODERS[name](), np.uint8)
    rng = np.random.default_rng(1)
    for _ in range(CASE_COUNT):
        corrupted = content.copy()
        offsets = sample_offsets(rng, len(content), rng.integers(1, 6))
        corrupted[offsets] = rng.choice([0, 255, *rng.integers(256, size=4)], len(offsets))
        for thermal in read_frames(tmp_path / name, corrupted.tobytes()) or ():
            assert thermal.values.ndim == 2 and np.isfinite(thermal.values).all()


def test_seq_frame_without_a_header_is_not_skipped(tmp_path):
    frame = encode_fff(FRAMES[0])
    for tail in (b"", frame):
        assert read_frames(tmp_path / "a.seq", frame + b"XXXX" + frame[4:] + tail) is None


def encode_oversized_cptv():
    content = gzip.decompress(ENCODERS["a.cptv"]())
    offset = content.index(b"\x04f") + 2
    return gzip.compress(content[:offset] + struct.pack("<I", 1 << 31) + content[offset + 4 :])


def encode_oversized_mat():
    content = camera_files.encode_mat({"image": FRAMES[0]})
    return content.replace(struct.pack("<2i", 24, 32), struct.pack("<2i", 10_000, 10_000))


def encode_oversized_tiff():
    content = camera_files.encode_tiff(FRAMES[:1], compression="zlib")
    for tag, side in ((256, 32), (257, 24)):
        content = content.replace(*(struct.pack("<2H2I", tag, 4, 1, n) for n in (side, 10_000)))
    return content


def encode_oversized_is2():
    members = {"CalibrationData.gpbenc": bytes(2 << 20)}
    return camera_files.encode_is2(FRAMES[0], replaced_members=members)


@pytest.mark.parametrize(
    "encode",
    [encode_oversized_cptv, encode_oversized_mat, encode_oversized_tiff, encode_oversized_is2],
)
def test_expanded_size_is_limited(tmp_path, encode):
    (tmp_path / "capture").write_bytes(encode())
    with pytest.raises(UserError, match=r"expands to over \d+ MB"):
        open_sequence(tmp_path / "capture").read_frame(0)
