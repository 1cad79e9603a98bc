"""CS-GAN, trained briefly with and without its losses, and scored by an independent judge."""

import json

import numpy as np
import onnx
import pytest
from tiny import create_small_config, run_command

import thermojax
from thermojax.models.weights.store import load_model
from thermojax.storage import resolve_path
from thermojax.training.writers import read_curves

SMALL = [
    *("data.size=32", "model.width=4", "model.blocks=1", "train.average=0.9"),
    *("train.steps=300", "train.validate_every=300", "train.learning_rate=0.004"),
]
# Unlike zero, this weight keeps its term in the step, so all runs share one compiled program.
NEGLIGIBLE_WEIGHT = 1e-9


@pytest.fixture(scope="module")
def auxiliary_runs(tmp_path_factory, people, relabelled):
    """The run of each role. Both landmark networks train on photographs, from different seeds."""
    directory = tmp_path_factory.mktemp("auxiliary")
    overrides = "data.view=visible", "train.steps=800", "train.validate_every=800"
    for seed, name in enumerate(("loss", "judge")):
        config = create_small_config("landmarks", people, *overrides, f"seed={seed}")
        thermojax.train(config, directory / name)
    # After 800 steps, the confidence is mostly below 0.5, which would close the feature loss's
    # gate. This bias opens it; test_generators.py tests the gate.
    model = load_model(directory / "loss")
    confidence_layer = model.weights["params"]["Dense_0"]
    confidence_layer["bias"] = confidence_layer["bias"] + 20
    model.save(resolve_path(directory / "landmarks"))
    return {
        "landmarks": directory / "landmarks",
        "judge": directory / "judge",
        "detector": relabelled("detector", directory / "detector"),
    }


@pytest.fixture(scope="module")
def train_csgan(build_cached_fixture, people, auxiliary_runs):
    """A function from a run's name and loss weights to its directory and metrics."""

    def get_run(name, **loss_weights):
        weights = dict.fromkeys(("perceptual", "feature", "detector"), NEGLIGIBLE_WEIGHT)
        overrides = [
            f"data.source={people}",
            *(f"uses.{role}={run}" for role, run in auxiliary_runs.items()),
            *(f"loss.{term}_weight={value}" for term, value in (weights | loss_weights).items()),
        ]
        config = thermojax.load_config("csgan", SMALL + overrides)
        directory = build_cached_fixture(f"csgan_{name}", lambda out: thermojax.train(config, out))
        return directory, json.loads((directory / "metrics.json").read_text())

    return get_run


def read_final_loss(run, term):
    """Returns the mean of a loss term over the last third of training."""
    curve = read_curves(resolve_path(run))[f"train/{term}"]
    return np.mean([value for step, value in curve.items() if step > 200])


def test_feature_loss_lowers_the_landmark_error(train_csgan):
    _, without_loss = train_csgan("cyclegan")
    _, with_loss = train_csgan("feature", feature=20)
    # Over three seeds, the ratio of the NMEs is 0.68 to 0.78.
    assert with_loss["test/landmark_error"] < 0.85 * without_loss["test/landmark_error"]
    assert with_loss["test/landmark_error"] < 0.5 * with_loss["test/baseline/grey/landmark_error"]


def test_cycle_perceptual_and_detector_losses_decrease(train_csgan):
    run, metrics = train_csgan("all", feature=7, perceptual=4, detector=0.1)
    ablated_run, ablated_metrics = train_csgan("cyclegan")
    first_cycle_loss, *_ = read_curves(resolve_path(run))["train/cycle"].values()
    assert read_final_loss(run, "cycle") < 0.8 * first_cycle_loss
    # The measured ratios are 0.91 and 0.23.
    for term, max_ratio in (("perceptual", 0.95), ("detector", 0.5)):
        assert read_final_loss(run, term) < max_ratio * read_final_loss(ablated_run, term), term
    # Depending on the number of threads, 0.5 to 0.83 of the faces are found, against none.
    assert metrics["test/faces_found"] > ablated_metrics["test/faces_found"] + 0.25
    assert metrics["test/landmark_error"] < 0.55 * metrics["test/baseline/grey/landmark_error"]


def test_csgan_evaluates_reproducibly_and_exports(train_csgan, people, tmp_path):
    run, metrics = train_csgan("feature", feature=20)
    assert thermojax.evaluate(run)["test/landmark_error"] == metrics["test/landmark_error"]
    file = thermojax.export(run, tmp_path / "csgan.onnx")["file"]
    thermal = thermojax.read_thermal(min(people.glob("thermal/*")))
    box = np.array([10.0, 10, 50, 50])
    tile, _ = thermojax.load_face_model(file).generate_visible(thermal, box)
    assert tile.shape == (32, 32, 3) and tile.std() > 5
    # The exporter selects these fast rules by the names of jitted functions.
    operators = {node.op_type for node in onnx.load(file).graph.node}
    assert "InstanceNormalization" in operators and "Slice" not in operators


def test_loss_network_is_rejected_as_the_judge(auxiliary_runs, people, tmp_path):
    runs = auxiliary_runs | {"judge": auxiliary_runs["landmarks"]}
    outcome = run_command(
        "--config=csgan",
        f"--config.data.source={people}",
        f"--workdir={tmp_path}",
        *(f"--config.uses.{role}={run}" for role, run in runs.items()),
    )
    assert outcome.code == 2 and "must differ" in outcome.log
