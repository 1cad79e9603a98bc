"""Measurement of the inner canthi in one thermal frame, with the checks that reject a face.

Lengths are fractions of the distance between the eye centers.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from thermojax.imaging import geometry
from thermojax.imaging.landmarks import compute_eye_centers, get_scheme
from thermojax.screening.stereo import FaceObservation, convert_to_complex

# With fewer pixels between the eyes, a canthus is smaller than the blur of a good lens.
MIN_EYE_DISTANCE_PX = 15
_SEARCH_RADIUS = 0.14
_MIN_CONFIDENCE = 0.5
_MAX_BLUR = 0.07
_BLUR_EYE_PX = 20
_MAX_NOSE_OFFSET = 0.26
_NOSE_TIP_INDEX = 30
# In kelvin: lenses against the face, the two canthi, and a canthus against the skin around it.
_LENS_CONTRAST_KELVIN = 4.0
_MAX_ASYMMETRY_KELVIN = 0.6
_PEAK_RANGE_KELVIN = (0.2, 4.0)


class Reading(NamedTuple):
    """The apparent temperature of the warmer canthus, or the `fault` that prevented a reading."""

    apparent_celsius: float = math.nan
    fault: str = ""


def measure_eye_distance_px(landmarks: geometry.Points) -> float:
    return float(np.linalg.norm(np.diff(compute_eye_centers(landmarks), axis=0)))


def _estimate_blur(window: np.ndarray, eye_distance_px: float) -> float:
    """Returns the blur along the worse axis, as a fraction of `eye_distance_px`.

    It measures how much an added blur flattens the steepest edges (Zhuo and Sim, 2011). Noise would
    resemble sharp edges, so the face is first downscaled and smoothed along them.
    """
    added_sigma = 1.5
    scale = min(1, _BLUR_EYE_PX / eye_distance_px)
    blurs = []
    downscaled = cv2.resize(window, None, None, scale, scale, cv2.INTER_AREA)
    for image in (downscaled, downscaled.T):
        smoothed = cv2.GaussianBlur(image, (1, 3), 1)
        before, after = (
            np.quantile(np.abs(np.diff(x)), 0.998)
            for x in (smoothed, cv2.GaussianBlur(smoothed, (9, 1), added_sigma))
        )
        blurs.append(added_sigma / math.sqrt(max((before / max(after, 1e-6)) ** 2 - 1, 1e-6)))
    return max(blurs) / (eye_distance_px * scale)


def read_canthi(celsius: np.ndarray, observation: FaceObservation) -> Reading:
    """Reads the canthi from the frame's original pixels, never from resampled or predicted ones."""
    points = convert_to_complex(observation.thermal)
    scheme = get_scheme(len(observation.thermal))
    assert scheme.inner_canthi and scheme.eyes
    eyes = convert_to_complex(compute_eye_centers(observation.thermal))
    canthi = points[list(scheme.inner_canthi)]
    eye_distance = abs(eyes[1] - eyes[0])
    midpoint = eyes.mean()
    if eye_distance < MIN_EYE_DISTANCE_PX:
        return Reading(fault="too_few_pixels")
    height, width = celsius.shape
    if not (
        0.8 * eye_distance < midpoint.real < width - 0.8 * eye_distance
        and eye_distance / 2 < midpoint.imag < height - eye_distance
    ):
        return Reading(fault="out_of_range")
    left, top = (
        max(0, round(center - 1.5 * eye_distance)) for center in (midpoint.real, midpoint.imag)
    )
    window = celsius[top : top + round(3 * eye_distance), left : left + round(3 * eye_distance)]
    rows, columns = np.ogrid[: window.shape[0], : window.shape[1]]
    grid = (columns + left + 0.5) + 1j * (rows + top + 0.5)

    def select_disk(center: complex, radius: float, image: np.ndarray = window) -> np.ndarray:
        return image[np.abs(grid - center) < radius * eye_distance]

    face_celsius = float(np.quantile(select_disk(midpoint + 0.3j * (eyes[1] - eyes[0]), 0.9), 0.8))
    if all(
        np.median(select_disk(eye, 0.15)) < face_celsius - _LENS_CONTRAST_KELVIN for eye in eyes
    ):
        return Reading(fault="glasses")
    if abs(((points[_NOSE_TIP_INDEX] - midpoint) / (eyes[1] - eyes[0])).real) > _MAX_NOSE_OFFSET:
        return Reading(fault="turned_away")
    if _estimate_blur(window, eye_distance) > _MAX_BLUR:
        return Reading(fault="blurred")
    if min(observation.confidence[eye].mean() for eye in scheme.eyes) < _MIN_CONFIDENCE:
        return Reading(fault="obstructed")
    # At high resolution, averaging over a millimeter keeps noise out of the maximum.
    smoothed = cv2.GaussianBlur(window, (0, 0), 0.012 * eye_distance)
    peaks = [float(select_disk(canthus, _SEARCH_RADIUS, smoothed).max()) for canthus in canthi]
    prominences = [
        peak - np.median(select_disk(c, 0.35)) for peak, c in zip(peaks, canthi, strict=True)
    ]
    has_hot_object = select_disk(midpoint, 0.9).max() > max(peaks) + 2
    if (
        has_hot_object
        or np.ptp(peaks) > _MAX_ASYMMETRY_KELVIN
        or not _PEAK_RANGE_KELVIN[0] < min(prominences) <= max(prominences) < _PEAK_RANGE_KELVIN[1]
    ):
        return Reading(fault="implausible")
    return Reading(max(peaks))
