"""A network with a frozen hidden layer: a fixed family, whose basis is the hidden units."""

from dataclasses import dataclass
from typing import Final

import numpy as np

from labelwise.numerics.analysis.difficulty import COMPARED_ROWS, Difficulty
from labelwise.numerics.arrays import Floats, RowFunction
from labelwise.numerics.models.least_squares import weighted_least_squares
from labelwise.numerics.models.network import Network
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.folder import Round
from labelwise.storage.study.hidden_layer import HiddenLayer
from labelwise.tasks.model.families.protocol import Parameters, Solution
from labelwise.tasks.model.training import TrainingSet
from labelwise.tasks.model.weighting import combined_weights


@dataclass(frozen=True)
class OuterLayer:
    """Fits a and c by weighted least squares, to the draws of the certified `rounds` alone."""

    pool: Pool
    layer: HiddenLayer
    rounds: list[Round]
    stored_basis: Final = "network"

    @property
    def dimension(self) -> int:
        return len(self.layer.whitening[0])

    def vectors(self, raw: Floats) -> Floats:
        """The hidden units and a constant, whitened on the pool."""
        features = self.layer.network().features(self.pool.encoding(raw))
        return np.asarray(features @ np.array(self.layer.whitening))

    def network(self, parameters: Parameters) -> Network:
        return self.layer.network().with_outer_layer(np.asarray(parameters))

    def summary(self) -> None:
        return None

    def key(self, *, final: bool) -> tuple[object, ...]:
        return (self.layer.key,)

    def weighted(self, training: TrainingSet) -> TrainingSet:
        weights = combined_weights(self.rounds, training.rows, self.pool.rows)
        drawn = np.flatnonzero(weights > 0)
        labels = training.labels[drawn]
        return TrainingSet(
            rows=training.rows[drawn],
            raw=training.raw[drawn],
            labels=labels,
            weights=weights[drawn],
            brought=training.brought[drawn],
            names=[training.names[line] for line in drawn],
            values=[training.values[line] for line in drawn],
            readings={
                name: training.readings_on(drawn, name, labels) for name in training.readings
            },
        )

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
        vectors, reference = self.vectors(raw), self.pool.reference()
        solved = weighted_least_squares(vectors, labels, mass)
        coefficients = np.array(self.layer.whitening) @ solved.coefficients
        compared = self.vectors(self.pool.sample[: len(reference[:COMPARED_ROWS])])
        difficulty = Difficulty.of_least_squares(vectors, mass, compared)
        on_reference = self.function(coefficients)(reference)
        return Solution(coefficients, solved.held_out, on_reference, difficulty)

    def predict(self, parameters: Parameters, raw: Floats) -> Floats:
        return self.function(parameters)(self.pool.encoding(raw))

    def function(self, parameters: Parameters) -> RowFunction:
        return self.network(parameters).predict

    def describe(self, parameters: Parameters) -> str:
        return f"a two-layer network of {len(self.layer.b)} {self.layer.activation} units"
