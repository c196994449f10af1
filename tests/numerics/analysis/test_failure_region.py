"""The region where labelling fails, learned from a hundred tries."""

import numpy as np
import pytest

from labelwise.numerics.analysis.assessment import Assessment, assess
from labelwise.numerics.goals.feasibility import FailureRegion, worth_trying

ROWS = np.random.default_rng(0).uniform(-1.7, 1.7, size=(2000, 6))
TRIED, FRESH = ROWS[:120], ROWS[120:]
REGIONS = {
    "one input": lambda Z: Z[:, 3] > 1.0,
    "a corner": lambda Z: (Z[:, 0] > 0.2) & (Z[:, 4] < -0.2),
    "an island": lambda Z: np.hypot(Z[:, 1], Z[:, 2]) < 0.85,
}


@pytest.mark.parametrize("shape", REGIONS)
def test_the_region_is_found_and_little_else(shape):
    fails = REGIONS[shape]
    inside = FailureRegion.fit(TRIED[~fails(TRIED)], TRIED[fails(TRIED)]).contains(FRESH)
    assert inside[fails(FRESH)].mean() > 0.85
    assert inside[~fails(FRESH)].mean() < 0.1


@pytest.mark.parametrize("seed", range(4))
def test_failures_that_strike_anywhere_rule_out_no_row(seed):
    fails = np.random.default_rng(seed).random(len(TRIED)) < 0.2
    places, chances = worth_trying(FRESH, TRIED[~fails], TRIED[fails], count=10)
    assert len(places) == len(FRESH)
    assert (chances == 1).all()


def test_the_safest_rows_of_the_region_fill_a_round_that_the_rest_cannot():
    fails, candidates = REGIONS["one input"](TRIED), np.zeros((4, 6))
    candidates[:, 3] = [1.5, -1, 1.0, 0]
    for count, expected in [(1, [1, 3]), (3, [1, 2, 3])]:
        places, _ = worth_trying(candidates, TRIED[~fails], TRIED[fails], count=count)
        assert places.tolist() == expected


def test_a_stored_assessment_flags_the_region_and_leaves_it_out():
    fails = REGIONS["one input"]
    Z, failed = TRIED[~fails(TRIED)], TRIED[fails(TRIED)]
    y = Z[:, 0] + 0.1 * Z[:, 1]
    wild = np.where(fails(FRESH), 100, FRESH[:, 0])
    made = assess(
        Z, y, Z[:, 0], mass=np.ones(len(y)), reference=FRESH, predictions=wild, failed=failed
    )
    restored = Assessment.from_arrays(made.to_arrays())
    assert restored.left_out == pytest.approx(fails(FRESH).mean(), abs=0.05)
    assert restored.extrapolated(FRESH)[fails(FRESH)].mean() > 0.95
    assert restored.spread == pytest.approx(FRESH[:, 0].std(), rel=0.1)
