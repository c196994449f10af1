"""Pivotal sampling, balanced for least squares.

The fit's error is about Σ u_i v_i r_i, for residuals r that no one has seen. If r is a smooth
random function with covariance κ, the expected square of that sum is a quadratic form in the
kernel (v·v′)κ(x, x′). So draw several times too many rows, then halve them again and again: pair
up similar rows, and keep one of each pair so that the form stays small. A fair coin swaps the two
halves, so every row's inclusion probability is known and the weights stay unbiased. This is
kernel thinning (Dwivedi and Mackey 2021) with a local search in place of its random walk.
"""

from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy.linalg import lapack

from labelwise.numerics.arrays import Floats, Ints, tiles
from labelwise.numerics.models.gp.matern import squared_distances
from labelwise.numerics.sampling.pivotal import inclusion_probabilities, pivotal_sample

_GROUP_ROWS = 4096
_STRIP_ROWS = 256
_FEW_ROWS = 1024
_CENTRES = 384
# How much of each centre's function the others must miss, for single precision to resolve it.
_APART = 0.02
_FEWEST_PICKS = 8
# The weight of keeping AᵀA near the identity, beside that of cancelling the residuals.
_SPECTRUM_SHARE = 0.3


@dataclass(frozen=True)
class Sample:
    positions: Ints
    probabilities: Floats


def balanced_sample(
    points: Floats,
    scores: Floats,
    count: int,
    *,
    vectors: Callable[[Ints], Floats] | None,
    rng: np.random.Generator,
) -> Sample:
    """`count` of the (rows, dimensions) `points`, with chances in proportion to `scores`.

    `vectors` gives the whitened basis at some positions. Without it, this is pivotal sampling.
    """
    wanted = inclusion_probabilities(scores, count)
    most_halvings = 3 if 16 * count <= _GROUP_ROWS else 2
    halvings = int(np.clip(np.log2(len(points) / count / 2), 0, most_halvings))
    # Rows that are likely anyway cannot be oversampled, and are drawn directly.
    is_likely = wanted * 2**halvings > 1
    likely, unlikely = np.flatnonzero(is_likely), np.flatnonzero(~is_likely)
    direct = ceil(wanted[likely].sum() - 1e-9)
    if vectors is None or not halvings or count - direct < _FEWEST_PICKS:
        return _pivotal(points, scores, np.arange(len(points)), count, rng)
    first = _pivotal(points, scores, likely, direct, rng)
    drawn = (count - direct) * 2**halvings
    # With many rows to pair up, the halving does the fine spreading, and a coarse tree will do.
    wide = _pivotal(
        points, scores, unlikely, drawn, rng, leaf_picks=32 if 2 * drawn > _GROUP_ROWS else 1
    )
    # Rows are scaled by the square root of their weight.
    roots = np.sqrt(wide.probabilities.mean() / wide.probabilities)[:, None]
    with ThreadPoolExecutor(2) as threads:
        whitened = threads.submit(lambda: _unit(vectors(wide.positions) * roots))
        smooth, unmixing = _smooth_functions(points[wide.positions], rng)
        smooth *= roots.astype(smooth.dtype)
        basis = whitened.result()
        residuals = _outside_span(smooth, unmixing, basis, threads)
        kept = _thin(points[wide.positions], basis, _unit(residuals), halvings, rng, threads)
    return Sample(
        np.append(first.positions, wide.positions[kept]),
        np.append(first.probabilities, wide.probabilities[kept] / 2**halvings),
    )


def _pivotal(
    points: Floats,
    scores: Floats,
    among: Ints,
    count: int,
    rng: np.random.Generator,
    leaf_picks: int = 1,
) -> Sample:
    probabilities = inclusion_probabilities(scores[among], count)
    picked = pivotal_sample(points[among], probabilities, rng, leaf_picks=leaf_picks)
    return Sample(among[picked], probabilities[picked])


def _in_strips(fill: Callable[[slice], None], rows: int, threads: Executor) -> None:
    """The strips depend on `rows` alone, so the threads change no result."""
    if rows <= _FEW_ROWS:
        fill(slice(0, rows))
    else:
        list(threads.map(fill, tiles(rows, _STRIP_ROWS)))


def _thin(
    points: Floats,
    basis: Floats,
    residuals: Floats,
    halvings: int,
    rng: np.random.Generator,
    threads: Executor,
) -> Ints:
    groups = ceil(len(points) / _GROUP_ROWS)
    units = np.argsort(points[:, 0], kind="stable").reshape(-1, 2**halvings)
    kept = []
    for rows in (group.ravel() for group in np.array_split(units, groups)):
        kernel = _product_kernel(basis[rows], residuals[rows], threads)
        left: Ints = np.arange(len(rows))
        for _ in range(halvings):
            left = _halve(kernel, left, rng, threads)
        kept.append(rows[left])
    return np.concatenate(kept)


