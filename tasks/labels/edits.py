"""Inputs that came back changed: asked for 80 °C, ran at 83.

A spreadsheet rounds numbers, rewrites dates and garbles text, and none of that is an edit.
"""

import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from labelwise.numerics.arrays import Floats
from labelwise.storage.pool.stored import typed_cells
from labelwise.storage.study.entries import Cell
from labelwise.storage.tables import Column
from labelwise.storage.tables.values import dates, numerals
from labelwise.storage.tables.values.cells import SHEET_ERRORS, is_missing, level_of, quoted
from labelwise.storage.tables.writer import FORMULA_GUARD

# What a spreadsheet makes of 1-2, SEPT2 or, in some countries, 1.5; and of a narrow column.
_GARBLED = re.compile(
    r"\d\d?\.?[- ]?[^\W\d]{3,4}\.?([- ]\d+)?|[^\W\d]{3,4}[-. ]+\d+|\d+([-/.])\d+\2\d+( .*)?|#+"
)
_EXCEL_EPOCH = 25_569
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}


class Edits(NamedTuple):
    """By line: the inputs that differ from the pool's, and why a cell could not be read."""

    inputs: list[dict[str, Cell]]
    faults: dict[int, str]


def find_edits(
    columns: Sequence[Column],
    asked: Floats,
    cells: Mapping[str, Sequence[str]],
    missing: Sequence[str] = (),
    written: Sequence[Mapping[str, str]] = (),
) -> Edits:
    """`asked` holds each line's raw row, and `cells` the lines' text for some of the columns.

    A cell that is still as it was `written` in the pool's file is no edit, whatever it holds.
    """
    edits = Edits([{} for _ in asked], {})
    for position, column in enumerate(columns):
        typed = {
            line: cell.strip().removeprefix(FORMULA_GUARD)
            for line, cell in enumerate(cells.get(column.name, ()))
            if not is_missing(cell, missing) or level_of(cell) in column.levels
        }
        compare = {"number": _numbers, "date": _dates, "category": _levels}[column.kind]
        for line, value in compare(column, asked[:, position].tolist(), typed).items():
            was = written[line].get(column.name, "").strip() if written else None
            is_marker = column.kind == "number" and value in numerals.numbers_in(missing)
            if is_marker or was in (typed[line], FORMULA_GUARD + typed[line]):
                continue
            if not math.isnan(value):
                edits.inputs[line] |= typed_cells([column], np.array([value]))
            elif not _GARBLED.fullmatch(typed[line]) and typed[line] not in SHEET_ERRORS:
                what = "one of the pool's categories" if column.levels else f"a {column.kind}"
                edits.faults[line] = (
                    f"{quoted(typed[line])} in column {column.name!r} is not {what}, so it is "
                    "unclear where the label was measured. Correct the cell, or clear it if the "
                    "row was run as asked."
                )
    return edits


class _Numeral(NamedTuple):
    value: float
    # The powers of ten of its last digit and its first.
    last: int
    first: int

    @property
    def digits(self) -> int:
        return self.first - self.last + 1


def _readings(cell: str, unit: str) -> list[_Numeral]:
    """Every number that the cell may mean."""
    measure = numerals.split_unit(cell)
    if measure and unit and measure.unit not in (unit, "%"):
        return []
    number = measure.number if measure else cell
    values = [numerals.parse_number(number, mark) for mark in numerals.MARKS]
    values += [dates.parse_duration(cell), {"true": 1.0, "false": 0.0}.get(cell.lower())]
    exact = [Decimal(repr(value)) for value in values if value is not None and math.isfinite(value)]
    if "%" in (unit, measure and measure.unit):
        exact = [value / 100 for value in exact] + exact
    return [
        _Numeral(float(value), int(value.normalize().as_tuple().exponent), value.adjusted())
        for value in exact
    ]


def _numbers(column: Column, asked: list[float], typed: dict[int, str]) -> dict[int, float]:
    """The edited values by line, with NaN for a cell that is no number."""
    edited: dict[int, float] = {}
    kept = {}
    for line, cell in typed.items():
        readings = _readings(cell, column.unit)
        if not readings:
            edited |= {} if _is_regrouped(cell, asked[line]) else {line: math.nan}
            continue
        nearest = min(readings, key=lambda each: abs(each.value - asked[line]))
        # Only 1.2E+05 can have been rounded to the left of its decimal mark.
        if "e" not in cell.lower():
            nearest = nearest._replace(last=min(nearest.last, 0))
        if _is_rounded(nearest.value, asked[line], nearest.last):
            kept[line] = nearest
        elif not _is_regrouped(cell, asked[line]):
            edited[line] = nearest.value
    # A format rounds a whole column alike, so 80 for 80.37 beside 61.52 was typed by hand.
    finest = min((each.last for each in kept.values()), default=0)
    longest = max((each.digits for each in kept.values()), default=1)
    for line, each in kept.items():
        is_alike = _is_rounded(each.value, asked[line], max(finest, each.first - longest + 1))
        if each.digits < 3 and not is_alike:
            edited[line] = each.value
    return edited


def _is_rounded(value: float, asked: float, last: int) -> bool:
    return abs(value - asked) <= max(0.501 * 10.0**last, 2e-7 * abs(asked) * (asked % 1 != 0))


def _is_regrouped(cell: str, asked: float) -> bool:
    """Where the comma is the decimal mark, 1.234567 is opened as 1.234.567."""
    digits = re.sub(r"\D", "", cell).lstrip("0")
    return cell.count(".") > 1 and re.sub(r"\D", "", repr(asked)).lstrip("0")[:14] == digits[:14]


def _dates(column: Column, asked: list[float], typed: dict[int, str]) -> dict[int, float]:
    edited = {}
    orders = sorted(dates.ORDERS, key=lambda order: order != column.date_order)
    for line, cell in typed.items():
        days = [day for order in orders if (day := dates.parse_date(cell, order)) is not None]
        if (serial := numerals.parse_number(cell.replace(",", "."), ".")) and abs(serial) < 1e6:
            days.append(serial - _EXCEL_EPOCH)
        # A format may drop the seconds, the time of day, or the century.
        gaps = [(asked[line] - day + 0.5) % 36_525 - 0.5 for day in days]
        slack = 1 / 1440 if ":" in cell else 1
        if not any(-1 / 1440 < gap < slack for gap in gaps):
            edited[line] = days[0] if days else math.nan
    return edited


def _levels(column: Column, asked: list[float], typed: dict[int, str]) -> dict[int, float]:
    def loose(level: str) -> object:
        number = numerals.parse_number(level.replace(",", "."), ".")
        letters = re.sub(r"[^!->@-~]", "", level.translate(_NARROW)).casefold()
        return number if number is not None else letters

    codes = {level: code for code, level in enumerate(column.levels)}
    alike = {loose(level): code for code, level in enumerate(column.levels)}
    edited = {}
    for line, cell in typed.items():
        level = level_of(cell)
        was = "" if math.isnan(asked[line]) else column.levels[int(asked[line])]
        # 007 comes back as 7, even where the pool has both.
        is_same = loose(level) == loose(was) and (level not in codes or numerals.is_numeral(level))
        if level != was and not is_same and not _is_shortened(level, was):
            edited[line] = float(codes.get(level, alike.get(loose(level) or None, math.nan)))
    return edited


def _is_shortened(level: str, was: str) -> bool:
    """A long code of digits comes back as 1.23457E+18."""
    number = numerals.parse_number(level.replace(",", "."), ".") or 0
    return was.isdecimal() and "e" in level.lower() and math.isclose(number, int(was), rel_tol=1e-2)
