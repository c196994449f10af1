"""The seam for acquisitions, and what they share when they fill a batch."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg.blas import dger

from labelwise.numerics.arrays import Floats, Ints
from labelwise.numerics.goals.surrogate import ColumnKernel, Surrogate
from labelwise.numerics.models.gp.posterior import Nystrom


class Candidates(NamedTuple):
    """Encoded rows, how many pool rows each stands for, and the price of getting its label.

    The first `tried` rows are no candidates: they failed, or their labels are on the way.
    """

    Z: Floats
    mass: Floats
    price: Floats
    tried: int = 0


class Acquisition(Protocol):
    """What a label at a row is worth, given the labels so far."""

    def appeal(self, Z: Floats, price: Floats) -> Floats:
        """(rows, draws): the logs of the weights by which the pool's rows become candidates."""

    def choose(self, candidates: Candidates, count: int) -> Iterator[int]:
        """The places of `count` distinct candidates, the most wanted first."""


class Outlook:
    """The variance over some rows, in which a row that is picked counts as labelled.

    That leaves the means alone and lowers the variance nearby, which spreads a batch out (the
    kriging believer of Ginsbourger, Le Riche and Carraro 2010).
    """

    def __init__(self, kernel: ColumnKernel, known: Nystrom | None, Z: Floats) -> None:
        points, self.noise = kernel.embed(Z), kernel.noise
        self._covariance = kernel.between(points, points)
        if known is not None:
            features = known.of_points(points)
            self._covariance -= features @ features.T.copy()

    @classmethod
    def of(cls, surrogate: Surrogate, Z: Floats) -> "Outlook":
        return cls(surrogate.kernel, surrogate.known, Z)

    @property
    def variance(self) -> Floats:
        return np.maximum(self._covariance.diagonal(), 1e-6 * self.noise)

    def explained(self, weights: Floats) -> Floats:
        """The fall in the weighted sum of variances that a label at each row would bring."""
        overlap = np.einsum("ij,ij,j->i", self._covariance, self._covariance, weights)
        return np.asarray(overlap / (self.variance + self.noise))

    def observe(self, row: int) -> None:
        update = self._covariance[row] / np.sqrt(self.variance[row] + self.noise)
        dger(-1.0, update, update, a=self._covariance.T, overwrite_a=True)


def best_open(worth: Floats, closed: list[int]) -> int:
    """The place of the highest worth that is not yet closed, which it then is."""
    places = np.delete(np.arange(len(worth)), closed)
    closed.append(int(places[np.argmax(worth[places])]))
    return closed[-1]


def leaders(keys: Floats, count: int) -> Ints:
    """The rows that are among the `count` highest in any column of (rows, draws) keys."""
    if len(keys) <= count:
        return np.arange(len(keys))
    return np.unique(np.argpartition(-keys, count - 1, axis=0)[:count])


def priority_sample(appeal: Floats, luck: Floats, count: int) -> tuple[Ints, Floats]:
    """The rows drawn, and how many rows each stands for (Duffield, Lund and Thorup 2007).

    `luck` is minus the log of a uniform number for each row. Each column of `appeal` draws `count`
    rows. The result is the same from any rows that include `leaders(appeal + luck, count + 1)`, so
    a pool can be sampled a part at a time.
    """
    if len(luck) <= count:
        return np.arange(len(luck)), np.ones(len(luck))
    keys = appeal + luck[:, None]
    drawn, bars = leaders(keys, count), -np.partition(-keys, count, axis=0)[count]
    return drawn, np.exp(np.clip((bars - appeal[drawn]).min(axis=1), 0, 50))
