"""Fit labels that are replicates or bounds, with a fitter that knows only one exact label a row.

Replicates are fitted by their mean, and their scatter gives its noise. A bound is replaced by the
mean of the predictive distribution on its side of the limit, and the fit is repeated: the EM
algorithm for the Tobit model. The prediction is the one made without that label, since a flexible
model would otherwise stay at whatever it had been given.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from labelwise.numerics.arrays import Floats, Ints, stream
from labelwise.numerics.features.target_scale import AS_GIVEN, TargetScale
from labelwise.tasks.model.families.protocol import Fitter, Parameters, Solution
from labelwise.tasks.model.training import Readings

# Least squares is cheap enough to be repeated until it settles.
_FIXED_STEPS, _LEARNED_STEPS = 40, 2
_FEWEST_EXACT = 6
_DOUBT = 0.5

# Given some of the lines and their labels: a prediction for every line, made without its own label.
Centres = Callable[[Ints, Floats], Floats]


class Fitted(NamedTuple):
    """All in the target's own units, but for the solution's parameters."""

    solution: Solution
    # What was fitted, with bounds filled in.
    labels: Floats
    # One measurement of each line, so that errors and intervals are those of a new measurement.
    single: Floats


def fit_readings(
    fitter: Fitter,
    raw: Floats,
    readings: Readings,
    mass: Floats,
    scale: TargetScale,
    *,
    start: Parameters | None,
    final: bool,
) -> Fitted:
    def centres(lines: Ints, labels: Floats) -> Floats:
        nonlocal start
        share = mass[lines] / mass[lines].sum()
        rough = fitter.fit(raw[lines], scale.forward(labels), share, start=start, final=False)
        start, centre = rough.parameters, fitter.predict(rough.parameters, raw)
        if not fitter.dimension:
            centre[lines] = rough.held_out
        return scale.inverse(centre)

    steps = _FIXED_STEPS if fitter.dimension else _LEARNED_STEPS
    labels = filled_in(readings, centres, scale, steps=steps, fewest=2 * fitter.dimension)
    noise = _noise(readings, labels, scale)
    solution = fitter.fit(raw, scale.forward(labels), mass, start=start, final=final, noise=noise)
    held_out, single = scale.inverse(solution.held_out), readings.value
    if readings.side.any():
        centre = np.where(np.isfinite(held_out), held_out, labels)
        single = _likelier(readings, centre[readings.line], scale).drawn(stream(0, "bounds"))
    solution = solution._replace(
        held_out=held_out, on_reference=scale.inverse(solution.on_reference)
    )
    return Fitted(solution, labels, single[np.unique(readings.line, return_index=True)[1]])


def filled_in(
    readings: Readings,
    centres: Centres,
    scale: TargetScale = AS_GIVEN,
    *,
    steps: int = _LEARNED_STEPS,
    fewest: int = 0,
) -> Floats:
    """Each line's mean, with each bound at its expected value. A fit needs the `fewest` lines."""
    labels = _means(readings.line, readings.value)
    every, exact = np.arange(len(labels)), np.unique(readings.line[readings.side == 0])
    # The exact labels alone show the trend that goes on beyond the limit.
    lines = exact if len(exact) >= max(_FEWEST_EXACT, fewest) else every
    for _ in range(steps if readings.side.any() else 0):
        centre = centres(lines, labels[lines])
        belief = _likelier(
            readings, np.where(np.isfinite(centre), centre, labels)[readings.line], scale
        )
        before, labels, lines = labels, _means(readings.line, belief.expected()), every
        if np.abs(labels - before).max() <= 1e-5 * np.ptp(labels):
            break
    return labels


def _means(line: Ints, values: Floats) -> Floats:
    return np.asarray(np.bincount(line, values) / np.bincount(line))


