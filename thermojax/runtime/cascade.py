"""MTCNN's cascade: proposals from an image pyramid, and two refinement stages.

Its networks were trained on boxes with 1-based, inclusive pixel coordinates.
"""

import math
from collections.abc import Mapping

import cv2
import numpy as np

from thermojax.imaging import boxes
from thermojax.imaging.color import RgbImage
from thermojax.runtime.scanning import MAX_FACES, Predict

_CELL_PX = 12
_MIN_FACE_PX = 20
_MIN_FACE_FRACTION = 0.02
_PYRAMID_FACTOR = 0.709
_FAR_EDGES = np.array([0, 0, 1, 1])


def _resample_box(
    integral_image: np.ndarray, box: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """Returns a normalized crop in which each pixel is the mean of the pixels it overlaps."""
    (top, bottom), (left, right) = (
        (
            start + np.arange(count) * (end - start) // count,
            start - np.arange(1, count + 1) * (start - end) // count,
        )
        for start, end, count in zip(box[1::-1], box[:1:-1], shape, strict=True)
    )
    strips = integral_image[bottom, box[0] : box[2] + 1] - integral_image[top, box[0] : box[2] + 1]
    areas = np.outer(bottom - top, right - left)[..., None]
    means = (strips[:, right - box[0]] - strips[:, left - box[0]]) / areas
    return ((means - 127.5) / 128).astype(np.float32)


def _apply_offsets(face_boxes: np.ndarray, offsets: np.ndarray, extra_px: int) -> np.ndarray:
    return face_boxes + offsets * np.tile(boxes.compute_sizes(face_boxes) + extra_px, 2)


def _expand_to_squares(face_boxes: np.ndarray) -> np.ndarray:
    return boxes.create_centered(
        boxes.compute_centers(face_boxes), boxes.compute_sizes(face_boxes).max(1, keepdims=True)
    )


def _select_by_nms(face_boxes: np.ndarray, scores: np.ndarray, iou_threshold: float) -> np.ndarray:
    return boxes.apply_nms(face_boxes, scores, 20 * MAX_FACES, iou_threshold, use_iou=True)


def _propose_boxes(predict: Predict, integral_image: np.ndarray, smallest_px: float) -> np.ndarray:
    sides = np.array(integral_image.shape[:2]) - 1
    level_tables = [np.zeros((0, 9))]
    scale = _CELL_PX / max(smallest_px, _MIN_FACE_PX, _MIN_FACE_FRACTION * sides.max())
    while sides.min() * scale >= _CELL_PX:
        level_shape = (sides * scale + 1).astype(int)
        level = _resample_box(integral_image, np.append((0, 0), sides[::-1]), tuple(level_shape))
        # Padding to a few sizes limits the number of compiled programs.
        padding = [
            (0, round(2 ** (math.ceil(2 * math.log2(max(32, side))) / 2)) - side)
            for side in level_shape
        ]
        outputs = predict(
            {"image": np.pad(level, [*padding, (0, 0)])[None], "filled": level_shape[None]}
        )
        height, width = (level_shape - 1) // 2 - 4
        cell_rows, cell_columns = np.nonzero(outputs["scores"][0, :height, :width] >= 0.6)
        corners = 2 * np.column_stack([cell_columns, cell_rows] * 2) + (1, 1, _CELL_PX, _CELL_PX)
        face_boxes = np.floor(corners / scale)
        scores = outputs["scores"][0, cell_rows, cell_columns]
        table = np.column_stack(
            [face_boxes, scores, outputs["offsets"][0, cell_rows, cell_columns]]
        )
        level_tables.append(table[_select_by_nms(face_boxes, scores, 0.5)])
        scale *= _PYRAMID_FACTOR
    table = np.concatenate(level_tables)
    table = table[_select_by_nms(table[:, :4], table[:, 4], 0.7)]
    return _expand_to_squares(_apply_offsets(table[:, :4], table[:, 5:], 0))


def _refine_boxes(
    predict: Predict, integral_image: np.ndarray, face_boxes: np.ndarray, size: int
) -> dict[str, np.ndarray]:
    """Returns a stage's outputs for the boxes that it classifies as faces."""
    height, width = np.array(integral_image.shape[:2]) - 1
    windows = (face_boxes.astype(int) - (1, 1, 0, 0)).clip(0, (width, height) * 2)
    face_boxes, windows = (x[boxes.compute_areas(windows) > 0] for x in (face_boxes, windows))
    crops = [_resample_box(integral_image, window, (size, size)) for window in windows]
    outputs = predict({"image": np.stack(crops or [np.zeros((size, size, 3), np.float32)])})
    kept_indices = np.flatnonzero(outputs["scores"][: len(face_boxes)] > 0.7)
    return {
        name: values[kept_indices] for name, values in (outputs | {"boxes": face_boxes}).items()
    }


def run_cascade(
    stages: Mapping[str, Predict], image: RgbImage, smallest_px: float = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns [n, 4] boxes, [n] scores and [n, 5, 2] landmarks, by descending score."""
    integral_image = cv2.integral(image, sdepth=cv2.CV_64F)
    outputs = _refine_boxes(
        stages["rnet"],
        integral_image,
        _propose_boxes(stages["pnet"], integral_image, smallest_px),
        24,
    )
    kept_indices = _select_by_nms(outputs["boxes"], outputs["scores"], 0.7)
    outputs = _refine_boxes(
        stages["onet"],
        integral_image,
        _expand_to_squares(_apply_offsets(outputs["boxes"], outputs["offsets"], 1)[kept_indices]),
        48,
    )
    fractions = outputs["points"].reshape(-1, 2, 5).swapaxes(1, 2)
    points = (
        outputs["boxes"][:, None, :2]
        - 1
        + fractions * (boxes.compute_sizes(outputs["boxes"]) + 1)[:, None]
    )
    face_boxes = _apply_offsets(outputs["boxes"], outputs["offsets"], 1)
    kept_indices = boxes.apply_nms(face_boxes + _FAR_EDGES, outputs["scores"], MAX_FACES, 0.7)
    return face_boxes[kept_indices], outputs["scores"][kept_indices], points[kept_indices]
