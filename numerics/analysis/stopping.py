"""Whether the labels in hand prove that a target error is met."""

import numpy as np

from labelwise.numerics.arrays import Floats

FEWEST_TO_STOP = 30
AS_BAD_AS_THE_MEAN = 0.95

_FEWEST_UNLIKE = 10
# So many labels miss a twentieth of the pool less than once in a hundred studies.
_FEWEST_IF_FLAT = 90
# From a one-sided level of 5% to about 1%, which a study can afford at some twenty looks, since
# each look shares most of its labels with the last.
_FOR_MANY_LOOKS = 1.5


def unlike_the_rest(y: Floats) -> int:
    """How many labels differ from the median by more than rounding."""
    return int((np.abs(y - np.median(y)) > 1e-9 * np.abs(y).max()).sum())


def nearly_all_alike(y: Floats) -> bool:
    return unlike_the_rest(y) < min(_FEWEST_UNLIKE, len(y) / 3)


def can_vouch(target: float, *, labels: int, spread: float, alike: bool) -> bool:
    """Labels that hardly vary, next to the target error, may have missed the rows that do."""
    return not alike and (spread > target or labels >= _FEWEST_IF_FLAT)


def stopping_bound(rmse: float, high: float) -> float:
    """A bound on the RMSE that still holds for a study that stops as soon as it is low enough."""
    return float(rmse * (high / rmse) ** _FOR_MANY_LOOKS) if rmse else 0.0
