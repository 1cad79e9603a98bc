"""The platform that layers are lowered for, and platform-independent float32 precision."""

import functools
from contextlib import AbstractContextManager
from typing import Any, Literal

import jax

Platform = Literal["cpu", "gpu", "tpu", "onnx"]

_override = jax.make_user_context(None)  # JAX's caches of traces include it in their keys.


def lower_for(platform: Platform) -> AbstractContextManager:
    """Returns a context in which layers are traced as for `platform`."""
    return _override(platform)


def get_platform() -> str:
    return _override.value or jax.default_backend()


def jit_precisely(function: Any, **options: Any) -> Any:
    """Applies `jax.jit` with full float32 matrix products, for all but the training step.

    By default a GPU rounds their operands to TF32 and a TPU to bfloat16, which changes results in
    the third digit.
    """

    @functools.wraps(function)
    def call_precisely(*arguments: Any, **keywords: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **keywords)

    return jax.jit(call_precisely, **options)
