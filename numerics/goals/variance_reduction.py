"""Choose the next rows: those whose labels would most reduce the variance over the pool."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg.blas import dgemm, dsymv

from labelwise.numerics.arrays import Floats, Ints, RowFunction, cached_tiles
from labelwise.numerics.models.gp.matern import squared_distances
from labelwise.numerics.models.gp.posterior import Covariance, condition
from labelwise.numerics.models.network import soft_clip
from labelwise.numerics.models.predictor import Predictor
from labelwise.numerics.sampling.pivotal import inclusion_probabilities, pivotal_sample

_SHORTLIST, _SHORTEST_LIST, _LISTED_PER_PICK = 2048, 768, 48
_MOST_GREEDY_PICKS = 768
_CHECKS_OF_A_SUSPECT = 2


@dataclass(frozen=True)
class Guide:
    """What is believed of one target: its covariance, and the size of the error at any rows.

    `suspects` are the rows whose labels look mistyped.
    """

    covariance: Covariance
    usual_error: RowFunction = lambda Z: np.ones(len(Z))
    suspects: Floats | None = None

    @classmethod
    def of(cls, predictor: Predictor, suspects: Floats | None = None) -> Self:
        return cls(predictor.covariance, predictor.usual_error, suspects)


class Batch(NamedTuple):
    """Positions among the candidates, best first, and the share of the pool each stands for."""

    positions: Ints
    mass: Floats


def choose_batch(
    guides: list[Guide],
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
    length = int(_SHORTLIST / max(1, len(guides) / 4) ** 0.5)
    length = min(length, max(_SHORTEST_LIST, _LISTED_PER_PICK * count))
    # Before any label, only the shortlist makes one seed's rows differ from another's.
    length = max(length if len(labelled) else min(length, len(candidates) // 2), 4 * count)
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
    beliefs = [_Belief(guide, Z, mass, labelled, count) for guide in guides]
    checks = _checks(guides, Z, labelled)[: count // 4]
    picks = np.empty(count, dtype=np.int64)
    for step in range(count):
        value = np.sum([belief.gains() for belief in beliefs], axis=0) / price[shortlist]
        value[picks[:step]] = -np.inf
        picks[step] = checks[step] if step < len(checks) else np.argmax(value)
        for belief in beliefs:
            belief.observe(int(picks[step]))
    return Batch(shortlist[picks], _cell_mass(soft_clip(Z, 5), mass, picks))


class _Belief:
    """One target's covariance over the shortlist, updated as if each pick had been labelled."""

    def __init__(self, guide: Guide, Z: Floats, mass: Floats, labelled: Floats, count: int) -> None:
        covariance = guide.covariance
        points = covariance.embed(Z)
        self.covariance = covariance.between(points, points)
        if len(labelled):
            # Transposed, since BLAS wants columns contiguous; the covariance is symmetric.
            features, prior = condition(covariance, labelled).of_points(points).T, self.covariance.T
            self.covariance = dgemm(-1, features, features, 1, prior, trans_a=1, overwrite_c=1).T
        self.variance = self.covariance.diagonal().copy()
        self.noise = covariance.noise + 1e-10 * float(covariance.diagonal(points).mean())
        error = guide.usual_error(Z)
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
        deviation = np.sqrt(np.maximum(self.variance, 0) + self.noise)
        # A label removes no more variance than there is. Rounding past that would grow unchecked.
        update = np.clip(update / deviation[row], -deviation, deviation)
        weighted = self.weights * update
        echo = dsymv(1.0, self.covariance.T, weighted) - (past @ weighted) @ past
        self.overlap += update * (update * (update @ weighted) - 2 * echo)
        self.variance -= update**2
        self.updates[self.seen] = update
        self.seen += 1


def _checks(guides: list[Guide], Z: Floats, labelled: Floats) -> list[int]:
    """The rows of Z that are nearest to a suspect, whose labels tell a typo from a finding."""
    checks: list[int] = []
    for guide in guides:
        if guide.suspects is not None and len(guide.suspects):
            rows = soft_clip(np.vstack([Z, labelled]), 5)
            for distances in squared_distances(soft_clip(guide.suspects, 5), rows):
                distances[distances < 1e-9] = np.inf
                nearest = np.argsort(distances, kind="stable")[:_CHECKS_OF_A_SUSPECT]
                checks += nearest[nearest < len(Z)].tolist()
    return list(dict.fromkeys(checks))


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
