"""The stored keys of calibrations and of training progress."""

import copy
import json

import pytest

from thermojax.errors import UserError
from thermojax.screening.calibration import load_calibration
from thermojax.training.checkpoints import Progress, parse_progress, serialize_progress

CALIBRATION = {
    "format_version": 1,
    "camera": "door",
    "thermal_shape": [120, 160],
    "visible_shape": [480, 640],
    "route": "direct",
    "simulated": False,
    "room": {
        "air_celsius": 22,
        "humidity_percent": 50,
        "blackbody": {"box": [1, 2, 9, 10], "celsius": 35, "distance_m": 1.5, "emissivity": 0.95},
    },
    "rig": {
        "focal_px": 200.0,
        "centre_px": 80.0,
        "box_px_m": 40.0,
        "spread_px_m": 11.0,
        "stereo": {"scale": [0.25, 0], "shift": [1, 2], "baseline": [8, 0], "weights": [[3, 4]]},
    },
    "fade": 0.1,
    "range_m": [0.5, 2.0],
    "readings": {
        "offset_celsius": 1.5,
        "threshold_celsius": 36.0,
        "usual_celsius": 35.2,
        "simulated": True,
    },
    "baseline": {"error_kelvin": 0.3, "background_celsius": 21.0},
}


def load_stored(stored, directory):
    (directory / "rig.json").write_text(json.dumps(stored))
    return load_calibration(directory / "rig.json")


def test_calibration_round_trip_preserves_every_key(tmp_path):
    calibration = load_stored(CALIBRATION, tmp_path)
    assert (calibration.rig.center_px, calibration.falloff_kelvin_per_m2) == (80, 0.1)
    calibration.save(tmp_path / "copy.json")
    assert json.loads((tmp_path / "copy.json").read_text()) == CALIBRATION


def test_calibration_defaults_optional_keys(tmp_path):
    stored = copy.deepcopy(CALIBRATION)
    del stored["baseline"]
    del stored["rig"]["stereo"]["weights"]
    del stored["room"]["blackbody"]["emissivity"]
    calibration = load_stored(stored, tmp_path)
    assert calibration.baseline is None and calibration.rig.stereo.weights is None
    assert calibration.room.blackbody.emissivity == 0.97


def test_calibration_rejects_a_misspelled_optional_key(tmp_path):
    stored = copy.deepcopy(CALIBRATION)
    stored["room"]["blackbody"]["emisivity"] = stored["room"]["blackbody"].pop("emissivity")
    with pytest.raises(UserError, match="'emisivity' is unknown"):
        load_stored(stored, tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rig": {}}, "'focal_px' is missing"),
        ({"fade": -1}, "fade is -1"),
        ({"room": []}, "is damaged"),
        ({"thermal_shape": [120]}, "is damaged"),
    ],
)
def test_malformed_calibration_raises_user_error(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        load_stored(CALIBRATION | changes, tmp_path)


def test_progress_round_trip_preserves_every_key():
    stored = {"step": 8, "seconds": 2.5, "waited": 0.5, "best_step": 4, "best_score": 0.75}
    assert parse_progress(stored) == Progress(8, 2.5, 0.5, 4, 0.75)
    assert serialize_progress(parse_progress(stored)) == stored
