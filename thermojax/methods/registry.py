"""Method lookup by name, among the built-in modules and installed entry points.

A name comes from a config or from `model.json`. It only selects among installed code, and is never
imported as a module path.
"""

import importlib
import importlib.metadata
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from thermojax import methods
from thermojax.errors import UserError, format_suggestion
from thermojax.methods.common.plugins import find_entry_point, load_entry_point
from thermojax.methods.contract import LabelCounts, Method

ENTRY_POINT_GROUP = "thermojax.methods"

MethodBuilder = Callable[[Mapping[str, Any], LabelCounts], Method]


def _list_module_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(methods.__path__) if not module.ispkg]


def _find_builtin_builder(name: str) -> MethodBuilder | None:
    """Returns the `build` function of `thermojax.methods.NAME`, or None if there is none."""
    if name not in _list_module_names():
        return None
    return vars(importlib.import_module(f"{methods.__name__}.{name}")).get("build")


def list_method_names() -> list[str]:
    """Returns the sorted names of the built-in and plugin methods, without importing plugins.

    Raises:
        UserError: If a name is registered more than once.
    """
    builtin_names = set(filter(_find_builtin_builder, _list_module_names()))
    plugin_names = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP).names
    for name in plugin_names:
        find_entry_point(ENTRY_POINT_GROUP, name, is_builtin=name in builtin_names)
    return sorted(builtin_names | plugin_names)


def get_method_builder(name: str) -> MethodBuilder:
    """Returns the `build(settings, labels)` function of a method.

    Raises:
        UserError: If `name` is unknown or registered more than once, or if its entry point does
            not load as a module that defines `build`.
    """
    builder = _find_builtin_builder(name)
    entry_point = find_entry_point(ENTRY_POINT_GROUP, name, is_builtin=builder is not None)
    if builder is not None:
        return builder
    if entry_point is None:
        raise UserError(
            f"There is no method {name!r}. {format_suggestion(name, list_method_names())} "
            "If a plugin provides it, install that package."
        )
    builder = None if entry_point.attr else vars(load_entry_point(entry_point)).get("build")
    if not callable(builder):
        raise UserError(
            f"The entry point {name} = {entry_point.value} in {ENTRY_POINT_GROUP} must name a "
            "module that defines build(settings, labels)."
        )
    return builder


def build_method(settings: Mapping[str, Any], labels: LabelCounts) -> Method:
    """Builds the method that `settings["method"]` names."""
    return get_method_builder(settings["method"])(settings, labels)
