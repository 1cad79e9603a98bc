"""The ONNX graph of a face model, and its error relative to JAX."""

from typing import Any

import jax
import numpy as np
from onnx import TensorProto
from onnx.helper import make_tensor_value_info
from onnxruntime import InferenceSession

from thermojax.data.sources import phantom
from thermojax.imaging.color import normalize_rgb
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.thermal import Encoding
from thermojax.methods.contract import Method
from thermojax.models.weights.onnx_graph import Graph
from thermojax.models.weights.store import Model
from thermojax.runtime.face_model import convert_to_pixels
from thermojax.runtime.scanning import resize_to_square
from thermojax.training import sharding

_PIXEL_OUTPUTS = ("boxes", "landmarks")


def build_graph(graph: Graph, model: Model, method: Method) -> tuple[list, list]:
    """Adds the network to the graph, and returns its inputs and outputs.

    The input is a `frame` or a `crop` of the trained size, in the model's unit.
    """
    key, zeros = next(iter(method.sampler.create_zero_batch(1).items()))

    def run_network(image: Any) -> Any:
        return method.predict_batch(
            model.weights, {key: model.encoding.encode(image)}, jax.random.key(0)
        )

    input_spec = jax.ShapeDtypeStruct(zeros.shape, np.float32)
    results = sorted(jax.eval_shape(run_network, input_spec).items())
    for (name, _), value in zip(results, graph.call(run_network, **{key: input_spec}), strict=True):
        graph.add("Identity", value, output=name)
    image, *outputs = (
        make_tensor_value_info(name, TensorProto.FLOAT, array.shape)
        for name, array in ((key, input_spec), *results)
    )
    return [image], outputs


def measure_export_error(session: InferenceSession, model: Model, method: Method) -> float:
    """Returns the maximum error on simulated faces, in probability or as a fraction of the size."""
    predict = sharding.create_predictor(
        method, model.weights, sharding.create_single_mesh(), per_device=1
    )
    key = session.get_inputs()[0].name
    size = model.settings["data.size"]
    errors = []
    for entry in phantom.list_face_entries(3, 1):
        record = entry.load(ReadOptions(unit="display"))
        source_image = (
            record.visible if model.settings.get("data.view") == "visible" else record.thermal
        )
        assert source_image is not None
        image = normalize_rgb(convert_to_pixels(source_image, Encoding("display"), record.name))
        image = resize_to_square(image, size)[None]
        expected = predict({key: image})
        actual = session.run(list(expected), {key: model.encoding.decode(image)})
        for (name, values), exported_values in zip(expected.items(), actual, strict=True):
            errors.append(
                np.abs(values - exported_values).max() / (size if name in _PIXEL_OUTPUTS else 1)
            )
    return float(np.max(errors))
