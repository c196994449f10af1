"""What a run would read, need and cost, from one pass over the source and a timed rehearsal."""

import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from labelwise.numerics.arrays import Floats, stream
from labelwise.numerics.errors import InputError
from labelwise.numerics.sampling import bss, sequential
from labelwise.storage.pool.record import Feature, PoolRecord
from labelwise.storage.pool.stored import SAMPLE_CELLS, Pool, values_name, write_values
from labelwise.storage.study.folder import Study
from labelwise.storage.study.settings import Settings
from labelwise.tasks.pipeline.preflight import preflight
from labelwise.tasks.pipeline.stages import Stages
from labelwise.tasks.plan.forecasts import (
    Rehearsal,
    Resources,
    Stopwatch,
    forecast_resources,
    task_seconds,
)
from labelwise.tasks.pool.prepare import open_source
from labelwise.tasks.pool.sources import Source
from labelwise.tasks.pool.survey import survey
from labelwise.tasks.progress.statements import figure
from labelwise.tasks.runtime.compute import computing
from labelwise.tasks.runtime.job import Job
from labelwise.tasks.runtime.monitor import Monitor
from labelwise.tasks.runtime.session import running
from labelwise.tasks.scoring.leverage import Scoring
from labelwise.tasks.selection.budget import check_budget

_REHEARSAL_ROWS = 400_000
_MOST_LISTED = 200


class Plan(BaseModel):
    pool_rows: int
    # Fewer than pool_rows when the basis was measured on a sample; K is then a lower bound.
    rows_scored: int
    features: list[Feature]
    basis: str
    dimension: int
    condition_number: float
    alpha_condition_number: float
    rho: float
    c_left: float
    c_right: float | None
    labels: int
    rounds: int
    # Draws that each of the paper's samplers needs to guarantee ε, for a fixed family.
    epsilon: float
    draws_for_epsilon: dict[str, int]
    resources: Resources
    notices: list[str]


@dataclass(frozen=True)
class _Scan:
    record: PoolRecord
    rows: int
    missing: list[int]
    sample: Floats


def make_plan(options: Mapping[str, Any]) -> Plan:
    with tempfile.TemporaryDirectory("-labelwise") as folder, computing() as compute:
        study = Study(folder)
        with running(study, {**options, "store": ""}) as settings:
            stopwatch = Stopwatch()
            job = Job(study, settings, compute, stopwatch)
            preflight(job)
            return _rehearse(job, open_source(job, None), stopwatch)


def _rehearse(job: Job, source: Source, stopwatch: Stopwatch) -> Plan:
    started = time.perf_counter()
    scan = _scan(source, job.monitor)
    read = time.perf_counter()
    record = scan.record.model_copy(update={"origin": "memory", "zarr_columns": None})
    url = job.study.array_url(values_name(0))
    record.rows = write_values(url, scan.sample.shape[1], [scan.sample])
    written, stopwatch.seconds = time.perf_counter(), 0.0
    pool = survey(job.workspace, record)
    surveying = stopwatch.seconds
    # The design follows the whole pool's size, though only the sample is stored.
    pool.record.rows = scan.rows
    stages = Stages(job, pool)
    stages.read_pool()
    scoring, settings = stages.scoring(), job.settings
    scored = time.perf_counter()
    # Three passes read the sample and one writes, in far smaller tasks than a large pool has.
    passes = max(stopwatch.seconds - 4 * task_seconds(job.compute, pool), stopwatch.seconds / 4)
    fixed = stages.fitter.dimension
    check_budget(settings, stages.progress, pool, fixed)
    epsilon = settings.epsilon or 0.1
    draws = _draws_for(epsilon, scoring) if fixed else {}
    notices = list(pool.record.remarks)
    if forecast := stages.strategy.forecast(stages.progress):
        labels, rounds = forecast.labels, forecast.rounds
        notices.append(forecast.note)
    else:
        labels = _labels(settings, pool, draws, scan.rows)
        first = stages.strategy.plan(stages.progress)
        is_split = first is not None and (first.allowance or 0) < 0.999 * (settings.budget or 0)
        rounds = 1 + (len(first.milestones) + 1 if first and is_split else 0)
    is_scored = stages.needs_scores()
    rehearsal = Rehearsal(
        origin=scan.record.origin,
        source_bytes=sum(file.size for file in source.files(digests=False)),
        growth=scan.rows / pool.array.rows,
        read_seconds=read - started,
        write_seconds=written - read,
        pass_seconds=passes if is_scored else min(passes, surveying),
        fixed_seconds=scored - written - passes,
        values_bytes=sum(path.stat().st_size for path in Path(url).rglob("*") if path.is_file()),
        is_scored=is_scored,
    )
    return Plan.model_validate(
        {
            "pool_rows": scan.rows,
            "rows_scored": pool.array.rows,
            "features": [
                feature.model_copy(update={"missing": missing})
                for feature, missing in zip(pool.record.features, scan.missing, strict=False)
            ],
            "basis": scoring.basis.description,
            "labels": labels,
            "rounds": rounds,
            "epsilon": epsilon,
            "draws_for_epsilon": draws,
            "resources": forecast_resources(settings, pool, scoring, rehearsal, labels, rounds),
            "notices": notices,
        }
        | scoring.summary()
    )


