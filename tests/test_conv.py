import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from thermojax.layers import cpu_lowerings, gpu_lowerings, matrix_lowerings
from thermojax.layers.blocks import apply_max_pool
from thermojax.layers.blur import blur
from thermojax.layers.conv import Conv, convolve, convolve_transposed, convolve_upsampled
from thermojax.layers.norms import BatchNorm, apply_instance_norm
from thermojax.layers.platforms import lower_for

LAYOUT = ("NHWC", "HWIO", "NHWC")


@pytest.fixture(params=["cpu", "gpu"])
def platform(request):
    with lower_for(request.param):
        yield


def convolve_with_lax(x, kernel, strides, padding, groups=1):
    return lax.conv_general_dilated(
        x, kernel, strides, padding, dimension_numbers=LAYOUT, feature_group_count=groups
    )


def draw_arrays(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def assert_same_to_second_order(actual_function, expected_function, x, kernel):
    def compute_derivatives(function, x, kernel):
        def compute_loss(x, kernel):
            return jnp.sum(jnp.sin(0.1 * function(x, kernel)))

        def compute_gradient_penalty(x, kernel):
            return sum(jnp.sum(g**2) for g in jax.grad(compute_loss, (0, 1))(x, kernel))

        return function(x, kernel), *(
            jax.grad(f, (0, 1))(x, kernel) for f in (compute_loss, compute_gradient_penalty)
        )

    actual, expected = jax.jit(
        lambda *a: (
            compute_derivatives(actual_function, *a),
            compute_derivatives(expected_function, *a),
        )
    )(x, kernel)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, atol=1e-4 * np.abs(b).max())


def draw_case(seed, taps):
    random = np.random.default_rng(seed)
    strides = tuple(random.integers(1, 4, 2).tolist())
    kernel = [int(random.integers((taps[0] - 1) * s + 1, taps[1] * s + 1)) for s in strides]
    padding = tuple(tuple(random.integers(0, 4, 2).tolist()) for _ in "yx")
    size = [k + int(random.integers(0, 11)) for k in kernel]
    channels, features = random.integers(1, 6, 2).tolist()
    return *draw_arrays((2, *size, channels), (*kernel, channels, features)), strides, padding


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("lowering", "taps"),
    [
        (matrix_lowerings.convolve_by_patches, (1, 3)),
        (matrix_lowerings.convolve_by_winograd, (2, 4)),
        (convolve, (1, 2)),
        (cpu_lowerings.convolve_by_shifts, (1, 1)),
        (cpu_lowerings.convolve_column_blocks, (1, 3)),
        (gpu_lowerings.convolve, (1, 3)),
    ],
)
def test_lowerings_match_lax_on_random_shapes(lowering, taps, seed):
    x, kernel, *geometry = draw_case(seed, taps)
    assert_same_to_second_order(
        lambda x, k: lowering(x, k, *geometry),
        lambda x, k: convolve_with_lax(x, k, *geometry),
        x,
        kernel,
    )


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "pad", "groups"),
    [
        ((2, 49, 47, 32), (4, 4, 32, 33), 2, (1, 1), 1),
        ((1, 33, 35, 32), (3, 3, 32, 32), 1, (1, 1), 1),
        ((2, 9, 8, 50), (3, 3, 50, 4), 1, (1, 1), 1),
        ((2, 5, 5, 6), (5, 5, 6, 20), 1, (0, 0), 1),
        ((2, 9, 8, 12), (1, 1, 12, 3), 1, (0, 0), 1),
        ((2, 9, 8, 12), (4, 4, 12, 1), 1, (2, 1), 1),
        ((2, 9, 8, 12), (1, 1, 12, 3), 1, (2, 0), 1),
        ((2, 9, 8, 6), (3, 3, 3, 4), 2, (1, 1), 2),
    ],
)
def test_each_selected_lowering_matches_lax(shape, kernel, stride, pad, groups, platform):
    geometry = (stride, stride), (pad, pad), groups
    assert_same_to_second_order(
        lambda x, k: convolve(x, k, *geometry),
        lambda x, k: convolve_with_lax(x, k, *geometry),
        *draw_arrays(shape, kernel),
    )


