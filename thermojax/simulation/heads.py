"""Ray casting of a head and shoulders, built from ellipsoids, with a pinhole camera."""

import copy
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float

from thermojax.imaging import geometry
from thermojax.records import FaceAnnotation
from thermojax.simulation import textures
from thermojax.simulation.anatomy import Expression, Person
from thermojax.simulation.canvas import Canvas, create_material, draw_smooth_noise

Vectors = Float[np.ndarray, "3 h w"]

_STRIDE = 4


class Camera(NamedTuple):
    """A pinhole camera at the origin, facing +z, with its principal point at the image center."""

    size: int
    focal_px: float

    def compute_rays(self) -> Vectors:
        axis = ((np.arange(self.size) + 0.5 - self.size / 2) / self.focal_px).astype(np.float32)
        return np.stack(np.broadcast_arrays(axis[None], axis[:, None], np.float32(1)))

    def project(self, points: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, "n 2"]:
        return points[:, :2] / points[:, 2:] * self.focal_px + self.size / 2


@dataclasses.dataclass(frozen=True)
class Pose:
    """A person's pose and accessories. The position is in centimeters, and angles in degrees."""

    person: Person
    expression: Expression
    position: Float[np.ndarray, "3"]
    pitch_yaw_roll: Float[np.ndarray, "3"]
    glasses: bool
    hat: bool

    def compute_rotation(self, angle_fraction: float = 1) -> Float[np.ndarray, "3 3"]:
        pitch, yaw, roll = (
            cv2.Rodrigues(v)[0] for v in np.diag(np.radians(self.pitch_yaw_roll) * angle_fraction)
        )
        return roll @ yaw @ pitch

    def compute_annotation(self, camera: Camera) -> FaceAnnotation:
        """Returns the landmarks, and the box that encloses them and the forehead."""
        forehead = [(x, -0.6 * self.person.radii[1]) for x in (-4.5, 0, 4.5)]
        frontal_points = np.concatenate([self.person.compute_landmarks(self.expression), forehead])
        points = camera.project(
            self.person.project_to_surface(frontal_points) @ self.compute_rotation().T
            + self.position
        )
        return FaceAnnotation.create(
            np.clip(geometry.compute_bounds(points), 0, camera.size), points[:68]
        )


class _Rasterizer:
    """Draws the surfaces of one rigid body, nearest first, onto a canvas with a depth buffer."""

    def __init__(
        self, canvas: Canvas, depth: np.ndarray, rays: Vectors, light: np.ndarray, transform: tuple
    ) -> None:
        rotation, position = transform
        self.canvas = canvas
        self.depth = depth
        self.rays = np.einsum("ji,jhw->ihw", rotation.astype(np.float32), rays)
        self.camera_position = (-position @ rotation).astype(np.float32)[:, None, None]
        self.light = (light @ rotation).astype(np.float32)

    def crop_around(self, center: object, radius: float) -> "_Rasterizer":
        """Returns a rasterizer for only the region that a sphere can cover, which is faster."""
        to_center = np.asarray(center) - self.camera_position.ravel()
        coarse = self.rays[:, ::_STRIDE, ::_STRIDE]
        projection_squared = np.tensordot(to_center, coarse, 1) ** 2 / np.square(coarse).sum(0)
        rows, columns = np.nonzero(to_center @ to_center - projection_squared < radius**2)
        window = tuple(
            slice(max(0, indices.min() - 2) * _STRIDE, (indices.max() + 3) * _STRIDE)
            for indices in ((rows, columns) if len(rows) else np.zeros((2, 1), int))
        )
        cropped = copy.copy(self)
        cropped.canvas = self.canvas[window]
        cropped.depth = self.depth[window]
        cropped.rays = np.ascontiguousarray(self.rays[:, *window])
        return cropped

    def intersect_ellipsoid(
        self, center: object, radii: object
    ) -> tuple[np.ndarray, Vectors, Vectors]:
        """Returns each ray's depth (infinite for a miss), nearest point, and surface normal."""
        sizes = [np.asarray(r, np.float32) for r in radii]  # type: ignore[attr-defined]
        scale = 1 / np.stack(np.broadcast_arrays(*sizes, np.ones((1, 1), np.float32))[:3])
        start = (self.camera_position - np.asarray(center, np.float32)[:, None, None]) * scale
        rays = self.rays * scale
        length = np.square(rays).sum(0)
        closest = -(start * rays).sum(0) / length
        inside = 1 - np.square(start + closest * rays).sum(0)
        depth = closest - np.sqrt(inside.clip(0) / length)
        normals = (start + depth * rays) * scale
        return (
            np.where(inside > 0, depth, np.inf),
            self.camera_position + depth * self.rays,
            normals,
        )

    def draw_ellipsoid(
        self,
        center: object,
        radii: object,
        surface: np.ndarray | Callable[[Vectors], Canvas],
        is_included: Callable[[Vectors], np.ndarray] | None = None,
    ) -> None:
        depth, points, normals = self.intersect_ellipsoid(center, radii)
        is_visible = (depth < self.depth) & (is_included(points) if is_included else True)
        values = surface(points) if callable(surface) else surface
        normals /= np.linalg.norm(normals, axis=0)
        illumination = 0.55 + 0.55 * np.einsum("i,ihw->hw", self.light, normals).clip(0)
        shaded = values * cv2.merge(
            [illumination, illumination, illumination, np.ones_like(illumination)]
        )
        # Emissivity falls at grazing angles, so edges look cooler.
        grazing = 1 - np.abs((normals * self.rays).sum(0)) / np.linalg.norm(self.rays, axis=0)
        shaded[..., 3] -= 2 * grazing * grazing * grazing
        cv2.copyTo(shaded, is_visible.view(np.uint8), self.canvas)
        np.copyto(self.depth, depth, where=is_visible)


