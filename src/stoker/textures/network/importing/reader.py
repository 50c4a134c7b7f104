"""Reads an ONNX file into a graph, node by node."""

import math
import os
from typing import Any

import numpy as np

from stoker.errors import ConfigError, DataError, import_extra
from stoker.textures.network.graph import Graph, Selection, as_tensor, require
from stoker.textures.network.importing.fusion import fuse
from stoker.textures.network.importing.nodes import Computed, LayerList, Node
from stoker.textures.network.importing.operators import FLOAT_TYPES, OPERATORS

_OWN_DOMAIN = ("", "ai.onnx")
_OLDEST_OPSET = 7  # Before it, broadcasting had other rules.
# Exporters compute shapes and paddings with these. On constants, onnx itself evaluates them.
_FOLDED = frozenset(
    [
        "Add",
        "Cast",
        "Ceil",
        "Concat",
        "Constant",
        "ConstantOfShape",
        "Div",
        "Equal",
        "Floor",
        "Gather",
        "Max",
        "Min",
        "Mod",
        "Mul",
        "Neg",
        "Reshape",
        "Shape",
        "Slice",
        "Sqrt",
        "Squeeze",
        "Sub",
        "Transpose",
        "Unsqueeze",
        "Where",
    ]
)
_ANY_TYPE = ("Cast", "Shape")
_LARGEST_FILL = 2**24


class OnnxModel:
    """An ONNX file with one input and one output. Lengths that `input_shape` leaves open are 0."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._onnx = import_extra("onnx", "onnx", ConfigError)
        try:
            model = self._onnx.load(os.fspath(path), format="protobuf")
            to_array = self._onnx.numpy_helper.to_array
            self._constants = {x.name: to_array(x) for x in model.graph.initializer}
        except Exception as cause:  # Each of protobuf, onnx and the system has errors of its own.
            raise DataError(f"{path} cannot be read as an ONNX model: {cause}") from cause
        if not model.graph.output:
            raise DataError(f"{path} holds no ONNX model")
        self._path, self._graph = path, model.graph
        self._opset = max(
            (x.version for x in model.opset_import if x.domain in _OWN_DOMAIN), default=0
        )
        require(
            self._opset >= _OLDEST_OPSET,
            f"{path} has opset {self._opset}; export it with {_OLDEST_OPSET} or later",
        )
        inputs = [x for x in model.graph.input if x.name not in self._constants]
        for role, values in ("input", inputs), ("output", model.graph.output):
            require(
                len(values) == 1, f"{path} must have one {role}, not {[x.name for x in values]}"
            )
        self._input, declared = inputs[0].name, inputs[0].type.tensor_type
        self._takes_floats = declared.elem_type in FLOAT_TYPES
        lengths = [max(axis.dim_value, 0) for axis in declared.shape.dim]
        require(
            len(lengths) in (2, 4),
            f"the input of {path} must be (batch, channels, height, width) or (batch, features), "
            f"but has {len(lengths)} axes",
        )
        self._batch, self.input_shape = lengths[0] or 1, tuple(lengths[1:])

    def graph(self, input_shape: tuple[int, ...]) -> Graph:
        made = LayerList(as_tensor(input_shape))
        values = self._constants | {self._input: Computed(0, (self._batch, *input_shape))}
        for number, node in enumerate(self._graph.node):
            name = node.name or next(iter(node.output), f"number {number}")
            try:
                with np.errstate(all="ignore"):
                    results = self._convert(node, name, values, made)
            except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as cause:
                reason = cause if isinstance(cause, ValueError) else f"it is malformed: {cause!r}"
                raise ConfigError(
                    f"the node {name!r} ({node.op_type}) of {self._path} cannot run in textures: "
                    f"{reason}"
                ) from cause
            values.update(zip(node.output, results, strict=False))
        output = values.get(self._graph.output[0].name)
        if not isinstance(output, Computed):
            raise ConfigError(f"the output of {self._path} is not computed from its input")
        copy = Selection("copy", (0,), tuple(range(input_shape[0])))
        layers = fuse(made.layers, made.shapes, output.tensor) or [copy]
        return Graph(input_shape, layers, output.shape[1:])

    def _convert(self, node: Any, name: str, values: dict[str, Any], made: LayerList) -> list[Any]:
        require(node.domain in _OWN_DOMAIN, f"operators of {node.domain!r} are not supported")
        for source in filter(None, node.input):
            require(source in values, f"nothing that is supported gives its input {source!r}")
        inputs = [values[source] if source else None for source in node.input]
        attributes = {x.name: self._onnx.helper.get_attribute_value(x) for x in node.attribute}
        if node.op_type == "Constant" and "value" in attributes:
            return [self._onnx.numpy_helper.to_array(attributes["value"])]
        if node.op_type in _FOLDED and not any(isinstance(x, Computed) for x in inputs):
            return self._fold(node, inputs)
        require(node.op_type in OPERATORS, "this operator is not supported")
        require(
            self._takes_floats or self._input not in node.input or node.op_type in _ANY_TYPE,
            "whole numbers round and wrap, so the input must be cast to floats first",
        )
        call = Node(name, inputs, attributes, len(node.output), self._opset, made)
        results = OPERATORS[node.op_type](call)
        return results if isinstance(results, list) else [results]

    def _fold(self, node: Any, inputs: list[Any]) -> list[Any]:
        from onnx.reference import ReferenceEvaluator  # It is slow to import, and seldom needed.

        if node.op_type == "ConstantOfShape":
            require(math.prod(inputs[0].tolist()) <= _LARGEST_FILL, "its result is too large")
        helper = self._onnx.helper
        feeds = {name: x for name, x in zip(node.input, inputs, strict=True) if name}
        ends = [[helper.make_empty_tensor_value_info(x) for x in xs] for xs in (feeds, node.output)]
        evaluator = ReferenceEvaluator(helper.make_graph([node], "", *ends), {"": self._opset})
        return [np.asarray(result) for result in evaluator.run(None, feeds)]
