"""`labelwise analyze`: a study's findings, as data and in plain words."""

import textwrap
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from labelwise.numerics.errors import InputError
from labelwise.storage.study.answer import Limit
from labelwise.storage.study.folder import Study
from labelwise.tasks.analysis.findings import (
    NEGLIGIBLE,
    Distribution,
    Estimate,
    Input,
    distribution,
    ranked,
    sensitivity,
)
from labelwise.tasks.analysis.subject import Subject, with_observations
from labelwise.tasks.model.beliefs import Beliefs
from labelwise.tasks.model.prediction import open_model
from labelwise.tasks.model.stored_model import StoredModel
from labelwise.tasks.progress.answers import cell, describe_limit

if TYPE_CHECKING:
    import pandas as pd

_MOST_LINES = 20
_MOST_PAIRS = 4
# From this share of the target's variance on, what the model misses deserves a word.
_MUCH_UNEXPLAINED = 0.05

CHOSEN_FOR_A_QUESTION = (
    "The labels were chosen for the study's question and do not cover the pool evenly, so these "
    "figures for the whole pool can be further off than their intervals say."
)


class TargetAnalysis(Distribution):
    name: str
    labels: int
    # The share of the target's variance that is noise or that the model misses.
    unexplained: float | None
    dependent: bool
    inputs: list[Input]
    notes: list[str]


class Analysis(BaseModel):
    pool_rows: int
    targets: list[TargetAnalysis]
    shares: list[Limit]


def analyze_study(study: Study, find: Sequence[str] = ()) -> Analysis:
    """Shares are given for the conditions in `find`, and for those of the study's own question."""
    model, settings = with_observations(open_model(study), study), study.manifest().settings
    if not model.targets:
        raise InputError("The analysis is for numeric targets. See `labelwise report` for others.")
    beliefs, question = Beliefs(model), settings.question
    own = [
        each for each in (*question.limits, *question.requirements) if each.name in model.targets
    ]
    conditions = dict.fromkeys([*map(beliefs.condition, find), *own])
    subjects = [Subject(model.only(index)) for index in range(len(model.targets))]
    return Analysis(
        pool_rows=subjects[0].observations.pool_rows,
        targets=[_analyze(each, has_goal=settings.has_goal) for each in subjects],
        shares=list(map(beliefs.limit, conditions)),
    )


def _analyze(subject: Subject, *, has_goal: bool) -> TargetAnalysis:
    (target,), inputs = subject.model.outcome.targets, sensitivity(subject)
    return TargetAnalysis(
        **dict(distribution(subject)),
        name=target.name,
        labels=target.labels,
        unexplained=_unexplained(subject),
        dependent=any(each.depends_on for each in inputs),
        inputs=inputs,
        notes=notes_on(subject, inputs) + [CHOSEN_FOR_A_QUESTION] * has_goal,
    )


def sensitivity_frame(model: StoredModel) -> "pd.DataFrame":
    """A row for each input, in the pool's order. An unknown figure is NaN."""
    import pandas as pd

    subject = Subject(model)
    inputs, columns = sensitivity(subject), {}
    for kind in ("first", "total", "alone"):
        for suffix, part in (("", "value"), ("_low", "low"), ("_high", "high")):
            figures = [getattr(getattr(each, kind), part, None) for each in inputs]
            columns[kind + suffix] = np.array(figures, dtype=float)
    frame = pd.DataFrame(columns, index=pd.Index([each.name for each in inputs], name="input"))
    frame["depends_on"] = [each.depends_on for each in inputs]
    frame.attrs["notes"] = notes_on(subject, inputs)
    return frame


def notes_on(subject: Subject, inputs: list[Input]) -> list[str]:
    """What a reader of the indices must know."""
    (target,), notes = subject.model.outcome.targets, []
    if not any(each.total.value for each in inputs):
        return ["The model gives every row the same prediction."]
    pairs = {
        frozenset((each.name, each.depends_on)): f"{each.name} with {each.depends_on}"
        for each in ranked(inputs)[::-1]
        if each.depends_on
    }
    if pairs:
        named = list(pairs.values())[::-1]
        listed = "; ".join(named[:_MOST_PAIRS] + ["and more"] * (len(named) > _MOST_PAIRS))
        notes.append(
            f"Some inputs are dependent in this pool ({listed}). The first-order and total indices "
            "vary each input independently, so they rest partly on combinations that the pool "
            'lacks. "Alone" uses only real rows: it is the share that knowing this one input '
            "explains, including what it reveals about the others."
        )
    if (unexplained := _unexplained(subject)) is None:
        notes.append(f"There are no intervals: the error is unknown, as {target.error.reason}.")
    elif unexplained >= _MUCH_UNEXPLAINED:
        notes.append(
            f"About {unexplained:.0%} of the variance of {target.name} is noise or is missed by "
            "the model. The indices are shares of the rest."
        )
    return notes


def describe_analysis(analysis: Analysis) -> str:
    parts = [part for each in analysis.targets for part in _parts(each, analysis)]
    shares = [describe_limit(each, analysis.pool_rows) for each in analysis.shares]
    return "\n\n".join(parts + [textwrap.fill(each, 100) for each in shares])


def summary_rows(target: Distribution) -> list[tuple[str, Estimate]]:
    names = {level: f"{level:.0%} quantile" for level in target.quantiles} | {0.5: "median"}
    quantiles = [(names[level], each) for level, each in target.quantiles.items()]
    return [("mean", target.mean), ("standard deviation", target.std), *quantiles]


def with_ends(estimate: Estimate | None, spell: Callable[[float], str] = "{:.2f}".format) -> str:
    if estimate is None:
        return "–"
    if estimate.low is None or estimate.high is None:
        return spell(estimate.value)
    return f"{spell(estimate.value)} ({spell(estimate.low)} to {spell(estimate.high)})"


def precise_enough(target: Distribution) -> Callable[[float], str]:
    """Spells values to a hundredth of the spread, which three digits of 1,013.25 would not show."""
    size = max(abs(each.value) for _, each in summary_rows(target))
    if not (1e-4 < target.std.value < 1e9 and size < 1e9):
        return "{:.4g}".format
    decimals = max(0, 2 - int(f"{target.std.value:e}".partition("e")[2]))
    return lambda value: f"{value:z,.{decimals}f}"


def _unexplained(subject: Subject) -> float | None:
    error = subject.model.outcome.targets[0].error
    return None if error.rmse is None else min(1.0, error.rmse / (error.spread or 1.0)) ** 2


def _parts(target: TargetAnalysis, analysis: Analysis) -> list[str]:
    inputs, kinds = ranked(target.inputs), ["first", "total", *["alone"] * target.dependent]
    shown, rest = inputs[:_MOST_LINES], inputs[_MOST_LINES:]
    indices = [["input", "first order", *kinds[1:]]] + [
        [cell(each.name), *(with_ends(getattr(each, kind)) for kind in kinds)] for each in shown
    ]
    notes = list(target.notes)
    if rest:
        most = max(rest[0].total.value, NEGLIGIBLE)
        notes.insert(0, f"The other {len(rest):,} have totals of {most:.2f} or less; see --json.")
    spell = precise_enough(target)
    return [
        f"Which inputs matter for {target.name} (Sobol indices from {target.labels:,} labels, with "
        "90% intervals):",
        _table(indices),
        *(textwrap.fill(note, 100) for note in notes),
        f"{target.name} over the pool's {analysis.pool_rows:,} rows:",
        _table([[name, with_ends(each, spell)] for name, each in summary_rows(target)]),
    ]


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
