"""Pivotal sampling: keep each row's inclusion probability, and spread the picks in space.

After Shimizu, Cheng, Musco and Weare (arXiv 2310.04966). Departure: each split follows its own
node's principal axis and halves the node's probability, not its rows, so that every subtree is a
compact cell that is owed a whole number of picks, give or take one.
"""

import numpy as np

from labelwise.numerics.arrays import Floats, Ints

_AXIS_ROWS = 256
_ROUNDING = 1e-9

_Undecided = tuple[int, float]  # a row, and its chance of being picked yet


def inclusion_probabilities(scores: Floats, count: int) -> Floats:
    """min(1, c·scores), with c such that they add up to `count`. Scores must be positive."""
    if count >= len(scores):
        return np.ones(len(scores))
    if count == 0:
        return np.zeros(len(scores))
    descending = np.sort(scores)[::-1]
    tails = np.cumsum(descending[::-1])[::-1][:count]
    scales = (count - np.arange(count)) / tails
    first_unsaturated = int(np.argmax(scales * descending[:count] <= 1 + _ROUNDING))
    probabilities: Floats = np.minimum(1.0, scales[first_unsaturated] * scores)
    return probabilities


def pivotal_sample(
    points: Floats, probabilities: Floats, rng: np.random.Generator, *, leaf_picks: int = 1
) -> Ints:
    """Sorted positions of Σ probabilities rows of (rows, dimensions) `points`.

    A cell that is owed up to `leaf_picks` is not split further, which is quicker and coarser.
    """
    certain = probabilities >= 1 - _ROUNDING
    picked: list[int] = np.flatnonzero(certain).tolist()

    def duel(rivals: list[_Undecided]) -> _Undecided:
        """Each in turn meets the one row left undecided so far."""
        (first, mass), coins = rivals[0], rng.random(len(rivals) - 1).tolist()
        for (second, second_mass), coin in zip(rivals[1:], coins, strict=True):
            total = mass + second_mass
            if total <= 1 + _ROUNDING:
                first, mass = (first if coin * total < mass else second), total
                continue
            if coin * (2 - total) < 1 - second_mass:
                first, second = second, first
            picked.append(second)
            mass = total - 1
        return first, mass

    def settle(rows: Ints) -> _Undecided:
        """Make the picks that a subtree is owed."""
        cumulative = np.cumsum(probabilities[rows])
        if cumulative[-1] <= 1 + _ROUNDING or len(rows) == 1:
            winner = np.searchsorted(cumulative, rng.random() * cumulative[-1])
            return int(rows[winner]), float(cumulative[-1])
        if cumulative[-1] <= leaf_picks:
            return duel(list(zip(rows.tolist(), probabilities[rows].tolist(), strict=True)))
        left, right = _split(rows, points, probabilities)
        return duel([settle(left), settle(right)])

    uncertain = np.flatnonzero(~certain & (probabilities > 0))
    if len(uncertain):
        last, _ = settle(uncertain)
        if len(picked) < round(float(probabilities.sum())):
            picked.append(last)
    return np.sort(np.array(picked, dtype=np.int64))


def _split(rows: Ints, points: Floats, probabilities: Floats) -> tuple[Ints, Ints]:
    """Cut across the principal axis, leaving a near-whole number of picks on each side."""
    sample = points[rows[:: max(1, len(rows) // _AXIS_ROWS)]]
    sample = sample - sample.mean(axis=0)
    axis = sample[np.argmax(np.einsum("ij,ij->i", sample, sample))]
    for _ in range(4):
        axis = sample.T @ (sample @ axis)
        axis /= np.linalg.norm(axis) or 1.0
    ordered = rows[np.argsort(points.take(rows, axis=0) @ axis, kind="stable")]
    cumulative = np.cumsum(probabilities[ordered])
    owed = max(1, round(cumulative[-1] / 2)) if cumulative[-1] > 1.5 else cumulative[-1] / 2
    cut = min(max(int(np.searchsorted(cumulative, owed, side="right")), 1), len(rows) - 1)
    return ordered[:cut], ordered[cut:]
