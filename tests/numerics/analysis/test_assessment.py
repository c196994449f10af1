"""Error estimates and intervals, where the truth is known and the labelled rows are biased."""

import numpy as np
import pytest

from labelwise.numerics.analysis.assessment import Assessment, assess
from labelwise.numerics.analysis.difficulty import Difficulty
from labelwise.numerics.analysis.support import Support
from labelwise.numerics.features.target_scale import TargetScale
from labelwise.numerics.models.least_squares import weighted_least_squares

POOL = np.random.default_rng(0).normal(size=(2000, 2))
NOISE = 0.2 * np.exp(0.6 * POOL[:, 0])
TRUE_RMSE = np.sqrt(np.mean(NOISE**2))


def assess_first_input(Z, y, held_out, pool=POOL):
    return assess(Z, y, held_out, mass=np.ones(len(y)), reference=pool, predictions=pool[:, 0])


def biased_assessment(seed, count=300, unit=1.0, **options):
    """Labels favour the noisy end of the pool."""
    rng = np.random.default_rng(seed)
    rows = rng.choice(len(POOL), count, p=NOISE / NOISE.sum())
    y = POOL[rows, 0] + NOISE[rows] * rng.normal(size=count)
    defaults = {"mass": 1 / NOISE[rows], "reference": POOL, "predictions": unit * POOL[:, 0]}
    return assess(POOL[rows], unit * y, unit * POOL[rows, 0], **defaults | options)


@pytest.fixture(scope="module")
def assessments():
    return [biased_assessment(seed) for seed in range(40)]


@pytest.mark.slow
def test_the_estimate_is_unbiased_and_its_interval_covers(assessments):
    assert np.mean([each.rmse for each in assessments]) == pytest.approx(TRUE_RMSE, rel=0.03)
    assert np.mean([each.rmse_low < TRUE_RMSE < each.rmse_high for each in assessments]) >= 0.8
    assert np.median([each.rmse_high / each.rmse_low for each in assessments]) < 1.4
    spread = np.hypot(POOL[:, 0].std(), TRUE_RMSE)
    assert np.mean([each.spread for each in assessments]) == pytest.approx(spread, rel=0.03)


def test_prediction_intervals_cover_at_both_ends(assessments):
    y = POOL[:, 0] + NOISE * np.random.default_rng(1).normal(size=len(POOL))
    bounds = np.array([each.interval(POOL, POOL[:, 0]) for each in assessments])
    covered = ((bounds[:, 0] <= y) & (y <= bounds[:, 1])).mean(axis=0)
    assert 0.88 < covered.mean() < 0.92
    for end in (POOL[:, 0] < -0.5, POOL[:, 0] > 0.5):
        assert 0.85 < covered[end].mean() < 0.95


def test_wrong_masses_are_mostly_corrected_by_the_predictions():
    estimates = [biased_assessment(seed, mass=np.ones(300)).rmse for seed in range(5)]
    assert np.mean(estimates) == pytest.approx(TRUE_RMSE, rel=0.15)


def test_the_estimate_follows_the_units(assessments):
    rmse = assessments[0].rmse
    assert biased_assessment(0, unit=1e200).rmse == pytest.approx(1e200 * rmse)


@pytest.mark.parametrize(
    ("held_out", "reason"), [(np.zeros(3), "at least 12"), (np.full(20, np.inf), "more labels")]
)
def test_an_error_that_cannot_be_estimated_says_why(held_out, reason):
    Z = POOL[: len(held_out)]
    made = assess_first_input(Z, Z[:, 0], held_out)
    restored = Assessment.from_arrays(made.to_arrays())
    assert restored.rmse is restored.rmse_low is restored.rmse_high is None
    assert reason in restored.reason
    assert np.isnan(restored.interval(Z, Z[:, 0])).all()


@pytest.mark.filterwarnings("error")
def test_a_perfect_fit_has_no_error():
    Z, y = POOL[:40], POOL[:40, 0]
    made = assess_first_input(Z, y, y)
    assert made.rmse == made.rmse_high == 0
    np.testing.assert_array_equal(made.interval(Z, y), [y, y])


def test_extrapolation_is_flagged_beyond_ranges_and_off_the_pool(tmp_path):
    rng = np.random.default_rng(2)
    along = rng.uniform(-2, 2, size=6000)
    rows = np.column_stack([along, along**2 + 0.05 * rng.normal(size=6000)])
    Z, y = rows[:20], along[:20]
    made = assess_first_input(Z, y, y, rows[:3000])
    np.savez(tmp_path / "assessment.npz", **made.to_arrays())
    restored = Assessment.from_arrays(np.load(tmp_path / "assessment.npz"))
    assert restored.extrapolated(rows[3000:]).mean() < 0.01
    assert restored.extrapolated(np.array([[2.5, 4.0], [0.0, 3.0]])).all()


@pytest.mark.parametrize("kind", ["skewed", "rare bits"])
def test_new_rows_like_a_wide_pool_are_seldom_flagged(kind):
    rng = np.random.default_rng(3)
    rows = rng.lognormal(size=(900, 150)) if kind == "skewed" else rng.random((900, 150)) < 0.01
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    support = Support.fit(rows[:50], rows[:500])
    assert support.excludes(rows[500:]).mean() < 0.05
    assert support.excludes(rows[500:] + 4).all()


