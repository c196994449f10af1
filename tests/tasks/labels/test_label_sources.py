"""Labels from programs, tables and what the user already has."""

import shlex
import sys
import tempfile

import numpy as np
import pandas as pd
import pytest
import zarr
from support import Recorder, make_pool, run_study, save, truth

import labelwise
from labelwise import InputError, LabelwiseError
from labelwise.storage.study.folder import Study
from labelwise.tasks.model.families import learned
from labelwise.tasks.selection.strategies import model_guided

pytestmark = pytest.mark.slow

FRESH = make_pool(300, seed=9)
QUADRATIC = {"target": "y", "degree": 2}


@pytest.fixture
def study(tmp_path):
    save(make_pool().drop(columns="y"), tmp_path / "pool.csv")
    return tmp_path / "study"


def oracle(study, body):
    (study.parent / "sim.py").write_text(f"def label(a, b, kind, row_id):\n    {body}\n")
    return "sim.py:label"


def error_of(model):
    return np.sqrt(np.mean((model.predict(FRESH) - truth(FRESH)) ** 2))


def test_a_command_gets_plain_numbers_and_cells_as_written(tmp_path):
    frame = pd.DataFrame({"id": [f"{n:05d}" for n in range(50)], "x": np.arange(50) + 0.5})
    frame.assign(note="a b; $(c)").to_csv(tmp_path / "pool.csv", sep=";", decimal=",", index=False)
    check = "import sys; _, i, x, n = sys.argv; assert (len(i), n) == (5, 'a b; $(c)'); print(x)"
    command = f"{shlex.join([sys.executable, '-S', '-c', check])} {{row_id}} {{x}} {{note}}"
    options = {"pool": "pool.csv", "id": "id", "target": "y", "family": "linear"}
    run_study(tmp_path / "study", budget=6, command=command, parallel=2, **options)
    entries = Study(tmp_path / "study").ledger.read().entries
    assert [entry.values["y"] - 0.5 for entry in entries] == [
        int(entry.row_id) for entry in entries
    ]
    assert len(entries) == 6


def test_failed_rows_are_replaced_and_their_cluster_is_named(study):
    body = "assert b < 1.2, 'diverged'; return 1 + 2 * a - b * b + 0.5 * (kind == 'red')"
    monitor = Recorder()
    status = run_study(
        study, monitor, pool="pool.csv", budget=60, oracle=oracle(study, body), **QUADRATIC
    )
    failed = Study(study).ledger.read().failed
    assert (status.labels.have, status.labels.failed) == (60, len(failed))
    assert all("diverged" in entry.error for entry in failed.values())
    assert "cluster where b is between 1." in status.model.warnings[1]
    assert "got no label" in status.model.guarantee
    assert monitor.events[0][0] == "labels-failed"
    assert error_of(labelwise.load(study)) < 1e-8


def test_scattered_failures_are_not_called_a_cluster(study):
    body = "return a if int(row_id) % 5 else float('nan')"
    status = run_study(study, pool="pool.csv", budget=60, oracle=oracle(study, body), **QUADRATIC)
    assert status.labels.failed > 5
    assert len(status.model.warnings) == 1


@pytest.mark.parametrize("budget", [5, 30])
def test_a_broken_source_stops_the_run_and_its_rows_are_tried_again(study, budget):
    options = {"pool": "pool.csv", "target": "y", "budget": budget, "family": "linear"}
    with pytest.raises(LabelwiseError, match=r"(?s)in succession.*ZeroDivisionError"):
        run_study(study, oracle=oracle(study, "return 1 / 0"), **options)
    assert Study(study).last_run().state == "failed"
    status = run_study(study, oracle=oracle(study, "return a"))
    assert (status.state, status.labels.have, status.labels.pending) == ("done", budget, 0)


def test_a_label_table_is_joined_by_id_not_by_position(tmp_path):
    frame = make_pool().assign(key=[f"{n:05d}" for n in range(600)])
    save(frame.drop(columns="y"), tmp_path / "pool.csv")
    save(frame[["key", "y"]].assign(key=range(600)).sample(500, random_state=0), tmp_path / "y.csv")
    status = run_study(
        tmp_path / "s", pool="pool.csv", id="key", labels="y.csv", budget=50, **QUADRATIC
    )
    values = Study(tmp_path / "s").ledger.read().values
    assert status.labels.have == 50
    assert status.labels.failed > 0
    assert all(label["y"] == frame["y"][row] for row, label in values.items())


def test_a_label_table_of_another_length_needs_ids(study):
    save(make_pool()[["y"]][:-1], study.parent / "y.csv")
    with pytest.raises(InputError, match="599 rows and the pool has 600"):
        run_study(study, pool="pool.csv", labels="y.csv", budget=50, **QUADRATIC)
    assert not Study(study).ledger.read().entries


def test_several_targets_with_some_missing():
    frame = make_pool().drop(columns="y")
    table = np.column_stack([truth(frame), np.where(frame.index % 3, frame["a"], np.nan)])
    model = labelwise.learn(frame, lambda rows: table[rows], budget=60, degree=2)
    assert model.targets == ["y1", "y2"]
    np.testing.assert_allclose(model.predict(FRESH), np.c_[truth(FRESH), FRESH["a"]], atol=1e-8)
    assert model["y2"].network.predict(FRESH).shape == (300,)
    with pytest.raises(InputError, match="Pick one"):
        _ = model.network


