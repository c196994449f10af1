"""From a classifier's scores to probabilities, and to its confusion matrix over the pool.

A row's probabilities are (1 − ε)·softmax(β·scores) + ε/classes: β is how sharp the boundaries
are, and ε how often a label has nothing to do with the scores. Rows were chosen by their inputs
and by earlier labels alone, so the chance of a class given the scores is the same on the labelled
rows as on the pool. Summing it over the pool's own scores gives the pool's errors, with no weights.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, softmax

from labelwise.numerics.arrays import Floats, Ints

_SHARPNESS = np.geomspace(0.7, 40, 36)
_CONFUSED_LOG_ODDS = np.linspace(-8, 4, 25)
# The constants below were set on whole studies of many tables; benchmarks/classes.py measures
# how often the intervals hold. Normal priors on log β for two classes, and on the log odds of ε:
_SHARPNESS_PRIOR, _CONFUSED_PRIOR = (1.3, 0.4), (-5.5, 2.0)
# β grows as these powers of the classes, the labels, and how much harder they are than the pool.
_BY_CLASSES, _BY_LABELS, _BY_HARDNESS = 0.4, 0.06, 0.35
# Deviations of the log odds of an error that the two parameters miss.
_ALL_ERRORS, _EACH_CLASS, _EACH_CELL = 0.3, 0.6, 0.3
# Those deviations take the place of a part of the posterior's own.
_NARROWING = 2
_LEVELS = (0.05, 0.95)


class Posterior(NamedTuple):
    """`chances` is over the grid of β, which is `sharpness`, and ε."""

    sharpness: Floats
    chances: Floats


@dataclass(frozen=True)
class Calibration:
    """Values of β with their `weights`, which add up to 1 − ε."""

    sharpness: Floats
    weights: Floats

    @classmethod
    def of(cls, posterior: Posterior) -> Self:
        """Three values, at the middle of each third of the posterior, stand for all."""
        weights = posterior.chances @ expit(-_CONFUSED_LOG_ODDS)
        ranks = (np.cumsum(weights) - weights / 2) / weights.sum()
        sharpness = np.interp([1 / 6, 1 / 2, 5 / 6], ranks, posterior.sharpness)
        return cls(sharpness, np.full(3, weights.sum() / 3))

    def __call__(self, scores: Floats) -> Floats:
        chances = np.full(scores.shape, (1 - self.weights.sum()) / scores.shape[1])
        for sharpness, weight in zip(self.sharpness, self.weights, strict=True):
            chances += weight * softmax(sharpness * scores, axis=1)
        return chances


def margins(scores: Floats) -> Floats:
    """Each row's best score less its second best."""
    second, first = np.partition(scores, -2, axis=1)[:, -2:].T
    return np.asarray(first - second)


def calibration_posterior(held_out: Floats, codes: Ints, sample: Floats) -> Posterior:
    """From the labels' held-out scores, and the scores of a `sample` of the other rows.

    Leaving out a row that was chosen for being in doubt opens a gap that the pool's rows do not
    lie in. So the further the labels' margins are below the pool's, the more β is raised.
    """
    confused, classes = expit(_CONFUSED_LOG_ODDS), held_out.shape[1]
    logs = np.empty((len(_SHARPNESS), len(confused)))
    for place, sharpness in enumerate(_SHARPNESS):
        right = softmax(sharpness * held_out, axis=1)[np.arange(len(codes)), codes, None]
        logs[place] = np.log((1 - confused) * right + confused / classes).sum(axis=0)
    logs -= _penalty(np.log(_SHARPNESS / (classes / 2) ** _BY_CLASSES), *_SHARPNESS_PRIOR)[:, None]
    if len(set(codes.tolist())) > 1:
        logs -= _penalty(_CONFUSED_LOG_ODDS, *_CONFUSED_PRIOR)
    else:
        # Scores from one class say nothing, so ε is the others' share: Jeffreys' prior.
        logs += np.log(confused * (1 - confused)) / 2
    own = margins(held_out).mean() + 1e-9
    hardness = np.clip(margins(sample).mean() / own, 0.5, 3) if len(sample) else 1
    factor = hardness**_BY_HARDNESS * min(len(codes) / 100, 2) ** _BY_LABELS
    return Posterior(factor * _SHARPNESS, softmax(logs))


