"""The default goal for a number: the error on rows that the study never saw."""

import numpy as np

from labelwise.tasks.backtest.data import Split, raw_rows
from labelwise.tasks.backtest.measures.base import Measure
from labelwise.tasks.pipeline.stages import Reference, Stages

# Errors below this share of the target's spread are rounding, and count as equal.
_EXACT = 1e-9


class HeldOutRmse(Measure):
    key, axis = "rmse", "test RMSE"
    by_ratio = True

    @property
    def title(self) -> str:
        return f"Test RMSE of {self.settings.target[0]}"

    def score(self, stages: Stages, labels: Reference, split: Split) -> dict[str, float]:
        stages.fit_model(labels, final=True)
        assert stages.fit is not None
        ((name, fitted),) = stages.fit.targets.items()
        raw = raw_rows(stages.pool.schema, split.test)
        predicted = fitted.scale.inverse(stages.fitter.predict(fitted.predictor, raw))
        rmse = np.sqrt(np.mean((predicted - split.test_labels[name]) ** 2))
        return {self.key: max(rmse, _EXACT * self.data.labels[name].std())}
