"""What holds under every goal: full batches, resuming, and one pass in flat memory."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support import make_pool, run_study, save

import labelwise
from labelwise.storage.study.folder import Study
from labelwise.tasks.goals.search import Search

pytestmark = pytest.mark.slow

POOL = make_pool(500)
X, Y = POOL.drop(columns="y"), POOL["y"].to_numpy()
GOALS = [{}, {"maximize": "y"}, {"find": "y > 3"}]
FAMILIES = [
    {},
    {"family": "kernel"},
    {"family": "network"},
    {"family": "polynomial"},
    {"sampler": "bss"},
    {"sampler": "leverage"},
    {"sampler": "uniform"},
    {"family": "network", "sampler": "bss"},
]


class Enough(KeyboardInterrupt):
    pass


@pytest.mark.parametrize(
    "options",
    [*FAMILIES, *({**goal, **each} for goal in GOALS[1:] for each in FAMILIES[::3])],
    ids=str,
)
def test_batches_are_full(tmp_path, options):
    def oracle(rows):
        if len(Study(tmp_path / "study").rounds()) == 3:
            raise Enough  # the last fit is not the point
        return Y[rows]

    with pytest.raises(KeyboardInterrupt):
        labelwise.learn(X, oracle, budget=72, batch=24, study=tmp_path / "study", **options)
    rounds = [each.rows for each in Study(tmp_path / "study").rounds()]
    assert list(map(len, rounds)) == [24, 24, 24] and len(np.unique(rounds)) == 72


@pytest.mark.parametrize("goal", GOALS, ids=str)
def test_a_plate_is_full_whatever_its_rows_cost(tmp_path, goal):
    pool = save(X.assign(price=1.0 + np.arange(len(X)) % 5), tmp_path / "pool.csv")
    options = {"target": "y", "cost": "price", "budget": 900, "batch": 96, **goal}
    run_study(tmp_path / "study", pool=pool, **options)
    assert pd.read_csv(Study(tmp_path / "study").sheet_path)["row_id"].nunique() == 96


@pytest.mark.parametrize("goal", GOALS[1:], ids=str)
def test_an_interrupted_study_goes_on_as_if_it_had_not_been(tmp_path, goal):
    options, calls = {"budget": 24, "batch": 6, "family": "linear", **goal}, []

    def interrupted(rows):
        if len(calls) >= 12:
            raise Enough
        return oracle(rows)

    def oracle(rows):
        calls.extend(rows.tolist())
        return Y[rows]

    with pytest.raises(KeyboardInterrupt):
        labelwise.learn(X, interrupted, study=tmp_path / "study", **options)
    labelwise.learn(X, oracle, study=tmp_path / "study", **options)
    labelwise.learn(X, oracle, **options)
    assert calls[:24] == calls[24:]


@pytest.mark.parametrize("goal", GOALS[1:], ids=str)
@pytest.mark.parametrize("labels", [Y[:14], np.zeros(14)], ids=["varied", "constant"])
def test_a_tiny_pool_can_be_labelled_whole(goal, labels):
    model = labelwise.learn(X[:14], labels.__getitem__, budget=14, family="linear", **goal)
    share = model.share("y > 0")
    assert share.low == share.value == share.high == (labels > 0).mean()


def test_a_search_keeps_a_fixed_number_of_rows_however_long_the_pool():
    values = np.random.default_rng(0).standard_normal((40, 100, 1))
    leading = np.argsort(-values.ravel())
    search = Search(lambda raw: 1e9 * raw, count=5, excluded=leading[:2], seed=0)
    kept = search._in_span(SimpleNamespace(block_rows=100, blocks=lambda: enumerate(values)))
    assert set(kept["rows"]) == set(leading[2:8])
