"""A canvas that holds both spectra, and the two simulated sensors that capture it."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float

from thermojax.imaging.color import RgbImage
from thermojax.imaging.thermal import Thermal

Material = Float[np.ndarray, "4"]  # Red, green and blue from 0 to 1, then °C.
Canvas = Float[np.ndarray, "h w 4"]

OVERSAMPLING = 2


def create_material(color: object, celsius: float) -> Material:
    return np.append(np.broadcast_to(np.asarray(color), 3), celsius).astype(np.float32)


def draw_smooth_noise(
    random: np.random.Generator, shape: tuple[int, ...], cell_count: int
) -> np.ndarray:
    """Returns noise of about unit deviation, interpolated from a `cell_count` square grid."""
    coarse = random.standard_normal((cell_count, cell_count), np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def fill_rectangle(canvas: Canvas, box: tuple[float, float, float, float], fill: Material) -> None:
    """Fills (x0, y0, x1, y1), given as fractions of the canvas size."""
    x0, y0, x1, y1 = (np.clip(box, 0, 1) * len(canvas)).astype(int)
    canvas[y0:y1, x0:x1] = fill


def fill_ellipse(canvas: Canvas, center: object, radii: object, fill: Material) -> None:
    """Fills an ellipse, given in fractions of the canvas size."""
    x, y, a, b = (np.concatenate([center, radii]) * len(canvas)).astype(int).tolist()  # type: ignore[list-item]
    cv2.ellipse(canvas, (x, y), (a, b), 0, 0, 360, fill.tolist(), -1)


def fill_polygon(canvas: Canvas, points: object, fill: Material) -> None:
    """Fills a polygon, given in fractions of the canvas size."""
    cv2.fillPoly(canvas, [(np.asarray(points) * len(canvas)).astype(np.int32)], fill.tolist())


class Sensor(NamedTuple):
    """A thermal camera whose error is quadratic: 0 at 35 °C and `cool_error` at 20 °C."""

    name: str
    blur_px: float
    noise_kelvin: float
    column_noise_kelvin: float
    cool_error: float

    def capture_record(
        self, canvas: Canvas, random: np.random.Generator
    ) -> tuple[RgbImage, Thermal]:
        scale = 1 / OVERSAMPLING
        downsampled = cv2.resize(canvas, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        noise = np.asarray(random.standard_normal(downsampled.shape, np.float32))
        visible = np.rint((downsampled[..., :3] + 0.01 * noise[..., :3]).clip(0, 1) * 255)
        celsius: np.ndarray = cv2.GaussianBlur(downsampled[..., 3], (0, 0), self.blur_px)
        relative_deficit = (35 - celsius) / 15
        celsius += self.cool_error * (0.7 * relative_deficit + 0.3 * relative_deficit**2)
        celsius += self.noise_kelvin * noise[..., 3]
        celsius += self.column_noise_kelvin * random.standard_normal(
            downsampled.shape[1], np.float32
        )
        return visible.astype(np.uint8), Thermal(celsius, "celsius", simulated=True)


SENSORS = (Sensor("sharp", 0.5, 0.04, 0.0, 0.0), Sensor("soft", 1.2, 0.1, 0.05, 2.0))
