"""Horse herd optimization (MiarNaeimi, Azizyan and Rashki, 2021; the ANU-Net paper's eqs. 12-29).

As printed, grazing pushes every horse away from the origin and the search never improves. Here it
moves a horse toward its best position, as the algorithm's public implementations do.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from thermojax.search.population import Budget, Population, Positions, Strategy

_GRAZING_WEIGHT = 1.5
_MAX_SPEED = 0.1
# The cumulative fraction of the population, best first, at the end of each age group.
_AGE_BOUNDARIES = (0.1, 0.3, 0.6)
_BEHAVIOR_WEIGHTS = np.array([
    # hierarchy, sociability, imitation, defence, roaming
    [1.5, 0.0, 0.0, 0.5, 0.00],  # alpha
    [0.9, 0.2, 0.0, 0.2, 0.00],  # beta
    [0.5, 0.1, 0.3, 0.1, 0.05],  # gamma
    [0.0, 0.0, 0.0, 0.0, 0.10],  # delta
])  # fmt: skip


def _propose_positions(
    key: PRNGKeyArray, _: Array, population: Population, budget: Budget
) -> Positions:
    x = population.positions
    count = budget.population_size
    behavior_weights = _BEHAVIOR_WEIGHTS[
        np.searchsorted(_AGE_BOUNDARIES, (np.arange(count) + 0.5) / count)
    ]
    directions = jnp.stack([
        population.best_positions[population.best_costs.argmin()] - x,  # Eq. 19.
        x.mean(0) - x,  # Eq. 21.
        x[: max(1, count // 10)].mean(0) - x,  # Eq. 24.
        x - x[-max(1, count // 5) :].mean(0),  # Eq. 26.
        x,  # Eq. 28.
    ])  # fmt: skip
    draws = jax.random.uniform(key, (len(directions) + 1, *x.shape))
    velocity = _GRAZING_WEIGHT * (0.95 + 0.1 * draws[0]) * (population.best_positions - x)
    velocity += (behavior_weights.T[..., None] * draws[1:] * directions).sum(0)
    max_velocity = _MAX_SPEED * (budget.high - budget.low)
    return x + velocity.clip(-max_velocity, max_velocity)


HORSE_HERD = Strategy(_propose_positions)
