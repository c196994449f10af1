"""The report's plots, each with its caption, or with the reason why it is left out."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from labelwise.numerics.arrays import Floats, stream
from labelwise.numerics.errors import LabelwiseError
from labelwise.numerics.features.encoding import Operation
from labelwise.numerics.models.network import soft_clip
from labelwise.numerics.sampling.certificate import Certificate
from labelwise.storage.study.outcome import TargetOutcome
from labelwise.tasks.model.families import family_of
from labelwise.tasks.progress.statements import figure
from labelwise.tasks.progress.status import Status
from labelwise.tasks.report import plots
from labelwise.tasks.report.evidence import Evidence

MOST_TARGETS = 6
_MOST_BARS = 10


@dataclass(frozen=True)
class Panel:
    """With neither image nor bars, the caption says why. A `fault` may be gone on the next try."""

    caption: str
    image: bytes | None = None
    # Names for the horizontal and the vertical axis, which the page sets as text.
    axes: tuple[str, str] | None = None
    # Each bar's name, value and length from 0 to 1.
    bars: list[tuple[str, float, float]] = field(default_factory=list)
    fault: bool = False


Section = tuple[str, dict[str, Panel]]


def draw_sections(evidence: Evidence, status: Status, cert: Certificate | None) -> list[Section]:
    targets = status.model.targets[:MOST_TARGETS] if status.model else []
    fits: list[Section] = []
    insides: list[Section] = []
    for index, target in enumerate(targets):
        fit = _attempt(
            {
                "Learning curve": partial(_learning_curve, target, status.target_error),
                "Predicted against observed": partial(_held_out, evidence, index),
            }
        )
        inside = _attempt(
            {
                "Which inputs matter": partial(_importance, evidence, index),
                "Recovery residual": partial(_recovery, evidence, index, target),
            }
        )
        fits.append((f"How well {target.name} is predicted", fit))
        insides.append((f"Inside the model of {target.name}", inside))
    if not evidence.progress.asked:
        return [*fits, *insides]
    choice = _attempt(
        {
            "Leverage": partial(_leverage, evidence),
            "Chosen rows over the pool": partial(_coverage, evidence),
            "Spectrum": partial(_spectrum, evidence, cert),
        }
    )
    return [*fits, ("Which rows were chosen", choice), *insides]


def _attempt(makers: dict[str, Callable[[], Panel]]) -> dict[str, Panel]:
    panels = {}
    for title, make in makers.items():
        try:
            panels[title] = make()
        except (LabelwiseError, OSError) as error:
            panels[title] = Panel(str(error), fault=True)
    return panels


def _learning_curve(target: TargetOutcome, goal: float | None) -> Panel:
    if not target.error.curve:
        return Panel(f"The error cannot be estimated, as {target.error.reason}.")
    caption = "The estimated error over the pool, by the number of labels."
    if target.error.at_twice_the_labels is not None:
        caption += " The forecast extends the trend to twice as many."
    return Panel(caption, plots.learning_curve(target.error, goal))


def _held_out(evidence: Evidence, index: int) -> Panel:
    fit = evidence.model.fits[index]
    known = np.isfinite(fit.held_out)
    if not known.any():
        return Panel("There are too few labels to predict each from the others.")
    return Panel(
        "Each label, predicted from the others. Chosen rows tend to be harder than the pool's.",
        plots.predicted_against_observed(fit.observed[known], fit.held_out[known]),
    )


def _importance(evidence: Evidence, index: int) -> Panel:
    changes, columns = evidence.importance(index), evidence.model.schema.columns
    if not changes.max() > 0:
        return Panel("The model gives every row the same prediction.")
    order = np.argsort(-changes, kind="stable")[:_MOST_BARS].tolist()
    rest = f" These are the top {len(order)} of {len(columns):,}." * (len(columns) > len(order))
    return Panel(
        "How far predictions move (RMS) when one column is shuffled among pool rows. Columns "
        f"that go together can stand in for each other.{rest}",
        bars=[(columns[j].name, changes[j], changes[j] / changes.max()) for j in order],
    )


def _recovery(evidence: Evidence, index: int, target: TargetOutcome) -> Panel:
    model, raw = evidence.model.only(index), evidence.sample(1500)
    network = replace(model, by_network=True)
    return Panel(
        f"The recovered network differs from the model by {figure(target.recovery_residual)} RMS. "
        "`labelwise export` writes the network; `labelwise predict` uses the model.",
        plots.recovery_residual(
            model.values(raw)[:, 0], network.values(raw)[:, 0], target.error.rmse
        ),
    )


def _leverage(evidence: Evidence) -> Panel:
    pool, chosen = evidence.leverage()
    caption = "A row's leverage says how unusual it is for the family, before any label is seen."
    if len(pool) < evidence.pool.rows:
        caption += f" The pool is shown by {len(pool):,} of its rows."
    return Panel(caption + _shown(evidence, len(chosen)), plots.leverage_distribution(pool, chosen))


def _coverage(evidence: Evidence) -> Panel:
    pool, chosen, progress = evidence.pool, evidence.chosen, evidence.progress
    sample = pool.sample[:4000]
    raw, columns = np.concatenate([sample, chosen.raw]), _telling_columns(evidence)
    names = [pool.schema.columns[column].name for column in columns]
    if len(columns) == 2:
        points, scaled = raw[:, columns], (True, True)
    elif columns and pool.encoding.width == 1:
        points = np.column_stack([raw[:, columns], stream(0, "report").random(len(raw))])
        names, scaled = [*names, "spread at random"], (True, False)
    else:
        points, scaled = _principal_axes(soft_clip(pool.encoding(raw), 5)), (False, False)
        names = ["the inputs' first principal axis", "their second"]
    groups = {"labelled": progress.bought, "pending": progress.pending, "failed": progress.failed}
    own = points[len(sample) :]
    marked = {name: own[np.isin(chosen.rows, list(rows))] for name, rows in groups.items()}
    return Panel(
        f"The chosen rows, over {len(sample):,} of the pool's.{_shown(evidence, len(own))}",
        plots.chosen_over_pool(points[: len(sample)], marked, scaled=scaled),
        axes=(names[0], names[1]),
    )


def _telling_columns(evidence: Evidence) -> list[int]:
    """Up to two numeric columns that matter much, if a model can say, and are not alike."""
    pool = evidence.pool
    order = np.arange(len(pool.schema.columns))
    with suppress(LabelwiseError):
        order = np.argsort(-evidence.importance(0), kind="stable")
    values = np.flatnonzero(pool.encoding.operation == Operation.VALUE)
    inputs = dict(
        zip(pool.encoding.source[values].tolist(), pool.reference(1000).T[values], strict=True)
    )
    numeric = [j for j in order.tolist() if j in inputs and pool.schema.columns[j].kind == "number"]
    # The inputs are standardised, so the mean of a product is a correlation.
    others = sorted(numeric[1:], key=lambda j: abs(np.mean(inputs[j] * inputs[numeric[0]])) > 0.75)
    return [*numeric[:1], *others[:1]]


def _principal_axes(inputs: Floats) -> Floats:
    """(rows, 2), shaken a little so that rows with the same categories can be told apart."""
    centred = np.pad(inputs - inputs.mean(axis=0), ((0, 0), (0, 1)))
    _, axes = np.linalg.eigh(centred.T @ centred)
    shake = stream(0, "report").normal(0, 0.03, (len(inputs), 2))
    return np.asarray(centred @ axes[:, :-3:-1] + shake)


def _spectrum(evidence: Evidence, certificate: Certificate | None) -> Panel:
    if certificate is None:
        return Panel("No selection of this study has a certificate.")
    low, high = certificate.spectrum
    caption = (
        f"How much of each direction the {certificate.labels:,} weighted rows carry, from "
        f"{low:.3g} to {high:.3g}; the pool itself gives 1."
    )
    if not family_of(evidence.settings).is_fixed and len(evidence.progress.rounds) > 1:
        caption += " Only the first round is shown."
    if certificate.barriers is None:
        caption += f" The {certificate.sampler} sampler has no barriers."
    if certificate.bound is None:
        caption += " This selection is outside the paper's guarantee."
    eigenvalues = None
    # The certificate itself has both ends, so the plot can do without the rest.
    with suppress(LabelwiseError, OSError):
        eigenvalues = evidence.eigenvalues(certificate)
    return Panel(caption, plots.spectrum((low, high), eigenvalues, certificate.barriers))


def _shown(evidence: Evidence, count: int) -> str:
    total = len(evidence.progress.asked)
    return f" To keep the report quick, {count:,} of {total:,} chosen rows are shown." * (
        count < total
    )
