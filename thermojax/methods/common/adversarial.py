"""Logistic losses, lazy R1 regularization and the optimizer of StyleGAN2 and GANs N' Roses."""

from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from thermojax.errors import UserError, validate_ranges
from thermojax.methods.common.optimization import apply_gradients

R1_INTERVAL = 16  # Steps between evaluations of the R1 penalty.


def compute_nonsaturating_loss(logits: Array) -> Array:
    """Returns the non-saturating loss of logits whose target is "real"."""
    return nn.softplus(-logits).mean()


def compute_r1_penalty(discriminate: Callable[[Array], Array], real: Array) -> Array:
    """Returns the squared gradient norm, per example, of the scalar `discriminate(real)`.

    This is the R1 penalty of Mescheder et al. (2018).
    """
    return jnp.square(jax.grad(discriminate)(real)).sum() / len(real)


def create_lazy_adam(
    learning_rate: Any, regularization_interval: float = jnp.inf, momentum: float = 0.0
) -> optax.GradientTransformation:
    """Creates Adam, with `b2` corrected for a penalty every `regularization_interval` steps."""
    b2 = 0.99 ** (1 / (1 + 1 / regularization_interval))
    return optax.adam(learning_rate, b1=momentum, b2=b2)


def update_network(
    optimizer: optax.GradientTransformation, state: PyTree, name: str, gradients: PyTree
) -> dict[str, PyTree]:
    """Returns the entries `name` and `{name}_adam` of `state` after one optimizer step."""
    optimizer_key = f"{name}_adam"
    params, optimizer_state = apply_gradients(
        optimizer, state[name], gradients, state[optimizer_key]
    )
    return {name: params, optimizer_key: optimizer_state}


def validate_settings(settings: Mapping[str, Any]) -> None:
    """Raises `UserError` if a setting that both methods have is invalid."""
    validate_ranges(settings, {"model.width": (4, 1024), "train.batch_size": (2, 65536)})
    validate_ranges(settings, {"train.average": (0, 0.99999), "data.context": (0, 10)})
    validate_ranges(settings, {key: (0, 1e6) for key in settings if key.endswith("_weight")})
    if (size := settings["data.size"]).bit_count() != 1:
        raise UserError(f"data.size is {size}, but must be a power of two.")
