"""First-order and total Sobol indices of a model, with its inputs varied independently."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc, sobol_indices

from labelwise.numerics.arrays import Floats, Ints, RowFunction

# Maps (rows, columns) to (draws, rows): how far the truth may lie from the model, jointly.
Deviations = Callable[[Floats], Floats]

MOST_LEADING = 24
MOST_POINTS, FEWEST_POINTS = 4096, 512
TAILS = (0.05, 0.95)

_BLOCKS = 8
_MISSES = 400
_MOST_EVALUATIONS = 2**16
_MOST_CELLS = 2**24
_PAIRS = (6, 64)
_TILE_CELLS = 2**21


class Indices(NamedTuple):
    """Each is (3, inputs): the estimates, and the two ends of their 90% intervals."""

    first: Floats
    total: Floats


class _Marginals(NamedTuple):
    """`ordered` is the sample, with each column sorted unless it shares its input with others."""

    ordered: Floats
    inputs: Ints

    def at(self, places: Floats) -> Floats:
        """Rows from (rows, inputs) quantiles. Values are the pool's, so categories stay whole."""
        ranks = (places * len(self.ordered)).astype(np.int64)
        return np.take_along_axis(self.ordered, ranks[:, self.inputs], axis=0)


def sobol(
    predict: RowFunction,
    deviations: Deviations,
    sample: Floats,
    *,
    inputs: Ints,
    used: Ints,
    most_points: int = MOST_POINTS,
    rng: np.random.Generator,
) -> Indices:
    """Each input follows its own distribution in `sample`. Those not `used` get 0.

    `inputs` numbers the input that each column belongs to, and an input's columns vary together.
    With more than MOST_LEADING inputs, a few rows screen them all, and only the leading ones get
    the full design, so the work grows slowly with their number.
    """
    is_single = np.bincount(inputs)[inputs] == 1
    marginals = _Marginals(np.where(is_single, np.sort(sample, axis=0), sample), inputs)
    indices = np.zeros((2, 3, inputs.max() + 1))
    if len(used) > MOST_LEADING:
        indices[:, :, used] = _screen(predict, deviations, marginals, used, rng)
        used = used[np.argsort(-indices[1, 0, used], kind="stable")[:MOST_LEADING]]
    room = min(_MOST_EVALUATIONS, _MOST_CELLS // len(inputs)) / (len(used) + 2)
    points = 2 ** int(np.log2(np.clip(room, FEWEST_POINTS, most_points)))
    indices[:, :, used] = _saltelli(predict, deviations, marginals, used, points=points, rng=rng)
    first, total = indices.clip(0, 1)
    return Indices(np.minimum(first, total), total)


def allowing_for_misses(
    indices: Indices, *, missed: float, rows: int, rng: np.random.Generator
) -> Indices:
    """Wider intervals, for what a model's own doubt leaves out.

    Its error's variance is `missed` times its own. A model that has overlooked an effect takes it
    for noise, so any part of that error may belong to any inputs, alone or in pairs. The inputs'
    distributions are also known from only so many `rows`.
    """
    part, own = rng.random((2, _MISSES, 1))
    shares = rng.dirichlet(np.full(indices.total.shape[1], 0.5), _MISSES)
    weight, widened = part * missed / (1 + part * missed), []
    overlooked = (own * shares, own * shares + (1 - own) * np.minimum(2 * shares, 1))
    for (value, low, high), theirs in zip(indices, overlooked, strict=True):
        error = 1.5 * value * (1 - value) / np.sqrt(rows)
        _, least, most = with_interval(value, weight * (theirs - value), error)
        below, above = np.hypot(value - low, value - least), np.hypot(high - value, most - value)
        widened.append(np.array([value, value - below, value + above]).clip(0, 1))
    return Indices(*widened)


def with_interval(estimate: Floats, shifts: Floats, error: Floats) -> Floats:
    """(3, ...) from (draws, ...) `shifts` that the model's doubt allows, and a standard error."""
    below, above = np.quantile(shifts, TAILS, axis=0)
    margin = ndtri(TAILS[1]) * error
    low = estimate - np.hypot(np.minimum(below, 0), margin)
    return np.array([estimate, low, estimate + np.hypot(np.maximum(above, 0), margin)])


def _saltelli(
    predict: RowFunction,
    deviations: Deviations,
    marginals: _Marginals,
    varied: Ints,
    *,
    points: int,
    rng: np.random.Generator,
) -> Floats:
    """(2, 3, varied), by the design of Saltelli et al. (2010) on Sobol points."""
    count, places = len(varied), rng.random((2, points, marginals.inputs.max() + 1))
    even = qmc.Sobol(2 * count, rng=rng).random(points).reshape(points, count, 2)
    places[:, :, varied] = even.transpose(2, 0, 1)
    A, B = map(marginals.at, places)

    def outputs(function: RowFunction, rows: int) -> Floats:
        """(2 + varied, ..., rows): at A, at B, and at A with each input taken from B."""
        own = (marginals.inputs == each for each in varied)
        mixed = (function(np.where(mask, B[:rows], A[:rows])) for mask in own)
        return np.array([function(A[:rows]), function(B[:rows]), *mixed])

    values = outputs(predict, points)
    estimate = _estimate(values[:, None])[:, 0]
    # Each block of Sobol points is a design of its own, and a little less even than the whole.
    blocks = _estimate(values.reshape(count + 2, _BLOCKS, -1))
    error = blocks.std(axis=1, ddof=1) / np.sqrt(_BLOCKS)
    few = points // _BLOCKS
    drawn = _estimate(values[:, None, :few] + outputs(deviations, few))
    shifts = (drawn - blocks[:, :1]).swapaxes(0, 1)
    return with_interval(estimate, shifts, error).swapaxes(0, 1)


def _estimate(values: Floats) -> Floats:
    """(2, outputs, inputs) from (2 + inputs, outputs, points)."""
    # SciPy fails on one output of one input, so one more input is added that changes nothing.
    parts = {"f_A": values[0], "f_B": values[1], "f_AB": np.concatenate([values[2:], values[:1]])}
    with np.errstate(invalid="ignore", divide="ignore"):
        found = sobol_indices(func=parts, n=values.shape[2])
    return np.reshape([found.first_order, found.total_order], (2, values.shape[1], -1))[..., :-1]


def _screen(
    predict: RowFunction,
    deviations: Deviations,
    marginals: _Marginals,
    varied: Ints,
    rng: np.random.Generator,
) -> Floats:
    """(2, 3, varied), from a few pairs of rows that exchange one input's values.

    If the exchange moves the two predictions by d and −e, the first-order variance is E[de]/2, and
    the total is E[d² + e²]/4. Only pairs that differ in the input are evaluated, so a rare
    category or a sparse fingerprint bit is not overlooked.
    """
    inputs, width = marginals.inputs, len(marginals.inputs)
    pairs = int(np.clip(_MOST_CELLS // (4 * width * len(varied)), *_PAIRS))
    A, B = map(marginals.at, rng.random((2, FEWEST_POINTS, inputs.max() + 1)))
    unlike = (A != B) & ~(np.isnan(A) & np.isnan(B))
    differs = np.array([unlike[:, inputs == each].any(axis=1) for each in varied])
    chosen = np.argsort(~differs, axis=1, kind="stable")[:, :pairs]
    counts = np.minimum(differs.sum(axis=1), pairs).clip(1)

    def outputs(raw: Floats) -> Floats:
        values = predict(raw)
        return np.vstack([values, values + deviations(raw)])

    at_A, at_B = outputs(A), outputs(B)
    variance = np.hstack([at_A, at_B]).var(axis=1)[:, None] + np.finfo(float).tiny
    parts = []
    for part in np.array_split(np.arange(len(varied)), 1 + chosen.size * width // _TILE_CELLS):
        rows, own = chosen[part], (inputs == varied[part, None])[:, None]
        d, e = (
            outputs(np.where(own, other[rows], base[rows]).reshape(-1, width)) - at[:, rows.ravel()]
            for base, other, at in ((A, B, at_A), (B, A, at_B))
        )
        terms = np.array([-d * e / 2, (d * d + e * e) / 4]) / variance
        parts.append(terms.reshape(2, -1, *rows.shape))
    terms = np.concatenate(parts, axis=2) * (differs.mean(axis=1) * pairs / counts)[:, None]
    means, error = terms.mean(axis=3), terms[:, 0].std(axis=2, ddof=1) / np.sqrt(pairs)
    shifts = (means[:, 1:] - means[:, :1]).swapaxes(0, 1)
    return with_interval(means[:, 0], shifts, error).swapaxes(0, 1)
