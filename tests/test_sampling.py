"""Training examples are the same whether the host or the device renders them."""

import cv2
import jax
import numpy as np
import pytest

import thermojax
from thermojax.data.dataset import Dataset
from thermojax.data.sampling.plans import Cutouts, ImageSource, Plan
from thermojax.data.sampling.quantization import quantize_image
from thermojax.data.sampling.rendering import Renderer, render_examples
from thermojax.data.sampling.retouching import apply_gaussian_blur
from thermojax.imaging import geometry
from thermojax.methods.common.trained import build_method_from_model
from thermojax.models.weights.store import Model
from thermojax.pipelines.runs.evaluate import load_examples
from thermojax.pipelines.settings import flatten_settings

GIGABYTE = 1 << 30


def create_sampler(faces, config):
    name, *overrides = config.split(",")
    settings = flatten_settings(thermojax.load_config(name, overrides))
    data = Dataset.open(str(faces))
    model = Model(
        settings, data.compute_encoding(), data.sensors, True, 0, {}, {}, [], data.classes, 68, {}
    )
    method = build_method_from_model(model)
    references = data.select_split("train")
    examples = load_examples(model, method, references, training=True)
    return method.sampler, method.sampler.draw(examples, [1] * len(references), 0)


@pytest.mark.parametrize(
    "config",
    [
        *("favtgan,data.size=32,data.crop_margin=8", "detector:crowd,data.size=64", "landmarks"),
        *(
            "facenet:best,data.view=both",
            "anunet,data.size=64",
            "clip",
            "csgan",
            "gnr",
            "stylegan2",
        ),
    ],
)
def test_device_renders_the_same_examples_as_the_host(faces, config):
    sampler, plan = create_sampler(faces, config)
    positions = range(250, 262)  # They span two blocks.
    on_host, on_device = (render_examples(plan, positions, limit) for limit in (0, GIGABYTE))
    assert on_host.keys() == sampler.create_zero_batch(12).keys()
    for name, zeros in sampler.create_zero_batch(12).items():
        assert (on_host[name].shape, on_host[name].dtype) == (zeros.shape, zeros.dtype), name
        np.testing.assert_allclose(on_device[name], on_host[name], atol=2e-3, err_msg=name)


@pytest.mark.parametrize("config", ["favtgan", "detector", "facenet:best", "restorer"])
def test_example_depends_only_on_its_position_and_is_transferred_as_uint16(faces, config):
    _, draw = create_sampler(faces, config)
    full_batch = Renderer(draw).read(range(250, 262))
    partial_batch = Renderer(draw).read([251, 260])
    jax.tree.map(
        lambda a, b: np.testing.assert_array_equal(a[[1, 10]], b), full_batch, partial_batch
    )
    large_dtypes = {leaf.dtype.name for leaf in jax.tree.leaves(full_batch) if leaf[0].size > 1000}
    assert large_dtypes == {"uint16"}


def test_images_stay_on_the_host_if_they_exceed_the_limit(faces):
    _, plan = create_sampler(faces, "csgan")
    atlases = Renderer(plan, GIGABYTE).take_atlases()
    byte_count = sum(atlas.sums.nbytes for atlas in atlases)
    assert len(Renderer(plan, byte_count).take_atlases()) == 2
    assert not Renderer(plan, byte_count - 1).take_atlases()
    resident_row = jax.tree.leaves(Renderer(plan, GIGABYTE).read([0]))
    assert sum(leaf.nbytes for leaf in resident_row) < 500


def test_device_warps_match_opencv_from_one_pixel_to_sums_that_wrap_around():
    random = np.random.default_rng(0)
    shapes = [(1, 1), (1, 9), (40, 31), (700, 900)]
    images = [random.uniform(0.8, 1, (*shape, 1)).astype(np.float32) for shape in shapes]
    images[-1][0, 0] = -1  # Its other levels are then near 65,535.
    indices = np.repeat(range(4), 16)
    matrices = np.array([
        geometry.create_translation(*random.uniform(-4, 12, 2))
        @ geometry.create_centered_similarity((0, 0), scale, random.uniform(-180, 180))
        for scale in np.tile(np.geomspace(0.01, 5, 16), 4)
    ])  # fmt: skip
    sizes = np.array(shapes)[indices, ::-1]
    cutouts = Cutouts(ImageSource(images.__getitem__, 4), 16, indices, matrices, sizes)
    plan = Plan(lambda positions, random: {"image": cutouts}, 0, block_size=64)
    expected = [
        geometry.warp_image(images[index], matrix, (16, 16))
        for index, matrix in zip(indices, matrices, strict=True)
    ]
    actual = render_examples(plan, range(64), GIGABYTE)["image"][..., 0]
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("bad_value", [np.nan, np.inf])
def test_quantization_is_within_half_a_level_and_keeps_non_finite_values(bad_value):
    image = np.random.default_rng(0).uniform(-3, 5, (9, 7, 3)).astype(np.float32)
    assert np.abs(quantize_image(image).decode() - image).max() < 0.52 * 8 / 65535
    assert (quantize_image(0 * image + 2).decode() == 2).all()
    image[0, 0, 0] = bad_value
    with np.errstate(invalid="ignore"):
        assert not np.isfinite(quantize_image(image).decode()).all()


@pytest.mark.parametrize("sigma_px", [0, 0.4, 1])
def test_blur_matches_opencv(sigma_px):
    image = np.random.default_rng(0).random((14, 14, 3), np.float32)
    expected = cv2.GaussianBlur(image, (0, 0), sigma_px) if sigma_px else image
    blurred, flat = (apply_gaussian_blur(x, np.array(sigma_px)) for x in (image, 0 * image + 1))
    np.testing.assert_allclose(blurred[4:-4, 4:-4], expected[4:-4, 4:-4], atol=3e-4)
    np.testing.assert_allclose(flat, 1, atol=1e-6)  # The border does not darken.
