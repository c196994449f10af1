"""--maximize and --minimize: how many of the truly best rows a study labels."""

from math import ceil

import numpy as np

from labelwise.numerics.arrays import Bools, Floats
from labelwise.numerics.errors import InputError
from labelwise.numerics.goals.pareto import on_front
from labelwise.tasks.backtest.data import Labels, Split
from labelwise.tasks.backtest.measures.base import Measure
from labelwise.tasks.pipeline.stages import Reference, Stages

_BEST_SHARE = 0.01


class BestRowsFound(Measure):
    key, axis = "best_found", "share of the best rows found"
    holds_out, higher_is_better = False, True

    @property
    def title(self) -> str:
        question, count = self.settings.question, self._best(self.data.labels).sum()
        among = " and ".join(map(str, question.requirements))
        aim = " and ".join(map(str, question.objectives)) + f" where {among}" * bool(among)
        which = "with" if len(question.objectives) == 1 else "on the Pareto front of"
        return f"Share found of the {count:,} row{'s' * int(count > 1)} {which} {aim}"

    def check(self) -> None:
        if not self._allowed(self.data.labels).any():
            raise InputError("No row of the file meets the requirements. Loosen --require.")

    def score(self, stages: Stages, labels: Reference, split: Split) -> dict[str, float]:
        rows, truth = sorted(stages.progress.bought), split.pool_labels
        best, allowed = self._best(truth), self._allowed(truth)
        scores = {self.key: best[rows].sum() / best.sum()}
        objectives = self.settings.question.objectives
        for (name, sign), values in zip(objectives, self._merits(truth).T, strict=True):
            # A study that meets no requirement counts as having found the worst row that does.
            found = values[rows].max(where=allowed[rows], initial=values[allowed].min())
            scores[f"the best {name} found"] = sign * found
        return scores

    def _best(self, labels: Labels) -> Bools:
        """The front, or the top hundredth of the rows that meet the requirements and their ties."""
        best, merits = self._allowed(labels), self._merits(labels)
        merits = merits[best]
        least = np.sort(merits[:, 0])[-ceil(_BEST_SHARE * len(merits))]
        best[best.copy()] = on_front(merits) if merits.shape[1] > 1 else merits[:, 0] >= least
        return best

    def _merits(self, labels: Labels) -> Floats:
        objectives = self.settings.question.objectives
        return np.column_stack([sign * labels[name] for name, sign in objectives])

    def _allowed(self, labels: Labels) -> Bools:
        allowed = np.ones(self.data.rows, dtype=bool)
        for condition in self.settings.question.requirements:
            allowed &= condition.holds(labels[condition.name])
        return allowed
