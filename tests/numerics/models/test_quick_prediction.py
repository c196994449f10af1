"""The shortcuts of prediction give what the long way gives."""

from dataclasses import replace

import numpy as np
import pytest

import labelwise
from labelwise.numerics.features.warping import input_warp
from labelwise.numerics.models.gp.kernel import Kernel, KernelModel
from labelwise.numerics.models.gp.posterior import regress
from labelwise.numerics.models.gp.thinning import thinned
from labelwise.numerics.models.trees import grow_trees

POOL, NEW = np.split(np.random.default_rng(0).normal(size=(3000, 3)), [2100])
Y = np.sin(POOL[:200, 0] + POOL[:200, 1]) + 0.2 * np.random.default_rng(1).normal(size=200)


@pytest.fixture(scope="module")
def model():
    kernel = Kernel.untuned(input_warp(POOL))
    anchors, weights, _ = regress(kernel, POOL[:200], Y, np.full(200, 0.04))
    return KernelModel.of(kernel, anchors, weights)


def test_a_thinned_kernel_has_fewer_anchors_and_keeps_its_tolerance_on_new_rows(model):
    thin = thinned(model, POOL, 0.01)
    assert sum(len(weights) for *_, weights in thin.terms()) < 100
    assert np.sqrt(np.mean((thin.predict(NEW) - model.predict(NEW)) ** 2)) < 0.012


@pytest.mark.parametrize("amplitude", [1e4, 1e5, 1e6, 1e7])
def test_a_nearly_exact_kernel_is_thinned_although_its_anchors_are_nearly_alike(amplitude):
    plain = Kernel.untuned(input_warp(POOL))
    size, metrics = np.array([amplitude]), plain.metrics / 5
    kernel = replace(plain, smoothness=np.inf, amplitudes=size, metrics=metrics, noise=1e-10)
    exact = np.sin(POOL[:200, 0] / 2) + POOL[:200, 1] * POOL[:200, 2]
    whole = KernelModel.of(kernel, *regress(kernel, POOL[:200], exact, np.full(200, 1e-10))[:2])
    thin = thinned(whole, POOL, 1e-5)
    assert sum(len(weights) for *_, weights in thin.terms()) < 120
    assert np.sqrt(np.mean((thin.predict(NEW) - whole.predict(NEW)) ** 2)) < 2e-5


@pytest.mark.slow
def test_a_noiseless_target_is_learned_although_thinning_meets_pivots_of_mere_rounding():
    X = np.random.default_rng(3).random((20_000, 4))
    y = np.sin(3 * X[:, 0]) + X[:, 1] ** 2 + X[:, 2] * X[:, 3]
    model = labelwise.learn(X, y.__getitem__, budget=200, seed=0)
    assert np.sqrt(np.mean((model.predict(X) - y) ** 2)) < 1e-3 * y.std()


@pytest.mark.parametrize(("rows", "tolerance"), [(2100, 0.0), (2100, 1e-7), (300, 0.01)])
def test_a_kernel_stays_whole_if_thinning_cannot_be_trusted(model, rows, tolerance):
    assert thinned(model, POOL[:rows], tolerance) is model


@pytest.mark.parametrize("leaf", [2, 5, 20])
def test_shallow_trees_agree_with_following_each_path(leaf):
    rng = np.random.default_rng(0)
    trees, _ = grow_trees(POOL[:16], Y[:16, None], count=9, tried_inputs=2, leaf=leaf, rng=rng)
    on_thresholds = np.repeat(trees.thresholds[:, None], 3, axis=1)
    rows = np.vstack([NEW, on_thresholds])
    np.testing.assert_allclose(trees.predict_shallow(rows), trees.predict(rows)[:, 0], atol=1e-6)
