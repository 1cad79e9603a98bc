"""Face detection, landmarks and classification with trained models."""

import os
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from thermojax.errors import UserError
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.thermal_files import AS_STORED
from thermojax.imaging.thermal import serialize_encoding
from thermojax.runtime.face_files import describe_files
from thermojax.runtime.face_model import Face, FaceModel, InputImage
from thermojax.runtime.scanning import Arrays, Crop, serialize_crop
from thermojax.storage import PathLike, resolve_path

if TYPE_CHECKING:
    from thermojax.methods.contract import Method
    from thermojax.models.weights.store import Model

Results = Iterator[dict[str, Any]]

FACE_TASKS = {"detect", "landmarks", "classify", "embed", "visualise", "restore"}


def describe_face_model(model: "Model", method: "Method") -> dict[str, Any]:
    """Returns the JSON metadata that `FaceModel.create` takes."""
    settings = model.settings
    box = method.get_default_box(model)
    crop = method.evaluator.crop or Crop(settings["data.size"], 0)
    return {
        "tasks": list(method.tasks),
        "view": settings.get("data.view", "thermal"),
        "encoding": serialize_encoding(model.encoding),
        "size": settings["data.size"],
        "crop": serialize_crop(crop),
        "classes": model.classes,
        "usual_box": None if box is None else box.tolist(),
        "simulated": model.simulated,
        "uses_tiling": method.uses_tiling,
        "digest": model.compute_digest(),
    }


def _load_run(run: PathLike) -> FaceModel:
    from thermojax.methods.common.trained import build_method_from_model
    from thermojax.models.weights.store import load_model
    from thermojax.training import backend, sharding

    model = load_model(run)
    backend.start_backend()
    method = build_method_from_model(model)
    network = sharding.create_predictor(
        method, model.weights, sharding.create_single_mesh(), per_device=1
    )
    preprocess = method.create_preprocessor(model)
    compile_lock = threading.Lock()
    compiled_inputs = set[str]()

    def predict_batch(batch: Arrays) -> Arrays:
        with compile_lock:  # Otherwise each thread would compile it.
            if not compiled_inputs >= batch.keys():
                compiled_inputs.update(batch)
                return network(batch)
        return network(batch)

    return FaceModel.create(
        describe_face_model(model, method),
        predict_batch,
        lambda x: preprocess(model.encoding.encode(x)),
    )


def load_face_model(run: PathLike, task: str | None = None) -> FaceModel:
    """Loads a face model from a run, an ONNX file or a directory of MTCNN weights.

    Raises:
        UserError: If the model does not perform `task`, or, without `task`, any face task.
    """
    if os.fspath(run).lower().endswith(".onnx"):
        from thermojax.runtime.exported import load_exported_face_model

        model = load_exported_face_model(run)
    elif (resolve_path(run) / "pnet.pt").exists():
        from thermojax.pipelines.inference.mtcnn import load_mtcnn

        model = load_mtcnn(resolve_path(run))
    else:
        model = _load_run(run)
    if not (task in model.tasks if task else FACE_TASKS & {*model.tasks}):
        model_tasks = " and ".join(model.tasks)
        raise UserError(f"{run} is a model for {model_tasks}, not for {task or 'faces'}.")
    return model


def detect(
    run: PathLike,
    inputs: Sequence[PathLike],
    landmarks: PathLike | None = None,
    out: PathLike | None = None,
    options: ReadOptions = AS_STORED,
) -> Results:
    """Yields each frame's faces, with their landmarks if that run is given, or its error."""
    detector = load_face_model(run, "detect")
    locators = [load_face_model(landmarks, "landmarks")] if landmarks else []

    def describe_faces(image: InputImage, origin: str) -> list[Face]:
        faces = detector.detect(image, origin)
        return locators[0].locate(image, faces, origin) if locators else faces

    return describe_files([detector, *locators], describe_faces, inputs, out, options)


def classify(
    run: PathLike,
    inputs: Sequence[PathLike],
    detector: PathLike | None = None,
    out: PathLike | None = None,
    options: ReadOptions = AS_STORED,
) -> Results:
    """Yields each frame's faces with their attributes, or its error. See `FaceModel.classify`."""
    classifier = load_face_model(run, "classify")
    detectors = [load_face_model(detector, "detect")] if detector else []

    def describe_faces(image: InputImage, origin: str) -> list[Face]:
        return classifier.classify(
            image, detectors[0].detect(image, origin) if detectors else None, origin
        )

    return describe_files([classifier, *detectors], describe_faces, inputs, out, options)
