"""Judge samplers against random labels, from their test errors over several seeds."""

from typing import Literal

import numpy as np
from pydantic import BaseModel
from scipy.special import stdtrit

from labelwise.numerics.arrays import Floats

Verdict = Literal["win", "tie", "loss", "unjudged"]
RANDOM = "random"


class Saving(BaseModel):
    """`labels` reach the error that random labels have at the budget. With `more than`, even the
    fewest that were tried do."""

    kind: Literal["about", "more than", "none"]
    labels: int | None = None
    share: float | None = None


class Curve(BaseModel):
    """Each list has an entry for each label count. `rmse` is the geometric mean over seeds."""

    rmse: list[float]
    rmse_by_seed: list[list[float]]


class Comparison(Curve):
    ratio: list[float]
    # 90% intervals of the ratio to random labels; None with one seed.
    interval: list[tuple[float, float]] | None
    verdict: list[Verdict]
    saving: Saving


class Backtest(BaseModel):
    target: str
    family: str
    degree: int | None
    pool_rows: int
    test_rows: int
    seeds: list[int]
    labels: list[int]
    random: Curve
    samplers: dict[str, Comparison]


def label_counts(budget: int, dimension: int) -> list[int]:
    """Up to four. Least squares in `dimension` directions is erratic with barely that many."""
    fewest = max(budget / 8, min(max(16, 2 * dimension), (budget + dimension) / 2))
    return sorted({round(count) for count in np.geomspace(min(fewest, budget), budget, 4)})


def curve_of(errors: Floats) -> Curve:
    """`errors` is (label counts, seeds)."""
    return Curve(rmse=np.exp(np.log(errors).mean(axis=1)).tolist(), rmse_by_seed=errors.tolist())


def compare(counts: list[int], errors: Floats, random: Floats) -> Comparison:
    """A seed's runs share their test set, so the t interval is on their paired log ratios."""
    logs, curve = np.log(errors / random), curve_of(errors)
    means, seeds = logs.mean(axis=1), logs.shape[1]
    interval: list[tuple[float, float]] | None = None
    verdicts: list[Verdict] = ["unjudged"] * len(counts)
    if seeds > 1:
        margins = stdtrit(seeds - 1, 0.95) * logs.std(axis=1, ddof=1) / np.sqrt(seeds)
        interval = list(zip(np.exp(means - margins), np.exp(means + margins), strict=True))
        verdicts = ["win" if high < 1 else "loss" if low > 1 else "tie" for low, high in interval]
    saving = Saving(kind="none")
    if verdicts[-1] != "tie":
        saving = labels_saved(counts, curve.rmse, curve_of(random).rmse[-1])
    return Comparison(
        **curve.model_dump(),
        ratio=np.exp(means).tolist(),
        interval=interval,
        verdict=verdicts,
        saving=saving,
    )


def labels_saved(counts: list[int], errors: list[float], goal: float) -> Saving:
    """Where the curve last comes down through `goal`, between its points on log-log axes."""
    above = [place for place, error in enumerate(errors) if error >= goal]
    if len(counts) < 2 or len(counts) - 1 in above:
        return Saving(kind="none")
    if not above:
        return Saving(kind="more than", labels=counts[0], share=1 - counts[0] / counts[-1])
    ends = [above[-1] + 1, above[-1]]
    labels = round(np.exp(np.interp(np.log(goal), np.log(errors)[ends], np.log(counts)[ends])))
    return Saving(kind="about", labels=labels, share=1 - labels / counts[-1])
