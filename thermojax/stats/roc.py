"""Receiver operating characteristics, for scores that are high for the positive class."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float


class Roc(NamedTuple):
    """The false and true positive rates at each threshold, in descending order from infinity."""

    thresholds: Float[np.ndarray, " points"]
    false_rates: Float[np.ndarray, " points"]
    true_rates: Float[np.ndarray, " points"]

    @property
    def auc(self) -> float:
        return float(np.diff(self.false_rates) @ (self.true_rates[1:] + self.true_rates[:-1]) / 2)

    @property
    def equal_error_rate(self) -> float:
        """The rate at which the linearly interpolated false accept and reject rates are equal."""
        return float(np.interp(1, self.false_rates + self.true_rates, self.false_rates))

    def get_true_rate_at(self, max_false_rate: float | np.ndarray) -> np.ndarray:
        """Returns the best true positive rate at a false positive rate up to `max_false_rate`."""
        return self.true_rates[np.searchsorted(self.false_rates, max_false_rate, side="right") - 1]


class Ranking:
    """Scores, sorted once so that a bootstrap can weight them many times.

    >>> Ranking(np.array([1, 2, 2, 3]), np.array([False, False, True, True])).compute_roc().auc
    0.875
    """

    def __init__(self, scores: Float[np.ndarray, " n"], positive: Bool[np.ndarray, " n"]) -> None:
        self._order = np.argsort(-scores, kind="stable")
        self._positive = positive[self._order]
        ranked = scores[self._order]
        self._ends = np.flatnonzero(np.diff(ranked, append=-np.inf))
        self._thresholds = np.append(np.inf, ranked[self._ends])

    def compute_roc(self, weights: Float[np.ndarray, " n"] | None = None) -> Roc:
        """Returns the weighted ROC curve. The rates of a class with zero total weight are NaN."""
        ranked = 1 if weights is None else weights[self._order]
        false_rates, true_rates = (
            np.append(0, np.cumsum(ranked * mask)[self._ends])
            for mask in (~self._positive, self._positive)
        )
        with np.errstate(invalid="ignore"):
            return Roc(self._thresholds, false_rates / false_rates[-1], true_rates / true_rates[-1])
