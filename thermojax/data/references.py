"""References to the records of packaged sources, and the lookup of their subjects."""

import collections
import dataclasses
import logging
from collections.abc import Collection, Sequence
from typing import NamedTuple

from thermojax.data import splits
from thermojax.data.sources.entries import VIEWS, RecordMetadata
from thermojax.data.sources.layout import normalize_name
from thermojax.data.sources.packaging import Packaged, package_source
from thermojax.data.sources.source import parse_sources
from thermojax.errors import UserError, format_item_list
from thermojax.records import Record
from thermojax.storage import compute_digest

# A run records the rules that split its data. In version 1, sources were split one by one, a
# sequence's frames were split singly, the outermost of nested directories was the subject, and
# outlier pixels were kept.
SPLIT_VERSION = 2

_log = logging.getLogger(__name__)


class RecordReference(NamedTuple):
    """One record of a dataset, not yet loaded."""

    packaged: Packaged
    position: int
    source: str
    split: str
    version: int = SPLIT_VERSION

    @property
    def value_range(self) -> tuple[float, float]:
        """The range of the thermal values that `read` returns."""
        return self.item.inlier_range if self.version > 1 else (self.item.low, self.item.high)

    @property
    def item(self) -> RecordMetadata:
        return self.packaged.items[self.position]

    @property
    def sensor(self) -> str:
        return self.item.sensor or self.source

    def get_person(self, subject: str) -> tuple[str, str]:
        """Returns a class for recognition: a subject of one source, or of a named population."""
        return self.packaged.source.population or self.packaged.population or self.source, subject

    def list_keys(self, split_by: str) -> list[str]:
        """Returns the record's subjects or session, qualified by their population.

        By default each named dataset is its own population, and all other sources form one.
        """
        source = self.packaged.source
        scope = source.population or self.packaged.population
        scope = scope or (source.name if source.is_public else "")
        keys = splits.list_keys(self.item, split_by)
        return [f"{scope}: {key}" if scope else key for key in keys if key]

    def digest_keys(self, split_by: str) -> set[str]:
        """Returns `list_keys` in the form that a model stores."""
        return {compute_digest([split_by, key]) for key in self.list_keys(split_by)}

    def read(self) -> Record:
        record = self.packaged[self.position]
        if record.thermal and self.value_range != (self.item.low, self.item.high):
            values = record.thermal.values.clip(*self.value_range)
            thermal = dataclasses.replace(record.thermal, values=values)
            record = dataclasses.replace(record, thermal=thermal)
        return dataclasses.replace(record, source=self.source, sensor=self.sensor)


def _describe_missing_field(item: RecordMetadata, required_fields: Sequence[str]) -> str:
    """Returns why a record is unusable, or an empty string. One without boxes is a negative."""
    for field in required_fields:
        if field != "boxes" and not item.has(field, required_fields[0]):
            description = (
                f"{field} image"
                if field in VIEWS
                else f"{field} for its {required_fields[0]} image"
            )
            return f"{item.name} has no {'subject' if field == 'subjects' else description}"
    return ""


def open_references(
    text: str,
    manual_dir: str = "",
    required_fields: Sequence[str] = (),
    version: int = SPLIT_VERSION,
) -> list[RecordReference]:
    """Returns the records of a SOURCE that have `required_fields`, with their declared splits.

    `required_fields` is one view, both views or `either`, followed by any of `boxes`, `landmarks`,
    `attributes` and `subjects`.
    """
    references = []
    name_counts = collections.Counter[str]()
    for source in parse_sources(text):
        if version == 1 and not source.layout.subject_level:
            source = source.replace_layout(subject_level=1)
        if version == 1:  # Such a run recognizes its FLIR images by the values of that release.
            options = dataclasses.replace(source.options, air_paths=2)
            source = dataclasses.replace(source, options=options)
        packaged = package_source(source, manual_dir)
        name_counts[source.name] += 1
        name = source.name
        if name_counts[name] > 1:
            name += f"-{name_counts[name]}"
        usable = []
        exclusion_reasons = []
        for position, item in enumerate(packaged.items):
            if reason := _describe_missing_field(item, required_fields):
                exclusion_reasons.append(reason)
            else:
                usable.append(RecordReference(packaged, position, name, item.split, version))
        if not usable:
            expected = " and ".join(
                f"{field} images" if field in VIEWS else field
                for field in required_fields
                if field != "either"
            )
            raise UserError(
                format_item_list(
                    f"{source.location} has no record with {expected}:", exclusion_reasons
                )
            )
        if exclusion_reasons:
            kind = "unpaired files" if {*required_fields} <= {*VIEWS} else "records"
            _log.warning(
                format_item_list(
                    f"Leaving out {len(exclusion_reasons)} {kind} of {name}:", exclusion_reasons
                )
            )
        references += usable
    if "boxes" in required_fields:
        _validate_boxes(references, required_fields[0])
    return references


def _validate_boxes(references: Sequence[RecordReference], view: str) -> None:
    """Rejects a source of faces without boxes, which a detector would learn as background.

    Only a source of scenes may lack boxes.
    """
    parts = group_by_source(references)
    unannotated_sources = [
        name
        for name, part in parts.items()
        if not any(reference.item.has("boxes", view) for reference in part)
    ]
    for name in unannotated_sources:
        if len(unannotated_sources) == len(parts) or any(
            reference.item.subjects or reference.item.attributes for reference in parts[name]
        ):
            raise UserError(
                f"{name} marks no face in its {view} images. Give it a manifest with the columns "
                "x0, y0, x1 and y1; docs/faces.md shows one."
            )


def group_by_source(references: Sequence[RecordReference]) -> dict[str, list[RecordReference]]:
    groups = collections.defaultdict(list)
    for reference in references:
        groups[reference.source].append(reference)
    return groups


def parse_subjects(text: str) -> set[str]:
    return {normalize_name(name.strip()) for name in text.split(",") if name.strip()}


def resolve_subjects(
    references: Sequence[RecordReference], names: Collection[str], key: str
) -> set[str]:
    """Returns the subjects that match `names`, ignoring leading zeros: `007` matches `7`.

    Raises:
        UserError: If a name matches no subject. The message cites the config key `key`.
    """
    subjects = {subject for reference in references for subject in reference.item.subjects}
    matches_by_name = {
        n: {n} & subjects or {s for s in subjects if s.lstrip("0") == n.lstrip("0")} for n in names
    }
    if unknown := sorted(name for name, matches in matches_by_name.items() if not matches):
        available = ", ".join(sorted(subjects)[:20]) or "none"
        raise UserError(
            f"{key} names {', '.join(unknown)}, but the data's subjects are: {available}."
        )
    return set().union(*matches_by_name.values())
