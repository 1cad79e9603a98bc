"""Screening simulated people, with the small networks of conftest.py."""

import dataclasses
import itertools
import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from oracle import create_calibration, install_oracle
from tiny import run_command, run_command_without_jax

import thermojax
from thermojax.evaluation.screening import score_events
from thermojax.imaging import geometry
from thermojax.imaging.thermal import Thermal
from thermojax.screening import association, wire
from thermojax.screening.calibration import load_calibration
from thermojax.screening.canthi import read_canthi
from thermojax.screening.fitting.rig import CalibrationRecording, fit_rig
from thermojax.screening.sensor import Sensor
from thermojax.screening.stereo import FaceObservation, Rig, Stereo, measure_spread_px
from thermojax.screening.streams.cameras import Live
from thermojax.screening.streams.pairs import Pair, Stream
from thermojax.simulation import walks
from thermojax.simulation.rig import Lens, PhantomRig

RIG = PhantomRig(paired=False)
HAZARD_SETS = [(), ("cup", "glasses", "drift", "jump"), ("stall", "crossing")]


def screen_walk(models, calibration, walk):
    events = list(thermojax.screen(RIG.film_walk(walk), models, calibration))
    return events, score_events(events, walk, RIG, load_calibration(calibration))


@pytest.mark.parametrize("hazards", HAZARD_SETS)
def test_each_person_gets_an_accurate_event(exported_faces, calibration, hazards):
    events, scores = screen_walk(exported_faces, calibration, walks.create_walk(10, 3, 60, hazards))
    assert scores["no_event"] == 0
    assert scores["unobstructed"] >= 5 and scores["unobstructed_with_reading"][0] >= 0.9
    assert scores["agreement_with_oracle"][0] == 1
    assert scores["skin_error_kelvin"]["largest"] < 0.2 and scores["distance_error"]["mean"] < 0.06
    assert ("glasses" in scores["reasons"]) == ("glasses" in hazards)
    assert all((e["skin_celsius"] is None) == bool(e["reason"]) and e["simulated"] for e in events)


@pytest.mark.parametrize("hazards", HAZARD_SETS)
def test_people_who_are_detected_in_every_frame_get_one_event(monkeypatch, tmp_path, hazards):
    """The small networks' missed detections, which are gaps, vary with the number of threads."""
    install_oracle(monkeypatch)
    create_calibration().save(tmp_path / "rig.json")
    _, scores = screen_walk("", tmp_path / "rig.json", walks.create_walk(10, 3, 60, hazards))
    assert scores["no_event"] == 0 and scores["one_event"][0] >= (0.9 if hazards else 1)


def test_one_kelvin_of_warming_raises_the_reading_by_one_kelvin(exported_faces, calibration):
    (cool,), (warm,) = (
        screen_walk(exported_faces, calibration, walks.create_walk(1, 4, rise=k))[0] for k in (0, 1)
    )
    assert warm["skin_celsius"] - cool["skin_celsius"] == pytest.approx(1, abs=0.05)
    offset = load_calibration(calibration).readings.offset_celsius
    assert warm["core_celsius"] - warm["skin_celsius"] == pytest.approx(offset, abs=0.011)


def test_without_a_blackbody_results_are_relative(exported_faces, calibration, tmp_path):
    original = load_calibration(calibration)
    walk = walks.create_walk(12, 5, 50)
    dataclasses.replace(original, room=dataclasses.replace(original.room, blackbody=None)).save(
        tmp_path / "c"
    )
    events, _ = screen_walk(exported_faces, tmp_path / "c", walk)
    results = [event["reason"] for event in events if event["distance_m"]]
    assert results[:5] == ["reference_missing"] * 5 and results[-3:] == [None] * 3
    assert not any(event["skin_celsius"] or event["core_celsius"] for event in events)
    assert any(event["relative_kelvin"] is not None for event in events)


def observe_standing_face(distance_m=1.5, rig=RIG, **changes):
    walk = walks.create_standing_walk(distance_m, 0, seed=2, seconds=0.1)
    walker = dataclasses.replace(walk.walkers[0], **changes)
    ((_, thermal, _),) = rig.film_walk(walk._replace(walkers=[walker])).pairs
    points = geometry.transform_points(
        rig.thermal.compute_projection(walker.get_position(0)), walker.annotation_m[1]
    )
    return thermal.values, FaceObservation(points, np.ones(68), None)


