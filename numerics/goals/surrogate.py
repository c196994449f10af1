"""A small Gaussian process of one target: quick to refit each round, and to run over a whole pool.

It differs from the study's model in what it is for. The model blends whatever predicts best, while
a goal needs one joint posterior, and must get a useful one from a dozen labels.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from labelwise.numerics.arrays import Floats, Ints, tiles
from labelwise.numerics.features.target_scale import AS_GIVEN, TargetScale
from labelwise.numerics.features.warping import Warp, target_warps
from labelwise.numerics.models.gp.matern import matern, matern_tiles, squared_distances
from labelwise.numerics.models.gp.posterior import (
    Nystrom,
    Regression,
    condition,
    nystrom,
    regress_on_anchors,
)

_TUNING_LABELS = 320
_ANCHORS = 1024
_TILE_CELLS = 2**18
_FEWEST_TO_COMPARE = 16
_LEAST_NOISE = 1e-9
_CONSTANT = 1.0
# The prior of the logarithms of the amplitude, slope, noise and shared inverse length.
_USUAL, _VARIANCES = np.array([[0.0, -3.0, -4.0, -0.5], [1.0, 4.0, 9.0, 0.2]])
_OWN_WIDTH = 0.4
# Two levels of a category differ in two encoded inputs, and would otherwise seem further apart.
_CATEGORY = 0.7


class Inputs(NamedTuple):
    """The pool's input warp, and for each encoded input the column that it comes from."""

    warp: Warp
    columns: Ints


@dataclass(frozen=True)
class ColumnKernel:
    """A constant, a linear trend and a Matérn term. A category's levels share one length scale."""

    inputs: Inputs
    scales: Floats
    amplitude: float
    slope: float
    noise: float
    smoothness: float = 2.5

    @classmethod
    def of(cls, inputs: Inputs, settings: Floats, smoothness: float = 2.5) -> "ColumnKernel":
        """The settings are logarithms: the amplitude, slope and noise, then a factor on every
        inverse length, then one for each column. Lengths grow with the number of columns.
        """
        amplitude, slope, noise = np.exp(settings[:3]).tolist()
        sizes = np.bincount(groups := _groups(inputs))
        usual = np.where(sizes > 1, _CATEGORY, 1) / np.sqrt(len(sizes))
        scales = (usual * np.exp(settings[3] + settings[4:]))[groups]
        return cls(inputs, scales, amplitude, slope, noise + _LEAST_NOISE, smoothness)

    def embed(self, Z: Floats) -> Floats:
        return self.inputs.warp(Z)

    def between(self, points: Floats, others: Floats) -> Floats:
        total: Floats = points @ (others.T * (self.slope / points.shape[1])) + _CONSTANT
        scaled = points * self.scales, others * self.scales
        for tile, values in matern_tiles(*scaled, self.smoothness):
            total[tile] += self.amplitude * values
        return total

    def diagonal(self, points: Floats) -> Floats:
        trend = self.slope / points.shape[1] * np.einsum("ij,ij->i", points, points)
        return np.asarray(trend + self.amplitude + _CONSTANT)


