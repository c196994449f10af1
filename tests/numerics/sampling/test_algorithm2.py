"""The fast sampler against Algorithm 2 as printed, and the invariants that every run must keep."""

from itertools import chain, islice, repeat

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare, ks_2samp

import labelwise
from labelwise.numerics.features.polynomial import Monomials
from labelwise.numerics.sampling import bss, sequential
from labelwise.numerics.sampling.algorithm2 import randomized_sampling
from labelwise.numerics.sampling.certificate import Coefficients, certify, mix

pytestmark = pytest.mark.slow


def whitened(rows, dimension, seed):
    heavy_tailed = np.random.default_rng(seed).standard_t(3, size=(rows, dimension))
    return np.linalg.qr(heavy_tailed)[0] * np.sqrt(rows)


def by_leverage(vectors, rng):
    cumulative = np.cumsum((vectors**2).sum(axis=1))
    while True:
        rows = cumulative.searchsorted(cumulative[-1] * rng.random(32))
        yield rows, vectors[rows]


def printed_run(vectors, gamma, rng):
    return randomized_sampling(vectors, gamma, lambda law: law.cumsum().searchsorted(rng.random()))


def replayed(vectors, gamma, rows):
    """The printed algorithm, made to draw these rows first."""
    rows = chain(rows, repeat(0))
    return randomized_sampling(vectors, gamma, lambda law: next(rows))


def fast_draws(vectors, gamma, rng):
    proposals = by_leverage(vectors, rng)
    return bss.barrier_draws(proposals, dimension=vectors.shape[1], gamma=gamma, rng=rng)


def spectrum_of(vectors, rows, weights):
    A = np.sqrt(weights)[:, None] * vectors[rows]
    return np.linalg.eigvalsh(A.T @ A)


def alpha_condition(vectors, laws):
    """Definition C.3, for each law. By Cauchy–Schwarz, sup h(x)²/‖α(h)‖² is ‖v(x)‖²."""
    return np.max((vectors**2).sum(axis=1) / len(vectors) / laws, axis=-1)


@pytest.mark.parametrize(("dimension", "gamma"), [(1, 0.3), (5, 0.3), (24, 0.6), (60, 0.85)])
def test_same_potential_and_law_on_the_same_draws(dimension, gamma):
    vectors = whitened(dimension + 20, dimension, 0)
    # The printed algorithm is given the same functions in a basis that is not orthonormal.
    printed = printed_run(vectors.cumsum(axis=1), gamma, np.random.default_rng(1))
    assert printed.beta[:-1].sum() < 1 <= printed.beta.sum()
    fast, B, identity = bss.Barriers(dimension, gamma), 0, np.eye(dimension)
    for row, law, u, beta in zip(printed.x, printed.D, printed.u, printed.beta, strict=True):
        rotated = vectors @ fast.basis
        quadratics = np.array([fast.quadratic(vector) for vector in rotated])
        M = np.linalg.inv(fast.upper * identity - B) + np.linalg.inv(B - fast.lower * identity)
        assert fast.potential == pytest.approx(np.trace(M), rel=1e-9)
        np.testing.assert_allclose(quadratics / len(vectors) / fast.potential, law, rtol=1e-8)
        assert fast.envelope >= np.linalg.eigvalsh(M)[-1] * (1 - 1e-12)
        draw = fast.step(row, rotated[row], quadratics[row])
        assert (draw.weight, draw.beta) == pytest.approx((u, beta), rel=1e-8)
        assert beta * alpha_condition(vectors, law) <= draw.beta_k * (1 + 1e-9)
        B = B + u * fast.mid * np.outer(vectors[row], vectors[row])


def test_first_three_draws_follow_the_printed_law():
    vectors, gamma, runs = np.array([[1, 0], [2**0.5, 0], [0, 3**0.5]]), 0.75, 2000
    expected = np.zeros((3, 3, 3))
    for path in np.ndindex(expected.shape):
        expected[path] = runs * replayed(vectors, gamma, path).D[range(3), path].prod()
    observed, rng = np.zeros_like(expected), np.random.default_rng(0)
    for _ in range(runs):
        observed[tuple(draw.row for draw in islice(fast_draws(vectors, gamma, rng), 3))] += 1
    common = expected > 5
    assert chisquare(observed[common], expected[common], sum_check=False).pvalue > 0.01
    # The test has the power to tell Algorithm 2 from plain leverage draws.
    first = expected.sum(axis=(1, 2)) / runs
    independent = runs * np.einsum("i,j,k->ijk", first, first, first)
    assert chisquare(observed[common], independent[common], sum_check=False).pvalue < 1e-6


