"""The commands that train a config."""

import argparse
import logging
import os

from thermojax.cli.parsing import Incomplete, Results, Subcommands, add_subcommand
from thermojax.pipelines.reports import hints


def run_train(flags: argparse.Namespace) -> Results:
    """Trains a config, or resumes it, then evaluates.

    The command name may be omitted. Any key can be overridden with --config.KEY=VALUE.
    """
    from thermojax.pipelines.settings import load_config

    config = load_config(flags.config, flags.overrides)
    from thermojax.pipelines.runs.train import train
    from thermojax.training.cluster import Cluster

    cluster_flags = flags.coordinator, flags.processes, flags.process
    is_distributed = flags.distributed or any(value is not None for value in cluster_flags)
    metrics = train(config, flags.workdir, Cluster(*cluster_flags) if is_distributed else None)
    yield metrics
    from thermojax.pipelines.reports.run_report import format_summary

    logging.getLogger(__name__).info(format_summary(metrics))
    hints.log_next_steps(metrics["workdir"])


def run_sweep(flags: argparse.Namespace) -> Results:
    """Trains a sweep's runs across the devices, and writes results.csv and a report.

    Running it again skips finished runs and resumes the others.
    """
    from thermojax.pipelines.settings import load_config
    from thermojax.pipelines.sweeps.sweep import estimate_sweep, sweep

    config = load_config(flags.config, flags.overrides)
    options = flags.workdir, flags.axis, flags.only, flags.devices_per_run, flags.runs_per_device
    if flags.dry_run:
        yield from estimate_sweep(config, *options)
        return
    results = sweep(config, *options)
    yield from results
    if results:
        hints.log_next_steps(os.path.dirname(results[0]["workdir"]), "results.csv")
    if failed := [result["run"] for result in results if result["status"] == "failed"]:
        raise Incomplete(f"{len(failed)} of {len(results)} runs failed: {', '.join(failed)}.")
    if results and all(result["status"] == "skipped" for result in results):
        raise Incomplete("Every run was skipped, because its data is missing.")


def _add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", required=True, help="FILE.py[:PRESET], a packaged NAME[:PRESET], or config.json"
    )
    parser.add_argument("--workdir", help="default: runs/CONFIG-HASH")


def add_subcommands(subcommands: Subcommands) -> None:
    example = "--config=favtgan:paper --config.data.source=my_pairs --config.train.steps=2000"
    parser = add_subcommand(subcommands, "train", run_train, example)
    _add_config(parser)
    hosts = parser.add_argument_group("multi-host training")
    hosts.add_argument(
        "--distributed", action="store_true", help="detect the cluster from Slurm or the TPU pod"
    )
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="the address of process 0")
    hosts.add_argument("--processes", type=int, help="the number of processes")
    hosts.add_argument("--process", type=int, help="this process's index, from 0")

    parser = add_subcommand(
        subcommands, "sweep", run_sweep, "sweep --config=favtgan_sweep --axis=seed=0,1,2"
    )
    _add_config(parser)
    parser.add_argument(
        "--axis",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="adds or replaces an axis; separate its values with ; if they contain commas",
    )
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="TEXT",
        help="only runs with TEXT in their name (* is a wildcard), or with this KEY=VALUE",
    )
    parser.add_argument("--devices_per_run", type=int, default=1, help="default: 1")
    parser.add_argument(
        "--runs_per_device",
        type=int,
        help="concurrent runs on each device; default: up to 4 on a GPU, otherwise 1",
    )
    parser.add_argument(
        "--dry_run", action="store_true", help="list the runs with estimated time and disk use"
    )
