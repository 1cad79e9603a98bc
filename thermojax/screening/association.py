"""Detection of faces and of their landmarks in both cameras, directly or through CS-GAN."""

import dataclasses
from collections.abc import Collection

import cv2
import numpy as np

from thermojax import storage
from thermojax.errors import UserError
from thermojax.imaging import boxes, geometry
from thermojax.imaging.color import RgbImage
from thermojax.imaging.landmarks import get_scheme
from thermojax.imaging.thermal import Thermal
from thermojax.parallel import count_cores
from thermojax.runtime.exported import load_exported_face_model
from thermojax.runtime.face_model import FaceModel, InputImage
from thermojax.screening.stereo import FaceObservation, Rig, convert_to_complex, convert_to_points

# The task and input view of each file in a models directory.
ROLES = {
    "thermal_detector": ("detect", "thermal"),
    "thermal_landmarks": ("landmarks", "thermal"),
    "visible_detector": ("detect", "visible"),
    "visible_landmarks": ("landmarks", "visible"),
    "csgan": ("visualise", "thermal"),
}
# A cup or a cold window would otherwise set the contrast of the networks' input.
_INPUT_RANGE_CELSIUS = (15, 40)
_MIN_CONFIDENCE = 0.5


def list_roles(route: str, paired: bool, calibrating: bool = False) -> list[str]:
    if route == "csgan" and not paired:
        raise UserError("The csgan route starts from the visible camera, and there is none.")
    requirements = {
        "thermal_detector": route == "direct" or calibrating,
        "thermal_landmarks": route == "direct",
        "visible_detector": route == "csgan" or (paired and calibrating),
        "visible_landmarks": paired,
        "csgan": route == "csgan",
    }
    return [role for role, is_required in requirements.items() if is_required]


def _detect_boxes(model: FaceModel, image: InputImage, smallest_px: float) -> np.ndarray:
    return np.reshape(
        [face["box"] for face in model.detect(image, smallest_px=smallest_px)], (-1, 4)
    )


