"""The seam for the model of a target that is not a number: its fit, error, columns and rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from labelwise.numerics.analysis.support import Support
from labelwise.numerics.arrays import Bools, Floats, Ints
from labelwise.numerics.goals.feasibility import FailureRegion
from labelwise.numerics.kinds.choice import Candidates
from labelwise.storage.study.kind_outcomes import KindOutcome


class Evidence(NamedTuple):
    """What one target is fitted to. All rows are encoded."""

    name: str
    rows: Floats
    labels: list[Any]
    # Which of `rows` are the pool's.
    inside: Bools
    # A uniform sample of the pool, and one of its rows that have no label.
    reference: Floats
    unlabelled: Floats
    pool_rows: int
    failed: Floats
    rng: np.random.Generator


@dataclass(frozen=True)
class Coverage:
    """Where the pool has rows, and labelling works."""

    support: Support
    failures: FailureRegion | None

    @classmethod
    def of(cls, evidence: Evidence) -> Self:
        rows = evidence.rows
        return cls(Support.fit(rows, evidence.reference), FailureRegion.fit(rows, evidence.failed))

    def excludes(self, Z: Floats) -> Bools:
        outside = self.support.excludes(Z)
        return outside | self.failures.contains(Z) if self.failures else outside


@dataclass(frozen=True)
class KindFit(ABC):
    """Its fields are arrays, numbers and dataclasses of those. `Z` holds encoded rows."""

    kind: Any
    coverage: Coverage
    labels: int
    # What `error` and `loss` measure.
    measure: ClassVar[str]
    # The most rounds that pay, in a study that names none.
    most_rounds: ClassVar[int]

    @classmethod
    @abstractmethod
    def fit(cls, kind: Any, evidence: Evidence) -> Self: ...

    @abstractmethod
    def predict(self, Z: Floats) -> NDArray[Any]:
        """As `Model.predict` returns it."""

    @abstractmethod
    def columns(self, Z: Floats) -> dict[str, NDArray[Any]]:
        """The columns of a file of predictions, by what follows the target's name."""

    @property
    @abstractmethod
    def error(self) -> tuple[float, float, float] | None:
        """The estimate over the pool, and its 90% interval."""

    @abstractmethod
    def loss(self, Z: Floats, labels: Sequence[Any]) -> float:
        """The same measure, on rows whose labels are known."""

    @abstractmethod
    def outcome(self, name: str, curve: list[tuple[int, float]]) -> KindOutcome: ...

    @abstractmethod
    def warnings(self, name: str) -> Iterator[str]: ...

    @abstractmethod
    def choose(self, candidates: Candidates, count: int, rng: np.random.Generator) -> Ints:
        """The places of `count` distinct candidates, best first."""

    @property
    @abstractmethod
    def can_vouch(self) -> bool:
        """Whether the labels are varied enough for a low `error` to end a study."""
