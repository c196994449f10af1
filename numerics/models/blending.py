"""Each candidate's share of the blend, from its held-out predictions."""

import numpy as np
from scipy.optimize import nnls

from labelwise.numerics.arrays import Floats

_RESAMPLES = 24
# Of the resamples' gamma weights. The Bayesian bootstrap has 1; tuning has seen the labels, too.
_CONCENTRATION = 0.25
_RIDGE_LABELS = 5.0
_HARDEST = 3.0
# A change of this share of the error adds at most half a percent to it, in quadrature.
_UNNOTICED = 0.1


def blend_shares(
    held_out: Floats, y: Floats, weights: Floats, *, smallest: Floats, rng: np.random.Generator
) -> Floats:
    """Shares that add up to 1, for a low weighted error of (labels, candidates) `held_out`.

    A few labels cannot tell close candidates apart, so the best shares are averaged over resamples.
    A share under the candidate's `smallest` is not worth its time at prediction.
    """
    misses = held_out - y[:, None]
    # Chosen labels include oddities that all candidates miss, which must not decide among them.
    hardness = np.sqrt(np.median(misses**2, axis=1))
    misses /= np.maximum(hardness, _HARDEST * np.median(hardness) or 1.0)[:, None]
    resampled = weights * rng.gamma(_CONCENTRATION, size=(_RESAMPLES, len(y))) + 1e-12
    shares = np.mean([_best_shares(misses * np.sqrt(each)[:, None]) for each in resampled], axis=0)
    shares[shares < np.minimum(smallest, shares.max())] = 0
    return np.asarray(shares / shares.sum())


def fewer_members(shares: Floats, predictions: Floats, misses: Floats) -> Floats:
    """Drop members for as long as the others can stand in for them, since each slows prediction.

    `predictions` is (rows, members) on a sample of the pool, and `misses` the blend's residuals.
    """
    gaps = predictions - (predictions @ shares)[:, None]
    allowed = _UNNOTICED * 1.5 * np.median(np.abs(misses)) * np.sqrt(len(gaps))
    while np.count_nonzero(shares) > 1:
        used = np.flatnonzero(shares)
        trials = np.zeros((len(used), len(shares)))
        for trial, dropped in zip(trials, used, strict=True):
            trial[used[used != dropped]] = _best_shares(gaps[:, used[used != dropped]], ridge=0)
        changes = np.linalg.norm(gaps @ trials.T, axis=0)
        if changes.min() > allowed:
            break
        shares = trials[np.argmin(changes)]
    return shares


def _best_shares(misses: Floats, ridge: float = _RIDGE_LABELS) -> Floats:
    sizes = np.linalg.norm(misses, axis=0)
    penalties = np.diag(sizes) * np.sqrt(ridge / len(misses))
    errors = np.vstack([misses, penalties]) / max(sizes.min(), 1e-12)
    # With the sum as one more residual, the solution is a multiple of the constrained one.
    system = np.vstack([errors, np.ones(len(sizes))])
    shares = nnls(system, np.append(np.zeros(len(errors)), 1.0))[0]
    return np.asarray(shares / shares.sum())
