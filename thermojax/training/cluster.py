"""Initialization of the processes of a multi-host run."""

import dataclasses
import glob
import ipaddress
import os
import re
import socket
from typing import Any

import jax

from thermojax.errors import UserError

_TIMEOUT_SECONDS = 300


def _count_tasks_on_node() -> int:
    """Parses Slurm's list of task counts, in which `2(x3),1` stands for 2, 2, 2, 1."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(count) for count, repeats in groups for _ in range(int(repeats or 1))]
    return counts[int(os.environ.get("SLURM_NODEID", 0))] if counts else 1


def select_slurm_gpus() -> list[int] | None:
    """Returns this task's indices among its visible GPUs, or None to leave the choice to JAX.

    The tasks of a node divide the GPUs that they all see. JAX would give each task only one.
    """
    if "SLURM_LOCALID" not in os.environ:
        return None
    if (visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        gpu_count = len([name for name in visible_devices.split(",") if name])
    else:
        gpu_count = len(glob.glob("/dev/nvidia[0-9]*"))
    task_count = _count_tasks_on_node()
    is_bound_to_task = gpu_count < max(
        task_count, int(os.environ.get("SLURM_GPUS_ON_NODE", 0))
    ) or os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2] == str(gpu_count)
    if is_bound_to_task:
        return list(range(gpu_count)) or None
    gpus_per_task = gpu_count // task_count
    first_index = gpus_per_task * int(os.environ["SLURM_LOCALID"])
    return list(range(first_index, first_index + gpus_per_task))


def _detect_cluster_parameters(
    coordinator: str | None, process_count: int | None, device_ids: list[int] | None
) -> tuple[Any, ...]:
    """Returns the coordinator, process count, process index and device ids from the environment.

    The bind address depends on them, and `jax.distributed.initialize` does not expose the values
    that it detects, so this uses a private JAX API.
    """
    from jax._src.clusters import ClusterEnv

    return ClusterEnv.auto_detect_unset_distributed_params(
        coordinator, process_count, None, device_ids, None, _TIMEOUT_SECONDS
    )


def _validate_coordinator_host(host: str) -> None:
    """Rejects a coordinator that would listen on loopback while other nodes wait for it."""
    if int(os.environ.get("SLURM_STEP_NUM_NODES", 1)) == 1:
        return
    address = socket.getaddrinfo(host.strip("[]"), None)[0][4][0]
    if ipaddress.ip_address(address).is_loopback:
        raise UserError(
            f"The coordinator {host} resolves to {address}, which other nodes cannot reach. "
            "Add --coordinator=HOST:PORT with the first node's network address."
        )


@dataclasses.dataclass(frozen=True)
class Cluster:
    """Multi-host connection parameters. JAX detects unset ones from Slurm or the TPU pod."""

    coordinator: str | None = None
    processes: int | None = None
    process: int | None = None

    def __post_init__(self) -> None:
        host, _, port = (self.coordinator or "").rpartition(":")
        if self.coordinator is not None and not (
            host and port.isdecimal() and 0 < int(port) < 65536
        ):
            raise UserError(
                f"--coordinator={self.coordinator} is not HOST:PORT with a port from 1 to 65535, "
                "such as 10.0.0.1:7000."
            )

    def join(self) -> int:
        """Waits for the other processes and returns this process's index."""
        coordinator, processes, process = dataclasses.astuple(self)
        device_ids = select_slurm_gpus()
        if process is None:
            coordinator, processes, process, device_ids = _detect_cluster_parameters(
                coordinator, processes, device_ids
            )
        if coordinator and process == 0:
            _validate_coordinator_host(coordinator.rpartition(":")[0])
        try:
            jax.distributed.initialize(
                coordinator,
                processes,
                process,
                None if "JAX_LOCAL_DEVICE_IDS" in os.environ else device_ids,
                cluster_detection_method="deactivate",
                coordinator_bind_address=coordinator,  # The default is every interface.
            )
        except ValueError as error:
            raise UserError(
                f"Cannot join a cluster: {error} Outside Slurm and TPU pods, give each process "
                "--coordinator=HOST:PORT, --processes and --process."
            ) from error
        return jax.process_index()
