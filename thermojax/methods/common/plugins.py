"""Lookup and loading of the entry points that plugin packages register."""

import importlib.metadata
from importlib.metadata import EntryPoint
from typing import Any

from thermojax.errors import UserError


def _get_package_name(entry_point: EntryPoint) -> str:
    return entry_point.dist.name if entry_point.dist else entry_point.module


def find_entry_point(group: str, name: str, *, is_builtin: bool) -> EntryPoint | None:
    """Returns the entry point `name` of `group`, or None if no package registers it.

    Raises:
        UserError: If two packages register `name`, or if one does and `is_builtin` is true.
    """
    entry_points = list(importlib.metadata.entry_points(group=group, name=name))
    providers = sorted(map(_get_package_name, entry_points))
    if is_builtin:
        providers.insert(0, "thermojax")
    if len(providers) > 1:
        raise UserError(
            f"The name {name!r} is registered more than once in {group}, by "
            f"{' and '.join(providers)}. Rename a plugin's entry point, or uninstall the plugin."
        )
    return entry_points[0] if entry_points else None


def load_entry_point(entry_point: EntryPoint) -> Any:
    """Imports the object that an entry point names.

    Raises:
        UserError: If its module, a dependency or its attribute is missing.
    """
    try:
        return entry_point.load()
    except (ImportError, AttributeError) as error:
        raise UserError(
            f"Cannot load {entry_point.name} = {entry_point.value} in {entry_point.group}: "
            f"{error}. Fix or reinstall {_get_package_name(entry_point)}."
        ) from error
