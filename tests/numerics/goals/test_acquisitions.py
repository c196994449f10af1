"""The arithmetic behind the goals, against naive versions of it."""

from itertools import product

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import check_grad
from scipy.stats import norm

from labelwise import InputError
from labelwise.numerics.features.target_scale import TargetScale
from labelwise.numerics.features.warping import input_warp
from labelwise.numerics.goals import surrogate
from labelwise.numerics.goals.batch import Candidates, Outlook, leaders, priority_sample
from labelwise.numerics.goals.belief import Belief
from labelwise.numerics.goals.conditions import Condition, parse_condition
from labelwise.numerics.goals.first_design import FirstDesign
from labelwise.numerics.goals.limit import Limits
from labelwise.numerics.goals.optimum import Optimum, log_improvement
from labelwise.numerics.goals.pareto import corners, on_front
from labelwise.numerics.goals.question import parse_question
from labelwise.numerics.goals.surrogate import Inputs, fit_surrogate

Z = np.random.default_rng(0).uniform(-1.7, 1.7, (400, 2))
INPUTS = Inputs(input_warp(Z), np.arange(2))
Y = np.sin(2 * Z[:, 0]) + Z[:, 1]
NOISY = Y + 0.3 * np.random.default_rng(1).standard_normal(len(Y))


@pytest.fixture(scope="module")
def fitted():
    return fit_surrogate(Z[:60], NOISY[:60], INPUTS)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("stress>300", ("stress", ">", 300)),
        (" T (K) ≤ −1e-3 ", ("T (K)", "<=", -0.001)),
        ("'mass' >= .5", ("mass", ">=", 0.5)),
    ],
)
def test_conditions_are_read(text, expected):
    assert parse_condition(text) == Condition(*expected)


@pytest.mark.parametrize(
    "text", ["y", "y == 3", "y => 3", "1 < y < 2", "y > nan", "y > 3 kg", "y > exit()", "> 3"]
)
def test_other_text_is_refused(text):
    with pytest.raises(InputError, match="condition"):
        parse_condition(text, ["y"])


def test_requirements_that_exclude_each_other_are_refused():
    assert parse_question(maximize=["a"], require=["b >= 1", "b <= 1"]).targets == ["a", "b"]
    with pytest.raises(InputError, match="No row can meet both"):
        parse_question(maximize=["a"], require=["b > 1", "b <= 1"])


@pytest.mark.parametrize("lead", [-12.0, -1.0, 0.0, 2.5])
def test_expected_improvement_is_its_integral(lead):
    integral = quad(lambda gain: gain * norm.pdf(gain, lead, 2), 0, 40, epsabs=0)[0]
    assert log_improvement(np.array(lead), np.array(2.0)) == pytest.approx(np.log(integral))


def test_a_point_improves_the_front_just_when_it_is_above_a_corner():
    values = np.random.default_rng(0).integers(1, 6, (25, 3)).astype(float)
    beaten = [((values >= row).all(axis=1) & (values > row).any(axis=1)).any() for row in values]
    assert on_front(values).tolist() == [not each for each in beaten]
    found = corners(values[on_front(values)], np.zeros(3))
    for point in product(np.arange(0.5, 6), repeat=3):
        assert (found < point).all(axis=1).any() != (values >= point).all(axis=1).any()


def test_a_priority_sample_is_unbiased_and_can_be_drawn_in_parts():
    rng, totals = np.random.default_rng(0), []
    appeal = np.column_stack([Y, -Y])
    for _ in range(300):
        drawn, mass = priority_sample(appeal, luck := rng.exponential(size=len(Y)), 20)
        totals.append(mass @ Y[drawn] ** 2)
    assert np.mean(totals) == pytest.approx(Y @ Y, rel=0.03)
    keys = appeal + luck[:, None]
    kept = np.append(leaders(keys[:150], 21), 150 + leaders(keys[150:], 21))
    again, same = priority_sample(appeal[kept], luck[kept], 20)
    assert (kept[again].tolist(), same.tolist()) == (drawn.tolist(), mass.tolist())


