"""The model of a class target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from labelwise.numerics.arrays import Floats, Ints
from labelwise.numerics.kinds.calibration import (
    Calibration,
    Confusion,
    calibration_posterior,
    pool_confusion,
)
from labelwise.numerics.kinds.choice import Candidates, choose_for_classes
from labelwise.numerics.kinds.classifier import Classifier, fit_classifier
from labelwise.storage.kinds import Classes
from labelwise.storage.study.kind_outcomes import ClassError, ClassOutcome, Share
from labelwise.tasks.model.kinds.base import Coverage, Evidence, KindFit

_FEWEST_OF_A_CLASS = 3


@dataclass(frozen=True)
class ClassFit(KindFit):
    kind: Classes
    classifier: Classifier
    calibration: Calibration
    confusion: Confusion
    # The labels of each class.
    counts: Ints
    measure = "error rate"
    most_rounds = 10

    @classmethod
    def fit(cls, kind: Classes, evidence: Evidence) -> Self:
        codes, classes, rng = _codes(kind, evidence.labels), len(kind.names), evidence.rng
        classifier, held_out = fit_classifier(
            evidence.rows, codes, classes, reference=evidence.reference, rng=rng
        )
        sample, inside = classifier.scores(evidence.unlabelled), evidence.inside
        posterior = calibration_posterior(held_out, codes, sample)
        others = (evidence.pool_rows - int(inside.sum())) * bool(len(sample))
        return cls(
            kind,
            Coverage.of(evidence),
            len(codes),
            classifier,
            Calibration.of(posterior),
            pool_confusion(
                posterior, held_out[inside], codes[inside], sample, others=others, rng=rng
            ),
            np.bincount(codes, minlength=classes),
        )

    @property
    def classes(self) -> NDArray[Any]:
        """As the user gave them."""
        is_mixed = len(set(map(type, self.kind.values))) > 1
        return np.array(self.kind.values, dtype=object if is_mixed else None)

    def probabilities(self, Z: Floats) -> Floats:
        """(rows, classes)."""
        return self.calibration(self.classifier.scores(Z))

    def predict(self, Z: Floats) -> NDArray[Any]:
        return np.asarray(self.classes[self.probabilities(Z).argmax(axis=1)])

    def columns(self, Z: Floats) -> dict[str, NDArray[Any]]:
        chances, names = self.probabilities(Z), self.kind.names
        classes = np.array(names) if self.classes.dtype == object else self.classes
        each = {f"prob_{name}": column for name, column in zip(names, chances.T, strict=True)}
        return {"pred": classes[chances.argmax(axis=1)], **each}

    @property
    def error(self) -> tuple[float, float, float]:
        value, high, low = (1 - self.confusion.accuracy).tolist()
        return value, low, high

    def loss(self, Z: Floats, labels: Sequence[Any]) -> float:
        return float(np.mean(self.classifier.scores(Z).argmax(axis=1) != _codes(self.kind, labels)))

    def outcome(self, name: str, curve: list[tuple[int, float]]) -> ClassOutcome:
        names, confusion = self.kind.names, self.confusion

        def by_class(figures: Floats) -> dict[str, Share]:
            return dict(zip(names, map(_share, figures.T), strict=True))

        counts = dict(zip(names, self.counts.tolist(), strict=True))
        error = ClassError(
            accuracy=_share(confusion.accuracy),
            baseline=float(confusion.shares[0].max()),
            recall={k: v if counts[k] else None for k, v in by_class(confusion.recall).items()},
            shares=by_class(confusion.shares),
            confusion={each: by_class(confusion.cells[:, i]) for i, each in enumerate(names)},
            curve=curve,
        )
        description = "a blend of extra trees and kernel classifiers, with calibrated probabilities"
        return ClassOutcome(
            name=name, labels=self.labels, description=description, counts=counts, error=error
        )

    def warnings(self, name: str) -> Iterator[str]:
        if unseen := [k for k, n in zip(self.kind.names, self.counts, strict=True) if not n]:
            listed = ", ".join(map(repr, unseen[:8])) + ", …" * (len(unseen) > 8)
            yield (
                f"No row has been labelled {listed} for {name}, so the model predicts no such row, "
                "and its accuracy may be lower than stated. Raise --budget to search on, or give "
                "an example with --known."
            )

    def choose(self, candidates: Candidates, count: int, rng: np.random.Generator) -> Ints:
        return choose_for_classes(self.classifier, self.counts, candidates, count, rng)

    @property
    def can_vouch(self) -> bool:
        return bool(self.counts.min() >= _FEWEST_OF_A_CLASS)


def _codes(kind: Classes, labels: Sequence[Any]) -> Ints:
    return np.array([kind.as_number(label) for label in labels], dtype=np.int64)


def _share(figures: Floats) -> Share:
    value, low, high = figures.tolist()
    return Share(value=value, low=low, high=high)
