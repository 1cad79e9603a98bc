"""Method and generator entry points, `loss.gan_mode`, and ONNX export of standard Flax layers."""

import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto
from onnx.helper import make_tensor_value_info

import thermojax
from thermojax.errors import UserError
from thermojax.imaging.thermal import Encoding
from thermojax.methods.common.generators import list_generator_names
from thermojax.methods.contract import LabelCounts
from thermojax.methods.favtgan import GAN_MODES, compute_adversarial_loss
from thermojax.methods.registry import build_method, get_method_builder, list_method_names
from thermojax.models.weights.store import Model
from thermojax.pipelines.exporting.extended_graph import ExtendedGraph
from thermojax.pipelines.runs.run_directory import RunDirectory
from thermojax.pipelines.settings import flatten_settings
from thermojax.storage import resolve_path

EXAMPLE = Path(__file__).parents[1] / "examples/plugin"
KEY = jax.random.key(0)
GENERATOR_SOURCE = """
import flax.linen as nn
import jax.numpy as jnp

class Generator(nn.Module):
    @nn.compact
    def __call__(self, visible, label, noise, *, train=False):
        x = nn.Dense(1)(visible)
        return {}

def build_generator(spec):
    return Generator()
"""


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """A function that installs a package with one entry point and the module `test_plugin`."""
    monkeypatch.syspath_prepend(EXAMPLE / "src")

    def install_package(group, entry_point, source="", package="first"):
        metadata_directory = tmp_path / package / f"{package}-1.dist-info"
        metadata_directory.mkdir(parents=True)
        (metadata_directory / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (metadata_directory / "entry_points.txt").write_text(f"[thermojax.{group}]\n{entry_point}")
        (tmp_path / package / "test_plugin.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path / package)

    yield install_package
    sys.modules.pop("test_plugin", None)


def load_favtgan_settings(*overrides):
    config = thermojax.load_config("favtgan", ["data.size=32", "model.width=2", *overrides])
    return flatten_settings(config)


def save_untrained_model(settings, directory):
    method = build_method(settings, LabelCounts())
    state = method.init_state(KEY, method.sampler.create_zero_batch(1))
    weights = jax.device_get(method.get_inference_weights(state))
    Model(settings, Encoding("display"), ["a", "b"], True, 0, weights, {}, [], [], 0, {}).save(
        directory
    )


def test_only_modules_that_define_build_are_methods():
    names = set(list_method_names())
    assert {"favtgan", "anunet", "detector"} <= names
    assert not names & {"contract", "registry", "supervised", "common"}


@pytest.mark.parametrize("name", ["contract", "common.trained", "test_plugin", "test_plugin:build"])
def test_a_method_name_is_not_imported_as_a_path(install_plugin, name):
    install_plugin("methods", "mine = test_plugin", "def build(settings, labels): pass")
    with pytest.raises(UserError, match="There is no method"):
        get_method_builder(name)
    assert "test_plugin" not in sys.modules


def test_a_plugin_method_is_listed_and_trains(install_plugin):
    install_plugin("methods", "regression = thermojax_example.method")
    assert "regression" in list_method_names()
    config = thermojax.load_config(str(EXAMPLE / "configs/regression.py"), ["model.width=2"])
    method = build_method(flatten_settings(config), LabelCounts())
    batch = jax.tree.map(lambda zeros: zeros + 0.5, method.sampler.create_zero_batch(1))
    step = jax.jit(method.step)
    state, first_terms = step(method.init_state(KEY, batch), {}, batch, KEY, None)
    _, second_terms = step(state, {}, batch, KEY, None)
    assert second_terms["huber"] < first_terms["huber"]


def test_duplicate_method_names_are_rejected(install_plugin):
    install_plugin("methods", "mine = test_plugin\nfavtgan = test_plugin")
    install_plugin("methods", "mine = test_plugin", package="second")
    with pytest.raises(UserError, match="by first and second"):
        get_method_builder("mine")
    with pytest.raises(UserError, match="by thermojax and first"):
        get_method_builder("favtgan")
    with pytest.raises(UserError, match="more than once"):
        list_method_names()
    assert callable(get_method_builder("detector"))


@pytest.mark.parametrize(
    ("target", "message"),
    [("test_plugin", "defines build"), ("test_plugin.absent", "Fix or reinstall first")],
)
def test_an_invalid_method_entry_point_is_rejected(install_plugin, target, message):
    install_plugin("methods", f"mine = {target}")
    with pytest.raises(UserError, match=message):
        get_method_builder("mine")


def test_a_plugin_generator_exports_with_its_sensor_input(install_plugin, tmp_path):
    install_plugin("generators", "dilated = thermojax_example.generator:build_generator")
    assert "dilated" in list_generator_names()
    settings = load_favtgan_settings("model.architecture=dilated", "loss.adversarial=False")
    save_untrained_model(settings, resolve_path(tmp_path / "model"))
    assert thermojax.export(tmp_path / "model", tmp_path / "model.onnx")["max_error"] < 0.01
    translator = thermojax.load_translator(tmp_path / "model.onnx")
    image = np.full((32, 32, 3), 128, np.uint8)
    assert np.abs(translator(image, "a").values - translator(image, "b").values).max() > 1


@pytest.mark.parametrize(
    ("name", "output", "message"),
    [
        ("mine", "x[:, ::2]", r"returns the shape \(1, 16, 32, 1\)"),
        ("mine", "nn.BatchNorm(not train)(x)", "batch_stats"),
        ("unet", "x", "by thermojax and first"),
    ],
)
def test_an_invalid_generator_is_rejected(install_plugin, name, output, message):
    source = GENERATOR_SOURCE.format(output)
    install_plugin("generators", f"{name} = test_plugin:build_generator", source)
    with pytest.raises(UserError, match=message):
        build_method(load_favtgan_settings(f"model.architecture={name}"), LabelCounts())


def test_export_names_an_unsupported_operation(install_plugin, tmp_path):
    source = GENERATOR_SOURCE.format("jnp.sort(x, 1)")
    install_plugin("generators", "mine = test_plugin:build_generator", source)
    settings = load_favtgan_settings("model.architecture=mine", "loss.adversarial=False")
    save_untrained_model(settings, resolve_path(tmp_path / "model"))
    with pytest.raises(UserError, match="no rule for sort"):
        thermojax.export(tmp_path / "model", tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()


class Layers(nn.Module):
    case: str

    @nn.compact
    def __call__(self, x):
        return LAYER_CASES[self.case](x)


LAYER_CASES = {
    "activations": lambda x: sum(
        activation(x)
        for activation in (nn.gelu, nn.elu, nn.softplus, nn.hard_swish, nn.hard_tanh, nn.softmax)
    ),
    "exact_gelu": lambda x: nn.gelu(x, approximate=False),
    "elementwise": lambda x: jnp.where((x > 0) & (x <= 1), jnp.sin(x), jnp.abs(x) ** 1.5) - x.min(),
    "normalization": lambda x: nn.InstanceNorm()(nn.LayerNorm()(nn.GroupNorm(2)(x))),
    "attention": lambda x: nn.MultiHeadDotProductAttention(2)(x.reshape(1, -1, 4)),
    "nearest": lambda x: jax.image.resize(x, (1, 12, 16, 4), "nearest"),
    "bilinear": lambda x: jax.image.resize(x, (1, 12, 16, 4), "bilinear"),
    "transposed": lambda x: nn.ConvTranspose(3, (3, 3), (2, 2))(x),
    "padding": lambda x: nn.Conv(2, (3, 3), padding="REFLECT")(jnp.pad(x, [(0, 0), (1, 2)] * 2)),
    "pooling": lambda x: nn.avg_pool(x, (2, 2), (2, 2)) + nn.max_pool(x, (2, 2), (2, 2)),
    "split": lambda x: jnp.tile(nn.glu(x), (1, 2, 1, 1))[:, ::-1],
}


@pytest.mark.parametrize("case", LAYER_CASES)
def test_standard_layers_export_with_the_same_output(case):
    x = np.random.default_rng(0).normal(size=(1, 6, 8, 4)).astype(np.float32)
    network = Layers(case)
    expected, variables = jax.jit(network.init_with_output)(KEY, x)
    graph = ExtendedGraph()
    (output,) = graph.call(
        lambda x: network.apply(variables, x), x=jax.ShapeDtypeStruct(x.shape, x.dtype)
    )
    signature = ([make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in ("x", output))
    session = onnxruntime.InferenceSession(graph.build_model(*signature, {}).SerializeToString())
    np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("gan_mode", "expected"),
    [
        ("lsgan", {"g": 4.285, "d_real": 4.285, "d_fake": 2.125}),
        ("vanilla", {"g": 1.22550, "d_real": 1.22550, "d_fake": 0.55050}),
        ("hinge", {"g": 0.75, "d_real": 1.75, "d_fake": 0.75}),
    ],
)
def test_adversarial_losses_equal_their_formulas(gan_mode, expected):
    patches = jnp.array([-2.0, 0.5])
    losses = {term: float(compute_adversarial_loss(patches, term, gan_mode)) for term in expected}
    assert losses == pytest.approx(expected, abs=1e-4)


def test_gan_mode_selects_the_loss_and_defaults_to_lsgan():
    settings = load_favtgan_settings("variant=pix2pix", "data.size=16")
    old_settings = {key: value for key, value in settings.items() if key != "loss.gan_mode"}
    method = build_method(old_settings, LabelCounts())
    assert method.gan_mode == settings["loss.gan_mode"] == "lsgan"
    batch = method.sampler.create_zero_batch(1)
    shapes = jax.eval_shape(method.init_state, KEY, batch)
    state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    d_losses = []
    for gan_mode in GAN_MODES:  # With zero weights, every patch score is 0.
        method = build_method(settings | {"loss.gan_mode": gan_mode}, LabelCounts())
        terms = jax.jit(method.losses)(state["g"], state["d"], batch, method.draw(batch, KEY))
        d_losses.append(float(terms["d_loss"]))
    assert d_losses == pytest.approx([0.9**2 / 2, np.log(2), 1])
    with pytest.raises(UserError, match="Did you mean hinge"):
        build_method(settings | {"loss.gan_mode": "hinges"}, LabelCounts())


def test_a_run_without_gan_mode_stays_finished_and_rejects_another_mode(tmp_path):
    settings = load_favtgan_settings()
    old_settings = {key: value for key, value in settings.items() if key != "loss.gan_mode"}
    old_run = RunDirectory.create(None, tmp_path, old_settings, {"data": "digest"})
    old_run.write_record(1, 2, finished=True)
    for name in ("metrics.json", "model", "report.html"):
        (old_run.path / name).touch()
    assert RunDirectory.create(None, tmp_path, settings, old_run.digests).is_finished()
    config = thermojax.load_config(old_run.path / "config.json", ["loss.gan_mode=hinge"])
    assert config.loss.gan_mode == "hinge"
    hinge_settings = settings | {"loss.gan_mode": "hinge"}
    assert RunDirectory.create(None, tmp_path, hinge_settings, old_run.digests).path != old_run.path
    with pytest.raises(UserError, match="'lsgan' there, 'hinge' now"):
        RunDirectory.create(old_run.path, tmp_path, hinge_settings, old_run.digests).read_record()