def test_the_evidence_has_the_right_gradient(monkeypatch):
    minimize, errors = surrogate.minimize, []

    def checking(loss, start, **options):
        errors.append(check_grad(lambda x: loss(x)[0], lambda x: loss(x)[1], start + 0.1))
        return minimize(loss, start, **options)

    monkeypatch.setattr(surrogate, "minimize", checking)
    fit_surrogate(Z[:20], NOISY[:20], INPUTS)
    assert max(errors) < 1e-3


def test_a_few_inputs_stand_out_among_many():
    wide = np.random.default_rng(0).uniform(-1.7, 1.7, (400, 40))
    y, inputs = np.sin(2 * wide[:, 0]) + wide[:, 1], Inputs(input_warp(wide), np.arange(40))
    found = fit_surrogate(wide[:60], y[:60], inputs)
    assert np.std(found.inverse(found.moments(wide)[0]) - y) < 0.1


def test_a_pick_lowers_the_variance_as_a_label_would(fitted):
    outlook, covariance = Outlook.of(fitted, Z[60:90]), fitted.covariance(Z[60:90])
    outlook.observe(3)
    explained = covariance[3] ** 2 / (covariance[3, 3] + fitted.kernel.noise)
    np.testing.assert_allclose(outlook.variance, covariance.diagonal() - explained)


def test_chances_and_intervals_match_what_new_labels_do(fitted):
    belief = Belief.of(fitted)
    spread, new = belief.spread(Z[60:]), NOISY[60:]
    _, low, high = belief.quantiles(spread, noisy=True).T
    assert 0.82 < ((low < new) & (new < high)).mean() < 0.97
    chances = belief.probability(spread, Condition("y", ">", 1))
    assert chances.mean() == pytest.approx((new > 1).mean(), abs=0.04)
    np.testing.assert_allclose(belief.probability(spread, Condition("y", "<=", 1)), 1 - chances)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_do_not_matter(fitted, unit):
    scaled = fit_surrogate(Z[:60], unit * NOISY[:60], INPUTS)
    np.testing.assert_allclose(scaled.moments(Z)[0], fitted.moments(Z)[0], atol=1e-4)


def test_nothing_is_believed_beyond_the_bounds():
    labels = np.clip(NOISY[:40], 0, 1)
    belief = Belief.of(fit_surrogate(Z[:40], labels, INPUTS, TargetScale(0, 1)))
    ends = belief.quantiles(spread := belief.spread(Z), noisy=True)
    assert (ends.min(), ends.max()) == (0, 1)
    assert not belief.probability(spread, Condition("y", ">", 1)).any()


@pytest.mark.parametrize("kind", ["first", "optimum", "limits"])
def test_a_batch_holds_no_twins_and_shuns_tried_and_dear_rows(kind):
    surrogates = {"y": fit_surrogate(Z[:12], Y[:12], INPUTS)}
    acquisition = {
        "first": FirstDesign(INPUTS, Z[:12], to_the_edges=False),
        "optimum": Optimum(parse_question(maximize=["y"]), surrogates, Z[:12], 0.5),
        "limits": Limits((Condition("y", ">", 1),), surrogates, 0.5),
    }[kind]
    twins, ones = np.vstack([Z[12:212], Z[12:212]]), np.ones(400)
    picks = np.array(list(acquisition.choose(Candidates(twins, ones, ones), 8)))
    assert len(set(picks % 200)) == 8

    after = np.vstack([twins[picks[:1]], twins])
    candidates = Candidates(after, np.append(0, ones), np.ones(401), tried=1)
    assert (next(acquisition.choose(candidates, 1)) - 1) % 200 != picks[0] % 200

    prices = np.where(np.arange(400) % 200 == picks[0] % 200, 1e3, 1)
    assert prices[next(acquisition.choose(Candidates(twins, ones, prices), 1))] == 1
