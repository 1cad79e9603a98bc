"""Frontal color and temperature textures of a face and of glasses."""

import cv2
import numpy as np

from thermojax.simulation import anatomy
from thermojax.simulation.anatomy import Expression, Person
from thermojax.simulation.canvas import Canvas, create_material, draw_smooth_noise

_PIXELS_PER_CM = 8
_HALF_SIZE_CM = 12
_SHAPE = (2 * _HALF_SIZE_CM * _PIXELS_PER_CM,) * 2
_AXIS = ((np.arange(_SHAPE[0]) + 0.5) / _PIXELS_PER_CM - _HALF_SIZE_CM).astype(np.float32)
_X = _AXIS[None]
_Y = _AXIS[:, None]
_SUBPIXEL_BITS = 4


def sample_texture(texture: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Returns the texture's values at the coordinate maps `x` and `y`, in centimeters."""
    x, y = ((axis + _HALF_SIZE_CM) * _PIXELS_PER_CM - 0.5 for axis in (x, y))
    return cv2.remap(texture, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _create_gaussian_pair(x: float, y: float, width: float, height: float) -> np.ndarray:
    """Returns a Gaussian at (x, y) and its reflection about the midline."""
    horizontal_profile = np.exp(-(((np.abs(_X) - np.float32(abs(x))) / np.float32(width)) ** 2) / 2)
    return horizontal_profile * np.exp(-(((_Y - np.float32(y)) / np.float32(height)) ** 2) / 2)


def _rasterize_shape(points: np.ndarray, stroke_cm: float = 0) -> np.ndarray:
    """Returns the coverage of a filled polygon or, with `stroke_cm`, of a polyline."""
    mask = np.zeros(_SHAPE, np.uint8)
    path = [
        np.rint(((points + _HALF_SIZE_CM) * _PIXELS_PER_CM - 0.5) * 2**_SUBPIXEL_BITS).astype(
            np.int32
        )
    ]
    if stroke_cm:
        thickness = max(1, round(stroke_cm * _PIXELS_PER_CM))
        cv2.polylines(mask, path, False, [255], thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
    else:
        cv2.fillPoly(mask, path, [255], cv2.LINE_AA, _SUBPIXEL_BITS)
    return mask * np.float32(1 / 255)


def _blend_material(texture: Canvas, coverage: np.ndarray, color: object, celsius: float) -> None:
    is_covered = coverage > 0.01
    texture[is_covered] += coverage[is_covered][:, None] * (
        create_material(color, celsius) - texture[is_covered]
    )


def _render_skin(person: Person) -> Canvas:
    """Renders the expression-independent texture: mottling, a cool nose and cheeks, and vessels."""
    random = np.random.default_rng([1, *person.seed])
    eye_x, eye_y, *_ = person.eye
    sockets = _create_gaussian_pair(eye_x - 0.4, eye_y, 1.6, 1.1)
    cheeks = _create_gaussian_pair(4.4, 3.4, 1.7, 1.9)
    shade = 1 + 0.025 * draw_smooth_noise(random, _SHAPE, 14) - 0.2 * sockets
    shade -= 0.6 * _create_gaussian_pair(person.nose[1] * 0.48, person.nose[0], 0.3, 0.2)
    celsius = (
        0.3 * draw_smooth_noise(random, _SHAPE, 9)
        + 0.6 * _create_gaussian_pair(0, -4, 4, 2)
        + 0.7 * sockets
    )
    celsius -= person.cheek_cooling * cheeks
    celsius -= person.nose_cooling * _create_gaussian_pair(0, person.nose[0] - 1.1, 1.1, 1.5)
    for _ in range(5):
        start = random.uniform((-6, -6), (6, 7))
        vessel = _rasterize_shape(start + np.cumsum(random.normal((0, -0.7), 0.6, (6, 2)), 0), 0.35)
        celsius += 0.6 * cv2.GaussianBlur(vessel, (0, 0), 2)
    texture = np.dstack([shade[..., None] * person.skin, person.skin_celsius + celsius])
    texture = texture.astype(np.float32)
    jaw = (_Y - person.nose[0] - 0.8 + 0.06 * _X**2).clip(0, 1)
    _blend_material(texture, person.beard * jaw, person.hair, person.skin_celsius - 3)
    return texture


def render_face_texture(person: Person, expression: Expression) -> Canvas:
    texture = _render_skin(person)
    points = person.compute_landmarks(expression)
    skin_celsius = person.skin_celsius
    eye_x, eye_y, eye_width, _ = person.eye
    pupil_distance = np.hypot(np.abs(_X) - np.float32(eye_x), _Y - np.float32(eye_y))
    for brow, eye in zip(anatomy.BROWS, anatomy.EYES, strict=True):
        _blend_material(
            texture,
            0.9 * _rasterize_shape(points[brow], person.brow[2]),
            0.6 * person.hair,
            skin_celsius - 1.8,
        )
        opening = _rasterize_shape(points[eye])
        _blend_material(texture, opening, 0.92, skin_celsius + 0.2)
        _blend_material(texture, opening * (pupil_distance < 0.6), person.iris, skin_celsius - 0.6)
        _blend_material(texture, opening * (pupil_distance < 0.25), 0.02, skin_celsius - 0.6)
        _blend_material(
            texture, 0.8 * _rasterize_shape(points[eye][:4], 0.1), 0.1, skin_celsius - 0.5
        )
    canthi = _create_gaussian_pair(eye_x - eye_width - 0.15, eye_y, 0.5, 0.55)
    texture[..., 3] += np.minimum(1.2 * canthi, 1) * (skin_celsius + 1.8 - texture[..., 3])

    _blend_material(
        texture,
        _rasterize_shape(points[anatomy.LIPS]),
        person.skin * (0.88, 0.56, 0.58),
        skin_celsius + 0.3,
    )
    shows_teeth = expression.smile > expression.gape + 0.2
    mouth_material = (
        (0.9, skin_celsius - 2.5) if shows_teeth else ((0.16, 0.04, 0.05), skin_celsius + 1.3)
    )
    _blend_material(texture, _rasterize_shape(points[anatomy.MOUTH]), *mouth_material)
    for side in (-1, 1):
        fold = [(person.nose[1] + 0.3, person.nose[0] - 0.4), points[54] + (0.5, -0.2)]
        furrow = [(0.45, eye_y - 1.0), (0.6, eye_y - 2.8)]
        for line, depth in ((fold, expression.smile), (furrow, expression.frown)):
            crease = _rasterize_shape(np.array(line) * (side, 1), 0.2)
            _blend_material(texture, 0.6 * depth * crease, 0.5 * person.skin, skin_celsius + 1)
    return texture


def render_glasses_texture(person: Person, random: np.random.Generator) -> np.ndarray:
    """Returns the coverage of the rims and of the lenses, as two channels."""
    eye_x, eye_y, *_ = person.eye
    height = random.uniform(1.5, 2.2)
    power = random.uniform(2, 4)
    x, y = (np.abs(_X) - eye_x - 0.1) / (eye_x - 0.6), (_Y - eye_y - 0.2) / height
    radius = (np.abs(x) ** power + np.abs(y) ** power) ** (1 / power)
    bar = (np.abs(_Y - eye_y + 0.5) < 0.17) & (np.abs(_X) < person.radii[0] - 0.3) & (radius > 1)
    return np.dstack([(np.abs(radius - 1) < 0.09) | bar, radius < 1]).astype(np.float32)
