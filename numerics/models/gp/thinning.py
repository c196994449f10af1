"""Nearly the same posterior mean from fewer anchors, since prediction costs time for each."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from labelwise.numerics.arrays import Floats
from labelwise.numerics.models.gp.kernel import KernelModel
from labelwise.numerics.models.gp.matern import matern_tiles

_FEWEST_ANCHORS = 160
_FITTED_ROWS, _CHECKED_ROWS = 2048, 1024
_MOST_KEPT = 0.6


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
    """Ridge regression by forward selection: the weights as the loss falls below each goal."""
    gram, moments, loss = columns.T @ columns, targets @ columns, targets @ targets
    gram.flat[:: len(gram) + 1] += ridge + 1e-14 * gram.diagonal()
    left, most = gram.diagonal().copy(), int(_MOST_KEPT * len(gram))
    factor, steps, chosen = np.empty((most, len(gram))), np.empty(most), list[int]()
    for step in range(most):
        best = int(np.argmax(moments**2 / np.where(left > 0, left, np.inf)))
        if left[best] <= 0:
            return
        root = np.sqrt(left[best])
        factor[step] = (gram[best] - factor[:step, best] @ factor[:step]) / root
        steps[step] = moments[best] / root
        moments -= steps[step] * factor[step]
        left -= factor[step] ** 2
        left[best], loss = 0, loss - steps[step] ** 2
        chosen.append(best)
        if loss <= goals[0]:
            weights = np.zeros(len(gram))
            weights[chosen] = solve_triangular(factor[: step + 1, chosen], steps[: step + 1])
            yield weights
            if not (goals := goals[1:]):
                return
