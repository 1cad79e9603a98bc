"""Training batches for face classifiers and landmark networks."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Array
from numpy.random import Generator

from thermojax.data.frames import CHANNELS, Frames
from thermojax.data.sampling import retouching
from thermojax.data.sampling.augmentation import draw_pose, draw_reframing
from thermojax.data.sampling.collages import Scenes
from thermojax.data.sampling.plans import Block, Cutouts, Example, Plan, choose_rows
from thermojax.data.sampling.samplers import create_shuffled_order
from thermojax.imaging import geometry
from thermojax.imaging.landmarks import get_scheme
from thermojax.runtime.scanning import Crop


@dataclasses.dataclass(frozen=True)
class Crops:
    """One face in each `crop`, with jitter that simulates a detector's boxes.

    Attributes:
        points: The landmark count. If it is 0, the target is `label` instead of `landmarks`.
    """

    reads: ClassVar[str] = "frames"
    view: str
    crop: Crop
    points: int = 0

    @property
    def required_fields(self) -> tuple[str, ...]:
        return self.view, "landmarks" if self.points else "attributes"

    def create_zero_batch(self, batch_size: int) -> Example:
        shape = batch_size, self.crop.size, self.crop.size, CHANNELS[self.view]
        target: Example
        if self.points:
            target = {"landmarks": np.zeros((batch_size, self.points, 2), np.float32)}
        else:
            target = {"label": np.zeros(batch_size, np.int32)}
        return {"crop": np.zeros(shape, np.float32), **target}

    def draw(self, frames: Frames, weights: Sequence[float], seed: int) -> Plan:
        get_record_index = create_shuffled_order(weights, seed)
        size = self.crop.size
        flip = get_scheme(self.points).flip
        has_lateral_classes = any(re.search("left|right", name) for name in frames.classes)
        may_mirror = flip is not None if self.points else not has_lateral_classes
        source = frames.image_source

        @functools.cache
        def list_faces(index: int) -> list[tuple]:
            """Returns each face's frame index, frame size, crop matrix and target."""
            frame = frames[index].filter_annotated(self.required_fields[1])
            targets = (
                frame.landmarks if self.points else map(frames.classes.index, frame.attributes)
            )
            return [
                (index, frame.size, self.crop.compute_matrix(box, frame.image.shape), target)
                for box, target in zip(frame.boxes, targets, strict=True)  # type: ignore[call-overload]
            ]

        def plan_block(positions: range, random: Generator) -> Block:
            count = len(positions)
            candidates = [list_faces(get_record_index(position)) for position in positions]
            indices, sizes, framings, targets = choose_rows(candidates, random)
            mirrored = (random.random(count) < 0.5) & may_mirror
            # A few crops miss the face, so that the network learns to predict low confidence.
            shift = np.where(random.random(count) < (0.05 if self.points else 0), 1.2, 0.06)
            matrices = (
                draw_reframing(random, size, shift, 1.15, (count,))
                @ draw_pose(random, size, 15, mirrored)
                @ framings
            )
            if self.points:
                points = geometry.transform_points(matrices, targets)
                flipped = points[:, list(flip)] if flip else points
                labels = {"landmarks": np.where(mirrored[:, None, None], flipped, points)}
            else:
                labels = {"label": targets}
            return {
                "crop": Cutouts(source, size, indices, matrices, sizes),
                "retouching": retouching.draw_retouching(random, (count,)),
                "labels": labels,
            }

        return Plan(plan_block, seed, _retouch_crop)


def _retouch_crop(example: dict[str, Any]) -> dict[str, Array]:
    crop = retouching.apply_retouching(example["crop"], example["retouching"])
    return {"crop": crop, **example["labels"]}


@dataclasses.dataclass(frozen=True)
class ScenesAndCrops:
    """Both kinds of example, for a pipeline that trains a detector and a classifier at once."""

    reads: ClassVar[str] = "frames"
    scenes: Scenes
    crops: Crops

    @property
    def required_fields(self) -> tuple[str, ...]:
        return *self.crops.required_fields, "boxes"

    def create_zero_batch(self, batch_size: int) -> Example:
        return self.scenes.create_zero_batch(batch_size) | self.crops.create_zero_batch(batch_size)

    def draw(self, frames: Frames, weights: Sequence[float], seed: int) -> Plan:
        scenes, crops = (part.draw(frames, weights, seed) for part in (self.scenes, self.crops))

        def plan_block(positions: range, random: Generator) -> Block:
            scene_block = scenes.plan_block(positions, random)
            return {"scene": scene_block, "crop": crops.plan_block(positions, random)}

        return Plan(
            plan_block, seed, lambda x: scenes.augment(x["scene"]) | crops.augment(x["crop"])
        )
