"""Evaluation of a trained model on held-out data."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from thermojax.data import dataset
from thermojax.data.dataset import Dataset, RecordReference
from thermojax.data.examples import Examples
from thermojax.data.frames import Frames, Views
from thermojax.data.sources.entries import list_required_views
from thermojax.errors import UserError
from thermojax.evaluation.perceptual import Perceptual
from thermojax.imaging.thermal import AUTO_GAIN
from thermojax.methods.common.trained import build_method_from_model
from thermojax.methods.contract import Method, SupportsPerceptualMetrics
from thermojax.models.weights.store import Model, load_model
from thermojax.pipelines.runs.options import parse_data_options
from thermojax.pipelines.settings import Settings
from thermojax.storage import PathLike
from thermojax.training import backend, sharding

Metrics = dict[str, Any]

_log = logging.getLogger(__name__)


def open_dataset(
    settings: Settings, required_fields: Sequence[str], version: int = dataset.SPLIT_VERSION
) -> Dataset:
    """Opens and splits the data that `settings` name, by the split rules of `version`."""
    options = parse_data_options(settings)
    return Dataset.open(
        source=options.source,
        manual_dir=options.manual_dir,
        split_by=options.split_by,
        test_subjects=options.test_subjects,
        required_fields=required_fields,
        version=version,
    )


def digest_all_keys(references: Iterable[RecordReference]) -> set[str]:
    """Returns the digests of the records' subjects and sessions."""
    return {
        key
        for ref in references
        for unit in ("subject", "session")
        for key in ref.digest_keys(unit)
    }


def recover_seen_keys(model: Model) -> list[str]:
    """Returns the model's `seen_keys`. Release 0.2.0 stored none, so they come from its data."""
    if model.seen_keys or not model.seen or model.split_version > 1:
        return model.seen_keys
    options = parse_data_options(model.settings)
    try:
        references = dataset.open_references(options.source, options.manual_dir, version=1)
    except UserError:
        _log.warning(
            f"{options.source} cannot be read, so its people are recognised only by their images."
        )
        return []
    seen = set(model.seen)
    return sorted(
        digest_all_keys(reference for reference in references if reference.item.pixels in seen)
    )


def load_examples(
    model: Model, method: Method, references: Sequence[RecordReference], training: bool = False
) -> Any:
    """Returns the records as the example type that the method's sampler and evaluator read."""
    reads = method.sampler.reads
    views = list_required_views(method.sampler.required_fields)
    if reads == "views":
        return Views(references, views, model.encoding)
    if reads == "frames":
        return Frames(
            references, views[0], model.encoding, model.classes, method.create_preprocessor(model)
        )
    options = parse_data_options(model.settings)
    size = options.size + options.crop_margin if training else options.size
    return Examples(references, size, model.encoding, model.sensors)


def _list_source_notes(
    model: Model,
    method: Method,
    test: Sequence[RecordReference],
    thermal: Sequence[RecordReference],
) -> list[str]:
    """Returns caveats that name their sources. `thermal` is the subset whose unit matters."""
    uses_sensor_label = method.sampler.reads == "pairs" and len(model.sensors) > 1
    affected_records = {
        "the test data is simulated.": [ref for ref in test if ref.item.simulated],
        "the ground truth is generated images, not measurements.": [
            ref for ref in thermal if ref.item.generated
        ],
        "no subjects are named, so it is split by image.": [
            ref for ref in test if not ref.item.subjects
        ],
        f"°C was shown as display intensity; {AUTO_GAIN}.": [
            ref for ref in thermal if ref.item.unit != model.encoding.unit
        ],
        "its sensor is new to the model, which used its first label.": [
            ref for ref in test if uses_sensor_label and ref.sensor not in model.sensors
        ],
    }
    return [
        f"{', '.join(dict.fromkeys(ref.source for ref in references))}: {note}"
        for note, references in affected_records.items()
        if references
    ]


