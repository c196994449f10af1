"""Conditions on a target, such as `stress > 300`. They are parsed, and never run as code."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from labelwise.numerics.arrays import Bools, Floats
from labelwise.numerics.errors import InputError, suggest

_SHAPE = re.compile(r"(?P<name>.+?)\s*(?P<operator>[<>]=?)\s*(?P<limit>[^<>=]+)")
_TYPESET = str.maketrans({"≤": "<=", "≥": ">=", "−": "-"})


@dataclass(frozen=True)
class Condition:
    name: str
    operator: str
    limit: float

    @property
    def sign(self) -> int:
        """1 if high values meet the condition, and -1 if low ones do."""
        return 1 if self.operator.startswith(">") else -1

    def margin(self, values: Floats) -> Floats:
        """How far each value lies on the side that meets the condition."""
        return self.sign * (values - self.limit)

    def holds(self, values: Floats) -> Bools:
        """False for NaN."""
        margin = self.margin(values)
        return margin >= 0 if self.operator.endswith("=") else margin > 0

    def __str__(self) -> str:
        return f"{self.name} {self.operator} {repr(self.limit).removesuffix('.0')}"


def parse_condition(text: str, targets: Sequence[str] | None = None) -> Condition:
    """Read `NAME OP NUMBER`. With `targets`, the name must be one of them."""
    found = _SHAPE.fullmatch(str(text).translate(_TYPESET).strip())
    name = found["name"] if found else ""
    # A target's own name may hold any character, a typeset one included.
    known = {target.translate(_TYPESET): target for target in targets or ()}
    if name not in known and name[:1] in "'\"`" and name[:1] == name[-1:]:
        name = name[1:-1]
    if not found or not name or (name not in known and re.search("[<>]|[=!]$", name)):
        raise InputError(
            f"Cannot read the condition {text!r}. Write one target's name, then <, <=, > or >=, "
            "then a number, as in 'stress > 300'. In a shell, put it in quotes."
        )
    try:
        limit = float(found["limit"])
    except ValueError:
        limit = math.nan
    if not math.isfinite(limit):
        raise InputError(
            f"The condition {text!r} must end in a number, but ends in {found['limit']!r}. Write "
            "it with a decimal point and no unit, as in 'stress > 300.5'."
        )
    if targets is not None and name not in known:
        raise InputError(f"The condition {text!r} names no target. {suggest(name, targets)}")
    return Condition(known.get(name, name), found["operator"], limit)