@pytest.mark.parametrize(
    ("size", "channels", "k", "pad", "extra"), [(5, 3, 4, 1, 0), (23, 32, 4, 1, 0), (7, 2, 3, 1, 1)]
)
def test_transposed_matches_lax(size, channels, k, pad, extra, platform):
    edges = [(k - 1 - pad, k - 1 - pad + extra)] * 2
    assert_same_to_second_order(
        lambda x, w: convolve_transposed(x, w, (2, 2), ((pad, pad),) * 2, 1, (extra, extra)),
        lambda x, w: lax.conv_transpose(x, w, (2, 2), edges, None, LAYOUT, transpose_kernel=True),
        *draw_arrays((2, size, size + 1, channels), (k, k, channels + 1, channels)),
    )


@pytest.mark.parametrize(("k", "pad"), [(4, (2, 1)), (3, (1, 1))])
def test_upsampled_convolution_matches_explicit_upsampling(k, pad, platform):
    assert_same_to_second_order(
        lambda x, w: convolve_upsampled(x, w, 2, (pad, pad)),
        lambda x, w: convolve_with_lax(x.repeat(2, 1).repeat(2, 2), w, (1, 1), (pad, pad)),
        *draw_arrays((2, 5, 6, 4), (k, k, 4, 3)),
    )


def test_blur_matches_a_depthwise_convolution(platform):
    taps = np.tile(np.outer(*[(1, 3, 3, 1)] * 2)[..., None, None] / np.float32(64), 3).astype("f")
    assert_same_to_second_order(
        lambda x, scale: blur(x * scale, 2),
        lambda x, scale: convolve_with_lax(x * scale, taps, (1, 1), ((2, 2), (2, 2)), 3),
        *draw_arrays((2, 5, 6, 3), (3,)),
    )


@pytest.mark.parametrize("mean", [0, 100])
def test_instance_norm_matches_two_passes(mean):
    def normalize_in_two_passes(x):
        return jax.nn.standardize(x, (1, 2), epsilon=1e-5, algorithm="stable")

    assert_same_to_second_order(
        lambda x, weights: weights * apply_instance_norm(x + mean),
        lambda x, weights: weights * normalize_in_two_passes(x + mean),
        *draw_arrays((2, 9, 8, 3), (2, 9, 8, 3)),
    )


@pytest.mark.parametrize("train", [False, True])
def test_batch_norm_matches_flax(train):
    x, parameters, statistics = draw_arrays((4, 5, 6, 3), (2, 3), (2, 3))

    def apply_layer(layer, x, parameters, *flags):
        variables = {
            "params": dict(zip(("scale", "bias"), parameters, strict=True)),
            "batch_stats": dict(zip(("mean", "var"), np.abs(statistics), strict=True)),
        }
        y, updated = layer.apply(variables, x, *flags, mutable="batch_stats")
        return jnp.concatenate([y.ravel(), *jax.tree.leaves(updated)])

    assert_same_to_second_order(
        lambda x, parameters: apply_layer(BatchNorm(), x, parameters, train),
        lambda x, parameters: apply_layer(nn.BatchNorm(not train, momentum=0.9), x, parameters),
        *(x, parameters),
    )


@pytest.mark.parametrize("window_size", [2, 3])
def test_max_pool_matches_flax(window_size):
    assert_same_to_second_order(
        lambda x, scale: apply_max_pool(x * scale, window_size),
        lambda x, scale: nn.max_pool(x * scale, (window_size, window_size), (2, 2)),
        *draw_arrays((2, 9, 8, 3), (3,)),
    )


def test_convolve_supports_vmap_and_jvp():
    xs, kernel = draw_arrays((3, 2, 7, 7, 2), (3, 3, 2, 4))
    geometry = (2, 2), ((1, 1), (1, 1))
    actual, expected = (
        jax.jvp(jax.vmap(lambda x, f=f: f(x, kernel, *geometry)), (xs,), (xs[::-1],))
        for f in (convolve, convolve_with_lax)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_conv_has_flax_parameters_and_a_native_lowering():
    layer = Conv(5, 3, strides=2, padding=1)
    x = jnp.ones((1, 8, 8, 2))
    variables = layer.init(jax.random.key(0), x)
    assert jax.tree.map(jnp.shape, variables["params"]) == {"kernel": (3, 3, 2, 5), "bias": (5,)}
    assert "conv_general" not in str(jax.make_jaxpr(lambda: layer.apply(variables, x))())
    with lower_for("onnx"):
        assert "conv_general" in str(jax.make_jaxpr(lambda: layer.apply(variables, x))())
