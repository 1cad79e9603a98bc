"""Published parameter counts, and the import of checkpoints that PyTorch has written."""

import argparse
import os

import jax
import numpy as np
import pytest
from tiny import run_command

import thermojax
from thermojax.methods.common.trained import build_method_from_model
from thermojax.methods.contract import LabelCounts
from thermojax.methods.registry import build_method
from thermojax.models.backbones.arcface import IrSe
from thermojax.models.backbones.inception_resnet import InceptionResNetV1
from thermojax.models.generators import cyclegan, gnr, stylegan2
from thermojax.models.weights.store import load_model
from thermojax.pipelines.settings import flatten_settings

RGB = (1, 256, 256, 3)


def count_parameters(network, *shapes, **options):
    inputs = (jax.ShapeDtypeStruct(shape, "f") for shape in shapes)
    variables = jax.eval_shape(lambda *x: network.init(jax.random.key(0), *x, **options), *inputs)
    return sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))


def test_published_parameter_counts():
    def create_style_generator(size):
        return stylegan2.Generator(stylegan2.list_widths(size, 512, 32_768))

    assert count_parameters(InceptionResNetV1(), RGB) == 23_482_624
    assert (
        count_parameters(IrSe(64, (3, 4, 14, 3), 1, 512, 0), (1, 112, 112, 3), train=False)
        == 43_797_696
    )
    assert [count_parameters(cyclegan.Generator(block=b), RGB) for b in ("basic", "dual")] == [
        11_378_179,
        4_006_531,
    ]
    assert count_parameters(cyclegan.PatchDiscriminator(), RGB) == 2_764_737
    assert [count_parameters(create_style_generator(size), (1, 512)) for size in (256, 1024)] == [
        30_034_338,
        30_370_060,
    ]
    assert count_parameters(gnr.Encoder(), RGB) == 19_019_336
    assert count_parameters(gnr.Decoder(), (1, 32, 32, 512), (1, 8)) == 31_450_132 - 19_019_336
    assert count_parameters(gnr.ImageDiscriminator(), RGB) == 18_365_315
    assert count_parameters(gnr.StyleDiscriminator(), (1, 8)) == 265_985


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


def import_checkpoint(tmp_path, config, *changes):
    flags = (f"--config.{change}" for change in changes)
    outcome = run_command(
        "import", tmp_path / "a.pt", f"--config={config}", *flags, f"--out={tmp_path}/model"
    )
    assert outcome.code == 0, outcome.log
    model = load_model(tmp_path / "model")
    return lambda **batch: jax.jit(build_method_from_model(model).predict_batch)(
        model.weights, batch, jax.random.key(0)
    )


@pytest.mark.parametrize(
    ("config", "changes"),
    [
        ("facenet:paper", ["model.width=4", "model.blocks=1,2,1", "data.size=80"]),
        ("facenet:arcface", ["model.width=8", "model.blocks=1,2", "data.size=16"]),
    ],
)
def test_imported_embedding_network_matches_pytorch(torch, tmp_path, config, changes):
    from torch_recognition import create_backbone

    settings = flatten_settings(thermojax.load_config(config, changes))
    torch_network = create_backbone(settings)
    size = settings["data.size"]
    for _ in range(30):  # Populates the batch norm statistics.
        torch_network(torch.randn(4, 3, size, size))
    torch.save(
        torch_network.eval().state_dict() | {"logits.weight": torch.zeros(9, 512)},
        tmp_path / "a.pt",
    )
    images = torch.randn(2, 3, size, size)
    actual = import_checkpoint(tmp_path, config, *changes)(crop=images.permute(0, 2, 3, 1).numpy())
    expected = torch.nn.functional.normalize(torch_network(images)).detach()
    np.testing.assert_allclose(actual["embedding"], expected, atol=1e-4)
    assert np.abs(np.diff(actual["embedding"], axis=0)).max() > 0.01


