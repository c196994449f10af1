"""The label-free basis that a study's settings call for."""

from dataclasses import dataclass

import numpy as np

from labelwise.numerics.arrays import Floats, RowFunction
from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.numerics.features.encoding import Encoding, Operation
from labelwise.numerics.features.moments import MOST_MONOMIALS, Moments
from labelwise.numerics.features.polynomial import Monomials, basis_size
from labelwise.numerics.models.learner import prior_features
from labelwise.storage.pool.stored import Pool
from labelwise.storage.records import key_of
from labelwise.storage.study.settings import Settings
from labelwise.tasks.runtime.functions import load_function
from labelwise.tasks.runtime.job import Job

LARGEST_BASIS = 4096
# Above this, the defaults score every row in a cheap basis, and only this many by the model.
MODEL_SCORED_ROWS = 500_000
_CHEAP_BASIS = 100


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


def polynomial_degree(settings: Settings, inputs: int) -> int:
    """The given degree, else the highest up to 5 that leaves five labels for each function."""
    degree = 1 if settings.family == "linear" or settings.basis else settings.degree
    if degree is None:
        labels = 5 * 120 if settings.epsilon or settings.cost else settings.budget or 0
        room = min(labels / 5, LARGEST_BASIS)
        highest = 2 if settings.epsilon or settings.cost else 5
        degree = max(q for q in range(1, highest + 1) if q == 1 or basis_size(inputs, q) <= room)
    check_basis_size(basis_size(inputs, degree), f"Degree {degree} in {inputs} inputs")
    return degree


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


def family_basis(job: Job, pool: Pool) -> Basis:
    settings = job.settings
    if settings.basis:
        return _own_basis(job, pool)
    if settings.fixed_family:
        degree = polynomial_degree(settings, pool.encoding.without_first_levels().width)
        return polynomial_basis(pool.encoding, degree, pool.record.key)
    assert settings.family in ("auto", "network", "kernel")
    labels = max(1, int((settings.budget or 1) / pool.costs(pool.sample).mean()))
    inputs = pool.encoding.without_first_levels().width
    if settings.family == "auto" and pool.rows > MODEL_SCORED_ROWS and inputs < labels / 2:
        degree = 2 if basis_size(inputs, 2) <= min(_CHEAP_BASIS, labels / 6) else 1
        return polynomial_basis(pool.encoding, degree, pool.record.key)
    activation, width = settings.family_shape
    features = prior_features(
        settings.family,
        pool.reference(),
        budget=labels,
        activation=activation,
        width=width,
        seed=settings.seed,
    )
    function = Encoded(pool.encoding, features)
    return Basis(
        function=function,
        size=function(pool.sample[:1]).shape[1],
        description=f"the {settings.family} family before any label",
        key=key_of(pool.record.key, settings.family, labels, activation, width, settings.seed),
    )


def own_fill(encoding: Encoding, columns: int) -> Floats:
    """What stands in for a missing cell: a number's mean, or -1 for a category."""
    fill = np.zeros(columns)
    fill[encoding.source[encoding.operation == Operation.LEVEL]] = -1
    plain = encoding.operation == Operation.VALUE
    fill[encoding.source[plain]] = encoding.center[plain]
    return fill


def _own_basis(job: Job, pool: Pool) -> Basis:
    fill = own_fill(pool.encoding, len(pool.record.features))
    function = OwnBasis(str(job.settings.basis), job.workdir, fill, job.given.basis)
    probe = function(pool.sample[:64])
    check_basis_size(probe.shape[1], f"The feature function {function.reference}")
    # Keyed by its values, so that editing the function redoes the scoring.
    key = key_of(pool.record.key, probe.astype(np.float32))
    return Basis(function, probe.shape[1], f"a fit in the features of {function.reference}", key)
