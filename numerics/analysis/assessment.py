"""How good a model is over the pool, judged from held-out residuals at the labelled rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from labelwise.numerics.analysis.support import Support
from labelwise.numerics.arrays import Bools, Floats, RowFunction, stream

LEVEL = 0.9
FEWEST_LABELS = 12

_KNOTS = 9
_STRATA = 8
_RESAMPLES = 400


@dataclass(frozen=True)
class Assessment:
    """The error over the pool, with a 90% interval; or None for each, and the `reason`."""

    rmse: float | None
    rmse_low: float | None
    rmse_high: float | None
    reason: str
    spread: float
    # (3, knots): predictions, and the offsets from them to the interval's two ends.
    band: Floats
    support: Support

    def interval(self, Z: Floats, prediction: Floats) -> tuple[Floats, Floats]:
        """90% prediction intervals for rows like the pool's; NaN when there is no estimate."""
        knots, below, above = self.band
        return (
            prediction + np.interp(prediction, knots, below),
            prediction + np.interp(prediction, knots, above),
        )

    def extrapolated(self, Z: Floats) -> Bools:
        """Which rows lie outside what the pool and the labels cover."""
        return self.support.excludes(Z)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        errors = [self.rmse, self.rmse_low, self.rmse_high]
        return {
            "rmse": np.array([np.nan if error is None else error for error in errors]),
            "reason": np.array(self.reason),
            "spread": np.array(self.spread),
            "band": self.band,
            **self.support.to_arrays(),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        rmse, low, high = (None if np.isnan(error) else float(error) for error in arrays["rmse"])
        reason, spread = str(arrays["reason"]), float(arrays["spread"])
        return cls(rmse, low, high, reason, spread, arrays["band"], Support.from_arrays(arrays))


def assess(
    Z: Floats,
    y: Floats,
    held_out: Floats,
    *,
    mass: Floats,
    reference: Floats,
    predict: RowFunction,
    seed: int,
    residual_scale: Floats | None = None,
) -> Assessment:
    """Estimate the error over the pool from (labels,) held-out predictions.

    `mass` is the share of the pool that each label stands for. For a `Predictor`, also pass its
    `residual_scale`: chosen rows lie further from the other labels than pool rows do, so their
    residuals overstate the error.
    """
    mass = mass / mass.sum()
    support = Support.fit(Z, reference)
    spread = _root_mean_square(y - mass @ y, mass)
    if reason := _why_not_estimable(held_out):
        no_band = np.array([[0.0], [np.nan], [np.nan]])
        return Assessment(None, None, None, reason, spread, no_band, support)
    predictions = predict(reference)
    mass = calibrate_mass(mass, held_out, predictions)
    residuals = (y - held_out) * (1.0 if residual_scale is None else residual_scale)
    rmse = _root_mean_square(residuals, mass)
    low, high = _rmse_interval(residuals / (rmse or 1.0), mass, stream(seed, "error interval"))
    spread = _pool_spread(y, held_out, mass, predictions) or spread
    band = _band(held_out, residuals, mass)
    return Assessment(rmse, rmse * low, rmse * high, "", spread, band, support)


def forecast(counts: Sequence[int], rmses: Sequence[float | None]) -> float | None:
    """The likely RMSE at twice the last count, or None with fewer than two rounds to go by.

    A power law through the last rounds. Learning curves flatten, so the slope is damped, and it
    never promises a rise.
    """
    curve = [(count, rmse) for count, rmse in zip(counts, rmses, strict=True) if rmse]
    if len({count for count, _ in curve[-4:]}) < 2 or not rmses[-1]:
        return None
    labels, errors = np.array(curve[-4:], dtype=np.float64).T
    slope = np.polyfit(np.log(labels), np.log(errors), 1, w=np.sqrt(labels))[0]
    return float(errors[-1] * 2 ** np.clip(0.8 * slope, -2.0, 0.0))


def calibrate_mass(mass: Floats, held_out: Floats, predictions: Floats) -> Floats:
    """Post-stratify: give each band of predictions the share that it has in the pool."""
    strata = int(np.clip(len(mass) // 32, 1, _STRATA))
    edges = np.quantile(predictions, np.arange(1, strata) / strata)
    stratum = np.searchsorted(edges, held_out)
    in_pool = np.bincount(np.searchsorted(edges, predictions), minlength=strata) + 1
    mass = mass * in_pool[stratum] / np.maximum(np.bincount(stratum, mass)[stratum], 1e-300)
    return np.asarray(mass / mass.sum())


def residual_sizes(held_out: Floats, residuals: Floats, mass: Floats) -> Floats:
    """(2, knots): predictions, and the mean absolute residual near each. Always positive."""
    order = np.argsort(held_out, kind="stable")
    misses, mass = np.abs(residuals[order]), mass[order]
    places, knot_places = np.linspace(0, 1, len(mass)), np.linspace(0.02, 0.98, _KNOTS)
    reach = max(0.07, 15 / len(mass))
    nearness = np.exp(-0.5 * ((knot_places[:, None] - places) / reach) ** 2) * mass + 1e-300
    sizes = 0.97 * nearness @ misses / nearness.sum(axis=1) + 0.03 * np.average(
        misses, weights=mass
    )
    return np.array(
        [np.interp(knot_places, places, held_out[order]), sizes + np.finfo(np.float64).tiny]
    )


def _why_not_estimable(held_out: Floats) -> str:
    if len(held_out) < FEWEST_LABELS:
        return f"it takes at least {FEWEST_LABELS} labels, and there are {len(held_out)}"
    if not np.isfinite(held_out).all():
        return "some labels cannot be predicted from the others; more labels would cure that"
    return ""


def _root_mean_square(values: Floats, mass: Floats) -> float:
    unit = float(np.abs(values).max()) or 1.0  # squares of 1e200 or 1e-200 would not survive
    return unit * float(np.sqrt(mass @ (values / unit) ** 2))


def _pool_spread(y: Floats, held_out: Floats, mass: Floats, predictions: Floats) -> float:
    """The predictions' variance over the pool, plus what the labels show them to miss."""
    centre = predictions.mean() + mass @ (y - held_out)
    unit = float(np.abs(y - centre).max()) or 1.0
    pool, seen, guessed = (((part - centre) / unit) ** 2 for part in (predictions, y, held_out))
    return unit * float(np.sqrt(max(float(pool.mean() + mass @ (seen - guessed)), 0.0)))


def _rmse_interval(
    residuals: Floats, mass: Floats, rng: np.random.Generator
) -> tuple[float, float]:
    """Factors on the RMSE, by a studentised bootstrap of the log mean square, which is skewed."""
    squares = residuals**2 + 1e-12

    def log_mean_and_error(weights: Floats, values: Floats) -> tuple[float, float]:
        mean = weights @ values / weights.sum()
        error = np.linalg.norm(weights * (values - mean)) / weights.sum() / mean
        return float(np.log(mean)), float(error) + 1e-12

    centre, error = log_mean_and_error(mass, squares)
    pivots = np.empty(_RESAMPLES)
    for draw in range(_RESAMPLES):
        rows = rng.integers(len(mass), size=len(mass))
        value, scale = log_mean_and_error(mass[rows] + 1e-300, squares[rows])
        pivots[draw] = (centre - value) / scale
    low, high = np.clip(np.quantile(pivots, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]), -6, 6)
    return float(np.exp(min(low, 0) * error / 2)), float(np.exp(max(high, 0) * error / 2))


def _band(held_out: Floats, residuals: Floats, mass: Floats) -> Floats:
    """Weighted conformal quantiles of residuals, scaled by their usual size at each prediction."""
    knots, sizes = residual_sizes(held_out, residuals, mass)
    scaled = residuals / np.interp(held_out, knots, sizes)
    ranked = np.argsort(scaled)
    # The new row counts as one more label, which widens the intervals of small samples.
    extra = mass @ mass
    levels = (np.cumsum(mass[ranked]) - mass[ranked] / 2 + extra / 2) / (1 + extra)
    below, above = np.interp([(1 - LEVEL) / 2, (1 + LEVEL) / 2], levels, scaled[ranked])
    return np.array([knots, min(below, 0) * sizes, max(above, 0) * sizes])
