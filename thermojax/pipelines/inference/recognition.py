"""Enrolling people in a gallery, and identifying faces against it."""

import dataclasses
import functools
import hashlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from thermojax.data.coordinates import rotate_thermal_faces
from thermojax.data.sources.entries import VIEWS, Entry
from thermojax.data.sources.layout import normalize_name
from thermojax.data.sources.source import parse_sources
from thermojax.errors import UserError, validate_choice, validate_ranges
from thermojax.gallery.matching import count_required_people
from thermojax.gallery.store import Template, Update, read_gallery, read_metadata, update_gallery
from thermojax.imaging import boxes
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.thermal_files import AS_STORED
from thermojax.imaging.thermal import Thermal
from thermojax.parallel import map_catching_errors
from thermojax.pipelines.inference.faces import Results, load_face_model
from thermojax.pipelines.runs.superseded import find_superseded_model
from thermojax.records import Record
from thermojax.runtime.face_files import describe_files
from thermojax.runtime.face_model import Face, FaceModel, InputImage
from thermojax.runtime.frames import FrameCursor
from thermojax.storage import PathLike, is_local

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Networks:
    """The embedder, then any detector and landmark network."""

    models: list[FaceModel]
    views: Sequence[str]

    @classmethod
    def load(
        cls, run: PathLike, detector: PathLike | None, landmarks: PathLike | None, view: str | None
    ) -> "_Networks":
        if landmarks and not detector:
            raise UserError("--landmarks needs a --detector.")
        runs = {"embed": run, "detect": detector, "landmarks": landmarks}
        models = [load_face_model(path, task) for task, path in runs.items() if path]
        views = [validate_choice({"--view": view}, "--view", VIEWS)] if view else VIEWS[::-1]
        if views := [v for v in views if all(model.view in (v, "both") for model in models)]:
            return cls(models, views)
        model_views = ", ".join(f"{runs[m.tasks[0]]} takes {m.view}" for m in models)
        raise UserError(f"The models and --view must agree on the kind of image: {model_views}.")

    def embed_faces(self, image: InputImage, origin: str) -> list[Face]:
        """Returns the faces with embeddings, largest first. Without a detector, assumes one."""
        embedder, *annotators = self.models
        faces = annotators[0].detect(image, origin) if annotators else [Face()]
        faces = annotators[1].locate(image, faces, origin) if annotators[1:] else faces
        faces.sort(key=lambda face: -boxes.compute_areas(np.array(face.get("box", (0,) * 4))))
        return embedder.embed(image, faces, origin)


def _match_faces_to_subjects(
    entry: Entry, view: str, faces: list[Face], origin: str
) -> dict[str, Face]:
    """Returns each subject's face: the one that overlaps their box, or the only one."""
    subjects = entry.labels.subjects
    matches = {}
    for subject in subjects:
        labeled_boxes = [getattr(f, view).box for f in entry.labels.faces if f.subject == subject]
        candidates = faces if len(subjects) == 1 else []
        if any(labeled_boxes) and all("box" in face for face in faces):
            box = np.array(next(filter(None, labeled_boxes)))
            candidates = [
                face for face in faces if boxes.compute_iou(np.array(face["box"]), box) > 0.3
            ]
        if len(candidates) != 1:
            reason = f"{len(candidates)} faces were found that may be {subject}'s"
            if len(subjects) > 1 and not (faces and "box" in faces[0]):
                reason = "it shows several people, which needs a --detector and their boxes"
            raise UserError(f"{origin}: {reason}.")
        matches[subject] = candidates[0]
    return matches


def _load_view(entry: Entry, view: str, options: ReadOptions) -> Record:
    single_view_entry = dataclasses.replace(entry, **{v: None for v in VIEWS if v != view})  # type: ignore[arg-type]
    return single_view_entry.load(options)


def _load_frame(entry: Entry, options: ReadOptions, load_frame: Callable) -> Record:
    _, thermal = load_frame()
    faces = entry.labels.faces
    if options.rotate:
        faces = rotate_thermal_faces(faces, thermal.values.shape, options.rotate)
    return dataclasses.replace(entry.labels, thermal=thermal, faces=faces)


