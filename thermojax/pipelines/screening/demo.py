"""Screening of simulated people, including the training and calibration that it requires."""

import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from thermojax import storage
from thermojax.evaluation.screening import score_events
from thermojax.pipelines.reports import hints
from thermojax.pipelines.screening.screen import screen
from thermojax.screening.association import ROLES, list_roles
from thermojax.screening.calibration import Calibration, load_calibration
from thermojax.screening.fitting.readings import fit_readings
from thermojax.screening.fitting.rig import CalibrationRecording, fit_rig
from thermojax.screening.streams.cameras import open_stream
from thermojax.screening.streams.recordings import write_recording
from thermojax.simulation import walks
from thermojax.simulation.rig import PhantomRig
from thermojax.storage import Path, PathLike

_CONFIG_AND_STEPS_BY_TASK = {"detect": ("detector:crowd", 1200), "landmarks": ("landmarks", 1500)}
_SUBJECT_COUNT = 24
_SEED = 1

_log = logging.getLogger(__name__)


def calibrate_phantom(
    rig: PhantomRig, models: PathLike, route: str = "direct"
) -> tuple[Calibration, dict]:
    """Calibrates as a user would: one person at five positions, and a study of 1,000 others."""
    far_m = 2.4 if rig.width >= 320 else 1.0
    fractions = zip(
        np.linspace(0.45 if far_m > 1 else 0.6, 1, 5), (0, 0.12, -0.15, 0.17, -0.1), strict=True
    )
    positions = [
        (far_m * distance_fraction, far_m * distance_fraction * offset_ratio)
        for distance_fraction, offset_ratio in fractions
    ]
    recordings = [
        CalibrationRecording(
            f"{position[0]:.2f} m",
            rig.film_walk(walks.create_standing_walk(*position, seed=0)),
            *position,
        )
        for position in positions
    ]
    calibration, metrics = fit_rig(recordings, models, rig.room, route)
    core, skin = walks.draw_temperatures(np.arange(1000) % 6 == 0, np.random.default_rng(0))
    readings, _ = fit_readings(skin, core, walks.FEVER_CELSIUS, 0.9, simulated=True)
    return dataclasses.replace(calibration, readings=readings), metrics


def _train_and_export_model(role: str, directory: Path) -> None:
    from thermojax.pipelines.exporting.export import export
    from thermojax.pipelines.runs.train import train
    from thermojax.pipelines.settings import load_config

    task, view = ROLES[role]
    name, steps = _CONFIG_AND_STEPS_BY_TASK[task]
    _log.info(f"Training the {role.replace('_', ' ')} on simulated faces.")
    train(
        load_config(name, [f"data.view={view}", f"train.steps={steps}"]), directory / "runs" / role
    )
    export(directory / "runs" / role, directory / "models" / f"{role}.onnx")


def screen_demo(out: PathLike = "screening-demo") -> Iterator[dict[str, Any]]:
    """Yields each event, and then their scores. Existing files in `out` are reused."""
    directory = storage.resolve_path(out)
    rig = PhantomRig()
    models = directory / "models"
    calibration = directory / "rig.json"
    clip = directory / "clip"
    with storage.lock_directory(directory):
        for role in list_roles("direct", paired=True, calibrating=True):
            if not (models / f"{role}.onnx").exists():
                _train_and_export_model(role, directory)
        if not calibration.exists():
            calibrate_phantom(rig, models)[0].save(calibration)
        walk = walks.create_walk(_SUBJECT_COUNT, _SEED, per_minute=60, hazards=("glasses", "cup"))
        if not clip.exists():
            (temporary_directory := directory / ".clip").rmtree(missing_ok=True)
            write_recording(temporary_directory, rig.film_walk(walk))
            temporary_directory.rename(clip)
        (video := directory / "annotated.mp4").unlink(missing_ok=True)
        events = []
        for event in screen(open_stream(clip), models, calibration, video):
            events.append(event)
            yield event
    _log.info(f"These people are simulated. The video: {hints.shorten_path(video)}")
    yield {"scores": score_events(events, walk, rig, load_calibration(calibration))}
