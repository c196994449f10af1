import tracemalloc

import numpy as np
import pandas as pd
import pytest

import labelwise
from labelwise.numerics.errors import InputError
from labelwise.numerics.models.screening import mistyped_labels, still_missed

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).uniform(-1, 1, (900, 3))
POOL, TEST = X[:600], X[600:]
QUICK = {"family": "kernel", "rounds": 2, "width": 4, "seed": 0}


def delay(X):
    return 1e-9 * np.exp(3 * X[:, 0] + 2 * X[:, 1] - X[:, 2] ** 2)


def smooth(X):
    return np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]


def learn(function, pool=POOL, **options):
    return labelwise.learn(pool, function(POOL).__getitem__, **{"budget": 48, **options})


def test_bounds_hold_for_predictions_intervals_and_the_stored_network(tmp_path):
    def share(X):
        return np.clip(50 + 90 * X[:, 0], 0, 100)

    learn(share, family="linear", bounds="y=0..100", study=tmp_path)
    model = labelwise.load(tmp_path)
    for values in (model.predict(TEST), *model.interval(TEST), model.network.predict(TEST)):
        assert values.min() >= 0 and values.max() <= 100
    assert model.predict(TEST).max() == 100
    assert learn(share, family="linear", bounds="", study=tmp_path).predict(TEST).max() > 100


def test_a_linear_fit_of_the_logarithm_recovers_an_exponential():
    model = learn(lambda X: np.exp(4 * X[:, 0] - X[:, 1]), family="linear", log="y")
    np.testing.assert_allclose(model.predict(TEST), np.exp(4 * TEST[:, 0] - TEST[:, 1]), rtol=1e-6)


def test_a_label_with_no_logarithm_is_named_and_kept(tmp_path):
    with pytest.raises(InputError, match=r"--log needs a positive y, but row \d+ has -"):
        learn(smooth, family="linear", log="y", study=tmp_path)
    model = labelwise.learn(POOL, lambda _: 1 / 0, log="", study=tmp_path)
    assert len(model.rows) == 48


def test_labels_that_span_decades_are_modelled_by_their_logarithm_unasked():
    model = learn(delay, **QUICK)
    assert "logarithm" in repr(model) and "relative error" in repr(model)
    assert np.median(np.abs(model.predict(TEST) / delay(TEST) - 1)) < 0.02
    assert model.interval(TEST)[0].min() > 0 and model.network.predict(TEST).min() > 0


def test_a_stray_input_and_a_mistyped_label_are_named_and_do_no_harm():
    pool = pd.DataFrame(POOL.copy(), columns=["a", "b", "c"])
    pool.loc[17, "a"] = 999999
    y, asked = smooth(POOL) + np.random.default_rng(1).normal(0, 0.02, len(POOL)), []

    def oracle(rows):
        asked.extend(rows)
        return np.where(rows == asked[0], y[rows] + 8, y[rows])

    with pytest.warns(UserWarning, match="Suspect") as notices:
        model = labelwise.learn(pool, oracle, budget=64, **QUICK)
    said = " ".join(str(notice.message) for notice in notices)
    assert "row 17 has a = 999999" in said
    assert f"row {asked[0]} has {y[asked[0]] + 8:.10g}" in said
    assert np.sqrt(np.mean((model.predict(TEST) - smooth(TEST)) ** 2)) < 0.03
    assert model.error.rmse < 0.06 and len(model.rows) == 64
    assert 17 not in asked
    assert model.extrapolated(pool)[17] and np.abs(model.predict(pool)).max() < 3


def test_a_suspect_that_the_full_model_predicts_is_cleared():
    misses = np.append([0.1, 30.0], np.linspace(-1, 1, 50))
    assert np.flatnonzero(still_missed(misses, np.arange(52) < 2)).tolist() == [1]


def test_predictions_follow_the_rows_when_an_array_is_changed_in_place():
    model, rows = learn(smooth, family="linear", width=2), TEST.copy()
    before = model.predict(rows).copy()
    model.predict(rows)[:] = 99
    low, high = model.interval(rows)
    assert (low <= before).all() and (before <= high).all()
    rows[:] = TEST[::-1]
    np.testing.assert_allclose(model.predict(rows), before[::-1])


def test_labels_that_bear_each_other_out_are_a_finding_and_no_typos():
    def corner(X):
        return np.where(X[:, 0] + X[:, 1] > 1.37, 100 + 20 * X[:, 2], 0) + 0.05 * np.sin(
            99 * X[:, 2]
        )

    model = learn(corner, **QUICK | {"budget": 96, "rounds": 4})
    assert np.sqrt(np.mean((model.predict(TEST) - corner(TEST)) ** 2)) < 0.6 * corner(TEST).std()


def test_a_trifling_miss_among_exact_labels_is_no_suspect():
    y = POOL[:60, 0] + 1e-4 * (np.arange(60) == 7)
    assert not mistyped_labels(POOL[:60], y, POOL[:60, 0], POOL).any()
    y[7] += 5
    assert np.flatnonzero(mistyped_labels(POOL[:60], y, POOL[:60, 0], POOL)).tolist() == [7]


def test_a_typo_among_thousands_of_inputs_is_found_without_a_matrix_of_their_pairs():
    wide = np.random.default_rng(0).normal(size=(300, 6000))
    truth = wide[:80, 0] + 0.5 * wide[:80, 1]
    y = truth + 100 * (np.arange(80) == 7)
    tracemalloc.start()
    suspects = mistyped_labels(wide[:80], y, truth, wide)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert np.flatnonzero(suspects).tolist() == [7]
    assert peak < 8 * 6000**2 / 2


@pytest.mark.parametrize(("slip", "suspects"), [(1, []), (10, [7]), (-1, [7])])
def test_a_far_out_row_may_carry_on_the_trend_but_not_slip_a_digit_or_a_sign(slip, suspects):
    rows = POOL[:100].copy()
    rows[7, 0] = 4
    truth = 3 * rows[:, 0] + rows[:, 1] + np.maximum(rows[:, 0] - 1, 0) ** 2
    y = np.where(np.arange(100) == 7, slip * truth, truth)
    found = mistyped_labels(rows, y, np.clip(truth, -6, 6), POOL)
    assert np.flatnonzero(found).tolist() == suspects


def test_the_exact_label_of_a_heavy_tail_is_fitted():
    pool = np.random.default_rng(0).lognormal(sigma=0.6, size=(2000, 2))
    pool[5, 1] = 18
    y = np.sin(3 * pool[:, 0]) + pool[:, 1] ** 2
    model = labelwise.learn(pool, y.__getitem__, budget=100, **QUICK)
    assert model.predict(pool[5:6]) == pytest.approx(y[5], rel=0.01)
