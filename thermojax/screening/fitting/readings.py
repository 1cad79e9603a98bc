"""Fitting the skin-to-core offset and the fever threshold to paired skin and oral temperatures."""

import math
import re
from typing import Any

import numpy as np

from thermojax.errors import UserError, format_item_list, format_suggestion, validate_ranges
from thermojax.imaging import tables
from thermojax.screening.calibration import Readings
from thermojax.stats import intervals
from thermojax.stats.roc import Ranking
from thermojax.storage import Path

_MISSING_VALUES = {"", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none"}
_PLAUSIBLE_CELSIUS = {"skin": (25, 45), "oral": (32, 44)}
_MIN_GROUP_SIZE = 5


def _normalize_name(cell: str) -> str:
    return re.sub(r"\s+", "", cell).casefold()


def _find_header(text: str, path: Path, columns: list[str]) -> tables.Header:
    """Returns the first row that contains all of `columns`.

    Raises:
        UserError: If there is no such row. The message suggests the closest column name.
    """
    expected = set(map(_normalize_name, columns))
    header = tables.find_header(
        text, path, _normalize_name, lambda names: math.inf if expected <= set(names) else 0
    )
    if header:
        return header
    candidate_names = {
        cell
        for _, _, cells in tables.iterate_header_candidates(text, path)
        for cell in cells
        if len(cells) > 1 and cell and tables.parse_number(cell) is None
    }
    if not candidate_names:
        raise UserError(f"{path} has no header of several columns.")
    missing_name = next(
        (c for c in columns if _normalize_name(c) not in map(_normalize_name, candidate_names)),
        columns[0],
    )
    suggestion = format_suggestion(missing_name, sorted(candidate_names)[:400])
    raise UserError(f"{path} has no column {missing_name!r}. {suggestion}"[:600])


def read_columns(path: Path, skin: str, oral: str) -> tuple[np.ndarray, int]:
    """Reads the columns named `skin` and `oral` from a table.

    Returns:
        The [n, 2] temperatures in °C of the rows that have both values, and the total row count.
    """
    text = tables.read_text(path)
    columns = {"skin": skin, "oral": oral}
    if _normalize_name(skin) == _normalize_name(oral):
        raise UserError("--skin and --oral name the same column.")
    delimiter, header_line, header = _find_header(text, path, [skin, oral])
    if duplicates := [name for name in columns.values() if header.count(_normalize_name(name)) > 1]:
        raise UserError(f"{path} has two columns named {duplicates[0]}.")
    rows = []
    problems = []
    for line, cells in tables.iterate_body_rows(
        text, delimiter, path, header_line, header, _normalize_name
    ):
        row = []
        for kind, name in columns.items():
            cell = cells[_normalize_name(name)]
            low, high = _PLAUSIBLE_CELSIUS[kind]
            value = tables.parse_number(re.sub(r"\s*°?\s*C$", "", cell, flags=re.IGNORECASE))
            if cell.casefold() not in _MISSING_VALUES and not (value and low <= value <= high):
                problems.append(f"line {line}: {name} is {cell!r}, not {low} to {high} °C")
            row.append(value or math.nan)
        label = next(filter(None, cells.values()), "")
        if re.fullmatch(r"(mean|average|median|total|sum|min|max)\W*", label, re.IGNORECASE):
            problems.append(f"line {line}: {label!r} summarizes other rows, and is no person")
        rows.append(row)
    if problems:
        raise UserError(format_item_list(f"{path} has rows to fix or delete:", problems))
    table = np.reshape(rows, (-1, 2))
    return table[np.isfinite(table).all(1)], len(table)


def count_required_febrile(sensitivity: float) -> int:
    """Returns the fewest febrile people from whom `select_threshold` reaches `sensitivity`.

    >>> count_required_febrile(0.95)
    19
    """
    return max(_MIN_GROUP_SIZE, math.ceil(sensitivity / (1 - sensitivity) - 1e-9))


def select_threshold(febrile_celsius: np.ndarray, sensitivity: float) -> float:
    """Returns the highest threshold whose expected sensitivity on other people is `sensitivity`.

    A new febrile person is equally likely to fall in each of the n + 1 gaps between the n sorted
    readings, so the k-th lowest reading misses k / (n + 1) of them, whatever their distribution.
    """
    rank = max(1, math.floor((len(febrile_celsius) + 1) * (1 - sensitivity) + 1e-9))
    return float(np.partition(febrile_celsius, rank - 1)[rank - 1])


def _count_cross_validated_true_positives(febrile_celsius: np.ndarray, sensitivity: float) -> int:
    """Counts the febrile people who reach the threshold selected on all the others."""
    ranked = np.sort(febrile_celsius)
    # Leaving out anyone below the threshold gives the first of these, and anyone else the second.
    without_lowest = select_threshold(ranked[1:], sensitivity)
    without_highest = select_threshold(ranked[:-1], sensitivity)
    return int(np.sum((ranked > without_highest) | (ranked >= without_lowest)))


def _validate_study_size(febrile: np.ndarray, fever: float, sensitivity: float) -> None:
    required_count = count_required_febrile(sensitivity)
    if febrile.sum() < required_count or (~febrile).sum() < _MIN_GROUP_SIZE:
        raise UserError(
            f"A threshold for --sensitivity={sensitivity:g} needs {required_count} people with a "
            f"fever and {_MIN_GROUP_SIZE} without. Of these {len(febrile)}, {febrile.sum()} are "
            f"at {fever:g} °C or more."
        )


def fit_readings(
    skin: np.ndarray, oral: np.ndarray, fever: float, sensitivity: float, simulated: bool = False
) -> tuple[Readings, dict[str, Any]]:
    """Returns the readings for a calibration, and their metrics with 95% intervals."""
    limits = {"--fever": (36, 41), "--sensitivity": (0.01, 0.9999)}
    validate_ranges({"--fever": fever, "--sensitivity": sensitivity}, limits)
    febrile = oral >= fever
    _validate_study_size(febrile, fever, sensitivity)
    ranking = Ranking(skin, febrile)
    offsets = oral - skin

    def compute_statistics(weights: np.ndarray) -> np.ndarray:
        resampled = np.repeat(skin[febrile], weights[febrile].astype(int))
        threshold = select_threshold(resampled, sensitivity) if len(resampled) else np.nan
        return np.array(
            [ranking.compute_roc(weights).auc, weights @ offsets / weights.sum(), threshold]
        )

    auc, offset, threshold = intervals.compute_bootstrap_intervals(
        compute_statistics, len(skin), 2000 if len(skin) < 20_000 else 100
    )
    flagged = skin >= threshold.value
    febrile_count = int(febrile.sum())
    metrics = {
        "auc": auc,
        "offset_celsius": offset,
        "threshold_celsius": threshold,
        "sensitivity": intervals.compute_wilson_interval(
            int(flagged[febrile].sum()), febrile_count
        ),
        "cross_validated_sensitivity": intervals.compute_wilson_interval(
            _count_cross_validated_true_positives(skin[febrile], sensitivity), febrile_count
        ),
        "specificity": intervals.compute_wilson_interval(
            int((~flagged[~febrile]).sum()), len(skin) - febrile_count
        ),
    }
    summary: dict[str, Any] = {"n": len(skin), "febrile": febrile_count}
    for name, interval in metrics.items():
        summary |= {
            name + suffix: round(x, 4)
            for suffix, x in zip(("", "_low", "_high"), interval, strict=True)
        }
    summary["scatter_kelvin"] = round(float(offsets.std(ddof=1)), 4)
    afebrile_median = float(np.median(skin[~febrile]))
    return Readings(offset.value, threshold.value, afebrile_median, simulated), summary
