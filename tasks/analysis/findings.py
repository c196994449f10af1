"""What `labelwise analyze` finds, as the data that it prints and that the report shows."""

from typing import Self

import numpy as np
from pydantic import BaseModel

from labelwise.numerics.analysis.distribution import (
    QUANTILES,
    borrowed_residuals,
    pool_summaries,
    representatives,
)
from labelwise.numerics.analysis.sensitivity import (
    FEWEST_POINTS,
    MOST_LEADING,
    MOST_POINTS,
    allowing_for_misses,
    sobol,
)
from labelwise.numerics.analysis.sensitivity_dependence import correlation_ratios, links
from labelwise.numerics.arrays import Floats, stream
from labelwise.tasks.analysis.subject import Subject

# An input with a smaller total index is not worth a curve, or a word on its dependence.
NEGLIGIBLE = 0.01

_ROWS = 4096


class Estimate(BaseModel, frozen=True):
    """With its 90% interval, which is None if the model's error cannot be estimated."""

    value: float
    low: float | None
    high: float | None

    @classmethod
    def of(cls, numbers: Floats, *, judged: bool = True) -> Self:
        value, low, high = numbers.tolist()
        return cls(value=value, low=low if judged else None, high=high if judged else None)


class Input(BaseModel):
    """Shares of the model's variance. `depends_on` is the input that it goes with most.

    `alone` is the first-order index over the pool's real rows. A list column has none.
    """

    name: str
    first: Estimate
    total: Estimate
    alone: Estimate | None
    depends_on: str | None


class Distribution(BaseModel):
    mean: Estimate
    std: Estimate
    quantiles: dict[float, Estimate]


def sensitivity(subject: Subject) -> list[Input]:
    """In the order of the pool's columns."""
    (names, inputs), judged = subject.inputs, subject.rmse is not None
    used = np.unique(inputs[subject.model.encoding.source])
    indices = sobol(
        subject.predict,
        subject.deviations,
        subject.sample,
        inputs=inputs,
        used=used,
        most_points=2 * FEWEST_POINTS if subject.quick else MOST_POINTS,
        rng=stream(0, "sensitivity"),
    )
    missed = (subject.rmse or 0) ** 2 / max(subject.values.var(), 1e-24)
    first, total = allowing_for_misses(
        indices, missed=missed, rows=len(subject.sample), rng=stream(0, "misses")
    )
    # What follows looks at one raw column for each input, and so passes over list columns.
    _, columns, sizes = np.unique(inputs, return_index=True, return_counts=True)
    rows = subject.sample[: _ROWS // 4 if subject.quick else _ROWS]
    table, categories = np.where(sizes == 1, rows[:, columns], 0), subject.categories[columns]
    alone = correlation_ratios(
        table,
        categories,
        subject.values[: len(rows)],
        subject.deviations(rows),
        unseen=1 - len(rows) / subject.observations.pool_rows,
    )
    if np.ptp(subject.values) < 1e-12:  # all that varies is rounding
        first[:] = total[:] = alone[:] = 0
    weight = np.maximum(total[0], alone[0])
    leading = np.argsort(-weight, kind="stable")[:MOST_LEADING]
    # A quick analysis tests the same rows, so that the report and `analyze` name the same pairs.
    table = np.where(sizes == 1, subject.observations.sample[:_ROWS, columns], 0)
    found = links(table, categories, leading[weight[leading] >= NEGLIGIBLE], used)
    partners = {link.column: names[link.other] for link in found}
    return [
        Input(
            name=name,
            first=Estimate.of(first[:, j], judged=judged),
            total=Estimate.of(total[:, j], judged=judged),
            alone=Estimate.of(alone[:, j], judged=judged) if sizes[j] == 1 else None,
            depends_on=partners.get(j),
        )
        for j, name in enumerate(names)
    ]


def distribution(subject: Subject) -> Distribution:
    """Labelled rows count as they were measured, and the others as they might be.

    Predictions spread less than the target, so each gets a possible error if that is known.
    """
    observations, rng = subject.observations, stream(0, "distribution")
    fit, measured = subject.model.fits[0], observations.in_pool(subject.name)[1]
    mistyped = np.isin(measured, fit.observed[fit.suspects])
    measured = np.where(mistyped, np.resize(subject.labels, len(measured)), measured) / subject.unit
    others = observations.unlabelled(subject.name).raw
    values = subject.predict(others)
    rows = representatives(values, _ROWS // 8 if subject.quick else _ROWS)
    possible = values[rows] + subject.deviations(others[rows])
    if subject.rmse and len(rows):
        # The deviations are part of the error, and the residuals supply the rest.
        rest = np.sqrt(max(0, 1 - np.mean((possible - values[rows]) ** 2) / subject.rmse**2))
        held_out, residuals = subject.residuals()
        possible += borrowed_residuals(
            values[rows], held_out, rest * residuals, draws=len(possible), rng=rng
        )
    # Labels that stop at exactly 0 show a floor, even where the model dips below it.
    if subject.labels.min() == 0 or min(subject.labels.min(), values.min(initial=0)) >= 0:
        possible = possible.clip(0)
    numbers = pool_summaries(
        measured,
        possible.clip(fit.scale.low / subject.unit, fit.scale.high / subject.unit),
        others=observations.pool_rows - len(measured),
        sampled=len(others),
        rng=rng,
    )
    judged = subject.rmse is not None
    mean, std, *levels = (Estimate.of(subject.unit * each, judged=judged) for each in numbers.T)
    return Distribution(mean=mean, std=std, quantiles=dict(zip(QUANTILES, levels, strict=True)))


def ranked(inputs: list[Input]) -> list[Input]:
    return sorted(inputs, key=lambda each: -each.total.value)
