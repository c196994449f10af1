"""A stored model as one ONNX file: from its columns, through the encoding, to each target."""

from itertools import combinations_with_replacement

import numpy as np
from onnx import TensorProto, helper

from labelwise.numerics.arrays import Bools
from labelwise.numerics.errors import InputError
from labelwise.numerics.features.encoding import Encoding, Operation
from labelwise.numerics.features.target_scale import TargetScale
from labelwise.numerics.models.predictor import Predictor
from labelwise.storage.tables import Column
from labelwise.storage.tables.schema import UNSEEN
from labelwise.storage.tables.values.cells import MISSING_LEVELS
from labelwise.tasks.export.onnx_graph import Graph
from labelwise.tasks.export.onnx_kinds import KIND_WRITERS
from labelwise.tasks.export.onnx_models import write_blend, write_network
from labelwise.tasks.model.stored_model import StoredModel
from labelwise.tasks.scoring.bases import OwnBasis

# Old enough for the runtimes that people have installed.
_OPSETS = {"": 17, "ai.onnx.ml": 2}
_IR_VERSION = 8
_LARGEST_EXPONENT = 700.0
_MEANINGS = {
    "number": "A number; NaN if missing.",
    "date": "Days since 1970-01-01; NaN if missing.",
    "category": "The level as text; empty if missing.",
}


def onnx_file(model: StoredModel, *, by_network: bool, version: int) -> bytes:
    """There is an input for each column and an output for each target, by row."""
    columns = model.schema.columns
    graph = Graph([column.name for column in columns])
    names = [graph.unused_name(f"{target}_pred") for target in model.targets]
    raw = graph("Concat", *(_raw_column(graph, column) for column in columns), axis=1)
    modelled = _modelled(graph, model, raw, by_network) if model.fits else []
    for name, fit, values in zip(names, model.fits, modelled, strict=True):
        values = _in_own_units(graph, fit.scale, values)
        graph.nodes.append(helper.make_node("Identity", [graph("Squeeze", values, [1])], [name]))
    inputs = [
        helper.make_tensor_value_info(
            column.name,
            TensorProto.STRING if column.kind == "category" else TensorProto.DOUBLE,
            ["rows"],
            _MEANINGS[column.kind],
        )
        for column in columns
    ]
    outputs = [helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["rows"]) for name in names]
    for target, other in {} if by_network else model.others.items():
        written = KIND_WRITERS[type(other)](graph, other, _encode(graph, model.encoding, raw))
        for end, (node, kind, shape) in written.items():
            name = graph.unused_name(f"{target}_{end}")
            graph.nodes.append(helper.make_node("Identity", [node], [name]))
            outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))
    title = "recovered network" if by_network else "fitted model"
    built = helper.make_model(
        helper.make_graph(graph.nodes, title, inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="labelwise",
    )
    residual = model.outcome.targets[0].recovery_residual if by_network else 0.0
    about = {
        "format": version,
        "target": ", ".join(model.targets if by_network else model.names),
        "residual": residual,
    }
    helper.set_model_props(built, {name: str(value) for name, value in about.items()})
    return bytes(built.SerializeToString())


def _in_own_units(graph: Graph, scale: TargetScale, values: str) -> str:
    """As `TargetScale.inverse`."""
    if scale.log:
        values = graph("Exp", graph.clip(values, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))
    return graph.clip(values, float(scale.low), float(scale.high))


def _modelled(graph: Graph, model: StoredModel, raw: str, by_network: bool) -> list[str]:
    """(rows, 1) for each target, on its scale."""
    if by_network or model.basis == "network":
        inputs = _encode(graph, model.encoding, raw)
        return [write_network(graph, network, inputs) for network in model.networks]
    if isinstance(model.basis, OwnBasis):
        raise InputError(
            f"The model calls your function {model.basis.reference}, which ONNX cannot hold. "
            "Export the recovered network instead, with --what network."
        )
    if model.basis is None:
        inputs = _encode(graph, model.encoding, raw)
    else:
        inputs = _monomials(graph, model, raw, model.basis)
    return [
        write_blend(graph, fit.predictor, inputs)
        if isinstance(fit.predictor, Predictor)
        else graph.dot(inputs, fit.predictor)
        for fit in model.fits
    ]


def _monomials(graph: Graph, model: StoredModel, raw: str, degree: int) -> str:
    """As `polynomial_basis`: each is a product of `degree` factors from 1 and the inputs."""
    if degree > 1:
        odd_rows = np.tile([[float(UNSEEN)], [np.nan]], len(model.schema.columns))
        for_unseen, for_blank = model.encoding.with_usual_levels(odd_rows)
        raw = graph("Where", graph("Equal", raw, float(UNSEEN)), for_unseen, raw)
        raw = graph("Where", graph("IsNaN", raw), for_blank, raw)
    encoding = model.encoding.without_first_levels()
    factors = graph("Pad", _encode(graph, encoding, raw), [0, 1, 0, 0], 1.0)
    first, *rest = np.transpose([*combinations_with_replacement(range(encoding.width + 1), degree)])
    products = graph.columns(factors, first)
    for indices in rest:
        products = graph("Mul", products, graph.columns(factors, indices))
    return products


def _raw_column(graph: Graph, column: Column) -> str:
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


def _encode(graph: Graph, encoding: Encoding, raw: str) -> str:
    """As `Encoding.__call__`."""
    inputs = cells = graph("Gather", raw, encoding.source, axis=1)

    def apply(where: Bools, values: str) -> str:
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
    inputs = graph("Where", graph("IsNaN", inputs), 0.0, inputs)
    return graph.clip(inputs, encoding.low, encoding.high) if encoding.clips else inputs