def test_whole_runs_take_as_many_draws_as_printed_ones():
    vectors, rng = whitened(60, 3, 0), np.random.default_rng(0)
    gamma = bss.gamma_for_epsilon(5.0, 3)
    printed = [len(printed_run(vectors, gamma, rng).x) for _ in range(40)]
    proposals = by_leverage(vectors, rng)
    fast = [
        sequential.bss_for_epsilon(proposals, dimension=3, epsilon=5.0, rng=rng).coefficients.draws
        for _ in range(40)
    ]
    assert ks_2samp(fast, printed, method="asymp").pvalue > 0.01


def assert_invariants(run, vectors):
    gamma, p = run.coefficients.gamma, vectors.shape[1]
    spectrum = spectrum_of(vectors, run.rows, run.weights)
    overshoot = gamma**2 / (p * (1 - gamma**2) * (1 - gamma))
    low, high = (1 - 2 * gamma) / (1 - gamma**2), (1 + 2 * gamma) / (1 - gamma**2) + overshoot
    assert 1 <= run.coefficients.sum_beta < 1 + gamma**2 / (p * (1 - gamma**2))
    assert low < spectrum[0] <= spectrum[-1] < high
    assert run.coefficients.limits == pytest.approx((low, high))
    assert run.coefficients.max_beta_k <= gamma**2 / (1 - gamma**2) * (1 + 1e-12)


@settings(max_examples=15)
@given(st.integers(1, 10), st.floats(0.1, 20), st.integers(2, 12), st.integers(0, 2**32))
def test_invariants_hold_on_every_run(dimension, epsilon, labels_per_function, seed):
    vectors, rng = whitened(2000, dimension, seed), np.random.default_rng(seed)
    proposals, budget = by_leverage(vectors, rng), labels_per_function * dimension
    by_epsilon = sequential.bss_for_epsilon(
        proposals, dimension=dimension, epsilon=epsilon, rng=rng
    )
    funds = sequential.Budget(budget, lambda row: 1.0, (), 100 * budget)
    by_budget = sequential.bss_for_budget(
        proposals, dimension=dimension, budget=funds, affordable_draws=2 * budget, rng=rng
    )
    assert_invariants(by_epsilon, vectors)
    assert_invariants(by_budget, vectors)
    assert len(set(by_budget.rows)) == budget


def test_gamma_and_draws_match_the_published_figures():
    assert bss.gamma_for_epsilon(0.1, 35) == pytest.approx(0.196, abs=0.001)
    draws = [bss.expected_draws(gamma, 35) / 35 for gamma in (0.7, 0.5, 0.25, 0.1)]
    assert draws == pytest.approx([1.65, 4.7, 23.7, 158], rel=0.02)


@pytest.fixture(scope="module")
def pool():
    X = np.random.default_rng(0).lognormal(sigma=0.5, size=(4000, 2))
    return X, np.linalg.qr(Monomials(2)(X))[0] * np.sqrt(len(X))


@pytest.mark.parametrize("sampler", ["bss", "leverage", "uniform", "pivotal"])
def test_every_sampler_spends_the_budget_and_certifies_what_it_reached(pool, sampler):
    X, vectors = pool
    picked = labelwise.select(X, budget=150, family="polynomial", degree=2, sampler=sampler)
    spectrum = spectrum_of(vectors, picked.rows, picked.weights)
    assert len(set(picked.rows)) == 150
    assert picked.weights @ X[picked.rows, 0] == pytest.approx(X[:, 0].mean(), rel=0.2)
    assert picked.certificate.spectrum == pytest.approx((spectrum[0], spectrum[-1]))
    assert (picked.certificate.bound is None) == (sampler == "pivotal")
    assert ("outside the paper's" in picked.certificate.statement) == (sampler == "pivotal")


def test_mean_excess_error_is_within_epsilon(pool):
    X, vectors = pool
    y = np.sin(3 * X[:, 0]) * X[:, 1] ** 2
    residuals, excesses = y - vectors @ (vectors.T @ y) / len(y), []
    for seed in range(6):
        picked = labelwise.select(X, epsilon=0.2, degree=2, seed=seed)
        roots = np.sqrt(picked.weights)
        gap = np.linalg.lstsq(vectors[picked.rows] * roots[:, None], residuals[picked.rows] * roots)
        excesses.append(gap[0] @ gap[0] / np.mean(residuals**2))
        assert picked.certificate.bound <= picked.certificate.worst_case_bound <= 0.2
    assert np.mean(excesses) <= 0.2


def algorithm2_procedure(vectors, epsilon, rng):
    """The fast sampler's draws, with the laws that the printed algorithm draws them from."""
    gamma, draws, total = min(0.11, np.sqrt(epsilon / (2 + epsilon))), [], 0
    source = fast_draws(vectors, gamma, rng)
    while total < 1:
        draws.append(next(source))
        total += draws[-1].beta
    laws = replayed(vectors, gamma, [draw.row for draw in draws]).D
    return draws, laws, sequential.tally(draws, normalise=False)


