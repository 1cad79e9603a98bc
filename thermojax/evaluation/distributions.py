"""Distances between two sets of features, in float64."""

import numpy as np
from jaxtyping import Float

Features = Float[np.ndarray, "n d"]


def _factor_covariance(x: Features) -> np.ndarray:
    """Returns a matrix R, with no more rows than columns, such that RᵀR is the covariance."""
    centered = (x - x.mean(0)) / np.sqrt(len(x) - 1)
    return centered if len(x) <= x.shape[1] else np.asarray(np.linalg.qr(centered, mode="r"))


def compute_fid(x: Features, y: Features) -> float:
    """Returns the Fréchet distance between Gaussians fitted to the sets (Heusel et al., 2017).

    The trace of (Σ₁Σ₂)^½ is the sum of the singular values of R₁R₂ᵀ. That needs no matrix root,
    and stays exact when there are fewer samples than features.
    """
    x = x.astype(np.float64)
    y = y.astype(np.float64)
    a = _factor_covariance(x)
    b = _factor_covariance(y)
    mean_distance = np.square(x.mean(0) - y.mean(0)).sum()
    return float(
        mean_distance + np.square(a).sum() + np.square(b).sum() - 2 * np.linalg.norm(a @ b.T, "nuc")
    )


def compute_kid(x: Features, y: Features) -> float:
    """Returns the unbiased squared maximum mean discrepancy (MMD) over all samples.

    The kernel is cubic (Bińkowski et al., 2018).
    """
    x = x.astype(np.float64)
    y = y.astype(np.float64)

    def compute_kernel(a: Features, b: Features) -> np.ndarray:
        return (a @ b.T / a.shape[1] + 1) ** 3

    def compute_off_diagonal_mean(a: Features) -> float:
        values = compute_kernel(a, a)
        return (values.sum() - values.trace()) / (len(a) * (len(a) - 1))

    return float(
        compute_off_diagonal_mean(x)
        + compute_off_diagonal_mean(y)
        - 2 * compute_kernel(x, y).mean()
    )