def _noise(readings: Readings, labels: Floats, scale: TargetScale) -> Floats | None:
    """The variance that each line's label is known to have, in the units that are modelled."""
    line, values, side = readings._replace(value=scale.forward(readings.value))
    counts, means = np.bincount(line), _means(line, values)
    is_bound = np.bincount(line, np.abs(side)) > 0
    # A filled-in value is a guess, and the more so the further it lies beyond its limit.
    noise = is_bound * (_DOUBT * (scale.forward(labels) - means)) ** 2
    freedom = (counts - 1) * ~is_bound
    squares = np.bincount(line, (values - means[line]) ** 2) * ~is_bound
    if squares.any():
        # Replicates scatter alike everywhere, or in proportion to their size if that is likelier.
        shapes = [np.ones(len(means)), *([means**2] if values.min() > 0 and not scale.log else [])]
        variances = [shape * (squares / shape).sum() / freedom.sum() for shape in shapes]
        noise += min(variances, key=lambda variance: freedom @ np.log(variance)) / counts
    return noise if noise.any() else None


@dataclass(frozen=True)
class _Belief:
    """Each reading is normal about its `centre`, in the units in which the target is modelled."""

    readings: Readings
    scale: TargetScale
    centre: Floats
    deviation: float

    @property
    def residuals(self) -> Floats:
        return (self.scale.forward(self.readings.value) - self.centre) / self.deviation

    @property
    def log_beyond(self) -> Floats:
        """The log of the chance of lying on a bound's side of its limit."""
        return np.asarray(log_ndtr(-self.readings.side * self.residuals))

    @property
    def shift(self) -> Floats:
        """The mean of a standard normal on that side: the inverse Mills ratio."""
        density = -0.5 * self.residuals**2 - 0.5 * np.log(2 * np.pi)
        return np.asarray(self.readings.side * np.exp(np.minimum(density - self.log_beyond, 30)))

    def log_likelihood(self) -> float:
        stretch = np.log(self.readings.value) if self.scale.log else 0
        exact = -0.5 * self.residuals**2 - np.log(self.deviation) - stretch
        return float(np.where(self.readings.side == 0, exact, self.log_beyond).sum())

    def expected(self) -> Floats:
        return self._filled(self.shift)

    def drawn(self, rng: np.random.Generator) -> Floats:
        share = np.log1p(-rng.random(len(self.centre)))
        return self._filled(
            -self.readings.side * ndtri_exp(np.minimum(share + self.log_beyond, -1e-12))
        )

    def _filled(self, standard: Floats) -> Floats:
        _, limit, side = self.readings
        values = self.scale.inverse(self.centre + self.deviation * standard)
        return np.where(side * (values - limit) > 0, values, limit)


def _likelier(readings: Readings, centre: Floats, scale: TargetScale) -> _Belief:
    """Positive labels whose errors grow with them are filled in as logs, and stay positive."""
    beliefs = [_belief(readings, centre, scale)]
    if not scale.log and (readings.value > 0).all() and (centre > 0).all():
        beliefs.append(_belief(readings, centre, replace(scale, log=True)))
    return max(beliefs, key=_Belief.log_likelihood) if len(beliefs) > 1 else beliefs[0]


def _belief(readings: Readings, centre: Floats, scale: TargetScale) -> _Belief:
    """With the deviation that is likeliest for these centres."""
    if scale.log:
        centre = np.maximum(centre, 1e-3 * np.abs(readings.value).min())
    centre, values = scale.forward(centre), scale.forward(readings.value)
    least = 1e-6 * float(np.ptp(values) or np.abs(values).max() or 1.0)
    belief = _Belief(
        readings, scale, centre, max(math.sqrt(np.mean((values - centre) ** 2)), least)
    )
    for _ in range(50):
        residuals = belief.residuals
        squares = np.where(readings.side == 0, residuals**2, 1 + residuals * belief.shift)
        belief = replace(belief, deviation=max(belief.deviation * math.sqrt(squares.mean()), least))
    return belief
