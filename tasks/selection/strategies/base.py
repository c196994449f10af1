"""The seam for strategies: how rounds are planned, how rows are chosen, and what is certified."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from labelwise.numerics.goals.feasibility import FailureRegion
from labelwise.numerics.sampling.certificate import Certificate
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.folder import Round
from labelwise.storage.study.settings import Settings
from labelwise.tasks.model.families.protocol import Family, Fitter
from labelwise.tasks.model.fitting import Fit
from labelwise.tasks.model.weighting import certify_rounds, combined_weights
from labelwise.tasks.progress.labels import Progress
from labelwise.tasks.scoring.leverage import Scoring
from labelwise.tasks.selection.budget import RoundPlan, plan_round
from labelwise.tasks.selection.samplers import Picks, Sampling

# Gives the sampler's name and its rows.
Picker = Callable[[], tuple[str, Picks]]


class Forecast(NamedTuple):
    labels: int
    rounds: int
    note: str


@dataclass(frozen=True)
class Strategy:
    """Rows chosen by their leverage, with no label seen and no guarantee. Others override parts.

    `scoring` scores the pool in the family's basis on its first call.
    """

    settings: Settings
    pool: Pool
    family: Family
    scoring: Callable[[], Scoring]
    # The rounds of a study that names none. None lets the budget decide.
    usual_rounds: ClassVar[int | None] = 1

    def plan(self, progress: Progress) -> RoundPlan | None:
        """The size of the next round, or None if there is to be none."""
        return plan_round(
            self.settings,
            progress,
            self.pool,
            family_key=self.family.key(self.pool),
            dimension=self.fitter(progress).dimension,
            usual_rounds=self.usual_rounds,
        )

    def forecast(self, progress: Progress) -> Forecast | None:
        """What a whole study would buy, if its first round does not show that."""
        if not (batch := self.settings.batch):
            return None
        labels = int((self.settings.budget or 0) / self.pool.costs(self.pool.sample).mean())
        note = f"The labels would go out in batches of {batch:,}"
        last = f", and the last would have {labels % batch:,}." if labels % batch else "."
        return Forecast(labels, -(-labels // batch), note + last)

    def fitter(self, progress: Progress) -> Fitter:
        """What is fitted to the labels in hand."""
        return self.family.fitter(self.pool, self.scoring)

    def tops_up(self, progress: Progress) -> bool:
        """Whether a raised budget should go out with the rows that still wait, as one batch."""
        is_raised = (self.settings.budget or 0) > progress.rounds[-1].budget
        return (
            is_raised
            and self._in_one_batch
            and not (self.settings.target_error or self.settings.batch)
        )

    def steers(self, progress: Progress) -> bool:
        """Whether the next round is chosen with a fit of the labels so far."""
        return False

    def needs_scores(self, progress: Progress) -> bool:
        """Whether the pool is to be scored before any round."""
        return not (progress.rounds or self.steers(progress))

    def picker(self, sampling: Sampling, progress: Progress, fit: Fit | None) -> Picker:
        """Make the passes over the pool that the choice needs, and return the choice itself."""
        scoring, sampler = self.scoring(), self.settings.sampler
        scores = None if sampler == "uniform" else scoring.leverage
        if scores and sampling.allowance and (failures := self._failures(sampling, progress)):
            picks = sampling.pivotal(scores, scoring, failures)
            caveat = "later rows were chosen to avoid the region where labelling fails"
            return lambda: ("pivotal", replace(picks, caveat=caveat))
        if sampler in ("auto", "pivotal") or sampling.start:
            return lambda: ("pivotal", sampling.pivotal(scores, scoring if scores else None))
        if sampler == "bss":
            return lambda: (sampler, sampling.barrier(scoring))
        return lambda: (sampler, sampling.independent(scores, scoring))

    def certify_round(
        self, sampling: Sampling, progress: Progress, request: Round
    ) -> Certificate | None:
        """The certificate of all the rows asked for, once `request` joins them."""
        if self.steers(progress):
            return None
        rounds = [*progress.rounds, request]
        rows = np.array(sorted({row for each in rounds for row in each.weights}), dtype=np.int64)
        return certify_rounds(
            rounds,
            self.scoring().vectors(sampling.fetch(rows)),
            combined_weights(rounds, rows, self.pool.rows),
            family_key=request.family_key,
            caveats=self._caveats,
        )

    def certify_fit(self, progress: Progress, fit: Fit) -> tuple[Certificate | None, str]:
        """The certificate of the rows that were fitted, and what it means."""
        first = next((each.certificate for each in progress.rounds if each.certificate), None)
        return first, (
            f"No error bound follows: the {self.settings.family} family adapts to the labels, "
            "which is outside the paper's guarantee. --sampler bss gives a certified polynomial "
            "fit, or with --family network and more than one round, a certified network."
        )

    def _failures(self, sampling: Sampling, progress: Progress) -> FailureRegion | None:
        if not progress.failed:
            return None
        tried = (np.array(sorted(rows), np.int64) for rows in (progress.labelled, progress.failed))
        return FailureRegion.fit(*(self.pool.encoding(sampling.fetch(rows)) for rows in tried))

    @property
    def _in_one_batch(self) -> bool:
        return self.settings.rounds == 1

    @property
    def _caveats(self) -> list[str]:
        return [f"the {self.settings.family} family is outside the paper's guarantee"]
