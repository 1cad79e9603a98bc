"""A translator trained by regression, selected with `config.method = "regression"`.

The entry point names this module, which defines `build(settings, labels)`. The result implements
`thermojax.methods.contract.Method`, and inherits the optional members from `Plain`.
"""

from collections.abc import Hashable, Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct

from thermojax.data.sampling.samplers import Pairs
from thermojax.errors import validate_ranges
from thermojax.evaluation.translation import Translation
from thermojax.methods.common.optimization import apply_gradients
from thermojax.methods.contract import Batch, LabelCounts, LossTerms, Plain

State = dict[str, Any]


class ConvNet(nn.Module):
    width: int

    @nn.compact
    def __call__(self, visible: jax.Array) -> jax.Array:
        """Maps [n, h, w, 3] visible images to [n, h, w, 1] thermal images, both in [-1, 1]."""
        x = nn.silu(nn.Conv(self.width, (3, 3))(visible))
        x = nn.silu(nn.Conv(self.width, (3, 3))(x))
        return jnp.tanh(nn.Conv(1, (1, 1))(x))


@struct.dataclass
class Regression(Plain):
    """Minimizes the Huber loss with Adam.

    The scalars are pytree leaves, so the runs of a sweep over them share one compiled step.
    """

    tasks: ClassVar[tuple[str, ...]] = ("translate",)
    network: ConvNet = struct.field(pytree_node=False)
    sampler: Pairs = struct.field(pytree_node=False)
    evaluator: Translation = struct.field(pytree_node=False)
    learning_rate: float
    huber_delta: float

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return optax.adam(self.learning_rate)

    def init_state(self, key: jax.Array, batch: Batch, weights: Any = None) -> State:
        params = weights or self.network.init(key, batch["visible"])["params"]
        return {"params": params, "optimizer_state": self.optimizer.init(params)}

    def step(
        self, state: State, frozen_weights: Any, batch: Batch, key: jax.Array, phase: Hashable
    ) -> tuple[State, LossTerms]:
        def compute_loss(params: Any) -> jax.Array:
            prediction = self.predict_batch(params, batch, key)
            return optax.huber_loss(prediction, batch["thermal"], delta=self.huber_delta).mean()

        loss, gradients = jax.value_and_grad(compute_loss)(state["params"])
        params, optimizer_state = apply_gradients(
            self.optimizer, state["params"], gradients, state["optimizer_state"]
        )
        return {"params": params, "optimizer_state": optimizer_state}, {"huber": loss}

    def get_inference_weights(self, state: State) -> Any:
        return state["params"]

    def predict_batch(self, weights: Any, batch: Batch, key: jax.Array) -> Any:
        return self.network.apply({"params": weights}, batch["visible"])


def build(settings: Mapping[str, Any], labels: LabelCounts) -> Regression:
    validate_ranges(settings, {"model.width": (1, 512), "loss.huber_delta": (1e-6, 2)})
    return Regression(
        network=ConvNet(settings["model.width"]),
        sampler=Pairs(settings["data.size"]),
        evaluator=Translation(settings["eval.as_published"]),
        learning_rate=settings["train.learning_rate"],
        huber_delta=settings["loss.huber_delta"],
    )
