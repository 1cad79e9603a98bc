"""Configs: their common keys, loading and overrides.

A config is an `ml_collections.ConfigDict`. Inside the package it is passed as `Settings`, a flat
dictionary with dotted keys, which is easy to compare, hash and sweep.
"""

import copy
import functools
import importlib.resources
import math
import numbers
import operator
import os
import runpy
from collections.abc import Iterable, Mapping
from typing import Any

from absl import flags
from ml_collections import ConfigDict, config_dict, config_flags

from thermojax import storage
from thermojax.errors import UserError, format_suggestion, validate_ranges

Settings = dict[str, Any]
Overrides = str | Iterable[str] | Mapping[str, Any] | None

FORMAT_VERSION = 1
LIMITS = ("train.steps", "train.epochs", "train.max_minutes")
PATH_KEYS = ("data.source", "data.manual_dir", "init_from")
# These do not affect a run's training steps, so they may change when it resumes.
_NON_IDENTITY_KEYS = (
    *LIMITS,
    *PATH_KEYS,
    "name",
    "data.allow_misaligned",
    "report.subjects",
    "eval.as_published",
    "eval.perceptual",
)
# Keys added after release 0.2.0, with the defaults that reproduce its behavior. A run's identity
# omits them at these values, so that existing runs keep their hash and resume.
ADDED_DEFAULTS = {"loss.gan_mode": "lsgan"}
# For each added key, an older key that identifies the configs to which it was added.
_ADDED_KEY_SIBLINGS = {"loss.gan_mode": "loss.adversarial"}

_RANGES = {
    "seed": (0, 2**32 - 1),
    "data.size": (16, 2048),
    "train.steps": (1, 2**31 - 2),
    "train.epochs": (1, 10**7),
    "train.max_minutes": (1e-6, 10**7),
    "train.batch_size": (1, 65536),
    "train.learning_rate": (0, float("inf")),
    "train.validate_every": (1, 2**31),
}


def create_base_config() -> ConfigDict:
    """Returns the keys that every config has; docs/training.md explains them."""
    return ConfigDict({
        "name": "",
        "method": "",
        "seed": 0,
        "init_from": "",
        "data": {
            "source": "phantom",
            "manual_dir": "",
            "size": 64,
            "test_subjects": "",
            "split_by": "subject",
            "allow_misaligned": False,
        },
        "train": {
            "steps": config_dict.placeholder(int),
            "epochs": config_dict.placeholder(int),
            "max_minutes": config_dict.placeholder(float),
            "batch_size": 8,
            "learning_rate": 2e-4,
            "validate_every": 500,
        },
        "eval": {"as_published": False, "perceptual": False},
        "report": {"subjects": ""},
    })  # fmt: skip


def create_supervised_config(method: str) -> ConfigDict:
    """Returns the base config with the keys of supervised networks; see docs/faces.md."""
    config = create_base_config()
    config.method = method
    config.data.view = "thermal"
    config.train.update(learning_rate=3e-3, weight_decay=0.02, average=0.99)
    return config


def validate_preset(preset: str, *presets: str) -> None:
    if preset and preset not in presets:
        suggestion = format_suggestion(preset, presets or ["none"])
        raise UserError(f"This config has no preset {preset!r}. {suggestion}")


def flatten_settings(tree: Mapping[str, Any] | ConfigDict, prefix: str = "") -> Settings:
    flat: Settings = {}
    for key, value in tree.items():
        is_nested = isinstance(value, Mapping | ConfigDict)
        flat |= (
            flatten_settings(value, f"{prefix}{key}.") if is_nested else {f"{prefix}{key}": value}
        )
    return flat


def nest_settings(settings: Settings) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        *parents, leaf = key.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = value
    return tree


def read_settings(path: storage.Path) -> Settings:
    """Reads the settings in a run's `config.json`."""
    tree = storage.read_json(path, FORMAT_VERSION)
    del tree["format_version"]
    return flatten_settings(tree)


def convert_to_config(settings: Settings) -> ConfigDict:
    config = create_base_config()
    try:
        config.update(ConfigDict(nest_settings(settings)))
    except TypeError as error:
        raise UserError(f"A setting has the wrong type: {error}") from error
    return config.lock()


def load_config(name: storage.PathLike, overrides: Overrides = ()) -> ConfigDict:
    """Loads `FILE.py[:PRESET]`, a packaged config's `NAME[:PRESET]`, or a run's `config.json`.

    `overrides` is a `KEY=VALUE` string, a list of them, or a mapping: see `apply_overrides`.

    >>> load_config("favtgan:paper", ["train.steps=100"]).train.steps
    100
    >>> load_config("favtgan", {"train.steps": 5, "data": {"size": 32}}).data.size
    32
    """
    if not isinstance(name, (str, os.PathLike)):
        raise UserError(f"name must be a config's name or path, not {type(name).__name__}.")
    name = os.fspath(name)
    if name.endswith(".json"):
        if not storage.resolve_path(name).exists():
            raise UserError(f"There is no file {name}.")
        settings = read_settings(storage.resolve_path(name))
        for key, sibling in _ADDED_KEY_SIBLINGS.items():
            if sibling in settings:
                settings.setdefault(key, ADDED_DEFAULTS[key])
        return apply_overrides(convert_to_config(settings), overrides)
    file, _, preset = name.partition(":")
    if not os.path.isfile(file):
        directory = importlib.resources.files("thermojax.configs")
        packaged = {f.name.removesuffix(".py"): f for f in directory.iterdir() if f.name[0] != "_"}
        stem = file.removeprefix("configs/").removesuffix(".py")
        if stem not in packaged:
            raise UserError(f"There is no config {file!r}. {format_suggestion(stem, packaged)}")
        file = str(packaged[stem])
    get_config = runpy.run_path(file).get("get_config") if file.endswith(".py") else None
    if get_config is None:
        raise UserError(f"{file} is not a config, which is a Python file with a get_config().")
    config = get_config(preset) if preset else get_config()
    stem = os.path.basename(file).removesuffix(".py")
    config.name = f"{stem}-{preset}" if preset else stem
    return apply_overrides(config.lock(), overrides)


