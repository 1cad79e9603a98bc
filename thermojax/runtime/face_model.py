"""A trained network that detects or describes faces, as a function of whole images."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from thermojax.errors import UserError
from thermojax.imaging import boxes, geometry
from thermojax.imaging.color import RgbImage, denormalize_rgb, normalize_rgb
from thermojax.imaging.conversion import ImageLike, ImageOrBatch, convert_image, split_batch
from thermojax.imaging.thermal import Encoding, Thermal, parse_encoding
from thermojax.runtime.framing import NOWHERE, compute_face_transform, cut_face
from thermojax.runtime.scanning import Crop, Image, Predict, cut_crop, find_faces, parse_crop

Face = dict[str, Any]
InputImage = RgbImage | Thermal
# One image's faces, or one such list for each image of a batch.
FacesOrBatch = Sequence[Face] | Sequence[Sequence[Face]]


def convert_to_pixels(image: InputImage, encoding: Encoding, origin: str) -> Image:
    """Returns (h, w, c) float32 in the encoding's unit. A photograph spans its whole range."""
    if isinstance(image, Thermal):
        values = encoding.convert_values(image, origin)
    else:
        values = image if encoding.unit == "display" else encoding.decode(normalize_rgb(image))
    return np.atleast_3d(np.asarray(values, np.float32))


def _validate_faces(faces: Any) -> None:
    if not (isinstance(faces, (list, tuple)) and all(isinstance(face, dict) for face in faces)):
        raise UserError(
            'faces must be a list of dictionaries, such as [{"box": [x0, y0, x1, y1]}] or the '
            "result of detect. A batch needs one such list for each image."
        )


def _parse_coordinates(value: Any) -> np.ndarray:
    """Returns an array of numbers, or a scalar NaN if `value` does not hold numbers."""
    try:
        array = np.asarray(value)
    except ValueError:
        return np.array(np.nan)
    return array if array.dtype.kind in "uif" else np.array(np.nan)


def _parse_box(face: Face) -> np.ndarray:
    """Returns a face's box. One of NaNs denotes the whole image."""
    box = _parse_coordinates(face.get("box"))
    if box.shape == (4,):
        x0, y0, x1, y1 = box.tolist()
        if not (x1 < x0 or y1 < y0 or np.inf in (-x0, -y0, x1, y1)):
            return box
    raise UserError(
        f'A face\'s "box" is {face.get("box")!r}. Pass [x0, y0, x1, y1] in pixels, with x0 <= x1 '
        "and y0 <= y1, as detect returns it."
    )


def _parse_landmarks(face: Face) -> np.ndarray:
    """Returns a face's (n, 2) landmarks; n is 0 if it has none."""
    value = face.get("landmarks")
    landmarks = _parse_coordinates(() if value is None else value)
    if landmarks.size and landmarks.shape[1:] != (2,):
        raise UserError('A face\'s "landmarks" must be [x, y] pairs, as locate returns them.')
    return landmarks.reshape(-1, 2)