def _product_kernel(basis: Floats, residuals: Floats, threads: Executor) -> Floats:
    """(v·v′)(κ + the spectrum's share of v·v′), from its upper half."""
    kernel = np.empty((len(basis), len(basis)), basis.dtype)

    def fill(strip: slice) -> None:
        onward = slice(strip.start, None)
        inner, part = basis[strip] @ basis[onward].T, residuals[strip] @ residuals[onward].T
        part += _SPECTRUM_SHARE * inner
        part *= inner
        kernel[strip, onward], kernel[onward, strip] = part, part.T

    _in_strips(fill, len(kernel), threads)
    return kernel


def _unit(matrix: Floats) -> Floats:
    """Scaled to rows of unit mean square. Single precision is enough to choose between rows."""
    size = np.sqrt(np.vdot(matrix, matrix) / len(matrix)) or 1.0
    return np.asarray(matrix / size, dtype=np.float32)


def _smooth_functions(points: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Two matrices whose product is Nyström features of a Matérn 3/2 kernel.

    They are in single precision unless the centres crowd, as in one or two dimensions.
    """
    centres = points[rng.permutation(len(points))[:_CENTRES]]
    # The kernel's length is the typical distance.
    unit = np.sqrt(2 * points.var(axis=0).sum() / 3) or 1.0
    points, centres = ((part - points.mean(axis=0)) / unit for part in (points, centres))
    factor = np.linalg.cholesky(_matern(centres, centres) + 1e-6 * np.eye(len(centres)))
    precision = np.float32 if factor.diagonal().min() > _APART else np.float64
    unmixing = lapack.dtrtri(factor, lower=True)[0].T.astype(precision)
    return _matern(points.astype(precision), centres.astype(precision)), unmixing


def _matern(points: Floats, centres: Floats) -> Floats:
    distances = squared_distances(points, centres)
    kernel = np.negative(np.sqrt(distances, out=distances))
    np.exp(kernel, out=kernel)
    kernel *= np.add(distances, 1, out=distances)
    return kernel


def _outside_span(smooth: Floats, unmixing: Floats, basis: Floats, threads: Executor) -> Floats:
    """Residuals are orthogonal to the basis, so only that part of a feature matters."""
    basis = basis.astype(smooth.dtype, copy=False)
    overlap = threads.submit(np.matmul, basis.T, smooth)
    gram = (basis.T @ basis).astype(np.float64)
    ridge = max(1e-8, 100 * float(np.finfo(basis.dtype).eps))
    gram[np.diag_indices_from(gram)] += ridge * np.trace(gram) / len(gram) + 1e-30
    fitted = np.linalg.solve(gram, overlap.result()).astype(basis.dtype)
    residuals = np.empty_like(smooth)

    def fill(strip: slice) -> None:
        residuals[strip] = (smooth[strip] - basis[strip] @ fitted) @ unmixing

    _in_strips(fill, len(smooth), threads)
    return residuals


def _halve(kernel: Floats, rows: Ints, rng: np.random.Generator, threads: Executor) -> Ints:
    """Half of the rows, each with probability 1/2, that differ little from the other half."""
    firsts, seconds = _pair_up(kernel, rows)
    couplings = np.empty((len(firsts), len(firsts)), kernel.dtype)

    def fill(strip: slice) -> None:
        for tile in tiles(len(firsts[strip]), 32):
            differences = kernel[firsts[strip][tile]]
            differences -= kernel[seconds[strip][tile]]
            couplings[strip][tile] = differences.take(firsts, 1) - differences.take(seconds, 1)

    _in_strips(fill, len(firsts), threads)
    np.fill_diagonal(couplings, 0)
    signs, pulls = np.zeros(len(firsts), np.float32), np.zeros(len(firsts), np.float32)
    for pair in range(len(signs)):
        signs[pair] = -1 if pulls[pair] > 0 else 1
        pulls += signs[pair] * couplings[pair]
    for _ in range(4 * len(signs)):
        pair = int(np.argmax(signs * pulls))
        if signs[pair] * pulls[pair] <= 0:
            break
        signs[pair] *= -1
        pulls += 2 * signs[pair] * couplings[pair]
    return np.where(signs * rng.choice([-1, 1]) > 0, firsts, seconds)


def _pair_up(kernel: Floats, rows: Ints) -> tuple[Ints, Ints]:
    """Each of the rows with the nearest of them that is free, the weightiest first."""
    penalties = np.full(len(kernel), np.inf, kernel.dtype)  # finite while a row is free
    penalties[rows] = kernel[rows, rows] / 2
    firsts, seconds = [], []
    for row in rows[np.argsort(-penalties[rows], kind="stable")].tolist():
        if penalties[row] < np.inf:
            penalties[row] = np.inf
            partner = int((penalties - kernel[row]).argmin())
            penalties[partner] = np.inf
            firsts.append(row)
            seconds.append(partner)
    return np.array(firsts), np.array(seconds)
