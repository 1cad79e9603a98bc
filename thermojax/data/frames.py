"""Records as whole frames, with their faces."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from thermojax.data.alignment import sample_evenly
from thermojax.data.references import RecordReference
from thermojax.data.sampling.plans import ImageSource
from thermojax.imaging import geometry
from thermojax.imaging.thermal import Encoding
from thermojax.records import FaceAnnotation
from thermojax.runtime.face_model import convert_to_pixels
from thermojax.runtime.scanning import Image

CHANNELS = {"thermal": 1, "visible": 3}

_MAX_CACHE_BYTES = 1 << 30


class Frame(NamedTuple):
    """A normalized image and its faces. A missing annotation is NaN or an empty string."""

    image: Image
    boxes: Float[np.ndarray, "faces 4"]
    landmarks: Float[np.ndarray, "faces points 2"]
    attributes: np.ndarray
    subjects: np.ndarray
    session: str

    @property
    def size(self) -> tuple[int, int]:
        """The image's (width, height)."""
        return self.image.shape[1], self.image.shape[0]

    def filter_annotated(self, field: str) -> "Frame":
        """Returns the frame with only the faces that have `boxes`, `landmarks` or `attributes`."""
        values = getattr(self, field)
        if field == "attributes":
            is_annotated = values != ""
        else:
            is_annotated = np.isfinite(values).any(tuple(range(1, values.ndim)))
        return self._replace(
            **{name: getattr(self, name)[is_annotated] for name in self._fields[1:-1]}
        )

    def get_annotation(self, subject: str) -> tuple[np.ndarray, ...]:
        """Returns the box and landmarks of `subject`, or an empty tuple if no face matches."""
        faces = np.flatnonzero(self.subjects == subject)
        return (self.boxes[faces[0]], self.landmarks[faces[0]]) if len(faces) else ()


def _get_box(annotation: FaceAnnotation) -> geometry.Box:
    if annotation.box is None and annotation.landmarks:
        return geometry.compute_bounds(np.array(annotation.landmarks))
    return annotation.box or (np.nan,) * 4


class Frames:
    """One view of each record, optionally resized by `prepare`. Up to 1 GiB is cached."""

    def __init__(
        self,
        references: Sequence[RecordReference],
        view: str,
        encoding: Encoding,
        classes: Sequence[str],
        prepare: Callable[[Image], Image] = np.asarray,
    ) -> None:
        self.references = references
        self.view = view
        self.encoding = encoding
        self.classes = list(classes)
        self.prepare = prepare
        self._cache: dict[int, Frame] = {}
        self._cached_bytes = 0

    def __len__(self) -> int:
        return len(self.references)

    def __getitem__(self, index: int) -> Frame:
        if index in self._cache:
            return self._cache[index]
        record = self.references[index].read()
        pixels = convert_to_pixels(getattr(record, self.view), self.encoding, record.source)
        image = self.prepare(self.encoding.encode(pixels))
        scale = np.diag(geometry.create_stretch(pixels.shape, image.shape))[:2]
        annotations = [getattr(face, self.view) for face in record.faces]
        landmarks = np.full((len(annotations), self.references[index].item.landmarks, 2), np.nan)
        for row, annotation in zip(landmarks, annotations, strict=True):
            row[:] = annotation.landmarks or np.nan
        frame = Frame(
            image,
            np.reshape([_get_box(annotation) for annotation in annotations], (-1, 4))
            * np.tile(scale, 2),
            landmarks * scale,
            np.array([face.attribute for face in record.faces], str),
            np.array([face.subject for face in record.faces], str),
            record.session,
        )
        if self._cached_bytes < _MAX_CACHE_BYTES:
            self._cache[index] = frame
            self._cached_bytes += image.nbytes
        return frame

    @functools.cached_property
    def image_source(self) -> ImageSource:
        return ImageSource(lambda index: self[index].image, len(self))

    def compute_mean_box(self) -> dict[str, np.ndarray]:
        """Returns the mean `box` of up to 1,000 frames, as fractions of the image size.

        The dictionary is empty if no sampled frame has a box.
        """
        sample = (
            self[index].filter_annotated("boxes") for index in sample_evenly(range(len(self)), 1000)
        )
        fractional_boxes = np.concatenate([f.boxes / (f.image.shape[1::-1] * 2) for f in sample])
        return {"box": fractional_boxes.mean(0)} if len(fractional_boxes) else {}


class Views:
    """Records that may be unpaired. `frames[view]` contains those that have that view."""

    def __init__(
        self, references: Sequence[RecordReference], views: Sequence[str], encoding: Encoding
    ) -> None:
        self.references = references
        self.encoding = encoding
        self.frames = {
            view: Frames(
                [reference for reference in references if reference.item.has(view, view)],
                view,
                encoding,
                (),
            )
            for view in views
        }

    def __len__(self) -> int:
        return len(self.references)
