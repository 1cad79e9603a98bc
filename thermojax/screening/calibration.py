"""The calibration of one camera's installation, and its JSON file format."""

import dataclasses
from typing import Any

import numpy as np

from thermojax import storage
from thermojax.errors import UserError, validate_ranges
from thermojax.imaging import boxes, planck
from thermojax.imaging.formats.telemetry import TELEMETRY_ROW_COUNTS
from thermojax.screening.stereo import Rig, Stereo

FORMAT_VERSION = 1
SKIN_EMISSIVITY = 0.98
ROUTES = ("direct", "csgan")

# Any long-wave camera's constants work: between 15 and 45 °C only the curve's shape matters.
_PLANCK_CURVE = planck.Planck()


@dataclasses.dataclass(frozen=True)
class Blackbody:
    """A temperature reference in view. `box` is [x0, y0, x1, y1] in thermal frame pixels."""

    box: list[float]
    celsius: float
    distance_m: float
    emissivity: float = 0.97

    def __post_init__(self) -> None:
        validate_ranges(
            vars(self), {"celsius": (28, 45), "distance_m": (0.05, 20), "emissivity": (0.8, 1)}
        )


@dataclasses.dataclass(frozen=True)
class Room:
    air_celsius: float
    humidity_percent: float
    blackbody: Blackbody | None

    def __post_init__(self) -> None:
        validate_ranges(vars(self), {"air_celsius": (0, 32), "humidity_percent": (0, 100)})

    def remove_blackbody_boxes(self, faces: np.ndarray) -> np.ndarray:
        """Removes the [n, 4] boxes that overlap the blackbody, which a detector may misdetect."""
        if self.blackbody is None:
            return faces
        box = np.array(self.blackbody.box)
        return faces[
            boxes.compute_areas(boxes.compute_intersection(faces, box))
            < 0.25 * boxes.compute_areas(faces)
        ]

    def compute_surface_celsius(
        self, apparent_celsius: float, emissivity: float, distance_m: float
    ) -> float:
        """Corrects an apparent temperature for atmospheric attenuation and reflected radiation."""
        air = self.air_celsius
        conditions = planck.Conditions(emissivity, distance_m, air, air, self.humidity_percent)
        return float(
            planck.compute_object_celsius(
                np.array(_PLANCK_CURVE.convert_to_counts(apparent_celsius)),
                _PLANCK_CURVE,
                conditions,
                air_paths=2,  # Stored calibrations fitted their falloff with this model.
            )
        )


@dataclasses.dataclass(frozen=True)
class Readings:
    """Parameters fitted to a study of skin and oral temperatures.

    Attributes:
        offset_celsius: Core minus skin temperature.
        threshold_celsius: The lowest skin temperature that is elevated.
        afebrile_median_celsius: The median skin temperature of afebrile subjects.
    """

    offset_celsius: float
    threshold_celsius: float
    afebrile_median_celsius: float
    simulated: bool

    def __post_init__(self) -> None:
        validate_ranges(vars(self), {"offset_celsius": (-2, 6), "threshold_celsius": (30, 42)})


@dataclasses.dataclass(frozen=True)
class SensorBaseline:
    """The sensor's error on the blackbody, and its reading of the background, at calibration."""

    error_kelvin: float
    background_celsius: float


@dataclasses.dataclass(frozen=True)
class Calibration:
    """The measured parameters of one camera's installation.

    Attributes:
        falloff_kelvin_per_m2: Blur mixes the canthus with cooler skin, which lowers a reading by
            this coefficient times the squared distance.
        range_m: The minimum and maximum distance at which readings are valid.
    """

    camera: str
    thermal_shape: list[int]
    visible_shape: list[int] | None
    route: str
    simulated: bool
    room: Room
    rig: Rig
    falloff_kelvin_per_m2: float
    range_m: list[float]
    readings: Readings | None = None
    baseline: SensorBaseline | None = None

    def save(self, path: storage.PathLike) -> None:
        storage.write_json(storage.resolve_path(path), serialize_calibration(self))


def serialize_blackbody(blackbody: Blackbody) -> dict[str, Any]:
    return {
        "box": blackbody.box,
        "celsius": blackbody.celsius,
        "distance_m": blackbody.distance_m,
        "emissivity": blackbody.emissivity,
    }


def _parse_blackbody(stored: dict[str, Any]) -> Blackbody:
    return Blackbody(
        box=stored["box"],
        celsius=stored["celsius"],
        distance_m=stored["distance_m"],
        emissivity=stored.get("emissivity", Blackbody.emissivity),
    )


def _serialize_room(room: Room) -> dict[str, Any]:
    return {
        "air_celsius": room.air_celsius,
        "humidity_percent": room.humidity_percent,
        "blackbody": serialize_blackbody(room.blackbody) if room.blackbody else None,
    }


def _parse_room(stored: dict[str, Any]) -> Room:
    return Room(
        air_celsius=stored["air_celsius"],
        humidity_percent=stored["humidity_percent"],
        blackbody=_parse_blackbody(stored["blackbody"]) if stored["blackbody"] else None,
    )