def test_read_canthi_reports_each_fault():
    celsius, observation = observe_standing_face()
    assert read_canthi(celsius, observation).apparent_celsius == pytest.approx(
        35.6 + 0.8 - 0.33, abs=0.1
    )
    x, y = observation.thermal[39].astype(int)
    with_warm_object = celsius.copy()
    with_warm_object[y - 3 : y + 3, x - 3 : x + 3] = 38
    cases = {
        "glasses": observe_standing_face(glasses=True),
        "turned_away": observe_standing_face(yaw=45),
        "too_few_pixels": observe_standing_face(rig=PhantomRig(160, paired=False)),
        "blurred": observe_standing_face(rig=PhantomRig(paired=False, blur_px=5)),
        "obstructed": (celsius, observation._replace(confidence=np.zeros(68))),
        "implausible": (with_warm_object, observation),
    }
    assert [read_canthi(*case).fault for case in cases.values()] == list(cases)


def test_blackbody_is_accepted_only_while_the_scene_agrees():
    celsius, _ = observe_standing_face()
    no_boxes = np.zeros((0, 4))
    x0, y0, x1, y1 = map(int, RIG.room.blackbody.box)

    def compute_final_health(drift, cooling):
        sensor = Sensor(RIG.room)
        for second in range(20):
            frame = celsius + drift * second
            frame[y0:y1, x0:x1] -= cooling * second
            health = sensor.update(second, frame, no_boxes)
        return health

    assert compute_final_health(0.1, 0) == (pytest.approx(0.8 + 1.9, abs=0.05), "")
    assert (
        compute_final_health(0, 0.05).fault == "reference_missing"
        and compute_final_health(0.5, 0).fault == "sensor_jump"
    )


def test_stereo_distance_is_independent_of_face_size():
    thermal = Lens((512, 640), 1000)
    visible = Lens((1080, 1920), 1650, (0.09, -0.01), 0, 0.7)
    face = np.random.default_rng(0).normal(0, 0.04, (68, 2))

    def observe_face(distance_m, offset_m, scale=1):
        position_m = np.array([offset_m, 0, distance_m])
        first, second = (
            geometry.transform_points(lens.compute_projection(position_m), scale * face)
            for lens in (thermal, visible)
        )
        return FaceObservation(first, np.ones(68), second)

    positions = np.array([(1, 0), (1.5, 0.2), (2, -0.3), (2.5, 0.1)])
    observations = [observe_face(*position) for position in positions]
    stereo = Stereo.fit(observations, positions[:, 0])
    rig = Rig(
        1000,
        320 + 1000 * face[:, 0].mean() / 1.8,
        180,
        measure_spread_px(observations[0].thermal),
        stereo,
    )
    assert rig.estimate_position(observe_face(1.8, 0.4, 1.15)) == pytest.approx(
        (1.8, 0.4), abs=0.005
    )
    assert rig.estimate_position(observe_face(1.8, 0.4, 1.15)._replace(visible=None))[
        0
    ] == pytest.approx(1.8 / 1.15)
    regression_rig = dataclasses.replace(rig, stereo=stereo.fit_regression(observations, positions))
    assert regression_rig.estimate_position(observations[1]) == pytest.approx((1.5, 0.2), abs=0.25)


def test_unmeasurable_frames_and_invalid_calibrations_are_rejected(
    exported_faces, calibration, tmp_path
):
    screener = thermojax.Screener(exported_faces, calibration, RIG.camera)
    celsius = observe_standing_face()[0]
    for reason, frame in {
        "display intensity": Thermal(celsius, "display", simulated=True),
        "raw counts": Thermal(celsius, "counts", simulated=True),
        "generated": Thermal(celsius, "celsius", generated=True, simulated=True),
        "saw only simulated": Thermal(celsius, "celsius"),
        "was calibrated": Thermal(celsius[:100], "celsius", simulated=True),
        "NaN": Thermal(celsius * np.nan, "celsius", simulated=True),
    }.items():
        with pytest.raises(thermojax.UserError, match=reason):
            screener(0, frame)
    dataclasses.replace(screener.calibration, readings=None).save(tmp_path / "bare")
    for reason, arguments in {
        "is for the camera": (calibration, "another"),
        "there is no default": (tmp_path / "bare", RIG.camera),
        "no calibration": (tmp_path / "none", RIG.camera),
    }.items():
        with pytest.raises(thermojax.UserError, match=reason):
            thermojax.Screener(exported_faces, *arguments)


