"""Choose the rows to label for a class or a curve. Each function returns places, best first."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labelwise.numerics.arrays import Floats, Ints, cached_tiles
from labelwise.numerics.kinds.calibration import margins
from labelwise.numerics.kinds.classifier import Classifier
from labelwise.numerics.kinds.curves import CurveModel
from labelwise.numerics.kinds.kernel import SharedKernel
from labelwise.numerics.models.gp.matern import squared_distances
from labelwise.numerics.sampling.pivotal import inclusion_probabilities

_SHORTLIST = 600
_MOST_GREEDY_PICKS = 300
_MOST_CONDITIONED = 1000
_MOST_BANDS = 4
# A row's doubt falls by e for this much margin, where the upper quartile's margin is 1.
_MARGIN_SCALE = 0.17
_CLASS_NOISE = 0.05
# The share of a round that explores: always, and while a class has hardly been seen.
_ALWAYS_EXPLORED, _SEARCHING = 0.08, 0.5
_PATIENCE = 100


class Candidates(NamedTuple):
    """Encoded rows: those to choose from, with their relative prices, and those already tried."""

    rows: Floats
    prices: Floats
    tried: Floats


def choose_for_classes(
    model: Classifier, counts: Ints, candidates: Candidates, count: int, rng: np.random.Generator
) -> Ints:
    """Doubtful rows that settle many other doubtful rows, and some far from every label.

    `counts` holds the labels of each class so far.
    """
    rows, prices, tried = candidates
    (clipped, warped), (clipped_tried, warped_tried) = model.views(rows), model.views(tried)
    # A class that has not turned up after many labels may not be in the pool at all.
    searching = _SEARCHING * min(1, _PATIENCE / counts.sum()) / (1 + counts.min()) ** 2
    share = 1 if (counts > 0).sum() < 2 else max(_ALWAYS_EXPLORED, searching)
    explored = min(count, int(share * count + rng.random()))
    picks: Ints = np.empty(0, np.int64)
    if explored < count:
        gaps = margins(model.scores(rows))
        usual = max(float(np.quantile(gaps, 0.75)), 1e-3)
        doubt = np.exp(-np.minimum(gaps / usual / _MARGIN_SCALE, 30))
        metric = np.sqrt(np.mean([each.kernel.metric**2 for each in model.voters[:2]], axis=0))
        kernel, known = SharedKernel(metric, _CLASS_NOISE), Candidates(warped, prices, warped_tried)
        picks = _most_informative([(kernel, 1.0)], known, count - explored, rng, doubt=doubt)
    return _explore(Candidates(clipped, prices, clipped_tried), picks, count, rng)


def choose_for_curves(
    model: CurveModel, candidates: Candidates, count: int, rng: np.random.Generator
) -> Ints:
    """The rows whose labels would most reduce the curves' variance over the pool."""
    rows, prices, tried = candidates
    sizes = model.amplitudes.mean(axis=1) + 1e-300
    shares = sizes * model.variances(rows[:: 1 + len(rows) // 512]).mean(axis=0)
    leading = [(model.all_bands[i].kernel, sizes[i]) for i in np.argsort(-shares)[:_MOST_BANDS]]
    known = Candidates(model.warp(rows), prices, model.warp(tried))
    return _most_informative(leading, known, count, rng, doubt=None)


def _most_informative(
    kernels: Sequence[tuple[SharedKernel, float]],
    candidates: Candidates,
    count: int,
    rng: np.random.Generator,
    *,
    doubt: Floats | None,
) -> Ints:
    """Greedy on a shortlist: each pick takes the most from the variance of the others.

    With `doubt`, rows count by it, and by the share of their variance that they lose.
    """
    rows, prices, tried = candidates
    appeal = np.ones(len(rows)) if doubt is None else doubt
    order = np.argsort(rng.exponential(size=len(rows)) / appeal * np.sqrt(prices))
    greedy = min(count, _MOST_GREEDY_PICKS)
    listed = order[: max(_SHORTLIST, 3 * greedy)]
    mass = (appeal / inclusion_probabilities(appeal / np.sqrt(prices), len(listed)))[listed]
    X, tried, beliefs = rows[listed], tried[:: 1 + len(tried) // _MOST_CONDITIONED], []
    for kernel, size in kernels:
        explained = kernel.between(X, tried) @ kernel.solve(tried, tried[:, :0]).root
        covariance = kernel.between(X, X) - explained @ explained.T
        weights = size * mass / (1 if doubt is None else covariance.diagonal() + kernel.noise)
        beliefs.append((covariance, weights, kernel.noise + 1e-9))
    picks: list[int] = []
    for _ in range(greedy):
        gains = sum(np.square(C) @ w / (np.abs(C.diagonal()) + noise) for C, w, noise in beliefs)
        worth = gains * appeal[listed] / prices[listed]
        worth[picks] = -1
        picks.append(pick := int(np.argmax(worth)))
        for C, _, noise in beliefs:
            C -= np.outer(C[pick], C[pick] / (abs(C[pick, pick]) + noise))
    return np.append(listed[picks], np.delete(order, picks)[: count - greedy])


def _explore(candidates: Candidates, picks: Ints, count: int, rng: np.random.Generator) -> Ints:
    """Fill the round by distance from all that is tried: in turn at random, and the farthest.

    The first finds a cluster that has no label yet, and the second a class that lies in a tail.
    """
    rows, prices, tried = candidates
    known, places = np.vstack([tried[:: 1 + len(tried) // 4000], rows[picks]]), picks.tolist()
    nearest, norms = np.empty(len(rows)), np.einsum("ij,ij->i", rows, rows)
    for tile in cached_tiles(len(rows) * (len(places) < count), len(known), least=256):
        nearest[tile] = squared_distances(rows[tile], known).min(axis=1)
    while len(places) < count:
        luck = rng.exponential(size=len(rows)) if (len(known) + len(places)) % 2 else 1
        worth = (np.maximum(nearest, 0) + 1e-9) / prices / luck
        worth[places] = -1
        places.append(pick := int(np.argmax(worth)))
        nearest = np.minimum(nearest, norms - 2 * rows @ rows[pick] + norms[pick])
    return np.array(places, dtype=np.int64)
