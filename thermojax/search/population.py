"""The loop of a population search, and random search as the baseline for the others.

A strategy is a pure function from a key, the generation's number and the population to the next
positions. The cost is called outside it, so that it may be anything, such as a training run.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

Positions = Float[Array, "population dimensions"]
Costs = Float[Array, " population"]


class Population(NamedTuple):
    """Sorted by cost, best first. `best_positions` has each individual's best position so far."""

    positions: Positions
    costs: Costs
    best_positions: Positions
    best_costs: Costs


class Strategy(NamedTuple):
    """The `elite_count` best individuals replace the worst of the proposed positions."""

    propose_positions: Callable[[PRNGKeyArray, Array, Population, "Budget"], Positions]
    elite_count: int = 0


class Budget(NamedTuple):
    """The bounds of each coordinate, and `population_size` times `generations` evaluations."""

    low: float
    high: float
    dimensions: int
    population_size: int
    generations: int


def _sample_positions(key: PRNGKeyArray, _: object, __: object, budget: Budget) -> Positions:
    shape = budget.population_size, budget.dimensions
    return jax.random.uniform(key, shape, minval=budget.low, maxval=budget.high)


RANDOM = Strategy(_sample_positions)


@jax.jit(static_argnames="elite_count")
def _select_survivors(
    old: Population, positions: Positions, costs: Costs, elite_count: int
) -> Population:
    costs = jnp.nan_to_num(costs, nan=jnp.inf, posinf=jnp.inf)
    is_improved = costs < old.best_costs
    best_positions = jnp.where(is_improved[:, None], positions, old.best_positions)
    new = Population(positions, costs, best_positions, jnp.minimum(costs, old.best_costs))
    kept_indices = jnp.argsort(costs)[: len(costs) - elite_count]
    new = jax.tree.map(lambda a, b: jnp.concatenate([a[kept_indices], b[:elite_count]]), new, old)
    return jax.tree.map(lambda part: part[jnp.argsort(new.costs)], new)


def minimize_cost(
    cost: Callable[[Positions], Costs], strategy: Strategy, budget: Budget, key: PRNGKeyArray
) -> tuple[Float[Array, " dimensions"], float]:
    """Returns the best position and its cost. The first generation is sampled uniformly."""
    keys = jax.random.split(key, budget.generations)
    propose_positions = jax.jit(strategy.propose_positions, static_argnums=3)
    positions = _sample_positions(keys[0], 0, None, budget)
    initial_costs = jnp.full(budget.population_size, jnp.inf)
    unevaluated = Population(positions, initial_costs, positions, initial_costs)
    population = _select_survivors(unevaluated, positions, cost(positions), 0)
    for generation in range(1, budget.generations):
        positions = propose_positions(keys[generation], generation, population, budget)
        positions = positions.clip(budget.low, budget.high)
        population = _select_survivors(population, positions, cost(positions), strategy.elite_count)
    best = population.best_costs.argmin()
    return population.best_positions[best], float(population.best_costs[best])
