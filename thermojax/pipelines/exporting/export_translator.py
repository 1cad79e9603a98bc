"""The ONNX graph of a translator, with resizing and encoding, and its error relative to JAX."""

from typing import Any

import jax
import numpy as np
from onnx import TensorProto
from onnx.helper import make_tensor_value_info
from onnxruntime import InferenceSession

from thermojax.data.sources import phantom
from thermojax.imaging.color import normalize_rgb
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.images import resize_image
from thermojax.methods.contract import Method
from thermojax.models.weights.onnx_graph import Graph
from thermojax.models.weights.store import Model
from thermojax.runtime.translator import Translator

# Pillow's bicubic filter.
_BICUBIC: dict[str, Any] = {
    "mode": "cubic",
    "cubic_coeff_a": -0.5,
    "antialias": 1,
    "exclude_outside": 1,
}


def build_graph(graph: Graph, model: Model, method: Method, seed: int) -> tuple[list, list]:
    """Adds the translator to the graph, and returns its inputs and outputs."""
    size = model.settings["data.size"]
    encoding = model.encoding

    def run_network(planes: jax.Array, sensor: jax.Array) -> jax.Array:
        visible = normalize_rgb(planes.astype(np.float32)).transpose(0, 2, 3, 1)
        batch = {"visible": visible, "sensor": sensor[None]}
        return method.predict_batch(model.weights, batch, jax.random.key(seed)).reshape(
            1, 1, size, size
        )

    leading_axes = np.array([0, 1])
    planes = graph.add(
        "Unsqueeze", graph.add("Transpose", "visible", perm=(2, 0, 1)), leading_axes[:1]
    )
    graph.add("Resize", planes, "", "", np.array([1, 3, size, size]), output="planes", **_BICUBIC)
    (encoded,) = graph.call(
        run_network,
        planes=jax.ShapeDtypeStruct((1, 3, size, size), np.uint8),
        sensor=jax.ShapeDtypeStruct((), np.int32),
    )
    low, middle, high = (np.float32(encoding.decode(value)) for value in (-1.0, 0.0, 1.0))
    values = graph.add("Add", graph.add("Mul", encoded, high - middle), middle)
    shape = graph.add("Concat", np.array([1, 1]), graph.add("Shape", "visible", end=2), axis=0)
    values = graph.add(
        "Squeeze", graph.add("Resize", values, "", "", shape, **_BICUBIC), leading_axes
    )
    graph.add("Clip", values, low, high, output="thermal")

    visible = make_tensor_value_info("visible", TensorProto.UINT8, ["height", "width", 3])
    thermal = make_tensor_value_info("thermal", TensorProto.FLOAT, ["height", "width"])
    return [visible, make_tensor_value_info("sensor", TensorProto.INT32, [])], [thermal]


def measure_export_error(session: InferenceSession, translator: Translator) -> float:
    """Returns the maximum error for any sensor on simulated images, in the model's unit."""
    errors = []
    for entry in (*phantom.list_face_entries(2, 1), *phantom.list_scene_entries(2)):
        visible = entry.load(ReadOptions()).visible
        assert visible is not None
        image = resize_image(visible, translator.size, translator.size)
        for label in range(len(translator.sensors)):
            (actual,) = session.run(None, {"visible": image, "sensor": np.array(label, np.int32)})
            errors.append(np.abs(actual - translator.network(image, label)).max())
    return float(np.max(errors))
