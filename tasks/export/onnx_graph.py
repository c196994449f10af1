"""An ONNX graph in float64, written as nested calls."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from labelwise.numerics.arrays import Floats


class Graph:
    """Calling it adds a node and names its output. An operand is such a name, or a constant."""

    def __init__(self, taken: list[str]) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._taken = set(taken)

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        inputs = [each if isinstance(each, str) else self._constant(each) for each in operands]
        output = self.unused_name(f"{operator}_{len(self.nodes)}")
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def clip(self, values: str, low: Any, high: Any) -> str:
        """Unlike ONNX's Clip, this takes a limit for each column."""
        return self("Min", self("Max", values, low), high)

    def affine(self, values: str, slope: Any, offset: Any) -> str:
        return self("Add", self("Mul", values, slope), offset)

    def columns(self, values: str, indices: Any) -> str:
        return self("Gather", values, np.asarray(indices, np.int64), axis=1)

    def dot(self, values: str, weights: Floats) -> str:
        """From (rows, n) and (n,) to (rows, 1)."""
        return self("MatMul", values, weights[:, None])

    def row_sums(self, values: str) -> str:
        return self("ReduceSum", values, [1])

    # Runtimes lack the next three operators in float64.

    def cos(self, x: str) -> str:
        return self("Sin", self("Add", x, np.pi / 2))

    def sinh(self, x: str) -> str:
        return self("Mul", self("Sub", self("Exp", x), self("Exp", self("Neg", x))), 0.5)

    def asinh(self, x: str) -> str:
        root = self("Sqrt", self("Add", self("Mul", x, x), 1.0))
        return self("Mul", self("Sign", x), self("Log", self("Add", self("Abs", x), root)))

    def unused_name(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _constant(self, value: Any) -> str:
        name = self.unused_name(f"constant_{len(self.constants)}")
        array = np.asarray(value)
        array = array.astype(np.float64) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, name))
        return name
