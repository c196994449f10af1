"""The monomials of a total degree, built with one multiplication per entry."""

from dataclasses import dataclass
from math import comb

import numpy as np

from labelwise.numerics.arrays import Floats

_BUFFER_CELLS = 512


def basis_size(inputs: int, degree: int) -> int:
    """C(d + q, d), the constant included."""
    return comb(inputs + degree, degree)


@dataclass(frozen=True)
class Monomials:
    """Maps (rows, d) to (rows, C(d + q, d)), lowest degree first. The order is a stored format."""

    degree: int

    def __call__(self, inputs: Floats) -> Floats:
        rows, width = inputs.shape
        basis = np.empty((basis_size(width, self.degree), rows), dtype=inputs.dtype)
        self.fill(basis, inputs)
        return basis.T

    def fill(self, basis: Floats, inputs: Floats) -> None:
        """One monomial a row of `basis`, so that each product runs over contiguous memory."""
        columns, width = np.ascontiguousarray(inputs.T), inputs.shape[1]
        basis[0] = 1
        # starts[j]: where the last degree's monomials in inputs j and later begin.
        starts, stop = [0] * width, 1
        with np.errstate():  # which also restores the buffer's size
            # NumPy would copy short rows into its buffer, and take three times as long.
            np.setbufsize(_BUFFER_CELLS)
            for _ in range(self.degree):
                end = stop
                for j in range(width):
                    factors = basis[starts[j] : stop]
                    np.multiply(factors, columns[j], out=basis[end : end + len(factors)])
                    starts[j], end = end, end + len(factors)
                stop = end
