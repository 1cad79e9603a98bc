"""Conversion of a published PyTorch checkpoint to a model directory."""

import dataclasses
import os
from typing import Any

import jax
from ml_collections import ConfigDict

from thermojax import storage
from thermojax.errors import UserError
from thermojax.imaging.thermal import Encoding
from thermojax.methods.common.trained import build_method_from_model
from thermojax.methods.contract import LabelCounts, SupportsArchitectureImport, SupportsWeightImport
from thermojax.methods.registry import build_method
from thermojax.models.weights.pretrained import Checkpoint
from thermojax.models.weights.store import Model
from thermojax.pipelines.settings import validate_config


def import_weights(
    config: ConfigDict, file: storage.PathLike, out: storage.PathLike
) -> dict[str, Any]:
    """Writes the checkpoint `file` as a model in `out`, without running any code that it holds.

    `config` defines the architecture, unless the method reads it from the checkpoint's source.
    """
    directory = storage.resolve_path(out)
    storage.validate_output_directory(directory)
    settings = validate_config(config)
    fitted: dict[str, Any] = {}
    configured_method = build_method(settings, LabelCounts())
    if isinstance(configured_method, SupportsArchitectureImport):
        imported_settings, fitted, file = configured_method.read_architecture(file)
        settings |= imported_settings
    model = Model(settings, Encoding("display"), [], False, 0, {}, {}, [], [], 0, fitted)
    method = build_method_from_model(model)
    if not isinstance(method, SupportsWeightImport):
        raise UserError(f"There is no importer for {config.method}.")
    template = method.get_inference_weights(
        jax.eval_shape(method.init_state, jax.random.key(0), method.sampler.create_zero_batch(2))
    )
    weights = method.import_weights(template, Checkpoint.read(file))
    dataclasses.replace(model, weights=weights).save(directory)
    return {"model": os.fspath(out), "values": sum(x.size for x in jax.tree.leaves(weights))}
