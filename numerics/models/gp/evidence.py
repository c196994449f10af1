"""Tune a kernel by its evidence, with Gaussian priors on the settings.

The steps are damped Newton steps on the average information ½ VᵀK⁻¹V, whose columns are
V_j = (∂K/∂θ_j) K⁻¹y (Gilmour, Thompson and Cullis 1995). About fifteen suffice, and the same
matrix tells how far tuning has flattered each leave-one-out residual.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, lapack

from labelwise.numerics.arrays import Floats, Ints
from labelwise.numerics.features.warping import Warp
from labelwise.numerics.models.gp.kernel import BENDS, Kernel, Trend, bend_basis
from labelwise.numerics.models.gp.matern import matern, squared_distances
from labelwise.numerics.models.gp.posterior import JITTER

_MIXED_INPUTS = 12
_WAVY_INPUTS = 24
_MOST_STEPS = 25
_SMALLEST_GAIN = 0.1
# The sparse prior: wide in each inverse length scale ρ, times (1 + (ρ/unused)²)^(−sparsity/2).
_SPARSE_FREEDOM, _UNUSED_SCALE, _SPARSITY = 2.5, 0.03, 0.5


@dataclass(frozen=True)
class Recipe:
    """The shape of a kernel. `mixing` is the prior deviation of the metric's off-diagonal.

    A `sparse` prior expects a few inputs to matter much, and the rest not at all.
    """

    name: str
    smoothness: float = 2.5
    terms: int = 1
    mixing: float = 0.0
    additive: bool = False
    bending: bool = False
    uneven_noise: bool = False
    sparse: bool = False


class Tuned(NamedTuple):
    """A label's noise is kernel.noise·exp(clues @ noise_slopes).

    `inflation` is the factor by which to grow each leave-one-out residual.
    """

    kernel: Kernel
    noise_slopes: Floats
    inflation: Floats


class _Term(NamedTuple):
    scaled: Floats
    mixer: Floats
    points: Floats
    values: Floats
    slopes: Floats


class _State(NamedTuple):
    settings: Floats
    loss: float
    factor: Floats
    weights: Floats
    terms: list[_Term]


class _Slope(NamedTuple):
    gradient: Floats
    curvature: Floats
    # How the settings move each leave-one-out prediction, in its standard deviations.
    sensitivity: Floats


def tune(
    Z: Floats,
    targets: Floats,
    *,
    clues: Floats,
    warp: Warp,
    recipe: Recipe,
    start: Kernel | None = None,
    known_noise: Floats | float = 0.0,
) -> Tuned:
    """The most probable kernel for standardised targets, searched for from `start`.

    The noise may vary with the (labels, any) `clues`, and adds to each label's `known_noise`.
    """
    evidence = _Evidence(Z, targets, clues, warp, recipe, start, known_noise)
    starts = [
        evidence.at(settings) for settings in (evidence.starting_from(start), evidence.prior_mean)
    ]
    state = min(filter(None, starts), key=lambda each: each.loss)
    damping = 3.0
    for _ in range(_MOST_STEPS):
        slope = evidence.slope(state)
        better, damping = _step(evidence, state, slope, damping)
        gain, state = state.loss - better.loss, better
        if gain < _SMALLEST_GAIN:
            break
    pulls = np.linalg.solve(slope.curvature, slope.sensitivity.T).T
    leverage = np.einsum("ij,ij->i", slope.sensitivity, pulls)
    noise_slopes = state.settings[evidence.where["noise slopes"]]
    return Tuned(evidence.kernel(state.settings), noise_slopes, 1 + np.clip(leverage, 0, 1))


def _step(
    evidence: "_Evidence", state: _State, slope: _Slope, damping: float
) -> tuple[_State, float]:
    """A state of lower loss (or the same, if none is found), and the next step's damping."""
    for _ in range(6):
        damped = slope.curvature + damping * np.eye(len(slope.gradient))
        step = -np.linalg.solve(damped, slope.gradient)
        step /= max(1, np.abs(step).max() / 2)
        trial = evidence.at(state.settings + step)
        if trial is not None and trial.loss < state.loss:
            promised = -(slope.gradient + 0.5 * slope.curvature @ step) @ step
            kept = (state.loss - trial.loss) / promised
            return (
                trial,
                damping / 3 if kept > 0.6 else damping if kept > 0.3 else 2 * damping + 0.3,
            )
        damping = 5 * damping + 1
    return state, damping


def _prior(count: int, mean: float, own: float, shared: float = 0.0) -> tuple[Floats, Floats]:
    """Mean and covariance of settings that deviate on their own and all together."""
    return np.full(count, mean), own**2 * np.eye(count) + shared**2


