"""Training batches of a few images each of several people."""

import collections
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.random import Generator

from thermojax.data.frames import CHANNELS, Views
from thermojax.data.people import group_by_person, list_sightings
from thermojax.data.sampling import retouching
from thermojax.data.sampling.augmentation import draw_pose, draw_reframing
from thermojax.data.sampling.plans import (
    BLOCK_SIZE,
    Block,
    Cutouts,
    Example,
    ImageSource,
    Plan,
    choose_rows,
)
from thermojax.data.sampling.retouching import DeviceImage
from thermojax.data.sampling.samplers import create_shuffled_order
from thermojax.runtime.framing import compute_face_transform
from thermojax.runtime.scanning import Crop


def _deform_face(
    crop: DeviceImage, scales: Float[Array, "2"], displacements: Float[Array, "2 4 4"]
) -> DeviceImage:
    """Scales the rows and columns about the center, and adds interpolated pixel `displacements`."""
    size = len(crop)
    center = (size - 1) / 2
    coordinates = (jnp.indices((size, size)) - center) * scales[:, None, None] + center
    coordinates += jax.image.resize(displacements, (2, size, size), "cubic")

    def resample_channel(channel: Array) -> Array:
        return jax.scipy.ndimage.map_coordinates(channel, list(coordinates), 1, "nearest")

    return jax.vmap(resample_channel, -1, -1)(crop)


@dataclasses.dataclass(frozen=True)
class People:
    """Each `group` of `images` crops shows one `person`, through as many cameras as possible.

    Attributes:
        view: `thermal`, `visible` or `both`.
        invented: The fraction of groups with a synthetic identity: two people blended, warped and
            optionally mirrored, identically in each image. This increases the effective number of
            identities.
        retouched: The fraction of crops whose gain and sharpness are changed to simulate another
            camera.
    """

    reads: ClassVar[str] = "views"
    view: str
    crop: Crop
    images: int
    invented: float
    retouched: float

    @property
    def required_fields(self) -> tuple[str, ...]:
        return "either" if self.view == "both" else self.view, "subjects"

    def create_zero_batch(self, batch_size: int) -> Example:
        shape = batch_size, self.crop.size, self.crop.size, CHANNELS.get(self.view, 1)
        zeros = np.zeros(batch_size, np.int32)
        labels = dict.fromkeys(("person", "group", "camera"), zeros)
        return {"crop": np.zeros(shape, np.float32), **labels}

    def draw(self, views: Views, weights: Sequence[float], seed: int) -> Plan:
        sightings = list_sightings(views)
        size = self.crop.size
        cameras = sorted({sighting.camera for sighting in sightings})
        image_indices = {key: n for n, key in enumerate({(s.view, s.frame): 0 for s in sightings})}
        image_keys = list(image_indices)
        sightings_by_person: dict[int, dict[str, list[int]]] = collections.defaultdict(dict)
        for index, sighting in enumerate(sightings):
            sightings_by_person[sighting.person].setdefault(sighting.camera, []).append(index)
        by_camera = {
            person: [rows[name] for name in sorted(rows)]
            for person, rows in sightings_by_person.items()
        }
        people = group_by_person(views.references).values()
        get_person_index = create_shuffled_order(
            [references[0].packaged.source.weight for references in people], seed
        )

        def read_image(index: int) -> np.ndarray:
            """Reads an image. For a model of both views, visible images are grayscale."""
            view, frame = image_keys[index]
            image = views.frames[view][frame].image
            return (
                image.mean(-1, keepdims=True) if (self.view, view) == ("both", "visible") else image
            )

        source = ImageSource(read_image, len(image_keys))

        @functools.lru_cache(maxsize=100_000)
        def list_framings(index: int) -> list[tuple]:
            """Lists crops by landmarks, by box and by neither; inference may use any."""
            sighting = sightings[index]
            frame = views.frames[sighting.view][sighting.frame]
            annotation = frame.get_annotation(sighting.subject)
            min_annotation_count = 1 if len(frame.boxes) > 1 or sighting.view == "visible" else 0
            matrices = {
                n: compute_face_transform(self.crop, frame.image, *annotation[:n])
                for n in {2, 1, min_annotation_count}
            }
            image_index = image_indices[sighting.view, sighting.frame]
            row = image_index, frame.size, cameras.index(sighting.camera)
            return [(*row, matrices[n]) for n in (2, 2, 2, 1, 1, min_annotation_count)]

        def select_sighting(person: int, draw_index: int) -> int:
            cycle, camera = divmod(draw_index, len(by_camera[person]))
            return by_camera[person][camera][cycle % len(by_camera[person][camera])]

        def plan_block(positions: range, random: Generator) -> Block:
            groups, indices_in_group = np.divmod(positions, self.images)
            count = len(positions)
            group_count = len(positions) // self.images
            repeat = functools.partial(np.repeat, repeats=self.images, axis=0)
            persons = repeat([get_person_index(group) for group in groups[:: self.images].tolist()])
            draw_indices = (
                repeat(random.integers(1 << 30, size=group_count)) + indices_in_group
            ).tolist()
            is_invented = repeat(random.random(group_count) < self.invented)
            blend_persons = np.where(
                is_invented,
                repeat(random.integers(len(sightings_by_person), size=group_count)),
                persons,
            )
            layers = []
            for layer_persons in (persons, blend_persons) if self.invented else (persons,):
                sighting_indices = map(select_sighting, layer_persons.tolist(), draw_indices)
                layers.append(choose_rows([*map(list_framings, sighting_indices)], random))
            indices, sizes, camera_labels, framings = (
                np.stack(column, 1) for column in zip(*layers, strict=True)
            )
            indices[~is_invented, 1:] = -1
            matrices = (
                draw_reframing(random, size, 0.03, 1.06, indices.shape)
                @ draw_pose(random, size, 6, np.zeros(indices.shape, bool))
                @ framings
            )
            aspect = random.uniform(-0.08, 0.08, group_count)
            scales = np.c_[1 - aspect, (1 + aspect) * random.choice((1, -1), group_count)]
            sigma_px = random.uniform(0.005, 0.02, count) * size
            return {
                "layers": Cutouts(source, size, indices, matrices, sizes),
                "is_invented": is_invented,
                "blend": repeat(random.uniform(0, 0.5, group_count)),
                "scales": repeat(scales),
                "displacements": repeat(random.normal(0, 0.025 * size, (group_count, 2, 4, 4))),
                "is_retouched": random.random(count) < self.retouched,
                "sigma_px": np.where(random.random(count) < 0.3, sigma_px, 0),
                "retouching": retouching.draw_retouching(random, (count,)),
                "labels": {
                    "person": persons,
                    "group": groups % 2**31,
                    "camera": camera_labels[:, 0],
                },
            }

        return Plan(
            plan_block, seed, self._augment_example, -(-BLOCK_SIZE // self.images) * self.images
        )

    def _augment_example(self, example: dict[str, Any]) -> dict[str, Array]:
        crop = example["layers"][0]
        if self.invented:
            blended = crop + example["blend"] * (example["layers"][1] - crop)
            deformed = _deform_face(blended, example["scales"], example["displacements"])
            crop = jnp.where(example["is_invented"], deformed, crop)
        if self.retouched:
            blurred = retouching.apply_gaussian_blur(crop, example["sigma_px"])
            retouched = retouching.apply_retouching(blurred, example["retouching"])
            crop = jnp.where(example["is_retouched"], retouched, crop)
        return {"crop": crop, **example["labels"]}
