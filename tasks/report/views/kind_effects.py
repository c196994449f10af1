"""The effect of one input on a class or a curve: its partial dependence."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import PercentFormatter

from labelwise.numerics.arrays import Floats
from labelwise.storage.tables import Column
from labelwise.tasks.report import plots
from labelwise.tasks.report.parts import Panel, Table

_ROWS = 64
_MOST_LINES = len(plots.LINES)


class Dependence(NamedTuple):
    """`means` is (places, outputs): the mean prediction with the input set to each place."""

    column: Column
    places: Floats
    means: Floats

    @property
    def names(self) -> list[str]:
        if self.column.kind == "category":
            return [self.column.levels[int(place)] for place in self.places]
        if self.column.kind == "date":
            return [str(np.datetime64(int(place), "D")) for place in self.places]
        return [f"{place:.4g}" for place in self.places]


def partial_dependence(
    outputs: Callable[[Floats], Floats], raw: Floats, column: Column, place: int, *, steps: int
) -> Dependence:
    """At `steps` quantiles of a number, or at a category's commonest levels."""
    own, rows = raw[:, place], raw[:_ROWS]
    if column.kind == "category":
        levels, counts = np.unique(own[own >= 0], return_counts=True)
        places = levels[np.argsort(-counts, kind="stable")[:_MOST_LINES]]
    else:
        places = np.unique(np.nanquantile(own, np.linspace(0.02, 0.98, steps), method="nearest"))
    moved = np.tile(rows, (len(places), 1))
    moved[:, place] = places.repeat(len(rows))
    return Dependence(column, places, outputs(moved).reshape(len(places), len(rows), -1).mean(1))


def class_effect(found: Dependence, classes: Sequence[str]) -> Panel:
    """Of the classes whose probability moves most."""
    shown = np.sort(np.argsort(-np.ptp(found.means, axis=0), kind="stable")[:_MOST_LINES])
    names, chances = [classes[each] for each in shown], found.means[:, shown]
    if found.column.kind == "category":
        cells = [[f"{chance:.0%}" for chance in row] for row in chances]
        rows = [[level, *row] for level, row in zip(found.names, cells, strict=True)]
        return Panel("", table=Table(["", *names], rows))
    axes = plots.new_axes("", "", size=plots.SMALL)
    axes.plot(found.places, chances, "o-" if len(chances) < 6 else "-", markersize=4)
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    if found.column.kind == "date":
        plots.date_ticks(axes.xaxis)
    return Panel("", plots.render(axes), axes=(found.column.name, "probability"), legend=names)


def curve_effect(found: Dependence, target: str) -> Panel:
    axes = plots.new_axes("", "", size=plots.SMALL)
    axes.plot(np.arange(1, found.means.shape[1] + 1), found.means.T)
    return Panel("", plots.render(axes), axes=("point", target), legend=found.names)
