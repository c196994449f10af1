"""A class's error rate and a curve's RMSE, on rows that the study never saw."""

from labelwise.tasks.backtest.data import Split, raw_rows
from labelwise.tasks.backtest.measures.base import Measure
from labelwise.tasks.pipeline.stages import Reference, Stages


class CurveRmse(Measure):
    key, axis = "rmse", "test RMSE"
    by_ratio = True

    @property
    def title(self) -> str:
        return f"Test RMSE of the curve {self.settings.target[0]}"

    def score(self, stages: Stages, labels: Reference, split: Split) -> dict[str, float]:
        return {self.key: max(_loss(stages, labels, split), 1e-300)}


class ErrorRate(Measure):
    key, axis = "error_rate", "test error rate"

    @property
    def title(self) -> str:
        return f"Share of test rows given the wrong {self.settings.target[0]}"

    def score(self, stages: Stages, labels: Reference, split: Split) -> dict[str, float]:
        return {self.key: _loss(stages, labels, split)}


def _loss(stages: Stages, labels: Reference, split: Split) -> float:
    stages.fit_model(labels, final=True)
    assert stages.fit is not None
    ((name, fitted),) = stages.fit.others.items()
    inputs = stages.pool.encoding(raw_rows(stages.pool.schema, split.test))
    return fitted.loss(inputs, split.test_labels[name].tolist())
