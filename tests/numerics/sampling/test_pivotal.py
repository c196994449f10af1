import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labelwise.numerics.features.polynomial import Monomials
from labelwise.numerics.sampling.balancing import balanced_sample
from labelwise.numerics.sampling.pivotal import inclusion_probabilities, pivotal_sample

pytestmark = pytest.mark.slow


@settings(max_examples=25)
@given(st.integers(1, 300), st.floats(0, 1), st.integers(0, 2**32), st.booleans())
def test_exactly_the_count_is_picked(rows, share, seed, repeated_points):
    rng, count = np.random.default_rng(seed), max(1, round(share**2 * rows))
    points = rng.integers(2, size=(rows, 2)) * 1.0 if repeated_points else rng.random((rows, 2))
    scores, basis = rng.lognormal(sigma=2, size=rows), Monomials(1)(points)
    assert inclusion_probabilities(scores, count).sum() == pytest.approx(count)
    sample = balanced_sample(points, scores, count, vectors=basis.__getitem__, rng=rng)
    assert len(set(sample.positions)) == len(sample.positions) == count
    assert ((sample.probabilities > 0) & (sample.probabilities <= 1)).all()


def test_each_row_is_picked_as_often_as_its_weight_says():
    rng, rows, repeats = np.random.default_rng(0), 120, 250
    points, scores = rng.normal(size=(rows, 2)), rng.lognormal(sigma=0.8, size=rows)
    basis, counts, chances = Monomials(1)(points), np.zeros(rows), np.zeros(rows)
    for _ in range(repeats):
        sample = balanced_sample(points, scores, 24, vectors=basis.__getitem__, rng=rng)
        counts[sample.positions] += 1
        chances[sample.positions] = sample.probabilities
    deviations = (counts - repeats * chances) / np.sqrt(repeats * chances * (1 - chances) + 1e-9)
    assert chances.sum() == pytest.approx(24)
    assert np.abs(deviations).max() < 4
    assert np.mean(deviations**2) < 1.4


def test_a_coarse_tree_keeps_the_marginals():
    rng = np.random.default_rng(0)
    points, chances = rng.normal(size=(60, 2)), inclusion_probabilities(rng.lognormal(size=60), 20)
    samples = np.array([pivotal_sample(points, chances, rng, leaf_picks=8) for _ in range(800)])
    np.testing.assert_allclose(np.bincount(samples.ravel()) / 800, chances, atol=0.055)


def test_spreading_and_balancing_each_lower_the_excess_error():
    rng = np.random.default_rng(0)
    points = rng.uniform(-2, 2, size=(3000, 3))
    vectors = np.linalg.qr(Monomials(2)(points))[0] * np.sqrt(len(points))
    y, scores = np.sin(points[:, 0] * points[:, 1]) + points[:, 2] ** 3, (vectors**2).sum(axis=1)
    residuals, chances = y - vectors @ (vectors.T @ y) / len(y), inclusion_probabilities(scores, 80)

    def excess(rows, probabilities):
        roots = probabilities**-0.5
        gap = np.linalg.lstsq(vectors[rows] * roots[:, None], residuals[rows] * roots)[0]
        return gap @ gap

    independent, spread, balanced = [], [], []
    for _ in range(12):
        rows = rng.choice(len(points), 80, p=chances / 80)
        independent.append(excess(rows, chances[rows]))
        rows = pivotal_sample(points, chances, rng)
        spread.append(excess(rows, chances[rows]))
        sample = balanced_sample(points, scores, 80, vectors=vectors.__getitem__, rng=rng)
        balanced.append(excess(sample.positions, sample.probabilities))
    assert np.mean(balanced) < 0.75 * np.mean(spread) < 0.75 * np.mean(independent)
