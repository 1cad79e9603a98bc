"""Optimizer steps, and the exponential moving average (EMA) of weights."""

import jax.numpy as jnp
import optax
from jaxtyping import PyTree


def apply_gradients(
    optimizer: optax.GradientTransformation,
    params: PyTree,
    gradients: PyTree,
    optimizer_state: optax.OptState,
) -> tuple[PyTree, optax.OptState]:
    """Returns the parameters and the optimizer's state after one step."""
    updates, optimizer_state = optimizer.update(gradients, optimizer_state, params)
    return optax.apply_updates(params, updates), optimizer_state


def update_ema(
    params: PyTree, ema_params: PyTree, max_decay: float, optimizer_state: optax.OptState
) -> PyTree:
    """Updates the EMA. Its decay warms up to `max_decay`, to forget the initial weights."""
    step_count = optax.tree.get(optimizer_state, "count")
    decay = jnp.minimum(max_decay, step_count / (step_count + 9))
    return optax.incremental_update(params, ema_params, 1 - decay)
