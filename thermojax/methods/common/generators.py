"""The translator architectures that favtGAN's `model.architecture` selects, including plugins."""

import dataclasses
import importlib.metadata
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from thermojax.errors import UserError, format_suggestion
from thermojax.methods.common.plugins import find_entry_point, load_entry_point
from thermojax.models.generators import residual
from thermojax.models.generators.favtgan import Generator

ENTRY_POINT_GROUP = "thermojax.generators"


@dataclasses.dataclass(frozen=True)
class GeneratorSpec:
    """The argument of a generator builder, which returns a hashable Flax module.

    The module is called as `module(visible, label, noise, train=False)`. `visible` is
    [n, size, size, 3] in [-1, 1], `label` is [n] sensor indices, and `noise` is Gaussian with the
    shape of `visible`. It returns float32 [n, size, size, channels] in [-1, 1]. Its only variable
    collection is `params`, and in training it may draw from the `dropout` stream.

    Attributes:
        size: `data.size`, in pixels.
        width: `model.width`.
        channels: `model.channels`, the number of output channels.
        dropout: `model.dropout`.
        sensor_count: The number of sensor labels, or 0 if the variant ignores `label`.
        uses_noise: Whether the variant takes `noise` as an input.
        settings: The run's flat settings, for keys that a plugin's config adds.
    """

    size: int
    width: int
    channels: int
    dropout: float
    sensor_count: int
    uses_noise: bool
    settings: Mapping[str, Any]

    def validate_stride(self, stride: int) -> None:
        """Raises `UserError` unless `size` is a multiple of `stride`."""
        if self.size % stride:
            raise UserError(f"data.size is {self.size}, but must be a multiple of {stride}.")


def _build_unet(spec: GeneratorSpec) -> nn.Module:
    spec.validate_stride(16)
    return Generator(
        spec.width, spec.channels, spec.sensor_count > 0, spec.uses_noise, spec.dropout
    )


def _build_residual(spec: GeneratorSpec) -> nn.Module:
    spec.validate_stride(residual.STRIDE)
    return residual.ResidualGenerator(
        spec.width, spec.channels, spec.sensor_count, spec.uses_noise, spec.dropout
    )


_BUILTIN_BUILDERS: dict[str, Callable[[GeneratorSpec], nn.Module]] = {
    "unet": _build_unet,
    "residual": _build_residual,
}


def list_generator_names() -> list[str]:
    """Returns the sorted values that `model.architecture` accepts."""
    plugin_names = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP).names
    return sorted(plugin_names.union(_BUILTIN_BUILDERS))


def _validate_generator(name: str, generator: object, spec: GeneratorSpec) -> nn.Module:
    """Returns a plugin's generator after tracing it against the contract of `GeneratorSpec`."""
    if not isinstance(generator, nn.Module):
        raise UserError(
            f"The generator builder {name!r} returned {type(generator).__name__}, but must "
            "return a flax.linen.Module."
        )
    visible = jax.ShapeDtypeStruct((1, spec.size, spec.size, 3), jnp.float32)
    label = jax.ShapeDtypeStruct((1,), jnp.int32)
    output, variables = jax.eval_shape(
        lambda *inputs: generator.init_with_output(jax.random.key(0), *inputs),
        *(visible, label, visible),
    )
    expected_shape = (1, spec.size, spec.size, spec.channels)
    output_shape = jax.tree.map(lambda leaf: leaf.shape, output)
    if output_shape != expected_shape:
        raise UserError(
            f"The generator {name!r} returns the shape {output_shape}, but data.size and "
            f"model.channels require {expected_shape}."
        )
    if set(variables) != {"params"}:
        raise UserError(
            f"The generator {name!r} has the variable collections {sorted(variables)}, but must "
            "have only params. Replace batch normalization with group or instance normalization."
        )
    return generator


def build_generator(name: str, spec: GeneratorSpec) -> nn.Module:
    """Builds a built-in architecture, or one from the entry point group `thermojax.generators`.

    Raises:
        UserError: If `name` is unknown or registered more than once, or if a plugin's generator
            violates the contract of `GeneratorSpec`.
    """
    entry_point = find_entry_point(ENTRY_POINT_GROUP, name, is_builtin=name in _BUILTIN_BUILDERS)
    if name in _BUILTIN_BUILDERS:
        return _BUILTIN_BUILDERS[name](spec)
    if entry_point is None:
        raise UserError(
            f"There is no architecture {name!r}. {format_suggestion(name, list_generator_names())} "
            "If a plugin provides it, install that package."
        )
    builder = load_entry_point(entry_point)
    if not callable(builder):
        raise UserError(
            f"The entry point {name} = {entry_point.value} in {ENTRY_POINT_GROUP} must name a "
            "function of a GeneratorSpec, as MODULE:FUNCTION."
        )
    return _validate_generator(name, builder(spec), spec)
