"""What a fitted model is and how good, in plain words."""

from collections.abc import Iterator, Sequence
from math import hypot

from labelwise.numerics.analysis.stopping import AS_BAD_AS_THE_MEAN, can_vouch
from labelwise.storage.study.kind_outcomes import KindOutcome
from labelwise.storage.study.outcome import ErrorEstimate, TargetOutcome

_DONE = {"log": "their logarithm is modelled", "positive": "predictions are kept positive"}


def figure(value: float) -> str:
    """Three digits, with no exponent at everyday sizes."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def describe_error(target: TargetOutcome) -> str:
    error = target.error
    if error.rmse is None or error.low is None or error.high is None:
        sentences = [f"{target.name}: the error cannot be estimated, as {error.reason}."]
    else:
        sentences = [
            f"{target.name}: the typical error (RMSE) over the pool is about {figure(error.rmse)} "
            f"(90% interval {figure(error.low)} to {figure(error.high)}), against "
            f"{figure(error.spread)} for always guessing the mean.",
            *_qualifications(error, error.rmse),
            _forecast(error),
        ]
    if error.inferred_scale:
        sentences.append(
            f"The labels are positive and span decades, so {_DONE[error.inferred_scale]}."
        )
    return " ".join(sentences)


def describe_target_error(targets: Sequence[TargetOutcome | KindOutcome], goal: float) -> str:
    """Whether every target's RMSE is known to be within `goal`."""
    verdict = "met" if targets else "not yet certain"
    for target in targets:
        if not isinstance(target, TargetOutcome):
            verdict = verdict if target.is_within(goal) else "not yet certain"
            continue
        error = target.error
        if not can_vouch(goal, labels=target.labels, spread=error.spread, alike=error.labels_alike):
            verdict = f"not yet certain, as the labels of {target.name} vary too little to prove it"
            break
        if error.high is None or max(error.high, error.with_suspects or 0) > goal:
            verdict = "not yet certain"
    return f"The target error of {figure(goal)} is {verdict}."


def describe_model(target: TargetOutcome) -> str:
    if not target.recovery_residual and "network" in target.description:
        return f"The model is {target.description}."
    return (
        f"The model is {target.description}. The recovered network ({target.width} "
        f"{target.activation} units) differs from it by {figure(target.recovery_residual)} RMS, "
        f"{target.relative_recovery_residual:.1%} of its spread.{_recovery_loss(target)}"
    )


def _recovery_loss(target: TargetOutcome) -> str:
    """A gap adds to the error in quadrature if the two are independent, and at worst in full."""
    gap, rmse = target.recovery_residual, target.error.rmse
    if not rmse or gap < 0.1 * rmse:
        return ""
    likely, worst = hypot(gap, rmse), gap + rmse
    return (
        f" The network's own RMSE is likely about {figure(likely)}, and could be {figure(worst)}, "
        f"against the model's {figure(rmse)}; `labelwise export --what model` loses nothing."
    )


def _qualifications(error: ErrorEstimate, rmse: float) -> Iterator[str]:
    if rmse >= AS_BAD_AS_THE_MEAN * error.spread:
        yield "The model is no better than guessing the mean."
    elif not error.beats_the_mean:
        yield "The model may be no better than guessing the mean."
    if error.relative is not None:
        yield f"The median relative error is {figure(100 * error.relative)}%."
    if error.with_suspects and error.with_suspects > (error.high or 0):
        yield f"If the suspect labels are right, the RMSE is nearer {figure(error.with_suspects)}."
    if error.labels_alike:
        yield "Nearly all labels are the same, so this rests on a few and could be far off."
    if error.left_out:
        yield (
            "The region where labelling tends to fail, about "
            f"{max(error.left_out, 0.01):.0%} of the pool, is left out of these figures, and its "
            "rows are flagged as extrapolated."
        )


def _forecast(error: ErrorEstimate) -> str:
    low, high = error.at_twice_the_labels_low, error.at_twice_the_labels_high
    if low is None or high is None:
        return "No forecast can be given for twice the labels."
    return f"With twice the labels, the RMSE would likely be {figure(low)} to {figure(high)}."
