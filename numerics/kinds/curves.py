"""Whole curves: Gaussian processes on bands of their principal components.

Later components hold finer detail and change faster with the inputs, so each band has a kernel of
its own. Within a band the kernel is shared, and the cost does not grow with a curve's length.
Where it lowers the held-out error, a linear system's response is predicted first, and the bands
model what it leaves.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from labelwise.numerics.arrays import Floats, Ints, tiles
from labelwise.numerics.features.warping import Warp, input_warp
from labelwise.numerics.kinds.dynamics import LinearSystem, linear_systems
from labelwise.numerics.kinds.kernel import Prior, SharedKernel, tune

_BAND_STARTS = (0, 2, 6, 13)
_NEGLIGIBLE = 1e-6
_MOST_ANCHORS = 1000
_TUNING_LABELS = 160
_MOST_MIXED_INPUTS = 8
_TILE_ROWS = 1024
_FEWEST_FOR_A_SYSTEM = 8


@dataclass(frozen=True)
class Band:
    """It adds between(·, anchors) @ `weights` @ `shapes` to a curve, or to a system's parameters.

    `amplitudes`, one for each point, turn the kernel's variance into that of the curve.
    """

    kernel: SharedKernel
    weights: Floats
    shapes: Floats
    root: Floats
    amplitudes: Floats


@dataclass(frozen=True)
class Response:
    """A linear system whose parameters are `centre` plus the bands."""

    system: LinearSystem
    centre: Floats
    bands: tuple[Band, ...]


@dataclass(frozen=True)
class CurveModel:
    """unit·(centre + Σ bands + response). `anchors` are warped inputs."""

    warp: Warp
    anchors: Floats
    unit: float
    centre: Floats
    bands: tuple[Band, ...]
    response: Response | None

    def predict(self, Z: Floats) -> Floats:
        """(rows, points)."""
        curves = np.empty((len(Z), len(self.centre)))
        for tile in tiles(len(Z), _TILE_ROWS):
            X = self.warp(Z[tile])
            curves[tile] = self.centre + self._sum(self.bands, X)
            if (response := self.response) is not None:
                parameters = response.centre + self._sum(response.bands, X)
                curves[tile] += response.system.responses(parameters)
        return self.unit * curves

    def _sum(self, bands: tuple[Band, ...], X: Floats) -> Floats:
        parts = (b.kernel.between(X, self.anchors) @ b.weights @ b.shapes for b in bands)
        return np.asarray(sum(parts))

    @property
    def all_bands(self) -> tuple[Band, ...]:
        return self.bands + (self.response.bands if self.response else ())

    @property
    def amplitudes(self) -> Floats:
        """(all bands, points)."""
        return np.array([band.amplitudes for band in self.all_bands])

    def variances(self, Z: Floats) -> Floats:
        """(rows, all bands). Times `amplitudes`, each point's squared error over `unit`²."""
        variances = np.empty((len(Z), len(self.all_bands)))
        for tile in tiles(len(Z), _TILE_ROWS):
            X = self.warp(Z[tile])
            for place, band in enumerate(self.all_bands):
                covariances = band.kernel.between(X, self.anchors)
                variances[tile, place] = band.kernel.variances(covariances, band.root)
        return variances


class HeldOut(NamedTuple):
    """Each anchor's leave-one-out residuals over `unit`, and their variances by band."""

    places: Ints
    residuals: Floats
    variances: Floats


class _Fitted(NamedTuple):
    band: Band
    misses: Floats
    variances: Floats


