import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from golden import make_perceptual
from scipy import linalg
from tiny import create_tiny_config, run_command

import thermojax
from thermojax import UserError
from thermojax.evaluation import perceptual
from thermojax.evaluation.distributions import compute_fid, compute_kid
from thermojax.models.weights.torch_files import read_state_dict
from thermojax.stats.intervals import compute_mean_interval, compute_statistic_interval
from thermojax.storage import resolve_path
from thermojax.training.writers import read_curves

RANDOM = np.random.default_rng(0)


class TestWithPretrainedWeights:
    pytestmark = pytest.mark.pretrained
    golden = np.load(Path(make_perceptual.__file__).with_name("perceptual.npz"))

    def test_features_agree_with_timm(self):
        images = np.repeat(make_perceptual.images()[0, :2], 3, -1)
        actual = perceptual.extract_pooled_features(perceptual.load_networks()[0], images)[0]
        np.testing.assert_allclose(actual, self.golden["features"], atol=1e-3)

    def test_metrics_agree_with_other_implementations(self, tmp_path):
        torch = pytest.importorskip("torch")
        weights = enumerate(make_perceptual.channel_weights())
        torch.save(
            {f"lin{n}.model.1.weight": torch.tensor(w) for n, w in weights}, tmp_path / "vgg.pth"
        )
        pairs = list(zip(*make_perceptual.images(), strict=True))
        actual = dict(perceptual.Perceptual()(pairs))
        assert "lpips" not in actual
        actual |= dict(perceptual.Perceptual(tmp_path / "vgg.pth")(pairs))
        for name in ("fid", "kid", "lpips", "vgg_distance"):
            assert actual[name] == pytest.approx(self.golden[name], abs=1e-3), name
            assert actual[f"{name}_low"] < actual[name] < actual[f"{name}_high"]

    def test_best_trains_on_its_vgg_loss(self, faces, tmp_path):
        config = create_tiny_config(
            faces, "favtgan:best", loss__l1_weight=0, loss__structure_weight=0
        )
        config.train.update(steps=80, validate_every=200)
        thermojax.train(config, tmp_path)
        first, *_, last = read_curves(resolve_path(tmp_path))["train/g_vgg"].values()
        assert last < 0.9 * first

    def test_eval_names_its_weights_and_counts(self, run):
        (result,) = run_command("eval", run, "--perceptual").results
        assert result["test/fid_weights"] == "timm/inception_v3.tv_in1k"
        assert (
            result["test/kid_images"] == result["test/images"] and result["test/vgg_distance"] > 0
        )


def test_fid_matches_the_closed_form_with_many_samples():
    x, y = (
        RANDOM.normal(size=(300, 8)),
        RANDOM.normal(0.3, 1, (200, 8)) @ RANDOM.normal(size=(8, 8)),
    )
    a = np.cov(x.T)
    b = np.cov(y.T)
    expected = np.square(x.mean(0) - y.mean(0)).sum() + np.trace(
        a + b - 2 * linalg.sqrtm(a @ b).real
    )
    assert compute_fid(x, y) == pytest.approx(expected)


def test_kid_is_unbiased():
    assert abs(np.mean([compute_kid(*RANDOM.normal(size=(2, 10, 16))) for _ in range(2000)])) < 0.02


def test_intervals_have_the_width_of_the_standard_error():
    values = RANDOM.normal(5, 2, 400)
    for _, low, high in (
        compute_mean_interval(values),
        compute_statistic_interval(np.mean, values),
    ):
        assert high - low == pytest.approx(2 * 1.96 * 2 / 20, rel=0.15)


def test_missing_weights_directory_names_the_file(run, tmp_path, monkeypatch):
    monkeypatch.setenv("THERMOJAX_WEIGHTS", str(tmp_path))
    perceptual.load_networks.cache_clear()
    assert (
        "inception_v3.tv_in1k/model.safetensors is missing"
        in run_command("eval", run, "--perceptual").log
    )


@pytest.mark.parametrize("zipped", [True, False])
def test_pytorch_files_are_read_without_pytorch(tmp_path, zipped):
    torch = pytest.importorskip("torch")
    tensors = {"view": torch.rand(4, 6)[1:, ::2].T, "count": torch.tensor(3)}
    torch.save(tensors, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    np.testing.assert_equal(
        read_state_dict(tmp_path / "a.pth"), {k: v.numpy() for k, v in tensors.items()}
    )


def test_pickle_runs_no_code(tmp_path):
    class MakesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "a.pth").write_bytes(pickle.dumps(MakesDirectory()))
    with pytest.raises(UserError, match="it would run"):
        read_state_dict(tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()
