"""Screening one camera's frames: detection, tracking and a temperature sample for each face."""

import dataclasses
import logging
import math
from collections.abc import Iterable, Iterator

import numpy as np

from thermojax.errors import UserError
from thermojax.imaging import boxes
from thermojax.imaging.color import RgbImage
from thermojax.imaging.formats.telemetry import remove_telemetry_rows
from thermojax.imaging.thermal import Thermal
from thermojax.screening.association import Route, compute_visible_box, list_roles
from thermojax.screening.calibration import SKIN_EMISSIVITY, load_calibration
from thermojax.screening.canthi import MIN_EYE_DISTANCE_PX, read_canthi
from thermojax.screening.decisions import Decider
from thermojax.screening.sensor import Health, Sensor
from thermojax.screening.streams.pairs import Pair, validate_measured
from thermojax.screening.tracking import Track, Tracker
from thermojax.screening.visits import Event, Sample
from thermojax.storage import PathLike

MAX_FACES = 32

_PLAUSIBLE_CELSIUS = (32, 42)
_MAX_UNREFERENCED_ERROR_KELVIN = 5
_EYE_DISTANCE_PER_BOX_HEIGHT = 0.37
_UNPAIRED_TIMEOUT_SECONDS = 1.0
_MAX_CLOCK_JITTER_SECONDS = 1.0
# A fault is logged when it has lasted this many frames.
_WARNING_FRAME_COUNT = 8
_WARNINGS = {
    "visible_camera_missing": "nobody is screened without visible frames",
    "clock_stalled": "nobody is screened, because the frames' times do not increase",
    "too_many_faces": f"only {MAX_FACES} of the faces in view are screened",
    "blackbody_rejected": "nobody gets a reading, because the blackbody disagrees with the scene "
    "or the calibration. Check its set temperature; if that is right, calibrate the rig again",
}

_log = logging.getLogger(__name__)


