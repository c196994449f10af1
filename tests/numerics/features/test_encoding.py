from functools import reduce

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import make_pool, truth

import labelwise
from labelwise.numerics.features.encoding import ColumnStatistics, fit_encoding

pytestmark = pytest.mark.slow


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.integers(1, 7), st.sampled_from([0.0, 1e9]))
def test_inputs_are_standardised_however_the_pool_is_cut(seed, parts, offset):
    rng = np.random.default_rng(seed)
    raw = np.column_stack([rng.normal(size=90) + offset, rng.integers(3, size=90)])
    statistics = [ColumnStatistics.of(part, [0, 3]) for part in np.array_split(raw, parts)]
    merged = reduce(ColumnStatistics.merge, statistics)
    inputs = fit_encoding(merged, ["number", "category"], [0, 3]).encoding(raw)
    np.testing.assert_allclose(inputs.mean(axis=0), 0, atol=1e-5)
    np.testing.assert_allclose(inputs.std(axis=0), 1, rtol=1e-5)


def test_constant_and_repeated_columns_are_left_out_with_a_notice():
    frame = make_pool().drop(columns="y").assign(same=lambda f: f["a"], flat=3.0)
    with pytest.warns(UserWarning, match="is not used") as notices:
        model = labelwise.learn(frame, lambda rows: truth(frame)[rows], budget=40, degree=2)
    assert {str(notice.message) for notice in notices} == {
        "Column 'flat' is not used: it is constant.",
        "Column 'same' is not used: it repeats 'a'.",
    }
    assert len(model.network.W) == 5


def test_missing_values_and_dates_become_inputs():
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1500, size=800), "D")
    frame = pd.DataFrame({"when": days, "x": np.where(rng.random(800) < 0.2, np.nan, 1.0)})
    y = np.sin(2 * np.pi * days.day_of_year.to_numpy() / 365.25) + 3 * frame["x"].isna().to_numpy()
    model = labelwise.learn(frame, lambda rows: y[rows], budget=60, family="linear")
    np.testing.assert_allclose(model.predict(frame), y, atol=0.03)


def test_prediction_takes_reordered_columns_and_unseen_categories():
    frame = make_pool().drop(columns="y")
    model = labelwise.learn(frame, lambda rows: truth(frame)[rows], budget=40, degree=2)
    np.testing.assert_array_equal(model.predict(frame[["kind", "b", "a"]]), model.predict(frame))
    novel = pd.DataFrame({"a": [0, 0, 40], "b": 0.0, "kind": ["pink", "red", "red"]})
    usual = truth(novel.assign(kind=frame["kind"].mode()[0]))[0]
    assert model.predict(novel)[:2] == pytest.approx([usual, 1.5])
    assert model.extrapolated(novel).tolist() == [True, False, True]
    assert model.predict(frame[:0]).shape == (0,)
    with pytest.raises(labelwise.InputError, match="lacks the columns 'a', 'kind'"):
        model.predict(frame[["b"]])


@pytest.mark.parametrize("name", ["y", "Y_"])
def test_a_column_named_like_the_default_target_stays_an_input(name):
    frame = make_pool()[["a", "b"]].rename(columns={"b": name})
    assert labelwise.select(frame, budget=10, family="linear").certificate.dimension == 3
