"""A backtest as a table with its verdicts in plain words, and as a plot."""

from itertools import cycle

import numpy as np

from labelwise.tasks.backtest.comparison import RANDOM, Backtest, Comparison, Curve
from labelwise.tasks.progress.statements import figure
from labelwise.tasks.report import plots


def describe_backtest(result: Backtest) -> str:
    family = f"{result.family} family" + (f", degree {result.degree}" if result.degree else "")
    seeds = f"geometric mean of {len(result.seeds)} seeds" if result.seeds[1:] else "one seed"
    heading = (
        f"Test RMSE of {result.target} ({family}; pool of {result.pool_rows:,} rows, "
        f"{result.test_rows:,} test rows; {seeds})."
    )
    verdicts = [_verdict(name, each, result.labels[-1]) for name, each in result.samplers.items()]
    return "\n".join([heading, "", *_table(result), "", *verdicts])


def _table(result: Backtest) -> list[str]:
    columns = [
        ["labels", *(f"{count:,}" for count in result.labels)],
        [RANDOM, *map(figure, result.random.rmse)],
    ]
    for name, each in result.samplers.items():
        marks = ["" if verdict == "unjudged" else f" {verdict:<4}" for verdict in each.verdict]
        ratios = [f"{ratio:.2f}{mark}" for ratio, mark in zip(each.ratio, marks, strict=True)]
        columns += [[name, *map(figure, each.rmse)], [f"÷ {RANDOM}", *ratios]]
    aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    return ["  ".join(row).rstrip() for row in zip(*aligned, strict=True)]


def _verdict(name: str, each: Comparison, budget: int) -> str:
    outcome = {
        "win": "beats random labels",
        "tie": "ties with random labels, within the seeds' noise",
        "loss": "loses to random labels",
        "unjudged": "cannot be judged from one seed",
    }[each.verdict[-1]]
    ratio = f"{each.ratio[-1]:.2f} times their error"
    if each.interval is None:
        ratio = f"{each.ratio[-1]:.2f} times the error of random labels"
    else:
        ratio += " (90% interval {:.2f} to {:.2f})".format(*each.interval[-1])
    saved = "none shown; more --seeds may settle it" if each.verdict[-1] == "tie" else "none"
    if each.saving.labels is not None:
        saved = (
            f"{each.saving.kind} {each.saving.share:.0%} ({each.saving.labels:,} chosen labels do "
            f"as well as {budget:,} random ones)"
        )
    return f"At {budget:,} labels, {name} {outcome}: {ratio}.\n  Labels saved: {saved}."


def draw_backtest(result: Backtest, kind: str) -> bytes:
    axes = plots.new_axes("labels", "test RMSE (bands span the seeds)", size=(6.4, 4.2))
    curves: dict[str, Curve] = {RANDOM: result.random, **result.samplers}
    colors = cycle([plots.INK, plots.BLUE, plots.ORANGE, plots.GREEN])
    for (name, curve), color in zip(curves.items(), colors, strict=False):
        style = "o--" if name == RANDOM else "o-"
        axes.plot(result.labels, curve.rmse, style, color=color, markersize=4, label=name)
        low, high = np.min(curve.rmse_by_seed, axis=1), np.max(curve.rmse_by_seed, axis=1)
        axes.fill_between(result.labels, low, high, color=color, alpha=0.12, linewidth=0)
    axes.axhline(result.random.rmse[-1], color=plots.GREY, linestyle=":", linewidth=1)
    axes.set(xscale="log", yscale="log")
    plots.plain_log_ticks(axes.xaxis, result.labels)
    plots.plain_log_ticks(axes.yaxis)
    return plots.render(axes, kind)
