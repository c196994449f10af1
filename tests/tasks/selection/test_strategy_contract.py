"""What every strategy must do."""

import numpy as np
import pytest
from support import stages_of

from labelwise.tasks.pipeline.direct import buy_labels
from labelwise.tasks.runtime.job import InMemory
from labelwise.tasks.selection.strategies import STRATEGIES

X = np.random.default_rng(0).uniform(-1, 1, (300, 2))
Y = np.sin(2 * X[:, 0]) + X[:, 1]
# Settings that lead to each strategy, and whether it may promise a bound.
CASES = {
    "FixedBasis": ({"family": "linear", "sampler": "bss"}, True),
    "CertifiedNetwork": ({"family": "network", "sampler": "bss", "width": 2}, True),
    "Strategy": ({"family": "kernel", "sampler": "uniform"}, False),
    "KindGuided": ({"classes": [False, True]}, False),
    "ModelGuided": ({"family": "kernel"}, False),
}


def test_every_strategy_is_under_contract():
    assert {kind.__name__ for kind in STRATEGIES} == CASES.keys()


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_the_budget_is_spent_on_distinct_rows_that_stand_for_the_pool(tmp_path, name):
    options, may_promise = CASES[name]
    given = InMemory(X, lambda rows: Y[rows] > 0 if "classes" in options else Y[rows])
    with stages_of(tmp_path / "study", given=given, budget=30, rounds=2, **options) as stages:
        stages.fit_model(buy_labels(stages), final=False)
        strategy, progress = stages.strategy, stages.progress
        certificate, statement = strategy.certify_fit(progress, stages.fit)
        assert type(strategy).__name__ == name and strategy.plan(progress) is None
    rows = [row for each in progress.rounds for row in each.rows]
    assert len(progress.rounds) == 2 and len(rows) == len(set(rows)) == 30
    for each in progress.rounds:
        assert set(each.rows) <= each.weights.keys()
        assert sum(each.weights.values()) == pytest.approx(len(X), rel=0.5)
    assert (certificate.bound is not None) == may_promise
    assert ("No error bound" not in statement) == may_promise
