"""What a fitted model is and how good, in plain words."""

from labelwise.storage.study.outcome import TargetOutcome


def figure(value: float) -> str:
    """Three digits, with no exponent at everyday sizes."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def describe_error(target: TargetOutcome) -> str:
    error = target.error
    if error.rmse is None or error.low is None or error.high is None:
        return f"{target.name}: the error cannot be estimated, as {error.reason}."
    text = (
        f"{target.name}: the typical error (RMSE) over the pool is about {figure(error.rmse)} "
        f"(90% interval {figure(error.low)} to {figure(error.high)}), against "
        f"{figure(error.spread)} for always guessing the mean."
    )
    if error.at_twice_the_labels is not None:
        text += f" Twice the labels would likely bring it to {figure(error.at_twice_the_labels)}."
    return text


def describe_model(target: TargetOutcome) -> str:
    return (
        f"The model is {target.description}. The recovered network ({target.width} "
        f"{target.activation} units) differs from it by {figure(target.recovery_residual)} RMS, "
        f"{target.relative_recovery_residual:.1%} of its spread."
    )
