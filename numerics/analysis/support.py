"""The region that the pool and the labels cover, for flagging extrapolation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from labelwise.numerics.arrays import Bools, Floats, tiles

_ANCHORS = 256
_TILE_ROWS = 1024
_RANGE_MARGIN = 0.02
_RIDGE = 0.01


@dataclass(frozen=True)
class Support:
    """Rows within each input's range, and within `radius` of an anchor after whitening."""

    bounds: Floats
    whitening: Floats
    anchors: Floats
    radius: float

    @classmethod
    def fit(cls, labelled: Floats, reference: Floats) -> Self:
        rows = np.vstack([reference, labelled])
        low, high = rows.min(axis=0), rows.max(axis=0)
        margin = (high - low) * max(_RANGE_MARGIN, 2 / len(rows)) + 1e-9
        centred = reference - reference.mean(axis=0)
        variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
        whitening = axes / np.sqrt(np.maximum(variances, 0) + _RIDGE)
        points = rows @ whitening
        anchors, radius = _cover(points, min(_ANCHORS, 1 + len(rows) // 8))
        return cls(np.array([low - margin, high + margin]), whitening, anchors, 1.25 * radius)

    def excludes(self, Z: Floats) -> Bools:
        outside: Bools = np.asarray(((self.bounds[0] > Z) | (self.bounds[1] < Z)).any(axis=1))
        anchor_norms = np.einsum("ij,ij->i", self.anchors, self.anchors)
        for tile in tiles(len(Z), _TILE_ROWS):
            points = Z[tile] @ self.whitening
            squares = points @ (-2 * self.anchors.T)
            squares += anchor_norms
            nearest = squares.min(axis=1) + np.einsum("ij,ij->i", points, points)
            outside[tile] |= nearest > self.radius**2 + 1e-6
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


def _cover(points: Floats, count: int) -> tuple[Floats, float]:
    """Farthest-point anchors, and the distance within which every point has one."""
    norms = np.einsum("ij,ij->i", points, points)
    nearest = np.full(len(points), np.inf)
    chosen: list[int] = []
    for _ in range(count):
        chosen.append(int(np.argmax(nearest)))
        nearest = np.minimum(nearest, norms - 2 * (points @ points[chosen[-1]]) + norms[chosen[-1]])
    return points[chosen], float(np.sqrt(max(nearest.max(), 0.0)))