class Screener:
    """Screens the frames of one calibrated camera, in order.

    Args:
        models: A directory of ONNX files.
        calibration: The camera's calibration file.
        camera: The camera's name, which must be the calibration's.

    Attributes:
        fault: Why the latest frame could not be screened fully; empty if it was.
    """

    def __init__(self, models: PathLike, calibration: PathLike, camera: str) -> None:
        self.calibration = loaded = load_calibration(calibration)
        if camera != loaded.camera:
            raise UserError(f"{calibration} is for the camera {loaded.camera!r}, not {camera!r}.")
        if loaded.readings is None:
            raise UserError(
                f"{calibration} has no offset or threshold, and there is no default. Add them "
                f"with: thermojax calibrate readings FILE --calibration={calibration}"
            )
        self._route = Route.load(models, list_roles(loaded.route, loaded.rig.stereo is not None))
        self._simulated_parts = self._route.simulated
        if loaded.simulated or loaded.readings.simulated:
            self._simulated_parts.append("the calibration")
        self._sensor = Sensor(loaded.room, loaded.baseline)
        self._decider = Decider(loaded)
        self._restart_stream()

    def _restart_stream(self) -> None:
        self._tracker = Tracker(self.calibration.rig, tuple(self.calibration.thermal_shape))
        self._sensor.restart_stream()
        self._time = -math.inf
        self._paired_time = -math.inf
        self._previous_visible = np.zeros(0)
        self._tracks_in_view: list[Track] = []
        self._fault_frame_count = 0
        self.fault = ""

    def validate_frame(self, thermal: Thermal, visible_shape: tuple[int, ...] | None) -> Thermal:
        """Returns the frame in float32, without telemetry rows.

        Raises:
            UserError: If the frame cannot give a valid temperature with this calibration.
        """
        validate_measured(thermal)
        if self._simulated_parts and not thermal.simulated:
            raise UserError(
                f"These frames are real, but {' and '.join(self._simulated_parts)} saw only "
                "simulated faces. Train and calibrate on real people."
            )
        values = remove_telemetry_rows(np.asarray(thermal.values, np.float32))
        for shape, calibrated in (
            (values.shape, self.calibration.thermal_shape),
            (visible_shape, self.calibration.visible_shape),
        ):
            if shape is not None and calibrated and list(shape) != calibrated:
                raise UserError(
                    f"A frame has the shape {list(shape)}; {calibrated} was calibrated."
                )
        if not np.isfinite(values).all():
            raise UserError("A thermal frame has pixels that are NaN or infinite.")
        return dataclasses.replace(thermal, values=values)

    def __call__(
        self, time: float, thermal: Thermal, visible: RgbImage | None = None
    ) -> list[Event]:
        """Processes the frames captured at `time` (seconds) and returns the resulting events."""
        self._tracks_in_view = []
        try:
            thermal = self.validate_frame(thermal, None if visible is None else visible.shape[:2])
            if not math.isfinite(time):
                raise UserError(f"A frame's time is {time}.")
        except UserError:
            self._set_fault("frame_refused")
            raise
        if time < self._time - _MAX_CLOCK_JITTER_SECONDS:
            self._close_stream()
        if time <= self._time:
            self._set_fault("clock_stalled")
        else:
            self._screen_frame(Pair(time, thermal, self._reject_stalled_visible(visible)))
        return self._decider.take_events()

    def _screen_frame(self, pair: Pair) -> None:
        time, thermal, visible = pair
        self._time = time
        self._decider.is_simulated = thermal.simulated
        if self._sensor.is_stalled(thermal.values):
            self._set_fault("camera_stalled")
            self._close_tracks(self._tracker.advance(time))
            return
        calibration = self.calibration
        prepared = self._route.prepare_frame(thermal)
        faces = self._route.detect_faces(
            prepared, visible, calibration.rig, 1.2 * calibration.range_m[1]
        )
        faces = calibration.room.remove_blackbody_boxes(faces)
        health = self._sensor.update(time, thermal.values, faces)
        self._set_fault(self._find_fault(pair, health, len(faces)))
        self._close_tracks(self._tracker.update(time, faces[:MAX_FACES]))
        tracks = [track for track in self._tracker.tracks if track.last_seen_time == time]
        for track in tracks:
            self._decider.observe_track(track, self._measure_track(pair, prepared, track, health))
        self._tracks_in_view = tracks

    def _reject_stalled_visible(self, visible: RgbImage | None) -> RgbImage | None:
        """Returns None for a repeated frame, which would pair each face with a stale position."""
        if visible is None or not self.calibration.rig.stereo:
            return None
        previous = self._previous_visible
        self._previous_visible = visible[::16, ::16].copy()
        return None if np.array_equal(previous, self._previous_visible) else visible

    def _find_fault(self, pair: Pair, health: Health, face_count: int) -> str:
        if pair.visible is not None or self._paired_time == -math.inf:
            self._paired_time = pair.time
        if health.fault:
            return health.fault
        # The CS-GAN route detects faces in the visible frame.
        if (
            self.calibration.route == "csgan"
            and pair.time - self._paired_time > _UNPAIRED_TIMEOUT_SECONDS
        ):
            return "visible_camera_missing"
        return "too_many_faces" if face_count > MAX_FACES else ""

    def _set_fault(self, fault: str) -> None:
        self._fault_frame_count = self._fault_frame_count + 1 if fault == self.fault else 1
        self.fault = fault
        if fault == "reference_missing" and self._sensor.is_blackbody_rejected:
            fault = "blackbody_rejected"
        # A missing visible camera has already lasted a second when it becomes a fault.
        due_count = 1 if fault == "visible_camera_missing" else _WARNING_FRAME_COUNT
        if fault in _WARNINGS and self._fault_frame_count == due_count:
            _log.warning(f"{self.calibration.camera}: {_WARNINGS[fault]}.")

    def _measure_track(
        self, pair: Pair, prepared: Thermal, track: Track, health: Health
    ) -> Sample | str:
        """Returns the track's sample in this frame, or the fault that prevents one."""
        calibration = self.calibration
        box = track.box
        near_m, far_m = calibration.range_m
        box_height = boxes.compute_sizes(box)[1]
        if _EYE_DISTANCE_PER_BOX_HEIGHT * box_height < 0.8 * MIN_EYE_DISTANCE_PX:
            return "too_few_pixels"
        if calibration.rig.box_px_m / box_height > 1.15 * far_m:
            return "out_of_range"
        if health.fault:
            return health.fault
        observation = self._route.observe_face(prepared, box)
        apparent, fault = read_canthi(pair.thermal.values, observation)
        if fault:
            return fault

        def compute_skin_celsius(distance_m: float) -> float:
            skin = calibration.room.compute_surface_celsius(
                apparent - health.error, SKIN_EMISSIVITY, distance_m
            )
            return skin + calibration.falloff_kelvin_per_m2 * distance_m**2

        distance_m, offset_m = calibration.rig.estimate_position(observation)
        # The visible landmarks only refine the distance, which a confirmation does not need.
        if pair.visible is not None and not (
            near_m <= distance_m <= far_m
            and self._decider.is_decided(track, compute_skin_celsius(distance_m))
        ):
            region = compute_visible_box(box, distance_m, calibration.rig)
            distance_m, offset_m = calibration.rig.estimate_position(
                self._route.add_visible_landmarks(observation, pair.visible, region)
            )
        if not near_m <= distance_m <= far_m:
            return "out_of_range"
        skin = compute_skin_celsius(distance_m)
        tolerance_kelvin = 0 if calibration.room.blackbody else _MAX_UNREFERENCED_ERROR_KELVIN
        if (
            not _PLAUSIBLE_CELSIUS[0] - tolerance_kelvin
            < skin
            < _PLAUSIBLE_CELSIUS[1] + tolerance_kelvin
        ):
            return "implausible"
        return Sample(skin, pair.time, box, distance_m, offset_m, health.error)

    def _close_tracks(self, tracks: Iterable[Track]) -> None:
        for track in tracks:
            self._decider.close_track(track)

    def _close_stream(self) -> None:
        self._close_tracks(self._tracker.tracks)
        self._restart_stream()

    def finish(self) -> list[Event]:
        """Returns the events of the subjects still in view. The next frame begins a new stream.

        A rejected blackbody stays rejected, and the population reference is retained.
        """
        self._close_stream()
        return self._decider.take_events()

    def screen(self, pairs: Iterable[Pair]) -> Iterator[Event]:
        """Yields every event of a stream. Open tracks are closed even if it raises an error."""
        try:
            for pair in pairs:
                yield from self(*pair)
        except (Exception, KeyboardInterrupt):
            yield from self.finish()
            raise
        yield from self.finish()

    def in_view(self) -> list[Event]:
        """Returns each face of the latest frame: its event, or the reason it has none yet."""
        return [self._decider.describe_track(track) for track in self._tracks_in_view]
