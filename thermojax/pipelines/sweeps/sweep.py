"""Trains a sweep's runs on the devices, or estimates their time and disk usage."""

import collections
import contextlib
import functools
import logging
import math
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from ml_collections import ConfigDict

from thermojax import storage
from thermojax.data.sources.source import parse_sources
from thermojax.errors import Interrupted, UserError
from thermojax.interrupts import defer_signals
from thermojax.pipelines.reports import hints
from thermojax.pipelines.settings import LIMITS, PATH_KEYS, Settings, compute_step_limit
from thermojax.pipelines.sweep_plan import Run, plan_sweep
from thermojax.pipelines.sweeps.history import validate_sweep_directory
from thermojax.pipelines.sweeps.results import read_result, record_outcome, write_results
from thermojax.pipelines.sweeps.workers import Worker, start_workers

_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|out of memory", re.IGNORECASE)

# Common settings that affect neither a step's time nor the state's size. Any key that a method
# defines may affect them.
_COST_INDEPENDENT_KEYS = {
    *LIMITS,
    *PATH_KEYS,
    *("name", "seed", "train.learning_rate", "train.validate_every", "report.subjects"),
    *("data.test_subjects", "data.split_by", "data.allow_misaligned"),
    *("eval.as_published", "eval.perceptual"),
}

_log = logging.getLogger(__name__)


def _estimate_epoch_lengths(runs: Sequence[Run]) -> dict[str, float | str]:
    """Returns each run's approximate records per epoch, or the error if its data is missing."""

    @functools.cache
    def estimate_record_count(source: str, manual_dir: str) -> float | str:
        total = 0.0
        try:
            for part in parse_sources(source):
                splits = collections.Counter(
                    e.split for e in part.create_listing(manual_dir).entries
                )
                train_count = (splits["train"] + splits[""]) * (1 if splits["test"] else 0.85)
                total += part.weight * min(
                    train_count * (1 if splits["val"] else 0.9), part.cap or math.inf
                )
        except UserError as error:
            return str(error)
        return total

    return {
        r.name: estimate_record_count(r.settings["data.source"], r.settings["data.manual_dir"])
        for r in runs
    }


def _compute_cost_key(settings: Settings) -> str:
    """Returns a digest that is equal for runs that can use one timing measurement."""
    return storage.compute_digest(
        {key: value for key, value in settings.items() if key not in _COST_INDEPENDENT_KEYS}
    )


def sweep(
    config: ConfigDict,
    workdir: storage.PathLike | None = None,
    axes: Sequence[str] = (),
    only: Sequence[str] = (),
    devices_per_run: int = 1,
    runs_per_device: int | None = None,
) -> list[dict[str, Any]]:
    """Trains unfinished runs, and writes `results.csv` and `report.html` over all the runs.

    Returns the result of each selected run. Its `status` is finished, failed or skipped.
    """
    plan = plan_sweep(config, workdir, axes)
    runs = plan.select_runs(only)
    validate_sweep_directory(plan.directory)
    storage.create_private_directory(plan.directory)
    _log.info(f"Sweep directory: {hints.shorten_path(plan.directory)}")
    epoch_lengths = _estimate_epoch_lengths(runs)
    pending = collections.deque[Run]()
    for run in runs:
        if isinstance(reason := epoch_lengths[run.name], str):
            _log.warning(f"Skipping {run.name}: {reason.splitlines()[0]}")
            if read_result(plan, run)["status"] != "finished":
                record_outcome(plan, run, "skipped", reason)
        else:
            pending.append(run)

    deferred: list[Run] = []

    def train_on_worker(worker: Worker, signals: list[int]) -> None:
        with contextlib.closing(worker):
            while not signals:
                try:
                    run = pending.popleft()
                except IndexError:
                    return
                record_outcome(plan, run, None)
                response = worker.request_job(
                    "train", settings=run.settings, workdir=os.fspath(plan.directory / run.name)
                )
                if "signal" in response:
                    signals.append(response["signal"])
                elif worker.shares_memory and _OUT_OF_MEMORY.search(response.get("error", "")):
                    _log.info(
                        f"{run.name} needs more memory, and will be retried alone on its device."
                    )
                    deferred.append(run)
                    worker.close()
                elif "error" in response and not signals:
                    _log.error(f"{run.name} failed: {response['error']}")
                    record_outcome(plan, run, "failed", response["error"])

    def train_pending_runs(concurrent_runs: int | None) -> list[int]:
        """Returns the signals that interrupted it."""
        workers = start_workers(devices_per_run, concurrent_runs, len(pending)) if pending else []
        with defer_signals() as signals, ThreadPoolExecutor(len(workers) or 1) as pool:
            futures = [pool.submit(train_on_worker, worker, signals) for worker in workers]
            while wait(futures, timeout=0.2).not_done and not signals:
                pass
            for worker in workers:
                worker.interrupt_run()
        for future in futures:
            future.result()
        return signals

    signals = train_pending_runs(runs_per_device)
    pending.extend(deferred)
    signals = signals or train_pending_runs(1)
    write_results(plan)
    if signals:
        raise Interrupted(signals[0])
    return [
        read_result(plan, run) | {"workdir": os.fspath(plan.directory / run.name)} for run in runs
    ]


def estimate_sweep(
    config: ConfigDict,
    workdir: storage.PathLike | None = None,
    axes: Sequence[str] = (),
    only: Sequence[str] = (),
    devices_per_run: int = 1,
    runs_per_device: int | None = None,
) -> list[dict[str, Any]]:
    """Lists the runs, with the training minutes and disk usage of each. It writes no run.

    A few steps of each distinct model are timed, so the estimates hold for this machine.
    """
    plan = plan_sweep(config, workdir, axes)
    runs = plan.select_runs(only)
    epoch_lengths = _estimate_epoch_lengths(runs)
    costs = dict[str, Any]()
    rows: list[dict[str, Any]] = []
    workers = start_workers(devices_per_run, runs_per_device or 1, len(runs))
    with contextlib.closing(workers[0]):
        for run in runs:
            epoch_length = epoch_lengths[run.name]
            settings = run.settings
            row: dict[str, Any] = {
                "run": run.name,
                "status": read_result(plan, run)["status"],
                **run.changes,
            }
            if isinstance(epoch_length, str):
                rows.append(row | {"status": "skipped", "error": epoch_length})
                continue
            cost_key = _compute_cost_key(settings)
            if cost_key not in costs:
                costs[cost_key] = workers[0].request_job("measure", settings=settings)
            if "error" in costs[cost_key]:
                rows.append(row | {"status": "failed", **costs.pop(cost_key)})
                continue
            minutes = (
                compute_step_limit(settings, epoch_length) * costs[cost_key]["step_seconds"] / 60
            )
            minutes = min(minutes, settings["train.max_minutes"] or math.inf)
            rows.append(
                row | {"minutes": round(minutes, 1), "disk_mb": costs[cost_key]["disk_bytes"] >> 20}
            )
    remaining = [row for row in rows if row["status"] != "finished" and "minutes" in row]
    _log.info(
        f"{len(remaining)} of {len(rows)} runs to do: about "
        f"{sum(row['minutes'] for row in remaining) / len(workers):.0f} minutes of steps on "
        f"{len(workers)} workers, and {sum(row['disk_mb'] for row in remaining):,} MB."
    )
    return rows