@pytest.mark.parametrize("how", ["own column", "by id", "by inputs", "outside"])
def test_known_labels_are_used_and_not_bought_again(study, how):
    frame, options = make_pool(60, noise=0), {"known": "known.csv"}
    save(frame.drop(columns="y"), study.parent / "pool.csv")
    if how == "own column":
        save(frame.assign(y=frame["y"].where(frame.index < 50)), study.parent / "pool.csv")
        options = {}
    known = {
        "by id": frame[["y"]].assign(row_id=frame.index)[:50],
        "outside": make_pool(50, seed=5, noise=0),
    }.get(how, frame[:50][::-1])
    save(known, study.parent / "known.csv")
    body = "return 1 + 2 * a - b * b + 0.5 * (kind == 'red')"
    # Five labels alone could not fit the twelve functions of the basis.
    status = run_study(
        study, pool="pool.csv", budget=5, oracle=oracle(study, body), **QUADRATIC | options
    )
    assert (status.labels.have, status.labels.known) == (5, 50)
    assert (min(Study(study).rounds()[0].rows) >= 50) == (how != "outside")
    assert error_of(labelwise.load(study)) < 1e-4
    assert "did not choose" in status.model.guarantee
    assert run_study(study, budget=6).labels.known == 50


@pytest.mark.parametrize(
    "options", [{"degree": 2}, {"degree": 2, "sampler": "bss"}, {"family": "kernel"}]
)
def test_a_budget_in_cost_is_nearly_spent_and_never_exceeded(options):
    frame, asked = make_pool(), []
    y = frame.pop("y").where(frame.index % 9 > 0).to_numpy()
    frame["hours"] = np.random.default_rng(0).lognormal(size=600).round(2) + 0.1

    def lab(rows):
        asked.extend(rows)
        return y[rows]

    with pytest.warns(UserWarning, match="got no label"):
        model = labelwise.learn(frame, lab, budget=100.5, cost="hours", **options)
    assert len(set(asked)) == len(asked)
    assert 95 < frame["hours"][asked].sum() <= 100.5
    assert error_of(model) < 0.3


def test_a_target_error_stops_early():
    frame = make_pool(2000)
    y = frame.pop("y").to_numpy()
    reachable = labelwise.learn(frame, lambda rows: y[rows], budget=300, degree=2, target_error=0.1)
    unreachable = labelwise.learn(
        frame, lambda rows: y[rows], budget=300, degree=2, target_error=0.01
    )
    assert len(reachable.rows) < 150
    assert reachable.error.high <= 0.1
    assert len(unreachable.rows) == 300


def test_rounds_do_not_dwell_on_a_region_that_always_fails():
    frame, asked = make_pool(3000), []
    y = frame.pop("y").where(frame["b"] < 1.2).to_numpy()
    with pytest.warns(UserWarning, match="no label|cluster"):
        model = labelwise.learn(
            frame, lambda rows: asked.extend(rows) or y[rows], budget=60, family="kernel"
        )
    assert len(model.rows) == 60
    assert len(asked) < 100


def test_learn_keeps_its_labels_when_the_oracle_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    frame, batches = make_pool(), []
    y = frame.pop("y").to_numpy()

    def flaky(rows):
        batches.append(rows)
        if len(batches) == 2:
            raise ConnectionError
        return y[rows]

    options = {"budget": 80, "degree": 2, "rounds": 2}
    with pytest.raises(ConnectionError, match="labels so far are kept"):
        labelwise.learn(frame, flaky, **options)
    (options["study"],) = tmp_path.iterdir()
    assert len(labelwise.learn(frame, flaky, **options).rows) == 80
    assert len(batches) == 3
    assert batches[1].tolist() == batches[2].tolist()
    with pytest.raises(InputError, match="pool has changed"):
        labelwise.learn(frame[::-1], flaky, **options)


def test_the_model_scores_only_part_of_a_large_pool(tmp_path, monkeypatch):
    monkeypatch.setattr(learned, "MODEL_SCORED_ROWS", 4000)
    monkeypatch.setattr(model_guided, "MODEL_SCORED_ROWS", 4000)
    frame = make_pool(40_000).drop(columns="y")
    frame.loc[31_000, "kind"] = "rare"
    model = labelwise.learn(
        frame, lambda rows: truth(frame)[rows], budget=80, rounds=2, study=tmp_path
    )
    scores = zarr.open_array(tmp_path / "scores" / "model-leverage.zarr", mode="r")[:]
    assert np.count_nonzero(scores) == pytest.approx(4000, abs=2)
    assert 31_000 in model.rows
    assert error_of(model) < 0.05


def test_a_label_table_with_empty_cells_is_named_as_the_cause(study):
    save(pd.DataFrame({"row_id": range(600), "y": np.nan}), study.parent / "y.csv")
    with pytest.raises(LabelwiseError, match="the table of labels has an empty cell or no line"):
        run_study(study, pool="pool.csv", labels="y.csv", budget=30, **QUADRATIC)
