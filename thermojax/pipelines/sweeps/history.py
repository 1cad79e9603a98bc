"""Inspects a sweep's directory for the runs of earlier commands and for unrelated files."""

import dataclasses
import re
from typing import Any

from thermojax import storage
from thermojax.errors import UserError
from thermojax.pipelines.settings import ADDED_DEFAULTS, LIMITS, Settings, read_settings
from thermojax.pipelines.sweep_plan import FOLD, Plan, Run, format_fold

_RESULTS_HEADER = b"run,status,seed"


def validate_sweep_directory(directory: storage.Path) -> None:
    results = directory / "results.csv"
    if results.exists() and storage.read_bytes(results, 64, start=0).startswith(_RESULTS_HEADER):
        return
    if existing := [name for name in ("results.csv", "report.html") if (directory / name).exists()]:
        raise UserError(
            f"{directory} is not a sweep directory, and a sweep would replace its "
            f"{', '.join(existing)}. Choose another --workdir."
        )


def _read_finished_settings(directory: storage.Path) -> dict[str, Settings]:
    return {
        path.name: ADDED_DEFAULTS | read_settings(path / "config.json")
        for path in sorted(directory.iterdir())
        if re.search(r"-seed\d+$", path.name)
        and all((path / name).exists() for name in ("run.json", "config.json"))
        and storage.read_json(path / "run.json")["finished"]
    }


def _recover_run(name: str, settings: Settings, changes: dict[str, Any]) -> Run:
    group = name.rpartition("-seed")[0]
    fold = format_fold(settings[FOLD])
    if not (fold and group.endswith(f"-{fold}")):
        return Run(group, changes, changes, settings, "")
    point = {key: value for key, value in changes.items() if key != FOLD}
    return Run(group.removesuffix(f"-{fold}"), changes, point, settings, fold)


def _describe_length(settings: Settings, metrics: dict[str, Any]) -> str:
    if settings["train.max_minutes"]:
        return f"{settings['train.max_minutes']:g} minutes"
    if settings["train.epochs"]:
        return f"{settings['train.epochs']} epochs"
    return f"{metrics['train/steps']} steps"


def add_finished_runs(plan: Plan) -> Plan:
    """Returns the plan with every finished run in its directory, with its recorded settings.

    `changes` gains each setting in which finished runs differ. If they differ in their limits
    other than by the sweep's declaration, each gets its `length`.
    """
    finished = _read_finished_settings(plan.directory)
    first = next(iter(finished.values()), {})
    keys = [
        key
        for key in dict.fromkeys(key for settings in finished.values() for key in settings)
        if key != "seed" and any(s.get(key) != first.get(key) for s in finished.values())
    ]
    planned = {run.name: run for run in plan.runs}
    runs = dict(planned)
    lengths = {}
    for name, settings in finished.items():
        changes = {key: settings.get(key) for key in keys}
        if run := planned.get(name):
            runs[name] = dataclasses.replace(run, changes=changes | run.changes)
        else:
            point = {key: value for key, value in changes.items() if key not in ("name", *LIMITS)}
            runs[name] = dataclasses.replace(_recover_run(name, settings, point), changes=changes)
        if not (run and run.changes.keys() & set(LIMITS)):
            metrics = storage.read_json(plan.directory / name / "metrics.json")
            lengths[name] = _describe_length(settings, metrics)
    if len(set(lengths.values())) > 1:
        runs |= {name: dataclasses.replace(runs[name], length=lengths[name]) for name in lengths}
    return dataclasses.replace(plan, runs=list(runs.values()))
