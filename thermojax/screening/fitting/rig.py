"""Rig calibration from recordings of one person at several measured positions."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from thermojax.errors import UserError, format_item_list
from thermojax.imaging import boxes
from thermojax.screening.association import Route, list_roles
from thermojax.screening.calibration import (
    SKIN_EMISSIVITY,
    Calibration,
    Room,
    SensorBaseline,
    serialize_blackbody,
)
from thermojax.screening.canthi import MIN_EYE_DISTANCE_PX, measure_eye_distance_px, read_canthi
from thermojax.screening.scene import measure_background_celsius, subsample_scene
from thermojax.screening.sensor import Sensor
from thermojax.screening.stereo import FaceObservation, Rig, Stereo, measure_spread_px
from thermojax.screening.streams.pairs import Pair, Stream, validate_measured
from thermojax.storage import PathLike

_MAX_FRAME_COUNT = 40
_MIN_FRAME_COUNT = 3
_EYE_DISTANCE_M = 0.063  # The mean interpupillary distance of adults.
_MAX_FALLOFF_KELVIN = 0.5
_MAX_DISTANCE_ERROR = 0.25


class CalibrationRecording(NamedTuple):
    """A recording and the subject's position. `offset_m` is positive to the frame's right."""

    name: str
    stream: Stream
    distance_m: float
    offset_m: float = 0.0


class _Measurement(NamedTuple):
    recording_index: int
    observation: FaceObservation
    box_px: float
    skin_celsius: float
    fault: str
    baseline: SensorBaseline | None


def _select_largest_box(faces: np.ndarray) -> np.ndarray:
    return faces[boxes.compute_areas(faces).argmax()]


def _measure_recording(
    index: int, recording: CalibrationRecording, pairs: Sequence[Pair], route: Route, room: Room
) -> list[_Measurement]:
    sensor = Sensor(room)
    measurements = []
    paired = "visible_detector" in route.models
    for time, thermal, visible in pairs:
        prepared = route.prepare_frame(thermal)
        faces = room.remove_blackbody_boxes(
            route.detect_thermal_faces(prepared, len(thermal.values) / 16)
        )
        health = sensor.update(time, thermal.values, faces)
        if not len(faces):
            continue
        observation = route.observe_face(prepared, _select_largest_box(faces))
        if visible is not None and len(
            visible_faces := route.detect_visible_faces(visible, len(visible) / 16)
        ):
            observation = route.add_visible_landmarks(
                observation, visible, _select_largest_box(visible_faces)
            )
        if observation.visible is not None or not paired:
            apparent, fault = read_canthi(thermal.values, observation)
            skin = room.compute_surface_celsius(
                apparent - health.error, SKIN_EMISSIVITY, recording.distance_m
            )
            fault = health.fault or fault
            box_height = boxes.compute_sizes(_select_largest_box(faces))[1]
            background = measure_background_celsius(subsample_scene(thermal.values))
            baseline = None if health.fault else SensorBaseline(health.error, background)
            measurements.append(
                _Measurement(
                    index, observation, box_height, np.nan if fault else skin, fault, baseline
                )
            )
    if len(measurements) < _MIN_FRAME_COUNT:
        raise UserError(
            f"{recording.name} shows a face to every camera in only {len(measurements)} frames."
        )
    return measurements


def _fit_geometry(
    measurements: Sequence[_Measurement], positions: np.ndarray, width: int, use_regression: bool
) -> Rig:
    observations = [measurement.observation for measurement in measurements]
    measured_positions = positions[[measurement.recording_index for measurement in measurements]]
    distances, offsets = measured_positions.T

    def scale_to_one_meter(lengths: Sequence[float]) -> float:
        return float(np.median(lengths * distances))

    focal = (
        scale_to_one_meter([measure_eye_distance_px(s.thermal) for s in observations])
        / _EYE_DISTANCE_M
    )
    center = width / 2
    if np.ptp(offsets / distances) > 0.15:
        focal, center = np.polyfit(
            offsets / distances, [s.thermal[:, 0].mean() for s in observations], 1
        )
    stereo = None if observations[0].visible is None else Stereo.fit(observations, distances)
    return Rig(
        float(focal),
        float(center),
        scale_to_one_meter([measurement.box_px for measurement in measurements]),
        scale_to_one_meter(
            [measure_spread_px(observation.thermal) for observation in observations]
        ),
        stereo.fit_regression(observations, measured_positions)
        if stereo and use_regression
        else stereo,
    )


def _cross_validate_geometry(
    measurements: Sequence[_Measurement], positions: np.ndarray, width: int, use_regression: bool
) -> list[float]:
    """Returns the mean leave-one-position-out errors: relative distance, and offset in meters."""
    errors = []
    for index, (distance_m, offset_m) in enumerate(positions):
        rig = _fit_geometry(
            [measurement for measurement in measurements if measurement.recording_index != index],
            positions,
            width,
            use_regression,
        )
        estimates = np.array(
            [
                rig.estimate_position(measurement.observation)
                for measurement in measurements
                if measurement.recording_index == index
            ]
        )
        errors.append(np.abs(estimates - (distance_m, offset_m)).mean(0) / (distance_m, 1))
    return np.mean(errors, 0).round(4).tolist()


def _fit_falloff(
    measurements: Sequence[_Measurement], recordings: Sequence[CalibrationRecording]
) -> tuple[float, list[float], float]:
    """Returns the falloff in K/m², the usable range in meters, and the largest residual in K."""
    skin_by_distance = {}
    faults = []
    for index, recording in enumerate(recordings):
        recording_measurements = [
            measurement for measurement in measurements if measurement.recording_index == index
        ]
        if (
            len(
                skin_temperatures := [
                    measurement.skin_celsius
                    for measurement in recording_measurements
                    if not measurement.fault
                ]
            )
            >= len(recording_measurements) / 2
        ):
            skin_by_distance[recording.distance_m] = np.median(skin_temperatures)
        else:
            reasons = [
                measurement.fault for measurement in recording_measurements if measurement.fault
            ]
            faults.append(f"{recording.name}: {max(reasons, key=reasons.count)}")
    if len(skin_by_distance) < 2:
        raise UserError(
            format_item_list("The canthi must be readable at two distances, but are not:", faults)
        )
    distances, skin_temperatures = np.array(list(skin_by_distance.items())).T
    falloff = max(0.0, -float(np.polyfit(distances**2, skin_temperatures, 1)[0]))
    corrected = skin_temperatures + falloff * distances**2
    eyes_px_m = np.median(
        [
            measure_eye_distance_px(v.observation.thermal)
            * recordings[v.recording_index].distance_m
            for v in measurements
        ]
    )
    far_m = min(
        1.1 * distances.max(),
        1.1 * eyes_px_m / MIN_EYE_DISTANCE_PX,
        np.sqrt(_MAX_FALLOFF_KELVIN / max(falloff, 1e-9)),
    )
    if far_m < distances.min():
        raise UserError(
            f"Readings fall by {np.ptp(skin_temperatures):.1f} K with distance. Check the focus."
        )
    range_m = np.round([0.7 * distances.min(), far_m], 2).tolist()
    return falloff, range_m, float(np.abs(corrected - corrected.mean()).max())


def _compute_baseline(measurements: Sequence[_Measurement]) -> SensorBaseline:
    rows = [
        dataclasses.astuple(measurement.baseline)
        for measurement in measurements
        if measurement.baseline
    ]
    return SensorBaseline(*np.median(rows, 0).round(3).tolist())


def fit_rig(
    recordings: Sequence[CalibrationRecording],
    models: PathLike,
    room: Room,
    route_name: str = "direct",
) -> tuple[Calibration, dict[str, Any]]:
    """Returns a calibration without `readings`, and its error metrics.

    Raises:
        UserError: If the recordings are too few, inconsistent, or do not fit their positions.
    """
    positions = np.array(
        [(recording.distance_m, recording.offset_m) for recording in recordings]
    ).reshape(-1, 2)
    if (
        len(set(positions[:, 0])) < 3
        or not ((positions[:, 0] >= 0.2) & (positions[:, 0] <= 15)).all()
    ):
        raise UserError("Give recordings at three or more distances, in metres from 0.2 to 15.")
    if len(cameras := {recording.stream.camera for recording in recordings}) > 1:
        raise UserError(f"The recordings are from several cameras: {', '.join(sorted(cameras))}.")
    route = None
    measurements = []
    shapes = set()
    simulated = False
    for index, recording in enumerate(recordings):
        pairs = list(itertools.islice(recording.stream.pairs, _MAX_FRAME_COUNT))
        for pair in pairs:
            validate_measured(pair.thermal)
        visible = next((p.visible.shape[:2] for p in pairs if p.visible is not None), None)
        shapes |= {(pair.thermal.values.shape, visible) for pair in pairs}
        if len(shapes) != 1:
            raise UserError(
                f"{recording.name} differs from the earlier recordings in cameras or frame size."
            )
        ((shape, _),) = shapes
        simulated = simulated or pairs[0].thermal.simulated
        route = route or Route.load(models, list_roles(route_name, bool(visible), calibrating=True))
        if route.simulated and not pairs[0].thermal.simulated:
            raise UserError(f"{route.simulated[0]} saw only simulated faces; these are real.")
        if room.blackbody:
            x0, y0, x1, y1 = room.blackbody.box
            if not (0 <= x0 <= x1 - 4 <= shape[1] - 4 and 0 <= y0 <= y1 - 4 <= shape[0] - 4):
                raise UserError("The blackbody's box must be in the frame, and 4 px wide and high.")
        measurements += _measure_recording(index, recording, pairs, route, room)

    errors = {
        use_regression: _cross_validate_geometry(measurements, positions, shape[1], use_regression)
        for use_regression in {False, bool(visible)}
    }
    use_regression = min(errors, key=errors.__getitem__)
    rig = _fit_geometry(measurements, positions, shape[1], use_regression)
    if errors[use_regression][0] > _MAX_DISTANCE_ERROR or rig.focal_px <= 0:
        raise UserError(
            "The positions do not fit the faces: "
            f"the distance error is {errors[use_regression][0]:.0%}. "
            "Check each distance, and that offsets are positive to the frame's right."
        )
    falloff, range_m, max_residual = _fit_falloff(measurements, recordings)
    visible_shape = list(visible) if visible else None
    calibration = Calibration(
        cameras.pop(),
        list(shape),
        visible_shape,
        route_name,
        simulated,
        room,
        rig,
        falloff,
        range_m,
    )
    if room.blackbody:
        calibration = dataclasses.replace(calibration, baseline=_compute_baseline(measurements))
    fit_names = {False: "inverse_distance" if visible else "face_size", True: "paper"}
    return calibration, {
        **{key: getattr(calibration, key) for key in ("camera", "route", "range_m", "simulated")},
        "fit": fit_names[use_regression],
        "held_out_distance_error": errors[use_regression][0],
        "held_out_offset_error_m": errors[use_regression][1],
        "distance_error_by_fit": {fit_names[kind]: error[0] for kind, error in errors.items()},
        "fade_kelvin_at_far_end": round(falloff * range_m[1] ** 2, 3),
        "skin_misfit_kelvin": round(max_residual, 3),
        "blackbody": room.blackbody and serialize_blackbody(room.blackbody),
    }
