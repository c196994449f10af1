"""What a target's label would be at any row, as a distribution.

The surrogate gives a centre and a deviation, and the study's model moves the centre as far as its
held-out predictions have earned. The shape is that of the held-out residuals, so skewed and
heavy-tailed noise is allowed for.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from labelwise.numerics.arrays import Floats
from labelwise.numerics.goals.conditions import Condition
from labelwise.numerics.goals.surrogate import Surrogate

LEVELS = (0.5, 0.05, 0.95)

# In deviations. A label that was measured without noise therefore stands, whatever the model says.
_FURTHEST_PULL = 4.0
_GRID = np.sinh(np.linspace(-6, 6, 301)) / 4
_MOST_RESIDUALS = 1024
# A size is pulled towards the overall one as hard as by this many labels.
_SIZE_PRIOR = 10


class Spread(NamedTuple):
    """In warped units: label = centre + √(variance + noise)·size·residual."""

    centre: Floats
    variance: Floats
    size: Floats


@dataclass(frozen=True)
class Belief:
    """`sizes` is (2, knots): centres, and how large the residuals are near each."""

    surrogate: Surrogate
    trust: float
    sizes: Floats
    residuals: Floats
    held_out: Floats

    @classmethod
    def of(cls, surrogate: Surrogate, held_out: Floats | None = None) -> "Belief":
        """`held_out` is the study's model's prediction for each label, made without that label."""
        misses = (surrogate.targets - surrogate.held_out) / surrogate.spread
        trust, centres = 0.0, surrogate.held_out
        if held_out is not None and np.isfinite(held_out).all():
            pulls = _pull(surrogate.forward(held_out) - centres, surrogate.spread)
            scaled = pulls / surrogate.spread
            trust = float(np.clip((scaled @ misses + 0.5) / (scaled @ scaled + 1), 0, 1))
            misses, centres = misses - trust * scaled, centres + trust * pulls
        sizes = _sizes(centres, misses)
        residuals = (misses / np.interp(centres, *sizes))[:: -(-len(misses) // _MOST_RESIDUALS)]
        return cls(surrogate, trust, sizes, residuals, centres)

    def spread(self, Z: Floats, predicted: Floats | None = None) -> Spread:
        """`predicted` is the prediction of the study's model."""
        centre, variance = self.surrogate.moments(Z)
        if predicted is not None:
            deviation = np.sqrt(variance + self.surrogate.kernel.noise)
            centre += self.trust * _pull(self.surrogate.forward(predicted) - centre, deviation)
        return Spread(centre, variance, np.interp(centre, *self.sizes))

    def probability(self, spread: Spread, condition: Condition) -> Floats:
        """The chance that a label at each row meets the condition."""
        at_bounds = condition.holds(np.array([self.surrogate.scale.low, self.surrogate.scale.high]))
        if at_bounds[0] == at_bounds[1]:
            return np.full(spread.centre.shape, float(at_bounds[0]))
        gap = (self.surrogate.forward(condition.limit) - spread.centre) / self._deviation(spread)
        below = np.interp(gap, _GRID, self._distribution, left=0, right=1)
        return 1 - below if condition.sign > 0 else below

    def probability_of_all(self, spread: Spread, conditions: Sequence[Condition]) -> Floats:
        """That a label meets every condition: the tightest from below, and from above."""
        tightest = {sign: np.ones(len(spread.centre)) for sign in (1, -1)}
        for each in conditions:
            tightest[each.sign] = np.minimum(tightest[each.sign], self.probability(spread, each))
        return np.maximum(tightest[1] + tightest[-1] - 1, 0)

    def quantiles(self, spread: Spread, *, noisy: bool) -> Floats:
        """(rows, LEVELS) in the target's own units: of a label, or of its value free of noise."""
        offsets = np.interp(LEVELS, self._distribution, _GRID)
        deviation = self._deviation(spread)
        if not noisy:
            offsets, deviation = offsets - offsets[0], np.sqrt(spread.variance) * spread.size
        warped = spread.centre[:, None] + deviation[:, None] * offsets
        return self.surrogate.inverse(warped)

    def draws(self, Z: Floats, count: int, rng: np.random.Generator) -> Floats:
        """(count, rows): joint draws of the values free of noise, in the target's own units."""
        spread = self.spread(Z)
        warped = spread.centre + spread.size * self.surrogate.deviations(Z, count, rng)
        return self.surrogate.inverse(warped)

    def held_out_chances(self, condition: Condition) -> Floats:
        """Each label's chance to meet the condition, judged without that label."""
        variance = np.maximum(self.surrogate.spread**2 - self.surrogate.kernel.noise, 0)
        size = np.interp(self.held_out, *self.sizes)
        return self.probability(Spread(self.held_out, variance, size), condition)

    def _deviation(self, spread: Spread) -> Floats:
        return np.asarray(np.sqrt(spread.variance + self.surrogate.kernel.noise) * spread.size)

    @cached_property
    def _distribution(self) -> Floats:
        """On the grid: the mean of a smooth step at each residual, and two wide ones as a prior."""
        width = 0.5 * len(self.residuals) ** -0.25
        # A logistic step has a deviation of 1.8 widths, which the shrinking makes room for.
        centres = np.append(self.residuals / np.sqrt(1 + (1.8 * width) ** 2), [0, 0])
        widths = np.append(np.full(len(self.residuals), width), [0.6, 1.2])
        return np.asarray(expit((_GRID - centres[:, None]) / widths[:, None]).mean(axis=0))


def _pull(gap: Floats, deviation: Floats) -> Floats:
    return np.clip(gap, -_FURTHEST_PULL * deviation, _FURTHEST_PULL * deviation)


def _sizes(centres: Floats, misses: Floats) -> Floats:
    """The root mean square of the misses, smoothed over the ranks of the centres."""
    order = np.argsort(centres, kind="stable")
    ranks, knots = np.linspace(0, 1, len(order)), np.linspace(0, 1, 9)
    nearness = np.exp(-0.5 * ((knots[:, None] - ranks) / 0.15) ** 2)
    overall = (misses @ misses + 1) / (len(misses) + 1)
    squares = nearness @ misses[order] ** 2 + _SIZE_PRIOR * overall
    squares /= nearness.sum(axis=1) + _SIZE_PRIOR
    return np.array([np.interp(knots, ranks, centres[order]), np.sqrt(squares)])
