import numpy as np
import pytest

from labelwise.numerics.analysis.distribution import QUANTILES, pool_summaries
from labelwise.numerics.analysis.sensitivity import sobol
from labelwise.numerics.analysis.sensitivity_dependence import correlation_ratios, links
from labelwise.numerics.analysis.sensitivity_effects import accumulated_effect, level_effect


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def certain(rows):
    return np.zeros((2, len(rows)))


def indices(function, sample, rng, inputs=None):
    inputs = np.arange(sample.shape[1]) if inputs is None else np.array(inputs)
    return sobol(function, certain, sample, inputs=inputs, used=np.unique(inputs), rng=rng)


def test_one_input_explains_everything(rng):
    first, total = indices(lambda X: X[:, 0] ** 2, rng.normal(size=(5000, 1)), rng)
    assert (first[0, 0], total[0, 0]) == pytest.approx((1, 1), abs=0.02)


def test_the_columns_of_one_input_vary_together(rng):
    a, b = rng.normal(size=(2, 20_000))
    # Varied apart, the first two columns would add variance that they do not have.
    found = indices(lambda X: X[:, 0] - X[:, 1] + X[:, 2], np.c_[2 * a, a, b], rng, [0, 0, 1])
    assert found.total[0] == pytest.approx([0.5, 0.5], abs=0.02)


def test_a_rare_bit_is_found_among_hundreds_of_inputs(rng):
    sample = (rng.random((4000, 300)) < 0.03).astype(float)
    first, total = indices(lambda X: 2 * X[:, 250] + X[:, 7], sample, rng)
    shares = sample[:, [250, 7]].var(axis=0) * [4, 1]
    assert total[0, [250, 7]] == pytest.approx(shares / shares.sum(), abs=0.05)
    assert np.count_nonzero(total[0] > 1e-9) == np.count_nonzero(first[0] > 1e-9) == 2


def test_dependence_is_found_where_there_is_no_correlation(rng):
    a, b, c = rng.normal(size=(3, 4000))
    sample, every = np.c_[a, a**2 + 0.3 * b, c], np.arange(3)
    found = links(sample, np.zeros(3, bool), every, every)
    assert [(link.column, link.other) for link in found] == [(0, 1), (1, 0)]


def test_an_input_alone_explains_its_squared_correlation(rng):
    a, b, c = rng.normal(size=(3, 4000))
    sample = np.c_[a, 0.8 * a + 0.6 * b, c]
    ratios = correlation_ratios(sample, np.zeros(3, bool), a, certain(a), unseen=1)
    assert ratios[0] == pytest.approx([1, 0.64, 0], abs=0.02)


def test_an_effect_is_not_credited_to_a_correlated_input(rng):
    a, b = rng.normal(size=(2, 2000))
    sample = np.c_[a, a + 0.2 * b]
    sample[::50, 0] = np.nan

    def predict(X):
        return np.nan_to_num(X[:, 0]) ** 2 + 3 * X[:, 1]

    places, (change, _, _) = accumulated_effect(predict, certain, sample, 0)
    assert change == pytest.approx(places**2 - 1, abs=0.1)


def test_levels_are_ranked_by_their_effect(rng):
    sample = np.c_[rng.integers(3, size=900), rng.normal(size=900)]
    effect = level_effect(lambda X: 6.0 * (X[:, 0] == 1) + X[:, 0] + X[:, 1], certain, sample, 0)
    assert effect.places.tolist() == [1, 2, 0]
    assert effect.change[0] == pytest.approx([4, -1, -3], abs=0.3)


def test_a_pool_that_is_all_labelled_leaves_no_doubt(rng):
    labels = rng.normal(size=101)
    found = pool_summaries(labels, np.empty((2, 0)), others=0, sampled=0, rng=rng)
    exact = [labels.mean(), labels.std(), *np.quantile(labels, QUANTILES)]
    np.testing.assert_allclose(found, [exact] * 3)


def test_a_sample_of_a_large_pool_has_its_standard_error(rng):
    possible = np.tile(rng.normal(size=400), (300, 1))
    _, low, high = pool_summaries(np.empty(0), possible, others=10**8, sampled=400, rng=rng)[:, 0]
    assert high - low == pytest.approx(2 * 1.645 / 20, rel=0.2)
