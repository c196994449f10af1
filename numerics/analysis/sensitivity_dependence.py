"""Which columns of a pool go together, and a measure of importance that allows for it."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtrc, xlogy

from labelwise.numerics.analysis.sensitivity import with_interval
from labelwise.numerics.arrays import Bools, Floats, Ints

_WEAKEST_LINK = 0.1
_FALSE_ALARMS = 1e-3


class Link(NamedTuple):
    """`strength` is Linfoot's informational correlation, which is |ρ| for a normal pair."""

    column: int
    other: int
    strength: float


def links(sample: Floats, categories: Bools, columns: Ints, among: Ints) -> list[Link]:
    """For each of `columns` that clearly depends on one of `among`, the closest such one."""
    rows = len(sample)
    bins = int(np.clip(np.sqrt(rows / 10), 2, 16))
    codes = np.column_stack([_coarse(sample[:, j], categories[j], bins) for j in among])
    size, found = int(codes.max()) + 1, []
    cells = codes + size * size * np.arange(len(among))
    for place in np.flatnonzero(np.isin(among, columns)).tolist():
        flat = (cells + size * codes[:, [place]]).ravel()
        joint = np.bincount(flat, minlength=len(among) * size**2).reshape(-1, size, size)
        own, theirs = joint.sum(axis=2), joint.sum(axis=1)
        # The G test: its statistic is twice the rows times the mutual information.
        G = 2 * (_n_log_n(joint) - _n_log_n(own) - _n_log_n(theirs) + rows * np.log(rows))
        freedom = ((own > 0).sum(axis=1) - 1) * ((theirs > 0).sum(axis=1) - 1)
        clear = chdtrc(freedom.clip(1), G.clip(0)) < _FALSE_ALARMS / (len(columns) * len(among))
        strength = np.sqrt(-np.expm1(-(G - freedom).clip(0) / rows)) * clear
        strength[place] = 0
        if strength.max() >= _WEAKEST_LINK:
            found.append(Link(int(among[place]), int(among[strength.argmax()]), strength.max()))
    return found


def correlation_ratios(
    sample: Floats, categories: Bools, values: Floats, deviations: Floats, *, unseen: float
) -> Floats:
    """(3, columns): Var E[value | column] / Var value over the rows as they are, with intervals.

    For independent columns this is the first-order index. `deviations` is (draws, rows), and
    `unseen` the share of the pool that the sample leaves out.
    """
    rows = len(sample)
    outputs = np.ascontiguousarray(np.vstack([values, values + deviations]).T)
    outputs -= outputs.mean(axis=0)
    squares = np.square(outputs).sum(axis=0)
    ratios = np.zeros((outputs.shape[1], sample.shape[1]))
    for column in range(sample.shape[1] if squares[0] > 0 else 0):
        bins = rows // 4 if categories[column] else int(np.sqrt(rows))
        codes = _coarse(sample[:, column], categories[column], max(2, bins))
        sizes = np.bincount(codes)
        sums = csr_array((np.ones(rows), (codes, np.arange(rows)))) @ outputs
        within = 1 - (1 / sizes) @ np.square(sums) / squares
        # As in an adjusted R², since each group's mean also fits some of the other columns' doing.
        ratios[:, column] = 1 - within * (rows - 1) / max(1, rows - len(sizes))
    estimate = ratios[0].clip(0, 1)
    error = 2 * np.sqrt(estimate * unseen / rows) * (1 - estimate)
    return with_interval(estimate, ratios[1:] - ratios[0], error).clip(0, 1)


def _coarse(values: Floats, category: bool, bins: int) -> Ints:
    """Group numbers from 0: the commonest levels and the rest, or ranges of about equal count."""
    distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) <= bins:
        return codes
    if category:
        groups = np.argsort(np.argsort(-counts, kind="stable")).clip(max=bins - 1)
    else:
        middles = (np.cumsum(counts) - counts / 2) / len(values)
        groups = np.where(np.isnan(distinct), bins, (bins * middles).astype(np.int64))
    return np.unique(groups, return_inverse=True)[1][codes]


def _n_log_n(counts: Ints) -> Floats:
    return np.asarray(xlogy(counts, counts).reshape(len(counts), -1).sum(axis=1))
