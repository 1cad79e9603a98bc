"""The StableHLO that a GPU would compile, inspected on a CPU."""

import re

import jax
import numpy as np
import pytest

import thermojax
from thermojax.layers.conv import convolve_upsampled
from thermojax.layers.platforms import lower_for
from thermojax.methods.contract import LabelCounts
from thermojax.methods.registry import build_method
from thermojax.pipelines.settings import flatten_settings
from thermojax.training import sharding

# Gradients put the batch on a channel axis, and the path-length regularizer halves it.
BATCH_SIZE = 16
CONVOLUTION = re.compile(
    r"stablehlo\.convolution.*dim_numbers = \[(.*?)\]x\[(.*?)\]->.*window = \{(.*?)\}"
    r".*: \(tensor<(.*?)>, tensor<(.*?)>\)"
)


def list_convolutions(function, *arguments):
    """Returns whether each convolution is dilated, and its numbers of channels."""
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    matches = CONVOLUTION.findall(text)
    assert len(matches) == text.count("stablehlo.convolution") > 0
    convolutions = []
    for input_layout, kernel_layout, window, input_type, kernel_type in matches:
        axes = zip(
            f"{input_layout}, {kernel_layout}".split(", "),
            input_type.split("x")[:-1] + kernel_type.split("x")[:-1],
            strict=True,
        )
        channels = {int(size) for axis, size in axes if not axis.isdigit()}
        dilations = re.findall(r"\d+", "".join(re.findall(r"dilate = \[.*?\]", window)))
        convolutions.append((any(dilation != "1" for dilation in dilations), channels))
    return convolutions


def create_method(config):
    name, *overrides = config.split(",")
    method = build_method(flatten_settings(thermojax.load_config(name, overrides)), LabelCounts())
    batch = method.sampler.create_zero_batch(BATCH_SIZE)
    key = jax.random.key(0)
    return method, jax.eval_shape(method.init_state, key, batch), batch, key


def assert_tensor_core_channels(method, state, frozen, batch, key):
    def run_step(state, frozen, batch):
        return method.step(state, frozen, batch, key, method.get_phase(0))  # With the regularizers.

    with lower_for("gpu"):
        convolutions = list_convolutions(run_step, state, frozen, batch)
    assert [channels for _, channels in convolutions if any(n % 8 for n in channels)] == []


@pytest.mark.parametrize(
    "config",
    [
        *("favtgan:paper", "favtgan,variant=gaussian", "favtgan:best,loss.vgg_weight=0"),
        *("detector", "landmarks", "classifier", "anunet", "facenet", "facenet:best", "restorer"),
        *("clip", "gnr,data.size=16,model.levels=1", "stylegan2,data.size=16,loss.path_weight=2"),
    ],
)
def test_every_convolution_has_a_multiple_of_eight_channels(config):
    method, state, batch, key = create_method(config)
    assert_tensor_core_channels(method, state, {}, batch, key)


@pytest.mark.parametrize("name", ["csgan", "styleclip"])
def test_frozen_networks_have_a_multiple_of_eight_channels(name, tmp_path, people):
    from step_contenders import load_settings, write_untrained_models

    settings = load_settings(name, tmp_path)
    write_untrained_models(settings, str(people))
    method = build_method(settings, LabelCounts())
    batch = method.sampler.create_zero_batch(BATCH_SIZE)
    key = jax.random.key(0)
    state = jax.eval_shape(method.init_state, key, batch, method.load_pretrained_weights())
    assert_tensor_core_channels(method, state, method.load_frozen_weights(), batch, key)


def test_gpu_lowering_avoids_dilated_convolutions():
    def compute_loss(x, kernel):
        return convolve_upsampled(x, kernel, 2, ((2, 1), (2, 1))).sum()

    operands = np.zeros((BATCH_SIZE, 4, 4, 16), np.float32), np.zeros((4, 4, 16, 3), np.float32)
    with lower_for("onnx"):
        assert list_convolutions(jax.grad(compute_loss, 1), *operands) == [(True, {3, 16})]
    with lower_for("gpu"):
        assert list_convolutions(jax.grad(compute_loss, 1), *operands) == [(False, {16})]


@pytest.mark.parametrize("config", ["favtgan:best", "landmarks", "clip"])
def test_predictions_use_no_reduced_precision(config):
    method, state, batch, _ = create_method(config)
    predict = sharding._predict(sharding.create_single_mesh())
    with lower_for("gpu"):
        traced = predict.trace(method, method.get_inference_weights(state), batch, np.uint32(0))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.(?:convolution|dot_general).*", text)
    assert products and all("HIGHEST" in product for product in products)
