"""One to six people in a room, at different distances."""

import dataclasses

import numpy as np

from thermojax.records import Face, Record
from thermojax.simulation import heads
from thermojax.simulation.anatomy import Person
from thermojax.simulation.canvas import OVERSAMPLING, SENSORS, create_material
from thermojax.simulation.portraits import ATTRIBUTES, draw_pose, format_portrait_name, render_room

_FOCAL_LENGTH = 2.4  # In image widths.
_ROWS = 2
_COLUMNS = 3
# Keeps the subjects of groups disjoint from those of portraits.
_FIRST_PERSON_INDEX = 1_000_000


def render_group(seed: int, index: int, size: int) -> Record:
    """Renders a group. Each head has its own grid cell, and the upper row is farther away."""
    random = np.random.default_rng([4, seed, index])
    sensor = SENSORS[random.integers(len(SENSORS))]
    air_celsius = random.uniform(21, 22.5)
    oversampled_size = size * OVERSAMPLING
    cell_count = _ROWS * _COLUMNS
    scene = render_room(oversampled_size, air_celsius, random)
    faces = []
    for cell in sorted(random.choice(cell_count, 1 + index % cell_count, replace=False).tolist()):
        row, column = divmod(cell, _COLUMNS)
        person = _FIRST_PERSON_INDEX + index * cell_count + cell
        attribute = str(random.choice(ATTRIBUTES))
        distance = random.uniform(*((330, 520), (180, 330))[row])
        image_position = (np.array([column, row]) + random.uniform(0.4, 0.6, 2)) / (
            _COLUMNS,
            _ROWS,
        ) - 0.5
        pose = dataclasses.replace(
            draw_pose(Person.create(seed, person), attribute, random),
            position=np.append(image_position / _FOCAL_LENGTH, 1) * distance,
        )
        heads.draw_person(
            scene,
            heads.Camera(oversampled_size, _FOCAL_LENGTH * oversampled_size),
            pose,
            air_celsius,
            random,
        )
        annotation = pose.compute_annotation(heads.Camera(size, _FOCAL_LENGTH * size))
        offset_m, _, distance_m = (pose.position / 100).round(4).tolist()
        _, subject = format_portrait_name(seed, person, 0)
        faces.append(Face(subject, attribute, distance_m, offset_m, annotation, annotation))
    visible, thermal = sensor.capture_record(
        scene * create_material(random.uniform(0.65, 1.15), 1), random
    )
    subjects = tuple(face.subject for face in faces)
    name = f"group{index:04}"
    return Record(name, visible, thermal, "phantom", sensor.name, "", subjects, tuple(faces))