def _locate_landmarks(
    model: FaceModel, image: InputImage, box: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns landmarks and their confidence. Only the region around `box` is converted."""
    pixels = image.values if isinstance(image, Thermal) else image
    region = boxes.create_centered(
        boxes.compute_centers(box), np.full(2, 1.5 * boxes.compute_sizes(box).max())
    )
    max_corner = np.array(pixels.shape[1::-1]) - 2
    corner = region[:2].clip(0, max_corner).astype(int)
    right, bottom = np.maximum(region[2:].astype(int), corner + 2)
    window = pixels[corner[1] : bottom, corner[0] : right]
    crop = dataclasses.replace(image, values=window) if isinstance(image, Thermal) else window
    (face,) = model.locate(crop, [{"box": box - np.tile(corner, 2)}])
    return face["landmarks"] + corner, np.array(face["confidence"])


def _search_thermal_boxes(celsius: np.ndarray, visible_boxes: np.ndarray, rig: Rig) -> np.ndarray:
    """Maps visible boxes to the thermal frame by the paper's adaptive search.

    Along the baseline, it selects the box that is warmest relative to its surroundings.
    """
    assert rig.stereo
    integral_image = cv2.integral(celsius)
    thermal_boxes = []

    def average_windows(windows: np.ndarray) -> np.ndarray:
        x0, y0, x1, y1 = np.rint(windows).astype(int).clip(0, celsius.shape[::-1] * 2).T
        total = (
            integral_image[y1, x1]
            - integral_image[y0, x1]
            - integral_image[y1, x0]
            + integral_image[y0, x0]
        )
        return total / np.maximum((x1 - x0) * (y1 - y0), 1)

    for box in visible_boxes:
        size = boxes.compute_sizes(box) * rig.stereo.zoom
        distances_m = rig.box_px_m / size[1] * np.geomspace(0.8, 1.25, 15)
        centers = convert_to_points(
            rig.stereo.map_to_thermal(convert_to_complex(boxes.compute_centers(box)), distances_m)
        )
        proposals = boxes.create_centered(centers, size)
        best = proposals[
            (
                average_windows(proposals)
                - average_windows(boxes.create_centered(centers, 1.5 * size)) / 2
            ).argmax()
        ]
        clipped_box = boxes.compute_intersection(
            best, np.array(geometry.get_image_box(celsius.shape))
        )
        if boxes.compute_areas(clipped_box) > 0.6 * boxes.compute_areas(best):
            thermal_boxes.append(clipped_box)
    return np.reshape(thermal_boxes, (-1, 4))


@dataclasses.dataclass(frozen=True)
class Route:
    """The models of a route, by role. Methods take thermal frames from `prepare_frame`."""

    models: dict[str, FaceModel]

    @classmethod
    def load(cls, directory: storage.PathLike, roles: Collection[str]) -> "Route":
        models = {}
        for role in roles:
            path = storage.resolve_path(directory) / f"{role}.onnx"
            task, view = ROLES[role]
            if not path.exists():
                raise UserError(
                    f"{path} is missing. Train a {view} model for {task}, and export it."
                )
            # Only CS-GAN is large enough to gain from several cores.
            model = models[role] = load_exported_face_model(
                path, count_cores() if role == "csgan" else 1
            )
            if task not in model.tasks or model.view != view:
                raise UserError(f"{path} is not a model for {task} in {view} images.")
        counts = {model.points for model in models.values() if "landmarks" in model.tasks}
        if len(counts) > 1 or not get_scheme(min(counts)).inner_canthi:
            raise UserError(
                f"The landmark models in {directory} must all have 68 points, or all 54."
            )
        return cls(models)

    @property
    def simulated(self) -> list[str]:
        return [role for role, model in self.models.items() if model.simulated]

    @staticmethod
    def prepare_frame(thermal: Thermal) -> Thermal:
        return dataclasses.replace(thermal, values=thermal.values.clip(*_INPUT_RANGE_CELSIUS))

    def detect_thermal_faces(self, thermal: Thermal, smallest_px: float = 0) -> np.ndarray:
        return _detect_boxes(self.models["thermal_detector"], thermal, smallest_px)

    def detect_visible_faces(self, visible: RgbImage, smallest_px: float = 0) -> np.ndarray:
        downscale_factor = max(1, int(smallest_px // 24))
        downscaled = cv2.resize(
            visible, None, None, 1 / downscale_factor, 1 / downscale_factor, cv2.INTER_AREA
        )
        return downscale_factor * _detect_boxes(
            self.models["visible_detector"], downscaled, smallest_px / downscale_factor
        )

    def detect_faces(
        self, thermal: Thermal, visible: RgbImage | None, rig: Rig, far_m: float
    ) -> np.ndarray:
        """Returns [n, 4] boxes in the thermal frame, of faces up to the distance `far_m`."""
        smallest_px = rig.box_px_m / far_m
        if "csgan" not in self.models:
            return self.detect_thermal_faces(thermal, smallest_px)
        assert rig.stereo
        if visible is None:
            return np.zeros((0, 4))
        visible_boxes = self.detect_visible_faces(visible, smallest_px / rig.stereo.zoom)
        return _search_thermal_boxes(thermal.values, visible_boxes, rig)

    def observe_face(self, thermal: Thermal, box: np.ndarray) -> FaceObservation:
        if "csgan" not in self.models:
            return FaceObservation(
                *_locate_landmarks(self.models["thermal_landmarks"], thermal, box), None
            )
        tile, to_tile = self.models["csgan"].generate_visible(thermal, box)
        points, confidence = _locate_landmarks(
            self.models["visible_landmarks"], tile, boxes.transform_boxes(box, to_tile)
        )
        return FaceObservation(
            geometry.transform_points(np.linalg.inv(to_tile), points), confidence, None
        )

    def add_visible_landmarks(
        self, observation: FaceObservation, visible: RgbImage, box: np.ndarray
    ) -> FaceObservation:
        """Adds the landmarks in `box` of the visible frame, if their confidence is sufficient."""
        points, confidence = _locate_landmarks(self.models["visible_landmarks"], visible, box)
        return (
            observation._replace(visible=points)
            if confidence.mean() >= _MIN_CONFIDENCE
            else observation
        )


def compute_visible_box(box: np.ndarray, distance_m: float, rig: Rig) -> np.ndarray:
    assert rig.stereo
    center = convert_to_points(
        rig.stereo.map_to_visible(convert_to_complex(boxes.compute_centers(box)), distance_m)
    )
    return boxes.create_centered(center, boxes.compute_sizes(box) / rig.stereo.zoom)
