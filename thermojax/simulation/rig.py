"""A simulated camera pair and blackbody, which record a `Walk`.

The thermal camera measures radiance: the skin's emission and reflection, attenuated by the air and
blurred by the lens. This model is implemented independently of the screener's, so that each tests
the other.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from thermojax.imaging import boxes, geometry
from thermojax.imaging.color import RgbImage
from thermojax.imaging.thermal import ZERO_CELSIUS, Thermal
from thermojax.screening.calibration import Blackbody, Room
from thermojax.screening.streams.pairs import Pair, Stream
from thermojax.simulation.portraits import render_room
from thermojax.simulation.walks import AIR_CELSIUS, SPRITE, SPRITE_DISTANCE_M, Walk, Walker

FRAMES_PER_SECOND = 8
_PLANCK_KELVIN = 1438.8  # hc/kλ at 10 µm.
_ABSORPTION_PER_M = 0.005
_BLACKBODY_SIZE_M = np.full(2, 0.12)
_BLACKBODY_DISTANCE_M = 2.0
_BLACKBODY_CELSIUS = 35.0
_CUP_SIZE_M = np.array([0.07, 0.09])
_VISIBLE_LAG_SECONDS = 0.006
_OVERSAMPLED_WIDTH = 640


def _compute_radiance(celsius: np.ndarray | float) -> np.ndarray:
    """Returns the radiance in excess of ambient, which emissivity and absorption only scale."""
    emitted, air = (
        1 / np.expm1(_PLANCK_KELVIN / (t + ZERO_CELSIUS)) for t in (celsius, AIR_CELSIUS)
    )
    return np.asarray(emitted - air, np.float32)


def _compute_celsius(radiance: np.ndarray) -> np.ndarray:
    air = np.float32(1 / np.expm1(_PLANCK_KELVIN / (AIR_CELSIUS + ZERO_CELSIUS)))
    return _PLANCK_KELVIN / np.log(1 + 1 / (radiance + air)) - ZERO_CELSIUS


class Lens(NamedTuple):
    """A pinhole camera. `downward_slope` is the drop of its optical axis per meter ahead."""

    shape: tuple[int, int]
    focal_px: float
    position_m: tuple[float, float] = (0, 0)
    downward_slope: float = 0
    roll: float = 0

    def compute_projection(self, position: np.ndarray) -> geometry.Matrix:
        """Returns the map to pixels from meters about `position`, in the plane facing the rig."""
        return (
            geometry.create_translation(
                self.shape[1] / 2, self.shape[0] / 2 - self.downward_slope * self.focal_px
            )
            @ geometry.create_centered_similarity((0, 0), self.focal_px / position[2], self.roll)
            @ geometry.create_translation(*(position[:2] - self.position_m))
        )

    @property
    def blackbody_position(self) -> np.ndarray:
        """The position of the blackbody in meters, at the top left of the view."""
        return np.array([-0.26, self.downward_slope - 0.19, 1]) * _BLACKBODY_DISTANCE_M + (
            *self.position_m,
            0,
        )

    def project_box(self, position: np.ndarray, size_m: np.ndarray) -> np.ndarray:
        return boxes.transform_boxes(
            boxes.create_centered(np.zeros(2), size_m), self.compute_projection(position)
        )


def _paste_sprite(
    frame: np.ndarray, sprite: np.ndarray, mask: np.ndarray, lens: Lens, position: np.ndarray
) -> None:
    """Pastes a sprite into `frame`, replicating its last row downwards to extend the body."""
    matrix = lens.compute_projection(position) @ geometry.create_scaling(
        SPRITE_DISTANCE_M / SPRITE.focal_px
    )
    matrix = matrix @ geometry.create_translation(-SPRITE.size / 2, -SPRITE.size / 2)
    sprite_box = boxes.transform_boxes(np.array(geometry.get_image_box(mask.shape), float), matrix)
    x0, y0, x1, _ = sprite_box.clip(0, lens.shape[::-1] * 2).astype(int)
    if (window := frame[y0:, x0:x1]).size:
        matrix = geometry.create_translation(-x0, -y0) @ matrix
        warped_mask = geometry.warp_image(mask, matrix, window.shape)
        cv2.copyTo(
            geometry.warp_image(sprite, matrix, window.shape),
            (warped_mask > 127).view(np.uint8),
            window,
        )


def _fill_box(frame: np.ndarray, box: np.ndarray, value: object) -> None:
    x0, y0, x1, y1 = np.rint(box).clip(0).astype(int)
    frame[y0:y1, x0:x1] = value


@dataclasses.dataclass(frozen=True)
class PhantomRig:
    """The thermal camera is `width` pixels wide, with a field of 35°. The visible one is full HD.

    Attributes:
        height_m: The height above head level. At 0, people occlude those behind them.
    """

    width: int = 640
    paired: bool = True
    blur_px: float = 0.7
    height_m: float = 0.35

    @property
    def camera(self) -> str:
        return f"phantom-{self.width}"

    def _create_lens(self, shape: tuple[int, int]) -> Lens:
        return Lens(shape, shape[1] / 0.64, (0, -self.height_m), 0.9 * self.height_m)

    @property
    def thermal(self) -> Lens:
        return self._create_lens(
            (512 if self.width == _OVERSAMPLED_WIDTH else self.width * 3 // 4, self.width)
        )

    @property
    def room(self) -> Room:
        box = (
            self.thermal.project_box(self.thermal.blackbody_position, _BLACKBODY_SIZE_M)
            .round(1)
            .tolist()
        )
        return Room(AIR_CELSIUS, 50, Blackbody(box, _BLACKBODY_CELSIUS, _BLACKBODY_DISTANCE_M))

    def film_walk(self, walk: Walk) -> Stream:
        return Stream(self.camera, self._render_pairs(walk))

    def _render_pairs(self, walk: Walk) -> Iterator[Pair]:
        random = np.random.default_rng([8, *walk.walkers[0].seed])
        shape = self.thermal.shape
        oversampled_lens = self._create_lens(
            (shape[0] * _OVERSAMPLED_WIDTH // self.width, _OVERSAMPLED_WIDTH)
        )
        visible = Lens(
            (1080, 1920),
            1650,
            (0.09, oversampled_lens.position_m[1] - 0.01),
            oversampled_lens.downward_slope,
            0.7,
        )
        background = render_room(256, AIR_CELSIUS, random)
        background_radiance = _compute_radiance(
            cv2.resize(background[..., 3].clip(max=AIR_CELSIUS + 3), oversampled_lens.shape[::-1])
        )
        background_colors = _quantize_colors(cv2.resize(background[..., :3], visible.shape[::-1]))
        noise = 0.05 * random.standard_normal((shape[0] + 97, shape[1] + 97), np.float32)
        visible_noise = (
            random.integers(5, size=(1080 + 97, 1920, 3), dtype=np.uint8) if self.paired else None
        )
        sprites: dict[Walker, tuple[np.ndarray, ...]] = {}
        for time in np.arange(0, walk.seconds, 1 / FRAMES_PER_SECOND).tolist():
            sprites = {w: sprites.get(w) or _render_sprites(w) for w in walk.list_present(time)}
            row = int(time * FRAMES_PER_SECOND * 31) % 97
            column = int(random.integers(97))
            if not walk.is_frozen(time):
                radiance = cv2.resize(
                    _render_radiance(background_radiance, oversampled_lens, sprites, time),
                    shape[::-1],
                    None,
                    0,
                    0,
                    cv2.INTER_AREA,
                )
                celsius = _compute_celsius(cv2.GaussianBlur(radiance, (0, 0), self.blur_px))
                celsius += noise[row : row + shape[0], column : column + shape[1]]
                thermal = Thermal(
                    celsius + np.float32(walk.get_sensor_error(time)), "celsius", simulated=True
                )
            visible_image = None
            if visible_noise is not None:
                visible_image = _render_visible(
                    background_colors, visible, sprites, time + _VISIBLE_LAG_SECONDS
                )
                cv2.add(visible_image, visible_noise[row : row + 1080], visible_image)
            yield Pair(time, thermal, visible_image)


def _quantize_colors(colors: np.ndarray) -> RgbImage:
    return np.rint(colors.clip(0, 1) * 255).astype(np.uint8)


def _render_sprites(walker: Walker) -> tuple[np.ndarray, ...]:
    canvas, mask = walker.render()
    return (
        0.98 * _compute_radiance(canvas[..., 3]),
        _quantize_colors(canvas[..., :3]),
        mask.astype(np.uint8) * 255,
    )


def _render_radiance(background: np.ndarray, lens: Lens, sprites: dict, time: float) -> np.ndarray:
    frame = background.copy()
    for walker in sorted(
        [None, *sprites], key=lambda w: -(w.get_position(time) if w else lens.blackbody_position)[2]
    ):
        position = walker.get_position(time) if walker else lens.blackbody_position
        transmittance = float(np.exp(-_ABSORPTION_PER_M * position[2]))
        if walker is None:
            blackbody_radiance = 0.97 * transmittance * _compute_radiance(_BLACKBODY_CELSIUS)
            _fill_box(frame, lens.project_box(position, _BLACKBODY_SIZE_M), blackbody_radiance)
            continue
        radiance, _, mask = sprites[walker]
        _paste_sprite(frame, transmittance * radiance, mask, lens, position)
        if walker.cup:
            _fill_box(
                frame,
                lens.project_box(walker.get_cup_position(time), _CUP_SIZE_M),
                _compute_radiance(60),
            )
    return frame


def _render_visible(background: RgbImage, lens: Lens, sprites: dict, time: float) -> RgbImage:
    frame = background.copy()
    for walker, (_, colors, mask) in sprites.items():
        _paste_sprite(frame, colors, mask, lens, walker.get_position(time))
        if walker.cup:
            _fill_box(frame, lens.project_box(walker.get_cup_position(time), _CUP_SIZE_M), 235)
    return frame
