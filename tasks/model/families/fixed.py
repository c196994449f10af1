"""The paper's families: weighted least squares in a polynomial basis, or in the user's own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from labelwise.numerics.analysis.difficulty import COMPARED_ROWS, Difficulty
from labelwise.numerics.arrays import Floats, RowFunction, tiles
from labelwise.numerics.features.encoding import Operation
from labelwise.numerics.features.polynomial import basis_size
from labelwise.numerics.models.least_squares import weighted_least_squares
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.settings import Settings
from labelwise.tasks.model.families.protocol import Parameters, Solution
from labelwise.tasks.model.training import TrainingSet
from labelwise.tasks.scoring.bases import (
    LARGEST_BASIS,
    Basis,
    OwnBasis,
    check_basis_size,
    own_basis,
    polynomial_basis,
)
from labelwise.tasks.scoring.leverage import Scoring


@dataclass(frozen=True)
class FixedFamily:
    settings: Settings
    workdir: str
    own_function: RowFunction | None
    is_fixed = True

    def degree(self, inputs: int) -> int:
        """The given degree, else the highest up to 5 that leaves five labels for each function."""
        settings = self.settings
        degree = 1 if settings.family == "linear" or settings.basis else settings.degree
        if degree is None:
            is_open = settings.epsilon or settings.cost
            room = 120 if is_open else min((settings.budget or 0) / 5, LARGEST_BASIS)
            degrees = range(2, 3 if is_open else 6)
            degree = max((q for q in degrees if basis_size(inputs, q) <= room), default=1)
        check_basis_size(basis_size(inputs, degree), f"Degree {degree} in {inputs} inputs")
        return degree

    def check_size(self, inputs: int) -> None:
        # Constant and repeated columns may yet drop out, so only the hopeless is refused here.
        if self.settings.degree and basis_size(inputs // 2, self.settings.degree) > LARGEST_BASIS:
            self.degree(inputs)

    def defaults(self, pool: Pool) -> dict[str, Any]:
        has_degree = self.settings.family != "linear" and not self.settings.basis
        return {"degree": self._degree_on(pool)} if has_degree else {}

    def basis(self, pool: Pool) -> Basis:
        if self.settings.basis:
            return own_basis(pool, self.settings.basis, self.workdir, self.own_function)
        return polynomial_basis(pool.encoding, self._degree_on(pool), pool.record.key)

    def drift_basis(self, pool: Pool) -> tuple[Basis, str]:
        return self.basis(pool), "whitening"

    def key(self, pool: Pool) -> str:
        return self.basis(pool).key

    def fitter(self, pool: Pool, scoring: Callable[[], Scoring]) -> "LeastSquares":
        return LeastSquares(pool, scoring(), self.settings.degree or 1)

    def _degree_on(self, pool: Pool) -> int:
        return self.degree(pool.encoding.without_first_levels().width)


@dataclass(frozen=True)
class LeastSquares:
    pool: Pool
    scoring: Scoring
    degree: int

    @property
    def dimension(self) -> int:
        return self.scoring.whitener.rank

    @property
    def stored_basis(self) -> int | OwnBasis:
        function = self.scoring.basis.function
        return function if isinstance(function, OwnBasis) else self.degree

    def summary(self) -> dict[str, float | int | None]:
        return self.scoring.summary()

    def key(self, *, final: bool) -> tuple[object, ...]:
        return (self.scoring.basis.key,)

    def weighted(self, training: TrainingSet) -> TrainingSet:
        """A row that was not drawn must not outweigh the pool by its leverage."""
        if training.brought.any():
            basis = self.scoring.basis.function(training.raw[training.brought])
            leverage = self.scoring.whitener.leverage(basis)
            training.weights[training.brought] /= 0.5 + 0.5 * leverage / self.dimension
        return training

    def fit(
        self,
        raw: Floats,
        labels: Floats,
        mass: Floats,
        *,
        start: Parameters | None,
        final: bool,
        noise: Floats | None = None,
    ) -> Solution:
        vectors = self.scoring.vectors(raw)
        solved = weighted_least_squares(vectors, labels, mass)
        coefficients = self.scoring.whitener.matrix @ solved.coefficients
        reference = self.pool.sample[: len(self.pool.reference())]
        compared = self.scoring.vectors(reference[:COMPARED_ROWS])
        difficulty = Difficulty.of_least_squares(vectors, mass, compared)
        on_reference = self.predict(coefficients, reference)
        return Solution(coefficients, solved.held_out, on_reference, difficulty)

    def predict(self, parameters: Parameters, raw: Floats) -> Floats:
        return BasisFit(self.scoring.basis.function, np.asarray(parameters))(raw)

    def function(self, parameters: Parameters) -> RowFunction:
        decode = _decoder(self.pool)
        return lambda inputs: self.predict(parameters, decode(inputs))

    def describe(self, parameters: Parameters) -> str:
        return self.scoring.basis.description


@dataclass(frozen=True)
class BasisFit:
    """A fixed family's fit, as a function of raw rows."""

    basis: RowFunction
    coefficients: Floats

    def __call__(self, raw: Floats) -> Floats:
        step = max(256, 2**19 // len(self.coefficients))
        parts = [self.basis(raw[tile]) @ self.coefficients for tile in tiles(len(raw), step)]
        return np.concatenate([np.empty(0), *parts])


def _decoder(pool: Pool) -> Callable[[Floats], Floats]:
    """The inverse of the pool's encoding, to the nearest level where inputs lie between two."""
    encoding, sample = pool.encoding, pool.sample[:1000]
    used = np.unique(encoding.source).tolist()
    copies = {
        column: original
        for column in range(sample.shape[1])
        if column not in used
        for original in used
        if np.array_equal(sample[:, column], sample[:, original], equal_nan=True)
    }

    def decode(inputs: Floats) -> Floats:
        plain = inputs * encoding.scale + encoding.center
        raw = np.tile(np.nan_to_num(np.fmax.reduce(sample, axis=0)), (len(inputs), 1))
        values = encoding.operation == Operation.VALUE
        raw[:, encoding.source[values]] = plain[:, values]
        for column in np.unique(encoding.source[encoding.operation == Operation.LEVEL]):
            own = (encoding.source == column) & (encoding.operation == Operation.LEVEL)
            raw[:, column] = encoding.parameter[own][np.argmax(plain[:, own], axis=1)]
        for flag in np.flatnonzero(encoding.operation == Operation.MISSING):
            raw[plain[:, flag] > 0.5, encoding.source[flag]] = np.nan
        raw[:, list(copies)] = raw[:, list(copies.values())]
        return raw

    return decode
