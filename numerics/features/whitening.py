"""Rank-revealing whitening from Gram matrices, without ever holding the n × P basis.

A Gram matrix squares the condition number, so an ill-conditioned basis is first multiplied by a
preconditioner from the SVD of a small sample. Directions that the sample missed are scaled up
instead of dropped, and the pool's Gram matrix decides whether they exist.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from labelwise.numerics.arrays import Floats

# Relative to the largest eigenvalue of a Gram matrix:
_TRUSTED = 1e-7  # above this, an eigenvalue has about nine correct digits
_ROUNDING = 1e-14  # below this, it is rounding error
# A combination of unit-norm basis functions that is smaller than this counts as zero.
_NULL = 1e-11
_SAMPLE_FLOOR = 1e-6
# Above this eigenvalue ratio, single precision leaves each leverage good to about five digits.
_SAFE_IN_SINGLE = 1e-3
_PANEL = 72


@dataclass(frozen=True)
class Whitener:
    """v(x) = φ(x) @ matrix, for a lower-trapezoidal (P, p) matrix."""

    matrix: Floats

    @property
    def rank(self) -> int:
        return int(self.matrix.shape[1])

    def __call__(self, basis: Floats) -> Floats:
        return basis @ self.matrix

    def leverage(self, basis: Floats) -> Floats:
        """‖v(x)‖² of each row.

        Panels skip the zeros above the diagonal. SciPy's trmm would too, but it holds the GIL.
        """
        leverage = np.zeros(len(basis))
        panel = max(_PANEL, self.rank // 8)
        for start in range(0, self.rank, panel):
            part = self.matrix[start:, start : start + panel].T @ basis.T[start:]
            leverage += np.einsum("ij,ij->j", part, part)
        return leverage


@dataclass(frozen=True)
class Refinement:
    """A (P, p) transform: the whitening if `settled`, else the next pass's preconditioner."""

    transform: Floats
    rotation: Floats  # the same, from the coordinates of the Gram matrix
    settled: bool


@dataclass(frozen=True)
class HeldOutCheck:
    """How near to orthonormal a basis whitened on half of the pool is on the other half.

    `c_right` is None when the other half has a direction that the first lacks.
    """

    rho: float
    c_left: float
    c_right: float | None


def preconditioner(sample: Floats) -> Floats | None:
    """A (P, P) transform from a (rows, P) sample, or None if the plain Gram matrix is safe."""
    norms = np.sqrt(np.einsum("ij,ij->j", sample, sample) / len(sample))
    scales = np.where(norms > 0, norms, 1.0)
    unit = sample / (scales * np.sqrt(len(sample)))
    eigenvalues = np.linalg.eigvalsh(unit.T @ unit)
    if eigenvalues[0] > 10 * _TRUSTED * eigenvalues[-1]:
        return None
    _, singular, directions = np.linalg.svd(np.linalg.qr(unit, mode="r"))
    singular = np.pad(singular, (0, len(scales) - len(singular)))
    transform: Floats = directions.T / np.maximum(singular, _SAMPLE_FLOOR) / scales[:, None]
    return transform


def is_safe_in_single_precision(gram: Floats) -> bool:
    """Whether a (P, P) Gram matrix, scaled to a unit diagonal, is very well conditioned."""
    norms = np.sqrt(np.diag(gram))
    if not (np.isfinite(gram).all() and norms.all()):
        return False
    eigenvalues = np.linalg.eigvalsh(gram / norms / norms[:, None])
    return bool(eigenvalues[0] > _SAFE_IN_SINGLE * eigenvalues[-1])


def refine(gram: Floats, norms: Floats, transform: Floats | None) -> Refinement:
    """Whiten, given the pool's mean Gram matrix of φ(x) @ transform and the RMS of each φ_j."""
    balance = 1 / np.where(norms > 0, norms, 1.0) if transform is None else np.ones(len(gram))
    eigenvalues, vectors = np.linalg.eigh(gram * balance * balance[:, None])
    rotation = balance[:, None] * vectors
    rotation /= np.sqrt(np.maximum(eigenvalues, _ROUNDING * eigenvalues[-1]))
    whitening = rotation if transform is None else transform @ rotation
    # Each column has norm at most 1 on the pool, so long coefficients mean a vanishing function.
    lengths = np.linalg.norm(norms[:, None] * whitening, axis=0)
    keep = (lengths < 1 / _NULL) & (lengths > 0)
    settled = bool((eigenvalues[keep] > _TRUSTED * eigenvalues[-1]).all())
    return Refinement(whitening[:, keep], rotation[:, keep], settled)


def triangular_whitener(transform: Floats) -> Whitener:
    """Rotate a whitening to lower-trapezoidal form, which leaves every leverage as it was."""
    (upper,) = scipy.linalg.qr(transform.T, mode="r")
    return Whitener(np.ascontiguousarray(upper.T))


def held_out_check(seen: Floats, unseen: Floats) -> HeldOutCheck:
    """Whiten by one mean Gram matrix and measure on another; both (p, p), well scaled."""
    eigenvalues, vectors = scipy.linalg.eigh(seen)
    visible = eigenvalues > 1e-9
    root = vectors[:, visible] / np.sqrt(eigenvalues[visible])
    spectrum = np.linalg.eigvalsh(root.T @ unseen @ root) if visible.any() else np.zeros(1)
    symmetric = root @ vectors[:, visible].T
    products = symmetric @ unseen @ symmetric
    lengths = np.sqrt(np.maximum(np.diag(products), 1e-30))
    correlations = np.abs(products / lengths / lengths[:, None])
    np.fill_diagonal(correlations, 0)
    return HeldOutCheck(
        rho=min(1.0, float(correlations.max())),
        c_left=max(0.0, float(spectrum[0])),
        c_right=float(spectrum[-1]) if visible.all() else None,
    )