def _list_overrides(overrides: Overrides, settings: Settings) -> list[tuple[str, str | None]]:
    """Returns each override's key and its `KEY=VALUE` text, or None to unset the key."""
    if isinstance(overrides, (Mapping, ConfigDict)):
        return [
            (key, _format_override(key, value, settings.get(key)))
            for key, value in flatten_settings(overrides).items()
        ]
    if overrides is None:
        return []
    is_single = isinstance(overrides, str) or not isinstance(overrides, Iterable)
    texts: list[Any] = [overrides] if is_single else list(overrides)
    for text in texts:
        if not isinstance(text, str):
            raise UserError(
                f"Invalid override {text!r}. Pass strings, such as ['train.steps=5'], or a "
                "mapping, such as {'train.steps': 5}."
            )
    return [(text.partition("=")[0], text) for text in texts]


def _format_override(key: str, value: Any, current_value: Any) -> str | None:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(current_value, str):
        return None if value is None else f"{key}={value}"
    # The flag parser would accept the `str` of any object for a string key.
    if isinstance(value, bool) or not isinstance(value, (str, numbers.Real, type(None))):
        raise UserError(
            f"Cannot set {key} to {value!r}: it takes a string, in the form of --config.{key}."
        )
    return f"{key}={'' if value is None else value}"


def apply_overrides(config: ConfigDict, overrides: Overrides) -> ConfigDict:
    """Returns a locked copy of `config` with the overrides applied.

    Setting only one of `train.steps` and `train.epochs` unsets the other.

    Args:
        config: Is not modified.
        overrides: A `KEY=VALUE` string, a list of them, or a mapping with dotted or nested keys.
            In a mapping, None unsets an optional number and empties a string.

    Raises:
        UserError: If a key is unknown or a value has the wrong type.
    """
    config = copy.deepcopy(config)
    settings = flatten_settings(config)
    valid_keys = settings.keys() - {"sweep"}
    assignments = _list_overrides(overrides, settings)
    for key, text in assignments:
        if key not in valid_keys:
            raise UserError(f"The config has no key {key!r}. {format_suggestion(key, valid_keys)}")
        if text is None:
            if key not in LIMITS and settings[key] is not None:
                raise UserError(f"Cannot set {key} to None. Give a value, such as {settings[key]}.")
            *parents, leaf = key.split(".")
            functools.reduce(operator.getitem, parents, config)[leaf] = None
            continue
        arguments = ["thermojax", f"--config.{text}"]
        values = flags.FlagValues()
        holder = config_flags.DEFINE_config_dict(
            "config", config, flag_values=values, sys_argv=arguments
        )
        try:
            values(arguments)
        except (flags.Error, TypeError, ValueError) as error:
            raise UserError(f"Cannot set {key}: {error}") from error
        config = holder.value
    assigned_keys = {key for key, text in assignments if text is not None}
    for limit, other_limit in (("steps", "epochs"), ("epochs", "steps")):
        if f"train.{limit}" in assigned_keys and f"train.{other_limit}" not in assigned_keys:
            config.train[other_limit] = None
    return config.lock()


def validate_config(config: ConfigDict) -> Settings:
    """Validates the common keys of a single run's config, and returns its flat settings."""
    if not isinstance(config, ConfigDict):
        raise UserError(f"config must be the result of load_config, not {type(config).__name__}.")
    settings = flatten_settings(config)
    if "sweep" in settings:
        raise UserError(f"{config.name} is a sweep. Run it with: thermojax sweep --config=...")
    if not any(key.startswith("train.") for key in settings):
        # The `method` of such a config is the name of its command.
        raise UserError(
            f"{config.name} has no train section, so it trains nothing. "
            f"Run it with: thermojax {settings.get('method', 'COMMAND')} --config=..."
        )
    validate_ranges(settings, _RANGES)
    if all(settings[limit] is None for limit in LIMITS):
        raise UserError(f"Set at least one of {', '.join(LIMITS)}.")
    return settings


def compute_step_limit(settings: Settings, epoch_length: float) -> float:
    """Returns the maximum step count, which is infinite if only `train.max_minutes` is set."""
    epochs = settings["train.epochs"]
    batch_size = settings["train.batch_size"]
    steps = settings["train.steps"], epochs and math.ceil(epochs * epoch_length / batch_size)
    return min(filter(None, steps), default=math.inf)


def get_auxiliary_runs(settings: Settings) -> dict[str, str]:
    """Returns the `uses.*` keys, which name frozen runs that are identified by their content."""
    return {key: value for key, value in settings.items() if key.startswith("uses.")}


def get_identity_settings(settings: Settings) -> Settings:
    """Returns the settings that determine a run's hash and must not change when it resumes."""
    excluded_keys = {*_NON_IDENTITY_KEYS, *get_auxiliary_runs(settings)}
    excluded_keys |= {key for key, value in ADDED_DEFAULTS.items() if settings.get(key) == value}
    return {key: value for key, value in settings.items() if key not in excluded_keys}
