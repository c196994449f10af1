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
    wide = _pivotal(points, scores, unlikely, (count - direct) * 2**halvings, rng)
    roots = np.sqrt(wide.probabilities.mean() / wide.probabilities)[:, None]
    kept = _thin(points[wide.positions], vectors(wide.positions), roots, halvings, rng)
    return Sample(
        np.append(first.positions, wide.positions[kept]),
        np.append(first.probabilities, wide.probabilities[kept] / 2**halvings),
    )


def _pivotal(
    points: Floats, scores: Floats, among: Ints, count: int, rng: np.random.Generator
) -> Sample:
    probabilities = inclusion_probabilities(scores[among], count)
    picked = pivotal_sample(points[among], probabilities, rng)
    return Sample(among[picked], probabilities[picked])


def _thin(
    points: Floats, vectors: Floats, roots: Floats, halvings: int, rng: np.random.Generator
) -> Ints:
    """`roots` holds the square root of each row's weight."""
    basis = _unit(vectors * roots)
    residuals = _unit(_outside_span(_smooth_features(points, rng) * roots, basis))
    # One product then gives κ and the spectrum's term together.
    both = np.hstack([residuals, np.sqrt(_SPECTRUM_SHARE) * basis], dtype=np.float32)
    groups = ceil(len(points) / _GROUP_ROWS)
    units = np.argsort(points[:, 0], kind="stable").reshape(-1, 2**halvings)
    kept = []
    for rows in (group.ravel() for group in np.array_split(units, groups)):
        with ThreadPoolExecutor(2) as threads:
            kernel, other = threads.map(lambda part: part @ part.T, (basis[rows], both[rows]))
        kernel *= other
        for _ in range(halvings):
            half = _halve(kernel, rng)
            rows, kernel = rows[half], kernel[half][:, half]
        kept.append(rows)
    return np.concatenate(kept)


def _unit(matrix: Floats) -> Floats:
    """Scaled to rows of unit mean square. Single precision is enough to choose between rows."""
    size = np.sqrt(np.vdot(matrix, matrix) / len(matrix)) or 1.0
    return np.asarray(matrix / size, dtype=np.float32)


def _smooth_features(points: Floats, rng: np.random.Generator) -> Floats:
    """Nyström features of a Matérn 3/2 kernel whose length is the typical distance."""
    chosen = rng.permutation(len(points))[:_CENTRES]
    lengths = np.einsum("ij,ij->i", points, points)
    squares = np.maximum(lengths[:, None] + lengths[chosen] - 2 * points @ points[chosen].T, 0)
    distances = np.sqrt(squares * (3 / (squares.mean() or 1.0)))
    kernel = (1 + distances) * np.exp(-distances)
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
    differences = kernel[firsts] - kernel[seconds]
    couplings = np.take(differences, firsts, axis=1) - np.take(differences, seconds, axis=1)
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
