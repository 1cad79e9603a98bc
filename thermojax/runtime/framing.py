"""Alignment of a face for recognition, from whichever annotations are available."""

import cv2
import numpy as np

from thermojax.imaging import boxes, geometry
from thermojax.imaging.landmarks import compute_eye_alignment, get_scheme
from thermojax.runtime.scanning import Crop, Image, cut_crop

NOWHERE = np.full(4, np.nan)

_SEARCH_PX = 128


def find_warm_box(image: Image) -> np.ndarray:
    """Returns a face box for a thermal image's largest warm region; NaN if it is constant."""
    scale = min(1, _SEARCH_PX / max(image.shape))
    size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
    small = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    low, high = np.quantile(small, (0.01, 0.99))
    if high <= low:
        return NOWHERE
    levels = ((small - low) / (high - low) * 255).clip(0, 255).astype(np.uint8)
    # Otsu's threshold may lie below the temperature of clothing, so raise it towards skin.
    threshold = 0.6 * cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[0] + 0.4 * 255
    warm_mask = cv2.morphologyEx(
        (levels > threshold).view(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5))
    )
    contours, _ = cv2.findContours(warm_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    moments = cv2.moments(cv2.convexHull(max(contours, key=cv2.contourArea)))
    if not moments["m00"]:
        return NOWHERE
    center = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
    box = boxes.create_centered(center, np.sqrt(moments["m00"]) * np.array([0.85, 1.1]))
    return boxes.transform_boxes(box, geometry.create_stretch(small.shape, image.shape))


def compute_face_transform(
    crop: Crop, image: Image, box: np.ndarray = NOWHERE, landmarks: np.ndarray = NOWHERE
) -> geometry.Matrix:
    """Returns the matrix from the image to the crop.

    It uses the first available of: the eyes, the box, a thermal image's warm region, the image.
    """
    if get_scheme(len(landmarks)).eyes and np.isfinite(landmarks).all():
        return compute_eye_alignment(landmarks, crop.size)[0]
    is_unannotated_thermal = np.isnan(box).any() and image.shape[-1] == 1
    return crop.compute_matrix(find_warm_box(image) if is_unannotated_thermal else box, image.shape)


def cut_face(image: Image, matrix: geometry.Matrix, size: int, view: str) -> Image:
    """Returns the face's crop, in grey for a model of both views."""
    crop = cut_crop(image, matrix, size)
    return crop.mean(-1, keepdims=True) if view == "both" else crop
