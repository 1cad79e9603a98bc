import csv
import json

import pytest
from tiny import (
    create_tiny_config,
    list_saved_steps,
    list_tiny_flags,
    read_weights,
    run_command,
    spawn_command,
    wait_for_outcome,
    wait_until,
)

import thermojax
from thermojax.pipelines.sweep_plan import plan_sweep
from thermojax.pipelines.sweeps import workers
from thermojax.pipelines.sweeps.devices import Devices, assign_devices
from thermojax.pipelines.sweeps.results import write_results


def read_results_table(directory):
    with open(directory / "results.csv") as file:
        return {row["run"]: row for row in csv.DictReader(file)}


def test_killed_sweep_resumes_and_continues_after_a_failed_run(run, faces, tmp_path):
    axes = "--axis=train.learning_rate=1e38,0.001", "--axis=seed=1,0"
    flags = "sweep", *list_tiny_flags(faces, tmp_path), *axes
    last = tmp_path / "learning_rate=0.001-seed0"
    process = spawn_command(*flags)
    wait_until(lambda: list_saved_steps(last), process)
    process.kill()
    wait_for_outcome(process)
    assert not (last / "metrics.json").exists()
    finished = (tmp_path / "learning_rate=0.001-seed1/metrics.json").read_text()

    outcome = wait_for_outcome(spawn_command(*flags))
    assert outcome.code == 1 and "2 of 4 runs failed" in outcome.log
    assert [row["status"] for row in read_results_table(tmp_path).values()] == ["failed"] * 2 + [
        "finished"
    ] * 2
    assert read_weights(last) == read_weights(run)
    assert (tmp_path / "learning_rate=0.001-seed1/metrics.json").read_text() == finished
    page = (tmp_path / "report.html").read_text()
    assert "2 of 4 runs did not finish" in page and "non-finite" in page
    psnr = [
        float(row["test/psnr"]) for row in read_results_table(tmp_path).values() if row["test/psnr"]
    ]
    assert f"<td>2</td><td>{sum(psnr) / 2:.2f}</td>" in page


def test_workers_divide_devices_and_missing_data_is_skipped(faces, tmp_path):
    axes = f"--axis=data.source={faces};eurecom", "--only=variant=pix2pix,gaussian"
    flags = list_tiny_flags(
        faces, tmp_path, "favtgan_sweep", train__steps=2, data__manual_dir=tmp_path
    )
    outcome = wait_for_outcome(spawn_command("sweep", *flags, *axes, JAX_NUM_CPU_DEVICES="2"))
    assert outcome.code == 0, outcome.log
    assert [result["status"] for result in outcome.results] == ["finished", "skipped"] * 2
    assert outcome.results[0]["train/devices"] == 1 and len(read_results_table(tmp_path)) == 10
    assert outcome.log.rindex("Skipping") < outcome.log.index("Run directory")
    noise = [
        thermojax.load_translator(tmp_path / "gaussian-faces-seed0", seed)(
            thermojax.read_picture(faces / "visible/p0000_00.png")
        ).values.tobytes()
        for seed in (0, 0, 1)
    ]
    assert noise[0] == noise[1] != noise[2]


def test_dry_run_estimates_and_writes_nothing(faces, tmp_path):
    flags = list_tiny_flags(faces, tmp_path / "out", train__steps=100_000)
    outcome = run_command("sweep", *flags, "--axis=label_noise=0.1,0.5", "--dry_run")
    assert [row["run"] for row in outcome.results] == [
        "label_noise=0.1-seed0",
        "label_noise=0.5-seed0",
    ]
    assert outcome.results[0]["minutes"] > 0 and not (tmp_path / "out").exists()


def test_slurm_tasks_partition_the_runs(faces, monkeypatch):
    plan = plan_sweep(create_tiny_config(faces, "favtgan_sweep"), None, ["seed=0,1"])
    monkeypatch.setenv("SLURM_ARRAY_TASK_MIN", "1")
    monkeypatch.setenv("SLURM_ARRAY_TASK_COUNT", "3")
    names = []
    for task in "123":
        monkeypatch.setenv("SLURM_ARRAY_TASK_ID", task)
        names += [run.name for run in plan.select_runs([])]
    assert sorted(names) == sorted(run.name for run in plan.runs) and len(names) == 10


