"""Which stage follows which. The Prefect flow and the Python API both run this."""

from collections.abc import Callable
from typing import ParamSpec, Protocol, TypeVar

from labelwise.numerics.analysis.assessment import FEWEST_LABELS
from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.folder import Round, State
from labelwise.tasks.labels.collect import collect_labels
from labelwise.tasks.labels.known import take_known_labels
from labelwise.tasks.labels.sources.sheet import take_in_own_sheet
from labelwise.tasks.model.fitting import fit_labels
from labelwise.tasks.model.recovery import recover_model
from labelwise.tasks.pipeline.repair import with_repairs
from labelwise.tasks.pool.prepare import prepare_pool
from labelwise.tasks.progress.labels import progress_of
from labelwise.tasks.runtime.job import Job
from labelwise.tasks.scoring.leverage import Scoring, score_pool
from labelwise.tasks.selection import budget as orders
from labelwise.tasks.selection.rounds import choose_round, steers_by_labels

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Stage(Protocol):
    """Wraps a stage's function under a readable name; the Prefect flow makes it a task."""

    def __call__(
        self, name: str, function: Callable[Arguments, Result]
    ) -> Callable[Arguments, Result]: ...


def directly(name: str, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    return function


def run_stages(job: Job, stage: Stage = directly) -> State:
    """Take a study as far as it can go. Each stage returns at once if its work is stored."""
    return with_repairs(job, lambda: _Stages(job, stage).advance())


def score_only(job: Job, stage: Stage = directly) -> Scoring:
    """Read and score the pool, and buy nothing."""
    return with_repairs(job, lambda: _Stages(job, stage).scoring())


def select_only(job: Job) -> Round:
    """The first round of a study, with no label source behind it."""
    stages = _Stages(job, directly)
    stages.check_budget()
    order = orders.plan_round(job, stages.pool, stages.dimension())
    request = choose_round(job, stages.pool, order, stages.scoring(), None) if order else None
    if request is None:
        raise InputError("The budget pays for no row. Raise it.")
    return request


def refit_only(job: Job, pool: Pool) -> None:
    """Fit the labels in hand again, as after a correction, and buy nothing."""
    _Stages(job, directly, pool).finish(waiting=False)


class _Stages:
    def __init__(self, job: Job, stage: Stage, pool: Pool | None = None) -> None:
        self.job, self.stage = job, stage
        self.pool = pool or stage("Read the pool", prepare_pool)(job)
        orders.settle_design(job, self.pool)
        self._scoring: Scoring | None = None

    def scoring(self) -> Scoring:
        if self._scoring is None:
            self._scoring = self.stage("Score the pool", score_pool)(self.job, self.pool)
        return self._scoring

    def fixed_scoring(self) -> Scoring | None:
        return self.scoring() if self.job.settings.fixed_family else None

    def dimension(self) -> int:
        return fixed.whitener.rank if (fixed := self.fixed_scoring()) else 0

    def check_budget(self) -> None:
        orders.check_budget(self.job, self.pool, self.dimension())

    def advance(self) -> State:
        job, pool = self.job, self.pool
        self.stage("Take in labels", _take_in)(job, pool)
        self.check_budget()
        orders.withdraw_stale(job, pool)
        if orders.joins_pending(job):
            self._choose()
        waiting = self._collect()
        while not waiting and self._choose():
            waiting = self._collect()
        self.finish(waiting=waiting)
        return "waiting" if waiting else "done"

    def finish(self, *, waiting: bool) -> None:
        job, in_hand = self.job, progress_of(self.job.study, self.job.settings).in_hand
        if waiting and in_hand < max(FEWEST_LABELS, self.dimension()):
            return
        if not in_hand:
            raise LabelwiseError(
                "No row got a label, so there is nothing to fit. Check the label source and the "
                "budget; ledger.jsonl keeps each error."
            )
        scoring = self.fixed_scoring()
        fit = self.stage("Fit the model", fit_labels)(job, self.pool, scoring, final=True)
        self.stage("Recover the network", recover_model)(job, self.pool, scoring, fit)

    def _collect(self) -> bool:
        """Whether rows are left waiting for people."""
        progress = progress_of(self.job.study, self.job.settings)
        name = f"Collect labels, round {len(progress.rounds)}"
        return bool(progress.pending and self.stage(name, collect_labels)(self.job, self.pool))

    def _choose(self) -> bool:
        """Whether another round was asked for."""
        job, pool, settings = self.job, self.pool, self.job.settings
        order = orders.plan_round(job, pool, self.dimension())
        if order is None:
            return False
        progress, steered, fit = progress_of(job.study, settings), steers_by_labels(job), None
        number = len(progress.rounds) + 1
        if steered or (settings.target_error and progress.in_hand > self.dimension()):
            fit_stage = self.stage(f"Fit before round {number}", fit_labels)
            fit = fit_stage(job, pool, self.fixed_scoring(), final=False)
            if fit.meets(settings.target_error):
                return False
        choose = self.stage(f"Choose rows, round {number}", choose_round)
        return choose(job, pool, order, None if steered else self.scoring(), fit) is not None


def _take_in(job: Job, pool: Pool) -> None:
    take_known_labels(job, pool)
    take_in_own_sheet(job, pool)
