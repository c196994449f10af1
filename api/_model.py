"""A fitted model as users see it: it takes arrays and data frames in the pool's own columns."""

from typing import TYPE_CHECKING, Any

import numpy as np

from labelwise.numerics.arrays import Bools, Floats, Ints
from labelwise.numerics.errors import InputError, suggest
from labelwise.numerics.sampling.certificate import Certificate
from labelwise.storage.study.answer import Estimate
from labelwise.storage.study.outcome import ErrorEstimate
from labelwise.tasks.model.beliefs import Beliefs
from labelwise.tasks.model.prediction import raw_rows
from labelwise.tasks.model.stored_model import StoredModel
from labelwise.tasks.progress.statements import describe_error, describe_model

if TYPE_CHECKING:
    import pandas as pd


class RecoveredNetwork:
    """f(x) = m^(-1/2) Σ a_r φ(w_rᵀz + b_r) + c, where z is `encode(x)` after clipping.

    Attributes:
        clip: unless it is 0, each encoded input z becomes clip·tanh(z/clip).
        W: (encoded inputs, m).
        b, a: (m,).
        log, bounds: a prediction is f, or exp(f) if `log`, kept between the two bounds.
        residual: the RMS gap to the model on pool rows that the recovery did not train on.
    """

    def __init__(self, stored: StoredModel) -> None:
        self._stored, (network,) = stored, stored.networks
        self.W, self.b, self.a, self.c = network.W, network.b, network.a, network.c
        self.activation, self.degree, self.clip = network.activation, network.degree, network.clip
        scale = stored.fits[0].scale
        self.log, self.bounds = scale.log, (scale.low, scale.high)
        self.residual = stored.outcome.targets[0].recovery_residual

    def encode(self, X: Any) -> Floats:
        """(rows, encoded inputs): standardised numbers and one-hot levels, not yet clipped."""
        return self._stored.encoding(raw_rows(self._stored, X))

    def predict(self, X: Any) -> Floats:
        return self._stored.network_values(raw_rows(self._stored, X))[:, 0]


class Model:
    """Made by `learn` and `load`.

    With several targets, predictions have a column for each, and `model[name]` is the model of
    one of them.
    """

    def __init__(self, stored: StoredModel) -> None:
        self._stored, self._beliefs = stored, Beliefs(stored)

    @property
    def targets(self) -> list[str]:
        return self._stored.targets

    @property
    def rows(self) -> Ints:
        """The pool positions whose labels were fitted."""
        return self._stored.rows

    @property
    def certificate(self) -> Certificate | None:
        return self._stored.outcome.certificate

    @property
    def error(self) -> ErrorEstimate:
        return self._single("error").outcome.targets[0].error

    @property
    def network(self) -> RecoveredNetwork:
        return RecoveredNetwork(self._single("network"))

    def predict(self, X: Any) -> Floats:
        """(rows,), or (rows, targets)."""
        return self._shaped(self._stored.values(raw_rows(self._stored, X)))

    def interval(self, X: Any) -> tuple[Floats, Floats]:
        """The ends of 90% prediction intervals; NaN if the error cannot be estimated."""
        prediction = self._stored.predict(raw_rows(self._stored, X))
        return self._shaped(prediction.low), self._shaped(prediction.high)

    def probability(self, X: Any, condition: str) -> Floats:
        """(rows,): the chance that each row's label would meet a condition such as "y > 3"."""
        parsed = self._beliefs.condition(condition)
        return self._beliefs.probability(raw_rows(self._stored, X), parsed)

    def share(self, condition: str) -> Estimate:
        """The share of the pool that meets a condition: `value`, and `low` to `high` at 90%."""
        return self._beliefs.limit(self._beliefs.condition(condition)).share

    def extrapolated(self, X: Any) -> Bools:
        """Which rows lie outside what the pool and the labels cover."""
        return self._stored.predict(raw_rows(self._stored, X)).extrapolated

    def sensitivity(self) -> "pd.DataFrame":
        """Sobol indices by input name: `first`, `total` and `alone`, each with its 90% interval."""
        from labelwise.tasks.analysis.summary import sensitivity_frame

        return sensitivity_frame(self._single("sensitivity()"))

    def __getitem__(self, target: str) -> "Model":
        if target not in self.targets:
            raise InputError(f"There is no target {target!r}. {suggest(target, self.targets)}")
        return Model(self._stored.only(self.targets.index(target)))

    def __repr__(self) -> str:
        outcomes = self._stored.outcome.targets
        return "\n".join(f"{describe_error(each)} {describe_model(each)}" for each in outcomes)

    def _single(self, attribute: str) -> StoredModel:
        if len(self.targets) > 1:
            raise InputError(
                f"This model has several targets. Pick one: model[{self.targets[0]!r}].{attribute}."
            )
        return self._stored

    def _shaped(self, table: Floats) -> Floats:
        return np.ascontiguousarray(table[:, 0]) if len(self.targets) == 1 else table
