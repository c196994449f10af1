"""Gram matrices and quadratic forms of monomials, without most of the repeated products.

With the constant as input 0, a monomial is a sorted q-tuple of inputs, and a product of two is a
sorted 2q-tuple: a head that ends in some input j, and a tail that starts at j or later. At 10
inputs and degree 3 there are 8,008 of those, against 41,041 entries in half a Gram matrix. Heads
of neighbouring j share a block, which repeats a few products but suits BLAS better.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement

import numpy as np

from labelwise.numerics.arrays import Floats, Ints, tiles
from labelwise.numerics.features.polynomial import Monomials

# Beyond this, the table of products takes longer to build than it saves.
MOST_MONOMIALS = 1200

_INPUTS_PER_BLOCK = 2
_TILE_ROWS = 1024


@dataclass(frozen=True)
class _Layout:
    heads: Ints  # the monomials, in the order of their last inputs
    blocks: list[tuple[slice, slice]]  # some of `heads`, and the monomials that may follow them
    ends: Ints  # where each block's products end
    places: Ints  # (P, P): which product each pair of monomials makes


@lru_cache(maxsize=2)
def _layout(inputs: int, degree: int) -> _Layout:
    tuples = np.array(list(combinations_with_replacement(range(inputs + 1), degree)), np.int8)
    size, digits = len(tuples), (inputs + 1) ** np.arange(degree)[::-1]
    heads = np.argsort(tuples[:, -1], kind="stable")
    place, blocks, ends = np.zeros((size, size), np.int32), [], [0]
    for j in range(0, inputs + 1, _INPUTS_PER_BLOCK):
        first, last = np.searchsorted(tuples[heads, -1], [j, j + _INPUTS_PER_BLOCK])
        tail = np.searchsorted(tuples[:, 0], j)
        blocks.append((slice(first, last), slice(tail, size)))
        ends.append(ends[-1] + (last - first) * (size - tail))
        place[heads[first:last], tail:] = np.arange(ends[-2], ends[-1]).reshape(last - first, -1)
    pairs = np.concatenate(np.broadcast_arrays(tuples[:, None], tuples[None]), axis=2)
    halves = np.sort(pairs, axis=2).reshape(size, size, 2, degree)
    found = np.searchsorted(tuples @ digits, halves @ digits)
    return _Layout(heads, blocks, np.array(ends[1:]), place[found[..., 0], found[..., 1]])


@dataclass(frozen=True)
class Moments:
    """Of the `Monomials` of (rows, inputs), for a degree of 2 or more."""

    inputs: int
    degree: int

    @property
    def layout(self) -> _Layout:
        return _layout(self.inputs, self.degree)

    @property
    def count(self) -> int:
        return int(self.layout.ends[-1])

    def sums(self, inputs: Floats) -> Floats:
        """The sum over the rows of each product."""
        total, blocks = np.zeros(self.count), self.layout.blocks
        for _, heads, tails, _ in self.factors(inputs):
            total += np.concatenate([(heads[h] @ tails[t].T).ravel() for h, t in blocks])
        return total

    def gram(self, sums: Floats) -> Floats:
        return sums[self.layout.places]

    def factors(self, inputs: Floats) -> Iterator[tuple[slice, Floats, Floats, Floats]]:
        """For each tile of rows: the (P, rows) monomials as heads and as tails, and spare room.

        Tiles share their memory, since Dask's workers give every freed page back to the system.
        """
        order = self.layout.heads
        step = max(_TILE_ROWS, 2**18 // len(order))
        memory = np.empty((3, len(order) * min(step, len(inputs))), inputs.dtype)
        for tile in tiles(len(inputs), step):
            rows = len(inputs[tile])
            heads, tails, spare = (part[: len(order) * rows].reshape(-1, rows) for part in memory)
            Monomials(self.degree).fill(tails, inputs[tile])
            np.take(tails, order, axis=0, out=heads, mode="clip")  # the default mode would buffer
            yield tile, heads, tails, spare


@dataclass(frozen=True)
class QuadraticForm:
    """φᵀAφ for the monomials φ of single-precision inputs, as a polynomial of twice the degree."""

    moments: Moments
    matrix: Floats

    @cached_property
    def _coefficients(self) -> list[Floats]:
        layout = self.moments.layout
        summed = np.bincount(layout.places.ravel(), self.matrix.ravel(), self.moments.count)
        parts = np.split(summed.astype(np.float32), layout.ends[:-1])
        return [
            part.reshape(head.stop - head.start, -1)
            for part, (head, _) in zip(parts, layout.blocks, strict=True)
        ]

    def __call__(self, inputs: Floats) -> Floats:
        values = np.empty(len(inputs))
        blocks = list(zip(self.moments.layout.blocks, self._coefficients, strict=True))
        for tile, heads, tails, cofactors in self.moments.factors(inputs):
            for (head, tail), coefficients in blocks:
                np.matmul(coefficients, tails[tail], out=cofactors[head])
            values[tile] = np.einsum("ij,ij->j", cofactors, heads)
        return values
