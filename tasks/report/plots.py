"""The report's pictures, as PNG bytes. No text of the user's is drawn, so no font can lack it."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from labelwise.numerics.arrays import Floats
from labelwise.storage.study.outcome import ErrorEstimate

BLUE, ORANGE, GREEN, GREY, INK = "#2563c9", "#d9650f", "#178a63", "#a9b2c0", "#475163"


def new_axes(x: str, y: str, *, size: tuple[float, float] = (5.2, 3.3)) -> Axes:
    axes = Figure(figsize=size, dpi=150).add_axes((0.145, 0.15, 0.825, 0.75))
    axes.set_xlabel(x, color=INK, fontsize=9)
    axes.set_ylabel(y, color=INK, fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(color=GREY, labelcolor=INK, labelsize=8)
    axes.grid(color="#edf0f4")
    axes.set_axisbelow(True)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(FuncFormatter(_tick))
    return axes


def plain_log_ticks(axis: Axis, ticks: Sequence[float] | None = None) -> None:
    """Call it once the data are drawn."""
    low, high = axis.get_view_interval()
    if ticks is not None:
        axis.set_ticks(ticks)
    elif high < 4 * low:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    else:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(_tick))


def render(axes: Axes, kind: str = "png") -> bytes:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=4,
            frameon=False,
            fontsize=8,
            labelcolor=INK,
            borderaxespad=0.2,
            columnspacing=1.2,
            markerscale=1.3,
        )
    figure, image = axes.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    figure.savefig(image, format=kind, metadata={"Software": None} if kind == "png" else None)
    return image.getvalue()


def _tick(value: float, _: object) -> str:
    return f"{value:,.7g}" if 1e-4 <= abs(value) < 1e6 else f"{value:.4g}"


def learning_curve(error: ErrorEstimate, goal: float | None) -> bytes:
    axes = new_axes("labels", "estimated RMSE")
    counts, errors = (list(part) for part in zip(*error.curve, strict=True))
    axes.plot(counts, errors, "o-", color=BLUE, markersize=4, label="estimate")
    if error.low is not None and error.high is not None:
        ends = (error.low, error.high)
        axes.vlines(counts[-1], *ends, color=BLUE, alpha=0.25, linewidth=7, label="90% interval")
    if error.at_twice_the_labels is not None:
        ahead = ([counts[-1], 2 * counts[-1]], [errors[-1], error.at_twice_the_labels])
        axes.plot(*ahead, "o--", color=ORANGE, markevery=[1], mfc="white", label="forecast")
    if goal is not None:
        axes.axhline(goal, color=GREEN, linestyle=":", label="target")
    axes.set_xlim(left=0)
    axes.set_ylim(0, 1.08 * axes.get_ylim()[1])
    return render(axes)


def predicted_against_observed(observed: Floats, held_out: Floats) -> bytes:
    axes = new_axes("observed", "predicted, with that label left out")
    ends = [min(observed.min(), held_out.min()), max(observed.max(), held_out.max())]
    axes.plot(ends, ends, color=GREY, linewidth=1, label="exact")
    _dots(axes, observed, held_out, BLUE, "labelled rows")
    return render(axes)


def recovery_residual(model: Floats, network: Floats, rmse: float | None) -> bytes:
    axes = new_axes("the model's prediction", "network − model")
    if rmse is not None:
        axes.axhspan(-rmse, rmse, color=ORANGE, alpha=0.12, linewidth=0, label="± the model's RMSE")
    _dots(axes, model, network - model, BLUE, "pool rows")
    return render(axes)


def leverage_distribution(pool: Floats, chosen: Floats) -> bytes:
    """Both are leverages over the pool's mean."""
    axes = new_axes("leverage, as a multiple of the pool's mean", "share of rows")
    both = np.concatenate([pool, chosen])
    low, high = max(both.min(), 1e-3) / 1.1, both.max() * 1.1
    edges = np.geomspace(low, max(high, 2 * low), 33)

    def shares(values: Floats) -> Floats:
        return np.asarray(np.histogram(np.maximum(values, low), edges)[0] / len(values))

    axes.stairs(shares(pool), edges, fill=True, color=GREY, alpha=0.7, label="pool")
    if len(chosen):
        axes.stairs(shares(chosen), edges, color=ORANGE, linewidth=1.6, label="chosen rows")
        axes.plot(chosen, np.zeros(len(chosen)), "|", color=ORANGE, alpha=0.5, markersize=10)
    axes.set_xscale("log")
    plain_log_ticks(axes.xaxis)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{share:.0%}"))
    return render(axes)


def chosen_over_pool(pool: Floats, chosen: dict[str, Floats], *, scaled: Sequence[bool]) -> bytes:
    """Points are (rows, 2). An axis that is not `scaled` has no unit worth showing."""
    axes = new_axes("", "")
    axes.plot(*pool.T, ".", color=GREY, alpha=0.55, markersize=5.5, mew=0, label="pool")
    styles = {"labelled": ("o", ORANGE), "pending": ("o", BLUE), "failed": ("X", "#1c2330")}
    for name, points in chosen.items():
        if len(points):
            marker, color = styles[name]
            size = 6 if name == "failed" else 3.2
            axes.plot(*points.T, marker, color=color, markersize=size, mew=0, alpha=0.8, label=name)
    for axis, has_unit in zip((axes.xaxis, axes.yaxis), scaled, strict=True):
        if not has_unit:
            axis.set_major_locator(NullLocator())
    return render(axes)


def spectrum(
    ends: tuple[float, float], eigenvalues: Floats | None, barriers: tuple[float, float] | None
) -> bytes:
    axes = new_axes("directions of the basis, in order", "eigenvalue")
    axes.axhspan(0.75, 1.25, color=GREEN, alpha=0.12, linewidth=0, label="1 ± ¼")
    if eigenvalues is None:
        axes.plot([0, 1], ends, "o", color=BLUE, label="spectrum")
        axes.set_xticks([0, 1], ["smallest", "largest"])
        axes.set_xlim(-0.5, 1.5)
    else:
        ranks = np.arange(1, len(eigenvalues) + 1)
        axes.plot(ranks, eigenvalues, "o", color=BLUE, markersize=3, label="spectrum")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    for barrier, label in zip(barriers or (), ("barriers", None), strict=False):
        axes.axhline(barrier, color=ORANGE, linestyle="--", linewidth=1.2, label=label)
    axes.set_ylim(min(0, axes.get_ylim()[0]), 1.05 * axes.get_ylim()[1])
    return render(axes)


def _dots(axes: Axes, x: Floats, y: Floats, color: str, label: str) -> None:
    axes.plot(x, y, "o", color=color, alpha=0.5, markersize=3.2, mew=0, label=label)
