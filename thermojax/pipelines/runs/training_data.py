"""Dataset validation, and the selection of records for validation and sample grids."""

from collections.abc import Sequence

from thermojax.data.alignment import check_alignment, sample_evenly
from thermojax.data.dataset import Dataset, RecordReference, parse_subjects, resolve_subjects
from thermojax.data.people import group_by_person, sample_people
from thermojax.data.sources.entries import SPLITS, VIEWS, list_required_views
from thermojax.errors import UserError
from thermojax.pipelines.runs.options import DataOptions

_DISPLAY_COUNT = 8
_DISPLAY_COUNT_PER_SUBJECT = 2


def validate_dataset(
    dataset: Dataset, required_fields: Sequence[str], options: DataOptions
) -> list[str]:
    """Returns caveats on the dataset, or raises `UserError` if the method cannot train on it."""
    if {*VIEWS} <= {*required_fields}:
        return check_alignment(dataset.references, allow=options.allow_misaligned)
    if "attributes" in required_fields and len(dataset.classes) < 2:
        raise UserError(f"The training data shows only one attribute, {dataset.classes[0]}.")
    for split in SPLITS if "subjects" in required_fields else ():
        people = group_by_person(dataset.select_split(split)).values()
        if len(people) < 2 or max(map(len, people)) * len(list_required_views(required_fields)) < 2:
            raise UserError(
                f"The {split} part needs two people, with several images of at least one. "
                "Recognition takes nine people or more in all."
            )
    for split in SPLITS if required_fields == ("either",) else ():
        for view in VIEWS:
            if not any(reference.item.has(view, view) for reference in dataset.select_split(split)):
                raise UserError(
                    f"The {split} part has no {view} image. Add a source that has some."
                )
    for split in SPLITS if "boxes" in required_fields else ():
        if not any(
            reference.item.has("boxes", required_fields[0])
            for reference in dataset.select_split(split)
        ):
            raise UserError(
                f"The {split} part has no face with a box. Add data, or fix its splits."
            )
    train_subjects, validation_subjects = (
        {
            (ref.source, subject)
            for ref in dataset.select_split(split)
            for subject in ref.item.subjects
        }
        for split in ("train", "val")
    )
    is_overlapping = train_subjects & validation_subjects and options.split_by == "subject"
    if is_overlapping:
        return ["With so few subjects, validation used frames of those in training."]
    return []


def sample_records(
    references: Sequence[RecordReference],
    required_fields: Sequence[str],
    count: int,
    count_per_subject: int,
) -> list[RecordReference]:
    """Samples about `count` records of each required view, or of whole subjects.

    Recognition requires several records per subject, and unpaired methods require both views.
    """
    if "subjects" in required_fields:
        return sample_people(references, count // count_per_subject, count_per_subject)
    records_by_view = (
        [ref for ref in references if ref.item.has(view, view)]
        for view in list_required_views(required_fields)
    )
    return list(
        dict.fromkeys(
            reference for records in records_by_view for reference in sample_evenly(records, count)
        )
    )


def select_display_records(
    dataset: Dataset, required_fields: Sequence[str], report_subjects: str, split: str
) -> list[RecordReference]:
    """Returns held-out records for a sample grid, restricted to any `report_subjects`."""
    subject_names = parse_subjects(report_subjects)
    if not subject_names:
        return sample_records(
            dataset.select_split(split), required_fields, _DISPLAY_COUNT, _DISPLAY_COUNT_PER_SUBJECT
        )
    allowed = resolve_subjects(dataset.references, subject_names - {"none"}, "report.subjects")
    held_out = [ref for ref in dataset.select_split("val", "test") if ref.item.subjects]
    return sample_records(
        [ref for ref in held_out if {*ref.item.subjects} <= allowed],
        required_fields,
        _DISPLAY_COUNT,
        _DISPLAY_COUNT_PER_SUBJECT,
    )
