"""The models of classes and curves as ONNX nodes. Each writer mirrors the model's own code."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from labelwise.numerics.arrays import Floats
from labelwise.numerics.kinds.classifier import CLIP, TREES_SHARE, Classifier
from labelwise.numerics.kinds.curves import Band
from labelwise.numerics.kinds.dynamics import LinearSystem
from labelwise.numerics.kinds.kernel import SharedKernel
from labelwise.tasks.export.onnx_graph import Graph
from labelwise.tasks.export.onnx_models import (
    write_matern,
    write_squared_distances,
    write_trees,
    write_warp,
)
from labelwise.tasks.model.kinds.classes import ClassFit
from labelwise.tasks.model.kinds.curves import CurveFit

# The matrix exponential: a Taylor series of a fraction of the step, squared back up.
_TERMS, _SQUARINGS = 10, 6


class Output(NamedTuple):
    """A node, its type, and its shape after the rows."""

    node: str
    kind: int
    shape: list[int]


def _classes(graph: Graph, fit: ClassFit, Z: str) -> dict[str, Output]:
    scores, calibration, names = _scores(graph, fit.classifier, Z), fit.calibration, fit.kind.names
    chances: Any = (1 - calibration.weights.sum()) / len(names)
    for sharpness, weight in zip(calibration.sharpness, calibration.weights, strict=True):
        softmax = graph("Softmax", graph("Mul", scores, sharpness), axis=1)
        chances = graph.affine(softmax, weight, chances)
    is_whole = fit.classes.dtype.kind == "i"
    values = fit.classes if is_whole else np.array(names, dtype=object)
    best = graph("Gather", values, graph("ArgMax", chances, axis=1, keepdims=0))
    return {
        "pred": Output(best, TensorProto.INT64 if is_whole else TensorProto.STRING, []),
        "prob": Output(chances, TensorProto.DOUBLE, [len(names)]),
    }


def _scores(graph: Graph, model: Classifier, Z: str) -> str:
    clipped = graph("Mul", graph("Tanh", graph("Div", Z, CLIP)), CLIP)
    views, anchors = (clipped, write_warp(graph, model.warp, Z)), model.views(model.anchors)
    total = graph("Mul", write_trees(graph, model.trees, views[True]), TREES_SHARE)
    for voter in model.voters:
        view = int(voter.is_warped)
        covariances = _between(graph, voter.kernel, views[view], anchors[view])
        votes = graph("MatMul", covariances, voter.weights)
        total = graph.affine(votes, (1 - TREES_SHARE) / len(model.voters), total)
    return total


def _between(graph: Graph, kernel: SharedKernel, X: str, anchors: Floats) -> str:
    points = graph("Mul" if kernel.metric.ndim == 1 else "MatMul", X, kernel.metric)
    squares = write_squared_distances(graph, points, kernel.embed(anchors))
    return graph("Add", write_matern(graph, squares, kernel.smoothness), 1.0)


def _curve(graph: Graph, fit: CurveFit, Z: str) -> dict[str, Output]:
    model, X = fit.model, write_warp(graph, fit.model.warp, Z)

    def summed(total: Any, bands: tuple[Band, ...]) -> str:
        for band in bands:
            scores = graph("MatMul", _between(graph, band.kernel, X, model.anchors), band.weights)
            total = graph("Add", graph("MatMul", scores, band.shapes), total)
        return str(total)

    curves = summed(model.centre, model.bands)
    if response := model.response:
        parameters = summed(response.centre, response.bands)
        curves = graph("Add", curves, _responses(graph, response.system, parameters))
    values = graph("Mul", curves, model.unit)
    return {"pred": Output(values, TensorProto.DOUBLE, [len(model.centre)])}


def _responses(graph: Graph, system: LinearSystem, parameters: str) -> str:
    order, identity = system.order, np.eye(system.order)
    coefficients = graph("Unsqueeze", graph.columns(parameters, range(order)), [1])
    companion = graph.affine(coefficients, -identity[:, -1:], np.eye(order, k=1))
    leap: Any = identity
    for term in range(_TERMS, 0, -1):
        size = system.step / 2**_SQUARINGS / term
        leap = graph.affine(graph("MatMul", companion, leap), size, identity)
    for _ in range(_SQUARINGS):
        leap = graph("MatMul", leap, leap)
    states = graph("Unsqueeze", graph.columns(parameters, range(order, 2 * order)), [2])
    for _ in range(int(np.ceil(np.log2(system.points)))):
        states = graph("Concat", states, graph("MatMul", leap, states), axis=2)
        leap = graph("MatMul", leap, leap)
    curves = graph.columns(graph.columns(states, 0), range(system.points))
    curves = graph("Add", curves, graph.columns(parameters, [2 * order]))
    return graph.clip(graph("Where", graph("IsNaN", curves), 0.0, curves), *system.limits)


# Each gives its outputs by what follows the target's name.
KIND_WRITERS: dict[type, Callable[[Graph, Any, str], dict[str, Output]]] = {
    ClassFit: _classes,
    CurveFit: _curve,
}
