"""The encoding and the network as one ONNX graph in float64, with an input for each column."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from labelwise.numerics.features.encoding import Encoding, Operation
from labelwise.numerics.models.network import Network
from labelwise.storage.tables import Column
from labelwise.storage.tables.schema import UNSEEN
from labelwise.storage.tables.values.cells import MISSING_LEVELS
from labelwise.tasks.model.stored_model import StoredModel

# Old enough for the runtimes that people have installed.
_OPSETS = {"": 17, "ai.onnx.ml": 2}
_IR_VERSION = 8
_MEANINGS = {
    "number": "A number; NaN if missing.",
    "date": "Days since 1970-01-01; NaN if missing.",
    "category": "The level as text; empty if missing.",
}


class _Graph:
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

    def unused_name(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _constant(self, value: Any) -> str:
        name = self.unused_name(f"constant_{len(self.constants)}")
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def onnx_file(model: StoredModel, *, version: int) -> bytes:
    """`model` has one target. Each input, and the output, has shape (rows,)."""
    (network,), (target,), columns = model.networks, model.outcome.targets, model.schema.columns
    graph = _Graph([column.name for column in columns])
    output = graph.unused_name(f"{target.name}_pred")
    raw = graph("Concat", *(_raw_column(graph, column) for column in columns), axis=1)
    values = _evaluate(graph, network, _encode(graph, model.encoding, raw))
    graph.nodes.append(helper.make_node("Identity", [values], [output]))
    inputs = [
        helper.make_tensor_value_info(
            column.name,
            TensorProto.STRING if column.kind == "category" else TensorProto.DOUBLE,
            ["rows"],
            _MEANINGS[column.kind],
        )
        for column in columns
    ]
    outputs = [helper.make_tensor_value_info(output, TensorProto.DOUBLE, ["rows"])]
    built = helper.make_model(
        helper.make_graph(graph.nodes, "recovered network", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="labelwise",
    )
    about = {"format": version, "target": target.name, "residual": target.recovery_residual}
    helper.set_model_props(built, {name: str(value) for name, value in about.items()})
    return bytes(built.SerializeToString())


def _raw_column(graph: _Graph, column: Column) -> str:
    values = column.name
    if column.kind == "category":
        codes = dict.fromkeys(sorted({"", *MISSING_LEVELS}), np.nan)
        codes |= {level: float(code) for code, level in enumerate(column.levels)}
        values = graph(
            "LabelEncoder",
            values,
            domain="ai.onnx.ml",
            keys_strings=list(codes),
            values_floats=list(codes.values()),
            default_float=float(UNSEEN),
        )
        values = graph("Cast", values, to=TensorProto.DOUBLE)
    return graph("Unsqueeze", values, [1])


def _encode(graph: _Graph, encoding: Encoding, raw: str) -> str:
    """As `Encoding.__call__`."""
    inputs = cells = graph("Gather", raw, encoding.source, axis=1)

    def apply(where: Any, values: str) -> str:
        return graph("Where", where, values, inputs)

    if (levels := encoding.operation == Operation.LEVEL).any():
        matches = graph("Cast", graph("Equal", cells, encoding.parameter), to=TensorProto.DOUBLE)
        inputs = apply(levels, graph("Where", graph("Greater", cells, -0.5), matches, np.nan))
    if (flags := encoding.operation == Operation.MISSING).any():
        inputs = apply(flags, graph("Cast", graph("IsNaN", cells), to=TensorProto.DOUBLE))
    if (cycles := np.isin(encoding.operation, (Operation.SINE, Operation.COSINE))).any():
        angles = graph("Mul", cells, 2 * np.pi / np.where(cycles, encoding.parameter, 1.0))
        # Older runtimes have Sin in float64, but not Cos.
        phases = np.where(encoding.operation == Operation.COSINE, np.pi / 2, 0.0)
        inputs = apply(cycles, graph("Sin", graph("Add", angles, phases)))
    inputs = graph("Div", graph("Sub", inputs, encoding.center), encoding.scale)
    return graph("Where", graph("IsNaN", inputs), 0.0, inputs)


def _evaluate(graph: _Graph, network: Network, inputs: str) -> str:
    """As `Network.predict`."""
    if limit := float(network.clip):
        inputs = graph("Mul", graph("Tanh", graph("Div", inputs, limit)), limit)
    weights, biases, outputs = (v.astype(np.float64) for v in (network.W, network.b, network.a))
    hidden = _activate(graph, network, graph("Gemm", inputs, weights, biases))
    values = graph("Gemm", hidden, outputs[:, None] / np.sqrt(len(outputs)), [float(network.c)])
    return graph("Squeeze", values, [1])


def _activate(graph: _Graph, network: Network, z: str) -> str:
    if network.activation == "relu":
        return graph("Max", z, 0.0)
    if network.activation == "tanh":
        return graph("Tanh", z)
    if network.activation == "polynomial":
        degree = float(network.degree)
        return graph("Pow", graph("Add", graph("Div", z, degree), 1.0), degree)
    gate = graph("Add", graph("Mul", graph("Tanh", graph("Mul", z, 0.5)), 0.5), 0.5)
    return gate if network.activation == "sigmoid" else graph("Mul", z, gate)