def test_each_worker_sees_only_its_own_devices(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7,1")
    assert assign_devices(Devices("gpu", 5, 5), 2, 1, 9) == [
        {"CUDA_VISIBLE_DEVICES": names} for names in ("4,5", "6,7")
    ]
    with pytest.raises(thermojax.UserError, match="there are 2 gpu"):
        assign_devices(Devices("gpu", 2, 2), 4, 1, 9)


@pytest.mark.parametrize(
    ("core_count", "gigabytes", "runs_per_device", "run_count", "expected_gpus", "fraction"),
    [
        (32, 60, None, 99, "01010101", "0.1875"),
        (8, 60, None, 99, "0101", "0.3750"),
        (32, 6, None, 99, "01", None),
        (32, 60, None, 2, "01", None),
        (2, 6, 3, 5, "01010", "0.2500"),
    ],
)
def test_runs_on_one_gpu_divide_its_memory(
    monkeypatch, core_count, gigabytes, runs_per_device, run_count, expected_gpus, fraction
):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("thermojax.pipelines.sweeps.devices.count_cores", lambda: core_count)
    environments = assign_devices(
        Devices("gpu", 2, 2, gigabytes << 30), 1, runs_per_device, run_count
    )
    assert "".join(each["CUDA_VISIBLE_DEVICES"] for each in environments) == expected_gpus
    assert {each.get("XLA_CLIENT_MEM_FRACTION") for each in environments} == {fraction}


@pytest.mark.parametrize("device_count", [4, 8])
def test_tpu_workers_get_whole_chips_and_their_own_ports(device_count):
    environments = assign_devices(Devices("tpu", device_count, 4), 1, None, 99)
    assert [each["TPU_VISIBLE_CHIPS"] for each in environments] == list("0123")
    assert len({each["TPU_PROCESS_PORT"] for each in environments}) == 4
    assert all(each["ALLOW_MULTIPLE_LIBTPU_LOAD"] == "1" for each in environments)
    halves = assign_devices(Devices("tpu", device_count, 4), device_count // 2, None, 99)
    assert [each["TPU_VISIBLE_CHIPS"] for each in halves] == ["0,1", "2,3"]
    with pytest.raises(thermojax.UserError, match="serves one process"):
        assign_devices(Devices("tpu", device_count, 4), 1, 2, 99)


def test_run_that_exhausts_shared_memory_is_retried_alone(faces, tmp_path, monkeypatch):
    attempts = []

    def answer_job(worker, job, **arguments):
        if job == "devices":
            return {"platform": "gpu", "device_count": 1, "chip_count": 1}
        attempts.append((arguments["settings"]["seed"], worker.shares_memory))
        return {"error": "RESOURCE_EXHAUSTED"} if arguments["settings"]["seed"] == 1 else {}

    monkeypatch.setattr(workers.Worker, "request_job", answer_job)
    results = thermojax.sweep(create_tiny_config(faces), tmp_path, ["seed=0,1"], runs_per_device=2)
    assert sorted(attempts) == [(0, True), (1, False), (1, True)]
    assert results[1]["status"] == "failed"


def test_table_1_report_compares_published_and_measured_metrics(tmp_path):
    plan = plan_sweep(thermojax.load_config("favtgan_table1"), tmp_path, [])
    assert (
        len(plan.runs) == 13
        and plan.runs[7].settings["data.source"] == "eurecom/favtgan,adas/favtgan"
    )
    for name, psnr in (("E-pix2pix-seed0", 20), ("EA-noisy_labels-seed0", 21.5)):
        metrics = {"test/source/eurecom/as_published/psnr": psnr, "test/psnr_peak": 255}
        (tmp_path / name).mkdir()
        (tmp_path / name / "run.json").write_text('{"finished": true}')
        (tmp_path / name / "metrics.json").write_text(
            json.dumps(metrics | {"test/mae_unit": "<b>"})
        )
    write_results(plan)
    page = (tmp_path / "report.html").read_text()
    assert "<td>21.50</td><td></td><td>+1.50</td><td>E-pix2pix</td><td>33.139</td>" in page
    assert "training-set scores" in page and "<b>" not in page
