"""Matérn covariances between rows, a cache-sized tile at a time."""

from collections.abc import Iterator

import numpy as np

from labelwise.numerics.arrays import Floats, cached_tiles, tiles

# Past this, exp() would turn subnormal, which is slow.
_FARTHEST = 60.0
_TILE_BYTES = 2**20


def squared_distances(points: Floats, others: Floats) -> Floats:
    squares: Floats = lifted(points, first=True) @ lifted(others, first=False).T
    np.abs(squares, out=squares)
    return squares


def lifted(points: Floats, *, first: bool) -> Floats:
    """Two more columns let one matrix product give ‖a‖² + ‖b‖² − 2aᵀb."""
    norms, ones = np.einsum("ij,ij->i", points, points), np.ones(len(points), points.dtype)
    return np.column_stack([points, norms, ones] if first else [-2 * points, ones, norms])


def matern(squares: Floats, smoothness: float) -> tuple[Floats, Floats]:
    """k(r) and −k′(r)/r for ν = 3/2, 5/2 or ∞, from r², which is overwritten."""
    if smoothness == np.inf:
        squares *= -0.5
        value = np.exp(np.maximum(squares, -_FARTHEST, out=squares), out=squares)
        return value, value.copy()
    squares *= 2 * smoothness
    r = np.sqrt(np.minimum(squares, _FARTHEST**2, out=squares))
    decay = np.negative(r)
    np.exp(decay, out=decay)
    r += 1
    r *= decay
    if smoothness == 1.5:
        decay *= 3
        return r, decay
    squares *= decay
    squares *= 1 / 3
    squares += r
    r *= 5 / 3
    return squares, r


def matern_tiles(
    points: Floats, others: Floats, smoothness: float
) -> Iterator[tuple[slice, Floats]]:
    left, right = lifted(points, first=True), lifted(others, first=False).T.copy()
    for tile in cached_tiles(len(points), len(others)):
        squares = left[tile] @ right
        yield tile, matern(np.abs(squares, out=squares), smoothness)[0]


def matern_sums(points: Floats, anchors: Floats, weights: Floats, smoothness: float) -> Floats:
    """Σ_j weights[j]·k(point, anchors[j]), in the anchors' precision.

    Predicting a whole pool is mostly this, so it passes over a tile as seldom as it can.
    """
    is_gaussian = smoothness == np.inf
    left = lifted(anchors, first=False) * (-0.5 if is_gaussian else 2 * smoothness)
    right = np.ones((left.shape[1], len(points)), anchors.dtype)
    right[:-2] = points.T
    np.einsum("ij,ij->j", right[:-2], right[:-2], out=right[-2])
    # By the triangle inequality, no distance is longer.
    reach = np.sqrt(right[-2].max(initial=0)) + np.linalg.norm(anchors, axis=1).max()
    step, sums = max(16, _TILE_BYTES // weights.nbytes), np.empty(len(points))
    memory = np.empty((3, min(step, len(points)) * len(anchors)), anchors.dtype)
    for tile in tiles(len(points), step):
        squares, r, decay = memory[:, : len(sums[tile]) * len(anchors)].reshape(3, len(anchors), -1)
        np.matmul(left, right[:, tile], out=squares)
        if is_gaussian:
            if reach**2 / 2 > _FARTHEST:
                np.clip(squares, -_FARTHEST, 0, out=squares)
            sums[tile] = weights @ np.exp(squares, out=squares)
            continue
        np.abs(squares, out=squares)
        if 2 * smoothness * reach**2 > _FARTHEST**2:
            np.clip(squares, 0, _FARTHEST**2, out=squares)
        r = np.sqrt(squares, out=squares if smoothness == 1.5 else r)
        np.exp(np.negative(r, out=decay), out=decay)
        if smoothness == 2.5:
            r += np.multiply(squares, 1 / 3, out=squares)
        r += 1
        sums[tile] = weights @ np.multiply(r, decay, out=r)
    return sums
