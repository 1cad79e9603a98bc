"""Reading the tensors of a PyTorch `.pth` file without PyTorch, and without running its code."""

import collections
import io
import pickle
import types
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from thermojax.errors import UserError
from thermojax.storage import PathLike, read_bytes, resolve_path

_DTYPES = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "LongStorage": "<i8",
}


class _Tensor(NamedTuple):
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _RestrictedUnpickler(pickle.Unpickler):
    """Unpickles dictionaries and tensors, and rejects any other class or function."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, encoding="latin1")
        self.dtypes: dict[str, np.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if (module, name) == ("argparse", "Namespace"):  # A trainer's flags, which nothing reads.
            return types.SimpleNamespace
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda *fields: _Tensor(*fields[:4])
        if module in ("torch", "torch.cuda") and name in _DTYPES:
            return name
        raise pickle.UnpicklingError(f"it would run {module}.{name}")

    def persistent_load(self, persistent_id: tuple) -> str:
        _, kind, key, *_ = persistent_id
        self.dtypes[key] = np.dtype(_DTYPES[kind])
        return key


def _read_zip(file: io.BytesIO) -> tuple[Any, dict[str, np.ndarray]]:
    archive = zipfile.ZipFile(file)
    root = archive.namelist()[0].partition("/")[0]
    reader = _RestrictedUnpickler(io.BytesIO(archive.read(f"{root}/data.pkl")))
    tree = reader.load()
    return tree, {
        k: np.frombuffer(archive.read(f"{root}/data/{k}"), t) for k, t in reader.dtypes.items()
    }


def _read_stream(file: io.BytesIO) -> tuple[Any, dict[str, np.ndarray]]:
    """Reads the format before PyTorch 1.6: five pickles, then each storage after its length."""
    for _ in ("magic number", "version", "system"):
        _RestrictedUnpickler(file).load()
    reader = _RestrictedUnpickler(file)
    storages = {}
    tree = reader.load()
    for key in _RestrictedUnpickler(file).load():
        count = int.from_bytes(file.read(8), "little")
        dtype = reader.dtypes[key]
        storages[key] = np.frombuffer(file.read(count * dtype.itemsize), dtype, count)
    return tree, storages


def _iterate_tensors(tree: Any, prefix: str = "") -> Iterator[tuple[str, _Tensor]]:
    for name, value in tree.items():
        if isinstance(value, _Tensor):
            yield f"{prefix}{name}", value
        elif isinstance(value, dict):
            yield from _iterate_tensors(value, f"{prefix}{name}.")


def read_state_dict(path: PathLike) -> dict[str, np.ndarray]:
    """Returns a file's tensors by name. The keys of nested dictionaries are joined by dots.

    Raises:
        UserError: If the file is damaged, or refers to anything but dictionaries and tensors.
    """
    file = io.BytesIO(read_bytes(resolve_path(path), 2 << 30))
    try:
        tree, storages = (_read_zip if file.getvalue().startswith(b"PK") else _read_stream)(file)
        arrays = {}
        for name, (key, offset, shape, strides) in _iterate_tensors(tree):
            data = storages[key]  # NumPy checks that the view stays inside it.
            byte_strides = [stride * data.itemsize for stride in strides]
            arrays[name] = np.ndarray(shape, data.dtype, data, offset * data.itemsize, byte_strides)
    except Exception as error:  # A damaged pickle can fail in any way.
        raise UserError(f"{path} is not a plain PyTorch state dictionary: {error}.") from error
    return arrays