def select_unseen_records(
    model: Model, method: Method, references: Sequence[RecordReference]
) -> tuple[list[RecordReference], list[str]]:
    """Returns the test records that the model has not trained on, and caveats on their scores.

    Raises:
        UserError: If no record remains, or if their unit or landmark count is not the model's.
    """
    seen = set(model.seen)
    split_by = parse_data_options(model.settings).split_by
    trained = [ref for ref in references if ref.item.pixels in seen]
    seen_keys = digest_all_keys(trained).union(model.seen_keys)
    test = [ref for ref in references if ref.split == "test"]
    unseen = [ref for ref in test if ref.item.pixels not in seen]
    overlapping = [ref for ref in unseen if not seen_keys.isdisjoint(ref.digest_keys(split_by))]
    if model.split_version == 1:  # Its test split stays as recorded, with a note.
        trained_keys = {(ref.source, key) for ref in trained for key in ref.list_keys(split_by)}
        excluded = {
            ref
            for ref in unseen
            if any((ref.source, key) in trained_keys for key in ref.list_keys(split_by))
        }
    else:
        excluded = set(overlapping)
    unseen = [ref for ref in unseen if ref not in excluded]
    if not unseen:
        raise UserError(
            f"The model trained on every test record, or on its {split_by}. Use other data. If "
            "equal names are different people, write the source as SOURCE:population=NAME."
        )
    reads_thermal = "thermal" in list_required_views(method.sampler.required_fields)
    thermal = [ref for ref in unseen if ref.item.unit and reads_thermal]
    for ref in thermal:
        model.encoding.check(ref.item.unit or model.encoding.unit, ref.source)
    if model.points and (other_counts := {ref.item.landmarks for ref in unseen} - {model.points}):
        raise UserError(
            f"The model finds {model.points} landmarks, but the data has {min(other_counts)}."
        )
    test_classes = {name for ref in unseen for name in ref.item.attributes if model.classes}

    notes = []
    if excluded_count := len(test) - len(unseen):
        notes.append(
            f"Left out {excluded_count} records that, or whose {split_by}s, the model trained on."
        )
    if model.simulated:
        notes.append("The model saw only simulated data: it is no evidence about real faces.")
    if split_by == "frame":
        notes.append("Split by frame: the same subjects are in training and test.")
    if split_by == "session":
        notes.append("Split by session: a subject may be in training and test.")
    if not excluded.issuperset(overlapping):
        notes.append(
            "This run's recorded split has test people whose names another source trained on, so "
            "its scores may be inflated. Train a new run."
        )
    if untrained_classes := ", ".join(sorted(test_classes - {*model.classes})):
        notes.append(f"Training never showed {untrained_classes}, so those faces count as wrong.")
    return unseen, notes + _list_source_notes(model, method, unseen, thermal)


def score_model(
    model: Model,
    method: Method,
    predict: Callable,
    references: Sequence[RecordReference],
    perceptual: Perceptual | None = None,
) -> Metrics:
    """Returns the flat metrics of the unseen test records, with their units and notes."""
    test, notes = select_unseen_records(model, method, references)
    examples = load_examples(model, method, test)
    scores = dict(method.evaluator(predict, examples, model.baseline))
    notes += filter(None, [scores.pop("notes", "")])
    for note in notes:
        _log.info(note)
    if perceptual:
        assert isinstance(method.evaluator, SupportsPerceptualMetrics)
        scores |= method.evaluator.compute_perceptual_metrics(perceptual, predict, examples)
    return {f"test/{name}": value for name, value in scores.items()} | {
        "test/size": model.settings["data.size"],
        "test/images": len(test),
        "test/left_out": sum(reference.split == "test" for reference in references) - len(test),
        "simulated": model.simulated or all(reference.item.simulated for reference in test),
        "notes": " ".join(notes),
    }


def evaluate(
    run: PathLike,
    data: str | None = None,
    manual_dir: str | None = None,
    perceptual: bool = False,
    lpips: PathLike | None = None,
) -> Metrics:
    """Scores a run on a source's test split, or on all of a source that declares no splits.

    Without `data`, it uses the test split of the run's training source. `perceptual` adds FID, KID
    and a VGG distance, which is LPIPS if `lpips` names the file of LPIPS's channel weights.
    """
    model = load_model(run)
    backend.start_backend()
    method = build_method_from_model(model)
    if (perceptual or lpips) and not isinstance(method.evaluator, SupportsPerceptualMetrics):
        raise UserError(f"--perceptual scores generated images, and {run} makes none.")
    perceptual_metrics = Perceptual(lpips) if perceptual or lpips else None
    settings = model.settings | ({"data.manual_dir": manual_dir} if manual_dir else {})
    if data is None:
        references = open_dataset(
            settings, method.sampler.required_fields, model.split_version
        ).references
    else:
        seen_keys = recover_seen_keys(model)
        model = dataclasses.replace(model, seen_keys=seen_keys, split_version=dataset.SPLIT_VERSION)
        references = []
        options = parse_data_options(settings)
        required_fields = method.sampler.required_fields
        all_references = dataset.open_references(data, options.manual_dir, required_fields)
        for source_records in dataset.group_by_source(all_references).values():
            declared_splits = {reference.split for reference in source_records} - {""}
            if not declared_splits:
                source_records = [reference._replace(split="test") for reference in source_records]
            elif "test" not in declared_splits:
                source_records = dataset.split_references(
                    source_records, options.split_by, set(), required_fields
                )
            references += source_records
    predict = sharding.create_predictor(method, model.weights, sharding.create_data_mesh())
    return score_model(model, method, predict, references, perceptual_metrics)
