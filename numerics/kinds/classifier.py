"""Scores for each class: the mean of extra trees and of kernel regressions on class indicators.

The shares are fixed. Labels chosen near the boundaries look like noise, so held-out error on them
is a poor guide to the pool: on 16 tables, shares fitted to it did no better than these.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labelwise.numerics.arrays import Floats, Ints, tiles
from labelwise.numerics.features.warping import Warp, input_warp
from labelwise.numerics.kinds.kernel import Prior, SharedKernel, tune
from labelwise.numerics.models.network import soft_clip
from labelwise.numerics.models.trees import Trees, grow_trees

CLIP = 5.0
TREES_SHARE = 0.27

_FOLDS, _TREES_PER_FOLD = 8, 16
_MOST_TRIED_INPUTS = 40
_MOST_ANCHORS = 1600
_TUNING_LABELS = 300
# With more labels, one label hardly moves the trees' importances.
_FEW_LABELS = 300
# The power of the trees' importances that weighs the inputs, the scale, and the noise.
_WEIGHED_KERNELS = ((1.6, 1.0, 0.02), (1.0, 0.5, 0.01))
_TILE_ROWS = 1024


@dataclass(frozen=True)
class Voter:
    """A kernel on the warped inputs, or on the clipped ones. `weights` is (anchors, classes)."""

    kernel: SharedKernel
    weights: Floats
    is_warped: bool


@dataclass(frozen=True)
class Classifier:
    warp: Warp
    trees: Trees
    anchors: Floats
    voters: tuple[Voter, ...]

    def scores(self, Z: Floats) -> Floats:
        """(rows, classes): about 1 for a row's class and 0 for the others."""
        total, anchors = np.empty((len(Z), self.trees.values.shape[1])), self.views(self.anchors)
        for tile in tiles(len(Z), _TILE_ROWS):
            views = self.views(Z[tile])
            votes = [
                each.kernel.between(views[each.is_warped], anchors[each.is_warped]) @ each.weights
                for each in self.voters
            ]
            total[tile] = _blend(self.trees.predict(views[True]), votes)
        return total

    def views(self, Z: Floats) -> tuple[Floats, Floats]:
        return soft_clip(Z, CLIP), self.warp(Z)


def _blend(by_trees: Floats, votes: Sequence[Floats]) -> Floats:
    return np.asarray(TREES_SHARE * by_trees + (1 - TREES_SHARE) * np.mean(votes, axis=0))


def fit_classifier(
    Z: Floats, codes: Ints, classes: int, *, reference: Floats, rng: np.random.Generator
) -> tuple[Classifier, Floats]:
    """The classifier, and each label's held-out scores. `reference` is a sample of the pool."""
    warp, Y = input_warp(reference), np.eye(classes)[codes]
    views = soft_clip(Z, CLIP), warp(Z)
    variances = soft_clip(reference, CLIP).var(axis=0), warp(reference).var(axis=0)
    folds = np.empty(len(Z), dtype=np.int64)
    folds[np.lexsort((rng.random(len(Z)), codes))] = np.arange(len(Z)) % _FOLDS
    trees, by_trees, importances = _grow(views[True], Y, folds, rng)
    anchors = _anchors(by_trees, codes, rng)

    def vote(kernel: SharedKernel, is_warped: bool) -> tuple[Voter, Floats]:
        X = views[is_warped]
        solved, held_out = kernel.solve(X[anchors], Y[anchors]), np.empty(Y.shape)
        for tile in tiles(len(X) * (len(anchors) < len(X)), _TILE_ROWS):
            held_out[tile] = kernel.between(X[tile], X[anchors]) @ solved.weights
        held_out[anchors] = Y[anchors] - solved.residuals
        return Voter(kernel, solved.weights, is_warped), held_out

    def weighed(importance: Floats, power: float, scale: float, noise: float) -> SharedKernel:
        weights = (importance + 0.1 / len(importance)) ** power
        return SharedKernel.weighing(weights, variances[True], scale, noise)

    votes = [vote(weighed(importances.mean(axis=0), *shape), True) for shape in _WEIGHED_KERNELS]
    for fold, importance in enumerate(importances if len(Z) <= _FEW_LABELS else ()):
        # A label must not have helped to weigh the inputs of the kernel that it is held out of.
        for (_, held_out), shape in zip(votes, _WEIGHED_KERNELS, strict=True):
            held_out[folds == fold] = vote(weighed(importance, *shape), True)[1][folds == fold]
    tuning, inputs = rng.permutation(len(Z))[:_TUNING_LABELS], Z.shape[1]
    for is_warped in (False, True):
        start = SharedKernel.weighing(np.ones(inputs), variances[is_warped], 1.0, 0.05)
        each_input = 0.7 * min(1, np.sqrt(30 / inputs)) * is_warped
        prior = Prior(scale=1.0, each_input=each_input, mixing=0.0, noise=2.0, least_noise=1e-3)
        kernel, _ = tune(start, views[is_warped][tuning], Y[tuning], prior, steps=15)
        votes.append(vote(kernel, is_warped))
    classifier = Classifier(warp, trees, Z[anchors], tuple(voter for voter, _ in votes))
    return classifier, _blend(by_trees, [held_out for _, held_out in votes])


def _grow(
    X: Floats, Y: Floats, folds: Ints, rng: np.random.Generator
) -> tuple[Trees, Floats, Floats]:
    """Trees that each leave out a fold, their held-out scores, and (folds, inputs) importances."""
    tried = min(X.shape[1], _MOST_TRIED_INPUTS, max(2, int(0.6 * X.shape[1])))
    leaf, parts, importances, held_out = 1 + len(X) // 4000, [], [], np.empty(Y.shape)
    for fold in range(folds.max() + 1):
        seen = (folds != fold) | (len(X) == 1)
        trees, importance = grow_trees(
            X[seen], Y[seen], count=_TREES_PER_FOLD, tried_inputs=tried, leaf=leaf, rng=rng
        )
        held_out[folds == fold] = trees.predict(X[folds == fold])
        parts.append(trees)
        importances.append(importance)
    return Trees.join(parts), held_out, np.array(importances)


def _anchors(by_trees: Floats, codes: Ints, rng: np.random.Generator) -> Ints:
    """All the labels if they are few; else mostly those that the trees find hard."""
    doubt = 1.05 - by_trees[np.arange(len(codes)), codes]
    return np.sort(np.argsort(rng.exponential(size=len(codes)) / doubt)[:_MOST_ANCHORS])