def _attach_loaders(
    jobs: Iterable[tuple[Entry, str, ReadOptions]],
) -> Iterator[tuple[Entry, str, Callable[[], Record]]]:
    """Replaces each job's options with its record's loader. A sequence is decoded only once."""
    cursor = FrameCursor()
    for entry, view, options in jobs:
        if view == "thermal" and entry.thermal and entry.frame_reader:
            # Unlike `entry.frame_reader`, the cursor continues after a damaged frame.
            load_frame = cursor.find_loader(entry.thermal, view, options, entry.frame)
            yield entry, view, functools.partial(_load_frame, entry, options, load_frame)
        else:
            yield entry, view, functools.partial(_load_view, entry, view, options)


def _create_templates(
    networks: _Networks, source_spec: str
) -> tuple[list[Template], list[dict[str, Any]]]:
    """Returns a source's templates and per-file errors, without copying its files to the cache."""

    def embed_entry(job: tuple[Entry, str, Callable[[], Record]]) -> list[Template]:
        entry, view, load_record = job
        origin = os.fspath(getattr(entry, view) or entry.labels.name)
        origin = f"Frame {entry.frame} of {origin}" if entry.frame else origin
        if not entry.labels.subjects:
            raise UserError(f"{origin} has no subject. Put it in a directory named for its person.")
        record = load_record()
        image = getattr(record, view)
        pixels = image.values if isinstance(image, Thermal) else image
        pixel_digest = hashlib.sha256(pixels.tobytes()).hexdigest()[:32]
        names = {normalize_name(name): name for name in entry.names}
        return [
            Template(
                f"{pixel_digest}{face.get('box', '')}",
                subject,
                names.get(subject, subject),
                face["embedding"],
            )
            for subject, face in _match_faces_to_subjects(
                dataclasses.replace(entry, labels=record),
                view,
                networks.embed_faces(image, origin),
                origin,
            ).items()
        ]

    jobs = []
    for source in parse_sources(source_spec):
        listing = source.replace_layout(requires_subjects=True).create_listing()
        for entry in listing.entries:
            if entry.halves:  # In a directory that names no view, each file is one image.
                files: Any = dict.fromkeys(VIEWS) | {networks.views[0]: entry.thermal}
                entry = dataclasses.replace(entry, halves=False, **files)
            views = [view for view in networks.views if entry.render or getattr(entry, view)]
            jobs += [(entry, view, listing.options) for view in views]
    if not jobs:
        raise UserError(f"{source_spec} has no {' or '.join(networks.views)} images.")
    templates = []
    errors = []
    results = tqdm(
        map_catching_errors(embed_entry, _attach_loaders(jobs)),
        "Embedding",
        len(jobs),
        leave=False,
        delay=1,
    )
    for (entry, view, _), result in results:
        if isinstance(result, UserError):
            file = os.fspath(getattr(entry, view) or "")
            frame = {"frame": entry.frame} if entry.frame or entry.frame_reader else {}
            errors.append({"file": file, **frame, "error": str(result)})
        else:
            templates += result
    return templates, errors


def _select_model(run: PathLike, gallery: PathLike) -> PathLike:
    """Returns the run, or the earlier model of it that made the gallery."""
    digest = read_metadata(gallery).get("model") if _has_content(gallery) else None
    if digest and (superseded := find_superseded_model(run, digest)):
        _log.info(f"{gallery} was made before {run} was extended, so {superseded} is used.")
        return superseded
    return run


def _has_content(gallery: PathLike) -> bool:
    return os.path.isfile(gallery) and os.path.getsize(gallery) > 0


def _describe_namesakes(update: Update) -> str:
    if not update.namesakes:
        return ""
    return (
        f"The strangers {', '.join(update.namesakes[:20])} have enrolled people's names, and count "
        "as other people. If one is the same person, enrol them again with --remove=NAME."
    )


def _describe_threshold_limits(update: Update) -> str:
    gallery = update.gallery
    target = update.metadata["target"]
    _, rate, people = gallery.threshold
    if gallery.names and not people:
        return "With one person and no --strangers there is no threshold, so nobody is accepted."
    if rate <= target:
        return ""
    return (
        f"A false accept rate of {target:g} needs {count_required_people(target)} people to fit "
        f"the threshold on. These {people} support {rate:.3g}. Give more with --strangers=SOURCE."
    )


