"""The commands on sequences of frames, with a fake face model."""

import threading
import weakref
from types import SimpleNamespace
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from tiny import run_command

import thermojax
from thermojax import ReadOptions, Thermal, UserError, parallel
from thermojax.imaging.formats.sequences import open_sequence
from thermojax.imaging.formats.thermal_files import write_thermal
from thermojax.pipelines.inference import faces, recognition
from thermojax.runtime import frames
from thermojax.screening.streams import cameras
from thermojax.storage import resolve_path

KINDS = ("pages.tiff", "stack.npy", "log.csv", "video.mkv", "frames")


def create_celsius(frame_count=5):
    """Frame n is 20 + n °C, except for a pixel of 50 °C in row 2 and column n."""
    celsius = np.empty((frame_count, 24, 32), np.float32)
    for index, frame in enumerate(celsius):
        frame[:] = 20 + index % 20
        frame[2, index % 32] = 50
    return celsius


def write_video(path, images):
    is_16_bit = images[0].dtype == np.uint16
    parameters = [cv2.VIDEOWRITER_PROP_DEPTH, cv2.CV_16U, cv2.VIDEOWRITER_PROP_IS_COLOR, 0]
    codec = cv2.VideoWriter.fourcc(*"FFV1")
    size = images[0].shape[1::-1]
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, codec, 10, size, parameters * is_16_bit)
    for image in images:
        writer.write(image)
    writer.release()
    return path


def write_visible_video(path, frame_count=5):
    """Frame n has a red pixel in row 2 and column n."""
    is_marked = create_celsius(frame_count)[..., None] == 50
    return write_video(path, np.where(is_marked, (0, 0, 255), 0).astype(np.uint8))


def write_sequence(path, celsius, times=None):
    """Returns the flags that read the sequence as °C at 10 frames per second."""
    if path.suffix == ".mkv":
        write_video(path, np.rint((celsius + 273.15) * 100).astype(np.uint16))
        return ["--scale=0.01"]
    if path.suffix == ".csv":
        times = np.arange(len(celsius)) / 10 if times is None else times
        rows = np.c_[1.7e9 + np.asarray(times), celsius.reshape(len(celsius), -1)]
        np.savetxt(path, rows, "%.2f", ",")
        return []
    if path.suffix == ".npy":
        np.save(path, celsius)
    elif path.suffix == ".tiff":
        tifffile.imwrite(path, celsius, photometric="minisblack")
    else:
        path.mkdir(parents=True)
        for index, frame in enumerate(celsius):
            tifffile.imwrite(path / f"{index + 8}.tiff", frame)
    return ["--fps=10"]


def locate_maximum(image):
    """Returns the column and row of the warmest or reddest pixel."""
    values = image.values if isinstance(image, Thermal) else image[..., 0]
    row, column = np.unravel_index(values.argmax(), values.shape)
    return [int(column), int(row)]


def detect_maximum(image, origin):
    x, y = locate_maximum(image)
    return [{"box": [x, y, x + 4, y + 4], "score": 1.0}]


def embed_position(image, image_faces, origin):
    embedding = np.eye(32, dtype=np.float32)[locate_maximum(image)[0]]
    return [face | {"embedding": embedding} for face in image_faces]


@pytest.fixture
def model(monkeypatch):
    """Replaces every RUN with a model that detects the maximum and embeds its column."""
    fake = SimpleNamespace(
        view="thermal",
        simulated=False,
        digest="fake",
        detect=detect_maximum,
        classify=lambda image, _, origin: [{"attribute": str(locate_maximum(image)[0])}],
        embed=embed_position,
    )
    for module in (faces, recognition):
        monkeypatch.setattr(module, "load_face_model", lambda run, task: fake)
    monkeypatch.setattr(recognition, "find_superseded_model", lambda run, digest: None)
    return fake


def list_corners(results):
    return [result["faces"][0]["box"][:2] if "faces" in result else None for result in results]


@pytest.mark.parametrize("name", KINDS)
def test_read_selects_a_frame_and_counts_frames(tmp_path, name):
    flags = write_sequence(tmp_path / name, create_celsius())
    (summary,) = run_command("read", tmp_path / name, "--frame=3", "--rotate=90", *flags).results
    assert (summary["shape"], summary["frame_count"]) == ([32, 24], 5)
    assert summary["median"] == pytest.approx(23, abs=1e-3)
    assert summary["time"] % 100 == pytest.approx(0.3)
    assert "frames 0 to 4" in run_command("read", tmp_path / name, "--frame=5", *flags).log


