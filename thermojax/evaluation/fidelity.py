"""Full-reference metrics of one grayscale image against another."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy import ndimage

Image = Float[np.ndarray, "h w"]

MAX_PSNR = 100.0


def compute_psnr(ground_truth: Image, estimate: Image, peak: float) -> float:
    """Returns the peak signal-to-noise ratio in decibels, or `MAX_PSNR` for equal images."""
    error = np.square(ground_truth.astype(np.float64) - estimate).mean() / peak**2
    return min(MAX_PSNR, float(-10 * np.log10(error + 1e-30)))


def _compute_windowed_ssim(
    x: Image, y: Image, peak: float, window_mean: Callable[[Image], Image], bessel_factor: float
) -> float:
    x = x.astype(np.float64)
    y = y.astype(np.float64)
    mean_x = window_mean(x)
    mean_y = window_mean(y)
    product = mean_x * mean_y
    squares = mean_x**2 + mean_y**2
    covariance = bessel_factor * (window_mean(x * y) - product)
    variances = bessel_factor * (window_mean(x * x + y * y) - squares)
    c1 = (0.01 * peak) ** 2
    c2 = (0.03 * peak) ** 2
    return float(
        np.mean((2 * product + c1) * (2 * covariance + c2) / (squares + c1) / (variances + c2))
    )


def compute_ssim(ground_truth: Image, estimate: Image, peak: float) -> float:
    """Returns the structural similarity (Wang et al., 2004) of images with values in [0, `peak`].

    The window is an 11x11 Gaussian with sigma 1.5.
    """
    return _compute_windowed_ssim(
        ground_truth,
        estimate,
        peak,
        lambda z: ndimage.gaussian_filter(z, 1.5, radius=5)[5:-5, 5:-5],
        1,
    )


def compute_published_metrics(
    visible: Float[np.ndarray, "h w 3"], ground_truth: Image, estimate: Image
) -> tuple[float, float]:
    """Returns PSNR and SSIM as favtGAN's released code computes them for its Table 1.

    The three images are stretched together to 8 bits, and SSIM's window is 7 rows by 1 column.
    """
    low = min(image.min() for image in (visible, ground_truth, estimate))
    span = max(image.max() for image in (visible, ground_truth, estimate)) - low + 1e-5
    x, y = (np.rint((image - low) / span * 255) for image in (ground_truth, estimate))
    column_ssim = _compute_windowed_ssim(
        x, y, 255, lambda z: ndimage.uniform_filter1d(z, 7, axis=0)[3:-3], 7 / 6
    )
    return compute_psnr(x, y, 255), column_ssim
