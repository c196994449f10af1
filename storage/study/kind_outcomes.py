"""What a model file says about a target that is a class or a curve."""

from typing import Literal

from pydantic import BaseModel


class Share(BaseModel, frozen=True):
    """A share from 0 to 1, with its 90% interval."""

    value: float
    low: float
    high: float


class ClassError(BaseModel, frozen=True):
    """Estimates for the pool, and not for the labelled rows. Classes are keyed by their names."""

    accuracy: Share
    # The accuracy of always guessing the commonest class.
    baseline: float
    # Of a class's rows, the share that is predicted as such. None for a class with no label yet.
    recall: dict[str, Share | None]
    # Each class's share of the pool.
    shares: dict[str, Share]
    # Shares of the pool, by true class and then by predicted class.
    confusion: dict[str, dict[str, Share]]
    # (labels, estimated error rate) up to today's.
    curve: list[tuple[int, float]]


class ClassOutcome(BaseModel):
    kind: Literal["class"] = "class"
    name: str
    labels: int
    description: str
    # The labels of each class.
    counts: dict[str, int]
    error: ClassError

    def is_within(self, target_error: float) -> bool:
        return 1 - self.error.accuracy.low <= target_error and all(self.counts.values())


class CurveErrorEstimate(BaseModel, frozen=True):
    """The RMSE over the pool's rows and the curve's points, with its 90% interval.

    Each is None while the labels are too few.
    """

    rmse: float | None
    low: float | None
    high: float | None
    # The RMSE of always predicting the mean curve.
    spread: float
    # (labels, estimated RMSE) up to today's.
    curve: list[tuple[int, float]]


class CurveOutcome(BaseModel):
    kind: Literal["curve"] = "curve"
    name: str
    labels: int
    description: str
    points: int
    error: CurveErrorEstimate

    def is_within(self, target_error: float) -> bool:
        return self.error.high is not None and self.error.high <= target_error


KindOutcome = ClassOutcome | CurveOutcome
