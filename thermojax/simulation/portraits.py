"""One person in a cluttered room, showing one of six attributes."""

import cv2
import numpy as np

from thermojax.records import Face, Record
from thermojax.simulation import canvas, heads
from thermojax.simulation.anatomy import Expression, Person
from thermojax.simulation.canvas import OVERSAMPLING, SENSORS, Canvas, Sensor, create_material

ATTRIBUTES = ("normal", "smile", "frown", "vocal", "glasses", "rotation")
_FOCAL_LENGTH = 2.4  # In image widths.


def format_portrait_name(seed: int, person: int, image: int) -> tuple[str, str]:
    """Returns the record's name and subject. Different seeds have disjoint subjects."""
    subject = f"p{person:04}s{seed}" if seed else f"p{person:04}"
    return f"{subject}_{image:02}", subject


def render_room(size: int, air_celsius: float, random: np.random.Generator) -> Canvas:
    """Renders furniture and lamps. Dark objects are slightly warmer, and lamps are hot."""
    background = np.empty((size, size, 4), np.float32)
    background[:] = create_material(
        random.uniform(0.45, 0.85) + random.uniform(-0.08, 0.08, 3), air_celsius
    )
    for _ in range(random.integers(4, 9)):
        color = random.uniform(0.1, 0.9, 3)
        fill = create_material(
            color, air_celsius + 4 * (0.6 - color.mean()) + random.normal(0, 0.4)
        )
        center = random.uniform(0, 1, 2)
        half_size = random.uniform(0.04, 0.25, 2)
        if random.random() < 0.7:
            canvas.fill_rectangle(background, (*(center - half_size), *(center + half_size)), fill)
        else:
            canvas.fill_ellipse(background, center, half_size, fill)
    if random.random() < 0.3:
        lamp = create_material((1, 0.95, 0.7), random.uniform(32, 38))
        canvas.fill_ellipse(
            background, random.uniform(0, 1, 2), random.uniform(0.03, 0.07, 2), lamp
        )
    background += canvas.draw_smooth_noise(random, background.shape, 4)[
        ..., None
    ] * create_material(0.04, 0.3)
    return cv2.GaussianBlur(background, (0, 0), size / 200)


def draw_pose(person: Person, attribute: str, random: np.random.Generator) -> heads.Pose:
    strength = random.uniform(0.7, 1)
    baseline = random.uniform(0, 0.12, 3)
    is_active = [attribute == name for name in ("smile", "frown", "vocal")]
    angles = random.uniform(-1, 1, 3) * (9, 12, 9)
    if attribute == "rotation":
        angles[1] = random.choice((-1, 1)) * random.uniform(28, 45)
    distance = random.uniform(78, 135)
    max_offset = np.maximum(distance / _FOCAL_LENGTH / 2 - np.array([10, 13.5]), 0)
    return heads.Pose(
        person,
        Expression(*np.where(is_active, strength, baseline).tolist()),
        np.append(random.uniform(-max_offset, max_offset), distance),
        angles,
        glasses=attribute == "glasses",
        hat=random.random() < 0.12,
    )


def render_portrait(
    seed: int, person: int, image: int, size: int, sensor: Sensor | None = None
) -> Record:
    """Renders a portrait. `sensor` overrides the random sensor without changing other draws."""
    random = np.random.default_rng([2, seed, person, image])
    attribute = ATTRIBUTES[image % len(ATTRIBUTES)]
    pose = draw_pose(Person.create(seed, person), attribute, random)
    random_sensor = SENSORS[random.integers(len(SENSORS))]
    air_celsius = random.uniform(21, 22.5)
    sensor = sensor or random_sensor
    exposure = random.uniform(0.65, 1.15) * random.uniform(0.92, 1.08, 3)

    oversampled_size = size * OVERSAMPLING
    scene = render_room(oversampled_size, air_celsius, random)
    heads.draw_person(
        scene,
        heads.Camera(oversampled_size, _FOCAL_LENGTH * oversampled_size),
        pose,
        air_celsius,
        random,
    )
    visible, thermal = sensor.capture_record(scene * create_material(exposure, 1), random)

    name, subject = format_portrait_name(seed, person, image)
    annotation = pose.compute_annotation(heads.Camera(size, _FOCAL_LENGTH * size))
    offset_m, _, distance_m = (pose.position / 100).round(4).tolist()
    face = Face(subject, attribute, distance_m, offset_m, annotation, annotation)
    return Record(name, visible, thermal, "phantom", sensor.name, f"{image}", (subject,), (face,))
