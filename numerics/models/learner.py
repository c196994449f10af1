"""The network, kernel and auto families: plan the rounds, fit a predictor, choose more rows."""

from dataclasses import replace

import numpy as np

from labelwise.numerics.analysis.assessment import calibrate_mass, residual_sizes
from labelwise.numerics.arrays import Floats, RowFunction, stream
from labelwise.numerics.features.warping import input_warp
from labelwise.numerics.models.committee import DEFAULT_WIDTH, GradientKernel, initial_weights
from labelwise.numerics.models.ensemble import (
    Family,
    Labels,
    blend_shares,
    fit_candidates,
    tuning_rows,
)
from labelwise.numerics.models.gp.kernel import Kernel
from labelwise.numerics.models.gp.posterior import EXACT_LABELS, Covariance, condition, nystrom
from labelwise.numerics.models.network import Activation
from labelwise.numerics.models.predictor import Predictor

__all__ = ["Family", "Predictor", "fit_predictor", "prior_features", "round_sizes"]

_MOST_FEATURES = 256
_SCORE_ANCHORS = 160
_VARIANCE_ROWS = 2048


def round_sizes(budget: int, *, rounds: int | None, have: int) -> list[int]:
    """Split `budget` new labels into rounds, when `have` are already in hand."""
    if rounds is None:
        rounds = min(4, max(1, budget // 16), -(-4 * budget // max(1, budget + have)))
    rounds = max(1, min(rounds, budget))
    weights = np.ones(rounds)
    if not have and rounds > 1:
        # Rows chosen with no labels to go by are worth least, so the first round is smallest.
        weights[0] = np.clip(32 * rounds / budget, 0.5, 1)
    ends = np.rint(np.cumsum(weights) / weights.sum() * (budget - rounds)).astype(int)
    return [1 + int(size) for size in np.diff(ends, prepend=0)]


def prior_features(
    family: Family,
    reference: Floats,
    *,
    budget: int,
    activation: Activation,
    width: int | None,
    seed: int,
) -> RowFunction:
    """Label-free features for the first round: Nyström features of the family's prior.

    For `network` they span an untrained network's gradient features at the anchor rows.
    """
    rng, warp, inputs = stream(seed, "prior features"), input_warp(reference), reference.shape[1]
    covariance: Covariance = Kernel.untuned(warp)
    if family == "network":
        weights = initial_weights(inputs, width or DEFAULT_WIDTH, rng)
        covariance = GradientKernel(warp, np.full(inputs, inputs**-0.5), weights, activation, 1.0)
    anchors = rng.permutation(np.unique(reference, axis=0))[: min(budget // 2, _MOST_FEATURES) or 1]
    return nystrom(covariance, covariance.embed(anchors))


def fit_predictor(
    Z: Floats,
    y: Floats,
    *,
    mass: Floats,
    reference: Floats,
    family: Family,
    activation: Activation,
    width: int | None,
    seed: int,
    previous: Predictor | None,
    final: bool,
) -> Predictor:
    """Fit the family's candidates to one target, and blend them by held-out error.

    `mass` is the share of the pool that each label stands for, and `reference` a uniform sample
    of the pool. Until the `final` fit, `auto` leaves out its networks.
    """
    rng = stream(seed, "fit", len(y))
    centre, unit = _centre_and_unit(y)
    targets = (y - centre) / unit
    labels = Labels(Z, targets, -centre / unit, input_warp(reference), tuning_rows(len(y), rng))
    start = previous.members[0].model.covariance if previous else None
    candidates = fit_candidates(
        labels,
        family=family,
        activation=activation,
        width=width or DEFAULT_WIDTH,
        start=start if isinstance(start, Kernel) else None,
        final=final,
        rng=rng,
    )
    guesses = np.column_stack([candidate.held_out for candidate in candidates])
    shares = blend_shares(guesses, targets, np.sqrt(mass))
    kept = [0, *(1 + np.flatnonzero(shares[1:]))]
    held_out = guesses @ shares
    scoring = condition(candidates[0].member.model.covariance, Z, anchors=_SCORE_ANCHORS)
    predictor = Predictor(
        members=tuple(candidates[index].member for index in kept),
        shares=shares[kept],
        centre=centre,
        unit=unit,
        held_out=centre + unit * held_out,
        residual_scale=np.ones(len(y)),
        score_anchors=scoring.anchors,
        score_root=scoring.root,
        error_profile=residual_sizes(held_out, targets - held_out, np.ones(len(y))),
    )
    if len(y) > EXACT_LABELS:
        return predictor
    pool = reference[:: -(-len(reference) // _VARIANCE_ROWS)]
    return replace(predictor, residual_scale=_residual_scale(predictor, Z, mass, pool))


def _centre_and_unit(y: Floats) -> tuple[float, float]:
    size = float(np.abs(y).max()) or 1.0  # squares of 1e200 or 1e-200 would not survive
    return size * float(np.mean(y / size)), size * (float(np.std(y / size)) or 1.0)


def _residual_scale(predictor: Predictor, Z: Floats, mass: Floats, pool: Floats) -> Floats:
    """Factors that turn residuals at the labelled rows into residuals at pool rows.

    Chosen rows keep their distance from each other, so each is harder to predict from the rest
    than a pool row is. The guide's variance measures this: each label's leave-one-out variance
    is mapped to the pool's variance of the same rank.
    """
    covariance = predictor.guide.model.covariance
    known, points = condition(covariance, Z, anchors=len(Z)), covariance.embed(pool)
    pool_variances = known.unexplained(points, known.of_points(points)) + covariance.noise
    own = 1 / np.einsum("ij,ij->i", known.root, known.root)
    order = np.argsort(own, kind="stable")
    mass = calibrate_mass(mass, predictor.held_out, predictor.predict(pool))[order] + 1e-9
    totals = np.append(0, np.cumsum(np.sort(pool_variances))) / len(pool)
    ranks = np.append(0, np.cumsum(mass / mass.sum()))
    matched = np.diff(np.interp(ranks, np.linspace(0, 1, len(totals)), totals)) / np.diff(ranks)
    scale = np.empty(len(Z))
    scale[order] = np.sqrt(matched / own[order])
    return scale.clip(0.1, 2)
