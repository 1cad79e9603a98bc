import flax.linen as nn
import jax
import numpy as np
import onnxruntime
import pytest
from golden import make_perceptual
from onnx import TensorProto, helper

import thermojax
from thermojax.methods import supervised
from thermojax.methods.contract import LabelCounts
from thermojax.methods.registry import build_method
from thermojax.models.anunet import AnuNet
from thermojax.models.backbones.inception import InceptionV3, reduce
from thermojax.models.backbones.inception_resnet import InceptionResNetV2
from thermojax.models.backbones.vgg import Vgg16
from thermojax.models.landmarks import LandmarkNet
from thermojax.models.weights.onnx_graph import Graph
from thermojax.models.yolo import Yolo
from thermojax.pipelines.settings import flatten_settings


def trace_variable_shapes(network, size, channels, *train):
    images = np.zeros((1, size, size, channels), np.float32)
    return jax.eval_shape(lambda: network.init(jax.random.key(0), images, *train))


@pytest.mark.parametrize(
    ("network", "size", "channels", "count"),
    [
        (AnuNet(32, 4, 1), 16, 1, 9_198_100),
        (Yolo(32, deep=True), 32, 3, 61_523_734 - 3 * (1024 + 512 + 256 + 3)),  # No class outputs.
        (InceptionV3(), 75, 3, 21_785_568),
        (InceptionResNetV2(), 75, 3, 54_306_464),
        (Vgg16(), 16, 3, 14_714_688),
    ],
    ids=lambda value: type(value).__name__,
)
def test_published_parameter_counts(network, size, channels, count):
    train = () if isinstance(network, Vgg16) else (False,)
    variables = trace_variable_shapes(network, size, channels, *train)
    assert sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) == count


def test_landmarks_are_differentiable_in_the_image():
    network = LandmarkNet(5, 2)
    image = np.random.default_rng(0).normal(size=(1, 16, 16, 1))
    variables = jax.tree.map(
        lambda x: np.random.default_rng(0).uniform(0.01, 0.2, x.shape),
        trace_variable_shapes(network, 16, 1, False),
    )
    gradient = jax.jit(jax.grad(lambda x: network.apply(variables, x, False)[0].sum()))(image)
    assert np.isfinite(gradient).all() and np.abs(gradient).max() > 0


@pytest.mark.parametrize("preset", ["detector:paper", "landmarks", "classifier", "anunet:best"])
def test_presets_trace_a_step_in_bfloat16(preset, monkeypatch):
    monkeypatch.setattr(supervised, "get_training_dtype", lambda: jax.numpy.bfloat16)
    method = build_method(flatten_settings(thermojax.load_config(preset)), LabelCounts())
    batch = method.sampler.create_zero_batch(2)
    key = jax.random.key(0)
    state = jax.eval_shape(method.init_state, key, batch)
    new_state, terms = jax.eval_shape(method.step, state, {}, batch, key)
    assert jax.tree.map(lambda a, b: a.dtype == b.dtype, new_state, state) == jax.tree.map(
        lambda _: True, state
    )
    assert {term.dtype.name for term in terms.values()} == {"float32"}


@pytest.mark.pretrained
def test_classifier_starts_from_timm_weights_with_a_new_head():
    config = thermojax.load_config("classifier", ["model.pretrained=True", "data.size=16"])
    method = build_method(flatten_settings(config), LabelCounts(classes=3))
    pretrained_weights = method.load_pretrained_weights()
    state = jax.jit(method.init_state)(
        jax.random.key(0), method.sampler.create_zero_batch(1), pretrained_weights
    )
    params = method.get_inference_weights(state)["params"]
    assert jax.tree.all(
        jax.tree.map(np.array_equal, params["trunk"], pretrained_weights["params"]["trunk"])
    )
    assert params["head0"]["kernel"].shape == (512, 3)


def test_pooling_and_gates_export():
    network = AnuNet(2, 1, 1)
    x = make_perceptual.images()[0, :1, :17, :17]
    variables = jax.tree.map(
        lambda x: np.random.default_rng(0).uniform(0.1, 1, x.shape).astype("f"),
        trace_variable_shapes(network, 8, 1, False),
    )

    def apply_network(x):
        x = nn.avg_pool(reduce(x), (3, 3), padding="SAME", count_include_pad=False)
        return network.apply(variables, x, False)[0]

    graph = Graph()
    graph.add(
        "Identity", *graph.call(apply_network, x=jax.ShapeDtypeStruct(x.shape, "f")), output="y"
    )
    value_infos = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy")
    session = onnxruntime.InferenceSession(graph.build_model(*value_infos, {}).SerializeToString())
    np.testing.assert_allclose(session.run(None, {"x": x})[0], jax.jit(apply_network)(x), rtol=1e-4)
