"""A trained model on disk: safetensors and JSON, so loading it runs no code."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from flax import traverse_util

from thermojax import storage
from thermojax.errors import UserError
from thermojax.imaging.thermal import Encoding, parse_encoding, serialize_encoding
from thermojax.storage import Path, PathLike

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Model:
    """Everything that inference and evaluation require.

    Attributes:
        sensors: Sensor names, in label order.
        simulated: Whether it was trained only on simulated data.
        step: The training step of its weights.
        baseline: Statistics of the training data, for the evaluator's trivial baselines.
        seen: Digests of the training and validation records, which evaluation excludes.
        classes: Attribute class names, in label order.
        points: Number of landmarks that it predicts.
        fitted: Arrays fitted without gradients, such as principal components.
        seen_keys: Digests of the subjects and sessions of `seen`.
        split_version: Version of the rules that split its data; see `data.dataset.SPLIT_VERSION`.
    """

    settings: dict[str, Any]
    encoding: Encoding
    sensors: list[str]
    simulated: bool
    step: int
    weights: dict[str, Any]
    baseline: dict[str, np.ndarray]
    seen: list[str]
    classes: list[str]
    points: int
    fitted: dict[str, np.ndarray]
    seen_keys: list[str] = dataclasses.field(default_factory=list)
    split_version: int = 1

    def compute_digest(self) -> str:
        """Returns a digest of the weights, ordered by their parameter paths."""
        arrays = sorted(traverse_util.flatten_dict(self.weights).items())
        return storage.compute_digest(
            [hashlib.sha256(array.tobytes()).hexdigest() for _, array in arrays]
        )

    def save(self, directory: Path) -> None:
        """Writes `weights.safetensors`, and then `model.json`, which marks the model complete."""
        metadata, tensors = serialize_model(self)
        storage.write_atomically(directory / "weights.safetensors", safetensors.numpy.save(tensors))
        storage.write_json(directory / "model.json", metadata)


def serialize_model(model: Model) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns the contents of `model.json`, and the tensors of `weights.safetensors` by path."""
    metadata = {
        "format_version": FORMAT_VERSION,
        "settings": model.settings,
        "encoding": serialize_encoding(model.encoding),
        "sensors": model.sensors,
        "simulated": model.simulated,
        "step": model.step,
        "seen": model.seen,
        "classes": model.classes,
        "points": model.points,
        "seen_keys": model.seen_keys,
        "split_version": model.split_version,
    }
    arrays = {"weights": model.weights, "baseline": model.baseline, "fitted": model.fitted}
    tensors = traverse_util.flatten_dict(arrays, sep="/")
    return metadata, {path: np.ascontiguousarray(array) for path, array in tensors.items()}


def parse_model(metadata: Mapping[str, Any], tensors: dict[str, np.ndarray]) -> Model:
    """Inverts `serialize_model`. Early files have no `seen_keys` or `split_version`.

    Raises:
        KeyError: If any other key is missing, or `tensors` has no weights.
    """
    arrays = traverse_util.unflatten_dict(tensors, sep="/")
    return Model(
        settings=metadata["settings"],
        encoding=parse_encoding(metadata["encoding"]),
        sensors=metadata["sensors"],
        simulated=metadata["simulated"],
        step=metadata["step"],
        weights=arrays["weights"],
        baseline=arrays.get("baseline", {}),
        seen=metadata["seen"],
        classes=metadata["classes"],
        points=metadata["points"],
        fitted=arrays.get("fitted", {}),
        seen_keys=metadata.get("seen_keys", []),
        split_version=metadata.get("split_version", 1),
    )


def load_model(run: PathLike) -> Model:
    """Loads the model in a run directory, or in a run's `model/` directory.

    Raises:
        UserError: If there is no model, or it is damaged or has another format version.
    """
    directory = storage.resolve_path(run)
    if (directory / "model").is_dir():
        directory = directory / "model"
    if not (directory.is_dir() and (directory / "model.json").exists()):
        if directory.is_dir() and (directory / "config.json").exists():
            remedy = "Run its training command again to finish it."
        else:
            remedy = "Name a run directory."
        raise UserError(f"{run} holds no trained model. {remedy}")
    metadata = storage.read_json(directory / "model.json", FORMAT_VERSION)
    try:
        tensors = safetensors.numpy.load((directory / "weights.safetensors").read_bytes())
        return parse_model(metadata, tensors)
    except KeyError as error:
        raise UserError(f"The model in {directory} is damaged: {error} is missing.") from error
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise UserError(f"The model in {directory} is damaged: {error}.") from error
