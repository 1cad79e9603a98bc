"""Records as a TFDS dataset. Importing this module imports TFDS."""

import dataclasses
import itertools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tqdm import tqdm

from thermojax.data.sources.entries import (
    Entry,
    Listing,
    RecordMetadata,
    serialize_metadata,
    summarize_record,
)
from thermojax.errors import UserError, format_item_list
from thermojax.imaging import images
from thermojax.imaging.thermal import UNIT_NAMES
from thermojax.parallel import map_catching_errors
from thermojax.records import serialize_faces
from thermojax.storage import read_bytes

UNSPLIT = "unsplit"
_PLACEHOLDER_IMAGE = np.zeros((1, 1, 3), np.uint8)


class RecordBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Writes a listing's records in order, and an index of them as the dataset's metadata."""

    VERSION = tfds.core.Version("1.0.0")
    user_error: UserError | None = None  # TFDS rewords the errors that pass through it.

    def is_eight_bit(self) -> bool:
        """Returns whether thermal images are display intensities, which are stored as PNG."""
        raise NotImplementedError

    def _list_records(self, manager: tfds.download.DownloadManager) -> Listing:
        raise NotImplementedError

    def _create_info(self, **info_options: str) -> tfds.core.DatasetInfo:
        features = tfds.features
        shape = (None, None, 1)
        thermal = features.Tensor(shape=shape, dtype=np.float32, encoding="bytes")
        return tfds.core.DatasetInfo(
            builder=self,
            features=features.FeaturesDict({
                "name": features.Text(),
                "sensor": features.Text(),
                "session": features.Text(),
                "subjects": features.Text(doc="A JSON list."),
                "faces": features.Text(doc="A JSON list, with a box and landmarks for each view."),
                "has_visible": np.bool_,
                "visible": features.Image(doc="One black pixel unless has_visible."),
                "thermal": features.Image(shape=shape) if self.is_eight_bit() else thermal,
                "unit": features.Text(doc="celsius, counts or display; empty with no thermal."),
            }),
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
            **info_options,
        )  # fmt: skip

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Iterator]:
        listing = self._list_records(dl_manager)
        entries = sorted(listing.entries, key=lambda entry: entry.split)
        self.info.metadata.update(format_version=1, items=[])
        examples = self._iterate_examples(listing._replace(entries=entries))
        return {
            split or UNSPLIT: self._generate_examples(examples, len(list(split_entries)))
            for split, split_entries in itertools.groupby(entries, key=lambda entry: entry.split)
        }

    def _generate_examples(self, examples: Iterator[dict], count: int) -> Iterator[tuple[int, Any]]:
        # TFDS spills to disk by the top bits of a 128-bit key, and reads each spill back whole.
        keys = itertools.count(step=2**128 // count)
        yield from zip(keys, itertools.islice(examples, count), strict=False)

    def _iterate_examples(self, listing: Listing) -> Iterator[dict]:
        """Yields examples until a file fails, then reads the rest to report every invalid file."""
        problems = []
        units = dict[str, object]()
        results = map_catching_errors(
            lambda entry: self._encode_example(entry, listing), listing.entries
        )
        total = len(listing.entries)
        for entry, result in tqdm(
            results, "Packaging", total, leave=False, unit=" records", delay=1
        ):
            if isinstance(result, UserError):
                problems.append(str(result))
                continue
            metadata, example = result
            if metadata.unit:
                units.setdefault(metadata.unit, entry.thermal)
            if not problems and len(units) < 2:
                self.info.metadata["items"].append(serialize_metadata(metadata))
                yield example
        if len(units) > 1:
            description = " but ".join(
                f"{file} holds {UNIT_NAMES[unit]}" for unit, file in units.items()
            )
            problems.insert(0, f"A source has one thermal unit, and {description}.")
        if problems:
            self.user_error = UserError(format_item_list("Fix or remove these files:", problems))
            raise self.user_error

    def _encode_example(self, entry: Entry, listing: Listing) -> tuple[RecordMetadata, dict]:
        record = entry.load(listing.options)
        visible = read_bytes(entry.visible) if entry.visible else b""
        if not (visible and images.is_plain(visible)):
            visible = images.encode_png(
                _PLACEHOLDER_IMAGE if record.visible is None else record.visible
            )
        values = (
            record.thermal.values
            if record.thermal
            else _PLACEHOLDER_IMAGE[..., 0].astype(np.float32)
        )
        if record.thermal and self.is_eight_bit() and record.thermal.unit != "display":
            raise UserError(
                f"{entry.thermal} holds {UNIT_NAMES[record.thermal.unit]}, but the source began "
                "with display images, and it may have only one thermal unit."
            )
        thermal = (
            images.encode_png(values.astype(np.uint8)) if self.is_eight_bit() else values[..., None]
        )
        return summarize_record(record, entry.split)._replace(sequence=entry.sequence), {
            "name": record.name,
            "sensor": record.sensor,
            "session": record.session,
            "subjects": json.dumps(record.subjects),
            "faces": serialize_faces(record.faces),
            "has_visible": record.visible is not None,
            "visible": visible,
            "thermal": thermal,
            "unit": record.thermal.unit if record.thermal else "",
        }


class Records(RecordBuilder, skip_registration=True):  # type: ignore[call-arg]
    """The builder of any source's packaged copy."""

    name = "records"

    def __init__(self, listing: Listing, data_dir: object) -> None:
        self.listing = listing
        super().__init__(data_dir=data_dir, file_format="array_record")

    def is_eight_bit(self) -> bool:
        return self._first_unit == "display"

    def _list_records(self, manager: tfds.download.DownloadManager) -> Listing:
        return self.listing

    def _info(self) -> tfds.core.DatasetInfo:
        thermal = (dataclasses.replace(e, visible=None) for e in self.listing.entries if e.thermal)
        self._first_unit = self.listing.options.unit
        for entry in itertools.islice(thermal, 1):
            try:
                image = entry.load(self.listing.options).thermal
                self._first_unit = image.unit if image else None
            except UserError:
                pass  # `_iterate_examples` reports it, with every other invalid file.
        return self._create_info()
