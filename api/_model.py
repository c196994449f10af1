"""A fitted model as users see it: it takes arrays and data frames in the pool's own columns."""

import hashlib
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from labelwise.numerics.arrays import Bools, Floats, Ints
from labelwise.numerics.errors import InputError
from labelwise.numerics.sampling.certificate import Certificate
from labelwise.storage.study.answer import Estimate
from labelwise.storage.study.kind_outcomes import ClassError, CurveErrorEstimate
from labelwise.storage.study.outcome import ErrorEstimate
from labelwise.tasks.model.beliefs import Beliefs
from labelwise.tasks.model.kinds.classes import ClassFit
from labelwise.tasks.model.prediction import raw_rows
from labelwise.tasks.model.stored_model import StoredModel
from labelwise.tasks.progress.kind_statements import describe_target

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
        self._latest: tuple[bytes, Floats] = b"", np.empty(0)

    def __reduce__(self) -> tuple[type, tuple[StoredModel]]:
        return type(self), (self._stored,)

    @property
    def targets(self) -> list[str]:
        return self._stored.names

    @property
    def classes(self) -> NDArray[Any]:
        """In the order of the columns of `predict_proba`."""
        return self._classifier("classes").classes

    @property
    def rows(self) -> Ints:
        """The pool positions whose labels were fitted."""
        return self._stored.rows

    @property
    def certificate(self) -> Certificate | None:
        return self._stored.outcome.certificate

    @property
    def error(self) -> ErrorEstimate | ClassError | CurveErrorEstimate:
        return self._single("error").outcome.every[0].error

    @property
    def network(self) -> RecoveredNetwork:
        return RecoveredNetwork(self._numeric("network"))

    def predict(self, X: Any) -> NDArray[Any]:
        """(rows,) numbers or classes, or (rows, points) for a curve.

        Several targets give (rows, targets), of objects unless all are numbers.
        """
        stored, raw = self._stored, raw_rows(self._stored, X)
        if not stored.others:
            return self._shaped(self._values(raw))
        columns = dict(zip(stored.targets, stored.values(raw).T, strict=True))
        columns |= {name: stored.by_tiles(fit.predict, raw) for name, fit in stored.others.items()}
        if len(columns) == 1:
            return np.asarray(columns[self.targets[0]])
        return np.column_stack([np.fromiter(columns[name], object) for name in self.targets])

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes): calibrated probabilities, in the order of `classes`."""
        fit = self._classifier("predict_proba(X)")
        return self._stored.by_tiles(fit.probabilities, raw_rows(self._stored, X))

    def interval(self, X: Any) -> tuple[Floats, Floats]:
        """The ends of 90% prediction intervals or bands; NaN if the error cannot be estimated."""
        raw = raw_rows(self._stored, X)
        prediction = self._stored.predict(raw, flags=False, values=self._values(raw))
        if self._stored.others:
            (name,), ends = self._single("interval(X)").names, prediction.others
            if f"{name}_low" not in ends:
                raise InputError("A class has no interval. Use predict_proba(X).")
            return ends[f"{name}_low"], ends[f"{name}_high"]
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
        return self._stored.extrapolated(raw_rows(self._stored, X))

    def sensitivity(self) -> "pd.DataFrame":
        """Sobol indices by input name: `first`, `total` and `alone`, each with its 90% interval."""
        from labelwise.tasks.analysis.summary import sensitivity_frame

        return sensitivity_frame(self._numeric("sensitivity()"))

    def __getitem__(self, target: str) -> "Model":
        return Model(self._stored.named(target))

    def __repr__(self) -> str:
        said = map(describe_target, self._stored.outcome.every)
        return "\n".join((" " if len(lines) == 2 else "\n").join(lines) for lines in said)

    def _values(self, raw: Floats) -> Floats:
        """The latest are kept, since `predict` and `interval` are mostly asked of the same rows."""
        cells = np.ascontiguousarray(raw.T if raw.flags.f_contiguous else raw)
        digest = hashlib.blake2b(cells.data, salt=bytes([raw.flags.f_contiguous])).digest()
        known, values = self._latest
        if digest != known:
            self._latest = digest, (values := self._stored.values(raw))
        return values.copy()

    def _classifier(self, attribute: str) -> ClassFit:
        found = {n: fit for n, fit in self._stored.others.items() if isinstance(fit, ClassFit)}
        if len(found) != 1:
            remedy = f"Pick one: model[{next(iter(found))!r}]." if found else "Give classes=[...]."
            raise InputError(f"{attribute} needs one class target, not {len(found)}. {remedy}")
        return next(iter(found.values()))

    def _numeric(self, attribute: str) -> StoredModel:
        if self._single(attribute).others:
            raise InputError(f"{attribute} is for a numeric target. Use `labelwise report`.")
        return self._stored

    def _single(self, attribute: str) -> StoredModel:
        if len(self.targets) > 1:
            raise InputError(
                f"This model has several targets. Pick one: model[{self.targets[0]!r}].{attribute}."
            )
        return self._stored

    def _shaped(self, table: Floats) -> Floats:
        return np.ascontiguousarray(table[:, 0]) if len(self.targets) == 1 else table
