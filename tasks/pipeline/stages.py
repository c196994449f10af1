"""The stages of a study. The flows run them as Prefect tasks, and the Python functions directly.

Each takes the references of the stages that it follows and returns its own, and returns at once if
its work is stored.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from typing import Concatenate, ParamSpec, TypeVar

from labelwise.numerics.analysis.assessment import FEWEST_LABELS
from labelwise.numerics.errors import LabelwiseError
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.folder import State
from labelwise.tasks.goals import goal_of
from labelwise.tasks.goals.base import Goal
from labelwise.tasks.labels.collect import collect_labels
from labelwise.tasks.labels.known import take_known_labels
from labelwise.tasks.labels.sources import label_source, withdraw_jobs
from labelwise.tasks.labels.sources.sheet import take_in_own_sheet
from labelwise.tasks.labels.unsaved import take_in_unsaved
from labelwise.tasks.model.families import family_of
from labelwise.tasks.model.families.protocol import Family, Fitter
from labelwise.tasks.model.fitting import Fit, Fitting
from labelwise.tasks.model.recovery import recover_model
from labelwise.tasks.pipeline.repair import with_repairs
from labelwise.tasks.pipeline.reporting import refresh_report
from labelwise.tasks.pool.prepare import prepare_pool
from labelwise.tasks.progress.labels import Progress, progress_of
from labelwise.tasks.runtime.job import Job
from labelwise.tasks.scoring.leverage import Scoring, score_pool
from labelwise.tasks.selection.budget import check_budget, settle_design, withdraw_stale
from labelwise.tasks.selection.rounds import choose_round
from labelwise.tasks.selection.strategies.base import Strategy

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Reference:
    """What a stage has left in the study: its path there, and the key of its content."""

    path: str
    key: str


def _repairing(
    stage: Callable[Concatenate["Stages", Arguments], Result],
) -> Callable[Concatenate["Stages", Arguments], Result]:
    @wraps(stage)
    def run(self: "Stages", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return with_repairs(self.job, partial(stage, self, *args, **kwargs), self.forget)

    return run


class Stages:
    """One run of a study, which keeps the pool, its scores and the latest fit at hand."""

    def __init__(self, job: Job, pool: Pool | None = None) -> None:
        self.job, self._pool = job, pool
        self._scoring: Scoring | None = None
        self.fit: Fit | None = None
        self.state: State = "done"

    @_repairing
    def read_pool(self) -> Reference:
        settle_design(self.job, self.pool, self.family)
        return Reference("pool", self.pool.record.key)

    @_repairing
    def take_in_labels(self, pool: Reference) -> Reference:
        take_in_unsaved(self.job.study, self.job.monitor)
        take_known_labels(self.job, self.pool)
        take_in_own_sheet(self.job.workspace, self.job.settings, self.pool)
        return self._labels()

    @_repairing
    def score_pool(self, pool: Reference) -> Reference:
        return Reference("scores", self.scoring().basis.key if self.needs_scores() else "")

    def needs_scores(self) -> bool:
        """A family that adapts to the labels needs them only until a fit can steer."""
        return self.family.is_fixed or self.strategy.needs_scores(self.progress)

    @_repairing
    def check_budget(self, labels: Reference, scores: Reference) -> Reference:
        """Refuse a budget that is too small, and withdraw the requests that no longer stand."""
        check_budget(self.job.settings, self.progress, self.pool, self.fitter.dimension)
        withdraw_stale(self.job.workspace, self.job.settings, self.pool)
        withdraw_jobs(self.job, self.progress.pending)
        return self._labels()

    def wants_labels(self) -> bool:
        progress = self.progress
        return self.state == "done" and bool(progress.pending or self.strategy.plan(progress))

    def chooses_by_fit(self) -> bool:
        """Whether the next round needs a fit: to steer by, or to see if it can be spared."""
        progress = self.progress
        may_stop = self.job.settings.target_error and progress.in_hand > self.fitter.dimension
        return self._opens_round(progress) and bool(self.strategy.steers(progress) or may_stop)

    @_repairing
    def fit_model(self, labels: Reference, *, final: bool) -> Reference:
        if not self.progress.in_hand:
            raise LabelwiseError(
                "No row got a label, so there is nothing to fit. Check the label source and the "
                "budget; ledger.jsonl keeps each error."
            )
        self.fit = self._fitting().fit(final=final)
        return Reference("fits", self.fit.key)

    @_repairing
    def choose_rows(self, after: Reference) -> Reference | None:
        """A new round, or the one that still waits. None if no more labels are to be bought."""
        progress, strategy = self.progress, self.strategy
        fit = self.fit if after.path == "fits" else None
        plan = strategy.plan(progress) if self._opens_round(progress) else None
        if plan and not self.goal.is_met(fit):
            choose_round(self.job.workspace, strategy, progress, plan, fit)
        now = self.progress
        is_open = now.pending or len(now.rounds) > len(progress.rounds)
        return Reference("rounds", str(len(now.rounds))) if is_open else None

    @_repairing
    def collect_labels(self, rows: Reference) -> Reference:
        job, progress = self.job, self.progress
        if progress.pending:
            collect_labels(label_source(job), self.pool, progress, job.study, job.monitor)
        self.state = "waiting" if self.progress.pending else "done"
        return self._labels()

    def can_fit(self) -> bool:
        fewest = max(FEWEST_LABELS, self.fitter.dimension)
        return self.state == "done" or self.progress.in_hand >= fewest

    @_repairing
    def recover_network(self, fit: Reference) -> Reference:
        """Labels that come or change meanwhile are fitted too; if they keep on, it stays stale."""
        for _ in range(3):
            fitting = self._fitting()
            self.fit = fitting.fit(final=True)
            certify = partial(self.strategy.certify_fit, fitting.progress)
            outcome = recover_model(fitting, self.fit, certify).outcome
            if outcome.labels_key == self.progress.key:
                break
        return Reference("model.npz", outcome.key)

    @_repairing
    def answer_question(self, after: Reference) -> Reference:
        answer = self.goal.answer(self.job.workspace, self.pool, self.progress)
        return Reference("answer.json", answer.key) if answer else after

    def write_report(self, result: Reference) -> Reference:
        self.job.study.mark(self.state)
        refresh_report(self.job.study, self.state, self.job.monitor.notice)
        return Reference("report.html", result.key)

    @property
    def pool(self) -> Pool:
        self._pool = self._pool or prepare_pool(self.job)
        return self._pool

    def scoring(self) -> Scoring:
        if self._scoring is None:
            basis, seed = self.family.basis(self.pool), self.job.settings.seed
            self._scoring = score_pool(self.job.workspace, self.pool, basis, seed)
        return self._scoring

    def forget(self) -> None:
        self._pool = self._scoring = None

    @property
    def progress(self) -> Progress:
        return progress_of(self.job.study, self.job.settings)

    @property
    def round_number(self) -> int:
        """Of the round that waits for its labels, else of the next."""
        progress = self.progress
        return len(progress.rounds) + (not progress.pending)

    @property
    def family(self) -> Family:
        return family_of(self.job.settings, self.job.workdir, self.job.given.basis)

    @property
    def fitter(self) -> Fitter:
        return self.strategy.fitter(self.progress)

    @property
    def goal(self) -> Goal:
        return goal_of(self.job.settings, has_function=self.job.given.oracle is not None)

    @property
    def strategy(self) -> Strategy:
        return self.goal.strategy(self.pool, self.family, self.scoring)

    def _fitting(self) -> Fitting:
        return Fitting(self.job.workspace, self.job.settings, self.pool, self.fitter, self.progress)

    def _opens_round(self, progress: Progress) -> bool:
        return not progress.pending or self.strategy.tops_up(progress)

    def _labels(self) -> Reference:
        return Reference("ledger.jsonl", self.progress.key)
