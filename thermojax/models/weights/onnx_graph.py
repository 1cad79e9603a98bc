"""Conversion of a JAX function's operations to an ONNX graph.

Operations that depend only on weights are constant-folded. The others are converted one by
one in JAX's layout; ONNX Runtime removes the transposes between convolutions when it loads
the file. An operation with no rule is an error, which names the missing rule.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core
from onnx.helper import (
    make_graph,
    make_model,
    make_node,
    make_opsetid,
    np_dtype_to_tensor_dtype,
    set_model_props,
)
from onnx.numpy_helper import from_array

from thermojax.layers.norms import EPSILON
from thermojax.layers.platforms import lower_for

_OPSET = 18
_IR_VERSION = 9
_TO_NCHW = (0, 3, 1, 2)
_TO_NHWC = (0, 2, 3, 1)
_SAME = {
    "add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "max": "Max", "min": "Min",
    "neg": "Neg", "tanh": "Tanh", "lt": "Less", "eq": "Equal", "exp": "Exp", "logistic": "Sigmoid",
    "stop_gradient": "Identity", "sqrt": "Sqrt",
}  # fmt: skip

Value = Any  # The name of a tensor in the graph, or a constant array.


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._names = (f"t{index}" for index in itertools.count())

    def add(self, operator: str, *inputs: Value, output: str = "", **attributes: Any) -> str:
        """Adds a node and returns its result's name. An empty string is an omitted input."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        self._nodes.append(make_node(operator, names, [output or next(self._names)], **attributes))
        return self._nodes[-1].output[0]

    def _add_constant(self, value: Value) -> str:
        self._constants.append(from_array(np.asarray(value), next(self._names)))
        return self._constants[-1].name

    @jax.default_matmul_precision("highest")
    def call(self, function: Callable, **inputs: jax.ShapeDtypeStruct) -> list[Value]:
        """Adds `function` of the named tensors, which have these shapes and types."""
        with lower_for("onnx"):
            traced = jax.make_jaxpr(function)(*inputs.values())
        return self._convert_jaxpr(traced.jaxpr, [*traced.consts, *inputs])

    def _convert_jaxpr(self, jaxpr: core.Jaxpr, arguments: Sequence[Value]) -> list[Value]:
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], arguments, strict=True))

        def read_value(variable: Any) -> Value:
            dtype = variable.aval.dtype
            if isinstance(variable, core.Literal):
                return np.asarray(variable.val, dtype)
            return values[variable]

        for equation in jaxpr.eqns:
            results = self._convert_equation(equation, list(map(read_value, equation.invars)))
            values.update(zip(equation.outvars, results, strict=True))
        return list(map(read_value, jaxpr.outvars))

    def _convert_equation(self, equation: core.JaxprEqn, inputs: list[Value]) -> list[Value]:
        primitive = equation.primitive
        parameters = equation.params
        is_constant = not any(isinstance(value, str) for value in inputs)
        name = parameters.get("name", primitive.name)
        if not is_constant and name in _SAME:
            return [self.add(_SAME[name], *inputs)]
        if not is_constant and name in _RULES:
            return [_RULES[name](self, equation, *inputs)]
        if inner := parameters.get("jaxpr") or parameters.get("call_jaxpr"):
            return self._convert_jaxpr(inner.jaxpr, [*inner.consts, *inputs])
        if not is_constant:
            raise NotImplementedError(f"The exporter has no rule for {primitive.name}.")
        results = primitive.bind(*inputs, **parameters)
        return results if primitive.multiple_results else [results]

    def build_model(self, inputs: list, outputs: list, metadata: dict[str, str]) -> onnx.ModelProto:
        graph = make_graph(self._nodes, "thermojax", inputs, outputs, self._constants)
        model = make_model(
            graph,
            producer_name="thermojax",
            opset_imports=[make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
        )
        set_model_props(model, metadata)
        return model


def _convert_to_int64(values: Sequence[int]) -> np.ndarray:
    return np.array(values, np.int64)


def _add_paired_column_convolution(
    graph: Graph, x: Value, kernel: np.ndarray, pads: np.ndarray, shape: np.ndarray
) -> str:
    """Computes two output columns per step: ONNX Runtime pads a layer to eight channels anyway."""
    shifted = [np.pad(kernel, [(0, 0)] * 3 + [ends]) for ends in ((0, 1), (1, 0))]
    y = graph.add("Conv", x, np.concatenate(shifted), pads=pads.ravel().tolist(), strides=(1, 2))
    y = graph.add("Reshape", y, _convert_to_int64([shape[0], 2, *shape[1:3], -1]))
    return graph.add(
        "Reshape",
        graph.add("Transpose", y, perm=(0, 2, 3, 4, 1)),
        _convert_to_int64(shape.tolist()),
    )


def _convert_convolution(graph: Graph, equation: core.JaxprEqn, x: Value, kernel: Value) -> str:
    parameters = equation.params
    input_layout, kernel_layout, output_layout = parameters["dimension_numbers"]
    x = graph.add("Transpose", x, perm=input_layout)
    kernel = np.transpose(kernel, kernel_layout)
    pads = np.transpose(parameters["padding"])
    groups = parameters["feature_group_count"]
    is_plain = {
        *parameters["lhs_dilation"],
        *parameters["rhs_dilation"],
        *parameters["window_strides"],
        groups,
    } == {1}
    shape = np.array(_get_output_shape(equation))[list(output_layout)]
    if is_plain and len(kernel) <= 4 and kernel.shape[3] >= 5 and shape[3] % 2 == 0:
        y = _add_paired_column_convolution(graph, x, kernel, pads, shape)
    elif set(parameters["lhs_dilation"]) == {1}:
        options = {
            "strides": parameters["window_strides"],
            "dilations": parameters["rhs_dilation"],
            "group": groups,
        }
        y = graph.add("Conv", x, kernel, pads=pads.ravel().tolist(), **options)
    elif groups == 1:
        crop = np.array(kernel.shape[2:]) - 1 - pads
        options = {
            "pads": crop.clip(0).ravel().tolist(),
            "output_padding": (-crop[1]).clip(0).tolist(),
        }
        kernel = kernel[:, :, ::-1, ::-1].swapaxes(0, 1)
        y = graph.add("ConvTranspose", x, kernel, strides=parameters["lhs_dilation"], **options)
    else:
        raise NotImplementedError("The exporter has no rule for grouped transposed convolutions.")
    return graph.add("Transpose", y, perm=np.argsort(output_layout).tolist())


def _convert_instance_norm(graph: Graph, equation: core.JaxprEqn, x: Value) -> str:
    ones = np.ones(_get_output_shape(equation)[-1], np.float32)
    x = graph.add("Transpose", x, perm=_TO_NCHW)
    y = graph.add("InstanceNormalization", x, ones, 0 * ones, epsilon=EPSILON)
    return graph.add("Transpose", y, perm=_TO_NHWC)


def _convert_reflection_padding(graph: Graph, equation: Any, x: Value) -> str:
    """Pads by reflection. ONNX Runtime's Pad copies by element, for a tenth of CS-GAN's time."""
    _, height, width, _ = equation.invars[0].aval.shape
    added = (_get_output_shape(equation)[1] - height) // 2
    x = graph.add("Transpose", x, perm=_TO_NCHW)
    if width > 64:  # The product grows with the square of the width.
        y = graph.add("Pad", x, _convert_to_int64([0, 0, added, added] * 2), mode="reflect")
    else:
        rows, columns = (np.pad(np.arange(side), added, "reflect") for side in (height, width))
        padded = graph.add("MatMul", x, np.eye(width, dtype=np.float32)[:, columns])
        y = graph.add("Gather", padded, rows, axis=2)
    return graph.add("Transpose", y, perm=_TO_NHWC)


def _get_output_shape(equation: Any) -> tuple[int, ...]:
    return equation.outvars[0].aval.shape


def _convert_reshape(graph: Graph, equation: core.JaxprEqn, x: Value) -> str:
    return graph.add("Reshape", x, _convert_to_int64(_get_output_shape(equation)))


def _convert_broadcast(graph: Graph, equation: Any, x: Value) -> str:
    shape = _get_output_shape(equation)
    input_axes = equation.params["broadcast_dimensions"]
    if added := [axis for axis in range(len(shape)) if axis not in input_axes]:
        x = graph.add("Unsqueeze", x, _convert_to_int64(added))
    expands = equation.invars[0].aval.size != np.prod(shape)
    return graph.add("Expand", x, _convert_to_int64(shape)) if expands else x


def _convert_cast(graph: Graph, equation: core.JaxprEqn, x: Value) -> str:
    return graph.add("Cast", x, to=np_dtype_to_tensor_dtype(np.dtype(equation.params["new_dtype"])))


def _convert_matrix_product(graph: Graph, equation: Any, a: Value, b: Value) -> str:
    if equation.params["dimension_numbers"] != (
        ((equation.invars[0].aval.ndim - 1,), (0,)),
        ((), ()),
    ):
        raise NotImplementedError("The exporter has a rule only for plain matrix products.")
    return graph.add("MatMul", a, b)


def _convert_slice(graph: Graph, equation: core.JaxprEqn, x: Value) -> str:
    starts, ends = (
        _convert_to_int64(equation.params[f"{end}_indices"]) for end in ("start", "limit")
    )
    steps = equation.params["strides"]
    return graph.add("Slice", x, starts, ends, "", _convert_to_int64(steps) if steps else "")


def _convert_pooling(graph: Graph, equation: core.JaxprEqn, x: Value) -> str:
    parameters = equation.params
    is_max_pool = equation.primitive.name.endswith("max")
    window = parameters["window_dimensions"][1:3]
    pads = np.transpose(parameters["padding"][1:3]).ravel().tolist()
    options = {"kernel_shape": window, "strides": parameters["window_strides"][1:3], "pads": pads}
    x = graph.add("Transpose", x, perm=_TO_NCHW)
    if is_max_pool:
        y = graph.add("MaxPool", x, **options)
    else:
        means = graph.add("AveragePool", x, count_include_pad=1, **options)
        y = graph.add("Mul", means, np.float32(np.prod(window)))
    return graph.add("Transpose", y, perm=_TO_NHWC)


def _convert_stack(graph: Graph, equation: core.JaxprEqn, *parts: Value) -> str:
    axis = equation.params["axis"]
    return graph.add(
        "Concat", *(graph.add("Unsqueeze", x, _convert_to_int64([axis])) for x in parts), axis=axis
    )


def _create_reduction_rule(operator: str) -> Callable[..., str]:
    return lambda graph, e, x: graph.add(
        operator, x, _convert_to_int64(e.params["axes"]), keepdims=0
    )


_RULES: dict[str, Callable[..., str]] = {
    "conv_general_dilated": _convert_convolution,
    "apply_instance_norm": _convert_instance_norm,
    "pad_by_reflection": _convert_reflection_padding,
    "broadcast_in_dim": _convert_broadcast,
    "convert_element_type": _convert_cast,
    "dot_general": _convert_matrix_product,
    "reshape": _convert_reshape,
    "transpose": lambda graph, e, x: graph.add("Transpose", x, perm=e.params["permutation"]),
    "relu": lambda graph, _, x: graph.add("Relu", x),
    "leaky_relu": lambda graph, _, x, slope: graph.add("LeakyRelu", x, alpha=float(slope)),
    "concatenate": lambda graph, e, *parts: graph.add("Concat", *parts, axis=e.params["dimension"]),
    "rsqrt": lambda graph, _, x: graph.add("Reciprocal", graph.add("Sqrt", x)),
    "square": lambda graph, _, x: graph.add("Mul", x, x),
    "slice": _convert_slice,
    "stack": _convert_stack,
    "squeeze": _convert_reshape,
    "reduce_sum": _create_reduction_rule("ReduceSum"),
    "reduce_max": _create_reduction_rule("ReduceMax"),
    "reduce_window_max": _convert_pooling,
    "reduce_window_sum": _convert_pooling,
}
