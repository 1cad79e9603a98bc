import gc
import sys
import tracemalloc

import numpy as np
import pytest
import tifffile
from camera_files import (
    SEQUENCE_ENCODERS,
    START_TIME,
    convert_to_counts,
    create_frames,
    encode_mat,
    encode_npy,
    encode_video,
    format_log,
)
from PIL import Image

from thermojax import ReadOptions, UserError, read_thermal
from thermojax.imaging.formats.sequences import open_sequence
from thermojax.imaging.formats.videos import GENERATED_VIDEO_BOX

FRAMES = create_frames(5) + np.arange(5)[:, None, None]


def read_values(path, **options):
    frames = open_sequence(path, ReadOptions(**options)).iterate_frames()
    return np.array([frame.thermal.values for frame in frames])


def read_times(path, **options):
    return [frame.time for frame in open_sequence(path, ReadOptions(**options)).iterate_frames()]


def write_file(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_sequence(directory, name, frames):
    if name in SEQUENCE_ENCODERS:
        return write_file(directory / name, SEQUENCE_ENCODERS[name](frames))
    (directory / name).mkdir(exist_ok=True)
    for index, frame in enumerate(frames):
        np.save(directory / name / f"frame{index + 8}.npy", frame)
    for ignored_name in ("._frame1.npy", "notes.txt"):
        (directory / name / ignored_name).touch()
    return directory / name


@pytest.mark.parametrize("name", [*SEQUENCE_ENCODERS, "directory"])
def test_every_container_yields_the_same_frames(tmp_path, name):
    frames = create_frames(3, (120, 160)) + np.arange(3)[:, None, None]
    path = write_sequence(tmp_path, name, frames)
    options = {"scale": 0.01} if name == "a.mkv" else {}
    np.testing.assert_allclose(read_values(path, **options), frames, atol=0.02)
    sequence = open_sequence(path, ReadOptions(rotate=270, fps=2, **options))
    assert sequence.count_frames() == 3
    assert [(frame.index, frame.time) for frame in sequence.iterate_frames(1)] == [(1, 0.5), (2, 1)]
    np.testing.assert_allclose(sequence.read_frame(2).thermal.values, frames[2].T[::-1], atol=0.02)
    for index in (-1, 3):
        with pytest.raises(UserError, match=f"frames 0 to 2, and no frame {index}"):
            sequence.read_frame(index)
    start = {"a.seq": START_TIME, "a.cptv": START_TIME, "a.csv": START_TIME, "a.mkv": 0}.get(name)
    assert read_times(path) == [None if start is None else start + n / 4 for n in range(3)]


def measure_peak_bytes(path):
    gc.collect()
    tracemalloc.start()
    try:
        for _ in open_sequence(path).iterate_frames():
            pass
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "name", ["a.seq", "a.cptv", "a.tiff", "a.npy", "a.mkv", "a.csv", "directory"]
)
def test_memory_is_constant_at_ten_times_the_length(tmp_path, name):
    frames = create_frames(60, (60, 80) if name == "a.csv" else (120, 160))
    short_peak = measure_peak_bytes(write_sequence(tmp_path, name, frames[:6]))
    assert measure_peak_bytes(write_sequence(tmp_path, name, frames)) < 1.25 * short_peak


def test_telemetry_is_removed_before_rotation(tmp_path):
    counts = convert_to_counts(create_frames(1, (120, 160))[0])
    np.save(tmp_path / "a.npy", np.vstack([counts, np.zeros((2, 160), np.uint16)]))
    np.testing.assert_array_equal(read_values(tmp_path / "a.npy", rotate=90)[0], counts[::-1].T)
    with pytest.raises(UserError, match="90, 180 or 270"):
        ReadOptions(rotate=45)


def test_directory_requires_single_frames(tmp_path):
    with pytest.raises(UserError, match="has no frames"):
        open_sequence(tmp_path)
    np.save(tmp_path / "a.npy", FRAMES)
    with pytest.raises(UserError, match=r"a\.npy has several frames"):
        read_values(tmp_path)


