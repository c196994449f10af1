"""Nearly the same posterior mean from fewer anchors, since prediction costs time for each."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import lstsq, qr

from labelwise.numerics.arrays import Floats
from labelwise.numerics.models.gp.kernel import KernelModel
from labelwise.numerics.models.gp.matern import matern_tiles

_FEWEST_ANCHORS = 160
_FITTED_ROWS, _CHECKED_ROWS = 2048, 1024
_MOST_KEPT = 0.6
_ROUNDING = 1e-13  # of a column's squared length, in the normal equations


def thinned(model: KernelModel, reference: Floats, tolerance: float) -> KernelModel:
    """A model within an RMS `tolerance` of this one on unseen rows of the pool's `reference`.

    It is fitted at the anchors too, which hold the pool's oddities. If there is none, or too few
    rows to tell, the model stays as it is.
    """
    if len(model.anchors) < _FEWEST_ANCHORS or len(reference) < 2 * _CHECKED_ROWS:
        return model
    kernel, weights = model.covariance, model.term_weights.ravel()
    points = kernel.embed(reference[: _CHECKED_ROWS + _FITTED_ROWS])[:, : model.anchors.shape[1]]
    checked, fitted = np.split(_bumps(model, np.vstack([points, model.anchors])), [_CHECKED_ROWS])
    targets, wanted = fitted @ weights, checked @ weights
    allowed = len(fitted) * tolerance**2
    # Under this penalty the present weights are good enough, and much larger ones are not.
    ridge = 0.05 * allowed / float(weights @ weights + 1e-300)
    for fewer in _sparse_fits(fitted, targets, ridge, goals=[allowed / 2, allowed / 5]):
        if np.mean((checked @ fewer - wanted) ** 2) <= tolerance**2:
            return replace(model, weights=fewer.reshape(model.term_weights.shape))
    return model


def _bumps(model: KernelModel, points: Floats) -> Floats:
    """(points, terms · anchors): each Matérn term about each anchor."""
    kernel = model.covariance
    bumps = np.empty((len(points), *model.term_weights.shape))
    for term, columns in enumerate(kernel.metric_columns):
        parts = matern_tiles(points[:, columns], model.anchors[:, columns], kernel.smoothness)
        for tile, values in parts:
            bumps[tile, term] = kernel.amplitudes[term] * values
    return bumps.reshape(len(points), -1)


def _sparse_fits(
    columns: Floats, targets: Floats, ridge: float, *, goals: list[float]
) -> Iterator[Floats]:
    """Ridge regression by forward selection: the weights as the loss falls below each goal.

    Normal equations lose half the digits, which a nearly exact model needs. So they are formed
    anew, from what the chosen columns leave of the others, whenever their digits are used up.
    """
    count, chosen = columns.shape[1], list[int]()
    rest = np.column_stack([columns, targets])
    for goal in goals:
        while rest[:, -1] @ rest[:, -1] > goal:
            gram = rest.T @ rest
            gram.flat[: -1 : count + 2] += ridge
            if not (more := _most_useful(gram, goal, int(_MOST_KEPT * count) - len(chosen))):
                return
            chosen += more
            # The penalty on each chosen weight is one more row.
            rest = np.vstack([rest, ridge**0.5 * np.equal.outer(more, np.arange(count + 1))])
            span = qr(rest[:, more], mode="economic")[0]
            rest -= span @ (span.T @ rest)
            rest[:, more] = 0
        system = np.vstack([columns[:, chosen], ridge**0.5 * np.eye(len(chosen))])
        weights = np.zeros(count)
        weights[chosen] = lstsq(system, np.pad(targets, (0, len(chosen))), lapack_driver="gelsy")[0]
        yield weights


def _most_useful(gram: Floats, goal: float, most: int) -> list[int]:
    """The columns that lower the last one's residual most, in turn, as far as `gram` can tell."""
    left, moments = gram.diagonal().copy(), gram[-1].copy()
    factor, chosen, rounding = np.empty((most, len(gram))), list[int](), _ROUNDING * left
    while len(chosen) < most and left[-1] > max(goal, rounding[-1]):
        gains = moments**2 / np.maximum(left, rounding / 100 + 1e-300)
        best, step = int(np.argmax(gains[:-1])), len(chosen)
        if left[best] <= rounding[best] or not gains[best]:
            break
        factor[step] = (gram[best] - factor[:step, best] @ factor[:step]) / np.sqrt(left[best])
        moments -= factor[step, -1] * factor[step]
        left -= factor[step] ** 2
        left[best] = 0
        chosen.append(best)
    return chosen
