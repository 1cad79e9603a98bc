"""The generators' components, and short runs of GANs N' Roses, StyleGAN2 and the restorer."""

import jax
import numpy as np
import pytest
from tiny import run_command

import thermojax
from thermojax.imaging.formats.thermal_files import is_generated
from thermojax.layers.augmentation import augment
from thermojax.layers.blur import blur
from thermojax.layers.platforms import lower_for
from thermojax.methods import csgan
from thermojax.models.generators.dfdnet import update_k_means
from thermojax.storage import resolve_path
from thermojax.training.writers import read_curves


def train_config(name, directory, source, *changes):
    return thermojax.train(
        thermojax.load_config(name, [f"data.source={source}", *changes]), directory
    )


@pytest.mark.parametrize("padding", [1, 2])
def test_blur_derivatives_match_the_native_convolution(padding):
    x = np.random.default_rng(0).normal(size=(2, 7, 6, 3)).astype("f")

    def compute_derivatives():
        first = jax.grad(lambda x: (blur(x, padding) ** 3).sum())
        return jax.jit(
            lambda x: (blur(x, padding), first(x), jax.grad(lambda x: (first(x) ** 2).sum())(x))
        )(x)

    actual = compute_derivatives()
    with lower_for("onnx"):
        for a, b in zip(actual, compute_derivatives(), strict=True):
            np.testing.assert_allclose(a, b, atol=1e-5)


def test_augmentation_follows_its_probability():
    x = np.random.default_rng(0).normal(size=(8, 16, 16, 3)).astype("f")
    key = jax.random.key(0)
    never, always = (jax.jit(augment)(x, probability, key) for probability in (0.0, 1.0))
    np.testing.assert_allclose(never, x, atol=1e-5)
    assert (np.abs(always - x).mean((1, 2, 3)) > 0.1).all() and (always == 0).any((1, 2, 3)).all()


def test_feature_loss_is_gated_and_counts_only_detected_faces():
    real = {"landmarks": np.zeros((4, 2, 2), "f")}
    displaced = np.arange(1, 5, dtype="f")[:, None, None] * np.full((2, 2), (3, 4), "f")

    def compute_loss(landmarks, confidences):
        fake = {"landmarks": landmarks, "confidence": np.array(confidences, "f")[:, None]}
        return csgan.feature_loss(fake, real, np.eye(2))[0]

    assert (
        compute_loss(displaced, [1, 1, 1, 0]) == pytest.approx(10)
        and compute_loss(displaced, [1, 1, 0, 0]) == 0
    )
    assert (jax.grad(compute_loss)(displaced, [1, 1, 1, 0]) > 0).all((1, 2)).tolist() == [
        1,
        1,
        1,
        0,
    ]
    assert np.isfinite(jax.grad(compute_loss)(0 * displaced, [0, 0, 0, 0])).all()


def test_replay_pool_fills_and_then_returns_old_fakes_half_the_time():
    pool = np.zeros((6, 1, 1, 1), "f")
    replayed_fractions = []
    replay = jax.jit(csgan.update_replay_pool)
    for step in range(100):
        fakes = np.arange(4 * step + 1, 4 * step + 5, dtype="f").reshape(4, 1, 1, 1)
        pool, replayed = replay(pool, fakes, step, jax.random.key(step))
        assert replayed.min() > 0 and len(np.unique(replayed)) == 4
        replayed_fractions.append(np.mean(replayed < fakes))
    assert replayed_fractions[0] == 0 and 0.4 < np.mean(replayed_fractions) < 0.6


def test_k_means_finds_the_clusters():
    random = np.random.default_rng(0)
    centers = 5 * np.eye(3, dtype="f")
    state = (np.zeros((3, 3), "f"), np.zeros(3, "f"))
    step = jax.jit(update_k_means)
    for iteration in range(60):
        state = step(
            *state,
            centers[[2 * iteration % 3, (2 * iteration + 1) % 3]] + random.normal(0, 0.3, (2, 3)),
        )
    np.testing.assert_allclose(state[0], centers, atol=0.2)


def test_gnr_learns_without_pairs_and_accepts_a_style(people, tmp_path):
    for view, files in (("visible", "p000*"), ("thermal", "p001*")):
        lines = [view, *map(str, sorted(people.glob(f"{view}/{files}"))), ""]
        (tmp_path / f"{view}.csv").write_text("\n".join(lines))
    sources = f"{tmp_path}/visible.csv,{tmp_path}/thermal.csv"
    run = tmp_path / "run"
    small = "data.size=16", "model.width=4", "model.levels=1", "train.steps=600", "loss.r1_weight=0"
    metrics = train_config("gnr", run, sources, *small)
    # An untrained network scores 0.94 of the baseline, and this run about 0.72.
    assert metrics["test/patch_distance"] < 0.8 * metrics["test/baseline/grey/patch_distance"]
    image = thermojax.read_picture(min(people.glob("visible/*")))
    references = sorted(people.glob("thermal/*"))
    styles = {"seed": 0}, {"seed": 1}, {"style": references[0]}, {"style": references[9]}
    outputs = [thermojax.load_translator(run, **style)(image) for style in styles]
    assert len({output.values.tobytes() for output in outputs}) == 4 and outputs[0].generated
    exported = thermojax.load_translator(thermojax.export(run, tmp_path / "a.onnx", seed=1)["file"])
    np.testing.assert_allclose(exported(image).values, outputs[1].values, atol=0.01)


def test_stylegan2_learns_generates_and_projects(stylegan2, tmp_path):
    run, metrics = stylegan2
    assert metrics["test/patch_distance"] < metrics["test/baseline/mean/patch_distance"]
    assert read_curves(resolve_path(run))["train/r1"] and metrics["test/variety"] > 0.3
    first, second = run_command(
        "generate", run, "--count=2", "--seed=5", f"--out={tmp_path}/drawn"
    ).results
    assert second["seed"] == 6 and is_generated(resolve_path(first["output"]))
    (projection,) = run_command(
        "project", run, first["output"], f"--out={tmp_path}/found", "--steps=100"
    ).results
    assert projection["psnr"] > 28 and np.load(projection["codes"]).shape == (6, 16)
    (tmp_path / "seed000000.png").write_text("mine")
    assert "stays" in run_command("generate", run, "--count=1", f"--out={tmp_path}").log


def test_restorer_beats_the_degraded_face(people, tmp_path):
    small = "data.size=32", "model.width=8", "model.levels=1", "model.atoms=4", "train.steps=700"
    metrics = train_config(
        "restorer",
        tmp_path / "run",
        people,
        *small,
        "loss.feature_weight=0.1",
        "train.learning_rate=0.004",
    )
    assert metrics["test/psnr"] > metrics["test/baseline/degraded/psnr"] + 0.5
    photo = min(people.glob("visible/*"))
    (result,) = run_command("restore", tmp_path / "run", photo, f"--out={tmp_path}/out").results
    assert thermojax.read_picture(result["output"]).shape == (32, 32, 3)
    assert (
        "would be replaced"
        in run_command("restore", tmp_path / "run", photo, f"--out={photo.parent}").log
    )
