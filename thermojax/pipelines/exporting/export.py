"""ONNX export, with a check that the exported model reproduces JAX's outputs."""

import json
import os
from typing import Any

from thermojax import storage
from thermojax.errors import UserError
from thermojax.imaging.thermal import serialize_encoding
from thermojax.methods.common.trained import build_method_from_model
from thermojax.models.weights.store import load_model
from thermojax.pipelines.exporting import export_faces, export_translator
from thermojax.pipelines.exporting.extended_graph import ExtendedGraph
from thermojax.pipelines.inference.faces import FACE_TASKS, describe_face_model
from thermojax.pipelines.inference.translate import load_translator
from thermojax.runtime.exported import FORMAT_VERSION, METADATA_KEY, open_session

# The maximum error. For a translator it is on the encoded scale, whose range is [-1, 1].
TOLERANCE = 1e-3


def export(run: storage.PathLike, out: storage.PathLike, seed: int = 0) -> dict[str, Any]:
    """Writes one ONNX file that includes the thermal encoding.

    Raises:
        UserError: If the model cannot be exported, or if the result differs from JAX by more than
            `TOLERANCE`. No file is written.
    """
    if not os.fspath(out).endswith(".onnx"):
        raise UserError(f"--out is {out}; it must end in .onnx.")
    if (path := storage.resolve_path(out)).exists():
        try:
            open_session(path.read_bytes(), out)
        except UserError as user_error:
            raise UserError(
                f"{user_error} It is not replaced: choose another --out."
            ) from user_error
    model = load_model(run)
    graph = ExtendedGraph()
    method = build_method_from_model(model)
    encoding = model.encoding
    is_face_model = bool(FACE_TASKS & {*method.tasks} - {"restore"})
    if not (is_face_model or "translate" in method.tasks):
        raise UserError(f"{run} is a model for {method.tasks[0]}, which cannot be exported.")
    method.validate_export()
    try:
        if is_face_model:
            signature = export_faces.build_graph(graph, model, method)
        else:
            signature = export_translator.build_graph(graph, model, method, seed)
    except NotImplementedError as missing_rule:
        raise UserError(
            f"{run} cannot be exported to ONNX. {missing_rule} Express that operation with "
            "standard layers, or use the run directory for inference."
        ) from missing_rule
    metadata: dict[str, Any]
    if is_face_model:
        metadata = {"task": "faces", "model": describe_face_model(model, method)}
    else:
        metadata = {"task": "translate", "size": model.settings["data.size"], "seed": seed}
        metadata |= {
            "encoding": serialize_encoding(encoding),
            "sensors": model.sensors,
            "generated": True,
        }
    metadata |= {"format_version": FORMAT_VERSION, "simulated": model.simulated}
    onnx_model = graph.build_model(*signature, {METADATA_KEY: json.dumps(metadata)})
    content = onnx_model.SerializeToString()

    session, _ = open_session(content, "The exported model")
    if is_face_model:
        error = export_faces.measure_export_error(session, model, method)
        unit = "of the range"
        scale = 1.0
    else:
        error = export_translator.measure_export_error(session, load_translator(run, seed))
        unit = encoding.difference_unit
        scale = encoding.peak / 2
    if not error <= TOLERANCE * scale:
        raise UserError(
            f"The exported model differs from JAX by {error:.3g} {unit}, so {out} was not written."
        )
    storage.write_atomically(storage.resolve_path(out), content)
    return {
        "file": os.fspath(out),
        "megabytes": round(len(content) / 1e6, 2),
        "unit": encoding.unit,
        "sensors": model.sensors,
        "simulated": model.simulated,
        "max_error": error,
        "max_error_unit": unit,
    }