def test_imported_stylegan2_matches_pytorch(torch, tmp_path):
    from torch_styles import StyleGan2

    torch_network = StyleGan2((16, 16, 8), 8)
    z = torch.randn(2, 16)
    for name, parameter in torch_network.named_parameters():
        perturbation = torch.randn_like(parameter)
        if "bias" in name or "noise" in name:
            parameter.data += perturbation
    other_entries = {"latent_avg": torch.zeros(16), "args": argparse.Namespace(size=16)}
    torch.save({"g_ema": torch_network.state_dict(), **other_entries}, tmp_path / "a.pt")
    changes = "data.size=16", "model.width=16", "model.budget=128"
    actual = import_checkpoint(tmp_path, "stylegan2:paper", *changes)(z=z.numpy())["image"]
    np.testing.assert_allclose(actual, torch_network(z).permute(0, 2, 3, 1).detach(), atol=2e-4)
    wider = run_command("import", tmp_path / "a.pt", "--config=stylegan2", f"--out={tmp_path}/b")
    assert "is not of this network" in wider.log


def test_checkpoint_that_would_run_code_is_rejected(torch, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"g_ema": Payload()}, tmp_path / "a.pt")
    outcome = run_command("import", tmp_path / "a.pt", "--config=stylegan2", f"--out={tmp_path}/b")
    assert "would run" in outcome.log and [path.name for path in tmp_path.iterdir()] == ["a.pt"]


def test_mtcnn_stages_match_pytorch(torch, tmp_path):
    from thermojax.models.mtcnn import STAGES
    from thermojax.runtime.cascade import run_cascade

    nn = torch.nn
    torch_networks = {}
    for kind, (_, layers, dense) in STAGES.items():
        parts = {}
        channels = 3
        last = len(layers) + 1
        for n, (features, kernel, pooling) in enumerate(layers, 1):
            parts |= {
                f"conv{n}": nn.Conv2d(channels, channels := features, kernel),
                f"prelu{n}": nn.PReLU(features),
            }
            parts |= {f"pool{n}": nn.MaxPool2d(pooling, 2, ceil_mode=True)} if pooling else {}
        if dense:
            parts |= {
                f"dense{last}": nn.Linear(9 * channels, dense),
                f"prelu{last}": nn.PReLU(dense),
            }
        for n, size in enumerate((2, 4, 10)[: 2 + (kind == "onet")], 1):
            parts |= (
                {f"dense{last + 1}_{n}": nn.Linear(dense, size)}
                if dense
                else {f"conv{last}_{n}": nn.Conv2d(channels, size, 1)}
            )
        torch_networks[kind] = nn.ModuleDict(parts)
        torch.save(torch_networks[kind].state_dict(), tmp_path / f"{kind}.pt")
    stages = thermojax.load_face_model(tmp_path, "detect").stages

    for kind, torch_network in torch_networks.items():
        x = images = torch.randn(1, 3, *((21, 18) if kind == "pnet" else [STAGES[kind][0]] * 2))
        for name, layer in torch_network.items():
            x = (
                layer(x.transpose(1, 3).flatten(1) if name[:-1] == "dense" else x)
                if "_" not in name
                else x
            )
        offsets = next(layer for name, layer in torch_network.items() if name.endswith("_2"))(
            x
        ).detach()
        batch = {"image": images.permute(0, 2, 3, 1).numpy()}
        if kind == "pnet":
            batch = {
                "image": np.pad(batch["image"], [(0, 0), (0, 43), (0, 46), (0, 0)]),
                "filled": np.array([[21, 18]]),
            }
            np.testing.assert_allclose(
                stages[kind](batch)["offsets"][:, :6, :4], offsets.permute(0, 2, 3, 1), atol=1e-5
            )
        else:
            np.testing.assert_allclose(stages[kind](batch)["offsets"], offsets, atol=1e-5)
    assert [len(x) for x in run_cascade(stages, np.zeros((30, 40, 3), np.uint8))] == [0, 0, 0]


@pytest.mark.parametrize("name", ["facenet", "stylegan2", "restorer"])
def test_paper_preset_traces_a_step(name):
    changes = {
        "facenet": ["model.blocks=1,1,1"],
        "stylegan2": ["data.size=16"],
        "restorer": ["model.levels=2"],
    }
    method = build_method(
        flatten_settings(thermojax.load_config(f"{name}:paper", changes[name])), LabelCounts()
    )
    batch = method.sampler.create_zero_batch(2)
    key = jax.random.key(0)
    state = jax.eval_shape(method.init_state, key, batch)
    new_state, _ = jax.eval_shape(
        lambda s: method.step(s, {}, batch, key, method.get_phase(0)), state
    )
    assert jax.tree.map(lambda x: (x.shape, x.dtype), new_state) == jax.tree.map(
        lambda x: (x.shape, x.dtype), state
    )
