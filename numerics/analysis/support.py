"""The region that the pool and the labels cover, for flagging extrapolation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from labelwise.numerics.arrays import Bools, Floats, Ints, stream, tiles

_ANCHORS = 256
_MOST_AXES = 256
_CENTRAL_ANCHORS = 16
_TILE_ROWS = 4096
_RANGE_MARGIN = 0.02
_RIDGE = 0.01
_LEFT_OUT_ROWS = 2048
# The share of rows like the pool's that each of the two limits may flag.
_FALSE_ALARMS = 0.015
_SLACK = 1.25


@dataclass(frozen=True)
class Support:
    """Rows within each input's range, and within `radius` of an anchor after whitening."""

    bounds: Floats
    whitening: Floats
    anchors: Floats
    radius: float

    @classmethod
    def fit(cls, labelled: Floats, reference: Floats) -> Self:
        """Both limits leave room for new rows like the reference's, judged by leaving each out.

        With many inputs, nearly every new row is extreme in some way that no known row is.
        """
        rows = np.vstack([reference, labelled])
        low, high = rows.min(axis=0), rows.max(axis=0)
        margin = (high - low) * max(_RANGE_MARGIN, 2 / len(rows), _usual_overshoot(reference))
        # An input that varies in the pool but not here is rare, and is left to the distance.
        margin[low == high] = np.inf
        centre = reference.mean(axis=0)
        whitening = _whitening(reference - centre)
        points = rows @ whitening
        chosen, cover = _cover(points, min(_ANCHORS, 1 + len(rows) // 8))
        distances = _left_out_distances(points - centre @ whitening, chosen, len(reference))
        radius = max(_SLACK * cover, float(np.quantile(distances, 1 - _FALSE_ALARMS)))
        return cls(np.array([low - margin, high + margin]), whitening, points[chosen], radius)

    def excludes(self, Z: Floats) -> Bools:
        """The most central anchors clear most rows, so the others are seldom looked at."""
        central = np.argsort(np.square(self.anchors - self.anchors.mean(axis=0)).sum(axis=1))
        groups = np.split(self.anchors[central], [_CENTRAL_ANCHORS])
        outside = np.empty(len(Z), dtype=bool)
        for tile in tiles(len(Z), _TILE_ROWS):
            rows = np.asfortranarray(Z[tile])
            outside[tile] = ((self.bounds[0] > rows) | (self.bounds[1] < rows)).any(axis=1)
            far, points = np.arange(len(rows)), self.whitening.T @ rows.T
            for anchors in groups:
                squares = -2 * anchors @ points
                squares += np.square(anchors).sum(axis=1, keepdims=True)
                nearest = squares.min(axis=0, initial=np.inf) + np.square(points).sum(axis=0)
                beyond = np.flatnonzero(nearest > self.radius**2 + 1e-6)
                far, points = far[beyond], points[:, beyond]
            outside[tile][far] = True
        return outside

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {
            "bounds": self.bounds,
            "whitening": self.whitening,
            "anchors": self.anchors,
            "radius": np.array(self.radius),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        radius = float(arrays["radius"])
        return cls(arrays["bounds"], arrays["whitening"], arrays["anchors"], radius)


def _whitening(centred: Floats) -> Floats:
    """Many inputs are first projected at random, which keeps distances and spares memory."""
    width = centred.shape[1]
    if width > _MOST_AXES:
        projection = stream(0, "support").normal(size=(width, _MOST_AXES)) / np.sqrt(width)
        return np.asarray(projection @ _whitening(centred @ projection))
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    return np.asarray(axes / np.sqrt(np.maximum(variances, 0) + _RIDGE))


def _cover(points: Floats, count: int) -> tuple[Ints, float]:
    """Farthest-point anchors, and the distance within which every point has one."""
    norms = np.einsum("ij,ij->i", points, points)
    nearest = np.full(len(points), np.inf)
    chosen: list[int] = []
    for _ in range(count):
        chosen.append(int(np.argmax(nearest)))
        nearest = np.minimum(nearest, norms - 2 * (points @ points[chosen[-1]]) + norms[chosen[-1]])
    return np.array(chosen), float(np.sqrt(max(nearest.max(), 0.0)))


def _usual_overshoot(reference: Floats) -> float:
    """How far all but a few rows stray past the others' range in any input, as a share of it."""
    if len(reference) < 3:
        return 0.0
    overshoots = np.zeros(len(reference))
    for values in (reference.copy(), -reference):
        top = values.max(axis=0)
        places = (values == top).argmax(axis=0)
        values[places, np.arange(len(top))] = bottom = values.min(axis=0)
        others = (second := values.max(axis=0)) - bottom
        np.maximum.at(overshoots, places, (top - second) / np.where(others > 0, others, np.inf))
    return float(np.quantile(overshoots, 1 - _FALSE_ALARMS, method="lower"))


def _left_out_distances(points: Floats, chosen: Ints, count: int) -> Floats:
    """Distances to the nearest other anchor, had the whitening not seen the row itself.

    The first `count` of the centred `points` are those that it saw. By Sherman and Morrison,
    leaving x out adds (vᵀx)² / (count − ‖x‖²) to the squared length of any v.
    """
    own, anchors = points[: min(count, _LEFT_OUT_ROWS)], points[chosen]
    norms, products = np.einsum("ij,ij->i", own, own)[:, None], own @ anchors.T
    squares = norms - 2 * products + np.einsum("ij,ij->i", anchors, anchors)
    squares += (norms - products) ** 2 / np.maximum(count - 1 - norms, 1e-9)
    if len(chosen) > 1:
        itself = np.flatnonzero(chosen < len(own))
        squares[chosen[itself], itself] = np.inf
    return np.asarray(np.sqrt(np.maximum(squares.min(axis=1), 0)))