def _serialize_stereo(stereo: Stereo) -> dict[str, Any]:
    return {
        "scale": stereo.scale,
        "shift": stereo.shift,
        "baseline": stereo.baseline,
        "weights": stereo.weights,
    }


def _parse_stereo(stored: dict[str, Any]) -> Stereo:
    return Stereo(
        scale=stored["scale"],
        shift=stored["shift"],
        baseline=stored["baseline"],
        weights=stored.get("weights"),
    )


def _serialize_rig(rig: Rig) -> dict[str, Any]:
    return {
        "focal_px": rig.focal_px,
        "centre_px": rig.center_px,
        "box_px_m": rig.box_px_m,
        "spread_px_m": rig.spread_px_m,
        "stereo": _serialize_stereo(rig.stereo) if rig.stereo else None,
    }


def _parse_rig(stored: dict[str, Any]) -> Rig:
    return Rig(
        focal_px=stored["focal_px"],
        center_px=stored["centre_px"],
        box_px_m=stored["box_px_m"],
        spread_px_m=stored["spread_px_m"],
        stereo=_parse_stereo(stored["stereo"]) if stored["stereo"] else None,
    )


def _serialize_readings(readings: Readings) -> dict[str, Any]:
    return {
        "offset_celsius": readings.offset_celsius,
        "threshold_celsius": readings.threshold_celsius,
        "usual_celsius": readings.afebrile_median_celsius,
        "simulated": readings.simulated,
    }


def _parse_readings(stored: dict[str, Any]) -> Readings:
    return Readings(
        offset_celsius=stored["offset_celsius"],
        threshold_celsius=stored["threshold_celsius"],
        afebrile_median_celsius=stored["usual_celsius"],
        simulated=stored["simulated"],
    )


def _serialize_baseline(baseline: SensorBaseline) -> dict[str, Any]:
    return {
        "error_kelvin": baseline.error_kelvin,
        "background_celsius": baseline.background_celsius,
    }


def _parse_baseline(stored: dict[str, Any]) -> SensorBaseline:
    return SensorBaseline(
        error_kelvin=stored["error_kelvin"], background_celsius=stored["background_celsius"]
    )


def serialize_calibration(calibration: Calibration) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "camera": calibration.camera,
        "thermal_shape": calibration.thermal_shape,
        "visible_shape": calibration.visible_shape,
        "route": calibration.route,
        "simulated": calibration.simulated,
        "room": _serialize_room(calibration.room),
        "rig": _serialize_rig(calibration.rig),
        "fade": calibration.falloff_kelvin_per_m2,
        "range_m": calibration.range_m,
        "readings": _serialize_readings(calibration.readings) if calibration.readings else None,
        "baseline": _serialize_baseline(calibration.baseline) if calibration.baseline else None,
    }


def _reject_unknown_keys(stored: dict[str, Any], expected: dict[str, Any]) -> None:
    """Raises `UserError` for an unknown key at any depth, such as a misspelled optional key."""
    for key, value in stored.items():
        if key not in expected:
            raise UserError(f"the key {key!r} is unknown.")
        if isinstance(expected[key], dict):
            _reject_unknown_keys(value, expected[key])


def parse_calibration(stored: dict[str, Any]) -> Calibration:
    """Parses the output of `serialize_calibration`. Files of earlier releases lack `baseline`."""
    validate_ranges(stored, {"fade": (0, 100)})
    height, width = stored["thermal_shape"]
    calibration = Calibration(
        camera=stored["camera"],
        # Release 0.2.0 counted telemetry rows in the frame's height.
        thermal_shape=[height - TELEMETRY_ROW_COUNTS.get((height, width), 0), width],
        visible_shape=stored["visible_shape"],
        route=stored["route"],
        simulated=stored["simulated"],
        room=_parse_room(stored["room"]),
        rig=_parse_rig(stored["rig"]),
        falloff_kelvin_per_m2=stored["fade"],
        range_m=stored["range_m"],
        readings=_parse_readings(stored["readings"]) if stored["readings"] else None,
        baseline=_parse_baseline(stored["baseline"]) if stored.get("baseline") else None,
    )
    _reject_unknown_keys(stored, serialize_calibration(calibration))
    return calibration


def load_calibration(path: storage.PathLike) -> Calibration:
    """Reads a calibration file.

    Raises:
        UserError: If the file is missing, malformed or of another format version.
    """
    resolved_path = storage.resolve_path(path)
    if not resolved_path.exists():
        raise UserError(f"There is no calibration {path}. Create one with: thermojax calibrate rig")
    stored = storage.read_json(resolved_path, FORMAT_VERSION)
    try:
        return parse_calibration(stored)
    except (KeyError, TypeError, ValueError, UserError) as error:
        cause = f"the key {error} is missing." if isinstance(error, KeyError) else error
        raise UserError(f"{path} is damaged, or is no calibration: {cause}") from error
