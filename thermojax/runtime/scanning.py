"""Inference with fixed-size networks on frames of any size: in tiles, and on face crops."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from thermojax.imaging import boxes, geometry
from thermojax.imaging.geometry import Matrix, Shape

Arrays = dict[str, np.ndarray]
Predict = Callable[[Arrays], Arrays]
Image = Float[np.ndarray, "h w c"]

# The minimum reported score, untiled and tiled: each tile can add false positives.
THRESHOLD = {False: 0.5, True: 0.8}
MAX_FACES = 1000
# The smallest face, in pixels, that a detector finds reliably in a tile.
_MIN_RESOLVED_PX = 16
# The smallest face to detect in a frame: in pixels, and as a fraction of its longer side.
_MIN_FACE_PX = 20
_MIN_FACE_FRACTION = 0.02


def cut_crop(image: Image, matrix: Matrix, size: int) -> Image:
    return np.atleast_3d(geometry.warp_image(image, matrix, (size, size)))


def resize_to_square(image: Image, size: int) -> Image:
    """Stretches the whole image to a square."""
    return cut_crop(image, geometry.create_stretch(image.shape, (size, size)), size)


@functools.lru_cache(maxsize=16)  # The frames of a stream all have the same tiles.
def _plan_tiles(shape: Shape, size: int, tiled: bool, smallest_px: float) -> tuple[Matrix, ...]:
    """Returns the matrices of the whole frame and of a pyramid of overlapping tiles.

    Each level has up to twice the scale of the previous one.
    """
    frame_scale = size / max(shape[:2])
    max_scale = _MIN_RESOLVED_PX / max(
        smallest_px, _MIN_FACE_PX, _MIN_FACE_FRACTION * max(shape[:2])
    )
    level_count = max(0, math.ceil(math.log2(max_scale / frame_scale) - 0.2)) if tiled else 0
    # A face too small for the previous level fits in the overlap, so some tile contains it.
    stride = max(size - 3 * _MIN_RESOLVED_PX, size // 2)
    tiles = []
    for scale in np.geomspace(frame_scale, max_scale, level_count + 1):
        excess_sizes = np.maximum(np.array(shape[1::-1]) * scale - size, 0).round(3)
        starts = (np.linspace(0, excess, math.ceil(excess / stride) + 1) for excess in excess_sizes)
        for left, top in itertools.product(*starts):
            tiles.append(geometry.create_translation(-left, -top) @ geometry.create_scaling(scale))
    return tuple(tiles)


def find_faces(
    predict: Predict,
    image: Image,
    size: int,
    tiled: bool = True,
    threshold: float = 0,
    smallest_px: float = 0,
) -> tuple[Float[np.ndarray, "n 4"], Float[np.ndarray, " n"]]:
    """Returns boxes in the frame's pixels and their scores, after NMS, by descending score.

    Unless `tiled`, only the whole frame is evaluated. A `threshold` of 0 selects `THRESHOLD`.
    """
    tiles = _plan_tiles(image.shape, size, tiled, float(smallest_px))
    frame = np.array(geometry.get_image_box(image.shape), float)
    threshold = threshold or THRESHOLD[tiled]
    outputs = predict({"frame": np.stack([cut_crop(image, tile, size) for tile in tiles])})
    detected_boxes = []
    scores = []
    for tile, tile_boxes, tile_scores in zip(
        tiles, outputs["boxes"], outputs["scores"], strict=True
    ):
        tile_boxes = tile_boxes[tile_scores >= threshold]
        tile_scores = tile_scores[tile_scores >= threshold]
        outward = np.array([-1, -1, 1, 1])
        edges = np.array([0, 0, size, size])
        is_inner_edge = (boxes.transform_boxes(frame, tile) - edges) * outward > 1
        is_truncated = (is_inner_edge & ((tile_boxes - edges) * outward > -3)).any(-1)
        frame_boxes = boxes.compute_intersection(
            boxes.transform_boxes(tile_boxes, np.linalg.inv(tile)), frame
        )
        is_complete = ~is_truncated & (boxes.compute_areas(frame_boxes) > 0)
        detected_boxes.append(frame_boxes[is_complete])
        scores.append(tile_scores[is_complete])
    all_boxes = np.concatenate(detected_boxes)
    all_scores = np.concatenate(scores)
    kept_indices = boxes.apply_nms(all_boxes, all_scores, MAX_FACES)
    return all_boxes[kept_indices], all_scores[kept_indices]


@dataclasses.dataclass(frozen=True)
class Crop:
    """A square of `size` pixels that spans `context` times a box's longer side.

    With a context of 0, or for a box of NaNs, it spans the whole frame.
    """

    size: int
    context: float

    def compute_matrix(self, box: np.ndarray, shape: Shape) -> Matrix:
        context = self.context
        if not context or np.isnan(box).any():
            box = np.array(geometry.get_image_box(shape))
            context = 1
        scale = self.size / (context * max(*boxes.compute_sizes(box), 1))
        shift = self.size / 2 - scale * boxes.compute_centers(box)
        return geometry.create_translation(*shift) @ geometry.create_scaling(scale)

    def describe(self, predict: Predict, image: Image, faces: Float[np.ndarray, "n 4"]) -> Arrays:
        """Returns a network's outputs for one or more boxes, with landmarks in frame pixels."""
        matrices = [self.compute_matrix(box, image.shape) for box in faces]
        outputs = predict({"crop": np.stack([cut_crop(image, m, self.size) for m in matrices])})
        if "landmarks" in outputs:
            points = map(geometry.transform_points, np.linalg.inv(matrices), outputs["landmarks"])
            outputs["landmarks"] = np.stack(list(points))
        return outputs


def serialize_crop(crop: Crop) -> dict[str, Any]:
    """Returns the JSON object that ONNX metadata stores."""
    return {"size": crop.size, "context": crop.context}


def parse_crop(metadata: Mapping[str, Any]) -> Crop:
    """Inverts `serialize_crop`."""
    return Crop(size=metadata["size"], context=metadata["context"])
