"""`plan` against the run that follows it. Time and memory are in benchmarks/scale.py."""

from dataclasses import replace

import pytest
from support import make_pool, run_study, save, stages_of

from labelwise.tasks.plan import forecasts
from labelwise.tasks.plan.forecasts import Rehearsal, forecast_resources
from labelwise.tasks.plan.rehearsal import make_plan


@pytest.mark.parametrize(
    "method", [{"family": "linear", "rounds": 2, "budget": 40}, {"degree": 1, "epsilon": 0.5}]
)
@pytest.mark.slow
def test_labels_rounds_and_disk_are_those_of_the_run(tmp_path, method):
    pool = str(save(make_pool(40_000), tmp_path / "pool.parquet"))
    options = {"pool": pool, "labels": pool, "target": "y", **method}
    plan, status = make_plan(options), run_study(tmp_path / "study", **options)
    assert (plan.pool_rows, plan.rounds) == (status.pool_rows, status.rounds)
    assert plan.labels == pytest.approx(status.labels.have, rel=0.15 * ("epsilon" in method))
    assert plan.condition_number == pytest.approx(status.model.basis["condition_number"])
    used = sum(path.stat().st_size for path in (tmp_path / "study").rglob("*") if path.is_file())
    assert 0.7 < plan.resources.disk_bytes / used < 1.6


def test_time_and_disk_grow_with_the_pool_and_memory_does_not(tmp_path, monkeypatch):
    monkeypatch.setattr(forecasts, "_slowness", lambda: 1.0)
    save(make_pool(), tmp_path / "pool.csv")
    with stages_of(tmp_path / "study", pool="pool.csv", budget=40, family="linear") as stages:
        pool, scoring = stages.pool, stages.scoring()

    def forecast(rows):
        grown = replace(pool, record=pool.record.model_copy(update={"rows": rows}))
        timed = Rehearsal("table", 10**9, rows / 1e5, rows * 1e-6, 0.01, 0.05, 1.0, 10**6)
        return forecast_resources(stages.job.settings, grown, scoring, timed, 40, 1)

    small, large = forecast(10**8), forecast(10**9)
    assert small.seconds > 160, "100 s of reading, and 1,000 times the rehearsal's 0.06 s"
    assert 8 < large.seconds / small.seconds < 10
    assert large.disk_bytes / small.disk_bytes == pytest.approx(10, rel=0.02)
    assert large.memory_bytes == small.memory_bytes < 1e9


@pytest.mark.parametrize("goal", [{"maximize": "y"}, {"find": "y > 1"}])
def test_a_goal_adds_the_time_of_its_searches(tmp_path, monkeypatch, goal):
    monkeypatch.setattr(forecasts, "_slowness", lambda: 1.0)
    monkeypatch.setattr(forecasts.Compute, "slots", 2)
    save(make_pool(), tmp_path / "pool.csv")

    def seconds(name, **options):
        with stages_of(tmp_path / name, pool="pool.csv", budget=96, **options) as stages:
            pool, scoring = stages.pool, stages.scoring()
        grown = replace(pool, record=pool.record.model_copy(update={"rows": 200_000_000}))
        timed = Rehearsal("table", 10**9, 500, 16, 0.01, 0.05, 1.0, 10**6)
        return forecast_resources(stages.job.settings, grown, scoring, timed, 96, 4).seconds

    # The five searches of such a study took 676 s in benchmarks/scale.py.
    assert seconds("goal", **goal) - seconds("plain") == pytest.approx(676, rel=0.2)
