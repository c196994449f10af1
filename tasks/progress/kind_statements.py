"""How good the model of a target of any kind is, in plain words."""

from functools import singledispatch
from typing import Any

from labelwise.storage.study.kind_outcomes import ClassOutcome, CurveOutcome, Share
from labelwise.tasks.progress.statements import describe_error, describe_model, figure

_MOST_IN_A_MATRIX = 12


def percent(share: float) -> str:
    """With a decimal where a whole number would hide the distance to 0 or 100."""
    return f"{share:.1%}" if min(share, 1 - share) < 0.1 else f"{share:.0%}"


def with_interval(share: Share) -> str:
    return f"{percent(share.value)} ({percent(share.low)} to {percent(share.high)})"


@singledispatch
def describe_target(target: Any) -> list[str]:
    """A sentence on the error, any lines of detail, and a sentence on the model."""
    return [describe_error(target), describe_model(target)]


@describe_target.register
def _classes(target: ClassOutcome) -> list[str]:
    error, accuracy = target.error, target.error.accuracy
    sentence = (
        f"{target.name}: the accuracy over the pool is about {percent(accuracy.value)} (90% "
        f"interval {percent(accuracy.low)} to {percent(accuracy.high)}), against "
        f"{percent(error.baseline)} for always guessing the commonest class."
    )
    lines = [sentence, *_aligned(class_table(target))]
    if len(target.counts) <= _MOST_IN_A_MATRIX:
        lines.append("Confusion matrix, in shares of the pool; each row is a true class:")
        lines += _aligned(confusion_table(target))
    return [*lines, f"The model is {target.description}."]


@describe_target.register
def _curve(target: CurveOutcome) -> list[str]:
    error, model = target.error, f"The model is {target.description}."
    if error.rmse is None or error.low is None or error.high is None:
        return [f"{target.name}: the error cannot be estimated from {target.labels} curves.", model]
    relative = (
        f", or {figure(100 * error.rmse / error.spread)}% of" if error.spread else ", against"
    )
    return [
        f"{target.name}: the typical error (RMSE) over the pool and the curve's {target.points:,} "
        f"points is about {figure(error.rmse)} (90% interval {figure(error.low)} to "
        f"{figure(error.high)}){relative} the {figure(error.spread)} for always guessing the mean "
        "curve.",
        model,
    ]


def class_table(target: ClassOutcome) -> list[list[str]]:
    """With its header."""
    error, rows = target.error, [["Class", "Labels", "Share of the pool", "Recall (90% interval)"]]
    for name, count in target.counts.items():
        recall = error.recall[name]
        found = with_interval(recall) if recall else "none seen yet"
        rows.append([name, f"{count:,}", with_interval(error.shares[name]), found])
    return rows


def confusion_table(target: ClassOutcome) -> list[list[str]]:
    """With its header, which numbers the predicted classes if their names are long."""
    names, confusion = list(target.counts), target.error.confusion
    is_wide = sum(map(len, names)) > 60
    heads = [f"({place})" for place in range(1, len(names) + 1)] if is_wide else names
    rows = [
        [
            f"{head} {name}" if is_wide else name,
            *(f"{c.value:.1%}" for c in confusion[name].values()),
        ]
        for head, name in zip(heads, names, strict=True)
    ]
    return [["Predicted:", *heads], *rows]


def _aligned(rows: list[list[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join(["", row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
