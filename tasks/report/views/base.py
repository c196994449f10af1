"""The report's two seams: how a goal shows its answer, and how a kind of target shows its model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from labelwise.tasks.report.evidence import Evidence
from labelwise.tasks.report.parts import Headline, Section


@dataclass(frozen=True)
class TargetView(ABC):
    """One target of the study. It is shown only if it `is_fitted`."""

    evidence: Evidence
    name: str

    @property
    @abstractmethod
    def is_fitted(self) -> bool: ...

    @abstractmethod
    def headline(self) -> Headline:
        """How well the target is predicted."""

    @abstractmethod
    def what_matters(self) -> list[Section]:
        """Which inputs it depends on, and how."""

    @abstractmethod
    def accuracy(self) -> list[Section]:
        """The evidence for the headline."""


@dataclass(frozen=True)
class GoalView:
    """The default goal, whose answer is how good the model is. Others override parts."""

    evidence: Evidence
    targets: Sequence[TargetView]
    title: ClassVar[str] = "How good it is"

    def headlines(self) -> list[Headline]:
        names = ", ".join(self.evidence.settings.target) or "the target"
        lack = f"A model of {names} is fitted once enough labels are in."
        return [each.headline() for each in self.targets] or [Headline("No model yet", "", lack)]

    def sections(self) -> list[Section]:
        """They come before all others."""
        return []

    def unanswered(self) -> Headline:
        lack = f"The question is {self.evidence.settings.question}. It needs more labels."
        return Headline("No answer yet", "", lack)
