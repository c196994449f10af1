"""The series for long length scales, against the kernel in double precision."""

import numpy as np
import pytest

from labelwise.numerics.models.gp import series
from labelwise.numerics.models.gp.matern import matern_sums, matern_tiles

TOLERANCE = 1e-5


def exact_sums(points, anchors, weights, smoothness):
    return np.vstack([part for _, part in matern_tiles(points, anchors, smoothness)]) @ weights


def problem(spread):
    rng = np.random.default_rng(0)
    points, anchors = (spread * rng.normal(size=(rows, 4)) for rows in (3000, 100))
    return points, anchors, 1000 * rng.normal(size=len(anchors))


@pytest.mark.parametrize("smoothness", [1.5, 2.5, np.inf])
@pytest.mark.parametrize("spread", [1e-4, 0.02, 0.06, 0.15, 3.0])
def test_near_and_far_rows_are_summed_within_the_tolerance(smoothness, spread):
    points, anchors, weights = problem(spread)
    sums = series.series_sums(points, anchors, weights, smoothness, TOLERANCE)
    errors = sums - exact_sums(points, anchors, weights, smoothness)
    assert np.sqrt(np.mean(errors**2)) < TOLERANCE
    assert np.abs(errors).max() < 10 * TOLERANCE


@pytest.mark.parametrize("smoothness", [1.5, 2.5, np.inf])
def test_near_rows_take_the_series_where_plain_single_precision_fails(smoothness, monkeypatch):
    points, anchors, weights = problem(0.01)
    single = matern_sums(points, anchors.astype("f4"), weights.astype("f4"), smoothness)
    assert np.std(single - exact_sums(points, anchors, weights, smoothness)) > 10 * TOLERANCE

    points[7] = 5.0
    monkeypatch.setattr(series, "matern_sums", lambda far, *_: np.full(len(far), np.nan))
    sums = series.series_sums(points, anchors, weights, smoothness, TOLERANCE)
    assert np.flatnonzero(np.isnan(sums)).tolist() == [7]
