"""Identification (1:N) and verification (1:1) metrics of unit-length face embeddings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from thermojax.stats import intervals
from thermojax.stats.intervals import Interval
from thermojax.stats.roc import Ranking

Vectors = Float[np.ndarray, "n d"]
Mask = Bool[np.ndarray, " n"]

GALLERY_IMAGES = 2
MAX_RANK = 20
_CHUNK_SIZE = 512
_MAX_PAIRS = 200_000


class Faces(NamedTuple):
    """Images of one person on one `occasion` are never compared."""

    person: Int[np.ndarray, " n"]
    occasion: Int[np.ndarray, " n"]


class Trial(NamedTuple):
    gallery: Int[np.ndarray, "people images"]
    probes: Int[np.ndarray, " probes"]


def draw_trial(faces: Faces, enrolled: Mask, probed: Mask, rng: np.random.Generator) -> Trial:
    """Draws a gallery from the mask `enrolled`, and probes from the mask `probed`.

    Each person gets two gallery images, of one occasion if possible, or one image if two would
    leave no probe.
    """
    precedence = rng.permutation(faces.occasion.max() + 1)[faces.occasion]
    order = np.lexsort((rng.random(len(precedence)), precedence, faces.person))
    gallery = []
    probes = list[int]()
    for indices in np.split(order, np.flatnonzero(np.diff(faces.person[order])) + 1):
        options = [indices[enrolled[indices]][:count] for count in (GALLERY_IMAGES, 1)]
        if len(options[0]):
            remaining = [
                indices[
                    probed[indices]
                    & (faces.occasion[indices, None] != faces.occasion[chosen]).all(1)
                ]
                for chosen in options
            ]
            use_one_image = not len(remaining[0]) and len(remaining[1]) > 0
            gallery.append(np.resize(options[use_one_image], GALLERY_IMAGES))
            probes += remaining[use_one_image].tolist()
    return Trial(np.array(gallery, int), np.array(probes, int))


def compute_ranks(vectors: Vectors, faces: Faces, trial: Trial) -> Int[np.ndarray, " probes"]:
    """Returns the 1-based rank of each probe's true identity. A tie takes the worst rank."""
    enrolled = vectors[trial.gallery.T]
    people = faces.person[trial.gallery[:, 0]]
    ranks = []
    for start in range(0, len(trial.probes), _CHUNK_SIZE):
        probes = trial.probes[start : start + _CHUNK_SIZE]
        similarities = (vectors[probes] @ enrolled.mT).max(0)
        true_similarities = similarities[
            np.arange(len(probes)), np.searchsorted(people, faces.person[probes])
        ]
        ranks.append((similarities >= true_similarities[:, None] - 1e-6).sum(1))
    return np.concatenate(ranks)


def compute_cmc(
    vectors: Vectors, faces: Faces, trials: Sequence[Trial], resample_count: int
) -> list[Interval]:
    """Returns the cumulative match characteristic (CMC): the fraction of probes within each rank.

    The bootstrap resamples people, not images, `resample_count` times.
    """
    max_rank = min(MAX_RANK, max(len(trial.gallery) for trial in trials))
    counts = np.zeros((faces.person.max() + 1, max_rank + 1))
    for trial in trials:
        rank_indices = compute_ranks(vectors, faces, trial).clip(max=max_rank + 1) - 1
        np.add.at(counts, (faces.person[trial.probes], rank_indices), 1)
    cumulative_counts = counts[counts.any(1)].cumsum(1)
    fractions = intervals.compute_bootstrap_intervals(
        lambda w: w @ cumulative_counts[:, :-1] / (w @ cumulative_counts[:, -1]),
        len(cumulative_counts),
        resample_count,
    )
    probe_count = len(np.unique(np.concatenate([trial.probes for trial in trials])))
    return [intervals.widen_to_wilson_interval(fraction, probe_count) for fraction in fractions]


def _sample_pairs(vectors: Vectors, faces: Faces) -> tuple[np.ndarray, ...]:
    """Returns each pair's cosine similarity and its two people.

    Genuine and impostor pairs are each subsampled to about `_MAX_PAIRS`.
    """
    count = len(vectors)
    rng = np.random.default_rng(0)
    parts = []
    genuine_count = np.square(np.bincount(faces.person)).sum() / 2
    probabilities = _MAX_PAIRS / genuine_count, _MAX_PAIRS / max(1, count**2 / 2 - genuine_count)
    for start in range(0, count, _CHUNK_SIZE):
        rows = np.arange(start, min(count, start + _CHUNK_SIZE))
        columns = np.arange(start, count)
        same = faces.person[rows, None] == faces.person[columns]
        kept = (rows[:, None] < columns) & (rng.random(same.shape) < np.where(same, *probabilities))
        kept &= ~(same & (faces.occasion[rows, None] == faces.occasion[columns]))
        first, second = faces.person[start + np.array(kept.nonzero())]
        parts.append(((vectors[rows] @ vectors[start:].T)[kept], first, second))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


class Verification(NamedTuple):
    """`spread` is the mean squared distance between different people."""

    equal_error_rate: Interval
    accepted: list[Interval]
    spread: float
    impostor_pairs: int


def compute_verification_metrics(
    vectors: Vectors, faces: Faces, false_rates: Sequence[float], resample_count: int
) -> Verification:
    cosines, first, second = _sample_pairs(vectors, faces)
    same = first == second
    ranking = Ranking(cosines, same)

    def compute_rates(weights: np.ndarray) -> np.ndarray:
        roc = ranking.compute_roc(weights[first] * np.where(same, 1, weights[second]))
        return np.append(roc.equal_error_rate, roc.get_true_rate_at(np.array(false_rates)))

    rates = intervals.compute_bootstrap_intervals(
        compute_rates, faces.person.max() + 1, resample_count
    )
    error, *accepted = (
        intervals.widen_to_wilson_interval(fraction, same.sum()) for fraction in rates
    )
    return Verification(error, accepted, float(2 - 2 * cosines[~same].mean()), int((~same).sum()))
