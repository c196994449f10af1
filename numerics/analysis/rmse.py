"""The RMSE over the pool with its 90% interval, and the forecast for twice the labels.

Everything works on the logarithm of the RMSE. docs/error.md gives the reasons for each term, and
benchmarks/calibration.py measures how often the intervals hold.
"""

import math
from typing import NamedTuple

import numpy as np

from labelwise.numerics.analysis.difficulty import Difficulty
from labelwise.numerics.arrays import Floats
from labelwise.numerics.models.families import MOST_NARROW_INPUTS

_Z = 1.645
# How far tuning flatters the held-out RMSE when the inputs far outnumber the labels: always, and
# further for a model that takes its labels for exact.
_OPTIMISM, _OPTIMISM_IF_EXACT = 0.1, 0.7
# The weight of the standard error that normal residuals would have, which small samples understate.
_NORMAL = 0.9
# The share of each correction that is itself in doubt.
_DOUBT_OF_SCALE, _DOUBT_OF_OPTIMISM = 0.3, 0.8
# The weight of the sample's own standard error at each end. A residual that dwarfs the others
# is more often bad luck than the tip of a still heavier tail.
_TAIL_BELOW, _TAIL_ABOVE = 1.3, 0.9
# Error that is not noise gathers in places that no label may have met, which raises the high end:
# in normal standard errors, and by an amount that more labels do not shrink.
_UNMET, _NEVER_MET = 1.6, 0.1
# For the ways in which a new table differs from those that these constants were fitted on.
_LEAST_DOUBT = 0.06

# The share of the reducible squared error that twice the labels leave.
_LEFT_BY_ADAPTING, _LEFT_BY_FIXED = 0.7, 0.5
# A factor on the first, for a target so smooth that the error is a hundredth of its spread.
_LEFT_IF_SMOOTH = 0.2
# How much further a model that adapts may gain: it can learn what it took for noise, the more so
# the fewer labels it has.
_WINDFALL, _WINDFALL_IF_REDUCIBLE, _WINDFALL_IF_FEW = 0.15, 0.45, 1.8
_WIDEST_FORECAST = 5.0


class Range(NamedTuple):
    value: float
    low: float
    high: float


def root_mean_square(values: Floats, mass: Floats) -> float:
    unit = float(np.abs(values).max()) or 1.0  # squares of 1e200 or 1e-200 would not survive
    return unit * float(np.sqrt(mass @ (values / unit) ** 2))


def optimism(labels: int, inputs: int, difficulty: Difficulty) -> float:
    """The log of the factor by which held-out residuals understate new rows' errors.

    Length scales and blend shares are tuned on all labels, the one left out included. The
    kernels for wide inputs have few settings, and so little room to fit the labels exactly.
    """
    size = _OPTIMISM + _OPTIMISM_IF_EXACT * difficulty.reducible**2 * (inputs <= MOST_NARROW_INPUTS)
    return size * inputs / (inputs + labels) if difficulty.adapts else 0.0


def estimate_rmse(
    residuals: Floats, mass: Floats, scale: Floats, flattery: float, reducible: float
) -> Range:
    """From held-out `residuals`, their `Difficulty.residual_scale`, and their `optimism`."""
    scaled = root_mean_square(residuals * scale, mass)
    if scaled == 0:
        return Range(0.0, 0.0, 0.0)
    # The standard error for normal residuals, and the one that these residuals show.
    normal = math.sqrt(mass @ mass / 2)
    shown = np.linalg.norm(mass * ((residuals * scale / scaled) ** 2 - 1)) / 2
    rescaling = math.log(scaled / root_mean_square(residuals, mass))
    doubts = [
        _NORMAL * normal,
        _DOUBT_OF_SCALE * rescaling,
        _DOUBT_OF_OPTIMISM * flattery,
        _LEAST_DOUBT,
    ]
    unmet = reducible**2 * math.hypot(_UNMET * normal, _NEVER_MET)
    below = math.hypot(*doubts, _TAIL_BELOW * shown)
    above = math.hypot(*doubts, _TAIL_ABOVE * shown, unmet)
    rmse = scaled * float(np.exp(flattery))
    return Range(rmse, rmse * float(np.exp(-_Z * below)), rmse * float(np.exp(_Z * above)))


def forecast_rmse(now: Range, difficulty: Difficulty, mass: Floats, spread: float) -> Range | None:
    """The RMSE at twice the labels, or None if its range would be too wide to be of use.

    Only the reducible error shrinks, so the value stays above the noise. The slope of the
    learning curve so far is not used: its points are too uncertain to predict the gain.
    """
    if now.value == 0:
        return None
    reducible = difficulty.reducible
    smoothness = np.clip(np.log10(0.1 * spread / now.value), 0, 1)
    left = _LEFT_BY_ADAPTING * _LEFT_IF_SMOOTH**smoothness if difficulty.adapts else _LEFT_BY_FIXED
    gain = -np.log(1 - reducible * (1 - left)) / 2
    windfall = _WINDFALL + _WINDFALL_IF_REDUCIBLE * reducible
    windfall += _WINDFALL_IF_FEW * float(np.linalg.norm(mass))
    below = np.hypot(np.log(now.value / now.low), windfall if difficulty.adapts else 2 * gain)
    above = np.hypot(np.log(now.high / now.value), gain / 2)
    if below + above > np.log(_WIDEST_FORECAST):
        return None
    value = now.value * float(np.exp(-gain))
    return Range(value, value * float(np.exp(-below)), value * float(np.exp(above)))
