"""Smooth monotone warps, asinh((z − centre)/width), for skewed inputs and targets.

One family holds the identity (a large width), the logarithm (a small width, with the centre
below the data), and a squeeze of both tails (the centre amid the data). It is defined everywhere.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from labelwise.numerics.arrays import Bools, Floats, Ints, tiles

_STRAIGHT = 1e4
# Within this, two terms of the series give asinh to thirteen digits, and several times faster.
_SERIES_REACH = 1e-3
_QUANTILES = 256
_TILE_COLUMNS = 32
_GAPS = np.array([0.03, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2])


@dataclass(frozen=True)
class Warp:
    """(asinh((z − centre)/width) − offset)/scale, for one column or one entry a column."""

    centre: Floats
    width: Floats
    offset: Floats
    scale: Floats

    @classmethod
    def standardising(cls, values: Floats, centre: Floats | float, width: Floats | float) -> Self:
        bent = np.arcsinh((values - centre) / width)
        scale = np.where(np.ptp(bent, axis=0) > 0, bent.std(axis=0), 1 / np.asarray(width))
        return cls(np.asarray(centre), np.asarray(width), np.asarray(bent.mean(axis=0)), scale)

    def __call__(self, values: Floats) -> Floats:
        warped = np.asarray(values - self.centre)
        warped /= self.width
        if self.bent.any() or np.abs(warped).max(initial=0) > _SERIES_REACH:
            np.arcsinh(warped, out=warped)
        else:
            warped -= warped * warped * warped / 6
        warped -= self.offset
        warped /= self.scale
        return warped

    def invert(self, warped: Floats) -> Floats:
        return np.sinh(warped * self.scale + self.offset) * self.width + self.centre

    def stretch(self, values: Floats) -> Floats:
        """Original units per warped unit, at `values`."""
        return np.hypot(values - self.centre, self.width) * self.scale

    def of_columns(self, columns: Ints) -> Self:
        return type(self)(*(part[columns] for part in vars(self).values()))

    @property
    def bent(self) -> Bools:
        return self.width < _STRAIGHT


def input_warp(rows: Floats) -> Warp:
    """For each column, the warp that brings it nearest to a normal law. Needs no labels.

    A two-valued column gets a step of 2 however rare either value is, so that a rare category
    is no further from the rest than a common one.
    """
    places = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    quantiles = np.sort(rows.T.copy())[:, np.ceil(places * len(rows)).astype(int) - 1]
    centre, width = np.median(quantiles, axis=1), np.full(len(quantiles), _STRAIGHT)
    varied = np.flatnonzero(np.count_nonzero(np.diff(quantiles), axis=1) > 1)
    for columns in (varied[tile] for tile in tiles(len(varied), _TILE_COLUMNS)):
        centre[columns], width[columns] = _normalising(quantiles[columns], centre[columns, None])
    warp = Warp.standardising(rows, centre, width)
    low, high = rows.min(axis=0), rows.max(axis=0)
    two_valued = ((rows == low) | (rows == high)).all(axis=0) & (low < high)
    scale = warp.scale * np.where(two_valued, (warp(high) - warp(low)) / 2, 1)
    return Warp(centre, width, warp.offset, scale)


def target_warps(y: Floats, zero: float) -> list[Warp]:
    """The straight warp, then bent ones, for standardised labels whose natural zero is `zero`."""
    low, middle, high = float(y.min()), float(np.median(y)), float(y.max())
    shapes = [(middle, _STRAIGHT), (middle, 0.3), (middle, 1.0)]
    shapes += [(low - gap, 0.01) for gap in (0.05, 0.15, 0.5, 1.5, 5.0)]
    shapes += [(high + gap, 0.01) for gap in (0.15, 0.5, 1.5, 5.0)]
    gap = max(low - zero, zero - high)
    if 0 < gap < 100:
        shapes.append((zero, 0.01 * gap))
    return [Warp.standardising(y, centre, width) for centre, width in shapes]


def _normalising(quantiles: Floats, middle: Floats) -> tuple[Floats, Floats]:
    """The centre and width for each of (columns, quantiles), which are sorted."""
    ranks = [each.searchsorted(each) + each.searchsorted(each, "right") for each in quantiles]
    scores = ndtri(np.array(ranks) / (2 * _QUANTILES))
    gaps = quantiles.std(axis=1, keepdims=True) * _GAPS
    ends = [quantiles[:, :1] - gaps / 2, quantiles[:, -1:] + gaps / 2]
    centres = np.hstack([middle.repeat(len(_GAPS), axis=1), *ends])
    widths = np.hstack([np.full_like(middle, _STRAIGHT), gaps[:, 1:], gaps, gaps])
    bent = quantiles[:, None] - centres[:, :, None]
    bent /= widths[:, :, None]
    np.arcsinh(bent, out=bent)
    bent -= bent.mean(axis=2, keepdims=True)
    fit = np.einsum("ck,csk->cs", scores, bent) / np.sqrt(np.einsum("csk,csk->cs", bent, bent))
    fit /= np.linalg.norm(scores, axis=1, keepdims=True)
    fit[:, 0] += 0.003  # stay straight unless bending clearly helps
    best = np.arange(len(fit)), fit.argmax(axis=1)
    return centres[best], widths[best]
