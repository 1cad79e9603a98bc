"""Evaluates face embeddings against a baseline of pixel correlation."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw

from thermojax.data.frames import Views
from thermojax.data.people import list_sightings
from thermojax.errors import UserError
from thermojax.evaluation import identification
from thermojax.evaluation.identification import Faces, Trial, Vectors
from thermojax.evaluation.specs import BaseEvaluator, MetricSpec
from thermojax.imaging.color import RgbImage
from thermojax.imaging.drawing import stretch_contrast
from thermojax.imaging.images import resize_image
from thermojax.imaging.palettes import colorize_fractions
from thermojax.runtime.framing import compute_face_transform, cut_face
from thermojax.runtime.scanning import Crop, Predict
from thermojax.stats.intervals import Interval

_GALLERY_COUNT = 20
_RESAMPLE_COUNT = 300
_THUMBNAIL_SIZE = 48
_CELL_SIZE = 96
_MIN_SPREAD = 0.01
_ROC_FALSE_ACCEPT_RATES = np.geomspace(1e-4, 1, 17)


class _Embeddings(NamedTuple):
    vectors: Vectors
    pixels: Vectors
    faces: Faces
    cameras: np.ndarray
    has_sessions: bool


def _normalize_pixels(crop: np.ndarray) -> np.ndarray:
    thumbnail = cv2.resize(
        crop.mean(-1), (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA
    ).ravel()
    centered = thumbnail - thumbnail.mean()
    return centered / max(float(np.linalg.norm(centered)), 1e-9)


def _draw_trials(embeddings: _Embeddings) -> dict[str, list[Trial]]:
    """Draws galleries and probes from any camera, from one camera, and from two cameras."""
    names = np.unique(embeddings.cameras)
    rng = np.random.default_rng(0)
    masks = [embeddings.cameras == name for name in names] if len(names) > 1 else []
    conditions = {
        "rank1": [(np.ones(len(embeddings.cameras), bool),) * 2],
        "rank1_within": [(mask, mask) for mask in masks],
        "rank1_across": list(itertools.permutations(masks, 2)),
    }
    trials = {}
    for name, pairs in conditions.items():
        repeated = pairs * max(1, 2 * _GALLERY_COUNT // max(2, len(pairs)))
        drawn = (identification.draw_trial(embeddings.faces, *pair, rng) for pair in repeated)
        if usable := [trial for trial in drawn if len(trial.gallery) > 1 and len(trial.probes)]:
            trials[name] = usable
    if "rank1" not in trials:
        raise UserError("Scoring needs two held-out people, and several images of one of them.")
    return trials


@dataclasses.dataclass(frozen=True)
class Recognition(BaseEvaluator):
    """Rank-1 accuracy, equal error rate, and VAL: the true accept rate at `false_accept_rate`."""

    selection_metric: ClassVar[str] = "-equal_error_rate"
    caption: ClassVar[str] = "Squared distances, from 0 to 4, between the faces' embeddings."
    primary_metrics = (
        MetricSpec("rank1", "rank-1"),
        MetricSpec("rank1_within", "rank-1 within a camera"),
        MetricSpec("rank1_across", "rank-1 across cameras"),
        MetricSpec("val", "VAL"),
        MetricSpec("equal_error_rate", "equal error rate"),
    )
    baselines: ClassVar[Mapping[str, str]] = {"pixels": "pixel correlation"}
    view: str
    crop: Crop = dataclasses.field()
    false_accept_rate: float

    def _iterate_crops(self, views: Views) -> Iterator[tuple[np.ndarray, str]]:
        for sighting in list_sightings(views):
            frame = views.frames[sighting.view][sighting.frame]
            matrix = compute_face_transform(
                self.crop, frame.image, *frame.get_annotation(sighting.subject)
            )
            yield cut_face(frame.image, matrix, self.crop.size, self.view), frame.session

    def _embed_faces(self, predict: Predict, views: Views) -> _Embeddings:
        sightings = list_sightings(views)
        stream = self._iterate_crops(views)
        vectors = []
        pixels = list[np.ndarray]()
        sessions = list[str]()
        while chunk := list(itertools.islice(stream, 64)):
            vectors.append(predict({"crop": np.stack([crop for crop, _ in chunk])})["embedding"])
            pixels += [_normalize_pixels(crop) for crop, _ in chunk]
            sessions += [session for _, session in chunk]
        people = [sighting.person for sighting in sightings]
        has_sessions = len(set(zip(people, sessions, strict=True))) > len(set(people))
        records = [views.frames[s.view].references[s.frame].item.pixels for s in sightings]
        occasions = np.unique(sessions if has_sessions else records, return_inverse=True)[1]
        cameras = np.array([sighting.camera for sighting in sightings])
        faces = Faces(np.array(people), occasions)
        return _Embeddings(np.concatenate(vectors), np.stack(pixels), faces, cameras, has_sessions)

    def __call__(
        self, predict: Predict, views: Views, baseline: dict[str, np.ndarray] | None = None
    ) -> Iterator[tuple[str, Any]]:
        embeddings = self._embed_faces(predict, views)
        is_final = baseline is not None
        trials = _draw_trials(embeddings)
        rates = [self.false_accept_rate, *_ROC_FALSE_ACCEPT_RATES]
        resample_count = _RESAMPLE_COUNT if is_final else 0
        vectors_by_prefix = {"": embeddings.vectors} | (
            {"baseline/pixels/": embeddings.pixels} if is_final else {}
        )
        for prefix, vectors in vectors_by_prefix.items():
            matches = {
                name: identification.compute_cmc(
                    vectors, embeddings.faces, condition_trials, resample_count
                )
                for name, condition_trials in trials.items()
            }
            pairs = identification.compute_verification_metrics(
                vectors, embeddings.faces, rates, resample_count
            )
            scores = {name: curve[0] for name, curve in matches.items()}
            scores |= {"val": pairs.accepted[0], "equal_error_rate": pairs.equal_error_rate}
            for name, (value, low, high) in scores.items():
                yield prefix + name, value
                if is_final:
                    yield f"{prefix}{name}_low", low
                    yield f"{prefix}{name}_high", high
            if is_final:
                cmc = enumerate(matches["rank1"], 1)
                roc = zip(_ROC_FALSE_ACCEPT_RATES.tolist(), pairs.accepted[1:], strict=True)
                resolved = (row for row in roc if row[0] * pairs.impostor_pairs >= 1)
                name = "pixels_" if prefix else ""
                yield f"{name}cmc", _create_curve_table("rank", "share of probes", cmc)
                yield f"{name}roc", _create_curve_table("false accept rate", "VAL", resolved)
            if not prefix:
                spread = pairs.spread
                impostor_count = pairs.impostor_pairs
        yield "spread", spread
        if is_final:
            yield "people", len(set(embeddings.faces.person))
            yield "val_unit", f"at a false accept rate of {self.false_accept_rate:g}"
            notes = {
                "The data has no sessions to keep apart: scores are same-session.": (
                    not embeddings.has_sessions
                ),
                "The embeddings have collapsed: all faces give nearly one vector.": (
                    spread < _MIN_SPREAD
                ),
                f"{impostor_count} impostor pairs are too few for VAL's false accept rate.": (
                    impostor_count * self.false_accept_rate < 10
                ),
            }
            yield "notes", " ".join(note for note, applies in notes.items() if applies)

    def draw_sample_grid(self, predict: Predict, views: Views) -> RgbImage:
        crops = np.stack([crop for crop, _ in self._iterate_crops(views)])
        vectors = predict({"crop": crops})["embedding"]
        distances = (2 - 2 * vectors @ vectors.T).clip(0)
        cells = colorize_fractions(
            np.kron(1 - distances / 2.5, np.ones((_CELL_SIZE, _CELL_SIZE))).clip(0)
        )
        faces = [resize_image(stretch_contrast(crop), _CELL_SIZE, _CELL_SIZE) for crop in crops]
        corner = np.zeros_like(faces[0])
        sample_grid = np.vstack([np.hstack([corner, *faces]), np.hstack([np.vstack(faces), cells])])
        image = Image.fromarray(sample_grid)
        style: Any = {"font_size": 20, "anchor": "mm", "stroke_width": 2, "stroke_fill": "black"}
        for index, distance in np.ndenumerate(distances):
            center = tuple((np.array(index[::-1]) + 1.5) * _CELL_SIZE)
            ImageDraw.Draw(image).text(center, f"{distance:.2f}", "white", **style)
        return np.asarray(image)


def _create_curve_table(
    x_label: str, y_label: str, rows: Iterator[tuple[float, Interval]]
) -> list[list[Any]]:
    return [[x_label, y_label, "low", "high"], *([round(v, 5) for v in (x, *y)] for x, y in rows)]
