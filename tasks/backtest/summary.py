"""A backtest as a table with its verdicts in plain words, as JSON, and as a plot."""

import json
from dataclasses import asdict
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from labelwise.tasks.backtest.comparison import RANDOM, Backtest, Comparison, Curve
from labelwise.tasks.report import plots


def describe_backtest(result: Backtest) -> str:
    family = f"{result.family} family" + (f", degree {result.degree}" if result.degree else "")
    mean = "geometric mean" if result.measure.by_ratio else "mean"
    seeds = f"{mean} of {len(result.seeds)} seeds" if result.seeds[1:] else "one seed"
    test = f", {result.test_rows:,} test rows" * bool(result.test_rows)
    heading = f"{result.title} ({family}; pool of {result.pool_rows:,} rows{test}; {seeds})."
    verdicts = [_verdict(result, name, each) for name, each in result.samplers.items()]
    return "\n".join([heading, "", *_table(result), "", *verdicts])


def backtest_json(result: Backtest) -> str:
    """Scores go by their measure's name, as in `rmse` and `rmse_by_seed`."""
    key, gap = result.measure.key, "ratio" if result.measure.by_ratio else "difference"
    names = {"scores": key, "scores_by_seed": f"{key}_by_seed", "gap": gap}

    def renamed(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        return {names.get(name, name): value for name, value in fields}

    return json.dumps(asdict(result, dict_factory=renamed) | {"measure": key}, indent=1)


def _table(result: Backtest) -> list[str]:
    spell, sign = result.measure.spell, "÷" if result.measure.by_ratio else "−"
    columns = [
        ["labels", *(f"{count:,}" for count in result.labels)],
        [RANDOM, *map(spell, result.random.scores)],
    ]
    for name, each in result.samplers.items():
        marks = ["" if verdict == "unjudged" else f" {verdict:<4}" for verdict in each.verdict]
        gaps = [_gap(result, gap) + mark for gap, mark in zip(each.gap, marks, strict=True)]
        columns += [[name, *map(spell, each.scores)], [f"{sign} {RANDOM}", *gaps]]
    aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    return ["  ".join(row).rstrip() for row in zip(*aligned, strict=True)]


def _gap(result: Backtest, gap: float) -> str:
    return f"{gap:.2f}" if result.measure.by_ratio else f"{100 * gap:+z.1f}"


def _verdict(result: Backtest, name: str, each: Comparison) -> str:
    outcome = {
        "win": "beats random labels",
        "tie": "ties with random labels, within the seeds' noise",
        "loss": "loses to random labels",
        "unjudged": "cannot be judged from one seed",
    }[each.verdict[-1]]
    budget, gap = result.labels[-1], _gap(result, each.gap[-1])
    if result.measure.by_ratio:
        gap += " times their error" if each.interval else " times the error of random labels"
    else:
        gap += " percentage points" if each.interval else " percentage points from random labels"
    if each.interval:
        gap += " (90% interval {} to {})".format(*(_gap(result, end) for end in each.interval[-1]))
    saved = "none shown; more --seeds may settle it" if each.verdict[-1] == "tie" else "none"
    if each.saving.labels is not None:
        saved = (
            f"{each.saving.kind} {each.saving.share:.0%} ({each.saving.labels:,} chosen labels do "
            f"as well as {budget:,} random ones)"
        )
    besides = [
        f"  On average, {what} is {values[-1]:.5g}, against {result.random.besides[what][-1]:.5g}."
        for what, values in each.besides.items()
    ]
    lines = [f"At {budget:,} labels, {name} {outcome}: {gap}.", f"  Labels saved: {saved}."]
    return "\n".join(lines + besides)


def draw_backtest(result: Backtest, kind: str) -> bytes:
    axes = plots.new_axes("labels (bands span the seeds)", result.measure.axis, size=(6.4, 4.2))
    curves: dict[str, Curve] = {RANDOM: result.random, **result.samplers}
    colors = cycle([plots.INK, plots.BLUE, plots.ORANGE, plots.GREEN])
    for (name, curve), color in zip(curves.items(), colors, strict=False):
        style = "o--" if name == RANDOM else "o-"
        axes.plot(result.labels, curve.scores, style, color=color, markersize=4, label=name)
        low, high = np.min(curve.scores_by_seed, axis=1), np.max(curve.scores_by_seed, axis=1)
        axes.fill_between(result.labels, low, high, color=color, alpha=0.12, linewidth=0)
    axes.axhline(result.random.scores[-1], color=plots.GREY, linestyle=":", linewidth=1)
    axes.set_xscale("log")
    plots.plain_log_ticks(axes.xaxis, result.labels)
    if result.measure.by_ratio:
        axes.set_yscale("log")
        plots.plain_log_ticks(axes.yaxis)
    else:
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return plots.render(axes, kind)
