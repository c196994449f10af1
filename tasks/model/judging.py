"""How good a fit is over the pool, and whether that is good enough to stop."""

from collections.abc import Iterable

from labelwise.numerics.analysis.assessment import Assessment, assess
from labelwise.numerics.analysis.stopping import FEWEST_TO_STOP, can_vouch, stopping_bound
from labelwise.numerics.arrays import Floats
from labelwise.numerics.features.target_scale import AS_GIVEN, TargetScale
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.outcome import ErrorEstimate
from labelwise.tasks.model.families.protocol import Solution


def judge(
    pool: Pool,
    raw: Floats,
    labels: Floats,
    mass: Floats,
    solution: Solution,
    *,
    failed: Floats,
    scale: TargetScale = AS_GIVEN,
) -> Assessment:
    """`failed` holds the raw rows that were asked for and got no label."""
    return assess(
        pool.encoding(raw),
        labels,
        solution.held_out,
        mass=mass,
        reference=pool.reference(),
        predictions=solution.on_reference,
        difficulty=solution.difficulty,
        scale=scale,
        failed=pool.encoding(failed),
    )


def meets(assessments: Iterable[Assessment], target_error: float | None) -> bool:
    """Judged by a bound above each interval, so that luck does not stop a study."""
    return target_error is not None and all(
        each.rmse is not None
        and each.rmse_high is not None
        and each.labels >= FEWEST_TO_STOP
        and can_vouch(target_error, labels=each.labels, spread=each.spread, alike=each.alike)
        and stopping_bound(each.rmse, each.rmse_high) <= target_error
        and (each.with_suspects or 0) <= target_error
        for each in assessments
    )


def error_estimate(assessment: Assessment, curve: list[tuple[int, float]]) -> ErrorEstimate:
    ahead, scale = assessment.forecast, assessment.scale
    return ErrorEstimate(
        rmse=assessment.rmse,
        low=assessment.rmse_low,
        high=assessment.rmse_high,
        reason=assessment.reason,
        spread=assessment.spread,
        curve=curve,
        at_twice_the_labels=ahead.value if ahead else None,
        at_twice_the_labels_low=ahead.low if ahead else None,
        at_twice_the_labels_high=ahead.high if ahead else None,
        relative=assessment.relative,
        with_suspects=assessment.with_suspects,
        left_out=assessment.left_out,
        labels_alike=assessment.alike,
        inferred_scale=("log" if scale.log else "positive") if scale.inferred else None,
    )
