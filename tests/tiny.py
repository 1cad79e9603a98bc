"""Small configs, and functions that run the command line."""

import contextlib
import io
import json
import os
import subprocess
import sys
import time
from typing import NamedTuple

import thermojax
from thermojax import cli

TINY = {
    "data.size": 32,
    "model.width": 4,
    "model.dropout": 0.4,
    "train.batch_size": 4,
    "train.steps": 10,
    "train.validate_every": 4,
}

SMALL = {
    "detector": ["data.size=64", "model.width=8", "train.steps=600"],
    "landmarks": ["data.size=32", "model.width=12", "train.steps=2400"],
    "classifier": [
        *("model.architecture=anunet", "model.depth=1", "model.width=12"),
        *("data.size=32", "train.steps=300", "train.learning_rate=0.01"),
    ],
    "anunet": [
        *("data.size=64", "data.crop_size=16", "model.depth=1", "model.width=4"),
        *("tuning.members=3", "tuning.steps=2", "selection.generations=3"),
        *("train.batch_size=4", "train.steps=500"),
    ],
    "clip": [
        "data.size=16",
        "model.patch=4",
        "model.width=16",
        "train.steps=500",
        "train.learning_rate=0.004",
    ],
    "stylegan2": [
        *("data.size=16", "model.width=16", "model.budget=128", "model.mapping_layers=1"),
        *("train.steps=400", "train.learning_rate=0.015"),
    ],
}


def create_small_config(name, people, *overrides):
    return thermojax.load_config(name, [*SMALL[name], f"data.source={people}", *overrides])


def list_overrides(source, **changes):
    """Returns `KEY=VALUE` overrides of `TINY`. In a keyword, `__` represents a dot."""
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    return [f"{key}={value}" for key, value in (TINY | {"data.source": source} | changes).items()]


def create_tiny_config(source, config="favtgan", **changes):
    return thermojax.load_config(config, list_overrides(source, **changes))


def list_tiny_flags(source, workdir, config="favtgan", **changes):
    flags = [f"--config.{text}" for text in list_overrides(source, **changes)]
    return [f"--config={config}", f"--workdir={workdir}", *flags]


class Outcome(NamedTuple):
    code: int
    results: list
    log: str


def run_command(*arguments):
    """Runs a command in this process."""
    stdout = io.StringIO()
    stderr = io.StringIO()
    with contextlib.redirect_stderr(stderr):
        code = cli.run([str(argument) for argument in arguments], stdout)
    return Outcome(
        code, [json.loads(line) for line in stdout.getvalue().splitlines()], stderr.getvalue()
    )


def spawn_command(*arguments, cwd=None, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", "thermojax.main", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        cwd=cwd,
        env=os.environ | environment,
    )


def wait_for_outcome(process):
    stdout, stderr = process.communicate(timeout=600)
    return Outcome(process.returncode, [json.loads(line) for line in stdout.splitlines()], stderr)


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.003)


def list_saved_steps(run):
    return sorted(int(p.name) for p in run.glob("checkpoints/*") if p.name.isdigit())


def read_weights(run):
    return (run / "model" / "weights.safetensors").read_bytes()


def run_command_without_jax(*arguments):
    script = (
        "import sys; sys.modules.update(jax=None, tensorflow=None, scipy=None);"
        "from thermojax import cli; sys.exit(cli.run(sys.argv[1:], sys.stdout))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, *map(str, arguments)])
    return [json.loads(line) for line in output.splitlines()]
