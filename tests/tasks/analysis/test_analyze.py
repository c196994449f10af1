import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from support import ROOT, make_pool
from typer.testing import CliRunner

import labelwise
from labelwise.cli import app

pytestmark = pytest.mark.slow

QUICK = {"degree": 2, "width": 1}


def analyze(*arguments):
    return CliRunner().invoke(app, ["analyze", *map(str, arguments)], catch_exceptions=False).stdout


def test_ishigami_is_within_two_hundredths_at_150_labels():
    X = np.random.default_rng(0).uniform(-np.pi, np.pi, (5000, 3))
    y = np.sin(X[:, 0]) * (1 + 0.1 * X[:, 2] ** 4) + 7 * np.sin(X[:, 1]) ** 2
    found = labelwise.learn(X, y.take, budget=150, width=1).sensitivity()
    for kind, known in {"first": [0.3139, 0.4424, 0], "total": [0.5576, 0.4424, 0.2437]}.items():
        assert found[kind].tolist() == pytest.approx(known, abs=0.02)
        assert (found[f"{kind}_high"] - found[f"{kind}_low"]).between(0.002, 0.1).all()
    assert found["depends_on"].isna().all()


def test_the_command_gives_the_pools_figures_with_noise_and_whole_categories(tmp_path):
    frame = make_pool(3000, noise=1.5)
    frame["y"] += 3 * (frame["kind"] == "blue")
    X, y = frame.drop(columns="y"), frame["y"].to_numpy()
    model = labelwise.learn(X, y.take, budget=300, study=tmp_path / "s", **QUICK)
    (found,) = json.loads(analyze(tmp_path / "s", "--json"))["targets"]
    variances = np.array([4, 64 / 45, np.var([0.5, 0, 3])])
    assert [each["name"] for each in found["inputs"]] == ["a", "b", "kind"]
    totals = [each["total"]["value"] for each in found["inputs"]]
    assert totals == pytest.approx(variances / variances.sum(), abs=0.06)
    assert totals == pytest.approx(model.sensitivity()["total"].tolist())
    # The predictions alone have a standard deviation of 2.7.
    truths = [(found["mean"], y.mean()), (found["std"], y.std())]
    truths += [(each, np.quantile(y, float(level))) for level, each in found["quantiles"].items()]
    for estimate, truth in truths:
        assert abs(estimate["value"] - truth) < estimate["high"] - estimate["low"] < 0.9
    text = analyze(tmp_path / "s", "--find", "y > 4")
    share = float(re.search(r"y > 4 holds for about ([\d.]+)%", text)[1]) / 100
    assert share == pytest.approx(np.mean(y > 4), abs=0.03)
    assert "of the variance of y is noise" in text
    assert "dependent" not in text and not found["dependent"]


def test_dependent_inputs_are_named_and_a_list_column_is_one_input(tmp_path):
    a, b, c, d = np.random.default_rng(0).normal(size=(4, 1500))
    X = pd.DataFrame({"a": a, "twin": 0.9 * a + 0.436 * b, "vector": list(np.c_[c, d])})
    labelwise.learn(X, (2 * a + c + d).take, budget=60, family="linear", width=1, study=tmp_path)
    found = labelwise.load(tmp_path).sensitivity()
    assert found["total"].to_dict() == pytest.approx(
        {"a": 2 / 3, "twin": 0, "vector": 1 / 3}, abs=0.04
    )
    assert found.loc["twin", "alone"] == pytest.approx(0.81 * 2 / 3, abs=0.05)
    assert found.loc["twin", "depends_on"] == "a"
    assert "dependent in this pool (a with twin)" in analyze(tmp_path)


@pytest.mark.parametrize(
    ("factor", "budget", "words"),
    [(0, 20, "the same prediction"), (1, 8, "There are no intervals"), (1e50, 20, "e+50")],
)
def test_odd_labels_get_finite_figures_and_a_note(tmp_path, factor, budget, words):
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = factor * (X[:, 0] + X[:, 1] ** 2)
    labelwise.learn(X, y.take, budget=budget, study=tmp_path, family="linear", width=1)
    text = analyze(tmp_path)
    assert words in text and "nan" not in text


@pytest.mark.parametrize("name", ["polynomial", "auto", "network"])
def test_a_study_of_format_1_is_analysed_from_its_stored_pool(tmp_path, name):
    shutil.unpack_archive(ROOT / "tests/releases/formats/1.zip", tmp_path)
    (found,) = json.loads(analyze(tmp_path / name, "--json"))["targets"]
    labels = pd.read_csv(tmp_path / "pool.csv")[found["name"]]
    assert found["mean"]["value"] == pytest.approx(labels.mean(), abs=0.2 * labels.std())
    totals = [each["total"]["value"] for each in found["inputs"]]
    assert labelwise.load(tmp_path / name).sensitivity()["total"].tolist() == pytest.approx(totals)
    shutil.rmtree(tmp_path / name / "pool")
    with pytest.raises(labelwise.InputError, match="`labelwise run` restores it"):
        analyze(tmp_path / name)
