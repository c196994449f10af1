"""Bounds are neither dropped nor exact, and replicates tell the model the noise."""

import numpy as np
import pytest
from scipy import optimize, stats

import labelwise
from labelwise.tasks.model.families import learned

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (80, 2))
TRUTH = 1 + 2 * X[:, 0] - X[:, 1]
Y = TRUTH + 0.4 * RNG.normal(size=len(X))
EVERY_ROW = {"budget": len(X), "rounds": 1, "width": 1, "sampler": "uniform"}


def bounded(values, low, high=np.inf):
    return np.where(
        values < low, f"<{low}", np.where(values > high, f">{high}", values.astype(object))
    )


def test_least_squares_with_bounds_is_the_tobit_estimate():
    design, low, high = np.c_[np.ones(len(X)), X], 0.5, 2.5

    def cost(guess):
        law = stats.norm(design @ guess[:3], np.exp(guess[3]))
        return -np.select(
            [low > Y, high < Y], [law.logcdf(low), law.logsf(high)], law.logpdf(Y)
        ).sum()

    tobit = design @ optimize.minimize(cost, np.zeros(4)).x[:3]
    model = labelwise.learn(X, bounded(Y, low, high).take, family="linear", **EVERY_ROW)
    np.testing.assert_allclose(model.predict(X), tobit, atol=1e-3)
    assert model.error.low < 0.4 < model.error.high
    assert len(model.rows) == len(X)


def test_a_learned_model_and_a_goal_follow_the_trend_beyond_the_limit(tmp_path):
    labels, far = bounded(TRUTH + (Y - TRUTH) / 8, 0.5), TRUTH < -0.5
    options = {"budget": 40, "rounds": 1, "width": 1, "family": "kernel", "find": "y < 0"}
    model = labelwise.learn(X, labels.take, study=tmp_path, **options)
    assert (model.predict(X[far]) < 0).all()
    unlabelled = far & ~np.isin(np.arange(len(X)), model.rows)
    assert model.probability(X[unlabelled], "y < 0").min() > 0.5


def test_positive_labels_of_many_sizes_stay_positive_below_the_limit():
    model = labelwise.learn(X, bounded(np.exp(Y), 1.0).take, family="linear", log="y", **EVERY_ROW)
    np.testing.assert_allclose(np.log(model.predict(X)), TRUTH, atol=0.25)


@pytest.mark.parametrize(
    "labels", [["<1"] * 80, [">1"] * 78 + [0.5, 0.7]], ids=["all", "nearly all"]
)
@pytest.mark.filterwarnings("ignore:Suspect labels")
def test_bounds_alone_give_predictions_on_their_side(labels):
    predicted = labelwise.learn(
        X, np.array(labels, object).take, family="linear", **EVERY_ROW
    ).predict(X)
    assert np.isfinite(predicted).all()
    assert (np.median(predicted) <= 1) == (labels[0] == "<1")


def test_replicates_give_the_noise_and_the_error_of_one_measurement(monkeypatch):
    replicates, told, fit = (
        TRUTH[:, None] + 0.4 * RNG.normal(size=(len(X), 6)),
        [],
        learned.Blend.fit,
    )

    def listening(*arguments, noise=None, **keywords):
        told.append(noise)
        return fit(*arguments, noise=noise, **keywords)

    monkeypatch.setattr(learned.Blend, "fit", listening)
    model = labelwise.learn(X, lambda rows: {"y": replicates[rows]}, family="kernel", **EVERY_ROW)
    np.testing.assert_allclose(told[0], replicates.var(axis=1, ddof=1).mean() / 6)
    assert np.sqrt(np.mean((model.predict(X) - TRUTH) ** 2)) < 0.08
    low, high = model.interval(X)
    assert 0.85 < np.mean((low[:, None] < replicates) & (replicates < high[:, None])) < 0.97