def _scan(source: Source, monitor: Monitor) -> _Scan:
    """Count every row, and keep a uniform sample by halving it whenever it grows too large."""
    record, rng = source.describe(), stream(0, "plan")
    width = len(record.table_schema["columns"])
    limit = min(_REHEARSAL_ROWS, SAMPLE_CELLS // width)
    rows, missing, rate = 0, np.zeros(width, dtype=np.int64), 1.0
    kept: list[Floats] = []
    with monitor.bar("Reading the pool", None) as advance:
        for part in source.parts(record):
            rows += len(part)
            missing += np.isnan(part).sum(axis=0)
            if np.isinf(part).any():
                raise InputError("The pool holds an infinity. Correct it, or make it missing.")
            kept.append(part[rng.random(len(part)) < rate])
            while sum(map(len, kept)) > limit:
                kept, rate = [each[rng.random(len(each)) < 0.5] for each in kept], rate / 2
            advance(len(part))
    return _Scan(record, rows, missing.tolist(), np.concatenate(kept))


def _draws_for(epsilon: float, scoring: Scoring) -> dict[str, int]:
    dimension = scoring.whitener.rank
    return {
        "bss": bss.expected_draws(bss.gamma_for_epsilon(epsilon, dimension), dimension),
        "leverage": sequential.iid_sample_size(dimension, dimension, epsilon),
        "uniform": sequential.iid_sample_size(scoring.leverage.maximum, dimension, epsilon),
    }


def _labels(settings: Settings, pool: Pool, draws: dict[str, int], rows: int) -> int:
    if settings.budget is None:
        return min(rows, draws[settings.sampler])
    return min(rows, int(settings.budget / pool.costs(pool.sample).mean()))


def describe_plan(plan: Plan) -> str:
    listed = plan.features[:_MOST_LISTED]
    width, more = max(len(feature.name) for feature in listed), len(plan.features) - len(listed)
    sampled = f" (on a sample of {plan.rows_scored:,} rows)" * (plan.rows_scored < plan.pool_rows)
    right = "unbounded" if plan.c_right is None else f"{plan.c_right:.2f}"
    needs, rounds = plan.resources, "one round" if plan.rounds == 1 else f"{plan.rounds} rounds"
    lines = [
        f"The pool has {plan.pool_rows:,} rows and these inputs:",
        *(
            f"  {feature.name:<{width}}  {feature.kind}"
            + f", {feature.missing:,} missing" * bool(feature.missing)
            for feature in listed
        ),
        *[f"  and {more:,} more, which --json lists"] * bool(more),
        *plan.notices,
        f"A run would buy up to {plan.labels:,} labels, in {rounds}.",
    ]
    if plan.draws_for_epsilon:
        lines += [
            f"The rows are chosen for {plan.basis}: dimension {plan.dimension:,}, condition "
            f"number K = K_α = {figure(plan.condition_number)}{sampled}.",
            f"On rows that its whitening did not see, ρ = {plan.rho:.2g}, C_l = {plan.c_left:.2f} "
            f"and C_r = {right}.",
        ]
        counts = ", ".join(f"{count:,} by {name}" for name, count in plan.draws_for_epsilon.items())
        lines.append(f"Draws that would guarantee an excess error of {plan.epsilon:g}: {counts}.")
    lines.append(
        f"Labelling aside, expect about {_duration(needs.seconds)} on this machine, "
        f"{needs.memory_bytes / 1e6:,.0f} MB of memory and "
        f"{figure(needs.disk_bytes / 1e6)} MB of disk."
    )
    return "\n".join(lines)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"