def leverage_procedure(vectors, epsilon, rng):
    (n, p), leverage = vectors.shape, (vectors**2).sum(axis=1)
    proposals = ((rows, leverage[rows] / p) for rows, _ in by_leverage(vectors, rng))
    draws = list(
        islice(sequential.iid_draws(proposals, p), sequential.iid_sample_size(p, p, epsilon))
    )
    return draws, np.tile(leverage / (n * p), (len(draws), 1)), sequential.tally(draws)


@pytest.mark.parametrize(
    ("procedure", "epsilon"),
    [(algorithm2_procedure, 0.02), (leverage_procedure, 0.5), (leverage_procedure, 0.005)],
)
def test_enough_draws_meet_definition_c4(procedure, epsilon):
    vectors, rng, good = whitened(40, 2, 0), np.random.default_rng(0), []
    for _ in range(10):
        draws, laws, run = procedure(vectors, epsilon, rng)
        rows, beta = np.array([draw.row for draw in draws]), np.array([draw.beta for draw in draws])
        beta *= run.coefficients.sum_beta / beta.sum()
        u = beta / len(vectors) / laws[range(len(rows)), rows]
        np.testing.assert_allclose(run.weights, np.bincount(rows, u)[run.rows])
        spectrum = spectrum_of(vectors, rows, u)
        good.append(3 / 4 <= spectrum[0] <= spectrum[-1] <= 5 / 4)
        assert beta.sum() <= 5 / 4
        largest = np.max(beta * alpha_condition(vectors, laws)) * (1 - 1e-9)
        assert largest <= epsilon / 2
        assert largest <= run.coefficients.max_beta_k
    assert np.mean(good) >= 0.9


def test_independent_draws_are_as_many_as_lemmas_f1_and_f2_ask():
    # 3·10·ln(2·10/0.1)/(1/4)² is 2543.2, and 2·10/0.001 is 20,000.
    assert [sequential.iid_sample_size(10, 10, each) for each in (0.5, 0.001)] == [2544, 20_000]


@pytest.mark.parametrize(
    ("spectrum", "sum_beta", "max_beta_k", "meets", "bound"),
    [
        ((0.8, 1.2), 1.2, 0.04, True, 0.075),
        ((0.5, 1.2), 1.2, 0.04, False, 0.192),
        ((0.8, 1.3), 1.2, 0.04, False, 0.075),
        ((0.8, 1.2), 1.6, 0.04, False, 0.1),
        ((0.8, 1.2), 1.2, 0.08, False, 0.15),
        ((0.0, 1.2), 1.2, 0.04, False, None),
    ],
)
def test_the_certificate_applies_definition_c4_and_theorem_d3(
    spectrum, sum_beta, max_beta_k, meets, bound
):
    run = Coefficients(2, sum_beta, max_beta_k, limits=(0.4, 2.0))
    found = certify(np.eye(2), np.array(spectrum), sampler="bss", coefficients=run, epsilon=0.1)
    assert (found.definition_c4, found.bound) == (meets, pytest.approx(bound))
    assert found.worst_case_bound == pytest.approx(bound and sum_beta * max_beta_k / 0.16)


def test_averaged_runs_are_one_procedure():
    runs = [
        Coefficients(10, 1.0, 0.2, 0.4, (0.2, 2.0)),
        Coefficients(30, 1.2, 0.1, 0.2, (0.6, 1.6)),
    ]
    both = mix(runs, [0.25, 0.75])
    assert (both.draws, both.gamma) == (40, None)
    assert (both.sum_beta, both.max_beta_k, *both.limits) == pytest.approx((1.15, 0.075, 0.5, 1.7))


@pytest.mark.parametrize(("sampler", "epsilon"), [("bss", 0.05), ("leverage", 0.5)])
def test_a_selection_says_whether_it_met_definition_c4(pool, sampler, epsilon):
    enough = labelwise.select(pool[0], epsilon=epsilon, degree=1, sampler=sampler).certificate
    few = labelwise.select(pool[0], budget=6, degree=1, sampler=sampler).certificate
    assert (enough.definition_c4, few.definition_c4) == (True, False)
    assert enough.bound <= epsilon


@pytest.mark.parametrize("sampler", ["bss", "leverage", "uniform", "pivotal"])
@pytest.mark.parametrize("budget", [59, 60])
def test_a_budget_near_the_pool_size_is_spent_exactly(sampler, budget):
    X = np.random.default_rng(0).standard_cauchy(size=(60, 2))
    picked = labelwise.select(X, budget=budget, degree=2, sampler=sampler)
    assert len(set(picked.rows)) == budget
    assert (picked.weights > 0).all()
