"""The model of a curve target."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from labelwise.numerics.arrays import Floats, Ints
from labelwise.numerics.errors import InputError
from labelwise.numerics.kinds.choice import Candidates, choose_for_curves
from labelwise.numerics.kinds.curve_error import CurveError
from labelwise.numerics.kinds.curves import CurveModel, fit_curves
from labelwise.storage.kinds import Curve
from labelwise.storage.study.kind_outcomes import CurveErrorEstimate, CurveOutcome
from labelwise.tasks.model.kinds.base import Coverage, Evidence, KindFit

# The report shows the labelled curves at these ranks of held-out error.
EXAMPLES = {"best": 0.0, "median": 0.5, "worst": 1.0}
_SPREAD_ROWS = 512
_SAME_GRID = "Put every curve on the same points, as ngspice's `linearize` or numpy.interp does"


@dataclass(frozen=True)
class CurveFit(KindFit):
    kind: Curve
    model: CurveModel
    assessment: CurveError
    spread: float
    # (examples, 3, points): a label, its held-out prediction, and half the width of its band.
    examples: Floats
    # How many labels are left out for their number of points.
    odd: int
    measure = "RMSE"
    most_rounds = 4

    @classmethod
    def fit(cls, kind: Curve, evidence: Evidence) -> Self:
        labels, reference = evidence.labels, evidence.reference
        lengths = Counter(map(len, labels))
        ((points, count),) = lengths.most_common(1)
        if 2 * count <= len(labels):
            raise InputError(
                f"The curves of {evidence.name!r} have from {min(lengths):,} to {max(lengths):,} "
                f"points, so they cannot be compared. {_SAME_GRID}, and correct them with "
                "`labelwise label STUDY FILE --correct` or start a new study."
            )
        usual = [place for place, label in enumerate(labels) if len(label) == points]
        curves = np.array([labels[place] for place in usual])
        model, held_out = fit_curves(
            evidence.rows[usual], curves, reference=reference, rng=evidence.rng
        )
        assessment = CurveError.of(model, held_out, reference)
        ranked = np.argsort(np.square(held_out.residuals).sum(axis=1))
        shown = ranked[[round(rank * (len(ranked) - 1)) for rank in EXAMPLES.values()]]
        seen = curves[held_out.places[shown]]
        examples = [
            seen,
            seen - model.unit * held_out.residuals[shown],
            assessment.width * model.unit * np.sqrt(held_out.variances[shown] @ model.amplitudes),
        ]
        explained = (model.predict(reference[:_SPREAD_ROWS]) / model.unit).var(axis=0).mean()
        spread = np.hypot(model.unit * np.sqrt(explained), np.nan_to_num(assessment.rmse[0]))
        odd, coverage = len(labels) - count, Coverage.of(evidence)
        return cls(kind, coverage, count, model, assessment, spread, np.stack(examples, 1), odd)

    def predict(self, Z: Floats) -> Floats:
        return self.model.predict(Z)

    def columns(self, Z: Floats) -> dict[str, NDArray[Any]]:
        curves, half = self.model.predict(Z), self.assessment.half_widths(self.model, Z)
        return {"pred": curves, "low": curves - half, "high": curves + half}

    @property
    def error(self) -> tuple[float, float, float] | None:
        value, low, high = self.assessment.rmse.tolist()
        return None if np.isnan(value) else (value, low, high)

    def loss(self, Z: Floats, labels: Sequence[Any]) -> float:
        return float(np.sqrt(np.mean(np.square(self.predict(Z) - np.array(list(labels))))))

    def outcome(self, name: str, curve: list[tuple[int, float]]) -> CurveOutcome:
        rmse, low, high = self.error or (None, None, None)
        description = "Gaussian processes on the curves' principal components"
        if response := self.model.response:
            order = response.system.order
            description = f"a linear system of order {order}, corrected by Gaussian processes"
        error = CurveErrorEstimate(rmse=rmse, low=low, high=high, spread=self.spread, curve=curve)
        points = len(self.model.centre)
        return CurveOutcome(
            name=name, labels=self.labels, description=description, points=points, error=error
        )

    def warnings(self, name: str) -> Iterator[str]:
        if self.odd:
            yield (
                f"{self.odd:,} curve(s) of {name} do not have the usual {len(self.model.centre):,} "
                f"points. They stay in the ledger, and are left out of the fit. {_SAME_GRID}."
            )

    def choose(self, candidates: Candidates, count: int, rng: np.random.Generator) -> Ints:
        return choose_for_curves(self.model, candidates, count, rng)

    @property
    def can_vouch(self) -> bool:
        return self.spread > 0