class GrayscaleAdapter:
    """Adapts a thermal network to the visible images that `convert_to_gray_rgb` returns."""

    view = "visible"
    simulated = True
    points = 68

    def __init__(self, model):
        self.model = model
        self.tasks = model.tasks

    def detect(self, image, **options):
        return self.model.detect(Thermal(image[..., 0] / 10 + 15, "celsius"), **options)

    def locate(self, image, faces):
        return self.model.locate(Thermal(image[..., 0] / 10 + 15, "celsius"), faces)


def convert_to_gray_rgb(thermal, shift_px=0):
    gray = np.roll((thermal.values - 15) * 10, shift_px, 1).clip(0, 255).astype(np.uint8)
    return np.dstack([gray] * 3)


@pytest.mark.parametrize("route", ["direct", "csgan"])
def test_stereo_rig_calibrates_and_reports_a_missing_camera(
    exported_faces, calibration, tmp_path, monkeypatch, route
):
    def load_model(path, threads, load_original=association.load_exported_face_model):
        if path.stem == "csgan":
            metadata = {"tasks": ["visualise"], "view": "thermal", "simulated": True}
            return SimpleNamespace(
                generate_visible=lambda x, box: (convert_to_gray_rgb(x), np.eye(3)), **metadata
            )
        model = load_original(exported_faces / path.name.replace("visible", "thermal"), threads)
        return GrayscaleAdapter(model) if "visible" in path.name else model

    def render_pairs(distance_m):
        pairs = RIG.film_walk(walks.create_standing_walk(distance_m, 0, 0, seconds=2)).pairs
        return [Pair(t, x, convert_to_gray_rgb(x, round(120 / distance_m))) for t, x, _ in pairs]

    monkeypatch.setattr(association, "load_exported_face_model", load_model)
    for role in association.ROLES:
        (tmp_path / f"{role}.onnx").touch()
    recordings = [
        CalibrationRecording("", Stream(RIG.camera, render_pairs(d)[:4]), d, 0) for d in (1, 1.5, 2)
    ]
    fitted, metrics = fit_rig(recordings, tmp_path, RIG.room, route)
    assert metrics["held_out_distance_error"] < 0.05
    dataclasses.replace(fitted, readings=load_calibration(calibration).readings).save(
        tmp_path / "c"
    )
    screener = thermojax.Screener(tmp_path, tmp_path / "c", RIG.camera)
    pairs = render_pairs(1.2)
    (event,) = screener.screen(pairs)
    assert event["distance_m"] == pytest.approx(1.2, abs=0.05) and event["skin_celsius"]

    events = [event for time, thermal, _ in pairs for event in screener(time, thermal)]
    requires_visible = route == "csgan"
    assert (screener.fault, len(events)) == (
        ("visible_camera_missing", 0) if requires_visible else ("", 1)
    )


