"""A fever is never displayed or logged as normal, whatever the people and the equipment do."""

import collections
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import create_calibration, create_person, install_oracle
from screening_safety import RIG, draw_scene, screen_scene
from tiny import run_command

import thermojax
from thermojax.imaging.thermal import Thermal
from thermojax.screening import wire
from thermojax.screening.streams.pairs import Pair
from thermojax.simulation import walks

X0, Y0, X1, Y1 = np.rint(RIG.room.blackbody.box).astype(int)


@pytest.fixture
def create_screener(monkeypatch, tmp_path):
    install_oracle(monkeypatch)

    def create_calibrated_screener(has_blackbody=True):
        create_calibration(has_blackbody).save(tmp_path / "rig.json")
        return thermojax.Screener("", tmp_path / "rig.json", RIG.camera)

    return create_calibrated_screener


def film_people(*people):
    return list(RIG.film_walk(walks.Walk(people, people[-1].end)).pairs)


def list_decisions(events):
    return [event["reason"] or event["decision"] for event in events]


def test_random_scenes_show_no_fever_as_normal_and_miss_nobody(create_screener):
    totals = collections.Counter()
    for seed in range(8):
        screener = create_screener()
        scene = draw_scene(seed, screener.calibration.readings.threshold_celsius, people=6)
        totals += screen_scene(screener, scene)
    assert totals["febrile_displayed_normal"] == totals["febrile_logged_normal"] == 0
    assert totals["visible_with_event"] == totals["visible_for_a_second"] > 30
    assert totals["febrile_logged_elevated"] > 0.6 * totals["febrile"]


@pytest.mark.parametrize(
    ("gap_seconds", "skin_celsius", "has_glasses", "expected"),
    [
        (0, 38, False, "elevated"),
        (0.3, 38, False, "elevated"),
        (1.8, 38, False, "elevated"),
        (0, 38, True, "glasses"),
        (0.5, 35.5, False, "normal"),
    ],
)
def test_next_person_gets_their_own_decision(
    create_screener, gap_seconds, skin_celsius, has_glasses, expected
):
    start = 1 + gap_seconds
    second = create_person(1, skin_celsius, start, start + 1.5, glasses=has_glasses)
    screener = create_screener()
    events = []
    for pair in film_people(create_person(0, 35.5, 0, 1), second):
        events += screener(*pair)
        if pair.time >= start and expected != "normal":
            assert "normal" not in [face["decision"] for face in screener.in_view()]
    events += screener.finish()
    assert list_decisions(events) == ["normal", expected]
    assert events[0]["track"] != events[1]["track"]


def screen_with_blackbody_error(screener, pairs, start, kelvin):
    events = []
    for time, thermal, _ in pairs:
        values = thermal.values.copy()
        values[Y0:Y1, X0:X1] += kelvin
        events += screener(start + time, Thermal(values, "celsius", simulated=True))
    return list_decisions(events + screener.finish())


def test_blackbody_stays_rejected_until_it_agrees_again(create_screener):
    screener = create_screener()
    pairs = film_people(create_person(1, 38, 0, 1))
    visits = [(0, 0), (5, 2.5), (10, 2.5), (2500, 2.5), (0, 2.5), (90_000, 0.6), (90_010, 0)]
    decisions = [screen_with_blackbody_error(screener, pairs, *visit) for visit in visits]
    assert decisions == [["elevated"], *[["reference_missing"]] * 5, ["elevated"]]


def test_blackbody_that_changes_during_a_dropout_or_a_restart_is_rejected(create_screener):
    screener = create_screener()
    pairs = film_people(create_person(1, 38, 0, 1))
    assert screen_with_blackbody_error(screener, pairs, 0, 0) == ["elevated"]
    assert screen_with_blackbody_error(screener, pairs, 2400, 0.6) == ["reference_missing"]
    assert screen_with_blackbody_error(create_screener(), pairs, 0, 2.5) == ["reference_missing"]


@pytest.mark.parametrize(
    ("blackbody_kelvin", "room_kelvin", "camera_kelvin", "is_accepted"),
    [(2.5, 0, 0, False), (0.8, 0, 0, False), (0, 2, 0, True), (0, -2, 0, True), (0, 1, 2, True)],
)
def test_slow_drift_is_attributed_to_its_cause(
    create_screener, blackbody_kelvin, room_kelvin, camera_kelvin, is_accepted
):
    from thermojax.screening.sensor import Sensor

    ((_, thermal, _),) = film_people(create_person(1, 36, 0, 0.1))
    sensor = Sensor(RIG.room)
    initial_error = Sensor(RIG.room).update(0, thermal.values, np.zeros((0, 4))).error
    for fraction in np.linspace(0, 1, 120):
        values = thermal.values + (camera_kelvin + room_kelvin) * fraction
        values[Y0:Y1, X0:X1] += (blackbody_kelvin - room_kelvin) * fraction
        health = sensor.update(3600 * fraction, values, np.zeros((0, 4)))
    assert health.fault == ("" if is_accepted else "reference_missing")
    if is_accepted:
        assert health.error - initial_error == pytest.approx(camera_kelvin, abs=0.03)


