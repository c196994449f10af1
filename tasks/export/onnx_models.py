"""Each kind of model as ONNX nodes. A writer mirrors its `predict`, to a column (rows, 1)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from labelwise.numerics.arrays import Floats
from labelwise.numerics.features.warping import Warp
from labelwise.numerics.models.boosting import BoostedTrees
from labelwise.numerics.models.candidate import Member
from labelwise.numerics.models.committee import Committee
from labelwise.numerics.models.gp.kernel import (
    FREQUENCIES,
    WAVE_SIZES,
    WAVES,
    KernelModel,
    Trend,
)
from labelwise.numerics.models.gp.wide_kernel import FARTHEST, TINY, WideModel
from labelwise.numerics.models.network import Network
from labelwise.numerics.models.predictor import Predictor
from labelwise.numerics.models.trees import Trees
from labelwise.tasks.export.onnx_graph import Graph


def write_blend(graph: Graph, predictor: Predictor, Z: str) -> str:
    blend: Any = predictor.centre
    for share, member in zip(predictor.shares, predictor.members, strict=True):
        if share:
            blend = graph.affine(_member(graph, member, Z), share * predictor.unit, blend)
    return str(blend)


def write_network(graph: Graph, network: Network, inputs: str) -> str:
    if limit := float(network.clip):
        inputs = graph("Mul", graph("Tanh", graph("Div", inputs, limit)), limit)
    hidden = _activate(graph, network, graph("Gemm", inputs, network.W, network.b))
    return graph("Add", graph.dot(hidden, network.a / np.sqrt(len(network.a))), float(network.c))


def write_trees(graph: Graph, trees: Trees, Z: str) -> str:
    """All trees step down together, since ONNX's own tree operator sums in single precision."""
    cells = graph("Cast", graph("Cast", Z, to=TensorProto.FLOAT), to=TensorProto.DOUBLE)
    indices = (trees.splits.astype(np.int64), trees.children.ravel().astype(np.int64))
    splits, children, thresholds = (graph("Identity", v) for v in (*indices, trees.thresholds))
    nodes = graph("Expand", trees.roots.astype(np.int64), graph("Shape", graph.columns(Z, [0])))
    level = trees.roots
    while len(level := level[trees.children[level, 0] != level]):
        values = graph("GatherElements", cells, graph("Gather", splits, nodes), axis=1)
        above = graph("Greater", values, graph("Gather", thresholds, nodes))
        side = graph("Cast", above, to=TensorProto.INT64)
        nodes = graph("Gather", children, graph.affine(nodes, 2, side))
        level = trees.children[level].ravel()
    leaves = graph("Gather", trees.values / np.float64(len(trees.roots)), nodes)
    return graph("ReduceSum", leaves, [1], keepdims=0)


def _activate(graph: Graph, network: Network, z: str) -> str:
    if network.activation == "relu":
        return graph("Max", z, 0.0)
    if network.activation == "tanh":
        return graph("Tanh", z)
    if network.activation == "polynomial":
        degree = float(network.degree)
        return graph("Pow", graph.affine(z, 1 / degree, 1.0), degree)
    gate = graph.affine(graph("Tanh", graph("Mul", z, 0.5)), 0.5, 0.5)
    return gate if network.activation == "sigmoid" else graph("Mul", z, gate)


def _member(graph: Graph, member: Member, Z: str) -> str:
    warped = WRITERS[type(member.model)](graph, member.model, Z)
    if not member.warp.bent:
        return _unwarp(graph, member.warp, warped)
    warped = graph("Add", graph.clip(warped, *member.limits), [-member.error, member.error])
    return graph.dot(_unwarp(graph, member.warp, warped), np.full(2, 0.5))


def write_warp(graph: Graph, warp: Warp, values: str) -> str:
    bent = graph.asinh(graph("Div", graph("Sub", values, warp.centre), warp.width))
    return graph("Div", graph("Sub", bent, warp.offset), warp.scale)


def _unwarp(graph: Graph, warp: Warp, warped: str) -> str:
    bent = graph.affine(warped, warp.scale, warp.offset)
    return graph.affine(graph.sinh(bent), warp.width, warp.centre)


def _committee(graph: Graph, model: Committee, Z: str) -> str:
    return write_network(graph, model.network, write_warp(graph, model.covariance.warp, Z))


