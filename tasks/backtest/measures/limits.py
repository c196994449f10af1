"""--find: how many of the pool's rows a study puts on the wrong side of a limit."""

import numpy as np

from labelwise.numerics.errors import InputError
from labelwise.tasks.backtest.data import Split, raw_rows
from labelwise.tasks.backtest.measures.base import Measure
from labelwise.tasks.model.beliefs import Beliefs
from labelwise.tasks.model.prediction import open_model
from labelwise.tasks.pipeline.stages import Reference, Stages


class RowsMisplaced(Measure):
    key, axis = "misplaced", "rows misplaced, over rows beyond the limit"
    holds_out = False

    @property
    def title(self) -> str:
        limits = " or ".join(map(str, self.settings.question.limits))
        return f"Rows put on the wrong side, as a share of the {sum(self._counts):,} with {limits}"

    def check(self) -> None:
        for limit, count in zip(self.settings.question.limits, self._counts, strict=True):
            if count in (0, self.data.rows):
                raise InputError(
                    f"{'Every' if count else 'No'} row of the file has {limit}, so there is no "
                    "side to learn. Move the limit of --find."
                )

    def score(self, stages: Stages, labels: Reference, split: Split) -> dict[str, float]:
        """A row is put on its likelier side, and a labelled one where it was measured."""
        stages.recover_network(stages.fit_model(labels, final=True))
        beliefs, raw = (
            Beliefs(open_model(stages.job.study)),
            raw_rows(stages.pool.schema, split.pool),
        )
        unlabelled, wrong = np.setdiff1d(np.arange(len(raw)), list(stages.progress.bought)), 0
        for limit in self.settings.question.limits:
            truth = limit.holds(split.pool_labels[limit.name][unlabelled])
            wrong += int((truth != (beliefs.probability(raw[unlabelled], limit) > 0.5)).sum())
        return {self.key: wrong / sum(self._counts)}

    @property
    def _counts(self) -> list[int]:
        limits = self.settings.question.limits
        return [int(limit.holds(self.data.labels[limit.name]).sum()) for limit in limits]
