"""Methods rebuilt from trained models, for inference or as frozen networks in a loss."""

import dataclasses
import functools
from typing import Any

import jax
from flax import struct
from jaxtyping import PyTree

from thermojax.errors import UserError
from thermojax.layers.platforms import jit_precisely
from thermojax.methods.contract import Batch, LabelCounts, Method, map_in_batches
from thermojax.methods.registry import build_method
from thermojax.models.weights.store import Model, load_model


def build_method_from_model(model: Model, subject_count: int = 2) -> Method:
    """Builds the model's method. Only training uses `subject_count`."""
    labels = LabelCounts(len(model.sensors), len(model.classes), model.points, subject_count)
    return build_method(model.settings, labels)


def build_method_for_task(model: Model, task: str, origin: object) -> Method:
    """Builds the model's method, or raises a `UserError` naming `origin` if it lacks `task`."""
    if task not in (method := build_method_from_model(model)).tasks:
        raise UserError(f"{origin} is a model for {' and '.join(method.tasks)}, not for {task}.")
    return method


@struct.dataclass
class Frozen:
    """A trained network as a pytree, for `Method.load_frozen_weights`. Resizes crops to `size`."""

    method: Any
    weights: PyTree
    size: int = struct.field(pytree_node=False)

    def _resize_crops(self, crops: Any) -> Any:
        return jax.image.resize(
            crops, (len(crops), self.size, self.size, crops.shape[-1]), "linear"
        )

    def __call__(self, **batch: Any) -> PyTree:
        if "crop" in batch:
            batch["crop"] = self._resize_crops(batch["crop"])
        return self.method.predict_batch(self.weights, batch, jax.random.key(0))

    def extract_features(self, crops: Any) -> PyTree:
        """Returns the activations of the network's `feature_layer_names` for the crops."""

        def is_feature_layer(layer: Any, _: str) -> bool:
            return layer.name in self.method.network.feature_layer_names

        batch = {"crop": self._resize_crops(crops)}
        options = {"train": False, "mutable": "intermediates"}
        return self.method.run_network(
            self.weights, batch, "float32", capture_intermediates=is_feature_layer, **options
        )[1]


@jit_precisely
def _predict_batch(frozen: Frozen, batch: Batch) -> PyTree:
    return frozen(**batch)


@dataclasses.dataclass(frozen=True)
class AuxiliaryModel:
    """The run that `uses.ROLE` names. It is loaded on first use, which inference never causes."""

    role: str
    run: str
    task: str
    view: str

    @functools.cached_property
    def model(self) -> Model:
        if not self.run:
            raise UserError(f"This method requires a trained run in --config.uses.{self.role}.")
        return load_model(self.run)

    @functools.cached_property
    def frozen(self) -> Frozen:
        model = self.model
        origin = f"uses.{self.role}, {self.run},"
        method = build_method_for_task(model, self.task, origin)
        if model.settings.get("data.view") != self.view:
            raise UserError(f"{origin} is not a model of {self.view} images.")
        return Frozen(method, jax.device_put(model.weights), model.settings["data.size"])

    @property
    def size(self) -> int:
        return self.frozen.size

    def __call__(self, **batch: Any) -> PyTree:
        """Returns the predictions for NumPy arrays of any length."""
        return map_in_batches(functools.partial(_predict_batch, self.frozen), batch)
