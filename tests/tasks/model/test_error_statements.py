"""What whole studies say about their error, where the truth is known."""

import numpy as np
import pytest
from support import make_pool, run_study, save

import labelwise
from labelwise.numerics.recovery import recover, search
from labelwise.tasks.model.caveats import commonest_cause
from labelwise.tasks.progress.status import describe

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).uniform(-1, 1, size=(1500, 3))
NOISE = np.random.default_rng(1).normal(size=len(X))


@pytest.fixture(autouse=True)
def brief_recovery(monkeypatch):
    """No statement of the error depends on the recovered network."""
    monkeypatch.setattr(recover, "_FEWEST_ROWS", 0)
    monkeypatch.setattr(search, "_BATCH_ROWS", 100)


def learn(y, **options):
    return labelwise.learn(X, y.__getitem__, **{"family": "linear", "width": 2} | options)


@pytest.mark.filterwarnings("ignore:Suspect labels")
@pytest.mark.parametrize(("noise", "seed"), [(0, 0), (0.01, 1)])
def test_a_target_that_is_nearly_always_zero_does_not_stop_early(noise, seed):
    y = 100.0 * (X[:, 0] > 0.55) * (X[:, 1] > 0.55) + noise * NOISE
    model = learn(y, budget=100, target_error=1, rounds=10, seed=seed)
    assert len(model.rows) == 100
    assert model.error.rmse is None or model.error.high > 1


def test_a_label_that_is_set_aside_may_be_right_so_it_keeps_a_study_going():
    y, asked = X[:, 0] + 0.01 * NOISE, []

    def lab(rows):
        asked.extend(rows)
        return y[rows] + 50 * (rows == asked[0])

    with pytest.warns(UserWarning, match="Suspect labels"):
        model = labelwise.learn(
            X, lab, budget=60, rounds=3, target_error=0.5, family="kernel", width=2
        )
    assert len(model.rows) == 60
    assert model.error.high < 0.1
    assert 3 < model.error.with_suspects < 12
    assert "If the suspect labels are right" in repr(model)


def test_labels_that_are_all_alike_claim_no_error_and_meet_no_target(tmp_path):
    save(make_pool(300).assign(y=0.0), tmp_path / "pool.csv")
    options = {"pool": "pool.csv", "target": "y", "labels": "pool.csv", "family": "linear"}
    status = run_study(tmp_path / "study", budget=40, target_error=1, **options)
    assert status.labels.have == 40
    assert "all 40 labels are the same" in describe(status)
    assert "not yet certain" in describe(status)


def test_a_model_of_noise_is_said_to_be_no_better_than_the_mean():
    model = learn(NOISE, budget=80, family="kernel", rounds=1)
    assert "no better than guessing the mean" in repr(model)
    assert model.error.beats_the_mean is False
    assert model.error.low < 1 < model.error.high
    assert model.error.at_twice_the_labels is None
    assert "No forecast" in repr(model)


def test_the_forecast_stays_at_the_noise_once_that_is_reached():
    model = learn(X[:, 0] + 0.1 * NOISE, budget=200)
    error = model.error
    assert error.beats_the_mean
    assert "no better" not in repr(model)
    assert error.at_twice_the_labels > 0.97 * error.rmse
    assert error.at_twice_the_labels_low < 0.1 < error.at_twice_the_labels_high


@pytest.mark.parametrize("options", [{"family": "kernel"}, {"rounds": 4}])
def test_a_region_that_fails_is_avoided_flagged_and_said_to_be_left_out(options):
    fails, asked = X[:, 0] > 0.6, []
    y = np.where(fails, np.nan, np.sin(2 * X[:, 0]) + X[:, 1])
    with pytest.warns(UserWarning, match="no label|cluster"):
        model = labelwise.learn(
            X,
            lambda rows: asked.extend(rows) or y[rows],
            **{"budget": 80, "family": "linear", "width": 2} | options,
        )
    assert fails[asked].mean() < 0.75 * fails.mean()
    assert model.extrapolated(X[fails]).mean() > 0.9
    assert model.extrapolated(X[~fails]).mean() < 0.12
    assert model.error.left_out == pytest.approx(0.2, abs=0.08)
    assert "is left out of these figures" in repr(model)


def test_the_commonest_cause_ignores_numbers_and_quotes_the_complaint():
    diverged = "the command ended with status 1\nstep 1\nError: no convergence at t={}\nbye"
    errors = ["timed out after 5 s"] * 2 + [diverged.format(t) for t in ("0.5", "1e-3", "12")]
    cause = 'the command ended with status 1, after printing "Error: no convergence at t=0.5"'
    assert commonest_cause(errors) == (cause, 3)
