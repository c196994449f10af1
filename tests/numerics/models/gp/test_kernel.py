"""Kernels, their evidence and their posteriors, against direct computations."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import gamma, kv

from labelwise.numerics.features.warping import input_warp, target_warps
from labelwise.numerics.models.blending import blend_shares
from labelwise.numerics.models.committee import GradientKernel, initial_weights
from labelwise.numerics.models.gp.evidence import Recipe, _Evidence, tune
from labelwise.numerics.models.gp.kernel import Kernel, KernelModel
from labelwise.numerics.models.gp.matern import matern, matern_sums
from labelwise.numerics.models.gp.posterior import condition, regress, regress_on_anchors
from labelwise.numerics.models.network import Network

RNG = np.random.default_rng(0)
Z = np.column_stack([RNG.normal(size=(60, 2)), RNG.lognormal(size=60)])
Y = np.sin(2 * Z[:, 0]) + 0.1 * RNG.normal(size=60)
WARP = input_warp(Z)
NO_CLUES = np.empty((60, 0))


@pytest.mark.parametrize("smoothness", [1.5, 2.5])
def test_matern_matches_its_bessel_form(smoothness):
    r = np.linspace(0.05, 6, 30)
    scaled = np.sqrt(2 * smoothness) * r
    expected = (
        2 ** (1 - smoothness) / gamma(smoothness) * scaled**smoothness * kv(smoothness, scaled)
    )
    np.testing.assert_allclose(matern(r**2, smoothness)[0], expected)


@pytest.mark.parametrize("smoothness", [1.5, 2.5, np.inf])
@pytest.mark.parametrize(("precision", "tolerance"), [(np.float64, 1e-11), (np.float32, 1e-4)])
@pytest.mark.parametrize("farthest", [1, 1e6])
def test_weighted_sums_match_the_full_matrix(smoothness, precision, tolerance, farthest):
    rng = np.random.default_rng(5)
    anchors, weights = rng.normal(size=(300, 3)), rng.normal(size=300)
    points = np.vstack([anchors, rng.normal(size=(700, 3)), [[farthest, 0, 0]]])
    expected = matern(cdist(points, anchors, "sqeuclidean"), smoothness)[0] @ weights
    sums = matern_sums(*(a.astype(precision) for a in (points, anchors, weights)), smoothness)
    np.testing.assert_allclose(sums, expected, atol=tolerance)


@pytest.mark.parametrize("smoothness", [1.5, 2.5, np.inf])
def test_the_evidence_has_the_right_slope_and_kernel(smoothness):
    recipe = Recipe("all", smoothness, terms=2, mixing=0.3, additive=True, bending=True)
    evidence = _Evidence(Z, Y, Z[:, :2], WARP, recipe, None)
    size = len(evidence.prior_mean)
    settings = evidence.prior_mean + 0.2 * np.random.default_rng(1).normal(size=size)
    state = evidence.at(settings)
    # A wrong entry of the gradient shows along almost every direction.
    directions = np.random.default_rng(2).normal(size=(6, size))
    differences = [
        (evidence.at(settings + step).loss - evidence.at(settings - step).loss) / 2e-6
        for step in 1e-6 * directions
    ]
    np.testing.assert_allclose(directions @ evidence.slope(state).gradient, differences, atol=1e-5)
    weights = regress(evidence.kernel(settings), Z, Y, evidence._noises(settings)).weights
    np.testing.assert_allclose(weights, state.weights, atol=1e-6)


def test_tuning_finds_the_relevant_input_and_the_noise():
    kernel = tune(Z, Y, clues=NO_CLUES, warp=WARP, recipe=Recipe("plain"), start=None).kernel
    assert kernel.relevance[0] > 5 * kernel.relevance[1:].max()
    assert 0.07 < np.sqrt(kernel.noise) < 0.14


def test_leave_one_out_residuals_match_refits():
    kernel, noise = Kernel.untuned(WARP), np.linspace(0.01, 0.1, 60)
    points, residuals = kernel.embed(Z), regress(kernel, Z, Y, noise).residuals
    for row in (0, 17, 59):
        rest = np.arange(60) != row
        weights = regress(kernel, Z[rest], Y[rest], noise[rest]).weights
        guess = kernel.between(points[[row]], points[rest]) @ weights
        assert residuals[row] == pytest.approx(Y[row] - guess[0])
    with_all_anchors = regress_on_anchors(kernel, Z, Y, noise, 60).residuals
    np.testing.assert_allclose(with_all_anchors, residuals, atol=1e-4)


def test_anchors_lose_nothing_when_they_hold_every_distinct_row():
    kernel, doubled = Kernel.untuned(WARP), np.repeat(Z[:30], 2, axis=0)
    exact, anchored = condition(kernel, doubled)(Z), condition(kernel, doubled, anchors=30)(Z)
    np.testing.assert_allclose(anchored @ anchored.T, exact @ exact.T, atol=1e-5)


def test_the_gradient_kernel_matches_finite_differences():
    weights = initial_weights(3, 4, np.random.default_rng(2))
    kernel = GradientKernel(WARP, np.ones(3), weights, "swish", 1.0)

    def output(flat):
        parts = flat[:-1].reshape(weights.shape)
        return Network(parts[:-2], parts[-2], parts[-1], flat[-1], "swish").predict(WARP(Z))

    flat = np.append(weights, 0.0)
    steps = 1e-6 * np.eye(len(flat))
    gradients = np.array([(output(flat + step) - output(flat - step)) / 2e-6 for step in steps])
    points = kernel.embed(Z)
    np.testing.assert_allclose(kernel.between(points, points), gradients.T @ gradients, atol=1e-6)
    np.testing.assert_allclose(kernel.diagonal(points), np.square(gradients).sum(axis=0))


def test_only_skewed_inputs_are_bent_and_rare_categories_stay_near():
    rng = np.random.default_rng(3)
    logs, rare = rng.normal(size=2000), 30.0 * (np.arange(2000) < 2)
    rows = np.column_stack([rng.uniform(size=2000), np.exp(logs), rare, np.zeros(2000)])
    warp = input_warp(rows)
    assert list(warp.bent) == [False, True, False, False]
    assert np.corrcoef(warp(rows)[:, 1], logs)[0, 1] > 0.99
    assert np.ptp(warp(rows)[:, 2]) == pytest.approx(2)


def test_target_warps_invert():
    for warp in target_warps(Y, zero=-3.0):
        np.testing.assert_allclose(warp.invert(warp(Y)), Y, atol=1e-9)
        np.testing.assert_allclose(
            2e-6 / (warp(Y + 1e-6) - warp(Y - 1e-6)), warp.stretch(Y), rtol=1e-5
        )


def test_blend_shares_follow_inverse_variances():
    rng = np.random.default_rng(4)
    y = rng.normal(size=5000)
    held_out = y[:, None] + rng.normal(size=(5000, 3)) * [1, 2, 30]
    shares = blend_shares(held_out, y, np.ones(5000), smallest=np.full(3, 0.04), rng=rng)
    np.testing.assert_allclose(shares, [0.8, 0.2, 0], atol=0.03)


@pytest.mark.parametrize(("noise", "tolerance"), [(1e-2, 1e-4), (1e-12, 1e-5)])
def test_quick_predictions_match_the_full_kernel(noise, tolerance):
    recipe = Recipe("all", terms=2, mixing=0.3, additive=True, bending=True)
    kernel = replace(tune(Z, Y, clues=NO_CLUES, warp=WARP, recipe=recipe).kernel, noise=noise)
    rng = np.random.default_rng(3)
    rows, weights, anchors = 2 * rng.normal(size=(5000, 3)), rng.normal(size=60), kernel.embed(Z)
    expected = kernel.between(kernel.embed(rows), anchors) @ weights
    predicted = KernelModel.of(kernel, anchors, weights).predict(rows)
    np.testing.assert_allclose(predicted, expected, atol=tolerance)


@pytest.mark.parametrize("size", [1, 9.9, 1e6])
def test_a_straight_warp_is_undone_exactly(size):
    warp, values = target_warps(Y, 0)[0], np.linspace(-size, size, 50)
    np.testing.assert_allclose(warp.invert(warp(values)), values, rtol=1e-12, atol=1e-12)