@pytest.mark.parametrize(
    ("temperatures", "expected_last"),
    [
        ([35.6] * 5 + [38] * 7, "elevated"),
        ([35.6] * 5 + [36.6] * 7, "elevated"),
        ([38, 38, 35.6, 38, 35.6, 38], "reference_missing"),
        ([36.6, 36.6, 35.6, 36.6, 35.6, 35.6, 36.6], "elevated"),
        ([38] * 7, "reference_missing"),
    ],
)
def test_fevers_never_become_the_reference(create_screener, temperatures, expected_last):
    screener = create_screener(has_blackbody=False)
    clips = {skin: film_people(create_person(0, skin, 0, 0.6)) for skin in set(temperatures)}
    pairs = (
        pair._replace(time=3 * index + pair.time)
        for index, skin in enumerate(temperatures)
        for pair in clips[skin]
    )
    decisions = list_decisions(screener.screen(pairs))
    assert decisions[-1] == expected_last
    for skin, decision in zip(temperatures, decisions, strict=True):
        assert skin < 36 or decision != "normal"


@given(st.lists(st.tuples(st.booleans(), st.floats(0, 2), st.floats(1, 400)), max_size=60))
def test_reference_stays_among_healthy_readings(visits):
    from thermojax.screening.calibration import Readings
    from thermojax.screening.population import PopulationReference

    reference = PopulationReference(Readings(1.3, 36, 35.6, True))
    time = 0
    for is_febrile, excess, interval in [(False, 1, 1)] * 5 + visits:
        time += interval
        reference.expire(time)
        reference.add(time, 36.5 + excess if is_febrile else 35.4 + excess / 5, 0)
        assert reference.celsius is None or reference.celsius <= 35.8 + 1e-9


def test_refitting_a_rig_keeps_its_blackbody_and_room(create_screener, tmp_path):
    recordings = []
    for distance_m, offset_m in ((1.1, 0), (1.7, 0.2), (2.3, -0.3)):
        path = tmp_path / str(distance_m)
        thermojax.record(
            RIG.film_walk(walks.create_standing_walk(distance_m, offset_m, 0, seconds=0.5)), path
        )
        recordings.append(f"{path}={distance_m},{offset_m}")
    create_screener()

    def refit_room(*flags):
        rig = tmp_path / "rig.json"
        assert (
            run_command("calibrate", "rig", *recordings, "--models=m", f"--out={rig}", *flags).code
            == 0
        )
        return json.loads(rig.read_text())["room"]

    room = refit_room("--humidity_percent=30")
    assert room["blackbody"] == vars(RIG.room.blackbody) and room["humidity_percent"] == 30
    assert refit_room() == room
    assert refit_room("--blackbody_m=2.1")["blackbody"] == room["blackbody"] | {"distance_m": 2.1}


def test_frame_that_is_not_screened_displays_no_result(create_screener):
    screener = create_screener()
    pairs = film_people(create_person(0, 35.5, 0, 1))
    for pair in pairs[:5]:
        screener(*pair)
    assert list_decisions(screener.in_view()) == ["normal"]
    screener(pairs[4].time, pairs[5].thermal)
    assert (screener.in_view(), screener.fault) == ([], "clock_stalled")
    screener(*pairs[5])
    assert list_decisions(screener.in_view()) == ["normal"]
    with pytest.raises(thermojax.UserError):
        screener(1, Thermal(pairs[6].thermal.values[:99], "celsius", simulated=True))
    assert (screener.in_view(), screener.fault) == ([], "frame_refused")


@pytest.mark.parametrize("shape", [(120, 160), (256, 320), (512, 640)])
@pytest.mark.parametrize("is_header", [True, False])
def test_telemetry_rows_are_removed(tmp_path, shape, is_header):
    random = np.random.default_rng(0)
    image = random.integers(29_500, 29_600, shape, np.uint16)
    telemetry = random.integers(0, 65536, (2, shape[1]), np.uint16) * (np.arange(shape[1]) < 40)
    frame = np.vstack([telemetry, image] if is_header else [image, telemetry]).astype(np.uint16)
    np.save(tmp_path / "frame.npy", frame)
    thermal = thermojax.read_thermal(tmp_path / "frame.npy", thermojax.ReadOptions(scale=0.01))
    np.testing.assert_allclose(thermal.values, image / 100 - 273.15, atol=1e-4)
    message = wire.decode_message(
        wire.encode_message(Pair(0, Thermal(frame / 100 - 273.15, "celsius")))
    )
    np.testing.assert_allclose(message.thermal.values, thermal.values, atol=1e-3)
    np.save(tmp_path / "frame.npy", np.vstack([image, image[:2]]))
    assert len(thermojax.read_thermal(tmp_path / "frame.npy").values) == shape[0] + 2


def test_outlier_pixels_do_not_set_the_display_range():
    celsius = np.tile(np.linspace(20, 36, 40, dtype=np.float32), (30, 1))
    expected = Thermal(celsius, "celsius").convert_to_display().values
    assert (expected.min(), expected.max()) == (0, 255)
    celsius[3, 5] = -273
    celsius[9, 20:22] = 382
    changed = Thermal(celsius, "celsius").convert_to_display().values != expected
    assert changed.sum() == 3
