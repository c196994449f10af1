"""Leverage against a dense QR, and what scoring must not depend on."""

import random
from itertools import product
from math import prod
from operator import getitem

import dask.array
import numpy as np
import pandas as pd
import pytest
import zarr
from support import Recorder, score_only

import labelwise
from labelwise.numerics.features.moments import Moments, QuadraticForm
from labelwise.numerics.features.polynomial import Monomials
from labelwise.numerics.models.least_squares import weighted_least_squares
from labelwise.storage.pool import blocks
from labelwise.storage.study.folder import Study
from labelwise.tasks.runtime import workspace
from labelwise.tasks.runtime.compute import computing
from labelwise.tasks.runtime.job import InMemory, Job
from labelwise.tasks.runtime.session import running
from labelwise.tasks.scoring import leverage as scoring_stage

pytestmark = pytest.mark.slow


def score(folder, X, basis=None, monitor=None, **options):
    study, options = Study(folder), {"target": "y", "basis": basis and "own:basis", **options}
    with running(study, options) as settings, computing() as compute:
        scoring = score_only(
            Job(study, settings, compute, monitor or Recorder(), InMemory(X, None, basis))
        )
    return scoring, zarr.open_array(scoring.leverage.array.url, mode="r")[:]


def dense_leverage(basis):
    return len(basis) * (np.linalg.qr(basis)[0] ** 2).sum(axis=1)


def plain_monomials(X, degree):
    powers = [p for p in product(range(degree + 1), repeat=X.shape[1]) if sum(p) <= degree]
    raised = [np.vander(column, degree + 1, increasing=True).T for column in X.T]
    return np.column_stack([prod(map(getitem, raised, power)) for power in powers])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_monomials_are_exactly_those_of_the_total_degree():
    primes = np.array([[2.0, 3.0, 5.0, 7.0]])
    assert sorted(Monomials(3)(primes)[0]) == sorted(plain_monomials(primes, 3)[0])


@pytest.mark.parametrize(("inputs", "degree"), [(3, 1), (3, 4), (2, 10), (6, 3)])
def test_leverage_matches_a_dense_qr(tmp_path, rng, inputs, degree):
    X = rng.normal(size=(40_000, inputs))
    scoring, leverage = score(tmp_path, X, degree=degree)
    expected = dense_leverage(plain_monomials(X, degree))
    np.testing.assert_allclose(leverage, expected, rtol=1e-7)
    assert scoring.summary()["condition_number"] == pytest.approx(expected.max())
    assert scoring.whitener.rank == round(expected.mean())


def test_condition_number_1e8(tmp_path, rng):
    well_conditioned = rng.standard_t(5, size=(20_000, 8))
    rotation = np.linalg.qr(rng.normal(size=(8, 8)))[0]
    X = well_conditioned * np.logspace(0, -8, 8) @ rotation
    _, leverage = score(tmp_path, X, family="linear")
    expected = dense_leverage(np.column_stack([np.ones(len(X)), well_conditioned]))
    np.testing.assert_allclose(leverage, expected, rtol=1e-6)


@pytest.mark.parametrize("own_basis", [None, lambda X: plain_monomials(X, 2)])
def test_columns_scaled_from_1e_minus_18_to_1e9(tmp_path, rng, own_basis):
    X = rng.normal(size=(5000, 4)) + 3
    options = {} if own_basis else {"degree": 2}
    _, leverage = score(tmp_path, X * [1e-18, 1e-6, 1, 1e9], own_basis, **options)
    np.testing.assert_allclose(leverage, dense_leverage(plain_monomials(X, 2)), rtol=1e-8)


@pytest.mark.parametrize("outliers", [False, True])
def test_single_precision_is_used_only_where_it_is_safe(tmp_path, rng, monkeypatch, outliers):
    monkeypatch.setattr(scoring_stage, "SINGLE_PRECISION_WORK", 0)
    X = rng.normal(size=(40_000, 6))
    if outliers:
        X[12_345] = 25  # too rare for the sample, and it makes the monomials nearly collinear
    monitor = Recorder()
    _, leverage = score(tmp_path, X, monitor=monitor, degree=3)
    worst = np.abs(leverage / dense_leverage(plain_monomials(X, 3)) - 1).max()
    assert worst < 1e-9 if outliers else 1e-9 < worst < 2e-5
    assert monitor.work.count("Whitening the basis") == 1 + outliers


def test_the_rank_is_revealed(tmp_path, rng):
    a, b = rng.normal(size=(2, 3000))
    flag = rng.integers(2, size=3000) * 1.0
    X = np.column_stack([a, b, flag, a, 2 * a - b + 1, np.full(3000, 0.1)])
    scoring, leverage = score(tmp_path, X, degree=2)
    independent = np.column_stack([plain_monomials(X[:, :2], 2), flag, flag * a, flag * b])
    assert scoring.whitener.rank == 9
    np.testing.assert_allclose(leverage, dense_leverage(independent), rtol=1e-7)


@pytest.mark.parametrize("size", [1.0, 1e-5])
@pytest.mark.parametrize("sampler", ["bss", "auto"])
def test_a_direction_that_only_one_row_has_is_picked(rng, sampler, size):
    X = rng.normal(size=(70_000, 4))
    X[:, 3] = X[:, 0] - X[:, 1]
    X[41_234, 3] += size
    picked = labelwise.select(X, budget=40, family="linear", sampler=sampler)
    assert 41_234 in picked.rows
    assert picked.certificate.dimension == 5


