"""Studies that look for the rows beyond a limit, and the chances and shares of any model."""

import numpy as np
import pandas as pd
import pytest
from support import make_pool, run_study, save

import labelwise
from labelwise import InputError
from labelwise.cli.predicting import write_predictions
from labelwise.tasks.model import observations
from labelwise.tasks.progress.status import describe

pytestmark = pytest.mark.slow


def four_branch(X):
    along, across = (X[:, 0] + X[:, 1]) / np.sqrt(2), X[:, 0] - X[:, 1]
    return np.minimum(3 + 0.1 * across**2 - np.abs(along), 6 / np.sqrt(2) - np.abs(across))


def test_all_four_branches_are_found_and_counted(tmp_path, monkeypatch):
    # The model's sample then holds few failures, as it would of a pool of millions.
    monkeypatch.setattr(observations, "SAMPLE_CELLS", 4000)
    X = np.random.default_rng(0).standard_normal((20_000, 2))
    y = four_branch(X)
    labelwise.learn(X, y.__getitem__, find="y < 0", budget=100, study=tmp_path / "study")
    model = labelwise.load(tmp_path / "study")
    assert ((model.probability(X, "y < 0") > 0.5) != (y < 0)).sum() <= 0.02 * (y < 0).sum()
    share = model.share("y < 0")
    assert share.low <= (y < 0).mean() <= share.high < 1.15 * share.low


def test_status_and_predict_give_the_answer(tmp_path):
    frame = make_pool(800, noise=0.3)
    pool, beyond = save(frame, tmp_path / "pool.csv"), frame["y"] > 3
    options = {"pool": pool, "labels": pool, "budget": 40, "batch": 10, "family": "linear"}
    status = run_study(tmp_path / "study", find="y > 3", **options)
    share = status.answer.limits[0].share
    assert share.low <= beyond.mean() <= share.high
    assert share == labelwise.load(tmp_path / "study").share("y>3")
    assert "y > 3 holds for about" in describe(status)

    write_predictions(tmp_path / "study", str(pool), tmp_path / "out.csv", {}, network=False)
    chances = pd.read_csv(tmp_path / "out.csv")["y_probability"]
    assert np.square(chances - beyond).mean() < 0.25 * beyond.var()

    run_study(tmp_path / "study", find=["y > 3", "y < -4"])
    write_predictions(tmp_path / "study", None, tmp_path / "out.csv", {}, network=False)
    both = pd.read_csv(tmp_path / "out.csv")
    np.testing.assert_allclose(both["y > 3_probability"], chances, atol=1e-6)
    assert both["y < -4_probability"][frame["y"].idxmin()] > 0.9


def test_a_model_with_no_goal_gives_chances_and_shares():
    frame = make_pool(800, noise=0.3)
    X, y = frame.drop(columns="y"), frame["y"].to_numpy()
    model = labelwise.learn(X, y.__getitem__, budget=50, family="polynomial")
    above, below = model.share("y > 1"), model.share("y <= 1")
    assert above.low <= (y > 1).mean() <= above.high < above.low + 0.15
    assert above.value + below.value == pytest.approx(1, abs=0.01)
    assert ((model.probability(X, "y > 1") > 0.5) == (y > 1)).mean() > 0.9
    assert model.probability(X[:0], "y > 1").shape == (0,)
    assert model.share("y > 1000").high == 0
    with pytest.raises(InputError, match="names no target"):
        model.share("z > 1")


def test_a_bad_condition_is_refused_before_anything_is_bought():
    calls = []
    with pytest.raises(InputError, match="must end in a number"):
        labelwise.learn(np.eye(30), calls.append, budget=20, find="y > lots")
    assert not calls


def test_a_label_below_the_detection_limit_is_on_its_side(tmp_path):
    x = np.linspace(0, 1, 40)
    pool = save(pd.DataFrame({"x": x}), tmp_path / "pool.csv")
    cells = ["<0.25" if value < 0.25 else str(value) for value in x]
    labels = save(pd.DataFrame({"row_id": range(40), "y": cells}), tmp_path / "labels.csv")
    options = {"pool": pool, "labels": labels, "budget": 16, "batch": 8, "family": "linear"}
    (limit,) = run_study(tmp_path / "study", find="y < 0.25", **options).answer.limits
    assert limit.measured_meeting and limit.share.value == 0.25
