"""Gram matrices and quadratic forms of monomials, with each distinct product taken once.

With the constant as input 0, a monomial is a sorted q-tuple of inputs, and a product of two is a
sorted 2q-tuple: a head that ends in some input j, and a tail that starts at j or later. At 10
inputs and degree 3 there are 8,008 of those, against 41,041 entries in half a Gram matrix.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement

import numpy as np

from labelwise.numerics.arrays import Floats, Ints

# Beyond this, the table of products takes longer to build than it saves.
MOST_MONOMIALS = 1200


@dataclass(frozen=True)
class _Layout:
    heads: list[Ints]  # for each input, the monomials that end in it
    tails: list[int]  # for each input, where the monomials that start at it or later begin
    ends: Ints  # where each input's block of products ends
    places: Ints  # (P, P): which product each pair of monomials makes


@lru_cache(maxsize=2)
def _layout(inputs: int, degree: int) -> _Layout:
    tuples = np.array(list(combinations_with_replacement(range(inputs + 1), degree)), np.int8)
    size, digits = len(tuples), (inputs + 1) ** np.arange(degree)[::-1]
    heads: list[Ints] = [np.flatnonzero(tuples[:, -1] == j) for j in range(inputs + 1)]
    tails = np.searchsorted(tuples[:, 0], np.arange(inputs + 1)).tolist()
    place, ends = np.zeros((size, size), np.int32), [0]
    for head, tail in zip(heads, tails, strict=True):
        ends.append(ends[-1] + len(head) * (size - tail))
        place[head, tail:] = np.arange(ends[-2], ends[-1]).reshape(len(head), -1)
    pairs = np.concatenate(np.broadcast_arrays(tuples[:, None], tuples[None]), axis=2)
    halves = np.sort(pairs, axis=2).reshape(size, size, 2, degree)
    found = np.searchsorted(tuples @ digits, halves @ digits)
    return _Layout(heads, tails, np.array(ends[1:]), place[found[..., 0], found[..., 1]])


@dataclass(frozen=True)
class Moments:
    """For a (rows, P) basis from `Monomials`, of degree 2 or more."""

    inputs: int
    degree: int

    def sums(self, basis: Floats) -> Floats:
        """The sum over the rows of each distinct product."""
        layout, by_monomial = _layout(self.inputs, self.degree), basis.T
        blocks = zip(layout.heads, layout.tails, strict=True)
        parts = [(by_monomial[head] @ by_monomial[tail:].T).ravel() for head, tail in blocks]
        return np.concatenate(parts, dtype=np.float64)

    def gram(self, sums: Floats) -> Floats:
        return sums[_layout(self.inputs, self.degree).places]


@dataclass(frozen=True)
class QuadraticForm:
    """φᵀAφ for each row φ of a single-precision basis, as one polynomial of twice the degree."""

    moments: Moments
    matrix: Floats

    @cached_property
    def _blocks(self) -> list[tuple[Ints, int, Floats]]:
        layout = _layout(self.moments.inputs, self.moments.degree)
        summed = np.bincount(layout.places.ravel(), self.matrix.ravel()).astype(np.float32)
        parts = zip(layout.heads, layout.tails, np.split(summed, layout.ends[:-1]), strict=True)
        return [(head, tail, part.reshape(len(head), -1)) for head, tail, part in parts]

    def __call__(self, basis: Floats) -> Floats:
        by_monomial, values = basis.T, np.zeros(len(basis))
        for head, tail, coefficients in self._blocks:
            values += np.einsum("ij,ij->j", coefficients @ by_monomial[tail:], by_monomial[head])
        return values
