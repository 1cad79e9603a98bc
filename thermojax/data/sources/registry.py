"""The registry of TFDS builders: the built-in ones and those of installed plugins.

Listing the names imports neither TFDS nor any builder.
"""

import importlib.util
import pkgutil
import re
from importlib import metadata

from thermojax.data.sources import phantom
from thermojax.errors import UserError

ENTRY_POINT_GROUP = "thermojax.datasets"
_BUILTIN_PACKAGE = "thermojax.tfds_builders"


def _list_builtin_entry_points() -> list[metadata.EntryPoint]:
    spec = importlib.util.find_spec(_BUILTIN_PACKAGE)
    assert spec
    names = [module.name for module in pkgutil.iter_modules(spec.submodule_search_locations)]
    return [
        metadata.EntryPoint(name, f"{_BUILTIN_PACKAGE}.{name}:Builder", ENTRY_POINT_GROUP)
        for name in names
    ]


def find_entry_points() -> dict[str, metadata.EntryPoint]:
    """Returns each builder's entry point by dataset name, with the built-in builders first.

    Raises:
        UserError: If a plugin's name is a duplicate, or cannot be written as a SOURCE.
    """
    entry_points = {entry_point.name: entry_point for entry_point in _list_builtin_entry_points()}
    builtin_names = {*entry_points, *phantom.SETS}
    for entry_point in metadata.entry_points(group=ENTRY_POINT_GROUP):
        name = entry_point.name
        if name in builtin_names:
            problem = "duplicates the name of a built-in dataset"
        elif name in entry_points:
            problem = f"duplicates the name of {entry_points[name].value}"
        elif not re.fullmatch(r"\w[\w.-]*", name):
            problem = "may contain only letters, digits, underscores, periods and hyphens"
        else:
            entry_points[name] = entry_point
            continue
        raise UserError(
            f"The {ENTRY_POINT_GROUP} entry point {name!r} ({entry_point.value}) {problem}. "
            "Rename the entry point, or uninstall its package."
        )
    return entry_points
