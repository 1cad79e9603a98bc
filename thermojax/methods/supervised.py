"""The update step that all supervised methods share."""

from collections.abc import Hashable, Mapping
from typing import Any

import flax.linen as nn
import jax
import optax
from flax import struct
from jaxtyping import Array, PRNGKeyArray, PyTree

from thermojax.data.sources.entries import VIEWS
from thermojax.errors import UserError, validate_choice, validate_ranges
from thermojax.methods.common.optimization import apply_gradients, update_ema
from thermojax.methods.contract import Batch, LossTerms, Plain, get_training_dtype


@struct.dataclass
class Supervised(Plain):
    """Minimizes the sum of `losses` with AdamW. See `contract.Method`.

    Attributes:
        average: The decay of the exponential moving average (EMA) of the weights, which inference
            uses.
    """

    network: nn.Module = struct.field(pytree_node=False)
    sampler: Any = struct.field(pytree_node=False)
    evaluator: Any = struct.field(pytree_node=False)
    learning_rate: float
    weight_decay: float
    average: float

    def run_network(self, weights: PyTree, batch: Batch, dtype: Any, **options: Any) -> Any:
        """Returns the network's outputs. `options` are `train` and those of Flax's `apply`."""
        raise NotImplementedError

    def losses(self, outputs: Any, batch: Batch) -> LossTerms:
        """Returns the weighted loss terms of the outputs of `run_network`."""
        raise NotImplementedError

    def decode(self, outputs: Any) -> dict[str, Array]:
        """Converts the outputs of `run_network` to named predictions."""
        raise NotImplementedError

    @property
    def optimizer(self) -> optax.GradientTransformation:
        def select_kernels(params: PyTree) -> PyTree:
            return jax.tree.map(lambda leaf: leaf.ndim > 1, params)

        return optax.adamw(
            self.learning_rate, b2=0.99, weight_decay=self.weight_decay, mask=select_kernels
        )

    def init_state(self, key: PRNGKeyArray, batch: Batch, weights: PyTree | None = None) -> PyTree:
        """Initializes the layers that `weights` lacks, such as a pretrained backbone's head."""
        _, initial_variables = self.run_network(
            {}, batch, "float32", train=False, rngs=key, mutable=True
        )
        variables = {
            collection: layers | (weights or {}).get(collection, {})
            for collection, layers in initial_variables.items()
        }
        optimizer_state = self.optimizer.init(variables["params"])
        return {"variables": variables, "average": variables, "adam": optimizer_state}

    def step(
        self,
        state: PyTree,
        frozen_weights: PyTree,
        batch: Batch,
        key: PRNGKeyArray,
        phase: Hashable = None,
    ) -> tuple[PyTree, LossTerms]:
        def compute_loss(params: PyTree) -> tuple[Array, tuple[PyTree, LossTerms]]:
            variables = state["variables"] | {"params": params}
            options = {"train": True, "rngs": {"dropout": key}, "mutable": "batch_stats"}
            outputs, batch_stats = self.run_network(
                variables, batch, get_training_dtype(), **options
            )
            terms = self.losses(outputs, batch)
            return sum(terms.values(), 0.0), (batch_stats, terms)  # type: ignore[return-value]

        params = state["variables"]["params"]
        gradients, (batch_stats, terms) = jax.grad(compute_loss, has_aux=True)(params)
        params, optimizer_state = apply_gradients(self.optimizer, params, gradients, state["adam"])
        variables = {**batch_stats, "params": params}
        ema = update_ema(variables, state["average"], self.average, optimizer_state)
        return {"variables": variables, "average": ema, "adam": optimizer_state}, terms

    def get_inference_weights(self, state: PyTree) -> PyTree:
        return state["average"]

    def predict_batch(self, weights: PyTree, batch: Batch, key: PRNGKeyArray) -> dict[str, Array]:
        return self.decode(self.run_network(weights, batch, "float32", train=False))


def parse_common_options(
    settings: Mapping[str, Any],
    key: str = "data.size",
    multiple: int = 1,
    views: tuple[str, ...] = VIEWS,
) -> dict[str, Any]:
    """Validates the settings that supervised methods share.

    Args:
        settings: The run's flat settings.
        key: The setting that holds the input size.
        multiple: The network's stride, which must divide the input size.
        views: The accepted values of `data.view`.

    Returns:
        The optimizer's keyword arguments of `Supervised`.
    """
    validate_choice(settings, "data.view", views)
    if settings[key] % multiple or settings[key] < multiple:
        raise UserError(f"{key} is {settings[key]}, but must be a multiple of {multiple}.")
    if settings["eval.perceptual"]:
        raise UserError("eval.perceptual scores generated images, and this method makes none.")
    validate_ranges(settings, {"model.width": (1, 512)})
    validate_ranges(settings, {"train.weight_decay": (0, 100), "train.average": (0, 0.99999)})
    return {
        name: settings[f"train.{name}"] for name in ("learning_rate", "weight_decay", "average")
    }
