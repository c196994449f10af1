import re

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import check_estimator
from support import ROOT

import labelwise
from labelwise import LabelwiseRegressor


def problem(rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.05 * rng.normal(size=rows)


@pytest.mark.slow
def test_scikit_learns_checks_pass():
    results = check_estimator(LabelwiseRegressor(), on_skip=None)
    passed = {result["check_name"] for result in results if result["status"] == "passed"}
    assert "check_sample_weight_equivalence_on_dense_data" in passed
    # That one runs only when SciPy's array API is switched on.
    assert {result["check_name"] for result in results} - passed <= {"check_array_api_input"}


@pytest.mark.slow
def test_the_docs_example_predicts_as_learn_does():
    X, y = problem()
    X = np.column_stack([X * [1e-9, 1, 1e9] + [0, 1e4, 0], np.ones(len(X))])
    X[::7, 1] = np.nan
    doc = (ROOT / "docs" / "export.md").read_text(encoding="utf-8")
    scope = {"X": X, "y": y}
    options = {"family": "polynomial", "degree": 3, "sampler": "bss", "seed": 0, "width": 2}
    with pytest.warns(UserWarning, match="not used"):
        exec(re.findall(r"```python\n(.*?)```", doc, re.DOTALL)[-1], scope)
        model = labelwise.learn(X, lambda rows: y[rows], budget=100, **options)
    np.testing.assert_array_equal(model.rows, scope["picked"].rows)
    np.testing.assert_allclose(scope["predictions"], model.predict(X), atol=1e-7)


@pytest.mark.parametrize(("family", "degree"), [("linear", 1), ("polynomial", 4)])
def test_it_is_weighted_least_squares(family, degree):
    (X, y), weights = problem(200), np.random.default_rng(1).exponential(size=200)
    basis = PolynomialFeatures(degree).fit_transform(X)
    expected = LinearRegression().fit(basis, y, weights).predict(basis)
    fitted = LabelwiseRegressor(family=family, degree=4).fit(X, y, weights)
    np.testing.assert_allclose(fitted.predict(X), expected, atol=1e-8)


@pytest.mark.parametrize("family", ["auto", "kernel", "network"])
def test_learned_families_beat_a_quadratic_on_a_wave(family):
    X, y = problem()
    scores = [
        LabelwiseRegressor(family=each).fit(X[:80], y[:80]).score(X[80:], y[80:])
        for each in (family, "polynomial")
    ]
    assert scores[0] > scores[1] + 0.1


@pytest.mark.parametrize(
    ("parameters", "weights", "message"),
    [
        ({"family": "kernal"}, None, "Did you mean 'kernel'"),
        ({"degree": 1.5}, None, "whole number"),
        ({"degree": 40}, None, "Lower the degree"),
        ({}, [-1] + [1] * 19, "negative"),
    ],
)
def test_refusals(parameters, weights, message):
    with pytest.raises(labelwise.InputError, match=message):
        LabelwiseRegressor(**parameters).fit(*problem(20), sample_weight=weights)
