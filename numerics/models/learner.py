"""The network, kernel and auto families: plan the rounds, fit a predictor, choose more rows."""

from dataclasses import replace

import numpy as np

from labelwise.numerics.arrays import Floats, RowFunction, stream
from labelwise.numerics.features.target_scale import standardise
from labelwise.numerics.features.warping import input_warp
from labelwise.numerics.models.blending import blend_shares, fewer_members
from labelwise.numerics.models.candidate import Member, Problem
from labelwise.numerics.models.committee import DEFAULT_WIDTH
from labelwise.numerics.models.families import Family, fit_candidates, plan_for
from labelwise.numerics.models.gp.kernel import Kernel, KernelModel
from labelwise.numerics.models.gp.posterior import Covariance, condition, nystrom
from labelwise.numerics.models.gp.thinning import thinned
from labelwise.numerics.models.network import Activation
from labelwise.numerics.models.predictor import Predictor
from labelwise.numerics.models.residuals import residual_sizes

__all__ = ["Family", "Predictor", "fit_predictor", "prior_features", "round_sizes"]

_COMPARED_ROWS = 1024
_MOST_FEATURES = 256
_SCORE_ANCHORS = 160
_SMALLEST_SHARE = 0.04
# Trees are slow to predict with, and cannot be recovered as a smooth network.
_SMALLEST_TREE_SHARE = 0.1
# Thinning moves the blend by this share of its error at most, which adds 0.25% to that.
_THINNING = 0.07
_TUNING_LABELS = 1280
_WARP_CELLS = 2**18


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


def prior_covariance(
    family: Family, reference: Floats, *, activation: Activation, width: int | None, seed: int
) -> Covariance:
    """What the family believes before any label."""
    plan, rng = plan_for(family, reference.shape[1]), stream(seed, "prior")
    return plan.prior(_enough_to_warp(reference), activation, width or DEFAULT_WIDTH, rng)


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
    prior = prior_covariance(family, reference, activation=activation, width=width, seed=seed)
    distinct = np.array(list({row.tobytes(): row for row in reference}.values()))
    anchors = stream(seed, "prior features").permutation(distinct)
    return nystrom(prior, prior.embed(anchors[: min(budget // 2, _MOST_FEATURES) or 1]))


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
    noise: Floats | None = None,
) -> Predictor:
    """Fit the family's candidates to one target, and blend them by held-out error.

    `mass` is the share of the pool that each label stands for, and `reference` a uniform sample
    of the pool. Until the `final` fit, `auto` leaves out its networks and trees. `noise` is each
    label's variance as far as it is known; kernels add what else they cannot explain.
    """
    rng = stream(seed, "fit", len(y))
    targets, centre, unit = standardise(y)
    tuning, sample = np.sort(rng.permutation(len(y))[:_TUNING_LABELS]), _enough_to_warp(reference)
    shape = activation, width or DEFAULT_WIDTH
    problem = Problem(Z, targets, sample, input_warp(sample), tuning, *shape, final, rng)
    if noise is not None:
        problem = replace(problem, noise=noise / unit / unit)
    if previous and isinstance(start := previous.first_covariance, Kernel):
        problem = replace(problem, pilot=start)
    candidates = fit_candidates(problem, plan_for(family, Z.shape[1]), zero=-centre / unit)
    guesses = np.column_stack([candidate.held_out for candidate in candidates])
    covariances = [candidate.member.model.covariance for candidate in candidates]
    smallest = np.array([_SMALLEST_SHARE if each else _SMALLEST_TREE_SHARE for each in covariances])
    shares = blend_shares(guesses, targets, mass**0.25, smallest=smallest, rng=rng)
    if final and len(used := np.flatnonzero(shares)) > 1:
        seen = [candidates[index].member.predict(sample[:_COMPARED_ROWS]) for index in used]
        shares[used] = fewer_members(shares[used], np.transpose(seen), targets - guesses @ shares)
    kept = [0, *(1 + np.flatnonzero(shares[1:]))]
    held_out = guesses @ shares
    members = [candidates[index].member for index in kept]
    if final:
        members = [
            _quicker(member, share, reference, targets, held_out)
            for member, share in zip(members, shares[kept], strict=True)
        ]
    scoring = condition(next(filter(None, covariances)), Z, anchors=_SCORE_ANCHORS)
    return Predictor(
        members=tuple(members),
        shares=shares[kept],
        centre=centre,
        unit=unit,
        held_out=centre + unit * held_out,
        score_anchors=scoring.anchors,
        score_root=scoring.root,
        error_profile=residual_sizes(held_out, targets - held_out, np.ones(len(y))),
    )


def _quicker(
    member: Member, share: float, reference: Floats, targets: Floats, held_out: Floats
) -> Member:
    if not (share and isinstance(member.model, KernelModel)):
        return member
    error = 1.5 * np.median(np.abs(member.warp(targets) - member.warp(held_out)))
    return replace(member, model=thinned(member.model, reference, _THINNING * error / share**0.5))


def _enough_to_warp(reference: Floats) -> Floats:
    return reference[: max(512, _WARP_CELLS // reference.shape[1])]
