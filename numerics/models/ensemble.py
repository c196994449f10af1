"""The candidate models for one target, and their blend by held-out error."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import nnls

from labelwise.numerics.arrays import Floats, Ints
from labelwise.numerics.features.warping import Warp, target_warps
from labelwise.numerics.models.committee import Committee, train_committee
from labelwise.numerics.models.gp.evidence import Recipe, tune
from labelwise.numerics.models.gp.kernel import Kernel, KernelModel
from labelwise.numerics.models.gp.posterior import nystrom, regress
from labelwise.numerics.models.network import Activation

Family = Literal["auto", "network", "kernel"]

PLAIN = Recipe("Matérn kernel")
TWO_SCALES = Recipe("two-scale kernel", smoothness=1.5, terms=2, additive=True, uneven_noise=True)
MIXED = Recipe("learned-metric kernel", smoothness=1.5, terms=2, mixing=0.2, uneven_noise=True)
SMOOTH_MIXED = Recipe("learned-metric kernel", terms=2, mixing=0.3)
SMOOTH = Recipe("Gaussian kernel", smoothness=np.inf, terms=2, bending=True)

_FEWEST_TO_COMPARE = 16
_TUNING_LABELS = 1280
_NOISELESS_ERROR = 0.01
_CLOSE = 1.1
_NOISE_INPUTS = 24
_SMALLEST_SHARE = 0.04


@dataclass(frozen=True)
class Member:
    """A model of the warped target.

    `error` is its held-out RMSE in warped units. Under a bent warp, its output is kept within
    `limits`, since undoing the warp would blow up a stray value.
    """

    name: str
    model: KernelModel | Committee
    warp: Warp
    limits: Floats
    error: float

    def predict(self, Z: Floats) -> Floats:
        return self.unwarp(self.model.predict(Z))

    def unwarp(self, warped: Floats) -> Floats:
        """The mean of the target, which under a bent warp is not the image of the warped mean."""
        if not self.warp.bent:
            return self.warp.invert(warped)
        warped = np.clip(warped, *self.limits)
        return (self.warp.invert(warped - self.error) + self.warp.invert(warped + self.error)) / 2


class Candidate(NamedTuple):
    member: Member
    held_out: Floats


@dataclass(frozen=True)
class Labels:
    """Standardised labels, whose natural zero is `zero`; kernels are tuned on rows `tuning`."""

    Z: Floats
    y: Floats
    zero: float
    input_warp: Warp
    tuning: Ints


def tuning_rows(count: int, rng: np.random.Generator) -> Ints:
    return np.sort(rng.permutation(count)[:_TUNING_LABELS])


def fit_candidates(
    labels: Labels,
    *,
    family: Family,
    activation: Activation,
    width: int,
    start: Kernel | None,
    final: bool,
    rng: np.random.Generator,
) -> list[Candidate]:
    """A plain kernel comes first in every family: it tells the rest which inputs matter."""
    warps = target_warps(labels.y, labels.zero)
    straight = warps[0]
    plain, pilot = _fit_kernel(labels, PLAIN, straight, start, plain_guess=None)
    if np.ptp(labels.y) == 0:
        return [plain]
    enough = len(labels.y) >= _FEWEST_TO_COMPARE
    bent = _likeliest_warp(labels, pilot, warps) if enough else straight

    def fit_networks(warp: Warp, decay: float, activation: Activation = activation) -> Candidate:
        targets = warp(labels.y)
        committee, residuals = train_committee(
            labels.Z,
            targets,
            warp=labels.input_warp,
            relevance=pilot.relevance,
            error=float(np.mean((targets - warp(plain.held_out)) ** 2)),
            decay=decay,
            activation=activation,
            width=width,
            rng=rng,
        )
        return _candidate(f"{activation} networks", committee, warp, targets, residuals)

    if family == "network":
        return [fit_networks(straight, 0.3), fit_networks(bent, 0.08)]
    if not enough:
        return [plain]
    plan = [(TWO_SCALES, bent), (MIXED, straight)]
    if plain.member.error**2 < _NOISELESS_ERROR:
        plan.append((SMOOTH, bent))
    if final:
        plan.append((SMOOTH_MIXED, bent))
    candidates = [plain] + [_fit_kernel(labels, *step, pilot, plain.held_out)[0] for step in plan]
    if family == "auto" and final:
        best_kernel = min(np.linalg.norm(labels.y - each.held_out) for each in candidates)
        candidates.append(fit_networks(straight, 0.2))
        # Where networks come close, ones of the other shape often do better still.
        if np.linalg.norm(labels.y - candidates[-1].held_out) < _CLOSE * best_kernel:
            saturating = activation in ("sigmoid", "tanh")
            candidates.append(fit_networks(straight, 0.6, "swish" if saturating else "tanh"))
    return candidates


def blend_shares(held_out: Floats, y: Floats, mass: Floats) -> Floats:
    """Shares that add up to 1, for the least weighted error of (labels, candidates) `held_out`."""
    misses = (held_out - y[:, None]) * np.sqrt(mass)[:, None]
    misses /= max(np.linalg.norm(misses, axis=0).min(), 1e-12)
    # With the sum as one more residual, the solution is a multiple of the constrained one.
    system = np.vstack([misses, np.ones(held_out.shape[1])])
    shares: Floats = nnls(system, np.append(np.zeros(len(y)), 1.0))[0]
    shares[shares < _SMALLEST_SHARE * shares.sum()] = 0  # not worth their time at prediction
    return np.asarray(shares / shares.sum())


def _fit_kernel(
    labels: Labels, recipe: Recipe, warp: Warp, start: Kernel | None, plain_guess: Floats | None
) -> tuple[Candidate, Kernel]:
    targets, rows = warp(labels.y), labels.tuning
    clues = np.empty((len(targets), 0))
    if recipe.uneven_noise and start and plain_guess is not None:
        inputs = np.argsort(-start.relevance, kind="stable")[:_NOISE_INPUTS]
        level = warp(np.clip(plain_guess, labels.y.min(), labels.y.max()))
        clues = np.column_stack([level, labels.input_warp(labels.Z)[:, inputs]]).clip(-4, 4)
        clues[:, 0] *= 2.5  # noise follows the predicted level more often than any one input
    kernel, noise_slopes, inflation = tune(
        labels.Z[rows],
        targets[rows],
        clues=clues[rows],
        warp=labels.input_warp,
        recipe=recipe,
        start=start,
    )
    noise = kernel.noise * np.exp(clues @ noise_slopes)
    anchors, weights, residuals = regress(kernel, labels.Z, targets, noise)
    residuals[rows] *= inflation
    split = kernel.trend_columns.start
    model = KernelModel(kernel, anchors[:, :split].copy(), weights, weights @ anchors[:, split:])
    return _candidate(recipe.name, model, warp, targets, residuals), kernel


def _candidate(
    name: str, model: KernelModel | Committee, warp: Warp, targets: Floats, residuals: Floats
) -> Candidate:
    margin = 0.15 * np.ptp(targets)
    limits = np.array([targets.min() - margin, targets.max() + margin])
    member = Member(name, model, warp, limits, float(np.sqrt(np.mean(residuals**2))))
    if warp.bent:
        member = replace(member, name=f"{name}, for the transformed target")
    return Candidate(member, member.unwarp(targets - residuals))


def _likeliest_warp(labels: Labels, kernel: Kernel, warps: list[Warp]) -> Warp:
    """The warp of highest evidence under `kernel`, up to the kernel's overall size."""
    y = labels.y[labels.tuning]
    root = nystrom(kernel, kernel.embed(labels.Z[labels.tuning]), noise=kernel.noise).root

    def loss(warp: Warp) -> float:
        misfit = np.square(warp(y) @ root).sum() + 1e-300
        return float(np.log(misfit) / 2 + np.log(warp.stretch(y)).mean())

    return min(warps, key=loss)
