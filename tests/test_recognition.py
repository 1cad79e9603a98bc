"""Embeddings: their losses and scores, and enrolling and identifying with a small trained model."""

import csv
import shutil
from unittest import mock

import jax
import numpy as np
import pytest
from sklearn import metrics as sk
from tiny import run_command, run_command_without_jax

import thermojax
from thermojax.data.dataset import Dataset
from thermojax.data.frames import Views
from thermojax.data.sampling.people_sampler import People
from thermojax.data.sampling.rendering import render_examples
from thermojax.evaluation import identification
from thermojax.evaluation.identification import Faces
from thermojax.evaluation.recognition import Recognition
from thermojax.methods import facenet
from thermojax.methods.contract import LabelCounts
from thermojax.methods.registry import build_method
from thermojax.models.weights.store import load_model
from thermojax.pipelines.settings import flatten_settings
from thermojax.runtime.scanning import Crop
from thermojax.stats.roc import Ranking
from thermojax.training.monitor import Monitor

SMALL = [
    "data.size=32",
    "model.width=8",
    "model.blocks=1,1",
    "model.features=32",
    "data.retouched=0",
]


def normalize_rows(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def test_roc_agrees_with_scikit_learn_with_ties_and_weights():
    random = np.random.default_rng(0)
    ground_truth = random.random(500) < 0.3
    weights = random.integers(1, 4, 500)
    scores = (random.normal(size=500) + ground_truth).round(1)
    roc = Ranking(scores, ground_truth).compute_roc(weights)
    false_positive_rates, true_positive_rates, thresholds = sk.roc_curve(
        ground_truth, scores, sample_weight=weights, drop_intermediate=False
    )
    np.testing.assert_allclose(roc, (thresholds, false_positive_rates, true_positive_rates))
    assert roc.auc == pytest.approx(sk.roc_auc_score(ground_truth, scores, sample_weight=weights))
    assert 1 - np.interp(
        roc.equal_error_rate, false_positive_rates, true_positive_rates
    ) == pytest.approx(roc.equal_error_rate)
    assert roc.get_true_rate_at(0.1) == true_positive_rates[false_positive_rates <= 0.1].max()


def test_cmc_and_verification_agree_with_scikit_learn_across_sessions():
    random = np.random.default_rng(0)
    person = np.repeat(np.arange(12), 6)
    vectors = normalize_rows(random.normal(size=(12, 8))[person] + random.normal(size=(72, 8)))
    faces = Faces(person, np.tile([0, 0, 1, 1, 2, 2], 12))
    all_faces = np.ones(72, bool)
    trial = identification.draw_trial(faces, all_faces, all_faces, random)
    mated_gallery = trial.gallery[person[trial.probes]]
    assert (
        len(trial.probes) == 48
        and (faces.occasion[trial.probes] != faces.occasion[mated_gallery].T).all()
    )
    similarities = (vectors[trial.probes] @ vectors[trial.gallery.T].mT).max(0)
    curve = identification.compute_cmc(vectors, faces, [trial], 200)
    for rank in (1, 3):
        accuracy, low, high = curve[rank - 1]
        assert accuracy == pytest.approx(
            sk.top_k_accuracy_score(person[trial.probes], similarities, k=rank)
        )
        assert low < accuracy < high

    a, b = np.triu_indices(72, 1)
    is_scored = (person[a] != person[b]) | (faces.occasion[a] != faces.occasion[b])
    false_positive_rates, true_positive_rates, _ = sk.roc_curve(
        (person[a] == person[b])[is_scored],
        (vectors[a] * vectors[b]).sum(1)[is_scored],
        drop_intermediate=False,
    )
    pairs = identification.compute_verification_metrics(vectors, faces, [0.05], 0)
    assert pairs.accepted[0].value == pytest.approx(
        true_positive_rates[false_positive_rates <= 0.05].max()
    )
    assert pairs.equal_error_rate.value == pytest.approx(
        false_positive_rates[np.abs(false_positive_rates + true_positive_rates - 1).argmin()],
        abs=0.005,
    )


def test_triplet_loss_mines_semi_hard_negatives():
    vectors = normalize_rows(np.random.default_rng(0).normal(size=(9, 3)))
    person = np.repeat([0, 1, 2], 3)
    same = person[:, None] == person
    distances = 2 - 2 * vectors @ vectors.T
    positive = same & ~np.eye(9, dtype=bool)
    losses = []
    for anchor, positive_index in np.argwhere(positive):
        positive_distance = distances[anchor, positive_index]
        negatives = distances[anchor, ~same[anchor]]
        negative_distance = min(negatives[negatives > positive_distance], default=negatives.max())
        losses.append(max(0, positive_distance - negative_distance + 0.2))
    actual = jax.jit(facenet.compute_triplet_loss)(vectors @ vectors.T, positive, ~same)
    assert actual == pytest.approx(np.mean(losses), abs=1e-6) and actual > 0


@pytest.mark.parametrize(
    ("loss", "min_gap"), [("softmax", 1), ("triplet", 0.6), ("angular", 0.8), ("none", 1)]
)
def test_minimizing_each_loss_clusters_embeddings_by_person(loss, min_gap):
    changes = [f"loss.identity={loss}", f"loss.contrastive_weight={int(loss == 'none')}"]
    method = build_method(
        flatten_settings(thermojax.load_config("facenet", changes)), LabelCounts()
    )
    person = np.repeat([0, 1, 2], 4)
    random = np.random.default_rng(0)

    def compute_loss(outputs, rows):
        embeddings, class_weights = outputs
        batch = {"person": rows // 4, "group": rows // 4, "camera": np.arange(4) % 2}
        return sum(method.losses((embeddings[rows], class_weights), batch).values())

    compute_gradients = jax.jit(jax.grad(compute_loss))
    outputs = random.normal(size=(12, 6)), random.normal(size=(6, 3))
    # Each batch has two images of two people. On one fixed batch of all twelve, semi-hard mining
    # reaches a loss of zero while most nearest neighbors are still hard negatives.
    for _ in range(600):
        shuffled = random.permutation(random.permuted(np.arange(12).reshape(3, 4), axis=1))
        gradients = compute_gradients(outputs, shuffled[:2, :2].ravel())
        outputs = tuple(x - 0.03 * np.sign(g) for x, g in zip(outputs, gradients, strict=True))
    cosines = normalize_rows(outputs[0]) @ normalize_rows(outputs[0]).T
    np.fill_diagonal(cosines, np.nan)
    assert person[np.nanargmax(cosines, 1)].tolist() == person.tolist()
    is_same_person = person[:, None] == person
    assert np.nanmean(cosines[is_same_person]) > cosines[~is_same_person].mean() + min_gap


def test_batch_has_each_person_in_both_spectra(faces):
    data = Dataset.open(str(faces), required_fields=("either", "subjects"))
    views = Views(data.select_split("train"), ("visible", "thermal"), data.compute_encoding())
    draw = People("both", Crop(16, 1.3), 3, 0.5, 1).draw(views, [], 0)
    batch = render_examples(draw, range(12))
    assert batch["crop"].shape == (12, 16, 16, 1)
    assert np.array_equal(render_examples(draw, range(7, 19))["crop"][0], batch["crop"][7])
    assert not np.ptp(batch["person"].reshape(4, 3), 1).any()
    assert (batch["camera"].reshape(4, 3) == batch["camera"].max()).any(1).all()

    def predict_collapsed(batch):
        return {"embedding": normalize_rows(np.ones((len(batch["crop"]), 4)))}

    scores = dict(Recognition("both", Crop(16, 1.3), 0.01)(predict_collapsed, views, {}))
    assert scores["rank1"] == scores["rank1_across"] == 0 and "collapsed" in scores["notes"]


@pytest.fixture(scope="module")
def model(tmp_path_factory, people):
    directory = tmp_path_factory.mktemp("runs") / "facenet"
    changes = [
        f"data.source={people}",
        "train.steps=300",
        "train.batch_size=16",
        "data.invented=0.3",
    ]
    metrics = thermojax.train(thermojax.load_config("facenet:best", SMALL + changes), directory)
    return directory, thermojax.export(directory, directory / "model.onnx")["file"], metrics


@pytest.fixture
def staff(people, tmp_path):
    """A directory for each of four people, with all their thermal images."""
    for number, name in enumerate(["Person A", "person b", "Ç", "=1+1"]):
        (tmp_path / "staff" / name).mkdir(parents=True)
        for file in people.glob(f"thermal/p000{number}_*"):
            shutil.copy(file, tmp_path / "staff" / name)
    return tmp_path / "staff"


def test_embeddings_beat_the_pixel_baseline_on_unseen_people(model):
    run, _, metrics = model
    assert metrics["test/people"] >= 5 and metrics["test/spread"] > 0.5
    assert metrics["test/equal_error_rate"] < metrics["test/baseline/pixels/equal_error_rate"]
    assert metrics["test/rank1_low"] < metrics["test/rank1"] > 2 / metrics["test/people"]
    assert (
        "ROC and CMC" in (run / "report.html").read_text()
        and "same-session" not in metrics["notes"]
    )
    assert list(load_model(run).weights["params"]) == ["embedder"]


def test_data_without_subjects_is_rejected(people, tmp_path):
    shutil.copytree(people / "thermal", tmp_path / "data" / "thermal")
    outcome = run_command("--config=facenet", f"--config.data.source={tmp_path / 'data'}")
    assert outcome.code == 2 and "has no subject" in outcome.log


def test_enroll_identify_and_remove(model, staff, people, cache):
    (run, exported, _) = model
    gallery = staff.parent / "staff.db"
    (staff / "person b" / "broken.tiff").write_text("x")
    before = set(cache.glob("data/*/*"))
    outcome = run_command("enroll", run, staff, f"--gallery={gallery}")
    error_result, summary = outcome.results
    assert outcome.code == 1 and "broken.tiff" in error_result["error"]
    assert (summary["people"], summary["images"], summary["false_accept_rate"]) == (4, 24, 0.2)
    assert "needs 99 people" in summary["notes"] and set(cache.glob("data/*/*")) == before
    assert gallery.stat().st_mode & 0o077 == 0 and gallery.stat().st_size < 50_000

    enrolled_results = run_command_without_jax(
        "identify", exported, staff / "Person A", f"--gallery={gallery}"
    )
    assert [(line["subject"], round(line["distance"], 3)) for line in enrolled_results] == [
        ("Person A", 0)
    ] * 6
    others = list(thermojax.identify(exported, sorted(people.glob("thermal/p002*")), gallery))
    assert (
        np.mean([line["subject"] is None and line["nearest"] is not None for line in others]) > 0.6
    )

    (summary,) = run_command(
        "enroll", exported, f"--gallery={gallery}", "--remove=PERSON A"
    ).results
    assert summary["people"] == 3 and b"erson A" not in gallery.read_bytes()
    assert all(
        line["subject"] != "Person A"
        for line in thermojax.identify(run, [staff / "Person A"], gallery)
    )
    assert (
        "is not in"
        in run_command("enroll", exported, f"--gallery={gallery}", "--remove=nobody").log
    )


def test_strangers_fit_the_threshold_and_are_not_enrolled(model, staff, people, tmp_path):
    (_, exported, _) = model
    gallery = tmp_path / "staff.db"
    rows = [(file, file.name[:5]) for file in sorted(people.glob("thermal/p00[12]*"))]
    with (tmp_path / "others.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("thermal", "subject"), *rows])
    summary = thermojax.enroll(
        exported, staff, gallery, strangers=tmp_path / "others.csv", false_accept_rate=0.25
    )
    assert (summary["people"], summary["fitted_on_people"], summary["notes"]) == (4, 20, "")
    results = list(thermojax.identify(exported, [file for file, _ in rows], gallery))
    assert 0.15 < np.mean([result["subject"] is not None for result in results]) <= 0.25
    assert {result["nearest"] for result in results} <= {path.name for path in staff.iterdir()}


def test_identify_detects_faces_in_full_frames(model, exported_faces, staff, tmp_path):
    gallery = tmp_path / "staff.db"
    networks = [exported_faces / f"thermal_{n}.onnx" for n in ("detector", "landmarks")]
    assert thermojax.enroll(model[1], staff, gallery, *networks)["people"] == 4
    left, right = (
        thermojax.read_thermal(min((staff / name).iterdir())).values for name in ("Ç", "=1+1")
    )
    np.save(tmp_path / "two.npy", np.hstack([left, right]))
    np.save(tmp_path / "none.npy", np.full((64, 64), 22.0))
    two, none = thermojax.identify(
        model[1], [tmp_path / "two.npy", tmp_path / "none.npy"], gallery, *networks
    )
    assert [face["nearest"] for face in sorted(two["faces"], key=lambda f: f["box"])] == [
        "Ç",
        "=1+1",
    ]
    assert (none["subject"], none["faces"]) == (None, [])


def test_extended_run_remains_compatible_with_its_gallery(model, staff, tmp_path):
    run = shutil.copytree(model[0], tmp_path / "run")
    gallery = tmp_path / "staff.db"
    thermojax.enroll(run, staff, gallery)
    digest = load_model(run).compute_digest()
    extended_config = thermojax.load_config(str(run / "config.json"), ["train.steps=301"])
    with mock.patch.object(Monitor, "validate", return_value=1e9):  # Selects the new step.
        thermojax.train(extended_config, run)
    assert load_model(run).compute_digest() != digest
    results = thermojax.identify(run, [staff / "Person A"], gallery)
    assert {(line["subject"], round(line["distance"], 3)) for line in results} == {("Person A", 0)}
    shutil.rmtree(run)
    assert run_command("enroll", f"--gallery={gallery}", "--remove=Ç").results[0]["people"] == 3
    assert run_command("enroll", run, f"--gallery={gallery}", "--remove=person b").code == 0


def test_enrollment_reads_each_directory_as_one_person(model, staff, people, tmp_path):
    exported = model[1]
    gallery = tmp_path / "staff.db"
    (staff / "Ç").rename(staff / "Val")
    (tmp_path / "others/Val").mkdir(parents=True)
    for file in people.glob("thermal/p0020_*"):
        shutil.copy(file, tmp_path / "others/Val")
    summary = thermojax.enroll(exported, staff, gallery, strangers=tmp_path / "others")
    assert (summary["people"], summary["fitted_on_people"], summary["errors"]) == (4, 1, [])
    assert "strangers Val" in summary["notes"]
    shutil.move(staff, tmp_path / "company/Sales")
    outcome = run_command("enroll", exported, tmp_path / "company", f"--gallery={gallery}")
    assert outcome.code == 2 and "subject_level=2" in outcome.log