def _kernel_model(graph: Graph, model: KernelModel, Z: str) -> str:
    kernel = model.covariance
    warped = write_warp(graph, kernel.warp, Z)
    features = _trend(graph, kernel.trend, Z, warped, len(kernel.bends))
    total = graph.dot(features, kernel.trend_sizes * model.trend_weights)
    bent = _bend(graph, kernel.bends, warped) if kernel.bends.any() else warped
    for metric, anchors, weights in model.terms():
        squares = write_squared_distances(graph, graph("MatMul", bent, metric), anchors)
        covariances = write_matern(graph, squares, kernel.smoothness)
        total = graph("Add", total, graph.dot(covariances, weights))
    return total


def _boosted_trees(graph: Graph, model: BoostedTrees, Z: str) -> str:
    return graph("Add", write_trees(graph, model.trees, Z), model.offset)


def _wide_model(graph: Graph, model: WideModel, Z: str) -> str:
    kernel = model.covariance
    anchors, (constant, *sizes, _) = model.anchors[:, : len(kernel.origin)], kernel.sizes
    cells = graph.clip(
        graph("Sub", write_warp(graph, kernel.warp, Z), kernel.origin), -FARTHEST, FARTHEST
    )
    cells = graph("Div", cells, kernel.length)
    own, theirs = graph.row_sums(graph("Mul", cells, cells)), np.square(anchors).sum(axis=1)
    products = graph("MatMul", cells, anchors.T)
    union = graph("Sub", graph("Add", own, theirs + TINY), products)
    gaps = graph("Sub", graph("Sqrt", own), np.sqrt(theirs))
    terms = [
        products,
        graph("Div", graph("Add", products, TINY), union),
        graph("Exp", graph("Mul", graph("Mul", gaps, gaps), -2.0)),
    ]
    total = _kernel_model(graph, model.focused_part(), graph.columns(Z, kernel.columns))
    for size, term in zip(sizes, terms, strict=True):
        total = graph("Add", total, graph.dot(term, size * model.weights))
    return graph("Add", total, constant * model.weights.sum())


def _trend(graph: Graph, trend: Trend, Z: str, warped: str, inputs: int) -> str:
    parts = [graph("Pad", graph("Div", warped, np.sqrt(inputs)), [0, 1, 0, 0], 1.0)]
    if len(trend.raw):
        parts.append(graph.clip(graph.columns(Z, trend.raw), *trend.raw_bounds))
    if count := len(trend.wavy):
        low, high = np.repeat(trend.wavy_bounds, WAVES, axis=1)
        places = graph("Sub", graph.columns(warped, np.repeat(trend.wavy, WAVES)), low)
        places = graph.clip(graph("Div", places, high - low), 0.0, 1.0)
        waves = graph.cos(graph("Mul", places, np.tile(FREQUENCIES, count)))
        parts.append(graph("Mul", waves, np.tile(WAVE_SIZES, count)))
    return graph("Concat", *parts, axis=1)


def _bend(graph: Graph, bends: Floats, warped: str) -> str:
    """As `Kernel.bend`, with the shapes of `bend_basis`."""
    slow = graph("Mul", warped, 0.6)
    shapes = [
        graph("Sub", graph("Sin", slow), slow),
        graph.cos(slow),
        graph("Sin", graph("Mul", warped, 1.5)),
    ]
    for shape, sizes in zip(shapes, (bends * [2 / 0.6, 1 / 0.6, 1 / 2]).T, strict=True):
        warped = graph.affine(shape, sizes, warped)
    return warped


def write_squared_distances(graph: Graph, points: str, anchors: Floats) -> str:
    partial = graph("Gemm", points, -2 * anchors.T, np.square(anchors).sum(axis=1))
    return graph("Abs", graph("Add", partial, graph.row_sums(graph("Mul", points, points))))


def write_matern(graph: Graph, squares: str, smoothness: float) -> str:
    if smoothness == np.inf:
        return graph("Exp", graph("Mul", squares, -0.5))
    r = graph("Sqrt", graph("Mul", squares, 2 * smoothness))
    factor = graph("Add", r, 1.0)
    if smoothness == 2.5:
        factor = graph.affine(squares, 5 / 3, factor)
    return graph("Mul", factor, graph("Exp", graph("Neg", r)))


WRITERS: dict[type, Callable[[Graph, Any, str], str]] = {
    KernelModel: _kernel_model,
    Committee: _committee,
    BoostedTrees: _boosted_trees,
    WideModel: _wide_model,
}
