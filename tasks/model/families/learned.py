"""The auto, kernel and network families, whose features adapt to the labels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from labelwise.numerics.analysis.difficulty import Difficulty
from labelwise.numerics.arrays import Floats, RowFunction
from labelwise.numerics.features.polynomial import basis_size
from labelwise.numerics.models.learner import Family, fit_predictor, prior_features
from labelwise.numerics.models.predictor import Predictor
from labelwise.storage.pool.stored import Pool
from labelwise.storage.records import key_of
from labelwise.storage.study.settings import Settings
from labelwise.tasks.model.families.protocol import Parameters, Solution
from labelwise.tasks.model.training import TrainingSet
from labelwise.tasks.scoring.bases import MODEL_SCORED_ROWS, Basis, Encoded, polynomial_basis
from labelwise.tasks.scoring.leverage import Scoring

_CHEAP_BASIS = 100
_LABELS_UNDER_EPSILON = 256


@dataclass(frozen=True)
class LearnedFamily:
    settings: Settings
    is_fixed = False

    def degree(self, inputs: int) -> int:
        return 1

    def check_size(self, inputs: int) -> None:
        pass

    def defaults(self, pool: Pool) -> dict[str, Any]:
        return {}

    def basis(self, pool: Pool) -> Basis:
        settings, name = self.settings, cast(Family, self.settings.family)
        labels = max(
            1, int((settings.budget or _LABELS_UNDER_EPSILON) / pool.costs(pool.sample).mean())
        )
        inputs = pool.encoding.without_first_levels().width
        if name == "auto" and pool.rows > MODEL_SCORED_ROWS and inputs < labels / 2:
            degree = 2 if basis_size(inputs, 2) <= min(_CHEAP_BASIS, labels / 6) else 1
            return polynomial_basis(pool.encoding, degree, pool.record.key)
        (activation, width), seed = settings.family_shape, settings.seed
        features = prior_features(
            name, pool.reference(), budget=labels, activation=activation, width=width, seed=seed
        )
        function = Encoded(pool.encoding, features)
        return Basis(
            function=function,
            size=function(pool.sample[:1]).shape[1],
            description=f"the {name} family before any label",
            key=key_of(pool.record.key, name, labels, activation, width, seed),
        )

    def drift_basis(self, pool: Pool) -> tuple[Basis, str]:
        """Kernel and network features level off far from the data; a linear basis keeps rising."""
        return polynomial_basis(pool.encoding, 1, pool.record.key), "drift"

    def key(self, pool: Pool) -> str:
        return self.settings.family

    def fitter(self, pool: Pool, scoring: Callable[[], Scoring]) -> "Blend":
        return Blend(pool, self.settings)


@dataclass(frozen=True)
class Blend:
    """Fits the family's candidates, and blends them by their held-out error."""

    pool: Pool
    settings: Settings
    dimension = 0
    stored_basis = None

    def summary(self) -> None:
        return None

    def key(self, *, final: bool) -> tuple[object, ...]:
        return self.settings.family, self.settings.family_shape, final

    def weighted(self, training: TrainingSet) -> TrainingSet:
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
        reference, (activation, width) = self.pool.reference(), self.settings.family_shape
        inputs = self.pool.encoding(raw)
        predictor = fit_predictor(
            inputs,
            labels,
            mass=mass,
            reference=reference,
            family=cast(Family, self.settings.family),
            activation=activation,
            width=width,
            seed=self.settings.seed,
            previous=start if isinstance(start, Predictor) else None,
            final=final,
            noise=noise,
        )
        on_reference = predictor.predict(reference)
        difficulty = Difficulty.of_covariance(predictor.covariance, inputs, reference)
        return Solution(predictor, predictor.held_out, on_reference, difficulty)

    def predict(self, parameters: Parameters, raw: Floats) -> Floats:
        return self.function(parameters)(self.pool.encoding(raw))

    def function(self, parameters: Parameters) -> RowFunction:
        return cast(Predictor, parameters).predict

    def describe(self, parameters: Parameters) -> str:
        return cast(Predictor, parameters).description
