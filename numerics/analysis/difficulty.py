"""How hard each labelled row was to predict, next to the rows of the pool.

Chosen rows keep their distance from each other, or gather where a goal is, so their held-out
errors are not those of the pool. A model's own variances tell by how much.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from labelwise.numerics.arrays import Bools, Floats
from labelwise.numerics.models.gp.posterior import EXACT_LABELS, Covariance, condition

# So many rows from the start of the reference sample are compared with the labelled ones.
COMPARED_ROWS = 2048

_SCALES = (0.1, 4.0)
_ANCHORS = 512


@dataclass(frozen=True)
class Difficulty:
    """The variance of a prediction's error, in units of the noise's.

    `left_out` is at each labelled row without its own label, and `pool` at the compared rows.
    The model `adapts` if its features were tuned on the labels, unlike a fixed basis.
    """

    left_out: Floats
    pool: Floats
    adapts: bool

    @classmethod
    def of_covariance(cls, covariance: Covariance, Z: Floats, reference: Floats) -> Self:
        known = condition(covariance, Z, anchors=len(Z) if len(Z) <= EXACT_LABELS else _ANCHORS)
        points = covariance.embed(reference[:COMPARED_ROWS])
        pool = 1 + known.unexplained(points, known.of_points(points)) / covariance.noise
        if len(Z) > EXACT_LABELS:
            return cls(np.empty(0), pool, adapts=True)
        precisions = np.einsum("ij,ij->i", known.root, known.root)
        return cls(1 / (precisions * covariance.noise), pool, adapts=True)

    @classmethod
    def of_least_squares(cls, vectors: Floats, weights: Floats, reference: Floats) -> Self:
        """From the basis at the labelled rows and at the compared ones, for even noise."""
        roots = np.sqrt(weights)
        solver = np.linalg.pinv(vectors * roots[:, None], 1e-7) * roots
        covariance = solver @ solver.T
        own, pool = (np.einsum("ij,ij->i", v @ covariance, v) for v in (vectors, reference))
        leverage = np.einsum("ij,ji->i", vectors, solver)
        left_out = (1 - 2 * leverage + own) / np.maximum(1 - leverage, 1e-8) ** 2
        # A row that alone fixes a direction has the labels' mean as its held-out prediction.
        return cls(np.where(leverage > 1 - 1e-8, 1 + pool.mean(), left_out), 1 + pool, adapts=False)

    @classmethod
    def unknown(cls) -> Self:
        """For a model that has no variances: its residuals count as they are."""
        return cls(np.empty(0), np.full(1, 2.0), adapts=True)

    @property
    def reducible(self) -> float:
        """The share of the squared error that the model puts down to having too few labels."""
        return float(1 - 1 / self.pool.mean())

    def for_new_rows(self, Z: Floats, reference: Floats, kept: Bools) -> Self:
        """With only the `kept` rows of the reference, and none of them helped by its own label."""
        pool, kept = self.pool.copy(), kept[: len(self.pool)]
        unmatched = {row.tobytes(): own for row, own in zip(Z, self.left_out, strict=False)}
        for place, row in enumerate(reference[: len(pool)]):
            pool[place] = unmatched.pop(row.tobytes(), pool[place])
        return replace(self, pool=pool[kept] if kept.any() else pool)

    def residual_scale(self, mass: Floats) -> Floats:
        """Factors that give each label's residual the pool's variance of the same rank."""
        if not len(self.left_out):
            return np.ones(len(mass))
        order = np.argsort(self.left_out, kind="stable")
        ranks = np.append(0, np.cumsum(mass[order] + 1e-9))
        ranks /= ranks[-1]
        totals = np.append(0, np.cumsum(np.sort(self.pool))) / len(self.pool)
        matched = np.diff(np.interp(ranks, np.linspace(0, 1, len(totals)), totals)) / np.diff(ranks)
        scale = np.empty(len(mass))
        scale[order] = np.sqrt(np.maximum(matched, 0) / np.maximum(self.left_out[order], 1e-9))
        return scale.clip(*_SCALES)
