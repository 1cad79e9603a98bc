"""Nearest-neighbor identification, and fitting of its distance threshold."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

Vectors = Float[np.ndarray, "n d"]

# The maximum probe counts for fitting a threshold: from strangers, and from enrolled subjects.
MAX_STRANGERS = 10_000
_MAX_ENROLLED_PROBES = 2_000
_PROBE_BATCH_SIZE = 256


class Templates(NamedTuple):
    """Unit-length embeddings, and the subject index of each."""

    vectors: Vectors
    owners: Int[np.ndarray, " n"]

    def sample(self, limit: int) -> "Templates":
        """Returns up to `limit` templates, selected round-robin over the subjects."""
        order = np.argsort(self.owners, kind="stable")
        rank = np.arange(len(order)) - np.searchsorted(self.owners[order], self.owners[order])
        selected = order[np.argsort(rank, kind="stable")[:limit]]
        return Templates(self.vectors[selected], self.owners[selected])


class Threshold(NamedTuple):
    """A probe is accepted if its squared distance is below `distance`.

    Attributes:
        false_accept_rate: An upper bound on the expected fraction of strangers' probes that are
            accepted. It equals the target unless `people` is too small to support that.
        people: The number of subjects that the threshold was fitted on.
    """

    distance: float
    false_accept_rate: float
    people: int


def count_required_people(target: float) -> int:
    return math.ceil(round(1 / target, 6)) - 1


def fit_threshold(enrolled: Templates, strangers: Templates, target: float) -> Threshold:
    """Fits a threshold for the false accept rate `target`.

    It uses conformal risk control (Angelopoulos et al., 2022), with each subject as one trial.
    Without `strangers`, each enrolled subject is an impostor against the rest of the gallery.
    """
    is_leave_one_out = not len(strangers.owners)
    probes = (
        enrolled.sample(_MAX_ENROLLED_PROBES)
        if is_leave_one_out
        else strangers.sample(MAX_STRANGERS)
    )
    _, subject_indices, image_counts = np.unique(
        probes.owners, return_inverse=True, return_counts=True
    )
    if not len(enrolled.owners) or (is_leave_one_out and len(image_counts) < 2):
        return Threshold(0.0, 0.0, 0)
    nearest = []
    for start in range(0, len(subject_indices), _PROBE_BATCH_SIZE):
        cosines = probes.vectors[start : start + _PROBE_BATCH_SIZE] @ enrolled.vectors.T
        if is_leave_one_out:
            cosines[probes.owners[start : start + _PROBE_BATCH_SIZE, None] == enrolled.owners] = -1
        nearest.append(2 - 2 * cosines.max(1))
    distances = np.concatenate(nearest)
    order = np.argsort(distances)
    accepted = np.cumsum(1 / image_counts[subject_indices[order]])
    index = np.searchsorted(accepted, target * (len(image_counts) + 1) - 1 + 1e-9, side="right")
    # The margin covers rounding, which differs between one probe and a batch.
    distance = max(0.0, float(distances[order[index]]) - 1e-5)
    return Threshold(distance, max(target, 1 / (len(image_counts) + 1)), len(image_counts))


@dataclasses.dataclass(frozen=True)
class Gallery:
    names: list[str]
    templates: Templates
    threshold: Threshold

    def identify(self, embedding: Float[np.ndarray, " d"]) -> dict[str, Any]:
        """Returns the `nearest` name, its squared `distance`, and `subject` (None if rejected)."""
        cosines = self.templates.vectors @ np.asarray(embedding, np.float32)
        best_index = cosines.argmax()
        name = self.names[self.templates.owners[best_index]]
        distance = max(0, 2 - 2 * cosines[best_index])
        subject = name if distance < self.threshold.distance else None
        return {"subject": subject, "nearest": name, "distance": round(float(distance), 5)}
