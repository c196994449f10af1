"""How many labels the next round asks for, and taking back requests that no longer stand."""

from dataclasses import dataclass
from itertools import accumulate

from labelwise.numerics.errors import InputError
from labelwise.numerics.models.learner import round_sizes
from labelwise.storage.pool.stored import Pool
from labelwise.storage.records import key_of
from labelwise.storage.study.settings import Settings
from labelwise.tasks.model.families.protocol import Family
from labelwise.tasks.progress.labels import Progress, progress_of
from labelwise.tasks.runtime.job import Job
from labelwise.tasks.runtime.workspace import Workspace

_ROUNDS_WITH_TARGET_ERROR = 6
# Sums of costs are rounded, and a budget is never to be exceeded.
_COST_MARGIN = 1e-12


@dataclass(frozen=True)
class RoundPlan:
    """`allowance` is in labels or in cost; None lets ε decide. --batch also caps the rows."""

    allowance: float | None
    milestones: list[float]
    start: int = 0


def design_key(settings: Settings, pool: Pool) -> str:
    """Names the settings behind a choice of rows. A pool that merely grows leaves it alone."""
    shaping = settings.model_dump(include={"family", "degree", "basis", "sampler", "seed", "cost"})
    inputs = [feature.name for feature in pool.record.features]
    # Format 1 had neither goals nor batches, and its studies keep their keys.
    later = [str(settings.question), settings.batch] if settings.has_goal or settings.batch else []
    return key_of(shaping, settings.family_shape, settings.rounds, inputs, *later)


def settle_design(job: Job, pool: Pool, family: Family) -> None:
    """Fix the defaults that a later budget must not move, and grant the allowance for new rows."""
    settings, progress = job.settings, progress_of(job.study, job.settings)
    job.settle(**family.defaults(pool))
    if settings.epsilon and settings.sampler == "auto":
        job.settle(sampler="bss")
    newest = pool.record.growth[-1] if pool.record.growth else None
    if newest and newest.stop > job.study.manifest().granted_rows and settings.budget:
        allowance = settings.allowance or 0
        extra = allowance if settings.cost else min(int(allowance), newest.stop - newest.start)
        job.settle(granted_rows=newest.stop, budget=max(settings.budget, progress.spent) + extra)
    if not settings.cost and (budget := job.settings.budget or 0) > pool.rows:
        raise InputError(
            f"The budget of {budget:,.0f} labels is above the pool's {pool.rows:,} rows. Give "
            f"--budget {pool.rows} or less, or a larger pool."
        )


def check_budget(settings: Settings, progress: Progress, pool: Pool, dimension: int) -> None:
    """Least squares needs a label for each direction of the basis."""
    if settings.budget is None:
        return
    labels = int(settings.budget / pool.costs(pool.sample).mean())
    needed = max(dimension, 1)
    if max(labels + progress.known, progress.in_hand) < needed:
        price = settings.budget / max(labels, 1) if settings.cost else 1
        raise InputError(
            f"The budget pays for {labels:,} labels, which is below the basis size of {needed:,}. "
            f"Give --budget {needed * price:.0f} or more (about {4 * needed * price:.0f} fits "
            "well), lower --degree, or use --family auto."
        )


def withdraw_stale(work: Workspace, settings: Settings, pool: Pool) -> None:
    """Take back unanswered requests that other settings chose, or that the budget cannot pay."""
    progress = progress_of(work.study, settings)
    if not progress.pending:
        return
    design, pending = design_key(settings, pool), set(progress.pending)
    left = (progress.budget or 0) - progress.spent
    rounds, withdrawn = list(progress.rounds), 0
    for index, each in enumerate(rounds):
        untouched = pending.issuperset(each.rows)
        resized = each.epsilon != settings.epsilon or each.budget > (progress.budget or 0)
        kept = []
        for place, row in enumerate(each.rows):
            if row in pending:
                if each.design_key != design or each.costs[place] > left or (untouched and resized):
                    continue
                left -= each.costs[place]
            kept.append(place)
        if len(kept) < len(each.rows):
            withdrawn += len(each.rows) - len(kept)
            rounds[index] = each.keeping(kept)
            work.study.save_round(index + 1, rounds[index])
    while rounds and not rounds[-1].rows and not rounds[-1].weights:
        work.study.save_round(len(rounds), None)
        rounds.pop()
    if withdrawn:
        work.monitor.notice(
            f"{withdrawn:,} unanswered requests are withdrawn, since the settings or the budget "
            "no longer call for them. Labels for them are still taken if they come."
        )


def plan_round(
    settings: Settings,
    progress: Progress,
    pool: Pool,
    *,
    family_key: str,
    dimension: int,
    usual_rounds: int | None,
) -> RoundPlan | None:
    """None once the budget is spent. `dimension` is the fewest labels worth a first round."""
    if settings.epsilon and not any(
        each.epsilon and each.epsilon <= settings.epsilon and each.family_key == family_key
        for each in progress.rounds
    ):
        return RoundPlan(None, [])
    budget = progress.budget or 0
    promised = progress.spent + sum(progress.asked[row] for row in progress.pending)
    left = budget - promised - (_COST_MARGIN * budget if settings.cost else 0)
    if left <= 0 or len(progress.taken) >= pool.rows or progress.gave_up:
        return None
    last = progress.rounds[-1] if progress.rounds else None
    if settings.batch and not settings.cost:
        left = min(left, settings.batch)
    if last and last.pool_rows < pool.rows and settings.allowance and budget > last.budget:
        allowance = min(left, budget - last.budget)
        if allowance <= (pool.rows - last.pool_rows) * pool.costs(pool.sample).max():
            return RoundPlan(allowance, last.milestones, start=last.pool_rows)
    if settings.batch:
        return RoundPlan(left, [])
    if last and last.budget == budget and last.design_key == design_key(settings, pool):
        milestones = [stop for stop in last.milestones if progress.spent < stop < budget]
    else:
        rounds = settings.rounds or (
            _ROUNDS_WITH_TARGET_ERROR if settings.target_error else usual_rounds
        )
        milestones = _milestones(progress, rounds, float(pool.costs(pool.sample).mean()), dimension)
    return RoundPlan(milestones[0] - progress.spent if milestones else left, milestones[1:])


def _milestones(
    progress: Progress, rounds: int | None, price: float, dimension: int
) -> list[float]:
    """The totals spent after each round but the last."""
    labels = max(1, int(((progress.budget or 0) - progress.spent) / price))
    totals = accumulate(round_sizes(labels, rounds=rounds, have=progress.in_hand)[:-1])
    enough = [total for total in totals if total + progress.in_hand >= 2 * dimension]
    return [progress.spent + total * price for total in enough]
