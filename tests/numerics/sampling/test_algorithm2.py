"""The fast sampler against Algorithm 2 as printed, and the invariants that every run must keep."""

from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare, ks_2samp

import labelwise
from labelwise.numerics.features.polynomial import Monomials
from labelwise.numerics.sampling import bss, sequential


class Literal:
    """Algorithm 2 line by line, with two dense inverses and a pass over the pool for each draw."""

    def __init__(self, vectors, gamma):
        self.V, self.gamma = vectors, gamma
        self.n, self.p = vectors.shape
        self.mid = (4 * self.p / gamma) / (1 / (1 - gamma) - 1 / (1 + gamma))
        self.B = np.zeros((self.p, self.p))
        self.l, self.r = -2 * self.p / gamma, 2 * self.p / gamma

    @property
    def running(self):
        return self.r - self.l < 8 * self.p / self.gamma

    def look(self):
        identity = np.eye(self.p)
        M = np.linalg.inv(self.r * identity - self.B) + np.linalg.inv(self.B - self.l * identity)
        phi = np.trace(M)
        return phi, ((self.V @ M) * self.V).sum(axis=1) / self.n / phi, M

    def take(self, row):
        phi, law, _ = self.look()
        s = self.gamma / self.n / (phi * law[row])
        self.B += s * np.outer(self.V[row], self.V[row])
        self.r += self.gamma / (phi * (1 - self.gamma))
        self.l += self.gamma / (phi * (1 + self.gamma))
        return s / self.mid, self.gamma / (phi * self.mid)


def whitened(rows, dimension, seed):
    heavy_tailed = np.random.default_rng(seed).standard_t(3, size=(rows, dimension))
    return np.linalg.qr(heavy_tailed)[0] * np.sqrt(rows)


def by_leverage(vectors, rng):
    leverage = (vectors**2).sum(axis=1)
    while True:
        rows = rng.choice(len(vectors), 32, p=leverage / leverage.sum())
        yield rows, vectors[rows]


def fast_draws(vectors, gamma, rng):
    proposals = by_leverage(vectors, rng)
    return bss.barrier_draws(proposals, dimension=vectors.shape[1], gamma=gamma, rng=rng)


@pytest.mark.parametrize(("dimension", "gamma"), [(1, 0.3), (6, 0.2), (40, 0.5), (90, 0.8)])
def test_same_potential_and_law_on_the_same_draws(dimension, gamma):
    vectors, rng = whitened(150, dimension, 0), np.random.default_rng(1)
    literal, fast = Literal(vectors, gamma), bss.Barriers(dimension, gamma)
    sum_beta = 0.0
    while literal.running:
        assert sum_beta < 1
        phi, law, M = literal.look()
        rotated = vectors @ fast.basis
        quadratics = np.array([fast.quadratic(vector) for vector in rotated])
        assert fast.potential == pytest.approx(phi, rel=1e-9)
        np.testing.assert_allclose(quadratics / len(vectors) / fast.potential, law, rtol=1e-8)
        assert fast.envelope >= np.linalg.eigvalsh(M)[-1] * (1 - 1e-12)
        row = rng.choice(len(vectors), p=law / law.sum())
        draw = fast.step(row, rotated[row], quadratics[row])
        assert (draw.weight, draw.beta) == pytest.approx(literal.take(row), rel=1e-8)
        condition = ((vectors**2).sum(axis=1) / len(vectors) / law).max()
        assert draw.beta * condition <= draw.beta_k * (1 + 1e-9)
        sum_beta += draw.beta
    assert sum_beta >= 1


def test_first_three_draws_follow_the_literal_law():
    vectors, gamma, runs = whitened(4, 2, 3), 0.8, 6000
    expected = np.zeros((4, 4, 4))
    for path in np.ndindex(expected.shape):
        literal, expected[path] = Literal(vectors, gamma), runs
        for row in path:
            expected[path] *= literal.look()[1][row]
            literal.take(row)
    observed, rng = np.zeros_like(expected), np.random.default_rng(0)
    for _ in range(runs):
        observed[tuple(draw.row for draw in islice(fast_draws(vectors, gamma, rng), 3))] += 1
    common = expected > 5
    assert chisquare(observed[common], expected[common], sum_check=False).pvalue > 0.01
    # The test has the power to tell Algorithm 2 from plain leverage draws.
    first = expected.sum(axis=(1, 2)) / runs
    independent = runs * np.einsum("i,j,k->ijk", first, first, first)
    assert chisquare(observed[common], independent[common], sum_check=False).pvalue < 1e-6


