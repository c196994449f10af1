"""Choose a round's rows by the study's strategy, and record the request."""

import numpy as np

from labelwise.storage.study.folder import Round
from labelwise.tasks.model.fitting import Fit
from labelwise.tasks.progress.labels import Progress
from labelwise.tasks.runtime.workspace import Workspace
from labelwise.tasks.selection.budget import RoundPlan, design_key
from labelwise.tasks.selection.samplers import Sampling
from labelwise.tasks.selection.strategies.base import Strategy


def choose_round(
    work: Workspace, strategy: Strategy, progress: Progress, plan: RoundPlan, fit: Fit | None
) -> Round | None:
    """A strategy that steers needs the `fit` so far. None if no row is affordable."""
    settings, pool, number = strategy.settings, strategy.pool, len(progress.rounds) + 1
    taken = frozenset(progress.taken)
    sampling = Sampling(work, settings, pool, number, plan.allowance, taken, plan.start)
    pick = strategy.picker(sampling, progress, fit)
    with work.monitor.bar(f"Choosing rows, round {number}", None):
        sampler, picks = pick()
    new = np.array([row for row in picks.weights if row not in sampling.taken], dtype=np.int64)
    if not len(new) and plan.allowance is not None:
        return None
    costs = pool.costs(sampling.fetch(new)) if settings.cost else np.ones(len(new))
    request = Round(
        rows=new.tolist(),
        row_ids=pool.row_ids(new),
        costs=costs.tolist(),
        weights=picks.weights,
        start=plan.start,
        pool_rows=pool.rows,
        sampler=sampler,
        family_key=strategy.family.key(pool),
        design_key=design_key(settings, pool),
        coefficients=picks.coefficients,
        caveat=picks.caveat,
        budget=progress.spent + len(new) if plan.allowance is None else progress.budget or 0,
        epsilon=settings.epsilon,
        milestones=plan.milestones,
        fit_key=fit.key if fit else None,
        errors_before=fit.errors() if fit else {},
    )
    if settings.batch and plan.allowance and costs.sum() > plan.allowance:
        # A batch that was drawn by its number of rows may cost more than is left.
        kept = sampling.affordable(new, sampling.fetch(new), most=None).tolist()
        if not kept:
            return None
        request = request.keeping(kept)
    request.certificate = strategy.certify_round(sampling, progress, request)
    work.study.save_round(number, request)
    return request
