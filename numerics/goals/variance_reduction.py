"""Choose the next rows: those whose labels would most reduce the variance over the pool."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dgemm, dsymv

from labelwise.numerics.arrays import Floats, Ints, cached_tiles
from labelwise.numerics.models.gp.matern import squared_distances
from labelwise.numerics.models.gp.posterior import condition
from labelwise.numerics.models.network import soft_clip
from labelwise.numerics.models.predictor import Predictor
from labelwise.numerics.sampling.pivotal import inclusion_probabilities, pivotal_sample

_SHORTLIST = 2048
_MOST_GREEDY_PICKS = 768


class Batch(NamedTuple):
    """Positions among the candidates, best first, and the share of the pool each stands for."""

    positions: Ints
    mass: Floats


def choose_batch(
    predictors: list[Predictor],
    candidates: Floats,
    *,
    candidate_mass: Floats,
    scores: Floats,
    labelled: Floats,
    count: int,
    cost: Floats | None,
    rng: np.random.Generator,
) -> Batch:
    """Exactly `count` distinct candidates, or all of them if there are no more than that.

    Picks are greedy, from a shortlist drawn half by score and half uniformly. A batch too large
    for that is drawn by pivotal sampling with the same marginals.
    """
    count = min(count, len(candidates))
    if count == 0:
        return Batch(np.empty(0, dtype=np.int64), np.empty(0))
    price = np.ones(len(candidates)) if cost is None else _relative(cost)
    appeal = (1 + scores / np.average(scores, weights=candidate_mass)) / np.sqrt(price)
    greedy = count <= _MOST_GREEDY_PICKS
    # Each target holds a covariance matrix over the shortlist, so many targets shorten it.
    length = max(int(_SHORTLIST / max(1, len(predictors) / 4) ** 0.5), 4 * count)
    chances = inclusion_probabilities(candidate_mass * appeal, length if greedy else count)
    if greedy:
        shortlist = _systematic_sample(chances, rng)
    else:
        shortlist = pivotal_sample(soft_clip(candidates, 5), chances, rng)
    mass = candidate_mass[shortlist] / chances[shortlist]
    if not greedy:
        order = np.argsort(-scores[shortlist] / price[shortlist], kind="stable")
        return Batch(shortlist[order], mass[order] / mass.sum())
    Z = candidates[shortlist]
    beliefs = [_Belief(predictor, Z, mass, labelled, count) for predictor in predictors]
    picks = np.empty(count, dtype=np.int64)
    for step in range(count):
        value = np.sum([belief.gains() for belief in beliefs], axis=0) / price[shortlist]
        value[picks[:step]] = -np.inf
        picks[step] = np.argmax(value)
        for belief in beliefs:
            belief.observe(int(picks[step]))
    return Batch(shortlist[picks], _cell_mass(soft_clip(Z, 5), mass, picks))


class _Belief:
    """One target's covariance over the shortlist, updated as if each pick had been labelled."""

    def __init__(
        self, predictor: Predictor, Z: Floats, mass: Floats, labelled: Floats, count: int
    ) -> None:
        covariance = predictor.covariance
        known, points = condition(covariance, labelled), covariance.embed(Z)
        features = known.of_points(points)
        prior = covariance.between(points, points).T  # symmetric; BLAS wants columns contiguous
        self.covariance = dgemm(
            -1.0, features.T, features.T, 1.0, prior, trans_a=True, overwrite_c=True
        ).T
        self.variance = self.covariance.diagonal().copy()
        self.noise = covariance.noise + 1e-10 * float(covariance.diagonal(points).mean())
        error = predictor.usual_error(Z)
        self.weights = mass * (error / error.max()) ** 2
        # Each target's gains count as shares of its own squared error.
        self.weights /= self.weights @ (np.abs(self.variance) + self.noise)
        self.overlap = np.einsum("ij,ij,j->i", self.covariance, self.covariance, self.weights)
        self.updates = np.empty((count, len(Z)))
        self.seen = 0

    def gains(self) -> Floats:
        """The fall in weighted variance that a label at each row would bring."""
        return np.asarray(self.overlap / (np.maximum(self.variance, 0) + self.noise))

    def observe(self, row: int) -> None:
        past = self.updates[: self.seen]
        update = self.covariance[row] - past[:, row] @ past
        update /= np.sqrt(max(self.variance[row], 0) + self.noise)
        weighted = self.weights * update
        echo = dsymv(1.0, self.covariance.T, weighted) - (past @ weighted) @ past
        self.overlap += update * (update * (update @ weighted) - 2 * echo)
        self.variance -= update**2
        self.updates[self.seen] = update
        self.seen += 1


def _systematic_sample(chances: Floats, rng: np.random.Generator) -> Ints:
    order = rng.permutation(len(chances))
    passed = np.floor(np.cumsum(chances[order]) + rng.uniform(1e-6, 1 - 1e-6))
    return np.sort(order[np.diff(passed, prepend=0) > 0])


def _relative(cost: Floats) -> Floats:
    """Costs over their mean; a free row counts as very cheap."""
    return np.asarray(np.maximum(cost / (cost.mean() or 1.0), 1e-6))


def _cell_mass(points: Floats, mass: Floats, picks: Ints) -> Floats:
    """The share of `mass` that lies nearest to each pick."""
    nearest = np.empty(len(points), dtype=np.int64)
    for tile in cached_tiles(len(points), len(picks)):
        nearest[tile] = squared_distances(points[tile], points[picks]).argmin(axis=1)
    nearest[picks] = np.arange(len(picks))
    return np.asarray(np.bincount(nearest, mass) / mass.sum())
