"""Several packaged sources as one dataset, with splits, sensor labels and one thermal encoding."""

import dataclasses
import math
from collections.abc import Sequence

from thermojax.data.reference_splits import split_references
from thermojax.data.references import (
    SPLIT_VERSION,
    RecordReference,
    group_by_source,
    open_references,
    parse_subjects,
    resolve_subjects,
)
from thermojax.errors import UserError
from thermojax.imaging.thermal import UNIT_NAMES, Encoding
from thermojax.storage import compute_digest


@dataclasses.dataclass(frozen=True)
class Dataset:
    references: list[RecordReference]

    @classmethod
    def open(
        cls,
        source: str,
        manual_dir: str = "",
        required_fields: Sequence[str] = (),
        split_by: str = "subject",
        test_subjects: str = "",
        version: int = SPLIT_VERSION,
    ) -> "Dataset":
        """Packages each source if necessary, and assigns the splits."""
        references = open_references(source, manual_dir, required_fields, version)
        test_subject_names = resolve_subjects(
            references, parse_subjects(test_subjects), "data.test_subjects"
        )
        dataset = cls(
            split_references(references, split_by, test_subject_names, required_fields, version)
        )
        if not dataset.select_split("train"):
            raise UserError(f"{source} has nothing to train on: all of it is val or test.")
        return dataset

    def select_split(self, *splits: str) -> list[RecordReference]:
        return [reference for reference in self.references if reference.split in splits]

    @property
    def sensors(self) -> list[str]:
        """The training sensors in label order: by source, then by name."""
        parts = group_by_source(self.select_split("train")).values()
        return list(
            dict.fromkeys(
                s for part in parts for s in sorted({reference.sensor for reference in part})
            )
        )

    @property
    def classes(self) -> list[str]:
        """The attributes of the training and validation splits, in label order."""
        return sorted(
            {
                name
                for reference in self.select_split("train", "val")
                for name in reference.item.attributes
            }
        )

    def count_landmarks(self) -> int:
        """Returns the number of landmarks per face, which must be equal in all sources."""
        counts = {reference.item.landmarks: reference.source for reference in self.references}
        if len(counts) > 1:
            schemes = ", ".join(f"{count} in {name}" for count, name in counts.items())
            raise UserError(f"These sources have different numbers of landmarks: {schemes}.")
        return next(iter(counts))

    @property
    def simulated(self) -> bool:
        return all(reference.item.simulated for reference in self.references)

    def compute_encoding(self) -> Encoding:
        """Returns the narrowest integer range that contains every training and validation value."""
        thermal_references = [
            reference for reference in self.select_split("train", "val") if reference.item.unit
        ]
        units = {reference.item.unit: reference.source for reference in thermal_references}
        if len(units) > 1:
            description = " but ".join(
                f"{name} holds {UNIT_NAMES[str(u)]}" for u, name in units.items()
            )
            raise UserError(
                f"These sources cannot be mixed: {description}. Convert counts to °C with "
                "SOURCE:scale=K, or measurements to display images with SOURCE:unit=display."
            )
        unit = next(iter(units), None) or "display"
        if unit == "display":
            return Encoding(unit)
        low = math.floor(min(reference.value_range[0] for reference in thermal_references))
        return Encoding(
            unit,
            low,
            max(
                low + 1,
                math.ceil(max(reference.value_range[1] for reference in thermal_references)),
            ),
        )

    def compute_digest(self) -> str:
        """Returns a digest of the content, splits and weights, independent of paths and names."""
        labels = {sensor: label for label, sensor in enumerate(self.sensors)}
        return compute_digest([
            (
                reference.item.pixels,
                reference.item.labels,
                reference.split,
                labels.get(reference.sensor),
                reference.packaged.source.weight,
            )
            for reference in self.references
        ])  # fmt: skip
