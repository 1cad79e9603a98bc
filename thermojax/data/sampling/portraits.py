"""Training batches of single faces for generators: unmodified, in two domains, or degraded."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import cv2
import numpy as np
from numpy.random import Generator

from thermojax.data.frames import CHANNELS, Frame, Frames, Views
from thermojax.data.sampling.augmentation import Matrices, draw_mirroring, draw_pose, draw_reframing
from thermojax.data.sampling.plans import Block, Cutouts, Example, Plan, stack_columns
from thermojax.data.sampling.quantization import quantize_image
from thermojax.data.sampling.samplers import Draw, create_shuffled_order
from thermojax.data.sources.entries import VIEWS
from thermojax.imaging import geometry
from thermojax.imaging.color import denormalize_rgb, normalize_rgb
from thermojax.runtime.framing import compute_face_transform
from thermojax.runtime.scanning import Crop, Image, cut_crop

_IDENTITY = np.eye(3)


def _compute_portrait_matrix(frame: Frame, crop: Crop, paired: bool = False) -> geometry.Matrix:
    """Returns the crop matrix of the first face box, or else of the warm region.

    The whole frame is used if `crop.context` is 0, or if a `paired` frame has no box, since its
    visible image has no warm region.
    """
    face_boxes = frame.filter_annotated("boxes").boxes
    image = frame.image
    if crop.context and (len(face_boxes) or (image.shape[-1] == 1 and not paired)):
        return compute_face_transform(crop, image, *face_boxes[:1])
    return geometry.create_stretch(image.shape, (crop.size,) * 2)


def cut_portrait(frame: Frame, crop: Crop) -> Image:
    return cut_crop(frame.image, _compute_portrait_matrix(frame, crop), crop.size)


def _create_portrait_planner(
    frames: Frames, crop: Crop, paired: bool = False
) -> Callable[[Iterable[int], Matrices], Cutouts]:
    """Returns a function from frame indices and augmentation matrices to portrait cutouts."""

    @functools.cache
    def describe_frame(index: int) -> tuple:
        frame = frames[index]
        return index, frame.size, _compute_portrait_matrix(frame, crop, paired)

    def plan_portraits(frame_indices: Iterable[int], augmentations: Matrices) -> Cutouts:
        indices, sizes, matrices = stack_columns([*map(describe_frame, frame_indices)])
        return Cutouts(frames.image_source, crop.size, indices, augmentations @ matrices, sizes)

    return plan_portraits


def _create_zero_images(batch_size: int, size: int, view: str) -> np.ndarray:
    return np.zeros((batch_size, size, size, CHANNELS[view]), np.float32)


@dataclasses.dataclass(frozen=True)
class Portraits:
    """Each `image` is a face, mirrored at random."""

    reads: ClassVar[str] = "frames"
    view: str
    crop: Crop

    @property
    def required_fields(self) -> tuple[str, ...]:
        return (self.view,)

    def create_zero_batch(self, batch_size: int) -> Example:
        return {"image": _create_zero_images(batch_size, self.crop.size, self.view)}

    def draw(self, frames: Frames, weights: Sequence[float], seed: int) -> Plan:
        get_record_index = create_shuffled_order(weights, seed)
        plan_portraits = _create_portrait_planner(frames, self.crop)

        def plan_block(positions: range, random: Generator) -> Block:
            augmentations = draw_mirroring(random, self.crop.size, (len(positions),))
            return {"image": plan_portraits(map(get_record_index, positions), augmentations)}

        return Plan(plan_block, seed)


@dataclasses.dataclass(frozen=True)
class TwoDomains:
    """Unpaired images of each view. A batch's `VIEW_source` is augmentations of one image.

    With `paired`, its `visible` and `thermal` are aligned pairs.
    """

    reads: ClassVar[str] = "views"
    crop: Crop
    batch_size: int
    paired: bool

    @property
    def required_fields(self) -> tuple[str, ...]:
        return VIEWS if self.paired else ("either",)

    def create_zero_batch(self, batch_size: int) -> Example:
        size = self.crop.size
        return {
            view + suffix: _create_zero_images(batch_size, size, view)
            for view in VIEWS
            for suffix in ("", "_source")
        }

    def _draw_augmentations(self, random: Generator, count: int) -> Matrices:
        size = self.crop.size
        shape = (count,)
        augmentations = draw_reframing(random, size, 0.05, 1, shape) @ draw_mirroring(
            random, size, shape
        )
        poses = draw_pose(random, size, 20, np.zeros(shape, bool))
        rotated = draw_reframing(random, size, 0.1, 1.2, shape) @ poses @ augmentations
        return np.where(random.random((count, 1, 1)) < 0.5, rotated, augmentations)

    def draw(self, views: Views, weights: Sequence[float], seed: int) -> Plan:
        orders = {
            view: create_shuffled_order(
                [reference.packaged.source.weight for reference in frames.references],
                2 * seed + (0 if self.paired else view_index),
            )
            for view_index, (view, frames) in enumerate(views.frames.items())
        }
        planners = {
            view: _create_portrait_planner(frames, self.crop, self.paired)
            for view, frames in views.frames.items()
        }

        def plan_block(positions: range, random: Generator) -> Block:
            draw_augmentations = functools.partial(self._draw_augmentations, random, len(positions))
            batch_starts = [position - position % self.batch_size for position in positions]
            block = {}
            shared_augmentations = draw_augmentations()
            for view, plan_portraits in planners.items():
                augmentations = shared_augmentations if self.paired else draw_augmentations()
                block[view] = plan_portraits(map(orders[view], positions), augmentations)
                block[f"{view}_source"] = plan_portraits(
                    map(orders[view], batch_starts), draw_augmentations()
                )
            return block

        return Plan(plan_block, seed)


def degrade_image(clean: Image, random: Generator) -> Image:
    """Applies blur, downscaling, noise and JPEG compression, then restores the original size."""
    size = len(clean)
    reduced_size = round(size / random.uniform(1, 2))
    image: np.ndarray = cv2.GaussianBlur(clean, (0, 0), random.uniform(0.1, size / 64))
    image = cv2.resize(image, (reduced_size, reduced_size), interpolation=cv2.INTER_AREA)
    image = image + random.uniform(0, 0.12) * random.standard_normal(image.shape, np.float32)
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(40, 96))]
    jpeg = cv2.imencode(".jpg", denormalize_rgb(image)[..., ::-1], quality)[1]
    decoded = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)[..., ::-1]  # type: ignore[index]
    return normalize_rgb(cv2.resize(decoded, (size, size), interpolation=cv2.INTER_CUBIC))


@dataclasses.dataclass(frozen=True)
class Degraded:
    """An eye-aligned `clean` face and its degraded `crop`. Unannotated images are uncropped."""

    reads: ClassVar[str] = "frames"
    required_fields: ClassVar[tuple[str, ...]] = ("visible",)
    crop: Crop

    def create_zero_batch(self, batch_size: int) -> Example:
        return dict.fromkeys(
            ("crop", "clean"), _create_zero_images(batch_size, self.crop.size, "visible")
        )

    def create_pair(
        self, frame: Frame, random: Generator, augmentation: geometry.Matrix = _IDENTITY
    ) -> Example:
        annotation = (frame.boxes[0], frame.landmarks[0]) if len(frame.boxes) else ()
        clean = cut_crop(
            frame.image,
            augmentation @ compute_face_transform(self.crop, frame.image, *annotation),
            self.crop.size,
        )
        return {"crop": degrade_image(clean, random), "clean": clean}

    def draw(self, frames: Frames, weights: Sequence[float], seed: int) -> Draw:
        get_record_index = create_shuffled_order(weights, seed)
        size = self.crop.size

        def draw_example(position: int) -> dict[str, Any]:
            """Renders one example on the host, which JPEG compression requires."""
            random = np.random.default_rng([seed, 1, position])
            augmentation = draw_reframing(random, size, 0.02, 1.05) @ draw_mirroring(
                random, size, ()
            )
            pair = self.create_pair(frames[get_record_index(position)], random, augmentation)
            return {name: quantize_image(image) for name, image in pair.items()}

        return draw_example
