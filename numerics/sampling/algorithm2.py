"""Algorithm 2 as the paper prints it, with its line numbers and its symbols.

It inverts two matrices and reads the whole pool for each draw, so studies run `bss.py`, which the
tests hold to this version. Each correction to the printed text is noted where it applies.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from labelwise.numerics.arrays import Floats, Ints


@dataclass(frozen=True)
class ImportanceSample:
    """The output, for k draws from n rows: `D` is (k, n), and the others are (k,)."""

    x: Ints
    D: Floats
    u: Floats
    beta: Floats


def randomized_sampling(
    basis: Floats, gamma: float, sample: Callable[[Floats], int]
) -> ImportanceSample:
    """`basis` is (n, p), of full rank, on a pool whose rows are equally likely under D.

    `sample` takes the n rows' probabilities and draws one row.
    """
    n, p = basis.shape
    D, identity = 1 / n, np.eye(p)
    # Line 2, corrected. A basis that is only nearly orthonormal will not do, because D_j then does
    # not add up to 1. So it is made exactly orthonormal on the pool.
    v = np.linalg.qr(basis)[0] * np.sqrt(n)
    # Line 3 sets γ = √ε/C₀ and never gives C₀, so γ is an argument: see `bss.gamma_for_epsilon`.
    mid = (4 * p / gamma) / (1 / (1 - gamma) - 1 / (1 + gamma))  # line 4
    B = np.zeros((p, p))  # line 5
    l_j = -2 * p / gamma  # line 6
    r_j = 2 * p / gamma  # line 7
    draws = []  # line 8: j is their number
    # Line 9, corrected. The printed test is of r and l at j + 1, which are not yet known.
    while r_j - l_j < 8 * p / gamma:
        M = np.linalg.inv(r_j * identity - B) + np.linalg.inv(B - l_j * identity)
        phi_j = np.trace(M)  # line 10
        D_j = D * np.sum((v @ M) * v, axis=1) / phi_j  # line 11
        x_j = sample(D_j)  # line 12
        s_j = gamma * D / (phi_j * D_j[x_j])  # line 13, which comes to γ/(vᵀMv)
        B += s_j * np.outer(v[x_j], v[x_j])  # line 14
        r_j += gamma / (phi_j * (1 - gamma))  # line 15
        l_j += gamma / (phi_j * (1 + gamma))  # line 16
        draws.append((x_j, D_j, s_j, phi_j))  # line 17
    x, laws, s, phi = map(np.array, zip(*draws, strict=True))  # lines 19 and 20
    beta = gamma / (phi * mid)  # line 21
    u = s / mid  # line 22
    return ImportanceSample(x, laws, u, beta)  # line 24
