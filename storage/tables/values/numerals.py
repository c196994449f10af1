"""Numbers as people write them: either decimal mark, grouped thousands, any minus sign."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labelwise.numerics.arrays import Floats
from labelwise.storage.tables.values.cells import MISSING_VALUES
from labelwise.storage.tables.values.options import Mark

MARKS: tuple[Mark, Mark] = (".", ",")

# Not NFKC, which would read 10² as 102.
_PLAIN = (
    {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
    | dict.fromkeys(map(ord, "−–‐‑"), "-")
    | dict.fromkeys(map(ord, "\u00a0\u202f\u2009"), " ")
    | dict.fromkeys(map(ord, "\x00\u200b\u200e\ufeff"), "")
    | {ord("’"): "'"}
)
_INFINITY = re.compile(r"[+-]?(inf|infinity|∞)", re.IGNORECASE)
_WITH_UNIT = re.compile(
    r"(?P<sign>[-+]?)(?P<before>[$€£¥₹]?) ?(?P<number>[-+]?\d(?:[\d.,' ]*\d)?) ?"
    r"(?P<after>[%$€£¥₹]|(?:[^\W\d_]|°)(?:[^\W\d_]|[/°²³·]){0,9}|)"
)


def _grammar(mark: str, group: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<group>[{group} '])\d{{3}}(?:(?P=group)\d{{3}})*"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if mark == "." else ""
    return re.compile(
        rf"(?P<sign>[+-]?)(?=[{mark}]?\d)(?P<whole>\d*|{grouped}{lakhs})"
        rf"(?:[{mark}](?P<fraction>\d*))?"
        r"(?:(?:[eE]|[dD](?=[+-]))(?P<exponent>[+-]?\d+))?",
        re.ASCII,
    )


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_NO_GROUPS = dict.fromkeys(map(ord, ".,' "))


class Measure(NamedTuple):
    number: str
    unit: str


def other_mark(mark: Mark) -> Mark:
    return "," if mark == "." else "."


def parse_number(cell: str, mark: Mark) -> float | None:
    """The value of a cell under one decimal mark, or None if it is no number under it."""
    cell = cell.translate(_PLAIN).strip()
    if cell.startswith("(") and cell.endswith(")"):
        cell = "-" + cell[1:-1]
    elif cell.endswith("-"):
        cell = "-" + cell[:-1]
    found = _GRAMMARS[mark].fullmatch(cell)
    if found is None:
        return float(cell.replace("∞", "inf")) if _INFINITY.fullmatch(cell) else None
    whole = found["whole"].translate(_NO_GROUPS)
    return float(f"{found['sign']}{whole}.{found['fraction'] or 0}e{found['exponent'] or 0}")


def is_numeral(cell: str) -> bool:
    return parse_number(cell, ".") is not None or parse_number(cell, ",") is not None


def numbers_in(words: Iterable[str], mark: Mark = ".") -> list[float]:
    return [number for word in words if (number := parse_number(word, mark)) is not None]


def masked(values: Floats, markers: Sequence[float], stored_as: np.dtype[Any]) -> Floats:
    """NaN in place of the markers for no value. In float32, -999.9 is stored as -999.90002."""
    if not markers:
        return values
    with np.errstate(over="ignore"):
        rounded = np.array(markers, stored_as if stored_as.kind == "f" else np.float64)
    return np.where(np.isin(values, rounded), np.nan, values)


def split_unit(cell: str) -> Measure | None:
    """'12 kg' as 12 and kg, or '$5' as 5 and $. None unless it is a number with one unit."""
    found = _WITH_UNIT.fullmatch(cell.translate(_PLAIN).strip())
    if found is None or bool(found["before"]) == bool(found["after"]):
        return None
    number = found["sign"] + found["number"]
    return Measure(number, found["before"] or found["after"]) if is_numeral(number) else None


def marks_shown(cells: Iterable[str]) -> Counter[Mark]:
    """How many cells are numbers under one decimal mark only: 1,5 counts, and 1,234 does not."""
    shown: Counter[Mark] = Counter()
    for cell in cells:
        measure = split_unit(cell)
        number = measure.number if measure else cell
        fitting = [mark for mark in MARKS if parse_number(number, mark) is not None]
        if len(fitting) == 1:
            shown[fitting[0]] += 1
    return shown


def has_mark(text: pa.Array, mark: Mark) -> bool:
    return bool(pc.any(pc.match_substring(text, mark)).as_py())


def cast_plain(text: pa.Array, mark: Mark) -> Floats | None:
    """The fast path: a column of plain numbers and missing markers, or None for any other."""
    if mark == ",":
        if has_mark(text, "."):
            return None
        text = pc.replace_substring(text, ",", ".")
    lengths = pc.binary_length(text)
    if pc.min(lengths).as_py() == 0:
        text = pc.if_else(pc.equal(lengths, 0), None, text)
    values = _cast(text)
    if values is None:
        text = pc.ascii_trim_whitespace(text)
        gaps = pc.is_in(pc.ascii_lower(text), pa.array(sorted(MISSING_VALUES)))
        values = _cast(pc.if_else(gaps, None, text))
    return values


def _cast(text: pa.Array) -> Floats | None:
    try:
        # A cast that fails is slow, as it goes on to the end: try a few cells first.
        text[:32].cast(pa.float64())
        return np.asarray(text.cast(pa.float64()).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        return None