def test_record_calibrate_and_screen_without_jax(exported_faces, tmp_path):
    positions = {"a": (1.1, 0), "b": (1.6, 0.2), "c": (2.1, -0.3)}
    walk = walks.create_walk(1, 4)
    for name, position in positions.items():
        assert (
            thermojax.record(
                RIG.film_walk(walks.create_standing_walk(*position, 0)), tmp_path / name, 0.5
            )["frames"]
            == 4
        )
    thermojax.record(RIG.film_walk(walk), tmp_path / "clip")
    core, skin = walks.draw_temperatures(np.arange(100) % 4 == 0, np.random.default_rng(0))
    np.savetxt(
        tmp_path / "study.csv", np.c_[skin, core], "%.2f", ",", header="skin,oral", comments=""
    )
    rig = tmp_path / "rig.json"
    models = f"--models={exported_faces}"
    box = ",".join(map(str, RIG.room.blackbody.box))
    recordings = [
        f"{tmp_path / name}={distance},{offset}" for name, (distance, offset) in positions.items()
    ]
    blackbody = f"--blackbody={box}", "--blackbody_celsius=35", "--blackbody_m=2"
    (fit,) = run_command_without_jax(
        "calibrate", "rig", *recordings, models, f"--out={rig}", *blackbody
    )
    assert (
        fit["held_out_distance_error"] < 0.15 and fit["range_m"][0] < 1.1 < 2.1 < fit["range_m"][1]
    )
    swapped = [recordings[0], recordings[1].replace("=1.6", "=4.6"), recordings[2]]
    assert "do not fit" in run_command("calibrate", "rig", *swapped, models, f"--out={rig}").log
    columns = "--skin=skin", "--oral=oral", f"--calibration={rig}"
    assert run_command("calibrate", "readings", tmp_path / "study.csv", *columns).code == 0

    flags = models, f"--calibration={rig}"
    (event,) = run_command_without_jax(
        "screen", tmp_path / "clip", *flags, f"--video={tmp_path}/a.mp4"
    )
    assert event["skin_celsius"] == pytest.approx(walk.walkers[0].skin_celsius, abs=0.3)
    assert cv2.VideoCapture(str(tmp_path / "a.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) > 30
    assert json.loads(rig.read_text())["format_version"] == 1


def write_video(path, frames, rate, is_16_bit):
    options = []
    if is_16_bit:
        options = [cv2.VIDEOWRITER_PROP_DEPTH, cv2.CV_16U, cv2.VIDEOWRITER_PROP_IS_COLOR, 0]
    size = frames[0].shape[1::-1]
    codec = cv2.VideoWriter.fourcc(*"FFV1")
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, codec, rate, size, options)
    for frame in frames:
        writer.write(frame)
    writer.release()
    return path


def test_videos_are_paired_by_timestamp_and_require_a_scale(tmp_path):
    counts = [np.full((24, 32), 30815 + 100 * n, np.uint16) for n in range(4)]
    thermal = write_video(tmp_path / "t.mkv", counts, 10, True)
    visible = write_video(
        tmp_path / "v.mkv", [np.full((24, 32, 3), (n, 0, 9), np.uint8) for n in range(7)], 30, False
    )
    pairs = list(
        thermojax.open_stream(thermal, visible, "cam", thermojax.ReadOptions(scale=0.01)).pairs
    )
    assert [pair.thermal.values.mean() for pair in pairs] == pytest.approx([35, 36, 37, 38])
    assert [p.visible is not None and p.visible[0, 0].tolist() for p in pairs] == [
        [9, 0, 0],
        [9, 0, 3],
        [9, 0, 6],
        False,
    ]
    assert "--scale" in run_command("record", thermal, "--camera=cam", f"--out={tmp_path}/a").log
    assert "--camera" in run_command("record", thermal, "--scale=0.01", f"--out={tmp_path}/a").log
    assert run_command("record", visible, "--camera=cam", f"--out={tmp_path}/a").code == 2
    assert not (tmp_path / "a").exists()

    camera = Live(lambda: cv2.VideoCapture(str(visible)))  # It ends like a failed connection.
    first = camera.list_recent_frames(wait=5)
    assert (
        first
        and camera.list_recent_frames(first[-1][0] + 0.5, wait=5)
        and len(camera.list_recent_frames()) <= 8
    )
    camera.close()


@pytest.mark.realdata
def test_seq_file_provides_camera_name_and_timestamps(real):
    stream = thermojax.open_stream(real / "radiometric" / "SampleSEQ.seq")
    first, second = itertools.islice(stream.pairs, 2)
    assert stream.camera.startswith("FLIR") and first.time == 0 < second.time < 5
    assert np.median(first.thermal.values) == pytest.approx(22.4, abs=0.3)


def test_slow_link_drops_frames():
    frame = Thermal(np.full((100, 125), 30, np.float32), "celsius")  # 0.2 Mbit.
    stream = Stream("cam", [Pair(n / 10, frame) for n in range(100)])
    counts = [len(list(wire.simulate_link(stream.pairs, *link))) for link in ((10, 100), (300, 1))]
    assert counts == [100, pytest.approx(21, abs=1)]
