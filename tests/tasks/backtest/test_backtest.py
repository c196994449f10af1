import json

import numpy as np
import pandas as pd
import pytest
from support import Recorder, make_pool, save
from typer.testing import CliRunner

import labelwise
from labelwise.cli import app
from labelwise.storage.study.settings import Settings
from labelwise.tasks.backtest import data as backtest_data
from labelwise.tasks.backtest.comparison import (
    Backtest,
    compare,
    curve_of,
    label_counts,
    labels_saved,
)
from labelwise.tasks.backtest.data import read_labelled
from labelwise.tasks.backtest.measures.rmse import HeldOutRmse
from labelwise.tasks.backtest.summary import describe_backtest
from labelwise.tasks.backtest.trials import backtest, run_backtest

COUNTS = [25, 50, 100, 200]
# Errors that fall as 1/√labels, on three test sets that differ in how hard they are.
RANDOM = np.outer(np.array(COUNTS) ** -0.5, [1.0, 2.0, 0.7])


def judged(factors):
    seeds = len(factors)
    random, own = (curve_of(HeldOutRmse, {"rmse": RANDOM[:, :seeds] * f}) for f in (1, factors))
    comparison = compare(HeldOutRmse, COUNTS, own, random)
    result = Backtest(
        measure=HeldOutRmse,
        title="Test RMSE of y",
        target="y",
        family="auto",
        degree=None,
        pool_rows=800,
        test_rows=200,
        seeds=list(range(seeds)),
        labels=COUNTS,
        random=random,
        samplers={"auto": comparison},
    )
    return comparison, describe_backtest(result)


@pytest.mark.parametrize(
    ("factors", "verdict", "words"),
    [
        ([0.79, 0.8, 0.81], "win", "Labels saved: about 36% (128 chosen labels"),
        ([0.1, 0.11, 0.12], "win", "Labels saved: more than 88% (25 chosen labels"),
        ([0.7, 0.9, 1.1], "tie", "Labels saved: none"),
        ([1.0, 1.0, 1.0], "tie", "ties with random labels"),
        ([1.2, 1.25, 1.3], "loss", "loses to random labels: 1.25 times"),
        ([0.8], "unjudged", "cannot be judged from one seed"),
    ],
)
def test_wins_ties_and_losses_are_told_apart(factors, verdict, words):
    comparison, text = judged(factors)
    assert comparison.verdict == [verdict] * 4
    assert words in text
    assert (comparison.saving.kind == "none") == (verdict in ("tie", "loss"))


def test_a_lucky_dip_is_no_saving():
    assert 100 < labels_saved(COUNTS, np.array([3, 0.9, 1.1, 0.8]), goal=1).labels < 200


def test_label_counts_end_at_the_budget_and_cover_the_basis():
    assert label_counts(256, 0) == [32, 64, 128, 256]
    assert label_counts(256, 50)[0] == 100
    assert label_counts(60, 50)[0] == 55
    assert label_counts(50, 50) == [50]
    assert label_counts(100, 0, batch=12) == [12, 24, 60, 100]


@pytest.mark.slow
def test_each_point_is_what_learn_gives(tmp_path):
    frame = make_pool(300).assign(day=pd.date_range("2024-01-01", periods=300, freq="7h"))
    frame.loc[::9, ["b", "kind", "day"]] = None
    file = str(save(frame, tmp_path / "rows.csv"))
    settings = Settings(pool=file, target="y", budget=16, family="kernel", rounds=2, seed=3)
    result = backtest(settings, seeds=1, monitor=Recorder())
    data = read_labelled(settings, Recorder())
    read = data.inputs.to_pandas().assign(**data.labels)[frame.columns]
    pd.testing.assert_frame_equal(read.astype(frame.dtypes), frame)
    split = data.split(3, result.test_rows)
    assert not set(split.pool_labels["y"]) & set(split.test_labels["y"])
    for sampler, curve in {"uniform": result.random, **result.samplers}.items():
        options = {"budget": 16, "family": "kernel", "rounds": 2, "seed": 3, "width": 1}
        model = labelwise.learn(split.pool, split.pool_labels["y"].take, sampler=sampler, **options)
        errors = model.predict(split.test) - split.test_labels["y"]
        assert curve.scores[-1] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-6)


@pytest.mark.slow
def test_the_command_on_a_pool_where_random_labels_miss_a_rare_kind(tmp_path, monkeypatch):
    frame = make_pool(3000)[["a", "kind", "y"]]
    frame["kind"] = np.where(np.arange(3000) % 150 == 0, "rare", "usual")
    frame["y"] = frame["a"] + 100 * (frame["kind"] == "rare") + frame["y"] / 100
    frame.loc[1:5, "y"] = np.nan
    options = ["--target", "y", "--budget", "16", "--family", "linear", "--seeds", "2", "--json"]
    monkeypatch.chdir(tmp_path)
    save(frame, tmp_path / "rows.csv")
    done = CliRunner().invoke(app, ["backtest", "rows.csv", *options], catch_exceptions=False)
    result = json.loads(done.stdout)
    assert list(result["samplers"]) == ["auto", "bss", "leverage"]
    assert all(each["ratio"][-1] < 0.5 for each in result["samplers"].values())
    assert np.shape(result["random"]["rmse_by_seed"]) == (len(result["random"]["rmse"]), 2)
    assert "5 of 3,000 rows have no y" in done.stderr
    assert (tmp_path / "backtest.png").read_bytes().startswith(b"\x89PNG")


def test_a_long_file_is_sampled_throughout(tmp_path, monkeypatch):
    monkeypatch.setattr(backtest_data, "MOST_ROWS", 1000)
    for part in range(3):
        rows = pd.DataFrame({"x": np.arange(2000) + 2000 * part + 0.5})
        save(rows.assign(y=-rows["x"]), tmp_path / f"{part}.parquet")
    monitor = Recorder()
    data = read_labelled(Settings(pool=str(tmp_path), target="y", budget=20), monitor)
    assert "A random 1,000 of the 6,000 labelled rows are used." in monitor.notices
    np.testing.assert_array_equal(data.inputs["x"], -data.labels["y"])
    assert np.histogram(-data.labels["y"], [0, 2000, 4000, 6000])[0] == pytest.approx(
        [333] * 3, abs=60
    )


@pytest.mark.parametrize(
    ("options", "plot", "message"),
    [
        ({"target": "yy"}, "p.png", "Did you mean 'y'"),
        ({"target": ["y", "a"]}, "p.png", "one target"),
        ({"target": "same"}, "p.png", "empty or constant"),
        ({"budget": None}, "p.png", "Give --budget"),
        ({"budget": 81}, "p.png", "leaves 80 to choose from"),
        ({"degree": 5}, "p.png", "below the basis size"),
        ({"sampler": "uniform"}, "p.png", "baseline itself"),
        ({"find": "y > 99"}, "p.png", "No row of the file has y > 99"),
        ({"maximize": "y", "require": "y > 99"}, "p.png", "No row of the file meets"),
        ({"maximize": "y", "budget": 101}, "p.png", "only 100 labelled rows"),
        ({}, "p.csv", "Give --out a .png"),
    ],
)
def test_refusals(tmp_path, options, plot, message):
    file = save(make_pool(100).assign(same=1), tmp_path / "rows.csv")
    options = {"pool": str(file), "target": "y", "budget": 20} | options
    with pytest.raises(labelwise.InputError, match=message):
        run_backtest(options, seeds=2, plot=tmp_path / plot, as_json=False)
