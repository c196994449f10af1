"""The network, kernel and auto families: plan the rounds, fit a predictor, choose more rows."""

from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from labelwise.numerics.arrays import Floats, RowFunction, stream
from labelwise.numerics.features.target_scale import standardise
from labelwise.numerics.features.warping import input_warp
from labelwise.numerics.models.candidate import Problem
from labelwise.numerics.models.committee import DEFAULT_WIDTH
from labelwise.numerics.models.families import FAMILIES, Family, fit_candidates
from labelwise.numerics.models.gp.kernel import Kernel
from labelwise.numerics.models.gp.posterior import condition, nystrom
from labelwise.numerics.models.network import Activation
from labelwise.numerics.models.predictor import Predictor
from labelwise.numerics.models.residuals import residual_sizes

__all__ = ["Family", "Predictor", "fit_predictor", "prior_features", "round_sizes"]

_MOST_FEATURES = 256
_SCORE_ANCHORS = 160
_SMALLEST_SHARE = 0.04
_TUNING_LABELS = 1280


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
    rng = stream(seed, "prior features")
    prior = FAMILIES[family].prior(input_warp(reference), activation, width or DEFAULT_WIDTH, rng)
    anchors = rng.permutation(np.unique(reference, axis=0))[: min(budget // 2, _MOST_FEATURES) or 1]
    return nystrom(prior, prior.embed(anchors))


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
    targets, centre, unit = standardise(y)
    tuning, warp = np.sort(rng.permutation(len(y))[:_TUNING_LABELS]), input_warp(reference)
    problem = Problem(Z, targets, warp, tuning, activation, width or DEFAULT_WIDTH, final, rng)
    if previous and isinstance(start := previous.members[0].model.covariance, Kernel):
        problem = replace(problem, pilot=start)
    candidates = fit_candidates(problem, FAMILIES[family], zero=-centre / unit)
    guesses = np.column_stack([candidate.held_out for candidate in candidates])
    shares = blend_shares(guesses, targets, np.sqrt(mass))
    kept = [0, *(1 + np.flatnonzero(shares[1:]))]
    held_out = guesses @ shares
    scoring = condition(candidates[0].member.model.covariance, Z, anchors=_SCORE_ANCHORS)
    return Predictor(
        members=tuple(candidates[index].member for index in kept),
        shares=shares[kept],
        centre=centre,
        unit=unit,
        held_out=centre + unit * held_out,
        score_anchors=scoring.anchors,
        score_root=scoring.root,
        error_profile=residual_sizes(held_out, targets - held_out, np.ones(len(y))),
    )


def blend_shares(held_out: Floats, y: Floats, mass: Floats) -> Floats:
    """Shares that add up to 1, for the least weighted error of (labels, candidates) `held_out`."""
    misses = (held_out - y[:, None]) * np.sqrt(mass)[:, None]
    misses /= max(np.linalg.norm(misses, axis=0).min(), 1e-12)
    # With the sum as one more residual, the solution is a multiple of the constrained one.
    system = np.vstack([misses, np.ones(held_out.shape[1])])
    shares: Floats = nnls(system, np.append(np.zeros(len(y)), 1.0))[0]
    shares[shares < _SMALLEST_SHARE * shares.sum()] = 0  # not worth their time at prediction
    return np.asarray(shares / shares.sum())
