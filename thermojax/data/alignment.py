"""Measures the misalignment of a source's pairs on a sample."""

import collections
import logging
from collections.abc import Sequence

import numpy as np

from thermojax import storage
from thermojax.data import registration
from thermojax.data.references import RecordReference, group_by_source
from thermojax.errors import UserError
from thermojax.imaging.color import compute_luminance
from thermojax.parallel import map_in_threads
from thermojax.records import Record

SAMPLE_COUNT = 12
MAX_MISALIGNMENT = 0.02  # In image widths.

_log = logging.getLogger(__name__)


def sample_evenly[T](items: Sequence[T], count: int) -> list[T]:
    """Returns at most `count` evenly spaced items."""
    return [items[i] for i in np.linspace(0, len(items) - 1, min(count, len(items)), dtype=int)]


def create_registration_pair(record: Record) -> registration.Pair:
    assert record.visible is not None and record.thermal
    return registration.Pair.create(compute_luminance(record.visible), record.thermal.values)


def measure_misalignment(pairs: Sequence[registration.Pair]) -> float | None:
    """Returns the median displacement between the views in image widths, or None if unknown."""

    def measure_pair(pair: registration.Pair) -> float | None:
        alignment = registration.search_alignment([pair], registration.NARROW_RANGE)
        if not alignment.found:
            return None
        coarse = registration.measure_displacement(pair, alignment.matrix)
        if coarse < MAX_MISALIGNMENT / 2:
            return coarse
        return registration.measure_displacement(
            pair, registration.refine_transform([pair], alignment.matrix)
        )

    distances = [
        distance for distance in map_in_threads(measure_pair, pairs) if distance is not None
    ]
    if pairs and 2 * len(distances) < len(pairs):
        shapes = collections.Counter(pair[2:] for pair in pairs).most_common(1)[0][0]
        rig_pairs = [pair for pair in pairs if pair[2:] == shapes][:8]
        alignment = registration.search_alignment(rig_pairs, registration.WIDE_RANGE)
        if alignment.found:
            return registration.measure_displacement(rig_pairs[0], alignment.matrix)
        if 4 * len(distances) < len(pairs):
            return None
    return float(np.median(distances)) if distances else None


def check_alignment(references: Sequence[RecordReference], *, allow: bool) -> list[str]:
    """Returns a note on each misaligned source, or raises UserError unless `allow` is set."""
    notes = []
    for name, part in group_by_source(references).items():
        packaged = part[0].packaged
        result_path = packaged.directory / "alignment.json"
        with storage.lock_directory(packaged.directory, wait=True):
            if not result_path.exists():
                sample = sample_evenly(
                    [i for i, item in enumerate(packaged.items) if item.paired], SAMPLE_COUNT
                )
                storage.write_json(
                    result_path,
                    measure_misalignment([create_registration_pair(packaged[i]) for i in sample]),
                )
        distance = storage.read_json(result_path)
        if distance is None:
            _log.warning(f"The alignment of {name} cannot be measured. See: thermojax data check")
        elif distance > MAX_MISALIGNMENT:
            notes.append(f"The views of {name} are misaligned by {distance:.1%} of their width.")
            if not allow:
                raise UserError(
                    f"{notes[-1]} Align them (add --rig if the cameras were fixed together):\n"
                    f"  thermojax data register {packaged.source} --out={name}-aligned\n"
                    "or train on them as they are with --config.data.allow_misaligned=True."
                )
            _log.warning(notes[-1])
    return notes
