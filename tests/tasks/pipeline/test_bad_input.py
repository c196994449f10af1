"""Bad input is refused with its cause and remedy, before any label is bought."""

import numpy as np
import pandas as pd
import pytest
from support import make_pool, run_study, save

import labelwise
from labelwise import InputError

X = np.random.default_rng(0).normal(size=(100, 3))


def never(rows):
    raise AssertionError("a label was bought")


@pytest.mark.parametrize(
    ("pool", "options", "message"),
    [
        (np.empty((0, 3)), {}, "is empty"),
        (pd.DataFrame({"a": []}), {}, "no rows|empty|no data"),
        (np.where(X > 2, np.inf, X), {}, r"Row \d+ .* infinite. Correct"),
        (np.ones((50, 2)), {}, "same inputs"),
        (np.zeros((4, 3, 2)), {}, "Reshape"),
        (X, {"budget": 101}, "above the pool's 100 rows"),
        (X, {"budget": 19, "degree": 3}, "below the basis size of 20. Give --budget 20"),
        (X, {"budget": 0}, "--budget is 0, but should be greater than 0"),
        (X, {"budget": 7.5}, "whole number"),
        (X, {"budget": None}, "no budget"),
        (X, {"epsilon": 0.1}, "exclude each other"),
        (X, {"budget": None, "epsilon": 0.1, "family": "kernel"}, "guarantee for a linear"),
        (X, {"budget": None, "epsilon": 0.1, "sampler": "uniform"}, "Use --sampler bss"),
        (X, {"sampler": "best"}, "'bss'"),
        (X, {"round": 2}, "Did you mean 'rounds'"),
        (X, {"basis": lambda rows: rows[:, 0]}, "gave shape"),
        (X, {"basis": lambda rows: np.where(rows > 2, np.nan, rows)}, "NaN or infinity"),
        (X, {"store": "s3://key:secret@bucket/path"}, "^(?!.*secret).*credentials"),
        (np.random.default_rng(0).random((99, 50)), {"degree": 4}, "316,251 functions, too large"),
        (make_pool(), {"ignore": "kinds"}, "Did you mean 'kind'"),
        (make_pool(), {"id": "kind"}, "more than one row"),
        (make_pool(), {"cost": "a"}, "positive cost"),
    ],
)
@pytest.mark.slow
def test_from_python(pool, options, message):
    with pytest.raises(InputError, match=message):
        labelwise.learn(pool, never, **{"budget": 20} | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "yy", "labels": "pool.csv"}, "Did you mean 'y'"),
        ({"pool": "pol.csv"}, "Did you mean 'pool.csv'"),
        ({"command": "echo {knd}"}, "Did you mean 'kind'"),
        ({"oracle": "nowhere:f"}, "no module"),
        ({"known": "nothing.csv"}, "does not exist"),
        ({"separator": "ab"}, "--separator cannot be 'ab'"),
        ({"features": ["a", "y"]}, "both target and feature"),
        ({"pool": None, "inputs": "inputs.toml"}, "Did you mean 'normal'"),
    ],
)
def test_a_refused_start_leaves_no_study(tmp_path, options, message):
    save(make_pool(), tmp_path / "pool.csv")
    (tmp_path / "inputs.toml").write_text('a = {distribution = "normel"}')
    with pytest.raises(InputError, match=message):
        run_study(tmp_path / "study", **{"pool": "pool.csv", "target": "y", "budget": 20} | options)
    assert not (tmp_path / "study").exists()


@pytest.mark.slow
def test_a_refused_change_leaves_the_study_as_it_was(tmp_path):
    save(make_pool(), tmp_path / "pool.csv")
    run_study(tmp_path / "study", pool="pool.csv", target="y", budget=20, family="linear")
    for options in ({"budget": 10**6}, {"pool": "other.csv"}, {"target": "a"}):
        with pytest.raises(InputError):
            run_study(tmp_path / "study", **options)
        assert run_study(tmp_path / "study").labels.pending == 20


def test_a_folder_with_the_users_own_files_is_not_overwritten(tmp_path):
    mine = save(make_pool(), tmp_path / "work" / "pool" / "rows.csv")
    with pytest.raises(InputError, match="would overwrite"):
        run_study(tmp_path / "work", pool=mine, target="y", budget=20)
    assert mine.exists()
