"""One face in both views of an aligned pair, as two tiles."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from thermojax.data.frames import Views
from thermojax.data.sampling.augmentation import draw_pose, draw_reframing
from thermojax.data.sampling.plans import Block, Cutouts, Example, Plan, choose_rows
from thermojax.data.sampling.samplers import create_shuffled_order
from thermojax.data.sources.entries import VIEWS
from thermojax.imaging import boxes, geometry
from thermojax.runtime.framing import NOWHERE
from thermojax.runtime.scanning import Crop, cut_crop

_BATCH_KEYS = ("visible", "crop")  # The batch key of each of `VIEWS`.


@dataclasses.dataclass(frozen=True)
class Tiles:
    """`crop` is the thermal tile. A pair without a box is treated as a face crop."""

    reads: ClassVar[str] = "views"
    required_fields: ClassVar[tuple[str, ...]] = VIEWS
    crop: Crop

    def create_zero_batch(self, batch_size: int) -> Example:
        shape = batch_size, self.crop.size, self.crop.size
        return {
            "crop": np.zeros((*shape, 1), np.float32),
            "visible": np.zeros((*shape, 3), np.float32),
        }

    def _list_faces(self, views: Views, index: int) -> list[tuple]:
        """Returns each face's record index, and each view's frame size and tile matrix."""
        visible, thermal = (views.frames[view][index].filter_annotated("boxes") for view in VIEWS)
        to_thermal = geometry.create_stretch(visible.image.shape, thermal.image.shape)
        face_boxes = (
            thermal.boxes
            if len(thermal.boxes)
            else boxes.transform_boxes(visible.boxes, to_thermal)
        )
        matrices = [
            self.crop.compute_matrix(box, thermal.image.shape) for box in [*face_boxes] or [NOWHERE]
        ]
        return [
            (index, (visible.size, thermal.size), (matrix @ to_thermal, matrix))
            for matrix in matrices
        ]

    def create_pair(self, views: Views, index: int, augmentation: geometry.Matrix) -> Example:
        """Returns the tiles of a record's first face, transformed by `augmentation`."""
        *_, matrices = self._list_faces(views, index)[0]
        return {
            key: cut_crop(views.frames[view][index].image, augmentation @ matrix, self.crop.size)
            for key, view, matrix in zip(_BATCH_KEYS, VIEWS, matrices, strict=True)
        }

    def draw(self, views: Views, weights: Sequence[float], seed: int) -> Plan:
        get_record_index = create_shuffled_order(weights, seed)
        size = self.crop.size
        list_faces = functools.cache(functools.partial(self._list_faces, views))

        def plan_block(positions: range, random: Generator) -> Block:
            candidates = [list_faces(get_record_index(position)) for position in positions]
            indices, sizes, matrices = choose_rows(candidates, random)
            augmentation = draw_reframing(random, size, 0.08, 1.15, indices.shape)
            augmentation = augmentation @ draw_pose(
                random, size, 10, random.random(indices.shape) < 0.5
            )
            return {
                key: Cutouts(
                    views.frames[view].image_source,
                    size,
                    indices,
                    augmentation @ matrices[:, view_index],
                    sizes[:, view_index],
                )
                for view_index, (key, view) in enumerate(zip(_BATCH_KEYS, VIEWS, strict=True))
            }

        return Plan(plan_block, seed)
