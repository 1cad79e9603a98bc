"""A sweep's worker process: it reads JSON requests and writes JSON responses, one per line."""

import json
import os
import queue
import signal
import sys
import threading
import traceback
from typing import Any

from tqdm import tqdm

from thermojax import console
from thermojax.errors import Interrupted, UserError

Response = dict[str, Any]

_TIMED_STEP_COUNT = 3


def describe_devices() -> Response:
    import jax

    local_devices = jax.local_devices()
    chips = {tuple(getattr(device, "coords", [device.id])) for device in local_devices}
    return {
        "platform": jax.default_backend(),
        "device_count": len(local_devices),
        "chip_count": len(chips),
        "memory_bytes": (local_devices[0].memory_stats() or {}).get("bytes_limit", 0),
    }


def train_run(settings: dict[str, Any], workdir: str) -> Response:
    from thermojax.pipelines.runs.train import train
    from thermojax.pipelines.settings import convert_to_config

    return train(convert_to_config(settings), workdir)


def measure_step_cost(settings: dict[str, Any]) -> Response:
    """Times a few real steps on zero batches, and computes the disk usage."""
    import jax

    from thermojax.methods.contract import LabelCounts
    from thermojax.methods.registry import build_method
    from thermojax.training import backend, sharding
    from thermojax.training.stepper import Stepper, repeat_batch

    backend.start_backend()
    method = build_method(settings, LabelCounts())
    batch_size = settings["train.batch_size"]
    mesh = sharding.create_data_mesh(batch_size)
    stepper = Stepper(
        method, mesh, 0, repeat_batch(method.sampler.create_zero_batch(batch_size), mesh)
    )
    stepper.run_steps(1)
    warm_up_seconds = stepper.progress.seconds
    stepper.run_steps(_TIMED_STEP_COUNT)
    state_bytes, weight_bytes = (
        sum(leaf.nbytes for leaf in jax.tree.leaves(tree))
        for tree in (stepper.state, stepper.get_inference_weights())
    )
    seconds = (stepper.progress.seconds - warm_up_seconds) / _TIMED_STEP_COUNT
    return {"step_seconds": seconds, "disk_bytes": 2 * state_bytes + weight_bytes}


def _read_requests(requests: queue.SimpleQueue[str]) -> None:
    """Queues requests, and exits when the parent's exit closes standard input.

    Exiting immediately is safe, because a run resumes after any kill.
    """
    for line in sys.stdin:
        requests.put(line)
    os._exit(0)


def main() -> None:
    response_stream = console.take_stdout()
    requests = queue.SimpleQueue[str]()
    # The default lock of tqdm is a named semaphore, which `os._exit` would leak with a warning.
    tqdm.set_lock(threading.RLock())
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_read_requests, args=[requests], daemon=True).start()
    jobs: dict[str, Any] = {
        "devices": describe_devices,
        "train": train_run,
        "measure": measure_step_cost,
    }
    while True:
        request = json.loads(requests.get())
        try:
            response = jobs[request.pop("job")](**request)
        except Interrupted as interruption:
            response = {"error": str(interruption), "signal": interruption.number}
        except (UserError, OSError) as error:
            response = {"error": str(error)}
        except Exception:
            response = {"error": traceback.format_exc()}
        print(json.dumps(response), file=response_stream, flush=True)


if __name__ == "__main__":
    main()
