"""Exceptions that the command line prints without a traceback, and setting validators."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

_MAX_LISTED_ITEMS = 50


class UserError(Exception):
    """Invalid input or an invalid setting. The message names the file, row or key, and the fix."""


class Interrupted(BaseException):
    """Raised after work has been saved in response to the signal `number`."""

    def __init__(self, number: int, message: str = "Stopped.") -> None:
        super().__init__(f"{message} The same command resumes.")
        self.number = number


def format_item_list(heading: str, items: Sequence[str]) -> str:
    """Returns `heading` followed by one item per line, truncated to 50 items."""
    lines = [heading, *items[:_MAX_LISTED_ITEMS]]
    if len(items) > _MAX_LISTED_ITEMS:
        lines.append(f"... and {len(items) - _MAX_LISTED_ITEMS} more")
    return "\n  ".join(lines)


def format_suggestion(value: str, choices: Iterable[str]) -> str:
    """Returns a sentence that suggests the closest of `choices`, or lists all if none is close."""
    choices = sorted(choices)
    matches = difflib.get_close_matches(value, choices, n=1)
    return f"Did you mean {matches[0]}?" if matches else f"Choose from: {', '.join(choices)}."


def validate_ranges(settings: Mapping[str, Any], ranges: Mapping[str, tuple[float, float]]) -> None:
    """Raises `UserError` for a setting outside its closed range. None values are skipped."""
    for key, (low, high) in ranges.items():
        if settings[key] is not None and not low <= settings[key] <= high:
            raise UserError(f"{key} is {settings[key]}, but must be from {low:g} to {high:g}.")


def validate_choice(settings: Mapping[str, Any], key: str, choices: Collection[str]) -> str:
    """Returns `settings[key]` after validating it.

    Raises:
        UserError: If the value is not in `choices`.
    """
    if settings[key] not in choices:
        raise UserError(
            f"{key} cannot be {settings[key]!r}. {format_suggestion(settings[key], choices)}"
        )
    return settings[key]
