"""Pareto fronts of (rows, objectives) values, where higher is better in every objective."""

import numpy as np

from labelwise.numerics.arrays import Bools, Floats

_MOST_CORNERS = 48


def on_front(values: Floats) -> Bools:
    """Which rows no other row matches in every objective and beats in one."""
    kept = np.ones(len(values), dtype=bool)
    for row in np.argsort(-values.sum(axis=1), kind="stable"):
        if kept[row]:
            kept &= ~((values <= values[row]).all(axis=1) & (values < values[row]).any(axis=1))
    return kept


def corners(front: Floats, floor: Floats) -> Floats:
    """The inner corners of the staircase: a point above any one of them improves the front.

    These are the local bounds of Klamroth, Lacour and Vanderpooten (2015). Where there are too
    many to score a pool against, the deepest are kept.
    """
    found = floor[None]
    for point in front:
        found = raised(found, point)
    return found


def raised(found: Floats, point: Floats) -> Floats:
    """The corners once `point` has joined the front."""
    covered = (found < point).all(axis=1)
    if not covered.any():
        return found
    split = np.where(np.eye(len(point), dtype=bool), point, found[covered, None])
    found = np.unique(np.vstack([found[~covered], *split]), axis=0)
    found = found[on_front(-found)]
    return found[np.argsort(found.sum(axis=1), kind="stable")[:_MOST_CORNERS]]
