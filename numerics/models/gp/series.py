"""Kernel sums for long length scales, where large weights cancel and single precision fails.

Near its anchors a kernel is nearly a quadratic, whose weighted sum needs no pass over them. What
is left of its Taylor series is so small that single precision holds it, and needs no exp().
"""

import numpy as np
from scipy.special import factorial

from labelwise.numerics.arrays import Floats, tiles
from labelwise.numerics.models.gp.matern import lifted, matern_sums

_ORDERS = np.arange(14)
_TILE_CELLS = 2**17
_ROUNDING = 1e-7


def series_sums(
    points: Floats, anchors: Floats, weights: Floats, smoothness: float, tolerance: float
) -> Floats:
    """`matern_sums` to within about `tolerance`. Rows too far for the series are summed in full."""
    series = _series(smoothness)
    first = {np.inf: 2, 1.5: 3, 2.5: 4}[smoothness]  # the lowest power that is left
    allowed = tolerance / np.linalg.norm(weights)
    # The variable is as a rule under half of its bound.
    reach = min(1.0, 2 * (allowed / _ROUNDING / abs(series[first])) ** (1 / first))
    norms, widest = np.linalg.norm(points, axis=1), np.linalg.norm(anchors, axis=1).max()
    is_gaussian = smoothness == np.inf
    bounds = norms * widest if is_gaussian else (norms + widest) * np.sqrt(2 * smoothness)
    near, sums = bounds <= reach, np.empty(len(points))
    sums[~near] = matern_sums(points[~near], anchors, weights, smoothness)
    if is_gaussian:
        left, right, slope = anchors, points[near].T, series[1]
        weights = weights * np.exp(-np.square(anchors).sum(axis=1) / 2)
    else:
        left, slope = 2 * smoothness * lifted(anchors, first=False), series[2]
        right = lifted(points[near], first=True).T
    last = np.flatnonzero(np.abs(series) * reach**_ORDERS > allowed).max(initial=first)
    rest = _rest(left, right, weights, series[first : last + 1], first)
    total = weights.sum() + slope * (weights @ left) @ right + rest
    sums[near] = total * np.exp(-(norms[near] ** 2) / 2) if is_gaussian else total
    return sums


def _series(smoothness: float) -> Floats:
    """Of a Matérn kernel in √(2ν)·r; or, for a Gaussian one, of exp(aᵀx), which is its factor."""
    n = _ORDERS
    if smoothness == np.inf:
        return np.asarray(1 / factorial(n))
    return np.asarray((-1) ** n * (1 - n + (smoothness == 2.5) * n * (n - 1) / 3) / factorial(n))


def _rest(left: Floats, right: Floats, weights: Floats, series: Floats, first: int) -> Floats:
    """Σ_j weights[j]·u^first·polynomial(u). `left @ right` is u for a Gaussian, and else u²."""
    left, right, weights = (each.astype(np.float32) for each in (left, right, weights))
    sums = np.empty(right.shape[1])
    for tile in tiles(len(sums), max(16, _TILE_CELLS // len(weights))):
        u = product = left @ right[:, tile]
        if first > 2:
            u = np.sqrt(np.abs(product, out=product))
        values = u * float(series[-1])
        for coefficient in series[-2::-1].tolist():
            values += coefficient
            values *= u
        values *= product
        if first == 4:
            values *= u
        sums[tile] = weights @ values
    return sums
