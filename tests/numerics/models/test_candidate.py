"""The contract that every kind of candidate in the registry keeps."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from labelwise.numerics.features.warping import input_warp, target_warps
from labelwise.numerics.models import committee
from labelwise.numerics.models.candidate import Problem
from labelwise.numerics.models.families import FAMILIES, MODELS, PLAIN, WIDE_FAMILIES
from labelwise.numerics.models.kernels import GaussianProcess
from labelwise.numerics.models.predictor import Predictor

PLANS = [*FAMILIES.values(), *WIDE_FAMILIES.values()]
ESTIMATORS = [*{step.estimator: 0 for plan in PLANS for step in plan.steps}, PLANS[-1].pilot]
POOL = np.random.default_rng(0).normal(size=(400, 3))
TRUTH = np.sin(POOL[:, 0] + POOL[:, 1]) + 0.5 * POOL[:, 0]
Y = TRUTH + 0.2 * np.random.default_rng(1).normal(size=400)


def piloted(y):
    rows, rng = np.arange(len(y)), np.random.default_rng(0)
    problem = Problem(POOL[rows], y, POOL, input_warp(POOL), rows, "swish", 8, True, rng)
    warp = target_warps(y, 0.0)[0]
    plain = GaussianProcess(PLAIN).fit(problem, warp)
    return replace(problem, pilot=plain.member.model.covariance, guesses=plain.held_out), warp


def rmse(prediction, y):
    return np.sqrt(np.mean((prediction - y) ** 2))


@pytest.fixture(scope="module")
def candidates():
    problem, warp = piloted(Y[:60])
    return [estimator.fit(problem, warp) for estimator in ESTIMATORS]


@pytest.fixture(params=range(len(ESTIMATORS)))
def fitted(request, candidates):
    return candidates[request.param]


@pytest.mark.slow
def test_every_kind_of_model_is_registered(candidates):
    assert {type(each.member.model) for each in candidates} == set(MODELS)


def test_it_learns_and_its_held_out_predictions_did_not_see_their_labels(fitted):
    error = rmse(fitted.member.predict(POOL[60:]), Y[60:])
    assert error < 0.6 * Y.std()
    assert 0.6 < rmse(fitted.held_out, Y[:60]) / error < 1.6
    assert rmse(fitted.held_out, Y[:60]) > 1.1 * rmse(fitted.member.predict(POOL[:60]), Y[:60])


def test_its_covariance_is_positive(fitted):
    if (covariance := fitted.member.model.covariance) is None:
        pytest.skip("trees have none")
    points = covariance.embed(POOL[:30])
    gram = covariance.between(points, points)
    np.testing.assert_allclose(gram.diagonal(), covariance.diagonal(points), rtol=1e-6)
    assert np.linalg.eigvalsh(gram).min() > -1e-8
    assert covariance.noise > 0


def test_it_survives_plain_arrays_and_pickling(fitted):
    one = np.ones(1)
    arrays = Predictor((fitted.member,), one, 0.0, 1.0, one, one, one, one).to_arrays()
    assert all(array.dtype != object for array in arrays.values())
    (restored,) = pickle.loads(pickle.dumps(Predictor.from_arrays(arrays))).members
    np.testing.assert_array_equal(restored.predict(POOL), fitted.member.predict(POOL))
    assert restored.predict(POOL[:0]).shape == (0,)


@pytest.fixture(scope="module")
def product():
    y = POOL[:, 0] * POOL[:, 1] + POOL[:, 2]
    return *piloted(y[:100]), y


@pytest.mark.parametrize("activation", ["relu", "sigmoid", "tanh", "polynomial"])
@pytest.mark.parametrize("gauss_newton_labels", [0, 1000])
@pytest.mark.slow
def test_networks_train_with_every_activation(
    monkeypatch, product, activation, gauss_newton_labels
):
    monkeypatch.setattr(committee, "_GAUSS_NEWTON_LABELS", gauss_newton_labels)
    monkeypatch.setattr(committee, "_ADAM_STEPS", 300)
    monkeypatch.setattr(committee, "_STAGES", 1)
    problem, warp, y = product
    problem = replace(problem, activation=activation, width=12, rng=np.random.default_rng(0))
    member = committee.Networks(decay=0.3).fit(problem, warp).member
    assert rmse(member.predict(POOL), y) < 0.25 * y.std()
