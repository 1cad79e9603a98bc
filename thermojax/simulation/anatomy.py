"""A person's fixed traits, and the positions of their 68 landmarks under an expression.

Lengths are in centimeters from the head's center: x to the image's right, y down, z to the back.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

JAW = slice(0, 17)
BROWS = (slice(17, 22), slice(22, 27))
NOSE = slice(27, 36)
EYES = (slice(36, 42), slice(42, 48))
LIPS = slice(48, 60)
MOUTH = slice(60, 68)


class Expression(NamedTuple):
    """Expression intensities, each from 0 to 1."""

    smile: float = 0
    frown: float = 0
    gape: float = 0


@dataclasses.dataclass(frozen=True)
class Person:
    seed: tuple[int, ...]
    radii: Float[np.ndarray, "3"]
    taper: float
    eye: Float[np.ndarray, "4"]  # x, y, half width, half height
    brow: Float[np.ndarray, "3"]  # lift above the eye, arch, thickness
    nose: Float[np.ndarray, "3"]  # y of the nostrils, half width, height
    mouth: Float[np.ndarray, "3"]  # y, half width, lip thickness
    skin: Float[np.ndarray, "3"]
    iris: Float[np.ndarray, "3"]
    hair: Float[np.ndarray, "3"]
    hairline: float
    hair_depth: float
    hair_length: float
    beard: float
    skin_celsius: float
    nose_cooling: float
    cheek_cooling: float

    @classmethod
    def create(cls, *seed: int) -> "Person":
        random = np.random.default_rng([0, *seed])
        uniform = random.uniform
        tone = uniform(0, 1)
        nose = uniform((3.3, 1.35, 1.6), (4.3, 2.0, 2.5))
        hair = np.array([(0.1, 0.08, 0.07), (0.33, 0.2, 0.11), (0.7, 0.55, 0.3), (0.62, 0.62, 0.6)])
        return cls(
            seed,
            radii=uniform((7.0, 10.6, 8.8), (8.2, 11.8, 9.8)),
            taper=uniform(0.05, 0.3),
            eye=uniform((2.85, -0.9, 1.25, 0.42), (3.5, 0.1, 1.55, 0.62)),
            brow=uniform((1.3, 0.15, 0.25), (1.9, 0.6, 0.55)),
            nose=nose,
            mouth=uniform((nose[0] + 2.2, 2.1, 0.55), (nose[0] + 2.8, 2.8, 0.95)),
            skin=np.array([0.96, 0.79, 0.68]) * (1 - tone) + np.array([0.42, 0.27, 0.19]) * tone,
            iris=uniform(0.05, (0.35, 0.35, 0.45)),
            hair=random.choice(hair, p=(0.4, 0.3, 0.2, 0.1)) * uniform(0.8, 1.2),
            hairline=uniform(-7.8, -4.8),
            hair_depth=uniform(0.3, 1.5),
            hair_length=random.choice((0, uniform(2, 8)), p=(0.6, 0.4)),
            beard=random.choice((0, uniform(0.3, 0.8)), p=(0.75, 0.25)),
            skin_celsius=random.normal(33.9, 0.4),
            nose_cooling=uniform(0.5, 3.5),
            cheek_cooling=uniform(0.4, 2.0),
        )

    def compute_half_width(self, y: np.ndarray) -> np.ndarray:
        """Returns the x radius of the head's ellipsoid at `y`. It narrows towards the chin."""
        return float(self.radii[0]) * (
            1 - self.taper * np.clip(y / float(self.radii[1]), 0, 1) ** 2
        )

    def get_nose_shape(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the center and radii of the nose's ellipsoid."""
        base, half_width, height = self.nose
        radii = np.array([half_width * 0.85, 2.7, height + 1.2])
        return np.array([0, base - 2.1, 1.5 - self.radii[2]]), radii

    def project_to_surface(self, points: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n 3"]:
        """Projects (x, y) points along z onto the front surface of the head."""
        x, y = points.T
        depth_squared = 1 - (x / self.compute_half_width(y)) ** 2 - (y / self.radii[1]) ** 2
        z = -self.radii[2] * np.sqrt(depth_squared.clip(0))
        center, radii = self.get_nose_shape()
        depth_squared = 1 - np.square((points - center[:2]) / radii[:2]).sum(1)
        nose = np.where(depth_squared > 0, center[2] - radii[2] * np.sqrt(depth_squared.clip(0)), 0)
        return np.column_stack([points, np.minimum(z, nose)])

    def compute_landmarks(self, expression: Expression) -> Float[np.ndarray, "68 2"]:
        """Returns the frontal landmarks in the iBUG order."""
        smile, frown, gape = expression
        eye_x, eye_y, eye_width, eye_height = self.eye
        angles = np.linspace(0, np.pi, 17)
        jaw_y = 0.96 * self.radii[1] * np.sin(angles)
        jaw = np.column_stack([-0.96 * self.compute_half_width(jaw_y) * np.cos(angles), jaw_y])

        medial_fractions = np.linspace(0, 1, 5)
        lift, arch, _ = self.brow
        brow_y = (
            eye_y
            - lift
            - arch * np.sin(np.pi * medial_fractions)
            + frown * (1.2 * medial_fractions - 0.3)
        )
        brow = np.column_stack([-eye_x - 2.0 + (3.8 + 0.5 * frown) * medial_fractions, brow_y])

        base, nose_width, _ = self.nose
        bridge = np.column_stack([np.zeros(4), np.linspace(eye_y, base - 0.9, 4)])
        lateral_fractions = np.linspace(-1, 1, 5)
        nostrils = np.column_stack(
            [0.8 * nose_width * lateral_fractions, base + 0.3 - 0.4 * np.abs(lateral_fractions)]
        )

        angles = np.arange(6) * np.pi / 3
        opening = eye_height * (1 - 0.25 * smile - 0.35 * frown)
        eye = np.column_stack(
            [-eye_x - eye_width * np.cos(angles), eye_y - opening * np.sin(angles)]
        )

        mouth_y, mouth_width, lip = self.mouth
        mouth_width *= 1 + 0.28 * smile - 0.22 * gape
        lip_gap = 0.02 + 0.45 * smile + 1.2 * gape

        def create_lip_contour(point_count: int, width: float, height: float) -> np.ndarray:
            angles = np.arange(point_count) * 2 * np.pi / point_count
            curvature = (0.6 * frown - 1.1 * smile) * np.cos(angles) ** 2
            y = mouth_y + 0.7 * gape + 0.3 * smile + curvature - height * np.sin(angles)
            return np.column_stack([-width * np.cos(angles), y])

        mirror = np.array([-1, 1])
        return np.concatenate([
            jaw, brow, brow[::-1] * mirror, bridge, nostrils, eye, eye[[3, 2, 1, 0, 5, 4]] * mirror,
            create_lip_contour(12, mouth_width, lip + lip_gap),
            create_lip_contour(8, 0.85 * mouth_width, lip_gap),
        ])  # fmt: skip
