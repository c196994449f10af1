"""How good a model is over the pool, judged from held-out residuals at the labelled rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from labelwise.numerics.analysis.difficulty import Difficulty
from labelwise.numerics.analysis.rmse import (
    Range,
    estimate_rmse,
    forecast_rmse,
    optimism,
    root_mean_square,
)
from labelwise.numerics.analysis.stopping import (
    AS_BAD_AS_THE_MEAN,
    nearly_all_alike,
    unlike_the_rest,
)
from labelwise.numerics.analysis.support import Support
from labelwise.numerics.arrays import Bools, Floats
from labelwise.numerics.features.target_scale import AS_GIVEN, TargetScale, spans_decades
from labelwise.numerics.goals.feasibility import FailureRegion
from labelwise.numerics.models.residuals import residual_sizes

LEVEL = 0.9
FEWEST_LABELS = 12

_FEWEST_UNLIKE = 3
_FEWEST_EFFECTIVE = 5
_STRATA = 8


@dataclass(frozen=True)
class Assessment:
    """The error on new rows like the pool's, with a 90% interval; or None each, and the `reason`.

    Rows in the region of `failures`, a share `left_out` of the pool, count in no figure.
    """

    rmse: float | None
    rmse_low: float | None
    rmse_high: float | None
    reason: str
    spread: float
    # (3, knots): predictions, and the offsets from them to the interval's two ends, on `scale`.
    band: Floats
    support: Support
    scale: TargetScale = AS_GIVEN
    failures: FailureRegion | None = None
    left_out: float = 0.0
    labels: int = 0
    alike: bool = False
    # The median of |prediction / label − 1|, for a target of many sizes.
    relative: float | None = None
    forecast: Range | None = None
    # The RMSE if the labels that were set aside as mistyped are right after all.
    with_suspects: float | None = None

    def counting_suspects(self, misses: Floats, mass: Floats) -> Self:
        """Given the errors at those labels, and each one's share of the pool."""
        if self.rmse is None:
            return self
        errors, shares = np.append(misses, self.rmse), np.append(mass, 1 - mass.sum())
        return replace(self, with_suspects=root_mean_square(errors, shares))

    def interval(self, Z: Floats, prediction: Floats) -> tuple[Floats, Floats]:
        """90% prediction intervals for rows like the pool's; NaN when there is no estimate."""
        (knots, *offsets), middle = self.band, self.scale.forward(prediction)
        low, high = (self.scale.inverse(middle + np.interp(middle, knots, o)) for o in offsets)
        return np.minimum(low, prediction), np.maximum(high, prediction)

    def extrapolated(self, Z: Floats) -> Bools:
        """Which rows lie outside what the pool and the labels cover, or where labelling fails."""
        outside = self.support.excludes(Z)
        return outside | self.failures.contains(Z) if self.failures else outside

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        errors = [self.rmse, self.rmse_low, self.rmse_high]
        plain = {name: getattr(self, name) for name in (*_SCALARS, "forecast", "band")}
        return {
            "rmse": np.array([np.nan if error is None else error for error in errors]),
            **{name: np.asarray(value) for name, value in plain.items() if value is not None},
            **{f"scale.{name}": array for name, array in self.scale.to_arrays().items()},
            **self.support.to_arrays(),
            **(self.failures.to_arrays() if self.failures else {}),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """What format 1 lacks keeps its default."""
        rmse, low, high = (None if np.isnan(error) else float(error) for error in arrays["rmse"])
        scale = {name[6:]: arrays[name] for name in arrays if name.startswith("scale.")}
        return cls(
            rmse,
            low,
            high,
            band=arrays["band"],
            support=Support.from_arrays(arrays),
            scale=TargetScale.from_arrays(scale),
            failures=FailureRegion.from_arrays(arrays),
            forecast=Range(*arrays["forecast"].tolist()) if "forecast" in arrays else None,
            **{name: arrays[name].item() for name in _SCALARS if name in arrays},
        )


_SCALARS = ("reason", "spread", "left_out", "labels", "alike", "relative", "with_suspects")


def assess(
    Z: Floats,
    y: Floats,
    held_out: Floats,
    *,
    mass: Floats,
    reference: Floats,
    predictions: Floats,
    difficulty: Difficulty | None = None,
    scale: TargetScale = AS_GIVEN,
    failed: Floats | None = None,
) -> Assessment:
    """Estimate the error over the pool from (labels,) held-out predictions.

    `mass` is the share of the pool that each label stands for. `reference` is a uniform sample of
    the pool, with the model's `predictions` there, and `failed` the rows that got no label.
    """
    mass = mass / mass.sum()
    failures = None if failed is None else FailureRegion.fit(Z, failed)
    kept = ~failures.contains(reference) if failures else np.ones(len(reference), dtype=bool)
    unjudged = Assessment(
        None,
        None,
        None,
        reason=_why_not_estimable(y, held_out, mass, kept),
        spread=root_mean_square(y - mass @ y, mass),
        band=np.array([[0.0], [np.nan], [np.nan]]),
        support=Support.fit(Z, reference),
        scale=scale,
        failures=failures,
        left_out=float(1 - kept.mean()),
        labels=len(y),
        alike=nearly_all_alike(y),
    )
    if unjudged.reason:
        return unjudged
    mass = calibrate_mass(mass, held_out, predictions[kept])
    difficulty = (difficulty or Difficulty.unknown()).for_new_rows(Z, reference, kept)
    factors = difficulty.residual_scale(mass)
    flattery = optimism(len(Z), Z.shape[1], difficulty)
    rmse = estimate_rmse(y - held_out, mass, factors, flattery, difficulty.reducible)
    factors = factors * np.exp(flattery)
    guessed = scale.forward(held_out)
    has_sizes = y.min() > 0 and (scale.log or spans_decades(y))
    spread = _pool_spread(y, held_out, mass, factors, predictions[kept])
    # A model that has found nothing cannot tell noise from what more labels would reveal.
    blind = unjudged.alike or (difficulty.adapts and rmse.value >= AS_BAD_AS_THE_MEAN * spread)
    return replace(
        unjudged,
        rmse=rmse.value,
        rmse_low=rmse.low,
        rmse_high=rmse.high,
        spread=spread,
        band=_band(guessed, (scale.forward(y) - guessed) * factors, mass),
        relative=_median(np.abs(held_out / y - 1) * factors, mass) if has_sizes else None,
        forecast=None if blind else forecast_rmse(rmse, difficulty, mass, spread),
    )


def calibrate_mass(mass: Floats, held_out: Floats, predictions: Floats) -> Floats:
    """Post-stratify: give each band of predictions the share that it has in the pool."""
    strata = int(np.clip(len(mass) // 32, 1, _STRATA))
    edges = np.quantile(predictions, np.arange(1, strata) / strata)
    stratum = np.searchsorted(edges, held_out)
    in_pool = np.bincount(np.searchsorted(edges, predictions), minlength=strata) + 1
    mass = mass * in_pool[stratum] / np.maximum(np.bincount(stratum, mass)[stratum], 1e-300)
    return np.asarray(mass / mass.sum())


def _why_not_estimable(y: Floats, held_out: Floats, mass: Floats, kept: Bools) -> str:
    if len(y) < FEWEST_LABELS:
        return f"it takes at least {FEWEST_LABELS} labels, and there are {len(y)}"
    if (unlike := unlike_the_rest(y)) < _FEWEST_UNLIKE:
        which = f"{len(y) - unlike:,} of the" if unlike else "all"
        return f"{which} {len(y):,} labels are the same, and other rows may yet differ"
    if not np.isfinite(held_out).all():
        return "some labels cannot be predicted from the others; more labels would cure that"
    if not kept.any():
        return "labelling tends to fail all over the pool"
    if 1 / (mass @ mass) < _FEWEST_EFFECTIVE:
        return "the labels gather in a small part of the pool, and too few stand for the rest"
    return ""


def _median(values: Floats, mass: Floats) -> float:
    return float(np.quantile(values, 0.5, weights=mass, method="inverted_cdf"))


def _pool_spread(
    y: Floats, held_out: Floats, mass: Floats, factors: Floats, predictions: Floats
) -> float:
    """The target's deviation over the pool, which chosen labels alone may overstate.

    The variance is that of the predictions over the pool, of the errors, and twice their
    covariance. The worse the model, the more the labels' own weighted deviation counts instead.
    """
    own = root_mean_square(y - mass @ y, mass)
    errors, guesses = (y - held_out) / own, (held_out - mass @ held_out) / own
    slope = np.clip(mass @ (guesses * errors) / (mass @ guesses**2 + 1e-300), -1, 0.5)
    missed = float(mass @ (errors * factors) ** 2)
    modelled = max(np.var(predictions / own) * (1 + 2 * slope) + missed, missed / 2)
    return own * float(modelled ** (max(0.0, 1 - np.sqrt(missed)) / 2))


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
