"""How good a fit is over the pool, and whether that is good enough to stop."""

from collections.abc import Iterable

from labelwise.numerics.analysis.assessment import Assessment, assess, forecast
from labelwise.numerics.arrays import Floats
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.outcome import ErrorEstimate
from labelwise.tasks.model.families.protocol import Solution


def judge(
    pool: Pool, raw: Floats, labels: Floats, mass: Floats, solution: Solution, seed: int
) -> Assessment:
    return assess(
        pool.encoding(raw),
        labels,
        solution.held_out,
        mass=mass,
        reference=pool.reference(),
        predict=lambda _: solution.on_reference,
        seed=seed,
        residual_scale=solution.residual_scale,
    )


def meets(assessments: Iterable[Assessment], target_error: float | None) -> bool:
    """Judged by the upper end of each interval, so that luck does not stop a study."""
    return target_error is not None and all(
        each.rmse_high is not None and each.rmse_high <= target_error for each in assessments
    )


def error_estimate(assessment: Assessment, curve: list[tuple[int, float]]) -> ErrorEstimate:
    return ErrorEstimate(
        rmse=assessment.rmse,
        low=assessment.rmse_low,
        high=assessment.rmse_high,
        reason=assessment.reason,
        spread=assessment.spread,
        curve=curve,
        at_twice_the_labels=forecast(*zip(*curve, strict=True)) if curve else None,
    )
