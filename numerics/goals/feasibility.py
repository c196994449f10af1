"""Where labelling tends to fail, judged by the rows tried so far.

A Bayesian logistic regression on a few inputs, which are chosen one at a time by their evidence.
Failures that no input explains give no region, since avoiding rows would not prevent them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.special import expit

from labelwise.numerics.arrays import Bools, Floats, Ints, tiles
from labelwise.numerics.models.network import soft_clip

_FEWEST_FAILURES = 3
_MOST_OF_A_KIND = 400
_SCREENED_INPUTS = 12
_MOST_INPUTS = 8
_BUMPS = 24
# Prior deviations of the log odds: a sharp edge, and a tendency.
_STEEPNESSES = (12.0, 3.0)
# The log of the Bayes factor that a region needs against failures that strike anywhere.
_LEAST_EVIDENCE = 1.0
# Under a half, as a doubtful row is better flagged than trusted.
_DOUBT = 0.3
_TILE_ROWS = 8192


@dataclass(frozen=True)
class FailureRegion:
    """The log odds of failure are linear in the inputs `columns` and in bumps at `centres`.

    `root` @ `root`ᵀ is the covariance of `weights`. Rows whose chance is over `limit` are inside.
    """

    columns: Ints
    centres: Floats
    weights: Floats
    root: Floats
    limit: Floats

    @classmethod
    def fit(cls, labelled: Floats, failed: Floats) -> Self | None:
        """From encoded rows. None unless the inputs explain the failures better than chance."""
        if len(failed) < _FEWEST_FAILURES or not len(labelled):
            return None
        # Both kinds are thinned alike where possible, which keeps the odds.
        step = -(-max(len(labelled), len(failed)) // _MOST_OF_A_KIND)
        good, bad = (rows[:: min(step, 1 + len(rows) // 40)] for rows in (labelled, failed))
        tried = soft_clip(np.vstack([good, bad]), 5)
        failures = np.arange(len(tried)) >= len(good)
        best = max(
            (_select_inputs(tried, failures, bumps) for bumps in (0, _BUMPS)),
            key=lambda each: each.evidence,
        )
        if best.evidence < _fit_odds(tried, failures, [], 0).evidence + _LEAST_EVIDENCE:
            return None
        region = cls(np.array(best.columns), best.centres, best.weights, best.root, np.zeros(()))
        anywhere = np.quantile(region.failure_chances(good), 0.25)
        return replace(region, limit=np.asarray(anywhere + _DOUBT * (1 - anywhere)))

    def failure_chances(self, Z: Floats) -> Floats:
        chances = np.empty(len(Z))
        for tile in tiles(len(Z), _TILE_ROWS):
            features = _features(soft_clip(Z[tile][:, self.columns], 5), self.centres)
            variances = np.square(features @ self.root).sum(axis=1)
            # The probit approximation to the mean of a logistic function of a normal variable.
            chances[tile] = expit(features @ self.weights / np.sqrt(1 + np.pi / 8 * variances))
        return chances

    def contains(self, Z: Floats) -> Bools:
        return self.failure_chances(Z) > self.limit

    def avoid(self, Z: Floats, *, count: int) -> Ints:
        """The places of the rows outside. If they are fewer than `count`, the safest fill up."""
        risks = self.failure_chances(Z)
        return np.sort(np.argsort(risks, kind="stable")[: max(count, (risks <= self.limit).sum())])

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {f"failures.{field.name}": getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self | None:
        if "failures.columns" not in arrays:
            return None
        return cls(**{field.name: arrays[f"failures.{field.name}"] for field in fields(cls)})


def worth_trying(
    candidates: Floats, labelled: Floats, failed: Floats, *, count: int
) -> tuple[Ints, Floats]:
    """The places of the candidates that avoid the failure region, and their chances of a label."""
    region = FailureRegion.fit(labelled, failed)
    if region is None:
        return np.arange(len(candidates)), np.ones(len(candidates))
    positions = region.avoid(candidates, count=count)
    return positions, np.maximum(1 - region.failure_chances(candidates[positions]), 1e-6)


class _Odds(NamedTuple):
    evidence: float
    columns: list[int]
    centres: Floats
    weights: Floats
    root: Floats


def _select_inputs(tried: Floats, failures: Bools, bumps: int) -> _Odds:
    """Forward selection. It goes one input past the best, as two may matter only together."""
    left = _screened(tried, failures)
    path: list[_Odds] = []
    while left and len(path) < _MOST_INPUTS:
        chosen = path[-1].columns if path else []
        fits = [_fit_odds(tried, failures, [*chosen, column], bumps) for column in left]
        path.append(max(fits, key=lambda each: each.evidence))
        left.remove(path[-1].columns[-1])
        if len(path) > 2 and path[-3].evidence > max(each.evidence for each in path[-2:]):
            break
    return max(path, key=lambda each: each.evidence)


def _screened(tried: Floats, failures: Bools) -> list[int]:
    """The inputs on which failed rows differ most from the others, in place or in spread."""
    powers = np.array([tried, (tried - tried.mean(axis=0)) ** 2])
    gaps = powers[:, failures].mean(axis=1) - powers[:, ~failures].mean(axis=1)
    strengths = np.square(gaps / (powers.std(axis=1) + 1e-9)).sum(axis=0)
    return [int(column) for column in np.argsort(-strengths, kind="stable")[:_SCREENED_INPUTS]]


def _fit_odds(tried: Floats, failures: Bools, columns: list[int], bumps: int) -> _Odds:
    points = tried[:, columns]
    centres = _spread_out(points[failures], bumps)
    features = _features(points, centres)
    fits = [_laplace(features, failures, steepness) for steepness in _STEEPNESSES]
    evidence, weights, root = max(fits, key=lambda each: each[0])
    # Every number of inputs is as likely as any other, and so is every set of that size.
    sets = sum(np.log((tried.shape[1] - place) / (place + 1)) for place in range(len(columns)))
    return _Odds(evidence - sets, columns, centres, weights, root)


def _spread_out(points: Floats, count: int) -> Floats:
    """Up to `count` points, each the furthest from those before, while that is a way off."""
    nearest = np.full(len(points), np.inf)
    chosen: list[int] = []
    while len(chosen) < count and nearest.max() > 0.25:
        chosen.append(int(np.argmax(nearest)))
        nearest = np.minimum(nearest, np.square(points - points[chosen[-1]]).sum(axis=1))
    return points[chosen]


def _features(points: Floats, centres: Floats) -> Floats:
    inputs = max(1, points.shape[1])
    bumps = np.exp(-cdist(points, centres, "sqeuclidean") / inputs)
    return np.column_stack([np.ones(len(points)), points / np.sqrt(inputs), bumps])


def _laplace(features: Floats, failures: Bools, steepness: float) -> tuple[float, Floats, Floats]:
    """The log evidence, the most probable weights and a root of their covariance."""
    signs, precision = np.where(failures, 1.0, -1.0), np.eye(features.shape[1]) / steepness**2

    def loss(weights: Floats) -> float:
        misfit = np.logaddexp(0, -signs * (features @ weights)).sum()
        return float(misfit + weights @ precision @ weights / 2)

    weights = np.zeros(features.shape[1])
    current = loss(weights)
    for _ in range(30):
        chances = expit(features @ weights)
        curvature = (features.T * (chances * (1 - chances))) @ features + precision
        step = np.linalg.solve(curvature, (failures - chances) @ features - precision @ weights)
        while (trial := loss(weights + step)) > current + 1e-9:
            step /= 2
        weights, gain, current = weights + step, current - trial, trial
        if gain < 0.01:
            break
    factor = np.linalg.cholesky(curvature)
    evidence = -current - np.log(steepness * factor.diagonal()).sum()
    return float(evidence), weights, np.linalg.inv(factor).T
