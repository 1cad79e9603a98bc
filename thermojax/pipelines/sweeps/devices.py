"""Divides a machine's devices among a sweep's workers, by environment variables."""

import contextlib
import math
import os
import socket
from typing import NamedTuple

from thermojax.errors import UserError, validate_ranges
from thermojax.parallel import count_cores

Environment = dict[str, str]

# JAX reads either name, and rejects both together.
MEMORY_VARIABLES = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")

_JAX_MEMORY_FRACTION = 0.75  # The rest holds each process's CUDA context.
_MAX_RUNS_PER_DEVICE = 64
# A small run leaves its GPU idle while the host compiles, validates and reports.
_DEFAULT_RUNS_PER_GPU = 4
_MIN_CORES_PER_RUN = 2
_MIN_BYTES_PER_RUN = 4 << 30
_TPU_BOUNDS = {1: "1,1,1", 2: "1,2,1", 4: "2,2,1"}


class Devices(NamedTuple):
    """`memory_bytes` is what JAX may use of each device. Some TPU chips are two devices."""

    platform: str
    device_count: int
    chip_count: int
    memory_bytes: int = 0


def _group_visible_devices(variable: str, count: int, group_size: int) -> list[Environment]:
    names = (os.environ.get(variable) or ",".join(map(str, range(count)))).split(",")
    starts = range(0, count - group_size + 1, group_size)
    return [{variable: ",".join(names[start : start + group_size])} for start in starts]


def _assign_tpus(devices: Devices, devices_per_run: int) -> list[Environment]:
    """Assigns whole chips to each process, which forms a separate slice with a separate port."""
    chips_per_run = math.ceil(devices_per_run * devices.chip_count / devices.device_count)
    if chips_per_run == devices.chip_count:
        return [{}]
    if chips_per_run not in _TPU_BOUNDS:
        raise UserError(
            f"--devices_per_run={devices_per_run} is {chips_per_run} TPU chips. A run takes all "
            f"of them, or one of {list(_TPU_BOUNDS)}."
        )
    environments = _group_visible_devices("TPU_VISIBLE_CHIPS", devices.chip_count, chips_per_run)
    with contextlib.ExitStack() as stack:  # While all are open, their ports differ.
        for environment in environments:
            port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            environment |= {
                "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
                "CLOUD_TPU_TASK_ID": "0",
                "TPU_CHIPS_PER_PROCESS_BOUNDS": _TPU_BOUNDS[chips_per_run],
                "TPU_PROCESS_BOUNDS": "1,1,1",
                "TPU_PROCESS_ADDRESSES": f"localhost:{port}",
                "TPU_PROCESS_PORT": str(port),
            }
    return environments


def assign_devices(
    devices: Devices, devices_per_run: int, runs_per_device: int | None, run_count: int
) -> list[Environment]:
    """Returns the environment of each worker, for at most `run_count` workers.

    Args:
        runs_per_device: None chooses by the platform, its memory and the host's cores.
    """
    if not 1 <= devices_per_run <= devices.device_count:
        raise UserError(
            f"--devices_per_run is {devices_per_run}, but there are {devices.device_count} "
            f"{devices.platform} devices."
        )
    validate_ranges(
        {"--runs_per_device": runs_per_device}, {"--runs_per_device": (1, _MAX_RUNS_PER_DEVICE)}
    )
    if devices.platform == "tpu":
        if runs_per_device not in (None, 1):
            raise UserError(
                f"--runs_per_device is {runs_per_device}, but a TPU serves one process."
            )
        return _assign_tpus(devices, devices_per_run)[:run_count]

    group_count = devices.device_count // devices_per_run
    if runs_per_device is None:
        by_cores = count_cores() // (_MIN_CORES_PER_RUN * group_count)
        by_memory = devices.memory_bytes // _MIN_BYTES_PER_RUN
        runs_per_device = max(1, min(_DEFAULT_RUNS_PER_GPU, by_cores, by_memory))
    runs_per_device = max(1, min(runs_per_device, math.ceil(run_count / group_count)))
    worker_count = group_count * runs_per_device
    if worker_count == 1 and devices_per_run == devices.device_count:
        return [{}]
    if devices.platform == "cpu":
        threads = max(devices_per_run, count_cores() // worker_count)
        environment = {"JAX_NUM_CPU_DEVICES": str(devices_per_run), "PJRT_NPROC": str(threads)}
        return [environment] * min(worker_count, run_count)
    environments = _group_visible_devices(
        "CUDA_VISIBLE_DEVICES", devices.device_count, devices_per_run
    )
    if runs_per_device > 1:
        variable = next(filter(os.environ.get, MEMORY_VARIABLES), MEMORY_VARIABLES[0])
        fraction = float(os.environ.get(variable, _JAX_MEMORY_FRACTION)) / runs_per_device
        environments = [each | {variable: f"{fraction:.4f}"} for each in environments]
    return (environments * runs_per_device)[:run_count]
