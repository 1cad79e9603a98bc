"""Training frames for face detectors."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.random import Generator

from thermojax.data.frames import CHANNELS, Frames
from thermojax.data.sampling import retouching
from thermojax.data.sampling.augmentation import Matrices, draw_log_uniform, draw_pose
from thermojax.data.sampling.plans import Block, Cutouts, Example, Plan
from thermojax.data.sampling.samplers import create_shuffled_order
from thermojax.imaging import boxes
from thermojax.imaging.geometry import create_axis_maps

# The maximum number of target boxes in a training frame.
MAX_BOXES = 32

_MIN_FACE_PX = 12
_MAX_PATCHES = 5

# Rows are padded with boxes of no area.
PaddedBoxes = Float[np.ndarray, "n faces 4"]


class _Layer(NamedTuple):
    """Each example's background or patch. The first four fields are those of `Cutouts`."""

    indices: np.ndarray
    matrices: Matrices
    source_sizes: np.ndarray
    extents: Float[np.ndarray, "n 4"]
    feather: Float[np.ndarray, " n"]  # The width of the blended edge, over half the side.


def _clip_visible_boxes(
    frame_boxes: PaddedBoxes, matrices: Matrices, extents: np.ndarray
) -> PaddedBoxes:
    """Maps and clips the boxes of which `extents` contain over half, and zeroes the others."""
    transformed = boxes.transform_boxes(frame_boxes, matrices)
    clipped = boxes.compute_intersection(transformed, extents[:, None])
    return (
        clipped * (boxes.compute_areas(clipped) > 0.5 * boxes.compute_areas(transformed))[..., None]
    )


def _choose_boxes(padded: PaddedBoxes, random: Generator) -> Float[np.ndarray, "n 4"]:
    scores = random.random(padded.shape[:2]) * (boxes.compute_areas(padded) > 0)
    return padded[np.arange(len(padded)), scores.argmax(1)]


def _compact_boxes(padded: PaddedBoxes) -> PaddedBoxes:
    """Moves each row's padding to its end, and drops the columns that hold only padding."""
    is_padding = boxes.compute_areas(padded) == 0
    order = np.argsort(is_padding, stable=True)[:, : max(1, (~is_padding).sum(1).max())]
    return np.take_along_axis(padded, order[..., None], 1)