def test_read_describes_an_image_as_one_frame_without_a_time(tmp_path):
    np.save(tmp_path / "a.npy", create_celsius()[0])
    summary = thermojax.describe_thermal(tmp_path / "a.npy")
    assert (summary["frame_count"], summary["time"]) == (1, None) and "note" not in summary


@pytest.mark.parametrize("name", KINDS[:-1])
def test_detect_and_classify_print_each_frame_in_order(model, tmp_path, name):
    flags = write_sequence(tmp_path / name, create_celsius(12))
    results = run_command("detect", "RUN", tmp_path / name, "--rotate=90", *flags).results
    assert [result["frame"] for result in results] == list(range(12))
    assert [result["time"] % 100 for result in results] == pytest.approx(
        np.arange(12) / 10, abs=1e-5
    )
    assert list_corners(results) == [[21, index] for index in range(12)]
    results = run_command("classify", "RUN", tmp_path / name, *flags).results
    assert [int(result["faces"][0]["attribute"]) for result in results] == list(range(12))


def test_detect_continues_after_damaged_frames_and_files(model, tmp_path):
    celsius = create_celsius()
    celsius[[0, 2], 0, 0] = np.nan
    np.save(tmp_path / "a.npy", celsius)
    (tmp_path / "b.cptv").write_bytes(b"damaged" * 9)
    tifffile.imwrite(
        tmp_path / "c.tiff", create_celsius(), photometric="minisblack", compression="zlib"
    )
    with tifffile.TiffFile(tmp_path / "c.tiff") as tiff:
        offset = tiff.pages[1].dataoffsets[0]
    with open(tmp_path / "c.tiff", "r+b") as file:
        file.seek(offset)
        file.write(bytes(8))
    outcome = run_command("detect", "RUN", tmp_path)
    assert [result.get("frame") for result in outcome.results] == [*range(5), None, *range(5)]
    assert list_corners(outcome.results) == [
        *(None, [1, 2], None, [3, 2], [4, 2]),
        None,
        *([0, 2], None, [2, 2], [3, 2], [4, 2]),
    ]
    assert not any("time" in result for result in outcome.results)
    assert outcome.code == 1 and "4 files or frames were not searched" in outcome.log


def test_truncated_stream_is_reported_once():
    def iterate_frames(start):
        yield from range(start, 3)
        raise UserError("cut short")

    results = frames.iterate_catching_errors(iterate_frames, lambda: len(list(iterate_frames(0))))
    assert list(map(str, results)) == ["0", "1", "2", "cut short"]


def test_error_summary_is_bounded(model, tmp_path):
    np.save(tmp_path / "a.npy", create_celsius(60) * np.nan)
    outcome = run_command("detect", "RUN", tmp_path / "a.npy")
    assert len(outcome.results) == 60 and outcome.log.count("NaN") == 50
    assert "and 10 more" in outcome.log


def test_annotated_images_have_distinct_names_and_are_not_inputs(model, tmp_path):
    write_sequence(tmp_path / "a.npy", create_celsius(2))
    for name in ("a.tiff", "a.npy.000001.tiff"):
        tifffile.imwrite(tmp_path / name, create_celsius()[4])
    write_sequence(tmp_path / "b.tiff", create_celsius(2))
    results = list(thermojax.detect("RUN", [tmp_path], out=tmp_path))
    assert [resolve_path(result["output"]).name for result in results] == [
        *("a.npy.faces.000000.png", "a.npy.faces.000001.png"),
        *("a.npy.000001.faces.png", "a.faces.png"),
        *("b.faces.000000.png", "b.faces.000001.png"),
    ]
    for result, corner in zip(results, list_corners(results), strict=True):
        is_outline = (thermojax.read_picture(result["output"]) == (60, 255, 90)).all(-1)
        assert np.argwhere(is_outline)[0, ::-1].tolist() == corner
    assert list(thermojax.detect("RUN", [tmp_path], out=tmp_path)) == results


