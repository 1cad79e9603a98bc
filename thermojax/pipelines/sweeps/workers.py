"""Manages a sweep's worker processes from the parent process, which opens no device."""

import contextlib
import json
import os
import subprocess
import sys
from typing import Any

from thermojax.errors import UserError
from thermojax.pipelines.sweeps.devices import MEMORY_VARIABLES, Devices, assign_devices


class Worker:
    """A process that serves requests in turn, so runs share start-up and compiled programs."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self.shares_memory = any(variable in environment for variable in MEMORY_VARIABLES)
        self._process: subprocess.Popen[str] | None = None

    def request_job(self, job: str, **arguments: Any) -> dict[str, Any]:
        """Returns the response, which has `error` on failure. A dead process is restarted."""
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "thermojax.pipelines.sweeps.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | self._environment,
                text=True,
            )
        process = self._process
        assert process.stdin and process.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps({"job": job, **arguments}), file=process.stdin, flush=True)
        if response := process.stdout.readline():
            return json.loads(response)
        self.close()
        return {
            "error": f"The worker exited with code {process.returncode}, perhaps out of memory."
        }

    def interrupt_run(self) -> None:
        """Sends SIGTERM, on which the current run saves a checkpoint and stops."""
        if self._process:
            self._process.terminate()

    def close(self) -> None:
        process = self._process
        self._process = None
        if process:
            process.communicate()


def start_workers(
    devices_per_run: int, runs_per_device: int | None, run_count: int
) -> list[Worker]:
    """Returns at most `run_count` workers.

    The first process counts the devices, and is reused if one worker gets all of them.
    """
    probe_worker = Worker({})
    response = probe_worker.request_job("devices")
    try:
        if "error" in response:
            raise UserError(f"Cannot open the devices: {response['error']}")
        environments = assign_devices(
            Devices(**response), devices_per_run, runs_per_device, run_count
        )
    except UserError:
        probe_worker.close()
        raise
    if environments == [{}]:
        return [probe_worker]
    probe_worker.close()
    progress_environment = {"TQDM_DISABLE": "1"}  # Several bars would overwrite each other.
    return [Worker(environment | progress_environment) for environment in environments]
