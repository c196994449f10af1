import json

import numpy as np
import pandas as pd
import pytest
from support import Recorder, make_pool, save

import labelwise
from labelwise.storage.study.options import updated
from labelwise.tasks.backtest.data import read_labelled
from labelwise.tasks.backtest.summary import backtest_json, describe_backtest, draw_backtest
from labelwise.tasks.backtest.trials import backtest

pytestmark = pytest.mark.slow
QUICK = {"budget": 24, "batch": 12, "family": "linear"}


def backtested(tmp_path, frame, seeds=1, **options):
    settings = updated(None, {"pool": str(save(frame, tmp_path / "rows.parquet"))} | options)
    split = read_labelled(settings, Recorder()).split(0, 0)
    return backtest(settings, seeds=seeds, monitor=Recorder()), split


def test_the_best_rows_that_meet_a_requirement_are_counted(tmp_path):
    frame = make_pool(900).assign(mass=lambda rows: rows["a"] + 5)
    goal = {"minimize": "y", "require": "mass >= 4", "target": ["y", "mass"]}
    result, split = backtested(tmp_path, frame, seeds=2, **goal, **QUICK)
    truth = pd.DataFrame(split.pool_labels)
    rows = labelwise.learn(split.pool, truth.iloc.__getitem__, **goal, **QUICK, width=1).rows
    allowed = truth.query("mass >= 4")["y"]
    best = allowed.nsmallest(8).index
    found = json.loads(backtest_json(result))["samplers"]["auto"]
    assert found["best_found_by_seed"][-1][0] == best.isin(rows).mean() > 0
    assert found["difference"][-1] > 0
    assert allowed.min() <= found["besides"]["the best y found"][-1] < allowed.quantile(0.02)
    assert "the 8 rows with the lowest y where mass >= 4" in describe_backtest(result)
    assert draw_backtest(result, "png").startswith(b"\x89PNG")


def test_several_objectives_are_judged_by_their_front(tmp_path):
    steps = np.arange(60.0)
    frame = pd.DataFrame({"x": np.sin(steps) + steps, "u": steps, "v": np.abs(steps - 49)})
    result, _ = backtested(tmp_path, frame, maximize="u", minimize="v", **QUICK)
    assert "the 11 rows on the Pareto front" in result.title
    assert result.samplers["auto"].scores[-1] > result.random.scores[-1]


def test_misplaced_rows_are_those_that_the_models_probability_gets_wrong(tmp_path):
    a, b, c = np.random.default_rng(0).normal(size=(3, 500))
    frame = pd.DataFrame({"a": a, "vector": list(np.c_[b, c]), "y": a + np.sin(2 * b) * c})
    result, split = backtested(tmp_path, frame, find="y > 1", **QUICK)
    assert split.pool.column_names == ["a", "vector"]
    y = split.pool_labels["y"]
    model = labelwise.learn(split.pool, y.take, find="y > 1", **QUICK, width=1)
    wrong = np.delete((model.probability(split.pool, "y > 1") > 0.5) != (y > 1), model.rows)
    assert result.samplers["auto"].scores[-1] == wrong.sum() / (y > 1).sum() > 0
