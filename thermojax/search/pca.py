"""Principal components, with probabilistic PCA's estimate of the noise (ANU-Net paper, §3.2)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float


class Components(NamedTuple):
    """`noise_variance` is eq. 11: the mean variance along all directions that are discarded."""

    mean: Float[Array, " pixels"]
    basis: Float[Array, "components pixels"]
    variances: Float[Array, " components"]
    noise_variance: float

    def project(self, rows: Float[Array, "n pixels"]) -> Float[Array, "n components"]:
        return jnp.matmul(rows - self.mean, self.basis.T, precision="highest")


def fit_pca(
    rows: Float[Array, "n pixels"], variance_fraction: float = 0.95, limit: int = 256
) -> Components:
    """Returns the fewest components, at most `limit`, that explain `variance_fraction`."""
    mean = rows.mean(0)
    centered = rows - mean
    # The n x n Gram matrix has the eigenvalues of the far larger covariance of eq. 9.
    gram = jnp.matmul(centered, centered.T, precision="highest") / len(rows)
    variances, eigenvectors = (part[..., ::-1] for part in jnp.linalg.eigh(gram))
    total = jnp.trace(gram)
    count = min(limit, int((jnp.cumsum(variances) < variance_fraction * total).sum()) + 1)
    basis = jnp.matmul(eigenvectors[:, :count].T, centered, precision="highest")
    peaks = jnp.take_along_axis(basis, jnp.abs(basis).argmax(1, keepdims=True), 1)
    basis *= jnp.sign(peaks) / jnp.linalg.norm(basis, axis=1, keepdims=True).clip(1e-12)
    noise = (total - variances[:count].sum()).clip(0) / max(1, rows.shape[1] - count)
    return Components(mean, basis, variances[:count], float(noise))
