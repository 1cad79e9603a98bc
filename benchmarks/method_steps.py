"""Times every method's training step beside PyTorch's, on the platform that it finds.

    python benchmarks/method_steps.py [--rounds 5] [CONFIG[,KEY=VALUE...] ...]

It prints a JSON line for each config to standard error, and then a table. Both sides have equally
many parameters and the same threads and allocator settings, and take turns in their own processes.

- PyTorch steps on one batch in memory. On a CPU it is eager, and then tuned (channels-last, fused
  Adam). On a GPU it is eager in float32, then tuned and compiled in bfloat16, and then that in a
  CUDA graph.
- `step` is thermojax on one batch in memory. `loop` is `thermojax.train` between validations, with
  sampling, augmentation, lazy regularizers and logging, on simulated faces.
"""

import argparse
import collections
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from thermojax.main import TRAINING_TUNABLES
from thermojax.parallel import count_cores

CONFIGS = [
    *("favtgan:paper", "detector", "landmarks", "classifier", "anunet", "facenet", "facenet:best"),
    *("csgan", "gnr", "stylegan2", "restorer", "clip", "styleclip"),
]
COLUMNS = {
    "eager_ms": "PyTorch eager",
    "tuned_ms": "Tuned",
    "compiled_ms": "Compiled",
    "graph_ms": "CUDA graph",
    "step_ms": "thermojax step",
    "loop_ms": "Loop",
}
ROUND_SECONDS = 1
CONTENDERS = ("pytorch", "thermojax")


def start_contender(directory, contender, *configs, **variables):
    environment = os.environ | variables
    environment |= {"GLIBC_TUNABLES": TRAINING_TUNABLES, "THERMOJAX_CACHE": f"{directory}/cache"}
    environment |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TQDM_DISABLE": "1"}
    script = Path(__file__).with_name("step_contenders.py")
    return subprocess.Popen(
        [sys.executable, script, contender, directory, str(ROUND_SECONDS), *configs],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        text=True,
    )


def measure_pair(processes, descriptions, round_count):
    """Returns the median of each figure over rounds in which the contenders take turns."""
    peer, own = map(json.loads, descriptions)
    if peer["parameters"] != own["parameters"]:
        return {"error": f"The networks differ: {peer} and {own}"}
    measurements = collections.defaultdict(list)
    for process in round_count * processes:
        print(file=process.stdin, flush=True)
        for name, value in json.loads(process.stdout.readline()).items():
            measurements[name].append(value)
    return peer | own | {name: statistics.median(values) for name, values in measurements.items()}


def measure_group(directory, configs, round_count):
    """Yields each config's row. A group compiles together, and is timed only when all have."""
    pairs = [
        [start_contender(directory, name, config) for name in CONTENDERS] for config in configs
    ]
    descriptions = [[process.stdout.readline() for process in pair] for pair in pairs]
    for config, pair, lines in zip(configs, pairs, descriptions, strict=True):
        try:
            row = measure_pair(pair, lines, round_count)
        except json.JSONDecodeError:
            row = {"error": "A contender failed; see its output above."}
        for process in pair:
            process.communicate()
        yield {"config": config, **row}


def measure_configs(configs, round_count):
    # Compiling takes minutes on a GPU, so there each core takes a config.
    group_size = count_cores() if shutil.which("nvidia-smi") else 1
    with tempfile.TemporaryDirectory() as directory:
        if start_contender(directory, "prepare", *configs, JAX_PLATFORMS="cpu").wait():
            sys.exit("Writing the inputs failed.")
        for group in itertools.batched(configs, group_size):
            for row in measure_group(directory, group, round_count):
                print(json.dumps(row), file=sys.stderr, flush=True)
                yield row


def format_table(rows):
    """Each of PyTorch's times is followed by its ratio to the step on a CPU, or else the loop."""
    columns = [key for key in COLUMNS if any(key in row for row in rows)]
    own_key = "step_ms" if rows[0]["device"] == "cpu" else "loop_ms"
    lines = [["Config", *(COLUMNS[key] for key in columns), "Data wait"]]
    lines.append(["---"] * len(lines[0]))
    for row in rows:
        peers = [
            f"{row[key]:.2f} ({row[key] / row[own_key]:.2f}x)" if key in row else ""
            for key in columns[:-2]
        ]
        own = [f"{row[key]:.2f}" for key in columns[-2:]]
        lines.append([f"`{row['config']}`", *peers, *own, f"{row['data_wait']:.1%}"])
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"Milliseconds for each step on {rows[0]['device']}:\n\n{table}"


def print_table(configs, round_count):
    rows = list(measure_configs(configs, round_count))
    if measured := [row for row in rows if "error" not in row]:
        print(format_table(measured))
    if failed := [row["config"] for row in rows if "error" in row]:
        sys.exit(f"Not measured: {', '.join(failed)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=CONFIGS)
    parser.add_argument(
        "--rounds", type=int, default=5, help="of a second or a step for each figure"
    )
    flags = parser.parse_args()
    print_table(flags.configs, flags.rounds)
