"""Street-like scenes, to mix with faces as the favtGAN paper mixes ADAS and OSU."""

import numpy as np

from thermojax.records import Record
from thermojax.simulation import canvas
from thermojax.simulation.canvas import OVERSAMPLING, Canvas, Sensor, create_material

_SENSOR = Sensor("street", 0.7, 0.08, 0.02, 0.0)
_AIR_CELSIUS = 21.0


def _draw_building(scene: Canvas, x: float, ground: float, random: np.random.Generator) -> None:
    width, height = random.uniform((0.12, 0.12), (0.3, 0.4))
    wall = create_material(
        random.uniform(0.35, 0.75) * random.uniform(0.85, 1.1, 3), _AIR_CELSIUS + 2
    )
    canvas.fill_rectangle(scene, (x, ground - height, x + width, ground), wall)
    for left in np.arange(x + 0.02, x + width - 0.04, 0.055):
        for top in np.arange(ground - height + 0.02, ground - 0.05, 0.07):
            is_lit = random.random() < 0.25
            pane = create_material(
                (0.95, 0.85, 0.5) if is_lit else (0.15, 0.2, 0.28),
                _AIR_CELSIUS + (6 if is_lit else 0),
            )
            canvas.fill_rectangle(scene, (left, top, left + 0.03, top + 0.04), pane)


def _draw_tree(
    scene: Canvas, x: float, y: float, scale: float, random: np.random.Generator
) -> None:
    bark = create_material((0.3, 0.2, 0.12), _AIR_CELSIUS + 1)
    canvas.fill_rectangle(scene, (x - 0.06 * scale, y - scale, x + 0.06 * scale, y), bark)
    for _ in range(6):
        leaves = create_material(
            np.array([0.15, 0.42, 0.15]) * random.uniform(0.6, 1.3), _AIR_CELSIUS - 1.5
        )
        center = random.normal((x, y - 1.2 * scale), 0.16 * scale)
        canvas.fill_ellipse(scene, center, (0.3 * scale, 0.25 * scale), leaves)


def _draw_car(scene: Canvas, x: float, y: float, scale: float, random: np.random.Generator) -> None:
    paint = create_material(random.uniform(0.1, 0.9, 3), _AIR_CELSIUS + random.uniform(3, 6))
    cabin = np.array([(-0.45, -0.4), (-0.33, -0.72), (0.33, -0.72), (0.45, -0.4)])
    canvas.fill_polygon(
        scene, cabin * scale + (x, y), create_material((0.12, 0.16, 0.2), _AIR_CELSIUS - 1)
    )
    for side in (-0.36, 0.36):
        tire = (x + side * scale, y - 0.08 * scale), (0.09 * scale, 0.12 * scale)
        canvas.fill_ellipse(scene, *tire, create_material(0.05, _AIR_CELSIUS + 14))
    canvas.fill_rectangle(
        scene, (x - scale / 2, y - 0.42 * scale, x + scale / 2, y - 0.12 * scale), paint
    )


def _draw_pedestrian(
    scene: Canvas, x: float, y: float, scale: float, random: np.random.Generator
) -> None:
    trousers = create_material(random.uniform(0.05, 0.4, 3), _AIR_CELSIUS + 8)
    for side in (-0.05, 0.05):
        leg = (x + side * scale, y - 0.2 * scale), (0.045 * scale, 0.22 * scale)
        canvas.fill_ellipse(scene, *leg, trousers)
    coat = create_material(random.uniform(0.1, 0.9, 3), _AIR_CELSIUS + 6)
    canvas.fill_ellipse(scene, (x, y - 0.55 * scale), (0.12 * scale, 0.2 * scale), coat)
    skin = create_material(np.array([0.9, 0.7, 0.58]) * random.uniform(0.45, 1), 33)
    canvas.fill_ellipse(scene, (x, y - 0.8 * scale), (0.06 * scale, 0.07 * scale), skin)


def render_street(seed: int, index: int, size: int) -> Record:
    random = np.random.default_rng([3, seed, index])
    scene = np.empty((size * OVERSAMPLING, size * OVERSAMPLING, 4), np.float32)
    horizon, vanishing_x = random.uniform((0.38, 0.3), (0.58, 0.7))
    zenith = create_material((0.35, 0.55, 0.9), _AIR_CELSIUS - 6)
    haze = create_material((0.8, 0.85, 0.9), _AIR_CELSIUS - 2)
    scene[:] = zenith + np.linspace(0, 1 / horizon, len(scene))[:, None, None] * (haze - zenith)
    canvas.fill_rectangle(
        scene, (0, horizon, 1, 1), create_material((0.3, 0.42, 0.22), _AIR_CELSIUS)
    )
    for x in random.uniform(-0.1, 0.95, random.integers(3, 8)):
        _draw_building(scene, x, horizon, random)
    for half_width, fill in (
        (0.75, create_material(0.3, _AIR_CELSIUS + 4)),
        (0.015, create_material(0.9, _AIR_CELSIUS + 2.5)),
    ):
        canvas.fill_polygon(
            scene, [(vanishing_x, horizon), (0.5 + half_width, 1), (0.5 - half_width, 1)], fill
        )
    for proximity in np.sort(random.uniform(0.1, 0.85, random.integers(4, 10))):
        kind = random.integers(3)
        side = random.choice((-1, 1)) * random.uniform(*((0.8, 1.3), (0.2, 0.5), (0, 1))[kind])
        x, y = (
            vanishing_x + proximity * (0.5 + side - vanishing_x),
            horizon + proximity * (1 - horizon),
        )
        (_draw_tree, _draw_car, _draw_pedestrian)[kind](scene, x, y, 0.5 * proximity, random)
    scene += canvas.draw_smooth_noise(random, scene.shape, 16)[..., None] * create_material(
        0.02, 0.25
    )
    visible, thermal = _SENSOR.capture_record(
        scene * create_material(random.uniform(0.4, 1.1), 1), random
    )
    return Record(f"street{index:04}", visible, thermal, "phantom_scenes", _SENSOR.name)