@dataclasses.dataclass(frozen=True)
class FaceModel:
    """A face network with its preprocessing and postprocessing.

    `detect`, `locate`, `classify` and `embed` take an array, a `Thermal`, a PIL image or a path,
    and return a list of faces. Given a batch, they return one such list for each image, and
    `faces` has one list for each image. They raise `UserError` for input that
    `imaging.conversion` rejects; `origin` identifies the image in its message.

    Attributes:
        predict: The network. It takes tiles or crops of the output of `prepare`.
        tasks: A subset of detect, landmarks, classify, embed, visualise and restore.
        view: The images that it takes: visible, thermal or both.
        size: The side, in pixels, of the frames or tiles in which it detects faces.
        default_box: The face's box in its training images, in fractions of their sides; None if
            they were crops.
        prepare: Preprocesses an image's values, given in the encoding's unit.
        digest: Identifies its weights, and is equal for a run and its exported file.
        uses_tiling: Whether `detect` scans a pyramid of tiles as well as the whole frame.
    """

    predict: Predict
    tasks: Sequence[str]
    view: str
    encoding: Encoding
    size: int
    crop: Crop
    classes: Sequence[str]
    default_box: Sequence[float] | None
    simulated: bool
    prepare: Callable[[Image], Image]
    digest: str = ""
    uses_tiling: bool = True

    @classmethod
    def create(
        cls, metadata: Mapping[str, Any], predict: Predict, prepare: Callable[[Image], Image]
    ) -> "FaceModel":
        """Creates a model from its functions and the JSON metadata that an ONNX file stores."""
        return cls(
            predict=predict,
            tasks=metadata["tasks"],
            view=metadata["view"],
            encoding=parse_encoding(metadata["encoding"]),
            size=metadata["size"],
            crop=parse_crop(metadata["crop"]),
            classes=metadata["classes"],
            default_box=metadata["usual_box"],
            simulated=metadata["simulated"],
            prepare=prepare,
            digest=metadata.get("digest", ""),
            # Older metadata lacks the key: a detector that also classifies was not tiled.
            uses_tiling=metadata.get("uses_tiling", "classify" not in metadata["tasks"]),
        )

    def detect(
        self, image: ImageOrBatch, origin: str = "the image", smallest_px: float = 0
    ) -> list[Any]:
        """Returns each face's `box` and `score`, by descending score.

        A larger `smallest_px`, the side of the smallest face to detect, makes detection faster.
        """
        return self._map_images(
            "detect",
            lambda single, _, name: self._detect_faces(single, name, smallest_px),
            image,
            None,
            origin,
        )

    def locate(
        self, image: ImageOrBatch, faces: FacesOrBatch, origin: str = "the image"
    ) -> list[Any]:
        """Returns the faces with their `landmarks`, and each landmark's `confidence`."""
        return self._map_images("landmarks", self._locate_landmarks, image, faces, origin)

    def classify(
        self, image: ImageOrBatch, faces: FacesOrBatch | None = None, origin: str = "the image"
    ) -> list[Any]:
        """Returns the faces with their `attribute` and its `probability`.

        Without `faces`, a model that can detect them does so. Any other assumes one face, framed
        as in its training images, whose `score` is then that probability.
        """
        return self._map_images("classify", self._classify_faces, image, faces, origin)

    def embed(
        self, image: ImageOrBatch, faces: FacesOrBatch | None = None, origin: str = "the image"
    ) -> list[Any]:
        """Returns the faces with their unit-length `embedding`.

        The default, like `faces=[{}]`, assumes that the image is a crop or portrait of one face.
        """
        return self._map_images("embed", self._embed_faces, image, faces, origin)

    def generate_visible(
        self, image: ImageLike, box: np.ndarray, task: str = "visualise"
    ) -> tuple[RgbImage, geometry.Matrix]:
        """Returns a generated photograph of the face in `box`, and the map from `image` to it."""
        self._validate_task(task)
        prepared, _ = self._prepare_image(convert_image(image, self.view), "the image")
        matrix = self.crop.compute_matrix(box, prepared.shape)
        crop = cut_crop(prepared, matrix, self.crop.size)
        (tile,) = self.predict({"crop": crop[None]})["visible"]
        return denormalize_rgb(tile), matrix

    @functools.cached_property
    def points(self) -> int:
        """The number of landmarks that it predicts."""
        zeros = np.zeros((1, self.size, self.size, 3 if self.view == "visible" else 1), np.float32)
        return self.predict({"crop": zeros})["landmarks"].shape[1]

    def _validate_task(self, task: str) -> None:
        if task not in self.tasks:
            raise UserError(
                f"This model does not support {task}; its tasks are {' and '.join(self.tasks)}."
            )

    def _map_images(
        self,
        task: str,
        process: Callable[[InputImage, Any, str], list[Face]],
        image: Any,
        faces: Any,
        origin: str,
    ) -> list[Any]:
        """Calls `process(image, faces, origin)` on one image, or on each image of a batch."""
        self._validate_task(task)
        batch = split_batch(image, self.view)
        if batch is None:
            return process(convert_image(image, self.view, origin), faces, origin)
        faces = [None] * len(batch) if faces is None else faces
        if not (isinstance(faces, (list, tuple)) and len(faces) == len(batch)):
            raise UserError(
                f"The batch has {len(batch)} images, so faces must be a list of {len(batch)} "
                "lists, as detect returns for a batch."
            )
        results = []
        for index, (single, image_faces) in enumerate(zip(batch, faces, strict=True)):
            name = f"image {index} of the batch"
            results.append(process(convert_image(single, self.view, name), image_faces, name))
        return results

    def _prepare_image(self, image: InputImage, origin: str) -> tuple[Image, geometry.Shape]:
        """Returns the network's input, which `prepare` may resize, and the original shape."""
        pixels = convert_to_pixels(image, self.encoding, origin)
        return self.prepare(pixels), pixels.shape

    def _detect_faces(self, image: InputImage, origin: str, smallest_px: float = 0) -> list[Face]:
        prepared, shape = self._prepare_image(image, origin)
        detected_boxes, scores = find_faces(
            self.predict, prepared, self.size, self.uses_tiling, smallest_px=smallest_px
        )
        to_image = geometry.create_stretch(prepared.shape, shape)
        return [
            {"box": round_values(box, 1), "score": round_values(score, 4)}
            for box, score in zip(
                boxes.transform_boxes(detected_boxes, to_image), scores, strict=True
            )
        ]

    def _locate_landmarks(
        self, image: InputImage, faces: Sequence[Face], origin: str
    ) -> list[Face]:
        _validate_faces(faces)
        prepared, _ = self._prepare_image(image, origin)
        if not faces:
            return []
        outputs = self.crop.describe(self.predict, prepared, np.array([*map(_parse_box, faces)]))
        return [
            face | {"landmarks": round_values(points, 2), "confidence": round_values(confidence, 3)}
            for face, points, confidence in zip(
                faces, outputs["landmarks"], outputs["confidence"], strict=True
            )
        ]

    def _classify_faces(
        self, image: InputImage, faces: Sequence[Face] | None, origin: str
    ) -> list[Face]:
        prepared, shape = self._prepare_image(image, origin)
        to_image = geometry.create_stretch(prepared.shape, shape)
        if faces is None and "detect" in self.tasks:
            faces = self._detect_faces(image, origin)
        if faces is None:
            frame = np.array(geometry.get_image_box(prepared.shape), float)
            prepared_boxes = np.tile(frame[2:], 2)[None] * (self.default_box or np.nan)
            box = prepared_boxes[0] if self.default_box else frame
            faces = [{"box": round_values(boxes.transform_boxes(box, to_image), 1)}]
        else:
            _validate_faces(faces)
            if not faces:
                return []
            prepared_boxes = boxes.transform_boxes(
                np.array([*map(_parse_box, faces)]), np.linalg.inv(to_image)
            )
        probabilities = self.crop.describe(self.predict, prepared, prepared_boxes)["probabilities"]
        return [
            face
            | {"score": face.get("score", round_values(row.max(), 4))}
            | {"attribute": self.classes[row.argmax()], "probability": round_values(row.max(), 4)}
            for face, row in zip(faces, probabilities, strict=True)
        ]

    def _embed_faces(
        self, image: InputImage, faces: Sequence[Face] | None, origin: str
    ) -> list[Face]:
        faces = [{}] if faces is None else faces
        _validate_faces(faces)
        prepared, _ = self._prepare_image(image, origin)
        if not faces:
            return []
        crops = []
        for face in faces:
            box = NOWHERE if face.get("box") is None else _parse_box(face)
            matrix = compute_face_transform(self.crop, prepared, box, _parse_landmarks(face))
            crops.append(cut_face(prepared, matrix, self.crop.size, self.view))
        vectors = self.predict({"crop": np.stack(crops)})["embedding"]
        return [face | {"embedding": vector} for face, vector in zip(faces, vectors, strict=True)]


def round_values(values: Any, digits: int) -> Any:
    """Returns a rounded float, or nested lists of them, for JSON."""
    return np.asarray(values, float).round(digits).tolist()