def test_whole_runs_take_as_many_draws_as_literal_ones():
    vectors, rng = whitened(60, 5, 0), np.random.default_rng(0)
    gamma, literal_lengths = bss.gamma_for_epsilon(5.0, 5), []
    for _ in range(100):
        literal, length = Literal(vectors, gamma), 0
        while literal.running:
            law = literal.look()[1]
            literal.take(rng.choice(60, p=law / law.sum()))
            length += 1
        literal_lengths.append(length)
    lengths = [
        sequential.bss_for_epsilon(
            by_leverage(vectors, rng), dimension=5, epsilon=5.0, rng=rng
        ).coefficients.draws
        for _ in range(100)
    ]
    assert ks_2samp(lengths, literal_lengths, method="asymp").pvalue > 0.01


def assert_invariants(run, vectors):
    gamma, p = run.coefficients.gamma, vectors.shape[1]
    weighted = vectors[run.rows] * np.sqrt(run.weights)[:, None]
    spectrum = np.linalg.eigvalsh(weighted.T @ weighted)
    overshoot = gamma**2 / (p * (1 - gamma**2) * (1 - gamma))
    assert 1 <= run.coefficients.sum_beta < 1 + gamma**2 / (p * (1 - gamma**2))
    assert spectrum[0] > (1 - 2 * gamma) / (1 - gamma**2)
    assert spectrum[-1] < (1 + 2 * gamma) / (1 - gamma**2) + overshoot
    assert run.coefficients.max_beta_k <= gamma**2 / (1 - gamma**2) * (1 + 1e-12)


@settings(max_examples=25)
@given(st.integers(1, 14), st.floats(0.1, 20), st.integers(2, 12), st.integers(0, 2**32))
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
    X = np.random.default_rng(0).lognormal(sigma=0.5, size=(20_000, 2))
    return X, np.linalg.qr(Monomials(2)(X))[0] * np.sqrt(len(X))


@pytest.mark.parametrize("sampler", ["bss", "leverage", "uniform", "pivotal"])
def test_every_sampler_spends_the_budget_and_certifies_what_it_reached(pool, sampler):
    X, vectors = pool
    picked = labelwise.select(X, budget=150, family="polynomial", degree=2, sampler=sampler)
    weighted = vectors[picked.rows] * np.sqrt(picked.weights)[:, None]
    spectrum = np.linalg.eigvalsh(weighted.T @ weighted)
    assert len(set(picked.rows)) == 150
    assert picked.weights @ X[picked.rows, 0] == pytest.approx(X[:, 0].mean(), rel=0.2)
    assert picked.certificate.spectrum == pytest.approx((spectrum[0], spectrum[-1]))
    assert (picked.certificate.bound is None) == (sampler == "pivotal")
    assert ("outside the paper's" in picked.certificate.statement) == (sampler == "pivotal")


def test_mean_excess_error_is_within_epsilon(pool):
    X, vectors = pool
    y = np.sin(3 * X[:, 0]) * X[:, 1] ** 2
    residuals, excesses = y - vectors @ (vectors.T @ y) / len(y), []
    for seed in range(8):
        picked = labelwise.select(X, epsilon=0.2, degree=2, seed=seed)
        roots = np.sqrt(picked.weights)
        gap = np.linalg.lstsq(vectors[picked.rows] * roots[:, None], residuals[picked.rows] * roots)
        excesses.append(gap[0] @ gap[0] / np.mean(residuals**2))
        assert picked.certificate.bound <= picked.certificate.worst_case_bound <= 0.2
    assert np.mean(excesses) <= 0.2


@pytest.mark.parametrize(("sampler", "epsilon"), [("bss", 0.015), ("leverage", 0.5)])
def test_enough_draws_meet_definition_c4(pool, sampler, epsilon):
    certificate = labelwise.select(pool[0], epsilon=epsilon, degree=1, sampler=sampler).certificate
    assert certificate.definition_c4 == (certificate.max_beta_k <= epsilon / 2)
    assert 0.75 <= certificate.spectrum[0] <= certificate.spectrum[1] <= 1.25
    assert certificate.bound <= epsilon
    few = labelwise.select(pool[0], budget=6, degree=1, sampler=sampler).certificate
    assert not few.definition_c4


@pytest.mark.parametrize("sampler", ["bss", "leverage", "uniform", "pivotal"])
@pytest.mark.parametrize("budget", [59, 60])
def test_a_budget_near_the_pool_size_is_spent_exactly(sampler, budget):
    X = np.random.default_rng(0).standard_cauchy(size=(60, 2))
    picked = labelwise.select(X, budget=budget, degree=2, sampler=sampler)
    assert len(set(picked.rows)) == budget
    assert (picked.weights > 0).all()
