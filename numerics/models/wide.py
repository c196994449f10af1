"""Gaussian processes for more inputs than the labels could give a length scale each."""

from dataclasses import dataclass

import numpy as np

from labelwise.numerics.arrays import Floats, Ints
from labelwise.numerics.features.warping import Warp
from labelwise.numerics.models.candidate import Candidate, Problem, candidate
from labelwise.numerics.models.gp.evidence import Recipe, tune
from labelwise.numerics.models.gp.posterior import regress
from labelwise.numerics.models.gp.wide_kernel import FARTHEST, WideKernel, WideModel

_FOCUS = Recipe("", sparse=True)
_FOCUS_INPUTS = 16
_TUNING_LABELS = 512
_FOLDS = 4
_MOST_FOLDED_LABELS = 1024


@dataclass(frozen=True)
class WideProcess:
    """All inputs count alike."""

    def fit(self, problem: Problem, warp: Warp) -> Candidate:
        Z, targets, known = problem.Z, warp(problem.y), problem.known_noise(warp)
        rows = _some(problem.tuning)
        kernel = WideKernel.untuned(problem.input_warp, problem.reference)
        kernel = kernel.tuned(Z[rows], targets[rows], known[rows])
        anchors, weights, residuals = regress(kernel, Z, targets, kernel.noise + known)
        model = WideModel(kernel, anchors, weights)
        return candidate("similarity kernel", model, warp, targets, residuals)


@dataclass(frozen=True)
class FocusedProcess:
    """A few inputs, found by forward selection, get a kernel of their own.

    Among hundreds, some inputs fit a few labels by chance. So each label is held out of the
    selection and the tuning as well as the fit.
    """

    def fit(self, problem: Problem, warp: Warp) -> Candidate:
        Z, targets, known = problem.Z, warp(problem.y), problem.known_noise(warp)
        plain = WideKernel.untuned(problem.input_warp, problem.reference)

        def tuned_on(rows: Ints) -> WideKernel:
            return focused_kernel(plain, problem.input_warp, Z[rows], targets[rows], known[rows])

        kernel = tuned_on(problem.tuning)
        anchors, weights, residuals = regress(kernel, Z, targets, kernel.noise + known)
        if len(Z) <= _MOST_FOLDED_LABELS:
            folds = problem.rng.permutation(len(Z)) % _FOLDS
            for held in (folds == fold for fold in range(_FOLDS)):
                blind = tuned_on(np.flatnonzero(~held))
                residuals[held] = regress(blind, Z, targets, blind.noise + known).residuals[held]
        model = WideModel(kernel, anchors, weights)
        return candidate("kernel on selected inputs", model, warp, targets, residuals)


def focused_kernel(
    plain: WideKernel, warp: Warp, Z: Floats, targets: Floats, known_noise: Floats
) -> WideKernel:
    columns = forward_selection(warp(Z).clip(-FARTHEST, FARTHEST), targets)
    rows, own_warp = _some(np.arange(len(Z))), warp.of_columns(columns)
    inputs, clues = Z[np.ix_(rows, columns)], np.empty((len(rows), 0))
    focus = tune(inputs, targets[rows], clues=clues, warp=own_warp, recipe=_FOCUS).kernel
    return plain.focused(columns, focus).tuned(Z[rows], targets[rows], known_noise[rows])


def forward_selection(cells: Floats, targets: Floats) -> Ints:
    """Columns, one at a time, whose value or square best fits what the earlier ones leave.

    It stops when the gain is no more than the luckiest of so many columns would give.
    """
    features, width = np.hstack([cells, cells**2]), cells.shape[1]
    features -= features.mean(axis=0)
    left, chosen = targets - targets.mean(), list[int]()
    floor = 1e-6 * np.einsum("ij,ij->j", features, features) + 1e-12
    for _ in range(min(_FOCUS_INPUTS, max(1, len(targets) // 6))):
        squares = np.einsum("ij,ij->j", features, features) + floor
        gains = (left @ features) ** 2 / squares
        best = int(np.argmax(gains))
        if len(chosen) > 2 and gains[best] < 1.5 * np.log(2 * width) * np.mean(left**2):
            break
        chosen.append(best % width)
        direction = features[:, best] / np.sqrt(squares[best])
        left = left - direction * (direction @ left)
        features -= np.outer(direction, direction @ features)
    return np.unique(chosen)


def _some(rows: Ints) -> Ints:
    return rows[:: -(-len(rows) // _TUNING_LABELS)]