def test_frames_are_processed_in_parallel_with_bounded_read_ahead(model, tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "count_cores", lambda: 2)
    write_sequence(tmp_path / "a.npy", create_celsius(101))
    barrier = threading.Barrier(2, timeout=30)
    references = []

    def detect_concurrently(image, origin):
        references.append(weakref.ref(image.values))
        if origin.startswith(("frame 1 ", "frame 2 ")):
            barrier.wait()
        return []

    model.detect = detect_concurrently
    for result in thermojax.detect("RUN", [tmp_path / "a.npy"]):
        assert len(references) <= result["frame"] + 5
        assert sum(reference() is not None for reference in references) <= 5
    assert len(references) == 101


def test_visible_model_takes_videos_and_rotates(model, tmp_path):
    model.view = "visible"
    content = write_visible_video(tmp_path / "a.avi", 40).read_bytes()
    (tmp_path / "a.avi").write_bytes(content[: len(content) * 7 // 8 - 400])
    write_visible_video(tmp_path / "b.mkv", 3)
    (tmp_path / "c.mp4").write_bytes(b"damaged" * 9)
    Image.fromarray((create_celsius()[4] * 5).astype(np.uint8)).save(tmp_path / "d.png")
    *truncated, b0, b1, b2, damaged, image = run_command(
        "detect", "RUN", tmp_path, "--rotate=270"
    ).results
    assert "faces" in truncated[-2] and "cut short" in truncated[-1]["error"]
    assert list_corners([b0, b1, b2, image]) == [[2, 31], [2, 30], [2, 29], [2, 27]]
    assert (b2["frame"], b2["time"], image["frame"]) == (2, 0.2, 0) and "time" not in image
    assert damaged.keys() == {"file", "error"}


def test_enroll_and_identify_use_each_frame(model, tmp_path, monkeypatch):
    paths = []
    for index, subject in enumerate(["ann", "bob"]):
        (tmp_path / "people" / subject).mkdir(parents=True)
        celsius = create_celsius(6)[3 * index : 3 * index + 3]
        celsius[1, 0, 0] = np.nan
        paths.append(tmp_path / "people" / subject / "a.npy")
        np.save(paths[-1], celsius)
    iterate_input_frames = Mock(wraps=frames.iterate_input_frames)
    monkeypatch.setattr(frames, "iterate_input_frames", iterate_input_frames)

    summary = thermojax.enroll("RUN", tmp_path / "people", tmp_path / "gallery.db")
    assert summary["images"] == 4 and [error["frame"] for error in summary["errors"]] == [1, 1]
    assert iterate_input_frames.call_count == 2
    results = thermojax.identify("RUN", paths, tmp_path / "gallery.db", options=ReadOptions(fps=2))
    assert [(r["frame"], r["time"], r["nearest"]) for r in results if r["frame"] != 1] == [
        *((0, 0, "ann"), (2, 1, "ann"), (0, 0, "bob"), (2, 1, "bob"))
    ]


@pytest.mark.parametrize("name", KINDS)
def test_record_takes_each_kind_of_sequence_and_rotates_both_views(tmp_path, name):
    flags = write_sequence(tmp_path / name, create_celsius())
    visible = write_visible_video(tmp_path / "visible.mkv")
    flags += ["--camera=cam", "--rotate=90", f"--visible={visible}", f"--out={tmp_path}/out"]
    assert run_command("record", tmp_path / name, *flags).results[0]["frames"] == 5
    pairs = list(thermojax.open_stream(tmp_path / "out").pairs)
    assert [pair.time for pair in pairs] == [0, 0.1, 0.2, 0.3, 0.4]
    expected = np.rot90(create_celsius(), -1, (1, 2))
    np.testing.assert_allclose([pair.thermal.values for pair in pairs], expected, atol=1e-3)
    assert [locate_maximum(pair.visible) for pair in pairs] == [[21, row] for row in range(5)]


def test_recording_takes_rotate_and_fps(tmp_path):
    write_sequence(tmp_path / "Thermal", create_celsius())
    (tmp_path / "visible").mkdir()
    Image.new("RGB", (6, 4)).save(tmp_path / "visible/10.png")
    with pytest.raises(UserError, match="--fps"):
        thermojax.open_stream(tmp_path, camera="cam")
    pairs = list(thermojax.open_stream(tmp_path, None, "cam", ReadOptions(fps=4, rotate=90)).pairs)
    assert [(pair.time, locate_maximum(pair.thermal)) for pair in pairs] == [
        (index / 4, [21, index]) for index in range(5)
    ]
    assert [np.shape(pair.visible) for pair in pairs] == [(), (), (6, 4, 3), (), ()]


def test_record_rejects_untimed_and_unmeasured_frames(tmp_path):
    celsius = create_celsius()
    np.save(tmp_path / "untimed.npy", celsius)
    write_sequence(tmp_path / "coarse.csv", celsius, times=[0, 1, 1, 1, 1])
    np.save(tmp_path / "counts.npy", (celsius * 100).astype(np.uint16))
    write_video(tmp_path / "display.mkv", np.full((5, 24, 32, 3), 90, np.uint8))
    write_thermal(resolve_path(tmp_path / "generated/0"), Thermal(celsius[0], "celsius", True))
    for name, flags, expected in (
        ("untimed.npy", [], "no timestamps. Give its frame rate with --fps"),
        ("coarse.csv", [], "do not increase"),
        ("counts.npy", ["--fps=9"], "--scale"),
        ("display.mkv", [], "not °C"),
        ("generated", ["--fps=9"], "generated by a model"),
    ):
        outcome = run_command(
            "record", tmp_path / name, "--camera=c", f"--out={tmp_path}/out", *flags
        )
        assert outcome.code == 2 and expected in outcome.log and not (tmp_path / "out").exists()


def test_stream_skips_a_damaged_frame_but_reports_a_damaged_end(tmp_path, caplog):
    celsius = create_celsius(12)
    celsius[[2, 11], 0, 0] = np.nan
    np.save(tmp_path / "a.npy", celsius)
    stream = thermojax.open_stream(tmp_path / "a.npy", None, "cam", ReadOptions(fps=1))
    times = []
    with pytest.raises(UserError, match="Frame 11"):
        times.extend(pair.time for pair in stream.pairs)
    assert times == [0, 1, *range(3, 11)] and "Skipping a frame: Frame 2" in caplog.text


def test_record_counts_only_the_frames_that_it_keeps(tmp_path):
    write_sequence(tmp_path / "a.csv", create_celsius(), times=[0, 0.1, 0.1, 0.3, 0.4])
    summary = thermojax.record(
        thermojax.open_stream(tmp_path / "a.csv", camera="c"), tmp_path / "out"
    )
    assert summary["frames"] == len(list(tmp_path.glob("out/thermal/*"))) == 4


def test_live_cameras_are_rotated_and_receive_the_frame_rate(monkeypatch):
    counts = np.rint((create_celsius()[3] + 273.15) * 100).astype(np.uint16)
    bgr_frame = np.zeros((24, 32, 3), np.uint8)
    bgr_frame[2, 3, 2] = 255
    properties = {}

    def open_fake_capture(source, backend, parameters):
        return SimpleNamespace(
            isOpened=lambda: True,
            read=lambda: (threading.Event().wait(0.005), counts if parameters else bgr_frame),
            set=properties.__setitem__,
            release=lambda: None,
        )

    monkeypatch.setattr(cv2, "VideoCapture", open_fake_capture)
    options = ReadOptions(scale=0.01, rotate=90, fps=9)
    pairs = cameras.open_stream("/dev/null", "/dev/zero", "cam", options).pairs
    pair = next(pair for pair in pairs if pair.visible is not None)
    pairs.close()
    assert locate_maximum(pair.thermal) == locate_maximum(pair.visible) == [21, 3]
    assert properties == {cv2.CAP_PROP_FPS: 9}


@pytest.mark.realdata
@pytest.mark.parametrize(
    ("name", "apparent"),
    [
        ("fluke/camera/IR_00001.IS2", {"emissivity": 1}),
        ("cameras/flir_e60_room.jpg", {"emissivity": 1, "distance_m": 0}),
        ("cameras/infiray_c201.irg", {}),
    ],
)
def test_streams_have_apparent_temperatures_and_no_embedded_photograph(real, name, apparent):
    camera = open_sequence(real / name).camera or "cam"
    (pair,) = thermojax.open_stream(real / name, None, camera, ReadOptions(fps=9)).pairs
    expected = thermojax.read_thermal(real / name, ReadOptions(**apparent))
    np.testing.assert_allclose(pair.thermal.values, expected.values, atol=1e-3)
    assert pair.visible is None


@pytest.mark.realdata
def test_read_prints_the_range_and_note_of_camera_files(real):
    uni_t = thermojax.describe_thermal(real / "cameras/unit_uti260b.bmp")
    assert uni_t["range_celsius"] == pytest.approx([16.9, 83.0])
    assert "DJI" in thermojax.describe_thermal(real / "cameras/dji_m2ea_iron.jpg")["note"]
