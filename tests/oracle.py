"""Replaces the screening networks with ground truth, so that scenes test only the logic."""

import dataclasses
import functools

import numpy as np
from screening_safety import RIG

from thermojax.evaluation.screening import list_faces
from thermojax.imaging import boxes, geometry
from thermojax.pipelines.screening.demo import calibrate_phantom
from thermojax.screening import association
from thermojax.screening.stereo import FaceObservation
from thermojax.simulation import walks
from thermojax.simulation.rig import PhantomRig

# The boxes and landmarks of each rendered frame, keyed by a few of its noisy pixels.
_FACES = {}
_film_walk = PhantomRig.film_walk


def _get_frame_key(thermal):
    return thermal.values[200::64, ::64].clip(15, 40).astype(np.float32).tobytes()


def _film_with_ground_truth(rig, walk):
    def generate_pairs():
        for pair in _film_walk(rig, walk).pairs:
            faces = [
                (
                    box,
                    geometry.transform_points(
                        rig.thermal.compute_projection(walker.get_position(pair.time)),
                        walker.annotation_m[1],
                    ),
                )
                for walker, box, hidden_fraction in list_faces(walk, rig, pair.time)
                if hidden_fraction < 0.2
            ]
            _FACES.setdefault(_get_frame_key(pair.thermal), faces)
            yield pair

    return _film_walk(rig, walk)._replace(pairs=generate_pairs())


class OracleRoute(association.Route):
    def detect_thermal_faces(self, thermal, smallest_px=0):
        return np.reshape([box for box, _ in _FACES[_get_frame_key(thermal)]], (-1, 4))

    def observe_face(self, thermal, box):
        faces = _FACES[_get_frame_key(thermal)]
        _, landmarks = max(faces, key=lambda face: boxes.compute_iou(face[0], box))
        return FaceObservation(landmarks, np.ones(68), None)


def install_oracle(monkeypatch):
    monkeypatch.setattr(PhantomRig, "film_walk", _film_with_ground_truth)
    monkeypatch.setattr(association.Route, "load", lambda *_: OracleRoute({}))


@functools.cache
def create_calibration(has_blackbody=True):
    if has_blackbody:
        return calibrate_phantom(RIG, "")[0]
    room = dataclasses.replace(RIG.room, blackbody=None)
    return dataclasses.replace(create_calibration(), room=room)


def create_person(index, skin_celsius, start, end, **changes):
    """Returns a person who stands 1.5 m from the camera."""
    position = np.array([0, 0, 1.5])
    velocity = np.zeros(3)
    core_celsius = skin_celsius + 1.3
    return walks.Walker(
        (3, index), core_celsius, skin_celsius, start, end, position, velocity, **changes
    )
