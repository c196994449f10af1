"""A label that gives only a bound on its value, such as <0.1."""

from dataclasses import dataclass
from typing import Literal

Side = Literal["<", ">"]


@dataclass(frozen=True)
class Censored:
    side: Side
    limit: float

    def __str__(self) -> str:
        return self.side + repr(self.limit).removesuffix(".0")
