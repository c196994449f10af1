"""Algorithm 2: randomised barrier sampling, with no pass or factorisation per draw.

With M = (rI − B)⁻¹ + (B − lI)⁻¹ and Φ = tr M, each draw follows D_j(x) = D(x)·vᵀMv/Φ. Departures
from the printed algorithm in `algorithm2.py`, none of which changes that law:

- a row is proposed by leverage and accepted with probability vᵀMv/(c‖v‖²), for c ≥ λ_max(M);
- B is diagonalised now and then, and later rank-one terms enter by the Woodbury identity.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from labelwise.numerics.arrays import Floats, Ints

# Measured: a full run takes about this many times p(1 − γ²)/γ² draws.
_DRAWS_PER_UNIT = 1.585
_SIGNS = np.array([1.0, -1.0])  # how a rank-one term moves the upper and the lower inverse


@dataclass(frozen=True)
class Draw:
    """One draw, with its weight u, its coefficient β and an upper bound on β·K_{α,D_j}."""

    row: int
    weight: float
    beta: float
    beta_k: float


def spectrum_limits(gamma: float, dimension: int) -> tuple[float, float]:
    """Where the spectrum of AᵀA lies on every run, the last step's overshoot included."""
    overshoot = gamma**2 / (dimension * (1 - gamma))
    return (1 - 2 * gamma) / (1 - gamma**2), (1 + 2 * gamma + overshoot) / (1 - gamma**2)


def gamma_for_epsilon(epsilon: float, dimension: int) -> float:
    """The largest γ with S γ²(1 − γ²)/(1 − 2γ)² ≤ ε, where S = 1 + γ²/(p(1 − γ²))."""
    roots = np.roots([1 / dimension - 1, 0, 1 - 4 * epsilon, 4 * epsilon, -epsilon])
    return float(roots.real[(roots.imag == 0) & (roots.real > 0)].min()) * (1 - 1e-9)


def gamma_for_draws(draws: float, dimension: int) -> float:
    return float((1 + draws / (_DRAWS_PER_UNIT * dimension)) ** -0.5)


def expected_draws(gamma: float, dimension: int) -> int:
    return round(_DRAWS_PER_UNIT * dimension * (1 - gamma**2) / gamma**2)


class Barriers:
    """The state (B, l, r). Vectors are given in the last eigenbasis: v @ barriers.basis."""

    def __init__(self, dimension: int, gamma: float) -> None:
        self.gamma = gamma
        self.mid = 2 * dimension * (1 - gamma**2) / gamma**2
        self.upper = 2 * dimension / gamma
        self.lower = -self.upper
        self.basis = np.eye(dimension)
        self._eigenvalues = np.zeros(dimension)
        self._stale_limit = self.lower / 2
        # Room for the terms between diagonalisations, sized to balance the two costs.
        terms = max(4, min(32, dimension // 4), min(48, dimension // 6), dimension // 10)
        self._recent = np.empty((terms, dimension))
        self._count = 0
        self._invert()

    def quadratic(self, vector: Floats) -> float:
        """vᵀMv."""
        projected = self._scaled @ vector
        correction = np.vdot(projected, self._cores @ projected[:, :, None])
        return float(self._diagonal @ (vector * vector) + correction)

    def step(self, row: int, vector: Floats, quadratic: float) -> Draw:
        """Lines 13 to 16, and the draw's share of lines 21 and 22."""
        size, shift = self.gamma / quadratic, self.gamma / self.potential
        # No eigenvalue of M is below 4/(r − l), which bounds K_{α,D_j} by Φ(r − l)/4.
        beta_k = self.gamma * (self.upper - self.lower) / 4
        self._recent[self._count] = np.sqrt(size) * vector
        self._count += 1
        self.upper += shift / (1 - self.gamma)
        self.lower += shift / (1 + self.gamma)
        if self._count == len(self._recent) or self.lower > self._stale_limit:
            self._diagonalise()
        self._invert()
        return Draw(row, size / self.mid, shift / self.mid, beta_k / self.mid)

    def _diagonalise(self) -> None:
        recent = self._recent[: self._count]
        self._eigenvalues, rotation = np.linalg.eigh(np.diag(self._eigenvalues) + recent.T @ recent)
        self.basis = self.basis @ rotation
        self._count = 0
        # Woodbury needs l below the old spectrum, and the envelope loosens as l nears it.
        self._stale_limit = (self.lower + float(self._eigenvalues[0])) / 2

    def _invert(self) -> None:
        """Set Φ, the envelope c and the Woodbury factors of both inverses."""
        recent = self._recent[: self._count]
        diagonals = 1 / np.array([self.upper - self._eigenvalues, self._eigenvalues - self.lower])
        self._diagonal = diagonals[0] + diagonals[1]
        self._scaled = recent * diagonals[:, None, :]
        signs = _SIGNS[:, None, None] * np.eye(self._count)
        self._cores = np.linalg.inv(signs - self._scaled @ recent.T)
        corrections = self._cores @ (self._scaled @ self._scaled.transpose(0, 2, 1))
        self.potential = float(self._diagonal.sum() + np.einsum("kii->", corrections))
        # Only the upper correction raises M, and tr(C⁸)^(1/8) bounds its largest eigenvalue.
        square = corrections[0] @ corrections[0]
        fourth = square @ square
        self.envelope = float(self._diagonal.max() + abs(np.vdot(fourth, fourth.T)) ** 0.125)


def barrier_draws(
    proposals: Iterable[tuple[Ints, Floats]],
    *,
    dimension: int,
    gamma: float,
    rng: np.random.Generator,
) -> Iterator[Draw]:
    """Draw for as long as the caller asks; the printed loop ends once Σβ reaches 1.

    `proposals` gives independent rows drawn by leverage, with their (rows, p) whitened vectors.
    """
    barriers = Barriers(dimension, gamma)
    for rows, vectors in proposals:
        thresholds = rng.random(len(rows)) * np.einsum("ij,ij->i", vectors, vectors)
        rotated, basis = np.empty_like(vectors), None
        for index, row in enumerate(rows.tolist()):
            if basis is not barriers.basis:
                basis = barriers.basis
                rotated[index:] = vectors[index:] @ basis
            quadratic = barriers.quadratic(rotated[index])
            if thresholds[index] * barriers.envelope < quadratic:
                yield barriers.step(row, rotated[index], quadratic)
