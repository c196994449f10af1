"""The bases that a pool is scored in, as functions of its raw rows."""

from dataclasses import dataclass

import numpy as np

from labelwise.numerics.arrays import Floats, RowFunction
from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.numerics.features.encoding import Encoding, Operation
from labelwise.numerics.features.moments import MOST_MONOMIALS, Moments
from labelwise.numerics.features.polynomial import Monomials, basis_size
from labelwise.storage.pool.stored import Pool
from labelwise.storage.records import key_of
from labelwise.tasks.runtime.functions import load_function

LARGEST_BASIS = 4096
# Above this, the defaults score every row in a cheap basis, and only this many by the model.
MODEL_SCORED_ROWS = 500_000


@dataclass(frozen=True)
class Encoded:
    """A function of encoded inputs, as a function of raw rows."""

    encoding: Encoding
    function: RowFunction
    precision: type[np.float32] | type[np.float64] = np.float64

    def __call__(self, raw: Floats) -> Floats:
        return self.function(self.encoding(raw).astype(self.precision, copy=False))


@dataclass(frozen=True)
class OwnBasis:
    """A user's feature function. It sees the inputs in their own units, with no cell missing."""

    reference: str
    workdir: str
    fill: Floats
    function: RowFunction | None = None

    def __call__(self, raw: Floats) -> Floats:
        inputs = raw[:, : len(self.fill)]
        function = self.function or load_function(self.reference, self.workdir)
        try:
            basis = np.asarray(function(np.where(np.isnan(inputs), self.fill, inputs)), np.float64)
        except LabelwiseError:
            raise
        except Exception as error:
            raise InputError(
                f"The feature function {self.reference} failed with {type(error).__name__}: "
                f"{error}. It must map a (rows, {len(self.fill)}) array to (rows, features)."
            ) from error
        if basis.ndim != 2 or len(basis) != len(raw) or not basis.shape[1]:
            raise InputError(
                f"The feature function {self.reference} gave shape {basis.shape} for "
                f"{len(raw)} rows. Return one row of features for each."
            )
        if not np.isfinite(basis).all():
            raise InputError(
                f"The feature function {self.reference} gave NaN or infinity for the inputs "
                f"{inputs[np.argmin(np.isfinite(basis).all(axis=1))].tolist()}. Keep it finite."
            )
        return basis


@dataclass(frozen=True)
class Basis:
    """`function` maps raw rows to (rows, size) features."""

    function: RowFunction
    size: int
    description: str
    key: str
    # For a polynomial basis: the same function in single precision, and its distinct products.
    single: Encoded | None = None
    moments: Moments | None = None


def check_basis_size(size: int, what: str) -> None:
    if size > LARGEST_BASIS:
        raise InputError(
            f"{what} makes a basis of {size:,} functions, too large to hold: its Gram matrix "
            f"alone takes {8 * size**2 // 10**6:,} MB, and the limit is {LARGEST_BASIS:,} "
            "functions. Lower --degree, choose fewer --features, or use --family auto."
        )


def polynomial_basis(encoding: Encoding, degree: int, pool_key: str) -> Basis:
    encoding = encoding.without_first_levels()
    size = basis_size(encoding.width, degree)
    return Basis(
        function=Encoded(encoding, Monomials(degree)),
        size=size,
        description="a linear fit" if degree == 1 else f"a polynomial of degree {degree}",
        key=key_of(pool_key, degree),
        single=Encoded(encoding, Monomials(degree), np.float32),
        moments=Moments(encoding.width, degree) if degree > 1 and size <= MOST_MONOMIALS else None,
    )


def own_basis(pool: Pool, reference: str, workdir: str, given: RowFunction | None) -> Basis:
    """A missing cell reaches the function as its column's mean, or as -1 for a category."""
    encoding, fill = pool.encoding, np.zeros(len(pool.record.features))
    fill[encoding.source[encoding.operation == Operation.LEVEL]] = -1
    plain = encoding.operation == Operation.VALUE
    fill[encoding.source[plain]] = encoding.center[plain]
    function = OwnBasis(reference, workdir, fill, given)
    probe = function(pool.sample[:64])
    check_basis_size(probe.shape[1], f"The feature function {reference}")
    # Keyed by its values, so that editing the function redoes the scoring.
    key = key_of(pool.record.key, probe.astype(np.float32))
    return Basis(function, probe.shape[1], f"a fit in the features of {reference}", key)
