"""The seam for goals: what a label at a row is worth, when to stop, and the answer."""

from collections.abc import Callable
from dataclasses import dataclass

from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.answer import Answer, write_answer
from labelwise.storage.study.settings import Settings
from labelwise.tasks.model.families.protocol import Family
from labelwise.tasks.model.fitting import Fit
from labelwise.tasks.progress.labels import Progress
from labelwise.tasks.runtime.workspace import Workspace
from labelwise.tasks.scoring.leverage import Scoring
from labelwise.tasks.selection.strategies import strategy_of
from labelwise.tasks.selection.strategies.base import Strategy


@dataclass(frozen=True)
class Goal:
    """The default goal, a low error over the whole pool. Others override parts."""

    settings: Settings
    # Whether labels come with no person to wait for, which makes rounds cheap.
    is_automatic: bool

    def strategy(self, pool: Pool, family: Family, scoring: Callable[[], Scoring]) -> Strategy:
        """How the rounds are planned and their rows chosen."""
        return strategy_of(self.settings, pool, family, scoring)

    def searches(self, rounds: int) -> int:
        """How often a study of so many rounds weighs every row of the pool for this goal."""
        return 0

    def is_met(self, fit: Fit | None) -> bool:
        """Whether to stop with budget left, given the fit so far if the round has made one."""
        return fit is not None and fit.meets(self.settings.target_error)

    def answer(self, work: Workspace, pool: Pool, progress: Progress) -> Answer | None:
        """Bring the study's answer.json up to date. Here the model itself is the answer."""
        write_answer(work.study.path, None)
        return None
