"""Judge samplers against random labels, from their scores over several seeds."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from labelwise.numerics.arrays import Floats
from labelwise.tasks.backtest.measures.base import Measure

Verdict = Literal["win", "tie", "loss", "unjudged"]
RANDOM = "random"


@dataclass(frozen=True)
class Saving:
    """`labels` do as well as random labels do at the budget. With `more than`, even the fewest
    that were tried do."""

    kind: Literal["about", "more than", "none"]
    labels: int | None = None
    share: float | None = None


@dataclass(frozen=True)
class Curve:
    """Each list has an entry for each label count.

    `scores` are means over the seeds, geometric for a measure that is compared by ratio.
    """

    scores: list[float]
    scores_by_seed: list[list[float]]
    # The means of the measure's other figures, by name.
    besides: dict[str, list[float]]


@dataclass(frozen=True)
class Comparison(Curve):
    # The ratio to random labels or the difference from them, and 90% intervals if seeds allow.
    gap: list[float]
    interval: list[tuple[float, float]] | None
    verdict: list[Verdict]
    saving: Saving


@dataclass(frozen=True)
class Backtest:
    measure: type[Measure]
    title: str
    target: str
    family: str
    degree: int | None
    pool_rows: int
    test_rows: int
    seeds: list[int]
    labels: list[int]
    random: Curve
    samplers: dict[str, Comparison]


def label_counts(budget: int, dimension: int, batch: int | None = None) -> list[int]:
    """Up to four. Least squares in `dimension` directions is erratic with barely that many."""
    fewest = max(budget / 8, min(max(16, 2 * dimension), (budget + dimension) / 2))
    counts, step = np.geomspace(min(fewest, budget), budget, 4), batch or 1
    whole = {max(1, round(count / step)) * step for count in counts[:-1]}
    return sorted({budget, *(count for count in whole if dimension <= count < budget)})


def curve_of(measure: type[Measure], figures: dict[str, Floats]) -> Curve:
    """Each of `figures` is (label counts, seeds)."""
    scores = figures[measure.key]
    means = np.exp(np.log(scores).mean(axis=1)) if measure.by_ratio else scores.mean(axis=1)
    besides = {name: each.mean(axis=1).tolist() for name, each in figures.items()}
    del besides[measure.key]
    return Curve(means.tolist(), scores.tolist(), besides)


def compare(measure: type[Measure], counts: list[int], curve: Curve, random: Curve) -> Comparison:
    """A seed's runs share their rows, so the t interval is on paired log ratios or differences."""
    forward, back = (np.log, np.exp) if measure.by_ratio else (np.positive, np.positive)
    sign = -1 if measure.higher_is_better else 1
    gaps = forward(curve.scores_by_seed) - forward(random.scores_by_seed)
    means, seeds = gaps.mean(axis=1), gaps.shape[1]
    interval: list[tuple[float, float]] | None = None
    verdicts: list[Verdict] = ["unjudged"] * len(counts)
    if seeds > 1:
        margins = stdtrit(seeds - 1, 0.95) * gaps.std(axis=1, ddof=1) / np.sqrt(seeds)
        ends = back([means - margins, means + margins]).tolist()
        interval = list(zip(*ends, strict=True))
        verdicts = [
            "tie" if abs(mean) <= margin else "win" if sign * mean < 0 else "loss"
            for mean, margin in zip(means, margins, strict=True)
        ]
    saving = Saving("none")
    if verdicts[-1] != "tie":
        saving = labels_saved(
            counts, sign * forward(curve.scores), sign * forward(random.scores[-1])
        )
    return Comparison(
        **vars(curve), gap=back(means).tolist(), interval=interval, verdict=verdicts, saving=saving
    )


def labels_saved(counts: list[int], losses: Floats, goal: float) -> Saving:
    """Where the curve last comes down through `goal`, on a logarithmic axis of labels."""
    above = np.flatnonzero(losses >= goal).tolist()
    if len(counts) < 2 or len(counts) - 1 in above:
        return Saving("none")
    if not above:
        return Saving("more than", counts[0], 1 - counts[0] / counts[-1])
    ends = [above[-1] + 1, above[-1]]
    labels = round(np.exp(np.interp(goal, losses[ends], np.log(counts)[ends])))
    return Saving("about", labels, 1 - labels / counts[-1])
