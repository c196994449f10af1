"""The target's mean, spread and quantiles over a pool, most of whose rows have no label."""

import numpy as np

from labelwise.numerics.analysis.sensitivity import TAILS
from labelwise.numerics.arrays import Floats, Ints

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)

_NEIGHBOURS = 16


def representatives(values: Floats, count: int) -> Ints:
    """Up to `count` rows, evenly spaced by rank, whose values are distributed like all."""
    count = min(count, len(values))
    return np.argsort(values)[((np.arange(count) + 0.5) * len(values) / count).astype(np.int64)]


def borrowed_residuals(
    values: Floats, held_out: Floats, residuals: Floats, *, draws: int, rng: np.random.Generator
) -> Floats:
    """(draws, rows): for each of `values`, the residual of a label with a similar prediction.

    Each draw resamples the labels first, since another study would have had other residuals.
    """
    order, labels = np.argsort(held_out), len(held_out)
    ranks = np.searchsorted(held_out[order], values)
    reach, found = min(labels, max(_NEIGHBOURS, labels // 8)), np.empty((draws, len(values)))
    for draw in found:
        resampled = np.sort(rng.integers(labels, size=labels))
        starts = np.searchsorted(resampled, np.arange(labels + 1))[ranks] - reach // 2
        places = starts.clip(0, labels - reach) + rng.integers(reach, size=len(values))
        draw[:] = residuals[order[resampled[places]]]
    return found


def pool_summaries(
    measured: Floats, possible: Floats, *, others: int, sampled: int, rng: np.random.Generator
) -> Floats:
    """(3, 2 + quantiles): the mean, standard deviation and QUANTILES, with 90% intervals.

    The pool has the `measured` labels and `others` rows without one, of which `sampled` were seen.
    `possible` is (draws, rows): labels that rows which represent those might have.
    """
    rows, found = possible.shape[1], []
    variance = max(1 / sampled - 1 / others, 1e-12) if rows else 1
    for draw in possible:
        # A Bayesian bootstrap, with as much variance as the sampling has.
        shares = rng.gamma(np.full(rows, 1 / (variance * max(rows, 1))))
        pool = np.append(measured, draw)
        weights = np.append(np.ones(len(measured)), others * shares / shares.sum())
        mean = np.average(pool, weights=weights)
        spread = np.sqrt(np.average((pool - mean) ** 2, weights=weights))
        quantiles = np.quantile(pool, QUANTILES, weights=weights, method="inverted_cdf")
        found.append([mean, spread, *quantiles])
    return np.asarray(np.quantile(found, [0.5, *TAILS], axis=0))
