"""Turn what a simulator printed, or an oracle returned, into labels by target."""

import contextlib
import csv
import json
import re
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from labelwise.numerics.errors import LabelwiseError
from labelwise.storage.kinds import Classes, Curve, Kinds, Label, LabelError, Number, TargetKind
from labelwise.storage.kinds.base import plain
from labelwise.storage.kinds.number import CLASSES_HINT, is_number

# It stands for the start of an output that was too long to keep.
CUT = "…"


class CallFailed(LabelwiseError):
    """One attempt gave no label. The message is the cause."""


def labels_from_output(output: str, kinds: Kinds) -> dict[str, Label]:
    """The labels in the last non-empty line: in the targets' order, or JSON by name.

    A curve that is the only target may take many lines.
    """
    lines = output.strip().splitlines()
    if not lines:
        raise CallFailed("printed nothing; the label must be the last line of standard output")
    line, (first, *others) = lines[-1].strip(), kinds.values()
    if isinstance(first, Curve) and not others and line[0] != "{":
        return dict.fromkeys(kinds, _printed_curve(output, first))
    try:
        return labels_from_answer(_printed(line, list(kinds.values())), kinds)
    except (ValueError, RecursionError, csv.Error):
        cause = "is neither numbers nor JSON" if others else "is not a number"
        cause += f". {CLASSES_HINT}" * (not re.search(r"\d", line.rpartition(",")[2]))
    except CallFailed as failure:
        cause = str(failure)
    raise CallFailed(f"the last line printed, {line[:200]!r}, {cause}")


def labels_from_answer(answer: Any, kinds: Kinds) -> dict[str, Label]:
    """The labels in one value, a sequence in the targets' order, or a mapping by name."""
    # A pandas Series has keys too, but they may be row numbers.
    if hasattr(answer, "keys") and any(target in answer for target in kinds):
        cells = [answer.get(target) for target in kinds]
    elif isinstance(answer, Mapping):
        raise CallFailed(f"names none of the targets ({', '.join(kinds)})")
    elif len(kinds) == 1 or answer is None:
        cells = [answer]
    else:
        has_curve = any(isinstance(kind, Curve) for kind in kinds.values())
        cells = _counted(_outermost(answer) if has_curve else _flatten(answer), len(kinds))
    found = zip(kinds, map(_label, cells, kinds.values()), strict=False)
    if not (labels := {target: label for target, label in found if label is not None}):
        raise CallFailed("holds no finite label")
    return labels


def _printed(line: str, kinds: list[TargetKind]) -> Any:
    has_class = any(isinstance(kind, Classes) for kind in kinds)
    if line[0] in "{[":
        # A class may be called "[0, 5)".
        with contextlib.suppress(*[ValueError] * has_class):
            return json.loads(line)
    if not has_class:
        return [_printed_number(word) for word in re.split(r"\s*,\s*|\s+", line)]
    # A class may have spaces in it, so commas and tabs come first.
    separator = next((each for each in ",\t" if each in line), " ")
    words = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    words = _counted(words if len(kinds) > 1 else [line], len(kinds))
    return [
        word if isinstance(kind, Classes) else _printed_number(word.strip())
        for word, kind in zip(words, kinds, strict=True)
    ]


def _printed_number(word: str) -> float | None:
    if word and not is_number(word):
        raise ValueError(word)
    return Number().parse(word)


def _printed_curve(output: str, kind: Curve) -> Label:
    try:
        curve = kind.from_output(output)
        if output.startswith(CUT) and curve != kind.from_output(output.split("\n", 2)[-1]):
            raise CallFailed("it printed too long a curve. Take it with --read 'NAME=stdout'.")
    except LabelError as error:
        raise CallFailed(f"what it printed {error}") from None
    if curve is None:
        raise CallFailed("what it printed holds no finite label")
    return curve


def _label(cell: Any, kind: TargetKind) -> Label | None:
    if isinstance(kind, Curve):
        cell = _flatten(cell)
    else:
        (cell,) = _counted(_flatten(cell), 1)
    try:
        if isinstance(kind, Number) and isinstance(cell, str | bytes):
            raise LabelError("is not a number", CLASSES_HINT)
        return kind.parse(cell)
    except LabelError as error:
        raise CallFailed(f"holds {reprlib.repr(cell)}, which {error}") from None


def _counted(cells: list[Any], count: int) -> list[Any]:
    if len(cells) != count:
        raise CallFailed(f"holds {len(cells)} values where {count} should be")
    return cells


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | set)


def _outermost(answer: Any) -> list[Any]:
    """An oracle of positions wraps its one row in a list."""
    cells: Any = plain(answer)
    if not _is_list(cells):
        return [cells]
    return _outermost(cells[0]) if len(cells := list(cells)) == 1 else cells


def _flatten(answer: Any) -> list[Any]:
    answer = plain(answer)
    return [cell for part in answer for cell in _flatten(part)] if _is_list(answer) else [answer]