def test_tiff_thumbnails_and_previews_are_skipped(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tiff") as tiff:
        tiff.write(np.zeros((48, 64, 3), np.uint8))
        for frame in FRAMES:
            tiff.write(frame)
            tiff.write(frame[:6, :8])
            tiff.write(frame, subfiletype=1)
    np.testing.assert_allclose(read_values(tmp_path / "a.tiff"), FRAMES, 1e-6)
    tifffile.imwrite(tmp_path / "a.tiff", FRAMES[0].T, append=True)
    with pytest.raises(UserError, match="not frames of one sequence"):
        read_values(tmp_path / "a.tiff")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_lzw_tiff_yields_every_page(tmp_path, dtype):
    first, *others = map(Image.fromarray, FRAMES.astype(dtype))
    first.save(tmp_path / "a.tiff", save_all=True, append_images=others, compression="tiff_lzw")
    np.testing.assert_array_equal(read_values(tmp_path / "a.tiff"), FRAMES.astype(dtype))


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.asfortranarray(FRAMES), FRAMES),
        (np.asfortranarray(FRAMES[0]), FRAMES[:1]),
        (FRAMES[..., None], FRAMES),
        (FRAMES[:3], FRAMES[:3]),
        (np.dstack([FRAMES[0]] * 3), FRAMES[:1]),
    ],
)
def test_npy_axes_are_identified(tmp_path, array, expected):
    actual = read_values(write_file(tmp_path / "a.npy", encode_npy(array)))
    np.testing.assert_array_equal(actual, expected.astype(np.float32))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.moveaxis(FRAMES, 0, -1), "first or the last axis"),
        (FRAMES[:3].astype(np.uint8), "colour channels or frames"),
        (FRAMES[:0], "has no frames"),
    ],
)
def test_ambiguous_npy_is_rejected(tmp_path, array, cause):
    with pytest.raises(UserError, match=cause):
        read_values(write_file(tmp_path / "a.npy", encode_npy(array)))


def test_mat_requires_one_image_variable_and_scipy(tmp_path, monkeypatch):
    file = tmp_path / "a.mat"
    for content, cause in (
        (encode_mat({"left": FRAMES[0], "right": FRAMES[1]}), r"several.*left \(24, 32\), right"),
        (encode_mat({"times": np.arange(9.0)}), "no numeric image"),
        (b"MATLAB 7.3 MAT-file".ljust(600), r"v7\.3.*'-v7'"),
    ):
        with pytest.raises(UserError, match=cause):
            read_values(write_file(file, content))
    write_file(file, encode_mat({"name": "a", "frames": FRAMES}, do_compression=True))
    np.testing.assert_allclose(read_values(file), FRAMES, 1e-6)
    monkeypatch.setitem(sys.modules, "scipy.io", None)
    with pytest.raises(UserError, match="pip install scipy"):
        read_values(file)


def test_8_bit_video_is_display_and_keeps_its_generated_mark(tmp_path):
    levels = (FRAMES * 6).astype(np.uint8)
    file = write_file(tmp_path / "a.mkv", encode_video(levels))
    np.testing.assert_array_equal(read_values(file), levels)
    assert (read_thermal(file).unit, read_thermal(file).generated) == ("display", False)
    assert read_thermal(write_file(file, file.read_bytes() + GENERATED_VIDEO_BOX)).generated


@pytest.mark.parametrize(
    ("prefix", "start"),
    [
        ("2021-01-01 12:00:0{},", START_TIME),
        ("2021-01-01T13:00:0{}.000+01:00,", START_TIME),
        ("2021/01/01,12:00:0{},", START_TIME),
        ("160950240{}000,", START_TIME),
        ("{0},160950240{0},", START_TIME),
        ("12:00:0{},", 0),
        ("1/2/2021 1:00:0{} PM,", 0),
    ],
)
@pytest.mark.parametrize("shape", [(4, 4), (8, 8), (12, 16), (24, 32)])
def test_log_gives_frames_and_times(tmp_path, prefix, start, shape):
    frames = create_frames(4, shape)
    file = write_file(tmp_path / "a.csv", format_log(frames, prefix.format))
    np.testing.assert_allclose(read_values(file), frames, 1e-6)
    assert read_times(file) == [start + index for index in range(4)]


