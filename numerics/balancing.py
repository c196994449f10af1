"""Pivotal sampling, balanced for least squares.

The fit's error is about Σ u_i v_i r_i, for residuals r that no one has seen. If r is a smooth
random function with covariance κ, the expected square of that sum is a quadratic form in the
kernel (v·v′)κ(x, x′). So draw several times too many rows, then halve them again and again: pair
up similar rows, and keep one of each pair so that the form stays small. A fair coin swaps the two
halves, so every row's inclusion probability is known and the weights stay unbiased. This is
kernel thinning (Dwivedi and Mackey 2021) with a local search in place of its random walk.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from labelwise.numerics.arrays import Floats, Ints
from labelwise.numerics.pivotal import inclusion_probabilities, pivotal_sample

_GROUP_ROWS = 4096
_STRIP_ROWS = 256
_CENTRES = 384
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
    with ThreadPoolExecutor(1) as thread:
        whitened = thread.submit(lambda: _unit(vectors(wide.positions) * roots))
        features = _smooth_features(points[wide.positions], rng) * roots
    kept = _thin(points[wide.positions], whitened.result(), features, halvings, rng)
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


def _thin(
    points: Floats, basis: Floats, features: Floats, halvings: int, rng: np.random.Generator
) -> Ints:
    residuals = _unit(_outside_span(features, basis))
    # One product then gives κ and the spectrum's term together.
    both = np.hstack([residuals, np.sqrt(_SPECTRUM_SHARE) * basis], dtype=np.float32)
    groups = ceil(len(points) / _GROUP_ROWS)
    units = np.argsort(points[:, 0], kind="stable").reshape(-1, 2**halvings)
    kept = []
    for rows in (group.ravel() for group in np.array_split(units, groups)):
        kernel = _product_kernel(basis[rows], both[rows])
        for remaining in reversed(range(halvings)):
            half = _halve(kernel, rng)
            rows = rows[half]
            if remaining:
                kernel = np.array([kernel[row][half] for row in half])
        kept.append(rows)
    return np.concatenate(kept)


def _product_kernel(left: Floats, right: Floats) -> Floats:
    """(left leftᵀ)∘(right rightᵀ). A large one is built in strips of its upper half."""
    size = len(left)
    kernel, step = (
        np.empty((size, size), left.dtype),
        _STRIP_ROWS if 2 * size > _GROUP_ROWS else size,
    )

    def fill(start: int) -> None:
        strip = slice(start, start + step)
        part = left[strip] @ left[start:].T
        part *= right[strip] @ right[start:].T
        kernel[strip, start:], kernel[start:, strip] = part, part.T

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(fill, range(0, size, step)))
    return kernel


def _unit(matrix: Floats) -> Floats:
    """Scaled to rows of unit mean square. Single precision is enough to choose between rows."""
    size = np.sqrt(np.vdot(matrix, matrix) / len(matrix)) or 1.0
    return np.asarray(matrix / size, dtype=np.float32)


def _smooth_features(points: Floats, rng: np.random.Generator) -> Floats:
    """Nyström features of a Matérn 3/2 kernel whose length is the typical distance."""
    chosen = rng.permutation(len(points))[:_CENTRES]
    lengths = np.einsum("ij,ij->i", points, points)
    distances = lengths[:, None] + lengths[chosen]
    distances -= 2 * points @ points[chosen].T
    np.maximum(distances, 0, out=distances)
    distances *= 3 / (distances.mean() or 1.0)
    kernel = np.exp(-np.sqrt(distances, out=distances))
    kernel *= np.add(distances, 1, out=distances)
    factor = np.linalg.cholesky(kernel[chosen] + 1e-6 * np.eye(len(chosen)))
    return np.asarray(kernel @ np.linalg.inv(factor).T)


def _outside_span(features: Floats, basis: Floats) -> Floats:
    """Residuals are orthogonal to the basis, so only that part of a feature matters."""
    exact = basis.astype(np.float64)
    gram = exact.T @ exact
    gram[np.diag_indices_from(gram)] += 1e-8 * np.trace(gram) / len(gram) + 1e-30
    return np.asarray(features - exact @ cho_solve(cho_factor(gram), exact.T @ features))


def _halve(kernel: Floats, rng: np.random.Generator) -> Ints:
    """Half of the rows, each with probability 1/2, that differ little from the other half."""
    firsts, seconds = _pair_up(kernel)
    couplings = np.empty((len(firsts), len(firsts)), kernel.dtype)
    for pair, (first, second) in enumerate(zip(firsts, seconds, strict=True)):
        difference = kernel[first] - kernel[second]
        couplings[pair] = difference[firsts] - difference[seconds]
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


def _pair_up(kernel: Floats) -> tuple[Ints, Ints]:
    """Each row with its nearest free row, the weightiest rows first."""
    penalties = np.diag(kernel) / 2  # infinite once a row is paired
    firsts, seconds = [], []
    for row in np.argsort(-penalties, kind="stable").tolist():
        if penalties[row] < np.inf:
            penalties[row] = np.inf
            partner = int(np.argmin(penalties - kernel[row]))
            penalties[partner] = np.inf
            firsts.append(row)
            seconds.append(partner)
    return np.array(firsts), np.array(seconds)
