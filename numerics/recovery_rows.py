"""Made-up rows near a small pool, so that the network cannot learn the pool by heart."""

import numpy as np

from labelwise.numerics.arrays import Floats

_MOST_LEVELS = 32


def nearby_rows(rows: Floats, count: int, rng: np.random.Generator) -> Floats:
    """`count` rows, each a blend of two of `rows`, within the range of every column.

    Continuous columns keep their mean and covariance. A column with few levels, and a one-hot
    group as a whole, is copied from one parent or the other.
    """
    size, columns = rows.shape
    blend = min(0.7, size ** (-1 / (min(columns, 4) + 4)))
    first, second = rng.integers(size, size=(2, count))
    mean = rows.mean(axis=0)
    blended = np.empty((count, columns))
    for group in _column_groups(rows):
        values = rows[:, group]
        if len(np.unique(values[:, 0])) <= min(_MOST_LEVELS, max(2, size // 4)):
            blended[:, group] = values[np.where(rng.random(count) < blend / 2, second, first)]
            continue
        centred = values - mean[group]
        mixed = mean[group] + np.sqrt(1 - blend**2) * centred[first] + blend * centred[second]
        blended[:, group] = np.clip(mixed, values.min(), values.max())
    return blended


def _column_groups(rows: Floats) -> list[slice]:
    """Runs of adjacent two-valued columns that are never high together; the rest stand alone."""
    starts = []
    taken = np.ones(len(rows), dtype=bool)
    for index, column in enumerate(rows.T):
        high = column > column.min()
        if np.any(column[high] != column.max()):
            high[:] = True
        if index == 0 or np.any(high & taken):
            starts.append(index)
            taken = high
        else:
            taken |= high
    return [slice(*ends) for ends in zip(starts, [*starts[1:], rows.shape[1]], strict=True)]
