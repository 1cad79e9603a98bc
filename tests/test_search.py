import jax
import jax.numpy as jnp
import numpy as np
import pytest

from thermojax.search.butterflies import BUTTERFLIES
from thermojax.search.horse_herd import HORSE_HERD
from thermojax.search.pca import fit_pca
from thermojax.search.population import RANDOM, Budget, minimize_cost


@jax.jit
def compute_sphere(x):
    return jnp.square(x).sum(1)


@jax.jit
def compute_rastrigin(x):
    return (x**2 + 10 - 10 * jnp.cos(2 * jnp.pi * x)).sum(1)


def compute_median_cost(function, center, strategy, budget):
    keys = map(jax.random.key, range(10))
    return np.median(
        [minimize_cost(lambda x: function(x - center), strategy, budget, k)[1] for k in keys]
    )


@pytest.mark.parametrize(
    ("strategy", "center", "budget", "reference_cost"),
    [
        (HORSE_HERD, 30, Budget(-100, 100, 30, 50, 300), 2143),
        (BUTTERFLIES, 1.5, Budget(-5.12, 5.12, 20, 50, 50), 7.5),
    ],
)
def test_searches_beat_random_search_on_shifted_functions(strategy, center, budget, reference_cost):
    for function in (compute_rastrigin, compute_sphere):
        search_cost, random_cost = (
            compute_median_cost(function, center, s, budget) for s in (strategy, RANDOM)
        )
        assert search_cost < 0.75 * random_cost
    assert search_cost <= 3 * reference_cost


@pytest.mark.parametrize("strategy", [HORSE_HERD, BUTTERFLIES, RANDOM])
def test_search_uses_its_budget_within_bounds_and_returns_the_minimum(strategy):
    evaluated = []

    def compute_cost(positions):
        evaluated.append(positions)
        return jnp.where(positions[:, 0] > 1.5, jnp.nan, compute_sphere(positions - 1))

    budget = Budget(-2, 2, 3, 5, 6)
    position, min_cost = minimize_cost(compute_cost, strategy, budget, jax.random.key(1))
    all_positions = jnp.concatenate(evaluated)
    assert all_positions.shape == (30, 3) and jnp.abs(all_positions).max() <= 2
    assert (
        min_cost
        == pytest.approx(jnp.nanmin(compute_cost(all_positions)))
        == compute_cost(position[None])[0]
    )
    assert minimize_cost(compute_cost, strategy, budget, jax.random.key(1))[1] == min_cost


def test_pca_matches_covariance_eigenvectors_and_estimates_the_noise():
    random = np.random.default_rng(0)
    signal = random.normal(size=(300, 3)) * (3, 2, 1) @ random.normal(size=(3, 80))
    rows = 5 + signal + random.normal(0, 0.3, signal.shape)
    pca = fit_pca(jnp.asarray(rows))
    variances, vectors = (part[..., ::-1] for part in np.linalg.eigh(np.cov(rows.T, bias=True)))
    np.testing.assert_allclose(pca.variances, variances[:3], rtol=1e-4)
    np.testing.assert_allclose(np.abs(pca.basis @ vectors[:, :3]), np.eye(3), atol=1e-3)
    assert pca.noise_variance == pytest.approx(variances[3:].mean(), rel=1e-2)
    assert pca.noise_variance == pytest.approx(0.3**2, rel=0.05)
    assert len(fit_pca(jnp.asarray(rows), limit=2).basis) == 2