class _Evidence:
    """Minus the log posterior of a recipe's settings, all but bends and mixing in logarithms."""

    def __init__(
        self,
        Z: Floats,
        targets: Floats,
        clues: Floats,
        warp: Warp,
        recipe: Recipe,
        start: Kernel | None,
        known_noise: Floats | float = 0.0,
    ) -> None:
        self.known_noise, self.sparsity = known_noise, _SPARSITY * recipe.sparse
        self.targets, self.clues, self.warp, self.recipe = targets, clues, warp, recipe
        self.warped = warp(Z)
        self.inputs = Z.shape[1]
        ranked = np.argsort(-start.relevance, kind="stable") if start else np.arange(self.inputs)
        levels = np.array([len(np.unique(column)) for column in Z.T])
        wavy = ranked[levels[ranked] > 2][: _WAVY_INPUTS if recipe.additive else 0]
        self.trend = Trend.over(Z, warp, wavy)
        self.features = self.trend(Z, self.warped)
        self.groups = self.trend.groups(self.inputs)
        self.bend_basis = bend_basis(self.warped)
        self.bent = np.nonzero((np.arange(BENDS) < levels[:, None] - 2) & recipe.bending)
        mixed = ranked[: _MIXED_INPUTS if recipe.mixing else 0]
        rows, columns = np.nonzero(~np.eye(len(mixed), dtype=bool))
        self.mixed = mixed[rows], mixed[columns]
        priors = self._priors()
        ends = np.cumsum([len(mean) for mean, _ in priors.values()])
        self.where: dict[str, Ints] = dict(
            zip(priors, np.split(np.arange(ends[-1]), ends[:-1]), strict=True)
        )
        self.where["trend"] = np.concatenate([self.where[k] for k in ("linear", "raw", "wavy")])
        self.scales = np.concatenate([self.where[f"scales {t}"] for t in range(recipe.terms)])
        self.prior_mean = np.concatenate([mean for mean, _ in priors.values()])
        self.prior_precision = np.linalg.inv(block_diag(*(cov for _, cov in priors.values())))

    def _priors(self) -> dict[str, tuple[Floats, Floats]]:
        # With few labels an input, the length scales are held closer together.
        freedom = 1.2 * min(1, np.sqrt(len(self.targets) / (8 * self.inputs)))
        freedom = _SPARSE_FREEDOM if self.recipe.sparse else freedom
        usual_scale = -0.5 * np.log(self.inputs) - 0.5
        priors = {
            "noise": _prior(1, -3, 4),
            "noise slopes": _prior(self.clues.shape[1], 0, 0.2),
            "linear": (np.array([0.0, -3.0]), 9 * np.eye(2)),
            "raw": _prior(len(self.trend.raw), -6, 3),
            "wavy": _prior(len(self.trend.wavy), -5, 1.5, 2),
            "bends": _prior(len(self.bent[0]), 0, 0.3),
            "mixing": _prior(len(self.mixed[0]), 0, self.recipe.mixing),
        }
        for term in range(self.recipe.terms):  # each further term starts weaker and shorter
            priors[f"amplitude {term}"] = _prior(1, -2 * term, 2.5)
            priors[f"scales {term}"] = _prior(self.inputs, usual_scale + term, freedom, 1.5)
        return priors

    def starting_from(self, start: Kernel | None) -> Floats:
        settings = self.prior_mean.copy()
        if start:
            settings[self.where["noise"]] = np.log(start.noise)
            settings[self.where["amplitude 0"]] = np.log(start.amplitudes[0])
            settings[self.where["scales 0"]] = np.log(start.relevance)
        return settings

    def kernel(self, settings: Floats) -> Kernel:
        terms = range(self.recipe.terms)
        scales = [np.exp(settings[self.where[f"scales {term}"]]) for term in terms]
        return Kernel(
            self.warp,
            self.trend,
            self._trend_sizes(settings),
            self._bends(settings),
            np.array([scales[term][:, None] * self._mixer(settings, term) for term in terms]),
            np.array([self._size(settings, f"amplitude {term}") for term in terms]),
            self.recipe.smoothness,
            self._size(settings, "noise"),
        )

    def _size(self, settings: Floats, name: str) -> float:
        return float(np.exp(settings[self.where[name][0]]))

    def _noises(self, settings: Floats) -> Floats:
        factors = np.exp(self.clues @ settings[self.where["noise slopes"]])
        return self._size(settings, "noise") * factors

    def _trend_sizes(self, settings: Floats) -> Floats:
        return np.asarray(np.exp(settings[self.where["trend"]] / 2)[self.groups])

    def _bends(self, settings: Floats) -> Floats:
        bends = np.zeros((self.inputs, BENDS))
        bends[self.bent] = settings[self.where["bends"]]
        return bends

    def _mixer(self, settings: Floats, term: int) -> Floats:
        mixer = np.eye(self.inputs)
        if term == 0:
            mixer[self.mixed] = settings[self.where["mixing"]]
        return mixer

    def at(self, settings: Floats) -> _State | None:
        """None where rounding leaves the kernel matrix indefinite."""
        trend = self.features * self._trend_sizes(settings)
        gram = trend @ trend.T.copy()  # a general product is faster than mirroring a triangle
        bent = self.warped + np.einsum("ijk,jk->ij", self.bend_basis, self._bends(settings))
        terms = []
        for term in range(self.recipe.terms):
            scaled = bent * np.exp(settings[self.where[f"scales {term}"]])
            mixer = self._mixer(settings, term)
            points = scaled @ mixer
            values, slopes = matern(squared_distances(points, points), self.recipe.smoothness)
            values *= self._size(settings, f"amplitude {term}")
            gram += values
            terms.append(_Term(scaled, mixer, points, values, slopes))
        jitter = JITTER * np.trace(gram) / len(gram)
        gram.flat[:: len(gram) + 1] += self._noises(settings) + self.known_noise + jitter
        factor, failed = lapack.dpotrf(gram.T, lower=True, overwrite_a=True)
        if failed:
            return None
        weights = lapack.dpotrs(factor, self.targets, lower=True)[0]
        gap = settings - self.prior_mean
        misfit = self.targets @ weights + gap @ self.prior_precision @ gap
        misfit += self.sparsity * np.log1p(self._in_use(settings)).sum()
        return _State(
            settings, misfit / 2 + np.log(factor.diagonal()).sum(), factor, weights, terms
        )

    def _in_use(self, settings: Floats) -> Floats:
        return np.asarray(np.exp(2 * settings[self.scales]) / _UNUSED_SCALE**2)

    def slope(self, state: _State) -> _Slope:
        """The gradient is ½ tr(W ∂K), with W = K⁻¹ − ααᵀ and α = K⁻¹y."""
        settings, alpha = state.settings, state.weights
        inverse = lapack.dpotri(state.factor, lower=True)[0]
        inverse = np.add(inverse, inverse.T, order="C")
        inverse.flat[:: len(alpha) + 1] /= 2
        W = inverse - np.outer(alpha, alpha)
        gradient = self.prior_precision @ (settings - self.prior_mean)
        V = np.zeros((len(alpha), len(settings)))

        def add(where: Ints, traces: Floats | float, columns: Floats) -> None:
            gradient[where] += traces / 2
            V[:, where] += columns.reshape(len(alpha), -1)

        noisy = np.concatenate([self.where["noise"], self.where["noise slopes"]])
        noises = self._noises(settings)[:, None] * np.insert(self.clues, 0, 1, axis=1)
        add(noisy, W.diagonal() @ noises, alpha[:, None] * noises)
        trend = self.features * self._trend_sizes(settings)
        firsts = np.flatnonzero(np.diff(self.groups, prepend=-1))
        add(
            self.where["trend"],
            np.add.reduceat(np.einsum("ij,ij->j", W @ trend, trend), firsts),
            np.add.reduceat(trend * (alpha @ trend), firsts, axis=1),
        )
        for index, term in enumerate(state.terms):
            amplitude = f"amplitude {index}"
            add(self.where[amplitude], float(np.vdot(W, term.values)), term.values @ alpha)
            where, amounts, directions = self._motions(settings, index, term)
            traces, columns = _motion_derivatives(term, amounts, directions, W, alpha)
            size = self._size(settings, amplitude)
            add(where, size * traces, size * columns)
        solved = inverse @ V
        curvature = V.T @ solved / 2 + self.prior_precision
        used = 1 - 1 / (1 + self._in_use(settings))
        gradient[self.scales] += self.sparsity * used
        curvature[self.scales, self.scales] += 2 * self.sparsity * used * (1 - used)
        # Take out what only changes a row's own predictive variance.
        precision = inverse.diagonal()[:, None]
        solved[:, noisy] -= alpha[:, None] / precision * (np.square(inverse) @ noises)
        return _Slope(gradient, curvature, solved / np.sqrt(precision))

    def _motions(self, settings: Floats, index: int, term: _Term) -> tuple[Ints, Floats, Floats]:
        """Setting j moves point i by amounts[i, j] along directions[:, j]."""
        scales = self.where[f"scales {index}"]
        inputs, shapes = self.bent
        where = [scales, self.where["bends"]]
        bending = self.bend_basis[:, inputs, shapes] * np.exp(settings[scales[inputs]])
        amounts, directions = [term.scaled, bending], [term.mixer, term.mixer[inputs]]
        if index == 0:
            where.append(self.where["mixing"])
            amounts.append(term.scaled[:, self.mixed[0]])
            directions.append(np.eye(self.inputs)[self.mixed[1]])
        return np.concatenate(where), np.hstack(amounts), np.vstack(directions).T


def _motion_derivatives(
    term: _Term, amounts: Floats, directions: Floats, W: Floats, alpha: Floats
) -> tuple[Floats, Floats]:
    """tr(W ∂K) and ∂K α, for ∂K_ik = −slopes_ik (p_i − p_k)(t_i − t_k), without forming ∂K.

    Here t is a setting's amounts, and p is the points' positions along its direction.
    """
    points, slopes, column = term.points, term.slopes, alpha[:, None]
    weighted = W * slopes
    pull = (weighted @ points - points * weighted.sum(axis=1, keepdims=True)) @ directions
    along = points @ directions
    spread = (slopes @ (column * points) - points * (slopes @ column)) @ directions
    moved = column * amounts
    columns = amounts * spread + along * (slopes @ moved) - slopes @ (along * moved)
    return 2 * np.einsum("ij,ij->j", amounts, pull), columns
