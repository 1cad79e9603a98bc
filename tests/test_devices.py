"""Devices and hosts change the speed, not the results."""

import os
import socket
import subprocess
import sys
from unittest import mock

import pytest
from tiny import create_tiny_config, list_tiny_flags, run_command, spawn_command, wait_for_outcome

import thermojax
from thermojax.storage import resolve_path
from thermojax.training.cluster import select_slurm_gpus
from thermojax.training.writers import read_curves

FOUR_DEVICES = {"JAX_NUM_CPU_DEVICES": "4"}


def assert_same_training(actual, expected, steps):
    actual = read_curves(resolve_path(actual))
    expected = read_curves(resolve_path(expected))
    losses = [name for name in expected if name.startswith("train/")]
    assert len(losses) == 9
    for name in losses:
        for step in steps:
            assert actual[name][step] == pytest.approx(expected[name][step], abs=1e-4), (name, step)


def test_four_devices_match_one_and_checkpoints_are_portable(run, faces, tmp_path):
    outcome = wait_for_outcome(
        spawn_command(*list_tiny_flags(faces, tmp_path, train__steps=5), **FOUR_DEVICES)
    )
    assert outcome.results[0]["train/devices"] == 4, outcome.log
    assert_same_training(tmp_path, run, range(1, 6))
    assert thermojax.evaluate(tmp_path)["test/psnr"] == pytest.approx(
        outcome.results[0]["test/psnr"], abs=1e-4
    )
    assert (
        thermojax.train(create_tiny_config(faces, train__steps=6), tmp_path)["train/devices"] == 1
    )
    outcome = wait_for_outcome(
        spawn_command(*list_tiny_flags(faces, tmp_path, train__steps=7), JAX_NUM_CPU_DEVICES="5")
    )
    assert "Resuming from step 6" in outcome.log and "5 devices: using 4" in outcome.log
    assert_same_training(tmp_path, run, (6, 7))


def test_device_resident_dataset_matches_host_rendering(run, faces, tmp_path):
    script = (
        "import sys; from thermojax import cli; from thermojax.data.sampling import rendering;"
        "from thermojax.training import batches; batches._compute_atlas_budget = lambda _: 1 << 30;"
        "del rendering.Renderer._resample_on_host; sys.exit(cli.run(sys.argv[1:], sys.stdout))"
    )
    flags = list_tiny_flags(faces, tmp_path, train__steps=5)
    subprocess.run(
        [sys.executable, "-c", script, *flags], env=os.environ | FOUR_DEVICES, check=True
    )
    assert_same_training(tmp_path, run, range(1, 6))


def test_two_processes_match_one(run, faces, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        cluster = f"--coordinator=127.0.0.1:{server.getsockname()[1]}", "--processes=2"
    flags = list_tiny_flags(faces, tmp_path, train__steps=5)
    processes = [
        spawn_command(*flags, *cluster, f"--process={n}", JAX_NUM_CPU_DEVICES="2") for n in (0, 1)
    ]
    first, second = map(wait_for_outcome, processes)
    assert (first.code, second.code) == (0, 0), first.log + second.log
    assert first.results[0]["train/devices"] == 4 and len(list(tmp_path.glob("events.*"))) == 1
    assert_same_training(tmp_path, run, range(1, 6))
    assert thermojax.evaluate(tmp_path)["test/psnr"] == pytest.approx(
        first.results[0]["test/psnr"], abs=1e-4
    )


EIGHT_GPUS = {"CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7", "SLURM_GPUS_ON_NODE": "8"}


def set_variables(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("tasks_per_node", "local_id", "variables", "expected"),
    [
        ("1(x2)", 0, EIGHT_GPUS, list(range(8))),
        ("8(x2)", 5, EIGHT_GPUS, [5]),
        ("4,2", 1, EIGHT_GPUS, [4, 5, 6, 7]),
        ("8(x2)", 5, {"CUDA_VISIBLE_DEVICES": "5"}, [0]),
        ("2(x2)", 1, EIGHT_GPUS | {"CUDA_VISIBLE_DEVICES": "4,5,6,7"}, [0, 1, 2, 3]),
        ("2(x2)", 1, {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_GPUS_PER_TASK": "h100:2"}, [0, 1]),
        ("2(x2)", 1, {"CUDA_VISIBLE_DEVICES": ""}, None),
    ],
)
def test_slurm_tasks_use_every_gpu_once(monkeypatch, tasks_per_node, local_id, variables, expected):
    task = {"SLURM_STEP_TASKS_PER_NODE": tasks_per_node, "SLURM_LOCALID": str(local_id)}
    set_variables(monkeypatch, variables | task | {"SLURM_NODEID": "1"})
    assert select_slurm_gpus() == expected


def test_slurm_coordinator_binds_only_its_own_address(monkeypatch):
    job = {"SLURM_JOB_ID": "7", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": "2"}
    set_variables(monkeypatch, EIGHT_GPUS | job | {"SLURM_PROCID": "0", "SLURM_LOCALID": "0"})
    with mock.patch("jax.distributed.initialize") as initialize:
        thermojax.Cluster().join()
        assert initialize.call_args.args == ("127.0.0.1:61447", 2, 0, list(range(8)))
        assert initialize.call_args.kwargs["coordinator_bind_address"] == "127.0.0.1:61447"
        monkeypatch.setenv("SLURM_STEP_NUM_NODES", "2")
        with pytest.raises(thermojax.UserError, match="other nodes cannot reach"):
            thermojax.Cluster().join()


@pytest.mark.parametrize(
    "address", ["localhost", "localhost:", ":7000", "localhost:70000", "[::1]"]
)
def test_coordinator_requires_a_host_and_a_port(address):
    outcome = run_command(
        "--config=favtgan", f"--coordinator={address}", "--processes=2", "--process=0"
    )
    assert outcome.code == 2 and "HOST:PORT" in outcome.log