def test_near_orthonormality_is_measured_on_unseen_rows(tmp_path, rng):
    small = score(tmp_path / "small", rng.normal(size=(400, 3)), degree=2)[0].check
    large = score(tmp_path / "large", rng.normal(size=(40_000, 3)), degree=2)[0].check
    assert small.c_left < 0.8 < large.c_left < 1 < large.c_right < 1.2 < small.c_right
    assert 0.001 < large.rho < small.rho / 4
    assert large.c_left >= 1 - large.rho * 9 - 0.1


def test_an_interrupted_pass_resumes_from_its_finished_blocks(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(workspace, "_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(workspace, "_WORK_PER_SAVING", 0)
    X, seen, limit = rng.normal(size=(20 * 16_384, 2)), [], [35 * 16_384]

    def basis(rows):
        seen.append(len(rows))
        if sum(seen) > limit[0]:
            raise KeyboardInterrupt
        return plain_monomials(rows, 2)

    with pytest.raises(KeyboardInterrupt):
        score(tmp_path / "broken", X, basis)
    seen.clear()
    monitor = Recorder()
    _, resumed = score(tmp_path / "broken", X, basis, monitor)
    assert "Whitening the basis" not in monitor.work
    assert 0 < sum(seen) < 0.8 * len(X)
    limit[0] = np.inf
    np.testing.assert_array_equal(resumed, score(tmp_path / "whole", X, basis)[1])


def test_every_kind_of_pool_gives_the_same_rows(tmp_path, rng):
    X = rng.normal(size=(40_000, 3)).round(6)
    frame = pd.DataFrame(X, columns=["c1", "c2", "c3"])
    frame.to_parquet(tmp_path / "pool.parquet")
    frame.to_csv(tmp_path / "pool.csv", index=False)
    np.save(tmp_path / "pool.npy", X)
    for version in (2, 3):
        zarr.create_array(
            tmp_path / f"v{version}.zarr", data=X, chunks=(7000, 2), zarr_format=version
        )
    pools = [
        frame,
        dask.array.from_array(X, chunks=(9000, 2)),
        zarr.open_array(tmp_path / "v2.zarr"),
        zarr.array(X),
        *(tmp_path / name for name in ("pool.parquet", "pool.csv", "pool.npy", "v3.zarr")),
    ]
    expected = labelwise.select(X, budget=60, degree=2, sampler="bss")
    for pool in pools:
        picked = labelwise.select(pool, budget=60, degree=2, sampler="bss")
        np.testing.assert_array_equal(picked.rows, expected.rows)
        np.testing.assert_array_equal(picked.weights, expected.weights)
    assert set(labelwise.select(X, budget=60, degree=2, sampler="bss", seed=1).rows) != set(
        expected.rows
    )


@pytest.mark.parametrize("chunk_rows", [1000, 16_384, 50_000])
def test_a_long_span_gives_the_same_values_however_it_is_read(tmp_path, monkeypatch, chunk_rows):
    monkeypatch.setattr(blocks, "_PIECE_CELLS", 1)
    X = np.arange(600_000.0).reshape(-1, 2)
    zarr.create_array(tmp_path / "pool.zarr", data=X, chunks=(chunk_rows, 2))
    span = blocks.Span(blocks.Handle(str(tmp_path / "pool.zarr")), 3, 16_384, len(X), (1,), None)
    numbers, values = zip(*span.blocks(), strict=True)
    assert numbers == tuple(range(3, 19))
    np.testing.assert_array_equal(np.concatenate(values), X[span.start :, 1:])
    np.testing.assert_array_equal(span.read(), X[span.start :, 1:])
    for rows in (np.array([span.start, len(X) - 1]), np.arange(span.start, len(X), 4096)):
        np.testing.assert_array_equal(span.take(rows), X[rows, 1:])


def test_the_global_random_state_is_untouched(rng):
    X = rng.normal(size=(500, 2))
    before = np.random.get_state(legacy=False), random.getstate()  # noqa: NPY002
    labelwise.select(X, budget=30, sampler="bss")
    labelwise.learn(X, lambda rows: X[rows, 0] ** 2, budget=30)
    np.testing.assert_equal((np.random.get_state(legacy=False), random.getstate()), before)  # noqa: NPY002


def test_least_squares_and_its_held_out_predictions(rng):
    vectors, y, weights = rng.normal(size=(30, 4)), rng.normal(size=30), rng.lognormal(size=30)

    def solve(rows):
        roots = np.sqrt(weights[rows])
        return np.linalg.lstsq(vectors[rows] * roots[:, None], y[rows] * roots)[0]

    fit = weighted_least_squares(vectors, y, weights)
    refitted = [vectors[row] @ solve(np.arange(30) != row) for row in range(30)]
    np.testing.assert_allclose(fit.coefficients, solve(slice(None)))
    np.testing.assert_allclose(fit.held_out, refitted)


@pytest.mark.parametrize(("inputs", "degree"), [(1, 2), (1, 5), (2, 3), (5, 2), (4, 4), (10, 3)])
def test_moments_give_the_gram_matrix_and_its_quadratic_forms(rng, inputs, degree):
    X, moments = rng.uniform(-1, 1, size=(2500, inputs)), Moments(inputs, degree)
    basis = Monomials(degree)(X)
    matrix = rng.normal(size=(basis.shape[1],) * 2)
    np.testing.assert_allclose(moments.gram(moments.sums(X)), basis.T @ basis, atol=1e-9)
    np.testing.assert_allclose(
        QuadraticForm(moments, matrix)(X.astype(np.float32)),
        np.einsum("ij,ij->i", basis @ matrix, basis),
        rtol=1e-5,
        atol=1e-4,
    )
