"""How the prediction changes along one column."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from labelwise.numerics.analysis.sensitivity import Deviations, with_interval
from labelwise.numerics.arrays import Floats, RowFunction

MOST_LEVELS = 12

_STEPS = 32
_ROWS_PER_STEP = 24
_ROWS_PER_LEVEL = 96


class Effect(NamedTuple):
    """`change` is (3, places): the change from the mean prediction, and its 90% interval."""

    places: Floats
    change: Floats


def accumulated_effect(
    predict: RowFunction, deviations: Deviations, sample: Floats, column: int
) -> Effect | None:
    """The accumulated local effect of a number (Apley and Zhu, 2020); None if it has one value.

    Rows are moved only across the short range that they lie in, so the model is not asked about
    combinations that the pool lacks.
    """
    sample = sample[~np.isnan(sample[:, column])]
    own = sample[:, column]
    edges = np.unique(own)
    if len(edges) < 2:
        return None
    if len(edges) > _STEPS:
        ranked = np.quantile(own, np.linspace(0.005, 0.995, _STEPS // 2), method="nearest")
        # Even steps too, so that a long tail is drawn as a curve and not as one straight line.
        even = np.searchsorted(edges, np.linspace(ranked[0], ranked[-1], _STEPS // 2))
        inner = np.union1d(ranked, edges[even])
        edges = inner if len(inner) > 1 else edges[[0, -1]]
    steps = list(pairwise(edges))
    near = [np.flatnonzero((own >= low) & (own <= high))[:_ROWS_PER_STEP] for low, high in steps]
    sizes = np.array([len(rows) for rows in near])
    moved = np.tile(sample[np.concatenate(near)], (2, 1))
    moved[:, column] = np.concatenate([edges[:-1].repeat(sizes), edges[1:].repeat(sizes)])
    before, after = np.split(np.vstack([predict(moved), deviations(moved)]), 2, axis=1)
    rises = np.split(after - before, np.cumsum(sizes)[:-1], axis=1)
    curves = np.cumsum([np.zeros(len(before)), *(rise.mean(axis=1) for rise in rises)], axis=0)
    counts = np.bincount(np.searchsorted((edges[:-1] + edges[1:]) / 2, own), minlength=len(edges))
    mass = counts / len(own)
    curves -= mass @ curves
    # Each step's sampling error moves all that lies beyond it, less what centring takes back.
    beyond = np.tri(len(edges), len(steps), -1)
    variances = np.array([rise[0].var() for rise in rises]) / sizes
    error = np.sqrt(np.square(beyond - mass @ beyond) @ variances)
    return Effect(edges, with_interval(curves[:, 0], curves[:, 1:].T, error))


def level_effect(
    predict: RowFunction, deviations: Deviations, sample: Floats, column: int
) -> Effect | None:
    """The partial dependence on a category's commonest levels, highest first."""
    own = sample[:, column]
    levels, counts = np.unique(own[own >= 0], return_counts=True)
    if len(levels) < 2:
        return None
    levels, rows = (
        levels[np.argsort(-counts, kind="stable")[:MOST_LEVELS]],
        sample[:_ROWS_PER_LEVEL],
    )
    moved = np.tile(rows, (len(levels) + 1, 1))
    # The last copy has levels from all over the sample, to give the mean.
    spread = np.sort(own)[((np.arange(len(rows)) + 0.5) * len(own) / len(rows)).astype(np.int64)]
    moved[:, column] = np.append(levels.repeat(len(rows)), spread)
    outputs = np.vstack([predict(moved), deviations(moved)]).reshape(-1, len(levels) + 1, len(rows))
    changes = outputs.mean(axis=2)[:, :-1] - outputs[:, -1:].mean(axis=2)
    contrasts = outputs[0, :-1] - outputs[0, :-1].mean(axis=0)
    error = contrasts.std(axis=1) / np.sqrt(len(rows))
    order = np.argsort(-changes[0], kind="stable")
    return Effect(levels[order], with_interval(changes[0], changes[1:], error)[:, order])
