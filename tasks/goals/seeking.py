"""What the goals that ask a question share: surrogates of the labels so far choose each round."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import ClassVar

import numpy as np

from labelwise.numerics.arrays import Floats, cached_tiles
from labelwise.numerics.goals.batch import Acquisition
from labelwise.numerics.goals.first_design import FirstDesign
from labelwise.numerics.models.gp.matern import squared_distances
from labelwise.numerics.sampling.certificate import Certificate
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.answer import Answer, read_answer, write_answer
from labelwise.storage.study.folder import Round
from labelwise.tasks.goals.base import Goal
from labelwise.tasks.goals.knowledge import Knowledge
from labelwise.tasks.goals.search import Found
from labelwise.tasks.model.families.protocol import Family
from labelwise.tasks.model.fitting import Fit
from labelwise.tasks.progress.labels import Progress
from labelwise.tasks.runtime.workspace import Workspace
from labelwise.tasks.scoring.leverage import Scoring
from labelwise.tasks.selection.budget import RoundPlan, plan_round
from labelwise.tasks.selection.samplers import Picks, Sampling
from labelwise.tasks.selection.strategies.base import Picker, Strategy

_FEWEST_TO_STEER = 10
_ROUNDS = 14
# People wait for each round, and so does a pass over a very large pool.
_SLOW_ROUNDS = 8
_LARGE_POOL = 5_000_000
_WEIGHING_ROWS = 4096


class SeekingGoal(Goal, ABC):
    """It spends the whole budget; its answer says what more labels would be worth."""

    # The name that its rounds record as their sampler.
    sampler: ClassVar[str]
    starts_at_the_edges: ClassVar[bool] = False
    # Whether a last round of one label is kept, to measure the row that is predicted best.
    confirms: ClassVar[bool] = False

    @abstractmethod
    def acquisition(self, knowledge: Knowledge, left: float) -> Acquisition:
        """`left` is the share of the budget that remains after the round."""

    @abstractmethod
    def conclude(self, knowledge: Knowledge, blank: Answer) -> Answer | None:
        """`blank` with this goal's part filled in, or None if that cannot be done yet."""

    def strategy(self, pool: Pool, family: Family, scoring: Callable[[], Scoring]) -> Strategy:
        if self.settings.sampler == "uniform":  # a baseline: random labels, and the same answer
            return super().strategy(pool, family, scoring)
        return Seeking(self.settings, pool, family, scoring, self)

    def searches(self, rounds: int) -> int:
        return 1 + rounds * (self.settings.sampler != "uniform")

    def answer(self, work: Workspace, pool: Pool, progress: Progress) -> Answer | None:
        knowledge = Knowledge(work, self.settings, pool, progress)
        answer, key = read_answer(work.study.path), self.answer_key(knowledge)
        if answer is None or answer.key != key:
            question = str(self.settings.question)
            blank = Answer(key=key, question=question, labels_key=progress.key, pool_rows=pool.rows)
            answer = self.conclude(knowledge, blank) if knowledge.fewest_labels else None
            write_answer(work.study.path, answer)
        return answer

    def answer_key(self, knowledge: Knowledge) -> str:
        return knowledge.key


@dataclass(frozen=True)
class Seeking(Strategy):
    goal: SeekingGoal

    def needs_scores(self, progress: Progress) -> bool:
        return False

    def plan(self, progress: Progress) -> RoundPlan | None:
        settings, pool, is_automatic = self.settings, self.pool, self.goal.is_automatic
        most = _ROUNDS if is_automatic and pool.rows < _LARGE_POOL else _SLOW_ROUNDS
        labels = ((progress.budget or 0) - progress.spent) / pool.costs(pool.sample).mean()
        width = max(settings.parallel or 1, 2 if is_automatic else 6)
        plan = plan_round(
            settings,
            progress,
            pool,
            family_key=self.family.key(pool),
            dimension=0,
            usual_rounds=min(most, ceil(labels / width)),
        )
        is_free = is_automatic and not (settings.batch or settings.rounds or settings.cost)
        if plan and plan.allowance and is_free and self.goal.confirms and not plan.milestones:
            is_last = plan.allowance == labels > 1 and progress.in_hand >= _FEWEST_TO_STEER
            return RoundPlan(plan.allowance - is_last, [], plan.start)
        return plan

    def picker(self, sampling: Sampling, progress: Progress, fit: Fit | None) -> Picker:
        knowledge = Knowledge(sampling.work, self.settings, self.pool, progress)
        budget, count = progress.budget or 1, sampling.count
        price = float(self.pool.costs(self.pool.sample).mean())
        after = budget - progress.spent - min(sampling.allowance or 0, count * price)
        acquisition: Acquisition
        if knowledge.fewest_labels >= np.clip(budget / price // 4, 2, _FEWEST_TO_STEER):
            name = self.goal.sampler
            acquisition = self.goal.acquisition(knowledge, after / budget * (after >= price))
        else:
            name, edges = "space-filling", self.goal.starts_at_the_edges
            acquisition = FirstDesign(knowledge.inputs, knowledge.labelled, edges)
        has_cost = self.pool.record.has_cost
        count *= 2 if has_cost and not self.settings.batch else 1
        found = knowledge.search(
            acquisition,
            label=f"Searching the pool, round {sampling.number}",
            count=count,
            excluded=progress.taken,
            start=sampling.start,
            highest_cost=sampling.allowance if has_cost else None,
        )
        return partial(self._pick, name, sampling, knowledge, acquisition, found, count)

    def certify_round(self, sampling: Sampling, progress: Progress, request: Round) -> None:
        return None

    def certify_fit(self, progress: Progress, fit: Fit) -> tuple[Certificate | None, str]:
        return None, (
            "The labels were chosen for the question and not for a low error everywhere, so no "
            "error bound follows, and predictions far from the answer are rough."
        )

    def _pick(
        self,
        name: str,
        sampling: Sampling,
        knowledge: Knowledge,
        acquisition: Acquisition,
        found: Found,
        count: int,
    ) -> tuple[str, Picks]:
        progress, pool = knowledge.progress, self.pool
        order = knowledge.ranked(
            acquisition, found, count, [*sorted(progress.failed), *progress.pending]
        )
        picks = order[sampling.affordable(found.rows[order], found.raw[order], most=count)]
        if not len(picks):
            return name, Picks({})
        # These rows are no sample of the pool, so each stands for the part that is nearest to it.
        earlier = knowledge.training.rows >= sampling.start
        rows = np.append(found.rows[picks], knowledge.training.rows[earlier])
        Z = np.vstack([pool.encoding(found.raw[picks]), knowledge.labelled[earlier]])
        warp = knowledge.inputs.warp
        shares = _nearest_shares(warp(pool.reference(_WEIGHING_ROWS)), warp(Z))
        weights = shares * (pool.rows - sampling.start)
        return name, Picks(dict(zip(rows.tolist(), weights.tolist(), strict=True)))


def _nearest_shares(sample: Floats, points: Floats) -> Floats:
    """The share of the sample that is nearest to each point, kept well above zero."""
    counts = np.full(len(points), 0.2 * len(sample) / len(points))
    for tile in cached_tiles(len(sample), len(points)):
        np.add.at(counts, squared_distances(sample[tile], points).argmin(axis=1), 1)
    return np.asarray(counts / counts.sum())
