"""Quick kernel fits that look at the labels first: is the logarithm better, is one mistyped?"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from labelwise.numerics.arrays import Bools, Floats, tiles
from labelwise.numerics.features.target_scale import TargetScale, spans_decades, standardise
from labelwise.numerics.features.warping import input_warp
from labelwise.numerics.models.families import MOST_NARROW_INPUTS
from labelwise.numerics.models.gp.evidence import Recipe, tune
from labelwise.numerics.models.gp.matern import squared_distances
from labelwise.numerics.models.gp.posterior import Covariance, nystrom
from labelwise.numerics.models.gp.wide_kernel import WideKernel
from labelwise.numerics.models.network import soft_clip
from labelwise.numerics.models.wide import focused_kernel

_TUNING_LABELS = 256
_MOST_LABELS = 1024
_WARP_ROWS = 1024
_FLOOR = 0.1
_CLEARLY_BETTER = 0.7
_FEWEST_TO_DOUBT = 20
_MOST_SUSPECTS = 0.05
# Misses in robust standard deviations: to take a second look, and to distrust a label.
_ODD, _GROSS = 5.0, 10.0
# A suspect's miss is also this many times the worst of the others, which heavy tails seldom give.
_APART = 3.0
_NEIGHBOURS = 3
# A miss under this share of the labels' spread is no typo, however exact the others are.
_TRIFLE = 0.01
_FAR_OUT = 0.1  # of the range of an input in the other labelled rows
# There a label may rise this many times as far as predicted, and more with the distance squared.
_STEEPER = 2.0


class _Misses(NamedTuple):
    """Each label less its prediction from the other trusted ones, and how large that should be."""

    residuals: Floats
    deviations: Floats


def inferred_scale(asked: TargetScale, Z: Floats, y: Floats, reference: Floats) -> TargetScale:
    """The logarithm if it predicts held-out labels clearly better, and otherwise a positive floor.

    Both the median relative error and the error between square roots count, so that neither the
    small labels nor the large ones decide alone.
    """
    if asked.log or not spans_decades(y):
        return asked
    floored = replace(asked, low=max(asked.low, _FLOOR * float(y.min())), inferred=True)
    logged = replace(asked, log=True, inferred=True)
    step = -(-len(y) // _TUNING_LABELS)
    Z, y = Z[::step], y[::step]

    def miss(scale: TargetScale) -> float:
        targets = scale.forward(y)
        residuals = _misses(Z, targets, reference, np.ones(len(y), dtype=bool)).residuals
        held_out = scale.inverse(targets - residuals)
        between_roots = np.linalg.norm(np.sqrt(held_out) - np.sqrt(y))
        return float(np.sqrt(between_roots * np.median(np.abs(held_out / y - 1))))

    if miss(logged) < _CLEARLY_BETTER * miss(floored):
        return logged
    return asked if asked.low >= 0 else floored


def mistyped_labels(Z: Floats, y: Floats, held_out: Floats, reference: Floats) -> Bools:
    """The few labels that a fit without them misses by far more than it misses any other.

    `held_out` comes from a fit to all of them, which a bad label has spoiled, so it only tells
    where to look.
    """
    none, most = np.zeros(len(y), dtype=bool), max(1, int(_MOST_SUSPECTS * len(y)))
    if len(y) < _FEWEST_TO_DOUBT or not np.isfinite(held_out).all():
        return none
    oddness = np.maximum(_robust_sizes(y - held_out), _robust_sizes(y - np.median(y)))
    doubted = (oddness > _ODD) & (oddness >= np.sort(oddness)[-most])
    # Among labels that are mostly alike, one that differs is a finding.
    if not doubted.any() or 2 * np.unique(y, return_counts=True)[1].max() > len(y):
        return none
    misses = _misses(Z, y, reference, ~doubted)
    sizes = _robust_sizes(misses.residuals / misses.deviations)
    ranked = np.sort(sizes)[::-1][: most + 1]
    apart = (ranked[:-1] > _APART * ranked[1:]) & (ranked[:-1] > _GROSS)
    if not apart.any():
        return none
    is_material = np.abs(misses.residuals) > _TRIFLE * np.median(np.abs(y - np.median(y)))
    suspects = (sizes >= ranked[:-1][apart].min()) & is_material
    suspects &= ~_carrying_on(Z, y, misses.residuals, ~suspects)
    return np.asarray(suspects & ~_borne_out(soft_clip(Z, 5), misses.residuals, suspects))


def still_missed(misses: Floats, suspects: Bools) -> Bools:
    """The suspects that the full model, fitted without them, also misses by far more than usual."""
    sizes = np.abs(misses)
    return np.asarray(suspects & (sizes > _APART * np.quantile(sizes[~suspects], 0.9)))


def _carrying_on(Z: Floats, y: Floats, residuals: Floats, trusted: Bools) -> Bools:
    """The labels of far-out rows that carry on the trend, where a kernel's prediction flattens."""
    low, high = Z[trusted].min(axis=0), Z[trusted].max(axis=0)
    beyond = np.maximum(low - Z, Z - high) / np.where(high > low, high - low, np.inf)
    far, rise = beyond.max(axis=1), y - np.median(y)
    expected = (rise - residuals) * np.sign(rise)
    is_steeper = (expected < np.abs(rise)) & (np.abs(rise) < _STEEPER * (1 + far) ** 2 * expected)
    return np.asarray((far > _FAR_OUT) & is_steeper)


