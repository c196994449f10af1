"""What a target can be: its bounds, and whether it is modelled by its logarithm."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from labelwise.numerics.arrays import Floats

_FEWEST_TO_SPAN = 16
_LARGEST_EXPONENT = 700.0


@dataclass(frozen=True)
class TargetScale:
    """The default changes nothing. It is `inferred` if the labels called for it, not the user."""

    low: float = -np.inf
    high: float = np.inf
    log: bool = False
    inferred: bool = False

    def forward(self, y: Floats) -> Floats:
        """From the target's own units to those in which it is modelled."""
        return np.log(np.maximum(y, np.exp(-_LARGEST_EXPONENT))) if self.log else y

    def inverse(self, modelled: Floats) -> Floats:
        """Back to the target's own units, and within its bounds."""
        if self.log:
            modelled = np.exp(np.clip(modelled, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))
        return self.clip(modelled)

    def clip(self, y: Floats) -> Floats:
        return np.clip(y, self.low, self.high)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {name: np.asarray(value) for name, value in asdict(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """No arrays give the default."""
        return cls(**{name: array.item() for name, array in arrays.items()})


AS_GIVEN = TargetScale()


def standardise(y: Floats) -> tuple[Floats, float, float]:
    """(y − centre)/unit, of mean 0 and deviation 1; the centre; and the unit."""
    size = float(np.abs(y).max()) or 1.0  # squares of 1e200 or 1e-200 would not survive
    centre, unit = size * float(np.mean(y / size)), size * (float(np.std(y / size)) or 1.0)
    return (y - centre) / unit, centre, unit


def spans_decades(y: Floats) -> bool:
    """Whether all labels are positive and of many sizes. One label near zero is not enough."""
    if len(y) < _FEWEST_TO_SPAN or y.min() <= 0:
        return False
    small, large = np.quantile(y, [0.1, 0.9])
    return bool(y.max() >= 30 * y.min() and large >= 8 * small)
