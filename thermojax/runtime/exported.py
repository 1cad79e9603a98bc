"""Exported models, run by ONNX Runtime."""

import json
from typing import Any

import numpy as np
import onnxruntime

from thermojax.errors import UserError
from thermojax.imaging.color import RgbImage
from thermojax.imaging.thermal import parse_encoding
from thermojax.parallel import map_in_threads
from thermojax.runtime.face_model import FaceModel
from thermojax.runtime.scanning import Arrays
from thermojax.runtime.translator import Translator
from thermojax.storage import PathLike, read_bytes, resolve_path

FORMAT_VERSION = 1
METADATA_KEY = "thermojax"
_MAX_BYTES = 2 << 30

onnxruntime.disable_telemetry_events()  # For a program that imported it before thermojax.


def _select_providers() -> list:
    """Prefers CUDA where onnxruntime-gpu is installed, in full float32 as on a CPU."""
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        return ["CPUExecutionProvider"]
    onnxruntime.preload_dlls()  # Finds the CUDA libraries that pip installed.
    return [("CUDAExecutionProvider", {"use_tf32": 0}), "CPUExecutionProvider"]


def open_session(
    content: bytes, origin: object, threads: int = 1
) -> tuple[onnxruntime.InferenceSession, dict[str, Any]]:
    """Returns an ONNX Runtime session and its thermojax metadata.

    By default a model runs on the calling thread, so that threads can process images in parallel.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(content, options, _select_providers())
        metadata = json.loads(session.get_modelmeta().custom_metadata_map[METADATA_KEY])
    except Exception as error:  # ONNX Runtime's errors have no common base class.
        raise UserError(f"{origin} is damaged, or was not made by thermojax export.") from error
    if metadata["format_version"] != FORMAT_VERSION:
        raise UserError(
            f"{origin} has format version {metadata['format_version']}, and this thermojax reads "
            f"version {FORMAT_VERSION}. Upgrade thermojax."
        )
    return session, metadata


def load_exported(path: PathLike, seed: int = 0) -> Translator:
    session, metadata = open_session(read_bytes(resolve_path(path), _MAX_BYTES), path)
    if metadata["task"] != "translate":
        raise UserError(f"{path} is a face model, not a translator.")
    if seed not in (0, metadata["seed"]):
        raise UserError(
            f"{path} has the noise of seed {metadata['seed']} built in. Export it again."
        )

    def run_network(image: RgbImage, label: int) -> np.ndarray:
        return session.run(None, {"visible": image, "sensor": np.array(label, np.int32)})[0]

    encoding = parse_encoding(metadata["encoding"])
    return Translator(
        run_network, metadata["size"], encoding, metadata["sensors"], metadata["simulated"]
    )


def load_exported_face_model(path: PathLike, threads: int = 1) -> FaceModel:
    session, metadata = open_session(read_bytes(resolve_path(path), _MAX_BYTES), path, threads)
    if metadata["task"] != "faces":
        raise UserError(f"{path} is a translator, not a face model.")
    names = [output.name for output in session.get_outputs()]

    def predict(batch: Arrays) -> Arrays:
        ((key, images),) = batch.items()
        map_function = map_in_threads if len(images) > 2 else map
        rows = list(map_function(lambda image: session.run(names, {key: image[None]}), images))  # type: ignore[operator]
        return {name: np.concatenate([row[i] for row in rows]) for i, name in enumerate(names)}

    return FaceModel.create(metadata["model"], predict, np.asarray)
