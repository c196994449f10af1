"""Weighted least squares in a whitened basis, with exact leave-one-out predictions."""

from dataclasses import dataclass

import numpy as np

from labelwise.numerics.arrays import Floats


@dataclass(frozen=True)
class LeastSquares:
    coefficients: Floats
    held_out: Floats


def weighted_least_squares(vectors: Floats, labels: Floats, weights: Floats) -> LeastSquares:
    """argmin Σ u_i (v_iᵀα − y_i)², by SVD; directions that no row has stay at zero.

    Args:
        vectors: (k, p), whitened on the pool, so that the least norm is the least pool norm.
        labels: (k,).
        weights: (k,), positive.
    """
    roots = np.sqrt(weights)
    left, singular, right = np.linalg.svd(vectors * roots[:, None], full_matrices=False)
    seen = singular > 1e-7 * singular[0]
    left, singular, right = left[:, seen], singular[seen], right[seen]
    coefficients = right.T @ (left.T @ (labels * roots) / singular)
    residuals = labels - vectors @ coefficients
    freedom = 1 - np.einsum("ij,ij->i", left, left)
    # A row that alone fixes a direction is fitted exactly, and nothing predicts it when left out.
    alone = freedom < 1e-8
    held_out = labels - residuals / np.where(alone, 1.0, freedom)
    held_out[alone] = np.average(labels, weights=weights) if 2 * alone.mean() < 1 else np.nan
    return LeastSquares(coefficients, held_out)
