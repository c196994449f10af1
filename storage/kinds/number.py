"""A target that is a number."""

import math
import re
from dataclasses import dataclass
from typing import Any, cast

from labelwise.storage.kinds.base import Label, LabelError, TargetKind, plain

# Fortran writes its exponents with a D.
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)([ed][+-]?\d+)?|nan|inf(inity)?)", re.I | re.A)
_LONGEST = 400
CLASSES_HINT = "If the labels are classes, list them with --classes A,B,C."


def is_number(word: str) -> bool:
    """Whether it is a number as programs print them."""
    return len(word) <= _LONGEST and bool(_NUMBER.fullmatch(word))


@dataclass(frozen=True)
class Number(TargetKind):
    name = "number"

    def parse(self, answer: object) -> float | None:
        value: Any = plain(answer)
        if isinstance(value, str):
            if (word := value.strip()) and not is_number(word):
                raise LabelError("is not a number", CLASSES_HINT)
            value = word.lower().replace("d", "e") or None
        try:
            number = math.nan if value is None else float(value)
        except (TypeError, ValueError, OverflowError):
            raise LabelError("is not a number", "Give the number alone.") from None
        return number if math.isfinite(number) else None

    def as_number(self, label: Label) -> float:
        return cast(float, label)
