"""A curve model's error over the pool, and its bands, from the leave-one-out residuals."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from labelwise.numerics.arrays import Floats
from labelwise.numerics.kinds.curves import CurveModel, HeldOut

FEWEST_CURVES = 8

_COVERAGE = 0.9
_NORMAL_90 = 1.645
# Tuning flatters the residuals, and the pool has errors that no label met. These were set on
# whole studies; benchmarks/curves.py measures how often the intervals hold.
_FLATTERY, _UNSEEN = 1.1, 0.2


@dataclass(frozen=True)
class CurveError:
    """`rmse` is over rows and points: the estimate, then its 90% interval. NaN if labels are few.

    A band is `width` times the model's own deviation to either side.
    """

    rmse: Floats
    width: float

    @classmethod
    def of(cls, model: CurveModel, held_out: HeldOut, reference: Floats) -> Self:
        """Chosen rows lie far apart, so their errors are carried to the pool as multiples of the
        model's own variance."""
        if (labels := len(held_out.residuals)) < FEWEST_CURVES:
            return cls(np.full(3, np.nan), np.nan)
        expected = held_out.variances @ model.amplitudes + 1e-300
        squares = np.square(held_out.residuals)
        ratios = squares.mean(axis=1) / expected.mean(axis=1)
        on_pool = model.variances(reference).mean(axis=0) @ model.amplitudes.mean(axis=1)
        flattery = _FLATTERY ** (80 / labels) ** 0.5
        rmse = flattery * model.unit * np.sqrt(ratios.mean() * on_pool)
        luck = ratios.var() / max(ratios.mean() ** 2, 1e-12) / labels / 4
        reach = np.exp(_NORMAL_90 * np.sqrt(luck + _UNSEEN**2 * max(1, 80 / labels)))
        level = min(1, _COVERAGE * (1 + 1 / labels))
        width = flattery * np.sqrt(np.quantile(squares / expected, level))
        return cls(rmse * np.array([1, 1 / reach, reach]), float(width))

    def half_widths(self, model: CurveModel, Z: Floats) -> Floats:
        """(rows, points)."""
        return np.asarray(self.width * model.unit * np.sqrt(model.variances(Z) @ model.amplitudes))
