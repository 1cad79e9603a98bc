"""ONNX rules for the JAX primitives of standard Flax layers, which plugin networks may use.

`onnx_graph.Graph` has the rules that the built-in networks require, tuned for ONNX Runtime.
"""

import string
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from thermojax.models.weights.onnx_graph import Graph, Value

_OPERATORS = {
    "abs": "Abs", "sign": "Sign", "floor": "Floor", "ceil": "Ceil", "log": "Log", "pow": "Pow",
    "sin": "Sin", "cos": "Cos", "erf": "Erf", "copy": "Identity",
    "gt": "Greater", "ge": "GreaterOrEqual", "le": "LessOrEqual",
}  # fmt: skip
_LOGICAL_OPERATORS = {"and": "And", "or": "Or", "not": "Not"}


def _create_scalar(equation: Any, value: float) -> np.ndarray:
    return np.array(value, equation.outvars[0].aval.dtype)


def _convert_dot_general(graph: Graph, equation: Any, left: Value, right: Value) -> str:
    """Converts a product with any contracting and batch dimensions to `Einsum`."""
    contracting_axes, batch_axes = equation.params["dimension_numbers"]
    letters = iter(string.ascii_lowercase)
    left_labels, right_labels = (
        [next(letters) for _ in variable.aval.shape] for variable in equation.invars
    )
    for left_axes, right_axes in (contracting_axes, batch_axes):
        for left_axis, right_axis in zip(left_axes, right_axes, strict=True):
            right_labels[right_axis] = left_labels[left_axis]
    shared_labels = set(left_labels) & set(right_labels)
    output_labels = [left_labels[axis] for axis in batch_axes[0]]
    output_labels += [label for label in left_labels + right_labels if label not in shared_labels]
    subscripts = f"{''.join(left_labels)},{''.join(right_labels)}->{''.join(output_labels)}"
    return graph.add("Einsum", left, right, equation=subscripts)


def _convert_gather(graph: Graph, equation: Any, operand: Value, indices: Value) -> str:
    """Converts indexing along one axis. Out-of-range indices are clamped."""
    dimensions = equation.params["dimension_numbers"]
    shape = equation.invars[0].aval.shape
    axis = dimensions.start_index_map[0]
    if not (
        tuple(dimensions.start_index_map) == tuple(dimensions.collapsed_slice_dims) == (axis,)
        and tuple(equation.params["slice_sizes"]) == (*shape[:axis], 1, *shape[axis + 1 :])
        and not dimensions.operand_batching_dims
    ):
        raise NotImplementedError("The exporter has a rule for gather only along one axis.")
    indices = graph.add("Cast", graph.add("Squeeze", indices, np.array([-1])), to=TensorProto.INT64)
    indices = graph.add("Clip", indices, np.array(0), np.array(shape[axis] - 1))
    result = graph.add("Gather", operand, indices, axis=axis)
    # ONNX inserts the index dimensions at `axis`; JAX puts the others at `offset_dims`.
    offset_axes = list(dimensions.offset_dims)
    index_axes = sorted(set(range(equation.outvars[0].aval.ndim)) - set(offset_axes))
    destinations = offset_axes[:axis] + index_axes + offset_axes[axis:]
    if destinations == sorted(destinations):
        return result
    return graph.add("Transpose", result, perm=np.argsort(destinations).tolist())


def _convert_pad(graph: Graph, equation: Any, x: Value, padding_value: Value) -> str:
    before, after, interior = zip(*equation.params["padding_config"], strict=True)
    if any(interior):
        raise NotImplementedError("The exporter has no rule for interior padding.")
    return graph.add("Pad", x, np.array(before + after, np.int64), padding_value)


def _convert_reverse(graph: Graph, equation: Any, x: Value) -> str:
    shape = equation.invars[0].aval.shape
    for axis in equation.params["dimensions"]:
        x = graph.add("Gather", x, np.arange(shape[axis])[::-1], axis=axis)
    return x


def _convert_select(graph: Graph, equation: Any, predicate: Value, *cases: Value) -> str:
    if equation.invars[0].aval.dtype != bool:
        raise NotImplementedError("The exporter has a rule for select_n only with a Boolean.")
    if_false, if_true = cases
    return graph.add("Where", predicate, if_true, if_false)


def _convert_split(graph: Graph, equation: Any, x: Value) -> list[Value]:
    sizes = np.array(equation.params["sizes"], np.int64)
    axes = np.array([equation.params["axis"]])
    return [
        graph.add("Slice", x, np.array([end - size]), np.array([end]), axes)
        for size, end in zip(sizes, sizes.cumsum(), strict=True)
    ]


_RULES: dict[str, Callable[..., str]] = {
    "clamp": lambda graph, _, low, x, high: graph.add("Min", graph.add("Max", x, low), high),
    "erfc": lambda graph, e, x: graph.add("Sub", _create_scalar(e, 1), graph.add("Erf", x)),
    "expm1": lambda graph, e, x: graph.add("Sub", graph.add("Exp", x), _create_scalar(e, 1)),
    "gather": _convert_gather,
    "integer_pow": lambda graph, e, x: graph.add("Pow", x, _create_scalar(e, e.params["y"])),
    "log1p": lambda graph, e, x: graph.add("Log", graph.add("Add", x, _create_scalar(e, 1))),
    "ne": lambda graph, _, x, y: graph.add("Not", graph.add("Equal", x, y)),
    "pad": _convert_pad,
    "reduce_min": lambda graph, e, x: graph.add(
        "ReduceMin", x, np.array(e.params["axes"], np.int64), keepdims=0
    ),
    "rev": _convert_reverse,
    "select_n": _convert_select,
    "tile": lambda graph, e, x: graph.add("Tile", x, np.array(e.params["reps"], np.int64)),
}


class ExtendedGraph(Graph):
    """A `Graph` with these rules. An unsupported operation raises `NotImplementedError`."""

    def _convert_equation(self, equation: Any, inputs: list[Value]) -> list[Value]:
        name = equation.primitive.name
        if not any(isinstance(value, str) for value in inputs):
            return super()._convert_equation(equation, inputs)  # It folds constants.
        if name in _OPERATORS:
            return [self.add(_OPERATORS[name], *inputs)]
        if name in _LOGICAL_OPERATORS and equation.outvars[0].aval.dtype == bool:
            return [self.add(_LOGICAL_OPERATORS[name], *inputs)]
        if name in _RULES:
            return [_RULES[name](self, equation, *inputs)]
        if name == "split":
            return _convert_split(self, equation, *inputs)
        if name == "dot_general":
            left, right = (variable.aval for variable in equation.invars)
            matmul_dimensions = (((left.ndim - 1,), (0,)), ((), ()))
            if right.ndim > 2 or equation.params["dimension_numbers"] != matmul_dimensions:
                return [_convert_dot_general(self, equation, *inputs)]
        if name == "conv_general_dilated" and (
            isinstance(inputs[1], str) or equation.invars[0].aval.ndim != 4
        ):
            raise NotImplementedError(
                "The exporter has a rule only for 2D convolutions with input-independent kernels."
            )
        if name == "scan":  # `Graph` would inline its body once, as it does for a function call.
            raise NotImplementedError("The exporter has no rule for scan.")
        return super()._convert_equation(equation, inputs)
