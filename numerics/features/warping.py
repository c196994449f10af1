"""Smooth monotone warps, asinh((z − centre)/width), for skewed inputs and targets.

One family holds the identity (a large width), the logarithm (a small width, with the centre
below the data), and a squeeze of both tails (the centre amid the data). It is defined everywhere.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from labelwise.numerics.arrays import Bools, Floats, Ints

_STRAIGHT = 1e4
_QUANTILES = 256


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
        return (np.arcsinh((values - self.centre) / self.width) - self.offset) / self.scale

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
    quantiles = np.quantile(rows, places, axis=0, method="inverted_cdf")
    centre, width = np.array([_normalising(column) for column in quantiles.T]).T
    warp = Warp.standardising(rows, centre, width)
    warped, low, high = warp(rows), rows.min(axis=0), rows.max(axis=0)
    two_valued = ((rows == low) | (rows == high)).all(axis=0) & (low < high)
    scale = warp.scale * np.where(two_valued, np.ptp(warped, axis=0) / 2, 1)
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


def _normalising(quantiles: Floats) -> tuple[float, float]:
    values, counts = np.unique(quantiles, return_counts=True)
    middle, spread = float(np.median(quantiles)), float(quantiles.std())
    if len(values) < 3:
        return middle, _STRAIGHT
    scores = ndtri((np.cumsum(counts) - counts / 2) / len(quantiles)).repeat(counts)
    gaps = spread * np.array([0.03, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2])
    shapes = [(middle, _STRAIGHT)] + [(middle, gap) for gap in gaps[1:]]
    shapes += [(end, gap) for gap in gaps for end in (values[0] - gap / 2, values[-1] + gap / 2)]
    centres, widths = np.array(shapes).T
    bent = np.arcsinh((quantiles[:, None] - centres) / widths)
    fit = scores @ (bent - bent.mean(axis=0)) / bent.std(axis=0) / np.linalg.norm(scores)
    fit[0] += 0.003 * np.sqrt(len(quantiles))  # stay straight unless bending clearly helps
    best = int(np.argmax(fit))
    return float(centres[best]), float(widths[best])
