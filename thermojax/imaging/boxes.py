"""Box geometry. A box is [x0, y0, x1, y1] on the last axis; the other axes broadcast.

All but `apply_nms`, `transform_boxes` and `create_anchor_grid` also take JAX arrays.
"""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from thermojax.imaging.geometry import Matrix, transform_points

Boxes = Any

_MAX_LOG_SCALE = float(np.log(1000 / 16))


def compute_sizes(boxes: Boxes) -> Any:
    return boxes[..., 2:] - boxes[..., :2]


def compute_centers(boxes: Boxes) -> Any:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def compute_areas(boxes: Boxes) -> Any:
    sides = compute_sizes(boxes).clip(0)
    return sides[..., 0] * sides[..., 1]


def create_centered(center: Any, size: Any) -> Boxes:
    return center.__array_namespace__().concat([center - size / 2, center + size / 2], axis=-1)


def compute_intersection(boxes: Boxes, other_boxes: Boxes) -> Boxes:
    xp = boxes.__array_namespace__()
    top_left = xp.maximum(boxes, other_boxes)[..., :2]
    bottom_right = xp.minimum(boxes, other_boxes)[..., 2:]
    return xp.concat([top_left, bottom_right], axis=-1)


def compute_iou(boxes: Boxes, other_boxes: Boxes) -> Any:
    """Returns the intersection over union (IoU).

    >>> float(compute_iou(np.array([0, 0, 2, 2]), np.array([1, 0, 3, 2])).round(3))
    0.333
    """
    intersection_area = compute_areas(compute_intersection(boxes, other_boxes))
    return intersection_area / (
        compute_areas(boxes) + compute_areas(other_boxes) - intersection_area
    ).clip(1e-9)


def encode_offsets(boxes: Boxes, anchors: Boxes) -> Any:
    """Returns the offsets of boxes from anchors: the ANU-Net paper's eqs. 34 and 35."""
    xp = boxes.__array_namespace__()
    shift = (compute_centers(boxes) - compute_centers(anchors)) / compute_sizes(anchors)
    return xp.concat([shift, xp.log(compute_sizes(boxes) / compute_sizes(anchors))], axis=-1)


def decode_offsets(offsets: Any, anchors: Boxes) -> Boxes:
    scales = offsets.__array_namespace__().exp(offsets[..., 2:].clip(max=_MAX_LOG_SCALE))
    return create_centered(
        offsets[..., :2] * compute_sizes(anchors) + compute_centers(anchors),
        scales * compute_sizes(anchors),
    )


def create_anchor_grid(
    grid_size: int, stride: float, shapes: Any
) -> Float[np.ndarray, "anchors 4"]:
    """Returns an anchor of each (width, height) per grid cell, by row, column and shape."""
    rows, columns, _ = (np.indices((grid_size, grid_size, len(shapes)), np.float32) + 0.5) * stride
    return create_centered(np.stack([columns, rows], -1), np.asarray(shapes, np.float32)).reshape(
        -1, 4
    )


def transform_boxes(boxes: Boxes, matrix: Matrix) -> Float[np.ndarray, "n 4"]:
    """Returns axis-aligned boxes with transformed centres, and sides scaled like the axes."""
    scales = np.linalg.norm(matrix[..., :2, :2], axis=-2, keepdims=matrix.ndim > 2)
    return create_centered(
        transform_points(matrix, compute_centers(boxes)), compute_sizes(boxes) * scales
    )


def apply_nms(
    boxes: Boxes,
    scores: Float[np.ndarray, " n"],
    max_box_count: int,
    overlap_threshold: float = 0.5,
    use_iou: bool = False,
) -> Int[np.ndarray, " k"]:
    """Applies greedy non-maximum suppression (NMS).

    Args:
        boxes: [n, 4] coordinates as (x0, y0, x1, y1).
        scores: [n] confidence scores.
        max_box_count: Maximum number of boxes to keep.
        overlap_threshold: Overlap above which the lower-scoring box is removed.
        use_iou: Divide the intersection by the union instead of the smaller area. Unlike IoU,
            the default also removes a box around a part of a face.

    Returns:
        Indices of the kept boxes, by descending score.
    """
    order = np.argsort(-scores, kind="stable")
    kept_indices = list[int]()
    while len(order) and len(kept_indices) < max_box_count:
        kept_indices.append(order[0])
        best_box = boxes[order[0]]
        remaining_boxes = boxes[order[1:]]
        overlaps = compute_areas(compute_intersection(best_box, remaining_boxes)) / np.minimum(
            compute_areas(best_box), compute_areas(remaining_boxes)
        ).clip(1e-9)
        order = order[1:][
            (compute_iou(best_box, remaining_boxes) if use_iou else overlaps) <= overlap_threshold
        ]
    return np.array(kept_indices, int)
