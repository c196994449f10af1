"""The seam for backtests: how one finished study is scored."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from labelwise.numerics.errors import InputError
from labelwise.storage.study.settings import Settings
from labelwise.tasks.backtest.data import Labelled, Split
from labelwise.tasks.pipeline.stages import Reference, Stages
from labelwise.tasks.progress.statements import figure


@dataclass(frozen=True)
class Measure(ABC):
    settings: Settings
    data: Labelled
    # Its name in JSON, and on the plot's axis.
    key: ClassVar[str]
    axis: ClassVar[str]
    # Whether a test set is kept out of the pool. A question about the pool's own rows needs none.
    holds_out: ClassVar[bool] = True
    # Scores that may be 0 are compared by their difference, and others by their ratio.
    by_ratio: ClassVar[bool] = False
    higher_is_better: ClassVar[bool] = False

    @property
    @abstractmethod
    def title(self) -> str:
        """What the table shows, as in "Test RMSE of y"."""

    @abstractmethod
    def score(self, stages: Stages, labels: Reference, split: Split) -> dict[str, float]:
        """Of a study that has bought its labels: the score by `key`, then others by their names."""

    def check(self) -> None:
        """Refuse what cannot be judged, before any study is run."""
        if len(self.settings.target) != 1:
            raise InputError("A backtest is for one target. Name it with --target NAME, once.")

    @classmethod
    def spell(cls, score: float) -> str:
        return figure(score) if cls.by_ratio else f"{100 * score:z.1f}%"