@pytest.mark.parametrize("dates", [("31/01/2021", "01/02/2021"), ("01/01/2021", "01/02/2021")])
def test_log_time_continues_past_midnight(tmp_path, dates):
    prefixes = f"{dates[0]} 23:59:59,", f"{dates[1]} 00:00:01,"
    assert read_times(
        write_file(tmp_path / "a.csv", format_log(FRAMES[:2], prefixes.__getitem__))
    ) == [0, 2]


def test_log_dialects_parse_identically(tmp_path):
    log = format_log(FRAMES)
    header = "time," + ",".join(f"p{index}" for index in range(768)) + "\n"
    for content in (
        (header + log).replace(",", ";").replace(".", ",").encode("utf-16"),
        "Bench 2\r\n\r\n" + (header + log).replace("\n", ",\r\n,,\r\n"),
        "time," + ",".join(map(str, range(768))) + "\n" + log,
        log.replace(",", " "),
        "".join(f'{START_TIME},"{frame.ravel().tolist()}"\n' for frame in FRAMES),
        "Unit: °F\n" + format_log(FRAMES * 1.8 + 32),
        format_log(FRAMES * 1.8 + 32) + "All values °F\n",
    ):
        actual = read_values(write_file(tmp_path / "a.csv", content))
        np.testing.assert_allclose(actual, FRAMES, atol=0.005)


def test_log_with_other_measurements_require_a_header(tmp_path):
    frames = create_frames(4, (4, 4))
    log = format_log(frames, lambda index: f"{500 * index},25.5,")
    header = "time_ms,ptat," + ",".join(f"p{index}" for index in range(16)) + "\n"
    file = write_file(tmp_path / "a.csv", header + log)
    np.testing.assert_allclose(read_values(file), frames, 1e-6)
    assert read_times(file) == [0, 0.5, 1, 1.5]
    with pytest.raises(UserError, match="pixels cannot be identified"):
        read_values(write_file(file, format_log(frames, lambda index: f"{START_TIME},25.5,")))


def test_rows_without_times_are_frames_only_with_evidence(tmp_path):
    file = tmp_path / "a.csv"

    def write_rows(rows):
        return write_file(file, format_log(rows, lambda index: ""))

    np.testing.assert_allclose(read_values(write_rows(FRAMES)), FRAMES, 1e-6)
    for shape in ((12, 16), (48, 64), (256, 192), (30, 64)):
        image = create_frames(1, shape)
        np.testing.assert_allclose(read_values(write_rows(image[0])), image, 1e-6)
    small_frames = create_frames(64, (8, 8))
    for rows in (create_frames(1, (3, 768))[0], small_frames[:5], small_frames):
        with pytest.raises(UserError, match="give --fps"):
            read_values(write_rows(rows))
    np.testing.assert_allclose(read_values(file, fps=10), small_frames, 1e-6)


def test_damaged_log_row_is_named(tmp_path):
    log = format_log(FRAMES)
    for content, cause in ((log[:-100], r"line 5: \d+ cells"), (log[:-6] + "nan", "cell 769")):
        with pytest.raises(UserError, match=cause):
            read_values(write_file(tmp_path / "a.csv", content))


def test_log_may_exceed_the_limit_of_one_image(tmp_path, monkeypatch):
    monkeypatch.setattr("thermojax.imaging.tables.MAX_BYTES", 1000)
    assert len(read_values(write_file(tmp_path / "a.csv", format_log(FRAMES)))) == 5
