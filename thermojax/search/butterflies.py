"""Monarch butterfly optimization (Wang, Deb and Cui, 2015; the ANU-Net paper's eqs. 40-47)."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from thermojax.search.population import Budget, Population, Positions, Strategy

_MIGRATION_RATIO = 5 / 12
_MIGRATION_PERIOD = 1.2
_ADJUSTING_RATE = 5 / 12
# The original uses a step of 1 with bounds of ±5.12. This keeps that ratio for any bounds.
_MAX_STEP = 1 / 10.24


def _propose_positions(
    key: PRNGKeyArray, generation: Array, population: Population, budget: Budget
) -> Positions:
    x = population.positions
    first_count = math.ceil(_MIGRATION_RATIO * budget.population_size)
    keys = jax.random.split(key, 6)

    def sample_coordinates(key: PRNGKeyArray, subpopulation: Positions) -> Positions:
        return jnp.take_along_axis(
            subpopulation, jax.random.randint(key, x.shape, 0, len(subpopulation)), 0
        )

    first = sample_coordinates(keys[0], x[:first_count])
    second = sample_coordinates(keys[1], x[first_count:])
    migration_draw, adjustment_draw = (jax.random.uniform(key, x.shape) for key in keys[2:4])
    migrated = jnp.where(
        migration_draw * _MIGRATION_PERIOD <= _MIGRATION_RATIO, first, second
    )  # Eqs. 40 to 42.

    # A Lévy flight: the sum of n Cauchy draws is distributed as n times one.
    step_counts = jnp.ceil(2 * budget.generations * jax.random.exponential(keys[4], (len(x), 1)))
    walk = step_counts * jax.random.cauchy(keys[5], x.shape)
    alpha = _MAX_STEP * (budget.high - budget.low) / generation**2  # Eq. 47.
    second += (adjustment_draw > _ADJUSTING_RATE) * alpha * (walk - 0.5)  # Eq. 45.
    adjusted = jnp.where(migration_draw <= _MIGRATION_RATIO, x[0], second)  # Eqs. 43 and 44.
    return jnp.concatenate([migrated[:first_count], adjusted[first_count:]])


BUTTERFLIES = Strategy(_propose_positions, elite_count=2)