def draw_person(
    canvas: Canvas, camera: Camera, pose: Pose, air_celsius: float, random: np.random.Generator
) -> None:
    """Draws a person onto `canvas`, lit from a random direction."""
    person = pose.person
    rays = camera.compute_rays()
    depth = np.full(canvas.shape[:2], np.inf, np.float32)
    light = np.append(random.uniform((-0.9, -0.8), (0.9, 0.2)), -1)
    light /= np.linalg.norm(light)
    head, body = (
        _Rasterizer(
            canvas, depth, rays, light, (pose.compute_rotation(angle_fraction), pose.position)
        )
        for angle_fraction in (1, 0.3)
    )
    width, height, length = person.radii
    skin_celsius = person.skin_celsius

    def create_noisy_surface(
        color: object, celsius: float, cell_count: int
    ) -> Callable[[Vectors], Canvas]:
        noise = draw_smooth_noise(random, (cell_count, cell_count), cell_count)[..., None]
        coarse = create_material(color, celsius) + noise * create_material(
            0.07 * np.asarray(color), 0.3
        )
        return lambda points: cv2.resize(coarse, points.shape[:0:-1])

    shirt = create_noisy_surface(
        random.uniform(0.1, 0.9, 3), air_celsius + random.uniform(5, 7), 12
    )
    body.crop_around((0, 36, 4), 23).draw_ellipsoid((0, 36, 4), (23, 22, 11), shirt)
    neck = create_material(0.85 * person.skin, skin_celsius + 0.5)
    body.crop_around((0, 12, 2.5), 9).draw_ellipsoid((0, 12, 2.5), (0.68 * width, 14, 5.4), neck)

    face = textures.render_face_texture(person, pose.expression)

    def sample_skin(points: Vectors) -> Canvas:
        return textures.sample_texture(face, points[0], points[1])

    skull = head.crop_around((0, 0, 0), height)
    tapered = person.compute_half_width(skull.intersect_ellipsoid((0, 0, 0), person.radii)[1][1])
    tapered = person.compute_half_width(
        skull.intersect_ellipsoid((0, 0, 0), (tapered, height, length))[1][1]
    )
    skull.draw_ellipsoid((0, 0, 0), (tapered, height, length), sample_skin)
    head.crop_around(person.get_nose_shape()[0], 4).draw_ellipsoid(
        *person.get_nose_shape(), sample_skin
    )
    for side in (-1, 1):
        ear = side * width, 1, 0.8
        head.crop_around(ear, 3).draw_ellipsoid(
            ear, (1.0, 2.8, 1.5), create_material(person.skin, skin_celsius - 2.5)
        )

    hair = create_noisy_surface(person.hair, skin_celsius - 3.5 - 2.5 * person.hair_depth, 40)

    def is_on_scalp(p: Vectors) -> np.ndarray:
        return p[1] < person.hairline + 0.035 * p[0] ** 2 + 0.7 * (p[2] + 5).clip(0)

    crown = head.crop_around((0, -5, 0), 11.5)
    radii = person.radii + person.hair_depth
    crown.draw_ellipsoid((0, -0.4, 0.4), radii, hair, is_on_scalp)
    crown.draw_ellipsoid(
        (0, -0.4, 0.4), radii * (1, 1, 0.3), hair, is_on_scalp
    )  # Closes the shell.
    if person.hair_length:
        nape = 0, person.hair_length, 4
        head.crop_around(nape, height + 2).draw_ellipsoid(
            nape, (width + 1.8, height + 2, 6.5), hair
        )
    if pose.hat:
        felt = create_noisy_surface(random.uniform(0.1, 0.8, 3), air_celsius + 3.5, 20)
        head.draw_ellipsoid((0, -1.2, 0), person.radii + 2, felt, lambda p: p[1] < -5)
        head.draw_ellipsoid((0, -5.4, -2), (width + 2.2, 0.8, length + 4), felt)
    if pose.glasses:
        _draw_glasses(skull, person, air_celsius, random)


def _draw_glasses(
    head: _Rasterizer, person: Person, air_celsius: float, random: np.random.Generator
) -> None:
    """Draws glasses, whose lenses transmit visible light and are opaque in the thermal band."""
    depth = (np.float32(-person.radii[2] - 0.9) - head.camera_position[2]) / head.rays[2]
    x, y, _ = head.camera_position + depth * head.rays
    coverage = textures.sample_texture(textures.render_glasses_texture(person, random), x, y)
    rims, lenses = np.moveaxis(coverage * (depth < head.depth)[..., None], -1, 0)
    color = head.canvas[..., :3]
    celsius = head.canvas[..., 3]
    color *= 1 - 0.12 * lenses[..., None]
    color += rims[..., None] * (random.uniform(0.02, 0.3, 3).astype(np.float32) - color)
    celsius += np.maximum(rims, lenses) * (air_celsius + 4 - celsius)
