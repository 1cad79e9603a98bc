import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from thermojax.evaluation import fidelity


def draw_image_pair(seed, shape, peak):
    random = np.random.default_rng(seed)
    ground_truth = ndimage.gaussian_filter(random.uniform(0, peak, shape), 1)
    return ground_truth, ground_truth + random.normal(0.02 * peak, 0.05 * peak, shape)


@given(st.integers(0, 999), st.integers(11, 70), st.integers(11, 70), st.sampled_from([2, 20, 255]))
def test_psnr_and_ssim_agree_with_scikit_image(seed, height, width, peak):
    x, y = draw_image_pair(seed, (height, width), peak)
    ssim = structural_similarity(
        x, y, data_range=peak, gaussian_weights=True, sigma=1.5, use_sample_covariance=False
    )
    assert fidelity.compute_ssim(x, y, peak) == pytest.approx(ssim, abs=1e-6)
    assert fidelity.compute_psnr(x, y, peak) == pytest.approx(
        peak_signal_noise_ratio(x, y, data_range=peak)
    )


def test_equal_images_have_a_finite_psnr():
    assert fidelity.compute_psnr(np.ones((4, 4)), np.ones((4, 4)), 1) == 100


def test_published_metrics_treat_columns_as_channels():
    x, y = draw_image_pair(0, (40, 30), 100)
    visible = np.linspace(-20, 150, 40 * 30 * 3).reshape(40, 30, 3)
    a, b = (np.rint((z + 20) / 170 * 255).astype(np.uint8) for z in (x, y))
    expected = peak_signal_noise_ratio(a, b), structural_similarity(a, b, channel_axis=-1)
    assert fidelity.compute_published_metrics(visible, x, y) == pytest.approx(expected, abs=1e-4)
