"""95% confidence intervals of means, proportions and other statistics."""

import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np


class Interval(NamedTuple):
    """An estimate and its 95% interval."""

    value: float
    low: float
    high: float


def compute_mean_and_deviation(values: Sequence[float]) -> tuple[float, float | None]:
    """Returns the mean and the sample standard deviation, which is None for a single value.

    >>> compute_mean_and_deviation([1.0, 2.0, 3.0])
    (2.0, 1.0)
    """
    return statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None


def compute_mean_interval(values: Sequence[float]) -> Interval:
    """Returns the mean's percentile bootstrap interval. For paired data, pass the differences."""
    array = np.asarray(values, float)
    rng = np.random.default_rng(0)
    means = [rng.choice(array, len(array)).mean() for _ in range(4000)]
    return Interval(float(array.mean()), *np.quantile(means, (0.025, 0.975)).tolist())


def compute_statistic_interval(statistic: Callable[..., float], *samples: np.ndarray) -> Interval:
    """Returns the estimate ± 1.96 bootstrap standard errors, resampling `samples` jointly by row.

    Repeated rows bias distances between sets, so a percentile interval could exclude the estimate.
    """
    count = len(samples[0])
    rng = np.random.default_rng(0)
    draws = rng.integers(count, size=(200 if count <= 500 else 40, count))
    margin = 1.96 * float(
        np.std([statistic(*(s[rows] for s in samples)) for rows in draws], ddof=1)
    )
    value = statistic(*samples)
    return Interval(value, value - margin, value + margin)


def compute_wilson_interval(success_count: float, count: float) -> Interval:
    """Returns the Wilson score interval, which has a nonzero width even at proportions 0 and 1.

    >>> round(compute_wilson_interval(8, 8).low, 3)
    0.676
    """
    z = statistics.NormalDist().inv_cdf(0.975)
    center = (success_count + z**2 / 2) / (count + z**2)
    margin = (
        z * (max(0, success_count * (1 - success_count / count)) + z**2 / 4) ** 0.5 / (count + z**2)
    )
    return Interval(
        *map(float, (success_count / count, max(0, center - margin), min(1, center + margin)))
    )


def compute_bootstrap_intervals(
    statistic: Callable[[np.ndarray], np.ndarray], count: int, draws: int = 2000
) -> list[Interval]:
    """Returns a percentile bootstrap interval for each value of `statistic`.

    Args:
        statistic: Maps the [count] weights of the sampling units to a vector of values.
        count: Number of sampling units.
        draws: Number of resamples.
    """
    weights = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), draws)
    values = np.array([statistic(row) for row in (np.ones(count), *weights)])
    bounds = np.nanquantile(values, (0.025, 0.975), axis=0)
    return [Interval(*column) for column in np.vstack([values[0], bounds]).T.tolist()]


def widen_to_wilson_interval(proportion: Interval, count: float) -> Interval:
    """Widens a proportion's interval to include the Wilson interval of `count` trials.

    The bootstrap interval of a sample without errors has zero width.
    """
    _, low, high = compute_wilson_interval(proportion.value * count, count)
    return Interval(proportion.value, min(proportion.low, low), max(proportion.high, high))