def fit_curves(
    Z: Floats, curves: Floats, *, reference: Floats, rng: np.random.Generator
) -> tuple[CurveModel, HeldOut]:
    """`curves` is (labels, points), and `reference` a sample of the pool."""
    places, warp = rng.permutation(len(Z))[:_MOST_ANCHORS], input_warp(reference)
    unit = float(np.abs(curves - curves.mean(axis=0)).max()) or 1.0
    X, Y, variances = warp(Z[places]), curves[places] / unit, warp(reference).var(axis=0)
    start = SharedKernel.weighing(np.ones(len(variances)), variances, 0.7, 1e-3)
    fitted, response = _bands(start, X, Y), None
    explained: Floats = np.zeros(Y.shape)
    spread, driving = float(np.sqrt(Y.var(axis=0).mean())), list[_Fitted]()
    for system, parameters in linear_systems(Y, spread) if len(Y) >= _FEWEST_FOR_A_SYSTEM else ():
        own, ahead = system.responses(parameters), _parameter_bands(start, X, system, parameters)
        left = _bands(start, X, Y - own)
        if _error(left + ahead) < _error(fitted + driving):
            response = Response(system, parameters.mean(axis=0), tuple(e.band for e in ahead))
            fitted, driving, explained = left, ahead, own
    centre, bands = (Y - explained).mean(axis=0), tuple(each.band for each in fitted)
    every = fitted + driving
    held_out = HeldOut(places, _misses(every), np.column_stack([each.variances for each in every]))
    return CurveModel(warp, X, unit, centre, bands, response), held_out


def _misses(fitted: list[_Fitted]) -> Floats:
    return np.asarray(sum(each.misses for each in fitted))


def _error(fitted: list[_Fitted]) -> float:
    return float(np.square(_misses(fitted)).mean())


def _bands(start: SharedKernel, X: Floats, Y: Floats) -> list[_Fitted]:
    """A narrow band says little about its kernel, so each stays near the kernel of them all."""
    Y = Y - Y.mean(axis=0)
    _, sizes, shapes = np.linalg.svd(Y, full_matrices=False)
    count = max(1, int((sizes > _NEGLIGIBLE * max(sizes[0], 1)).sum()))
    common, fitted = _tuned(start, X, Y @ shapes[:count].T, 1.0), []
    for first, last in pairwise([*(each for each in _BAND_STARTS if each < count), count]):
        own = shapes[first:last]
        kernels = (common, _tuned(common, X, Y @ own.T, 0.2))
        tried = [_fit(each, X, Y @ own.T, own, partial(np.dot, b=own)) for each in kernels]
        fitted.append(min(tried, key=lambda each: _error([each])))
    return fitted


def _parameter_bands(
    start: SharedKernel, X: Floats, system: LinearSystem, parameters: Floats
) -> list[_Fitted]:
    """Their misses are added one parameter at a time, so that they sum to the curve's."""
    fitted, moved, centred = [], parameters, parameters - parameters.mean(axis=0)

    def effect(before: Floats, shape: Floats, misses: Floats) -> Floats:
        return system.responses(before) - system.responses(before - misses @ shape)

    for shape in np.eye(parameters.shape[1])[:, None]:
        values = centred @ shape.T
        kernel = _tuned(start, X, values, 1.0)
        fitted.append(_fit(kernel, X, values, shape, partial(effect, moved, shape)))
        moved = moved - kernel.solve(X, values).residuals @ shape
    return fitted


def _fit(
    kernel: SharedKernel,
    X: Floats,
    values: Floats,
    shapes: Floats,
    effect: Callable[[Floats], Floats],
) -> _Fitted:
    """`effect` turns the held-out residuals of `values` into those of the curves."""
    solved = kernel.solve(X, values)
    misses = effect(solved.residuals)
    amplitudes = (np.square(misses) / solved.variances[:, None]).mean(axis=0)
    band = Band(kernel, solved.weights, shapes, solved.root, amplitudes)
    return _Fitted(band, misses, solved.variances)


def _tuned(start: SharedKernel, X: Floats, values: Floats, freedom: float) -> SharedKernel:
    """The smoother or the rougher kernel, whichever the labels favour."""
    X, values, inputs = X[:_TUNING_LABELS], values[:_TUNING_LABELS], X.shape[1]
    mixing = 0.3 * freedom * (1 < inputs <= min(_MOST_MIXED_INPUTS, np.sqrt(len(X) / 2)))
    each_input = 1.5 * freedom * min(1, np.sqrt(30 / inputs))
    prior = Prior(scale=1.0, each_input=each_input, mixing=mixing, noise=5.0, least_noise=1e-9)
    starts = (replace(start, smoothness=smoothness) for smoothness in (np.inf, 2.5))
    fits = [tune(each, X, values, prior, steps=40) for each in starts]
    return min(fits, key=lambda fit: fit[1])[0]
