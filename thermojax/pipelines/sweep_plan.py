"""A sweep's declaration, and its expansion into runs."""

import collections
import dataclasses
import fnmatch
import itertools
import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from thermojax import storage
from thermojax.data.sources.source import parse_sources
from thermojax.errors import UserError, format_suggestion
from thermojax.pipelines.settings import (
    ADDED_DEFAULTS,
    LIMITS,
    Settings,
    apply_overrides,
    convert_to_config,
    flatten_settings,
    validate_config,
)

MAX_RUNS = 10_000
FOLD = "data.test_subjects"

Changes = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Sweep:
    """The value of a config's `sweep` key. Each of `runs` is trained at each point of `grid`.

    Attributes:
        runs: Changes to the config, by dotted key. A `name` labels the run.
        grid: Values for each dotted key.
        baselines: Changes that mark a run as a baseline. A metric is compared with the first
            that has it, among runs that are otherwise alike. The default is the first run.
        metrics: The metrics that the report shows; by default, the evaluator's primary metrics.
        published: For a run's name, the values that a paper gives for some of the metrics.
        note: Shown at the top of the report.
    """

    runs: Sequence[Changes] = ({},)
    grid: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    baselines: Sequence[Changes] = ()
    metrics: Sequence[str] = ()
    published: Mapping[str, Mapping[str, float]] = dataclasses.field(default_factory=dict)
    note: str = ""


@dataclasses.dataclass(frozen=True)
class Run:
    """Runs of one `group` differ only in their seed and `fold`. `point` has their grid values.

    `length` is set only if the sweep's runs were trained for different lengths.
    """

    group: str
    changes: dict[str, Any]
    point: dict[str, Any]
    settings: Settings
    fold: str
    length: str = ""

    @property
    def label(self) -> str:
        """Runs of one label are pooled in the report."""
        return f"{self.group} ({self.length})" if self.length else self.group

    @property
    def name(self) -> str:
        return f"{self.group}{self.fold and '-'}{self.fold}-seed{self.settings['seed']}"


@dataclasses.dataclass(frozen=True)
class Plan:
    sweep: Sweep
    directory: storage.Path
    runs: list[Run]

    def select_runs(self, only: Sequence[str]) -> list[Run]:
        """Returns the runs that match every filter and, in a Slurm array, belong to this task."""
        runs = [run for run in self.runs if all(_match_filter(run, text) for text in only)]
        if not runs:
            names = [run.name for run in self.runs]
            raise UserError(
                f"No run matches --only={' '.join(only)}. {format_suggestion(only[0], names)}"
            )
        first_id, task_id, stride, task_count = (
            int(os.environ.get(f"SLURM_ARRAY_TASK_{key}", default_directory))
            for key, default_directory in (("MIN", 0), ("ID", 0), ("STEP", 1), ("COUNT", 1))
        )
        task_index = (task_id - first_id) // stride
        if task_index >= task_count:
            raise UserError("A sweep needs an evenly spaced Slurm array, such as --array=0-7.")
        return runs[task_index::task_count]


def _match_filter(run: Run, text: str) -> bool:
    key, equals, values = text.partition("=")
    if equals and key in run.settings:
        return str(run.settings[key]) in _split_values(values)
    return any(fnmatch.fnmatchcase(run.name, f"*{part}*") for part in _split_values(text))


def _split_values(text: str) -> list[str]:
    return [value.strip() for value in text.split(";" if ";" in text else ",") if value.strip()]


def _format_label(key: str, value: Any) -> str:
    if key in ("data.source", "init_from"):
        value = "+".join(
            os.path.basename(p.rstrip("/")) if os.path.exists(p) else p for p in value.split(",")
        )
    omit_key = key in ("name", "variant", "data.source")
    label = f"{value}" if omit_key else f"{key.rpartition('.')[2]}={value}"
    return re.sub(r"[^\w.=+-]+", "_", label)[:60]


def format_fold(test_subjects: str) -> str:
    return _format_label("name", test_subjects)


def _list_subjects(settings: Settings) -> list[str]:
    """Returns every subject in the data, for leave-one-subject-out cross-validation."""
    sources = parse_sources(settings["data.source"])
    entries = (
        e for source in sources for e in source.create_listing(settings["data.manual_dir"]).entries
    )
    if subjects := sorted({subject for entry in entries for subject in entry.labels.subjects}):
        return subjects
    raise UserError(f"{settings['data.source']} names no subjects, so none can be left out.")


def plan_sweep(config: ConfigDict, workdir: storage.PathLike | None, axes: Sequence[str]) -> Plan:
    """Returns the plan, after validating every run's settings. Each of `axes` is `KEY=A,B`."""
    base = flatten_settings(config)
    sweep = base.pop("sweep", Sweep())
    grid = dict(sweep.grid)
    for axis in axes:
        key, _, values = axis.removeprefix("config.").partition("=")
        if not _split_values(values):
            raise UserError(f"--axis={axis} has no values. Write it as --axis=seed=0,1,2.")
        grid[key] = _split_values(values)
    if list(grid.get(FOLD, ())) == ["each"]:
        grid[FOLD] = _list_subjects(base)
    if len(sweep.runs) * math.prod(map(len, grid.values())) > MAX_RUNS:
        raise UserError(f"This sweep has over {MAX_RUNS:,} runs, which is the limit.")

    runs: dict[str, Run] = {}
    groups: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for run_changes, values in itertools.product(sweep.runs, itertools.product(*grid.values())):
        changes = {**run_changes, **dict(zip(grid, values, strict=True))}
        settings = validate_config(
            apply_overrides(convert_to_config(base), [f"{k}={v}" for k, v in changes.items()])
        )
        changes, point = (
            {key: settings[key] for key in keys if key != "seed"} for keys in (changes, grid)
        )
        fold = format_fold(point.pop(FOLD, ""))
        group_changes = {key: value for key, value in changes.items() if key != FOLD or not fold}
        label_changes = {"name": changes["name"], **point} if "name" in changes else group_changes
        group = "-".join(_format_label(*change) for change in label_changes.items()) or base["name"]
        groups[group][storage.compute_digest(group_changes)] = None
        if (
            duplicate_index := list(groups[group]).index(storage.compute_digest(group_changes))
        ) > 0:
            group += f"~{duplicate_index + 1}"
        run = Run(group.lstrip("."), changes, point, settings, fold)
        runs[run.name] = run
    excluded_keys = {*LIMITS, "data.manual_dir"}
    excluded_keys |= {key for key, value in ADDED_DEFAULTS.items() if base.get(key) == value}
    identity_settings = {key: value for key, value in base.items() if key not in excluded_keys}
    default_directory = f"runs/{base['name']}-{storage.compute_digest(identity_settings)[:8]}"
    return Plan(sweep, storage.resolve_path(workdir or default_directory), list(runs.values()))