@dataclasses.dataclass(frozen=True)
class Scenes:
    """Square frames with their `boxes`, padded with zeros.

    Attributes:
        collage: Whether to crop frames at any scale and paste faces and face-free patches from
            other records, so that portraits suffice to learn small faces, crowds and clutter.
            Otherwise each frame is used nearly uncropped.
        crowded: The fraction of pasted faces that partly occlude another face.
    """

    reads: ClassVar[str] = "frames"
    view: str
    size: int
    collage: bool
    crowded: float = 0

    @property
    def required_fields(self) -> tuple[str, ...]:
        return self.view, "boxes"

    def create_zero_batch(self, batch_size: int) -> Example:
        frame = np.zeros((batch_size, self.size, self.size, CHANNELS[self.view]), np.float32)
        return {"frame": frame, "boxes": np.zeros((batch_size, MAX_BOXES, 4), np.float32)}

    def draw(self, frames: Frames, weights: Sequence[float], seed: int) -> Plan:
        get_record_index = create_shuffled_order(weights, seed)
        source = frames.image_source
        donor_indices = [
            i
            for i, reference in enumerate(frames.references)
            if reference.item.has("boxes", self.view)
        ]

        @functools.cache
        def read_annotation(index: int) -> tuple[tuple[int, int], np.ndarray]:
            frame = frames[index].filter_annotated("boxes")
            return frame.size, frame.boxes

        def read_annotations(indices: np.ndarray) -> tuple[np.ndarray, PaddedBoxes]:
            sizes, ragged = zip(*map(read_annotation, indices.tolist()), strict=True)
            counts = np.array([*map(len, ragged)])
            padded = np.zeros((len(indices), max(1, counts.max()), 4))
            padded[np.arange(padded.shape[1]) < counts[:, None]] = np.concatenate(ragged)
            return np.array(sizes), padded

        def plan_block(positions: range, random: Generator) -> Block:
            indices = np.array([*map(get_record_index, positions)])
            count = len(positions)
            background, face_boxes = self._plan_background(
                indices, *read_annotations(indices), random
            )
            layers = [background]
            patch_counts = random.integers(_MAX_PATCHES + 1, size=count)
            for patch_index in range(_MAX_PATCHES if self.collage else 0):
                # An example without this patch uses its background's index, which is cached.
                is_candidate = patch_index < patch_counts
                candidates = np.where(is_candidate, random.choice(donor_indices, count), indices)
                patch, face_boxes = self._plan_patch(
                    candidates, is_candidate, read_annotations, face_boxes, random
                )
                layers.append(patch)
            stacked = _Layer(*(np.stack(field, 1) for field in zip(*layers, strict=True)))
            face_boxes = _compact_boxes(face_boxes)[:, :MAX_BOXES]
            return {
                "layers": Cutouts(source, self.size, *stacked[:4]),
                "extents": np.where(stacked.indices[..., None] < 0, -2, stacked.extents),
                "feather": stacked.feather,
                "retouching": retouching.draw_retouching(random, (count,)),
                "tones": retouching.draw_tone(random, stacked.indices.shape),
                "boxes": np.pad(face_boxes, ((0, 0), (0, MAX_BOXES - face_boxes.shape[1]), (0, 0))),
            }

        return Plan(plan_block, seed, self._blend_layers)

    def _plan_background(
        self, indices: np.ndarray, sizes: np.ndarray, frame_boxes: PaddedBoxes, random: Generator
    ) -> tuple[_Layer, PaddedBoxes]:
        shape = (len(indices), 1)
        if self.collage:
            zooms = (draw_log_uniform(random, 0.7, high, shape) for high in (4, 1.2))
            zoom = np.where(random.random(shape) < 0.6, *zooms)
        else:
            zoom = draw_log_uniform(random, 0.75, 1.25, shape)
        scales = zoom * self.size / sizes.max(1, keepdims=True)
        offsets = (self.size - sizes * scales) * random.random(sizes.shape)
        offsets += random.normal(0, 0.06 * self.size, sizes.shape)
        pose = draw_pose(random, self.size, 8, random.random(len(indices)) < 0.5)
        matrices = pose @ create_axis_maps(scales, offsets)
        extents = np.tile([0, 0, self.size, self.size], shape)
        layer = _Layer(indices, matrices, sizes, extents, np.ones(len(indices)))
        return layer, _clip_visible_boxes(frame_boxes, matrices, extents)

    def _plan_patch(
        self,
        indices: np.ndarray,
        is_candidate: np.ndarray,
        read_annotations: Callable[[np.ndarray], tuple[np.ndarray, PaddedBoxes]],
        face_boxes: PaddedBoxes,
        random: Generator,
    ) -> tuple[_Layer, PaddedBoxes]:
        """Adds a patch of each frame in `indices`, unless it would hide one of `face_boxes`."""
        sizes, donor_boxes = read_annotations(indices)
        count = len(indices)
        shape = (count, 1)
        context = random.uniform(1.15, 2, shape)
        side = np.rint(context * draw_log_uniform(random, _MIN_FACE_PX, 0.45 * self.size, shape))
        corner = np.floor(random.random((count, 2)) * ((self.size - side).clip(0) + 1))

        occluded_box = _choose_boxes(face_boxes, random)
        occludes = (random.random(shape) < self.crowded) & (
            boxes.compute_areas(occluded_box)[:, None] > 0
        )
        context = np.where(occludes, 1.25, context)
        occluder_side = (
            context
            * boxes.compute_sizes(occluded_box).max(1, keepdims=True)
            * random.uniform(1, 1.7, shape)
        )
        side = np.where(occludes, np.rint(occluder_side).clip(2), side)
        angle = random.uniform(-0.3, np.pi + 0.3, shape)
        displacement = (
            np.hstack([np.cos(angle), np.sin(angle)]) * random.uniform(0.4, 0.8, shape) * side
        )
        corner = np.where(
            occludes,
            np.trunc(boxes.compute_centers(occluded_box) + displacement - side / 2),
            corner,
        )

        extents = np.hstack([corner, corner + side])
        hidden_areas = boxes.compute_areas(boxes.compute_intersection(face_boxes, extents[:, None]))
        is_pasted = is_candidate & (extents.min(1) >= 0) & (extents.max(1) <= self.size)
        is_pasted &= (hidden_areas <= 0.7 * occludes * boxes.compute_areas(face_boxes)).all(1)

        # Some patches come from anywhere in the donor, so a blended edge does not imply a face.
        face = _choose_boxes(donor_boxes, random)
        is_clutter = (random.random(shape) < 0.4) & ~occludes
        center = np.where(
            is_clutter, random.random((count, 2)) * sizes, boxes.compute_centers(face)
        )
        span = boxes.compute_sizes(face).max(1, keepdims=True)
        span = np.where(is_clutter, span * random.uniform(0.2, 0.7, shape), span)
        scales = side / (context * span.clip(1))
        matrices = (
            create_axis_maps(np.ones(2), corner)
            @ draw_pose(random, side[:, 0], 12, random.random(count) < 0.5)
            @ create_axis_maps(scales, side / 2 - scales * center)
        )
        feather = random.uniform(0.1, 1.2, count) * (1 - 1 / context[:, 0])
        added_boxes = _clip_visible_boxes(donor_boxes, matrices, extents) * is_pasted[:, None, None]
        layer = _Layer(np.where(is_pasted, indices, -1), matrices, sizes, extents, feather)
        return layer, _compact_boxes(np.concatenate([face_boxes, added_boxes], 1))

    def _blend_layers(self, example: dict[str, Any]) -> dict[str, Array]:
        image, *patches = example["layers"]
        for layer, patch in enumerate(patches, 1):
            start, end = example["extents"][layer].reshape(2, 2, 1)
            offsets = (np.arange(self.size) - start) / (end - start - 1).clip(1)
            column_weights, row_weights = (
                (1 - abs(2 * offsets - 1)) / example["feather"][layer]
            ).clip(0, 1)
            tone = retouching.Tone(*(values[layer] for values in example["tones"]))
            image += jnp.outer(row_weights, column_weights)[..., None] * (
                retouching.apply_tone(patch, tone) - image
            )
        frame = retouching.apply_retouching(image, example["retouching"])
        return {"frame": frame, "boxes": example["boxes"]}
