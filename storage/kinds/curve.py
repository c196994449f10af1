"""A target that is a curve: a time series or a spectrum, at the same points on every row."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from typing import cast

from labelwise.storage.kinds.base import Label, LabelError, TargetKind, plain
from labelwise.storage.kinds.number import Number, is_number

MOST_POINTS = 20_000
# Up to this many numbers on each of several lines are a table's columns, and not whole curves.
_MOST_COLUMNS = 8


def _words(text: str) -> list[str]:
    """With semicolons between the numbers, a comma is a decimal mark."""
    text = text.replace(",", ".") if ";" in text else text
    return re.split(r"\s*[,;]\s*|\s+", text.strip("[]() \t\r\n,;"))


@dataclass(frozen=True)
class Curve(TargetKind):
    # The columns that hold it in a table, as a pattern or FIRST..LAST; else they bear its name.
    columns: str = ""
    name = "curve"

    def parse(self, answer: object) -> list[float] | None:
        value = plain(answer)
        cells = _words(value) if isinstance(value, str) else value
        if not isinstance(cells, Iterable) or isinstance(cells, Mapping | set | bytes):
            cells = [cells]
        points: list[float | None] = []
        for cell in cells:
            try:
                points.append(Number().parse(cell))
            except LabelError:
                fault = f"is not a list of numbers, since point {len(points) + 1} is {cell!r:.40}"
                raise LabelError(fault, "Give the curve's values alone.") from None
        if all(point is None for point in points):
            return None
        if None in points:
            fault = f"has no finite value at point {points.index(None) + 1} of {len(points)}"
            raise LabelError(fault, "Give every point of the curve, or none.")
        if not 2 <= len(points) <= MOST_POINTS:
            fault = f"has {len(points):,} point(s), and a curve has 2 to {MOST_POINTS:,}"
            raise LabelError(fault, "Give the whole curve, on a grid of that size.")
        return cast(list[float], points)

    def as_number(self, label: Label) -> float:
        """The curve's mean."""
        points = cast(list[float], label)
        return math.fsum(point / len(points) for point in points)

    def from_matches(self, texts: Sequence[str]) -> list[float] | None:
        """Each match is a point, unless the last holds a whole curve."""
        is_whole = texts and len(_words(texts[-1])) > 1
        return self.parse(texts[-1] if is_whole else texts)

    def from_output(self, output: str) -> list[float] | None:
        """From the last block of numeric lines: its last column, or its one long line."""

        def is_numeric(words: list[str]) -> bool:
            return all(map(is_number, words))

        if (start := output.rfind("[")) >= 0 and output.rstrip().endswith("]"):
            listed = _words(output[start:])
            if is_numeric(listed):
                return self.parse(listed)
        lines = (_words(line) for line in reversed(output.splitlines()) if line.strip())
        block = list(takewhile(is_numeric, dropwhile(lambda each: not is_numeric(each), lines)))
        if not block:
            raise LabelError("has no line of numbers", "Print the curve, one point to a line.")
        table = list(takewhile(lambda words: len(words) == len(block[0]), block))
        if len(table) == 1 or len(block[0]) > max(_MOST_COLUMNS, len(table)):
            return self.parse(block[0])
        return self.parse([words[-1] for words in reversed(table)])