def enroll(
    run: PathLike | None,
    source: PathLike | None,
    gallery: PathLike,
    detector: PathLike | None = None,
    landmarks: PathLike | None = None,
    remove: Sequence[str] = (),
    strangers: PathLike | None = None,
    false_accept_rate: float | None = None,
    view: str | None = None,
) -> dict[str, Any]:
    """Removes and adds people, and fits the threshold again. Files that fail are under `errors`.

    Only `source` and `strangers` need a model; without them, `run` is ignored and may be None.
    """
    validate_ranges(
        {"--false_accept_rate": false_accept_rate}, {"--false_accept_rate": (1e-4, 0.5)}
    )
    if not (source or remove or strangers or false_accept_rate):
        raise UserError("Give a SOURCE to enrol, or --remove, --strangers or --false_accept_rate.")
    if not (source or os.path.exists(gallery)) and is_local(gallery):
        raise UserError(f"There is no gallery {gallery}.")
    digest = None
    simulated = None
    enrolled_templates: list[Template] = []
    stranger_templates: list[Template] = []
    errors: list[dict[str, Any]] = []
    if source or strangers:
        if not run:
            raise UserError("Enrolling people or strangers needs a RUN.")
        networks = _Networks.load(_select_model(run, gallery), detector, landmarks, view)
        digest = networks.models[0].digest
        simulated = networks.models[0].simulated
        if not is_local(gallery) or os.path.exists(gallery):
            read_metadata(gallery, digest, write=True)  # Fails before any long work.
        for source_spec, templates in (
            (source, enrolled_templates),
            (strangers, stranger_templates),
        ):
            source_templates, source_errors = (
                _create_templates(networks, os.fspath(source_spec)) if source_spec else ([], [])
            )
            templates += source_templates
            errors += source_errors
    removed_names = [remove] if isinstance(remove, str) and remove else remove
    removed = {normalize_name(name): name for name in removed_names}
    update = update_gallery(
        gallery,
        digest,
        enrolled_templates,
        stranger_templates,
        removed,
        false_accept_rate,
        simulated,
    )
    stored = update.gallery
    if notes := " ".join(
        filter(None, [_describe_threshold_limits(update), _describe_namesakes(update)])
    ):
        _log.warning(notes)
    return {
        "gallery": os.fspath(gallery),
        "people": len(stored.names),
        "images": len(stored.templates.owners),
        "threshold": round(stored.threshold.distance, 5),
        "false_accept_rate": stored.threshold.false_accept_rate,
        "fitted_on_people": stored.threshold.people,
        "simulated": update.metadata.get("simulated"),
        "notes": notes,
        "errors": errors,
    }


def identify(
    run: PathLike,
    inputs: Sequence[PathLike],
    gallery: PathLike,
    detector: PathLike | None = None,
    landmarks: PathLike | None = None,
    view: str | None = None,
    options: ReadOptions = AS_STORED,
) -> Results:
    """Yields each frame's `faces` with their identities, or its `error`.

    The largest face's `subject`, `nearest` and `distance` are repeated at the top level.
    """
    networks = _Networks.load(_select_model(run, gallery), detector, landmarks, view)
    stored_gallery = read_gallery(gallery, networks.models[0].digest)

    def identify_faces(image: InputImage, origin: str) -> list[Face]:
        return [
            {key: face[key] for key in ("box", "score") if key in face}
            | stored_gallery.identify(face["embedding"])
            for face in networks.embed_faces(image, origin)
        ]

    def add_largest_face(results: Results) -> Iterator[dict[str, Any]]:
        for result in results:
            largest_face: Face = next(iter(result.get("faces", ())), {})
            summary = {key: largest_face.get(key) for key in ("subject", "nearest", "distance")}
            location = {key: result[key] for key in ("file", "frame", "time") if key in result}
            yield result if "error" in result else location | summary | result

    return add_largest_face(
        describe_files(networks.models, identify_faces, inputs, None, options, networks.views[0])
    )
