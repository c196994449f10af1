"""Which inputs matter for a numeric target, and the effect of each leading one."""

from contextlib import suppress

import numpy as np

from labelwise.numerics.analysis.sensitivity_effects import Effect, accumulated_effect, level_effect
from labelwise.numerics.arrays import Floats
from labelwise.numerics.errors import LabelwiseError
from labelwise.storage.tables import Column
from labelwise.tasks.analysis.findings import NEGLIGIBLE, Input, distribution, ranked
from labelwise.tasks.analysis.subject import Subject
from labelwise.tasks.analysis.summary import (
    CHOSEN_FOR_A_QUESTION,
    notes_on,
    precise_enough,
    summary_rows,
    with_ends,
)
from labelwise.tasks.progress.statements import figure
from labelwise.tasks.report import plots
from labelwise.tasks.report.evidence import Evidence
from labelwise.tasks.report.parts import Bar, Panel, Section, Table, attempt

_MOST_BARS = 10
_FEWEST_EFFECTS, _MOST_EFFECTS = 3, 6


def input_sections(evidence: Evidence, index: int, name: str) -> list[Section]:
    makers = {
        "Which inputs matter": lambda: _indices(ranked(evidence.sensitivity(index))),
        f"{name} over the pool": lambda: _distribution(evidence.subject(index)),
    }
    heading, panels = f"What matters for {name}", attempt(makers)
    with suppress(LabelwiseError, OSError):  # the panels already name the fault
        subject, inputs = evidence.subject(index), evidence.sensitivity(index)
        note = (
            f"How the predicted {name} changes with each leading input, on average over the "
            "others, with a 90% interval. The dotted line is the mean, and the marks below a "
            "curve are the labelled rows. These are associations, which need not be causes."
        )
        notes = notes_on(subject, inputs) + [CHOSEN_FOR_A_QUESTION] * evidence.settings.has_goal
        effects = _effects(subject, ranked(inputs)[:_MOST_EFFECTS])
        return [
            Section(heading, panels, notes),
            Section(f"The effect of each input on {name}", effects, [note], has_small_panels=True),
        ]
    return [Section(heading, panels)]


def _indices(inputs: list[Input]) -> Panel | None:
    shown = inputs[:_MOST_BARS]
    if not shown[0].total.value:
        return None
    full = max(each.total.high or each.total.value for each in shown)
    dependent = any(each.depends_on for each in inputs)
    bars = [
        Bar(
            each.name,
            f"{each.total.value:.0%}"
            + (f" · alone {each.alone.value:.0%}" if dependent and each.alone else ""),
            (0, each.first.value / full),
            (0, each.total.value / full),
            ((each.total.low or 0) / full, each.total.high / full) if each.total.high else None,
        )
        for each in shown
    ]
    rest = f" These are the top {len(shown)} of {len(inputs):,}." * (len(inputs) > len(shown))
    return Panel(
        "Each input's share of the model's variance (its total Sobol index), with a 90% interval. "
        f"The dark part is its own effect, and the pale part its interactions.{rest} "
        "`labelwise analyze` gives all the figures, from more rows.",
        bars=bars,
    )


def _distribution(subject: Subject) -> Panel:
    found = distribution(subject)
    spell = precise_enough(found)
    rows = [[name, with_ends(each, spell)] for name, each in summary_rows(found)]
    caption = f"What labelling all {subject.observations.pool_rows:,} rows would likely show"
    return Panel(caption + ", with 90% intervals." * bool(subject.rmse), table=Table([], rows))


def _effects(subject: Subject, leading: list[Input]) -> dict[str, Panel]:
    columns, found = subject.model.schema.columns, {}
    places = {column.name: place for place, column in enumerate(columns)}
    for rank, each in enumerate(leading):
        least = NEGLIGIBLE / 10 if rank < _FEWEST_EFFECTS else NEGLIGIBLE
        if each.total.value >= least and (place := places.get(each.name)) is not None:
            measure = level_effect if subject.categories[place] else accumulated_effect
            if effect := measure(subject.predict, subject.deviations, subject.sample, place):
                found[place] = effect
    mean = subject.values.mean()
    # One scale for all, so that a small effect looks small.
    heights = np.concatenate([[0], *(effect.change.ravel() for effect in found.values())])
    curves = plots.EffectCurves(subject.unit * (mean + np.array([heights.min(), 0, heights.max()])))
    return {
        columns[place].name: _effect(
            subject, place, Effect(effect.places, subject.unit * (mean + effect.change)), curves
        )
        for place, effect in found.items()
    }


def _effect(subject: Subject, place: int, effect: Effect, curves: plots.EffectCurves) -> Panel:
    column, labelled = subject.model.schema.columns[place], subject.observations.raw[:, place]
    if column.kind == "category":
        return _levels(column, effect, curves.scale)
    image = curves.draw(*effect, labelled, dates=column.kind == "date")
    unit = f" ({column.unit})" if column.unit not in ("", "%") else ""  # % is read as a fraction
    return Panel("", image, axes=(column.name + unit, subject.name))


def _levels(column: Column, effect: Effect, scale: Floats) -> Panel:
    def share(value: float) -> float:
        return float((value - scale[0]) / (np.ptp(scale) or 1))

    bars = [
        Bar(
            column.levels[int(level)],
            figure(value),
            (share(min(value, scale[1])), share(max(value, scale[1]))),
            interval=(share(low), share(high)),
        )
        for level, value, low, high in zip(effect.places, *effect.change, strict=True)
    ]
    rest = f" These are the {len(bars)} commonest of {len(column.levels):,} levels."
    return Panel("Bars start at the mean." + rest * (len(bars) < len(column.levels)), bars=bars)
