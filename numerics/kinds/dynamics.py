"""Curves as responses of a linear system: a level plus a few decays and damped oscillations.

Such a curve solves a linear differential equation. Its coefficients and starting values change
smoothly with the inputs, also where a small change of frequency turns the curve's tail over.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import expm

from labelwise.numerics.arrays import Floats

_ORDERS = (1, 2, 3, 4, 5, 6)
_FEWEST_POINTS, _MOST_POINTS, _WINDOW = 24, 600, 64
# Of the curves' spread: a misfit that counts as none, and one that rules the system out.
_EXACT, _USELESS = 1e-4, 0.3


@dataclass(frozen=True)
class LinearSystem:
    """u⁽ⁿ⁾ + Σ aⱼ u⁽ʲ⁾ = 0, sampled every `step`. A curve is a level plus u, kept within `limits`.

    A curve's parameters are the n coefficients, the n starting derivatives, and the level.
    """

    order: int
    points: int
    step: float
    limits: Floats

    def responses(self, parameters: Floats) -> Floats:
        """(rows, points)."""
        basis = self._basis(parameters[:, : self.order])
        curves = np.einsum("itj,ij->it", basis, parameters[:, self.order :])
        return np.asarray(np.clip(np.nan_to_num(curves), *self.limits))

    def _basis(self, coefficients: Floats) -> Floats:
        """(rows, points, order + 1): the response to each starting value, and a constant."""
        companion = np.tile(np.eye(self.order, k=1), (len(coefficients), 1, 1))
        companion[:, -1] = -coefficients
        basis = np.tile(np.eye(1, self.order), (len(coefficients), 1, 1))
        with np.errstate(over="ignore", invalid="ignore"):
            leap = expm(self.step * companion)
            while basis.shape[1] < self.points:
                later = basis[:, : self.points - basis.shape[1]] @ leap
                basis, leap = np.concatenate([basis, later], axis=1), leap @ leap
        return np.concatenate([basis, np.ones((*basis.shape[:2], 1))], axis=2)

    @classmethod
    def fit(cls, curves: Floats, poles: Floats) -> tuple[Self, Floats]:
        """With each curve's parameters. `poles` is (curves, order), per point of a curve."""
        step, span = float(np.median(np.abs(poles).max(axis=1))) or 1.0, np.ptp(curves)
        limits = np.array([curves.min() - span, curves.max() + span])
        system = cls(poles.shape[1], curves.shape[1], step, limits)
        coefficients = np.array([np.poly(each / step).real[:0:-1] for each in poles])
        basis = np.nan_to_num(system._basis(coefficients)).clip(-1e50, 1e50)
        starts = np.einsum("ijt,it->ij", np.linalg.pinv(basis), curves)
        return system, np.hstack([coefficients, starts])


def linear_systems(curves: Floats, spread: float) -> list[tuple[LinearSystem, Floats]]:
    """The orders worth trying: each describes the curves, and far better than the one before."""
    if curves.shape[1] < _FEWEST_POINTS:
        return []
    stride = -(-curves.shape[1] // _MOST_POINTS)
    spaces, misfit = _signal_spaces(curves[:, ::stride]), 2 * _USELESS * spread
    found: list[tuple[LinearSystem, Floats]] = []
    for order in _ORDERS:
        # ESPRIT: a shift by one point turns the space of the windows by the poles' exponentials.
        space = spaces[:, :, :order]
        turns = np.linalg.eigvals(np.linalg.pinv(space[:, :-1]) @ space[:, 1:])
        system, parameters = LinearSystem.fit(curves, np.log(turns + 1e-12 + 0j) / stride)
        now = float(np.sqrt(np.mean(np.square(system.responses(parameters) - curves))))
        if now < misfit / 2:
            found, misfit = [*found, (system, parameters)], now
        if misfit < _EXACT * spread:
            break
    return found[:1] + found[1:][-1:]


def _signal_spaces(curves: Floats) -> Floats:
    """(curves, window, orders): the leading directions of each curve's windows, less its level."""
    spaces = []
    for curve in curves:
        windows = sliding_window_view(curve, min(_WINDOW, len(curve) // 3))
        windows = windows - windows.mean(axis=0)
        spaces.append(np.linalg.eigh(windows.T @ windows)[1][:, ::-1][:, : max(_ORDERS)])
    return np.array(spaces)
