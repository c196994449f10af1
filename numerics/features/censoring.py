"""A label that gives only a bound on its value, such as <0.1."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from labelwise.numerics.errors import InputError, suggest

Side = Literal["<", ">"]


@dataclass(frozen=True)
class Censored:
    side: Side
    limit: float

    def __str__(self) -> str:
        return self.side + repr(self.limit).removesuffix(".0")


def parse_detection_limits(texts: Sequence[str], targets: Sequence[str]) -> dict[str, float]:
    """From NAME=LIMIT. A limit with no name holds for each target that has none of its own."""
    limits = {}
    for text in texts:
        name, _, number = (part.strip() for part in text.rpartition("="))
        try:
            limits[name] = float(number)
        except ValueError:
            limits[name] = math.nan
        if not math.isfinite(limits[name]):
            raise InputError(f"Cannot use --detection-limit {text!r}. Write it like 'lead=0.1'.")
        if name and targets and name not in targets:
            raise InputError(
                f"--detection-limit {text!r} names no target. {suggest(name, targets)}"
            )
    return dict.fromkeys(targets, limits.pop("")) | limits if "" in limits else limits