@dataclass(frozen=True)
class Surrogate:
    """The posterior of the standardised and warped target, free of noise.

    `held_out` is each label's leave-one-out prediction, and `spread` its standard deviation.
    """

    kernel: ColumnKernel
    scale: TargetScale
    centre: float
    unit: float
    warp: Warp
    known: Nystrom
    weights: Floats
    targets: Floats
    held_out: Floats
    spread: Floats

    def forward(self, values: Floats | float) -> Floats:
        """From the target's own units. The map is increasing."""
        return self.warp((self.scale.forward(np.asarray(values)) - self.centre) / self.unit)

    def inverse(self, warped: Floats) -> Floats:
        """To the target's own units, and within its bounds."""
        reach = 600 / self.warp.scale  # past this, sinh overflows
        standard = self.warp.invert(np.clip(warped, -reach, reach))
        return self.scale.inverse(self.centre + self.unit * standard)

    def moments(self, Z: Floats) -> tuple[Floats, Floats]:
        """Each row's mean and variance."""
        mean, variance = np.empty((2, len(Z)))
        for tile in tiles(len(Z), _TILE_CELLS // max(len(self.weights), Z.shape[1]) + 1):
            points = self.kernel.embed(np.asfortranarray(Z[tile]))
            near = self.kernel.between(points, self.known.anchors)
            mean[tile] = near @ self.weights
            variance[tile] = self.known.unexplained(points, near @ self.known.root)
        return mean, variance + _LEAST_NOISE**2

    def covariance(self, Z: Floats) -> Floats:
        points = self.kernel.embed(Z)
        features = self.known.of_points(points)
        return self.kernel.between(points, points) - features @ features.T.copy()

    def deviations(self, Z: Floats, count: int, rng: np.random.Generator) -> Floats:
        """(count, rows): joint draws of how far the truth lies from the mean."""
        if not len(Z):
            return np.empty((count, 0))
        # Pivoting stops at the rank, which is low where the function is well known.
        factor, pivots, rank, _ = lapack.dpstrf(self.covariance(Z), tol=_LEAST_NOISE / 100)
        draws = rng.standard_normal((count, rank)) @ np.triu(factor[:rank])
        return np.asarray(draws[:, np.argsort(pivots)])


def prior_kernel(inputs: Inputs) -> ColumnKernel:
    """What is believed before there are labels."""
    return ColumnKernel.of(inputs, _usual_settings(inputs))


def fit_surrogate(Z: Floats, y: Floats, inputs: Inputs, scale: TargetScale = AS_GIVEN) -> Surrogate:
    """The kernel, its smoothness and the target's warp are those of the highest evidence."""
    y = scale.forward(y)
    size = float(np.abs(y).max()) or 1.0  # squares of 1e200 or 1e-200 would not survive
    centre, unit = size * float(np.mean(y / size)), size * (float(np.std(y / size)) or 1.0)
    standard, step = (y - centre) / unit, -(-len(y) // _TUNING_LABELS)
    points, some = inputs.warp(Z[::step]), standard[::step]
    warps = target_warps(standard, -centre / unit)
    warp, kernel = warps[0], prior_kernel(inputs)
    if np.ptp(some) > 0:
        best = _tune(points, some, warp, inputs, 2.5, None)
        if len(y) >= _FEWEST_TO_COMPARE:
            bent = _likeliest_warp(points, some, best.kernel, warps)
            if bent is not warp:
                best = min(best, _tune(points, some, bent, inputs, 2.5, best.settings))
            best = min(best, _tune(points, some, best.warp, inputs, np.inf, best.settings))
        warp, kernel = best.warp, best.kernel
    targets = warp(standard)
    known, regression = _condition(kernel, Z, targets)
    held_out = targets - regression.residuals
    fitted = Surrogate(
        kernel, scale, centre, unit, warp, known, regression.weights, targets, held_out, np.empty(0)
    )
    if len(y) > _ANCHORS:
        return replace(fitted, spread=np.sqrt(fitted.moments(Z)[1] + kernel.noise))
    return replace(fitted, spread=1 / np.linalg.norm(known.root, axis=1))


def _condition(kernel: ColumnKernel, Z: Floats, targets: Floats) -> tuple[Nystrom, Regression]:
    known = condition(kernel, Z, anchors=_ANCHORS)
    if len(Z) > _ANCHORS:
        return known, regress_on_anchors(
            kernel, Z, targets, np.full(len(Z), kernel.noise), _ANCHORS
        )
    weights = known.root @ (targets @ known.root)
    return known, Regression(known.anchors, weights, weights / np.square(known.root).sum(axis=1))


@dataclass(frozen=True)
class _Tuned:
    loss: float
    settings: Floats
    kernel: ColumnKernel
    warp: Warp

    def __lt__(self, other: "_Tuned") -> bool:
        return self.loss < other.loss


def _groups(inputs: Inputs) -> Ints:
    return np.unique(inputs.columns, return_inverse=True)[1]


def _penalty(settings: Floats) -> tuple[float, Floats]:
    """Minus the log prior and its gradient. Its tails are heavy, so clear evidence overrules it.

    The shared settings have one Student's prior, and each column has its own. A few columns can
    therefore stand out at a price that does not grow with the number of the others.
    """
    gaps, own = settings[:4] - _USUAL, settings[4:]
    distance, spreads = 4 + gaps @ (gaps / _VARIANCES), _OWN_WIDTH + own**2
    value = 6 * np.log(distance) + 2 * np.log(spreads / _OWN_WIDTH).sum()
    return value, np.append(12 * gaps / _VARIANCES / distance, 4 * own / spreads)


def _usual_settings(inputs: Inputs) -> Floats:
    return np.append(_USUAL, np.zeros(_groups(inputs).max() + 1))


def _tune(
    points: Floats, y: Floats, warp: Warp, inputs: Inputs, smoothness: float, start: Floats | None
) -> _Tuned:
    """Minimise minus the log posterior, whose gradient is ½ tr(W ∂K) with W = K⁻¹ − ααᵀ."""
    targets, groups = warp(y), _groups(inputs)
    trend = points @ points.T / points.shape[1]

    def loss(settings: Floats) -> tuple[float, Floats]:
        kernel = ColumnKernel.of(inputs, settings, smoothness)
        scaled = points * kernel.scales
        values, slopes = matern(squared_distances(scaled, scaled), smoothness)
        gram = kernel.amplitude * values + kernel.slope * trend + _CONSTANT
        gram.flat[:: len(y) + 1] += kernel.noise + 1e-13 * kernel.amplitude
        factor, failed = lapack.dpotrf(gram)
        if failed:
            return 1e10, np.zeros(len(settings))
        root = lapack.dtrtri(factor)[0]
        alpha = root @ (targets @ root)
        W = root @ root.T - np.outer(alpha, alpha)
        slopes *= W
        pulls = (scaled * (slopes @ scaled - scaled * slopes.sum(axis=1)[:, None])).sum(axis=0)
        sizes = np.array([np.vdot(W, values), np.vdot(W, trend), np.trace(W)]) / 2
        own = kernel.amplitude * np.bincount(groups, pulls)
        gradient = np.concatenate([sizes * np.exp(settings[:3]), [own.sum()], own])
        penalty, pull = _penalty(settings)
        return targets @ alpha / 2 + np.log(factor.diagonal()).sum() + penalty, gradient + pull

    found = minimize(
        loss,
        _usual_settings(inputs) if start is None else start,
        jac=True,
        method="L-BFGS-B",
        bounds=[(-8, 12), (-14, 8), (-24, 2)] + [(-6, 4)] * (groups.max() + 2),
        options={"maxiter": 60, "ftol": 1e-4, "gtol": 0.03},
    )
    kernel = ColumnKernel.of(inputs, found.x, smoothness)
    return _Tuned(found.fun + np.log(warp.stretch(y)).sum(), found.x, kernel, warp)


def _likeliest_warp(points: Floats, y: Floats, kernel: ColumnKernel, warps: list[Warp]) -> Warp:
    root = nystrom(kernel, points, noise=kernel.noise).root

    def loss(warp: Warp) -> float:
        return float(np.log(np.square(warp(y) @ root).sum()) / 2 + np.log(warp.stretch(y)).mean())

    return min(warps, key=loss)
