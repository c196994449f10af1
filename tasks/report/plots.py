"""The report's pictures, as PNG bytes. No text of the user's is drawn, so no font can lack it."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from labelwise.numerics.arrays import Bools, Floats
from labelwise.storage.study.outcome import ErrorEstimate

BLUE, ORANGE, GREEN, GREY, INK = "#2563c9", "#d9650f", "#178a63", "#a9b2c0", "#475163"
# The colours of an axes' lines, in turn.
LINES = (BLUE, ORANGE, GREEN, "#9b4dca", "#c9a400", "#d6336c", "#1fb5c9", INK)
SMALL = (3.6, 2.7)
CHANCES = ("under 5%", "5% to 50%", "50% to 95%", "over 95%")

_PNG: dict[str, Any] = {"metadata": {"Software": None}, "pil_kwargs": {"compress_level": 3}}
# The marker, colour, size and opacity of each group of rows.
_MARKS = {
    "pool": (".", GREY, 5.5, 0.55),
    "labelled": ("o", ORANGE, 3.2, 0.8),
    "pending": ("o", BLUE, 3.2, 0.8),
    "failed": ("X", "#1c2330", 6, 0.8),
    "best": ("D", BLUE, 5.5, 1),
    "nearest": ("D", BLUE, 5.5, 1),
    CHANCES[0]: (".", GREY, 5.5, 0.55),
    CHANCES[1]: ("o", "#eab676", 3.2, 0.7),
    CHANCES[2]: ("o", ORANGE, 3.2, 0.7),
    CHANCES[3]: ("o", "#7a2410", 3.2, 0.7),
}


def new_axes(x: str, y: str, *, size: tuple[float, float] = (5.2, 3.3)) -> Axes:
    """The margins are fixed, so that the page can set names beside the axes."""
    left, bottom, top = 0.72 / size[0], 0.47 / size[1], 0.3 / size[1]
    axes = Figure(figsize=size, dpi=130).add_axes((left, bottom, 0.965 - left, 1 - bottom - top))
    axes.set_xlabel(x, color=INK, fontsize=9)
    axes.set_ylabel(y, color=INK, fontsize=9)
    # Left to place these itself, Matplotlib lays out every tick three times.
    axes.xaxis.set_label_coords(0.5, -0.27 / size[1] / (1 - bottom - top))
    axes.yaxis.set_label_coords(-0.55 / size[0] / (0.965 - left), 0.5)
    axes.set_title("", y=1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(length=0, labelcolor=INK, labelsize=8, bottom=False, left=False)
    axes.grid(color="#edf0f4")
    axes.set_axisbelow(True)
    axes.set_prop_cycle(color=LINES)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5 if size == SMALL else 6, steps=[1, 2, 5, 10]))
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
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,), numticks=6))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(_tick))


def date_ticks(axis: Axis) -> None:
    """Our dates are days since 1970, which is also how Matplotlib counts."""
    locator = AutoDateLocator(minticks=2, maxticks=5)  # type: ignore[no-untyped-call]
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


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
            columnspacing=1,
            handlelength=1.4,
            handletextpad=0.5,
            markerscale=1.3,
        )
    figure, image = axes.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    figure.savefig(image, format=kind, **(_PNG if kind == "png" else {}))
    return image.getvalue()


def _tick(value: float, _: object) -> str:
    return f"{value:,.7g}" if 1e-4 <= abs(value) < 1e6 else f"{value:.4g}"


@dataclass(frozen=True)
class EffectCurves:
    """Curves on one `scale`: the lowest, the mean and the highest value.

    They share their axes, which take as long to make as to draw.
    """

    scale: Floats

    @cached_property
    def _axes(self) -> Axes:
        return new_axes("", "", size=SMALL)

    def draw(self, places: Floats, heights: Floats, labelled: Floats, *, dates: bool) -> bytes:
        """`heights` is a curve, and the two ends of its interval."""
        axes = new_axes("", "", size=SMALL) if dates else self._axes
        for earlier in (*axes.lines, *axes.collections):
            earlier.remove()
        (value, low, high), (bottom, mean, top) = heights, self.scale
        axes.axhline(mean, color=GREY, linestyle=":", linewidth=1)
        axes.fill_between(places, low, high, color=BLUE, alpha=0.18, linewidth=0)
        axes.plot(places, value, "o-" if len(places) < 10 else "-", color=BLUE, markersize=4)
        below, beside = (top - bottom) / 12, np.ptp(places) / 25
        marks = np.unique(labelled)
        axes.plot(marks, np.full(len(marks), bottom - below), "|", color=ORANGE, alpha=0.4, ms=12)
        axes.axis((places[0] - beside, places[-1] + beside, bottom - below, top + below / 2))
        if dates:
            date_ticks(axes.xaxis)
        return render(axes)


def steps(x: Floats, y: Floats) -> bytes:
    axes = new_axes("", "")
    axes.plot(x, y, "o-", color=BLUE, markersize=4, drawstyle="steps-post")
    axes.set_xlim(left=0)
    return render(axes)


def histograms(pool: Floats, labelled: Floats) -> bytes:
    axes, edges = new_axes("", "share of rows"), np.histogram_bin_edges([*pool, *labelled], 24)
    _shares(axes, edges, pool, labelled, names=("pool, predicted", "labelled rows"))
    return render(axes)


def learning_curve(error: ErrorEstimate, goal: float | None) -> bytes:
    axes = new_axes("labels", "estimated RMSE", size=SMALL)
    counts, errors = (list(part) for part in zip(*error.curve, strict=True))
    axes.plot(counts, errors, "o-", color=BLUE, markersize=4, label="estimate")
    if error.low is not None and error.high is not None:
        ends = (error.low, error.high)
        axes.vlines(counts[-1], *ends, color=BLUE, alpha=0.25, linewidth=7, label="90% interval")
    if error.at_twice_the_labels is not None:
        ahead = ([counts[-1], 2 * counts[-1]], [errors[-1], error.at_twice_the_labels])
        axes.plot(*ahead, "o--", color=ORANGE, markevery=[1], mfc="white", label="forecast")
    if error.at_twice_the_labels_low is not None and error.at_twice_the_labels_high is not None:
        ends = (error.at_twice_the_labels_low, error.at_twice_the_labels_high)
        axes.vlines(2 * counts[-1], *ends, color=ORANGE, alpha=0.25, linewidth=7)
    if goal is not None:
        axes.axhline(goal, color=GREEN, linestyle=":", label="target")
    axes.set_xlim(left=0)
    axes.set_ylim(0, 1.08 * axes.get_ylim()[1])
    return render(axes)


def predicted_against_observed(
    observed: Floats, held_out: Floats, suspect: Bools, *, log: bool
) -> bytes:
    """Suspect labels stand at the edge, since they would leave no room for the others."""
    axes = new_axes("observed", "predicted, without that label", size=SMALL)
    shown = np.append(observed[~suspect], held_out)
    ends = [shown.min(), shown.max()]
    axes.plot(ends, ends, color=GREY, linewidth=1, label="exact")
    _dots(axes, observed[~suspect], held_out[~suspect], BLUE, "labels")
    if suspect.any():
        axes.plot(
            observed[suspect].clip(*ends), held_out[suspect], "X", color=ORANGE, label="suspect"
        )
    if log:
        axes.set(xscale="log", yscale="log")
        plain_log_ticks(axes.xaxis)
        plain_log_ticks(axes.yaxis)
    return render(axes)


def recovery_residual(model: Floats, network: Floats, rmse: float | None) -> bytes:
    axes = new_axes("the model's prediction", "network − model", size=SMALL)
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
    _shares(
        axes, edges, np.maximum(pool, low), np.maximum(chosen, low), names=("pool", "chosen rows")
    )
    axes.set_xscale("log")
    plain_log_ticks(axes.xaxis)
    return render(axes)


def scatter(groups: Mapping[str, Floats], *, scaled: Sequence[bool]) -> bytes:
    """Points are (rows, 2), by the names in _MARKS. An axis that is not `scaled` has no ticks."""
    axes = new_axes("", "")
    for name, points in groups.items():
        if len(points):
            marker, color, size, alpha = _MARKS[name]
            axes.plot(*points.T, marker, color=color, ms=size, mew=0, alpha=alpha, label=name)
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


def _shares(axes: Axes, edges: Floats, pool: Floats, few: Floats, *, names: Sequence[str]) -> None:
    shares = np.histogram(pool, edges)[0] / len(pool)
    axes.stairs(shares, edges, fill=True, color=GREY, alpha=0.7, label=names[0])
    if len(few):
        shares = np.histogram(few, edges)[0] / len(few)
        axes.stairs(shares, edges, color=ORANGE, linewidth=1.6, label=names[1])
        axes.plot(few, np.zeros(len(few)), "|", color=ORANGE, alpha=0.5, markersize=10)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{share:.0%}"))


def _dots(axes: Axes, x: Floats, y: Floats, color: str, label: str) -> None:
    axes.plot(x, y, "o", color=color, alpha=0.5, markersize=3.2, mew=0, label=label)
