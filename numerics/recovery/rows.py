"""Made-up rows, which show the network what the teacher does between and beside pool rows."""

import numpy as np

from labelwise.numerics.arrays import Floats

_MOST_LEVELS = 32
# This many rows show which levels occur, and which of them occur together.
_ROWS_TO_SHOW_LEVELS = 2000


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
    most_levels, swaps = min(_MOST_LEVELS, max(2, size // 4)), blend / 2
    if size >= _ROWS_TO_SHOW_LEVELS:
        most_levels, swaps = size // 20, 0.0
    for group in _column_groups(rows):
        values = rows[:, group]
        if len(np.unique(values[:, 0])) <= most_levels:
            blended[:, group] = values[np.where(rng.random(count) < swaps, second, first)]
            continue
        if size < 2 * columns:  # so few rows do not span the directions that other rows take
            second = rng.integers(size, size=count)
        centred = values - mean[group]
        mixed = mean[group] + np.sqrt(1 - blend**2) * centred[first] + blend * centred[second]
        blended[:, group] = np.clip(mixed, values.min(), values.max())
    return blended


def stray_rows(rows: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Copies of `count` rows with one or two numbers moved anywhere in their column's range.

    They stand for the typing errors and freaks that a heavy-tailed table holds outside the sample.
    """
    low, high = rows.min(axis=0), rows.max(axis=0)
    numeric = np.flatnonzero(((rows > low) & (rows < high)).any(axis=0))
    if not len(numeric):
        return rows[:0]
    strays = rows[rng.integers(len(rows), size=count)]
    for moved in (count, count // 2):
        columns = rng.choice(numeric, moved)
        strays[np.arange(moved), columns] = rng.uniform(low[columns], high[columns])
    return strays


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
