"""Writing an ONNX graph a node at a time."""

from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from unskew.core.version import VERSION

OPSETS = {"": 20, "ai.onnx.ml": 3}
IR_VERSION = 10
INNER = "unskew/"  # in front of every name but the inputs' and the outputs'
ROWS = "rows"


class Graph:
    """A value is known by its name. Any other argument of a node becomes a constant."""

    def __init__(self) -> None:
        self._graph = onnx.GraphProto(name="unskew")
        self._functions: list[onnx.FunctionProto] = []
        self._opsets = dict(OPSETS)
        self._names = (f"{INNER}{number}" for number in count())

    def input(self, name: str, dtype: Any, *shape: int) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, _type(dtype), [ROWS, *shape]))
        return name

    def output(self, name: str, value: str, dtype: Any, *shape: int) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, _type(dtype), [ROWS, *shape]))

    def node(self, kind: str, *arguments: Any, **attributes: Any) -> str:
        inputs = [a if isinstance(a, str) else self.constant(a) for a in arguments]
        name = next(self._names)
        self._graph.node.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def cast(self, value: str, dtype: Any) -> str:
        return self.node("Cast", value, to=_type(dtype))

    def call(self, model: onnx.ModelProto, value: str) -> str:
        """Take in another model, which has one input and one output."""
        inner = onnx.compose.add_prefix(model, next(self._names) + "/", rename_functions=False)
        self._graph.node.append(helper.make_node("Identity", [value], [inner.graph.input[0].name]))
        self._graph.node.extend(inner.graph.node)
        self._graph.initializer.extend(inner.graph.initializer)
        for node in self._graph.node:
            node.ClearField("metadata_props")  # stack traces, with this machine's paths
        self._functions += inner.functions
        self._opsets |= {opset.domain: opset.version for opset in inner.opset_import}
        return inner.graph.output[0].name

    def model(self, metadata: dict[str, str]) -> onnx.ModelProto:
        model = helper.make_model(
            self._graph,
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(*opset) for opset in self._opsets.items()],
            functions=self._functions,
            producer_name="unskew",
            producer_version=VERSION,
        )
        helper.set_model_props(model, metadata)
        return model

    def constant(self, value: Any) -> str:
        name = next(self._names)
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def _type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
