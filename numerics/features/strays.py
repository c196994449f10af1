"""Input cells so far from the rest of their column that they are likely typos or codes."""

from dataclasses import replace

import numpy as np

from labelwise.numerics.arrays import Floats
from labelwise.numerics.features.encoding import ColumnStatistics, Encoding, Operation

# A gap of so many times the range of the other cells sets apart up to such a share of them.
_GAPS = ((8.0, 0.002), (1000.0, 0.05))
_FEW_CELLS = 3
_FEWEST_VALUES = 10
_MARGIN = 0.1


def limiting_strays(encoding: Encoding, statistics: ColumnStatistics, sample: Floats) -> Encoding:
    """Standardise each column that has strays by its other cells, and clip it near their range.

    The `statistics` are of the whole pool, and show the strays that the raw `sample` lacks.
    """
    center, scale = encoding.center.copy(), encoding.scale.copy()
    low, high = encoding.low.copy(), encoding.high.copy()
    for place in np.flatnonzero(encoding.operation == Operation.VALUE):
        column = encoding.source[place]
        cells = np.sort(sample[:, column])
        cells = cells[~np.isnan(cells)]
        if np.count_nonzero(np.diff(cells)) < _FEWEST_VALUES + _FEW_CELLS:
            continue
        cells[0], cells[-1] = statistics.low[column], statistics.high[column]
        if len(usual := _without_strays(cells)) < len(cells):
            center[place], scale[place], margin = usual.mean(), usual.std(), _MARGIN * np.ptp(usual)
            ends = np.array([usual[0] - margin, usual[-1] + margin])
            low[place], high[place] = (ends - center[place]) / scale[place]
    return replace(encoding, center=center, scale=scale, low=low, high=high)


def _without_strays(cells: Floats) -> Floats:
    """From sorted cells."""
    start, stop = 0, len(cells)
    for gap, share in _GAPS:
        few = max(_FEW_CELLS, int(share * len(cells)))
        start = max(start, _strays_on_top(-cells[::-1], few, gap))
        stop = min(stop, len(cells) - _strays_on_top(cells, few, gap))
    usual = cells[start:stop]
    return usual if np.count_nonzero(np.diff(usual)) >= _FEWEST_VALUES else cells


def _strays_on_top(cells: Floats, few: int, gap: float) -> int:
    top = cells[-few - 1 :]
    ranges = top[:-1] - cells[few]
    apart = (np.diff(top) > gap * ranges) & (ranges > 0)
    return few - int(np.argmax(apart)) if apart.any() else 0
