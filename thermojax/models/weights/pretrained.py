"""Pretrained weights: fetched from Hugging Face or a directory, and converted to Flax's layout."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
import safetensors
from flax import traverse_util

from thermojax.errors import UserError
from thermojax.models.weights.torch_files import read_state_dict
from thermojax.storage import PathLike

INCEPTION = "timm/inception_v3.tv_in1k"
VGG = "timm/vgg16.tv_in1k"
VGG19 = "timm/vgg19.tv_in1k"
INCEPTION_RESNET = "timm/inception_resnet_v2.tf_in1k"

# Pinned commits, so that an update on the hub cannot change a score.
REVISIONS = {
    INCEPTION: "393d84cc85c467d8fbc0dc81a65c04e87a32572c",
    VGG: "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    INCEPTION_RESNET: "836b07d7d599da247de92f148c7a07fda18afced",
    "openai/clip-vit-base-patch32": "3d74acf9a28c67741b2f4f2ea7635f0aaf6f0268",
}

_TORCH_NAMES = dict.fromkeys(("kernel", "scale", "slope"), "weight")
_TORCH_NAMES |= {"mean": "running_mean", "var": "running_var"}


def fetch_hub_file(model: PathLike, *names: str) -> str:
    """Returns the first of these files in a directory, or in a Hub model `NAME[@REVISION]`."""
    import huggingface_hub

    repository, _, revision = os.fspath(model).partition("@")
    cause = "it has no such file"
    for name in names:
        if os.path.isfile(path := os.path.join(model, name)):
            return path
        try:
            if not os.path.exists(model):
                return huggingface_hub.hf_hub_download(
                    repository, name, revision=revision or REVISIONS.get(repository)
                )
        except Exception as error:  # A dropped connection raises the HTTP client's own errors.
            cause = type(error).__name__
    raise UserError(f"Cannot get {names[0]} from {model} ({cause}).")


def fetch_weights_file(name: str) -> str:
    """Returns `$THERMOJAX_WEIGHTS/MODEL/model.safetensors`, or the hub's file if that is unset."""
    if directory := os.environ.get("THERMOJAX_WEIGHTS"):
        path = os.path.join(
            os.path.expanduser(directory), name.partition("/")[2], "model.safetensors"
        )
        if not os.path.isfile(path):
            raise UserError(f"{path} is missing. Get it from https://huggingface.co/{name}.")
        return path
    try:
        return fetch_hub_file(name, "model.safetensors")
    except UserError as error:
        raise UserError(
            f"{error} Save it in DIR/{name.partition('/')[2]}/ and set THERMOJAX_WEIGHTS=DIR."
        ) from error


class Checkpoint(NamedTuple):
    """The tensors of a PyTorch or safetensors file, by their dotted names."""

    origin: object
    tensor: Callable[[str], np.ndarray | None]

    @classmethod
    def read(cls, path: PathLike) -> "Checkpoint":
        if not os.fspath(path).endswith(".safetensors"):
            return cls(path, read_state_dict(path).get)
        try:
            file = safetensors.safe_open(path, "numpy")
        except safetensors.SafetensorError as error:
            raise UserError(f"{path} is damaged: {error}.") from error
        names = set(file.keys())
        return cls(path, lambda name: file.get_tensor(name) if name in names else None)

    def select_prefix(self, prefix: str) -> "Checkpoint":
        return Checkpoint(self.origin, lambda name: self.tensor(prefix + name))


def convert_torch_weights(like: Any, checkpoint: Checkpoint, skip: int = 0) -> dict[str, Any]:
    """Converts a checkpoint's tensors to Flax variables.

    Args:
        like: Variables with the expected shapes, whose layers have the checkpoint's names.
        checkpoint: The tensors, in PyTorch's layout.
        skip: Number of outer modules in each path of `like` that those names omit.

    Raises:
        UserError: If a tensor is missing or has another shape.
    """
    variables = {}
    for path, expected in traverse_util.flatten_dict(like).items():
        *layer, leaf = path[1 + skip :]
        name = ".".join([*layer, _TORCH_NAMES.get(leaf, leaf)])
        if (value := checkpoint.tensor(name)) is None:
            raise UserError(f"{checkpoint.origin} is not of this network: it has no {name}.")
        stored_shape = value.shape
        if value.ndim == 5:  # A modulated kernel has a leading batch axis.
            value = value[0]
        if value.ndim == 4:
            value = value.transpose((2, 3, 1, 0) if leaf == "kernel" else (0, 2, 3, 1))
        elif leaf == "kernel":
            value = value.T
        if value.squeeze().shape != tuple(side for side in expected.shape if side != 1):
            raise UserError(
                f"{checkpoint.origin} is not of this network: {name} has shape {stored_shape}."
            )
        variables[path] = np.array(value.reshape(expected.shape), np.float32, order="C")
    return traverse_util.unflatten_dict(variables)


def load_pretrained(network: nn.Module, name: str, size: int) -> dict[str, Any]:
    """Loads the hub model `name` for `network`, whose shapes are traced at `size` pixels."""
    images = jax.ShapeDtypeStruct((1, size, size, 3), np.float32)
    shapes = jax.eval_shape(network.init, jax.random.key(0), images)
    return convert_torch_weights(shapes, Checkpoint.read(fetch_weights_file(name)))
