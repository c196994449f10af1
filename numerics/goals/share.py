"""How many of a pool's rows meet a condition, as draws that allow for the model's uncertainty."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from labelwise.numerics.arrays import Floats
from labelwise.numerics.goals.batch import priority_sample
from labelwise.numerics.goals.belief import Belief, Spread
from labelwise.numerics.goals.conditions import Condition

_DRAWS = 400
_DRAWN_ROWS = 1000
# The next two allow for what a tuned process leaves out. benchmarks/goals_limits.py checks them.
_WIDENING = 1.4
_WORTH_OF_A_HELD_OUT_LABEL = 0.7
# The offset and slope of log odds that need no correction, and how firmly that is expected.
_CALIBRATED = np.array([0.0, 1.0])
_PRECISION = np.diag([1.0, 16.0])


def count_draws(
    belief: Belief,
    condition: Condition,
    Z: Floats,
    *,
    spread: Spread,
    mass: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Each row of the sample Z stands for `mass` rows.

    The draws differ by how well the chances are calibrated, by the function, by the noise, and by
    which rows happen to be in the sample.
    """
    chances = belief.probability(spread, condition)
    doubt, odds = chances * (1 - chances), logit(chances)
    calibrated = [mass @ expit(a + b * odds) for a, b in _calibrations(belief, condition, rng)]

    appeal = np.log(mass * np.sqrt(doubt) + 1e-300)[:, None]
    places, stands_for = priority_sample(appeal, rng.exponential(size=len(Z)), _DRAWN_ROWS)
    size = spread.size[places]
    shifts = _WIDENING * size * belief.surrogate.deviations(Z[places], _DRAWS, rng)
    drawn = belief.probability(
        Spread(spread.centre[places] + shifts, np.zeros(()), size), condition
    )
    counts = mass @ chances + (drawn - chances[places]) @ (mass[places] * stands_for)
    # Widening should not move the centre, so these count only as ratios to their median.
    ratios = (counts.clip(0) + 1) / (max(np.median(counts), 0) + 1)

    noise = belief.surrogate.kernel.noise
    variance = mass @ (doubt * noise / (spread.variance + noise))
    variance += mass * (mass - 1) @ np.square(chances - mass @ chances / mass.sum())
    luck = np.sqrt(np.maximum(variance, 0)) * rng.standard_normal(_DRAWS)
    return np.asarray(np.clip(np.add(calibrated, 1) * ratios - 1 + luck, 0, mass.sum()))


def _calibrations(belief: Belief, condition: Condition, rng: np.random.Generator) -> Floats:
    """(draws, 2): offsets and slopes of the log odds that the held-out labels allow (Platt)."""
    limit = float(belief.surrogate.forward(condition.limit))
    met = replace(condition, limit=limit).holds(belief.surrogate.targets)
    odds = logit(belief.held_out_chances(condition)).clip(-8, 8)
    features, found = np.column_stack([np.ones(len(odds)), odds]), _CALIBRATED
    weighted = _WORTH_OF_A_HELD_OUT_LABEL * features.T
    for _ in range(12):  # halved Newton steps
        chances = expit(features @ found)
        precision = weighted * chances * (1 - chances) @ features + _PRECISION
        slope = weighted @ (met - chances) - _PRECISION @ (found - _CALIBRATED)
        found = found + np.linalg.solve(precision, slope) / 2
    draws = rng.multivariate_normal(found, np.linalg.inv(precision), _DRAWS)
    return np.maximum(draws, [-np.inf, 0.3])