def _borne_out(points: Floats, residuals: Floats, suspects: Bools) -> Bools:
    """The labels missed by about as much as some suspect that has such a neighbour."""
    borne_out, places = np.zeros(len(points), dtype=bool), np.flatnonzero(suspects)
    for place, distances in zip(places, squared_distances(points[places], points), strict=True):
        alike = np.abs(residuals / residuals[place] - 1.25) < 0.85
        distances[place] = np.inf
        if alike[np.argsort(distances)[:_NEIGHBOURS]].any():
            borne_out |= alike
    return borne_out


def _robust_sizes(values: Floats) -> Floats:
    sizes = np.abs(values)
    # Rounding is no error, however exact the other values are.
    return np.asarray(sizes / (1.5 * np.median(sizes) + 1e-9 * sizes.max() + 1e-300))


def _quick_kernel(Z: Floats, targets: Floats, reference: Floats) -> Covariance:
    """A length scale for each input takes the square of their number in memory."""
    warp = input_warp(reference)
    if Z.shape[1] > MOST_NARROW_INPUTS:
        plain = WideKernel.untuned(warp, reference)
        return focused_kernel(plain, warp, Z, targets, np.zeros(len(Z)))
    return tune(Z, targets, clues=np.empty((len(Z), 0)), warp=warp, recipe=Recipe("")).kernel


def _misses(Z: Floats, y: Floats, reference: Floats, trusted: Bools) -> _Misses:
    rows = np.flatnonzero(trusted)
    rows = rows[:: -(-len(rows) // _MOST_LABELS)]
    _, centre, unit = standardise(y[rows])
    targets, some = (y - centre) / unit, rows[:: -(-len(rows) // _TUNING_LABELS)]
    kernel = _quick_kernel(Z[some], targets[some], reference[:_WARP_ROWS])
    known = nystrom(kernel, kernel.embed(Z[rows]), noise=kernel.noise)
    whitened, (residuals, variances) = targets[rows] @ known.root, np.empty((2, len(y)))
    for tile in tiles(len(y), _MOST_LABELS):
        features = known.of_points(points := kernel.embed(Z[tile]))
        residuals[tile] = targets[tile] - features @ whitened
        variances[tile] = known.unexplained(points, features) + kernel.noise
    variances[rows] = 1 / np.einsum("ij,ij->i", known.root, known.root)
    residuals[rows] = known.root @ whitened * variances[rows]
    return _Misses(unit * residuals, unit * np.sqrt(variances))