def test_the_difficulty_of_least_squares_is_the_variance_of_its_errors():
    rng = np.random.default_rng(4)
    vectors, fresh, mass = rng.normal(size=(14, 4)), rng.normal(size=(5, 4)), rng.uniform(1, 4, 14)
    # The fit is linear in the labels, so its response to each label's noise gives the variances.
    fits = [weighted_least_squares(vectors, noise, mass / mass.sum()) for noise in np.eye(14)]
    difficulty = Difficulty.of_least_squares(vectors, mass, fresh)
    left_out = np.square(np.eye(14) - [fit.held_out for fit in fits]).sum(axis=0)
    np.testing.assert_allclose(difficulty.left_out, left_out, rtol=1e-5)
    pool = 1 + np.square([fresh @ fit.coefficients for fit in fits]).sum(axis=0)
    np.testing.assert_allclose(difficulty.pool, pool, rtol=1e-5)


def test_labels_that_were_harder_than_the_pool_count_for_less_and_widen_the_interval():
    even, hard = (
        biased_assessment(0, difficulty=Difficulty(np.full(300, own), np.full(2000, 2.0), False))
        for own in (2.0, 8.0)
    )
    assert hard.rmse == pytest.approx(even.rmse / 2, rel=0.15)
    assert hard.rmse_high / hard.rmse_low > 1.3 * even.rmse_high / even.rmse_low


def test_the_baseline_is_the_pools_when_the_labels_are_its_extremes():
    pool = POOL**3
    Z = pool[np.argsort(pool[:, 0])[np.r_[:15, 100:2000:200, -15:0]]]
    y = Z[:, 0] + 0.1 * np.random.default_rng(5).normal(size=len(Z))
    assert y.std() > 5 * pool[:, 0].std()
    assert assess_first_input(Z, y, Z[:, 0], pool).spread == pytest.approx(
        pool[:, 0].std(), rel=0.1
    )


def test_a_target_on_a_log_scale_has_a_relative_error_and_positive_intervals():
    guesses = np.exp(3 * POOL[:, 0])
    y = guesses * np.exp(0.1 * POOL[:, 1])
    options = {"reference": POOL, "predictions": guesses, "scale": TargetScale(log=True)}
    made = assess(POOL[:400], y[:400], guesses[:400], mass=np.ones(400), **options)
    assert made.relative == pytest.approx(np.median(np.abs(guesses / y - 1)), rel=0.15)
    low, high = made.interval(POOL, guesses)
    assert low.min() > 0
    assert 0.86 < np.mean((low <= y) & (y <= high)) < 0.94


@pytest.mark.parametrize("known", [40, 3000])
def test_a_row_is_excluded_only_if_it_is_far_from_every_anchor(known):
    rng = np.random.default_rng(6)
    pool, rows = rng.normal(size=(known, 4)), 2 * rng.normal(size=(5000, 4))
    support = Support.fit(pool[:10], pool)
    distances = np.linalg.norm((rows @ support.whitening)[:, None] - support.anchors, axis=2)
    in_range = ((support.bounds[0] <= rows) & (rows <= support.bounds[1])).all(axis=1)
    is_near = distances.min(axis=1) <= support.radius
    assert (in_range & ~is_near).any()
    assert (support.excludes(rows) == ~(in_range & is_near)).all()


def stated(variance, *, inputs=2, error=0.3):
    """Of 64 labels, whose held-out errors have this variance in units of the noise's."""
    rng = np.random.default_rng(8)
    pool = rng.normal(size=(500, inputs))
    Z, difficulty = pool[:64], Difficulty(np.full(64, variance), np.full(500, variance), True)
    y, given = Z[:, 0] + error * rng.normal(size=64), {"predictions": pool[:, 0]}
    return assess(Z, y, Z[:, 0], mass=np.ones(64), reference=pool, difficulty=difficulty, **given)


def test_error_that_is_not_noise_raises_the_high_end_alone():
    noisy, exact = stated(1.01), stated(100.0)
    assert exact.rmse_high / exact.rmse > 1.15 * noisy.rmse_high / noisy.rmse
    assert exact.rmse_low / exact.rmse == pytest.approx(noisy.rmse_low / noisy.rmse, rel=0.01)


def test_many_length_scales_that_fit_the_labels_exactly_are_doubted_most():
    assert stated(100.0, inputs=100).rmse > 1.4 * stated(1.01, inputs=100).rmse
    assert stated(100.0, inputs=200).rmse == pytest.approx(stated(1.01, inputs=200).rmse)


def test_only_a_smooth_and_exact_target_is_forecast_to_gain_much():
    rough, smooth, noisy = stated(100.0), stated(100.0, error=0.005), stated(1.01, error=0.005)
    assert 0.8 < rough.forecast.value / rough.rmse < 0.9
    assert smooth.forecast.value / smooth.rmse < 0.5
    assert noisy.forecast.value / noisy.rmse > 0.99
