"""What every label source must do."""

import os
import pkgutil

import numpy as np
import pandas as pd
import pytest
from support import make_pool, save, stages_of

from labelwise.tasks.labels import sources
from labelwise.tasks.labels.sources import label_source
from labelwise.tasks.runtime.job import InMemory

FRAME = make_pool(60).assign(y=lambda frame: frame["a"].where(frame["a"] > -1))
ROWS = [41, 3, int(FRAME["a"].idxmin()), 17]
SOURCES = {
    "function": {"given": InMemory(oracle=lambda rows: FRAME["y"].to_numpy()[rows])},
    "row_function": {"given": InMemory(oracle=lambda a, b: a if a > -1 else None)},
    "lookup": {"labels": "labels.csv"},
    "simulator": {"command": "awk 'BEGIN {{ if ({a} > -1) printf \"%.5f\", {a} }}'", "retries": 0},
    "sheet": {},
}
SOURCES["queue"] = {
    **SOURCES["simulator"],
    "submit": "slurm",
    "given": InMemory(waits_for_queue=True),
}


def test_every_source_is_under_contract():
    files = {module.name for module in pkgutil.iter_modules(sources.__path__)}
    assert files - {"protocol"} == SOURCES.keys()


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.slow
def test_each_row_is_answered_once_with_its_own_label_or_a_cause(tmp_path, name):
    if name == "queue" and not os.environ.get("LABELWISE_TEST_SLURM"):
        pytest.skip("needs the Slurm that .ci/slurm starts")
    save(FRAME.drop(columns="y"), tmp_path / "pool.csv")
    save(FRAME[["a", "y"]], tmp_path / "labels.csv")
    with stages_of(tmp_path / "study", pool="pool.csv", budget=9, **SOURCES[name]) as stages:
        source, ledger = label_source(stages.job), stages.job.study.ledger
        source.check(stages.pool.record)
        answers = [answer for batch in source.request(stages.pool, ROWS) for answer in batch]
    assert not ledger.read().entries, "only the collecting stage writes to the ledger"
    if name == "sheet":
        assert not answers
        assert pd.read_csv(tmp_path / "study/to-label.csv")["row_id"].tolist() == sorted(ROWS)
        return
    assert sorted(answer.row for answer in answers) == sorted(ROWS)
    for row, values, error in answers:
        expected = FRAME["y"][row]
        assert values == ({} if np.isnan(expected) else {"y": expected})
        assert values or error
