"""The seam for target kinds: what a label can be, and how one is read from what was given."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from labelwise.numerics.errors import InputError

# As the ledger holds them: a number, a class's name, or a curve's points.
Label = float | str | list[float]


class LabelError(InputError):
    """Its text goes on from the value, as in "'ten' is not a number". Then comes the remedy."""

    def __init__(self, fault: str, remedy: str) -> None:
        super().__init__(fault, remedy)
        self.fault = fault

    def __str__(self) -> str:
        return "{}. {}".format(*self.args)


@dataclass(frozen=True)
class TargetKind(ABC):
    """Each way of reading gives None for no label, and raises LabelError for a wrong one."""

    name: ClassVar[str]

    @abstractmethod
    def parse(self, answer: object) -> Label | None:
        """The label in a typed text or a Python value. A label parses to itself."""

    @abstractmethod
    def as_number(self, label: Label) -> float:
        """What stands for the label in a table of numbers."""

    def from_matches(self, texts: Sequence[str]) -> Label | None:
        """The label in the matches of a pattern in an output file."""
        return self.parse(texts[-1]) if texts else None

    def from_output(self, output: str) -> Label | None:
        """The label in a program's whole output."""
        return self.from_matches(output.strip().splitlines())


def plain(answer: object) -> object:
    """An array, a series or a NumPy scalar as lists and Python's own values; pandas' NA as None."""
    if hasattr(answer, "to_numpy"):
        answer = answer.to_numpy()
    if hasattr(answer, "tolist"):
        answer = answer.tolist()
    return None if type(answer).__name__ == "NAType" else answer
