"""Turn what a simulator printed, or an oracle returned, into labels by target."""

import json
import math
import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from labelwise.numerics.errors import LabelwiseError

# Fortran writes its exponents with a D.
NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)([ed][+-]?\d+)?|nan|inf(inity)?)", re.I | re.A)
LONGEST_NUMBER = 400


class CallFailed(LabelwiseError):
    """One attempt gave no label. The message is the cause."""


def labels_from_output(output: str, targets: Sequence[str]) -> dict[str, float]:
    """The labels in the last non-empty line: numbers in the targets' order, or JSON by name."""
    lines = output.strip().splitlines()
    if not lines:
        raise CallFailed("printed nothing; the label must be the last line of standard output")
    line = lines[-1].strip()
    try:
        answer = json.loads(line) if line[0] in "{[" else _numbers(line)
        return labels_from_answer(answer, targets)
    except (ValueError, RecursionError):
        cause = "is not a number" if len(targets) == 1 else "is neither numbers nor JSON"
    except CallFailed as failure:
        cause = str(failure)
    raise CallFailed(f"the last line printed, {line[:200]!r}, {cause}")


def labels_from_answer(answer: Any, targets: Sequence[str]) -> dict[str, float]:
    """The finite labels in a number, a sequence in the targets' order, or a mapping by name."""
    # A pandas Series has keys too, but they may be row numbers.
    named = hasattr(answer, "keys") and any(target in answer for target in targets)
    if named:
        cells = [cell for target in targets for cell in _cells(answer.get(target), count=1)]
    elif isinstance(answer, Mapping):
        raise CallFailed(f"names none of the targets ({', '.join(targets)})")
    else:
        cells = [] if answer is None else _cells(answer, count=len(targets))
    numbers = zip(targets, map(_number, cells), strict=False)
    labels = {target: number for target, number in numbers if math.isfinite(number)}
    if not labels:
        raise CallFailed("holds no finite label")
    return labels


def _numbers(line: str) -> list[float | None]:
    words = re.split(r"\s*,\s*|\s+", line)
    if not all(len(word) <= LONGEST_NUMBER and NUMBER.fullmatch(word) for word in words if word):
        raise ValueError(line)
    return [float(word.lower().replace("d", "e")) if word else None for word in words]


def _cells(answer: Any, *, count: int) -> list[Any]:
    cells = _flatten(answer)
    if len(cells) != count:
        raise CallFailed(f"holds {len(cells)} values where {count} should be")
    return cells


def _flatten(answer: Any) -> list[Any]:
    if hasattr(answer, "to_numpy"):
        answer = answer.to_numpy()
    if hasattr(answer, "tolist"):
        answer = answer.tolist()
    if isinstance(answer, Iterable) and not isinstance(answer, str | bytes | Mapping | set):
        return [cell for part in answer for cell in _flatten(part)]
    return [answer]


def _number(cell: Any) -> float:
    if cell is None or type(cell).__name__ == "NAType":  # pandas' NA, without importing pandas
        return math.nan
    if not isinstance(cell, str | bytes):
        try:
            return float(cell)
        except (TypeError, ValueError, OverflowError):
            pass
    raise CallFailed(f"holds {reprlib.repr(cell)}, which is not a number")