def _penalty(values: Floats, centre: float, deviation: float) -> Floats:
    return np.asarray(np.square((values - centre) / deviation) / 2)


@dataclass(frozen=True)
class Confusion:
    """Each array's first axis is the estimate, then the ends of its 90% interval.

    `cells` is (3, true class, predicted class), in shares of the pool.
    """

    cells: Floats
    accuracy: Floats
    recall: Floats
    shares: Floats


def pool_confusion(
    posterior: Posterior,
    held_out: Floats,
    codes: Ints,
    sample: Floats,
    *,
    others: float,
    rng: np.random.Generator,
) -> Confusion:
    """`sample` holds the scores of some of the pool's `others` rows, which have no label.

    `held_out` and `codes` are of its labelled rows. The model has seen those, and new rows like
    them would fare worse. The intervals cover both cases, and the estimates lie half way.
    """
    classes = held_out.shape[1]
    count = int(np.clip(3e5 / classes**2, 100, 2000))
    chances = posterior.chances.ravel() ** _NARROWING
    cells = rng.choice(len(chances), count, p=chances / chances.sum())
    places, confused = np.unravel_index(cells, posterior.chances.shape)
    sharpness, places = np.unique(posterior.sharpness[places], return_inverse=True)
    noise = _ALL_ERRORS * (rng.normal(size=(count, 1, 1)) - _ALL_ERRORS / 2)
    noise = noise + _EACH_CLASS * (rng.normal(size=(count, classes, 1)) - _EACH_CLASS / 2)
    noise = noise + _EACH_CELL * (rng.normal(size=(count, classes, classes)) - _EACH_CELL / 2)
    odds = np.where(np.eye(classes, dtype=bool), 1, np.exp(noise))

    def drawn(scores: Floats) -> Floats:
        """(draws, true, predicted) counts of these rows."""
        predicted = np.eye(classes)[scores.argmax(axis=1)]
        sums = np.array([softmax(each * scores, axis=1).T @ predicted for each in sharpness])
        totals, share = predicted.sum(axis=0), expit(_CONFUSED_LOG_ODDS)[confused, None, None]
        counts = rng.gamma(odds * ((1 - share) * sums[places] + share * totals / classes)) + 1e-12
        return np.asarray(counts * totals / counts.sum(axis=1, keepdims=True))

    rest = drawn(sample) * others / max(len(sample), 1)
    as_new, as_seen = rest + drawn(held_out), rest + np.diag(np.bincount(codes, minlength=classes))
    counts = np.array([as_new, as_seen])
    expected = counts.mean(axis=(0, 1)) / (others + len(codes))
    # In whole rows, so that an interval can reach a class with no error at all.
    whole = np.floor(counts + rng.random(counts.shape))
    draws = whole / np.maximum(whole.sum(axis=(2, 3), keepdims=True), 1)
    right, shares = np.einsum("...ii->...i", draws), draws.sum(axis=3)
    return Confusion(
        cells=_with_interval(expected, draws),
        accuracy=_with_interval(expected.trace(), right.sum(axis=2)),
        recall=_with_interval(
            expected.diagonal() / expected.sum(axis=1), right / shares.clip(1e-15)
        ),
        shares=_with_interval(expected.sum(axis=1), shares),
    )


def _with_interval(estimate: Floats, draws: Floats) -> Floats:
    low, high = np.quantile(draws, _LEVELS, axis=1)
    ends = np.minimum(low.min(axis=0), estimate), np.maximum(high.max(axis=0), estimate)
    return np.array([estimate, *ends]).clip(0, 1)
