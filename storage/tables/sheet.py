"""The sheet that people fill in with labels: writing it, and reading it however it comes back."""

import math
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from labelwise.numerics.errors import InputError
from labelwise.numerics.features.censoring import Censored
from labelwise.storage.kinds import Classes, Label, LabelError, Number
from labelwise.storage.kinds.number import CLASSES_HINT
from labelwise.storage.tables.formats.parts import Request
from labelwise.storage.tables.labels import LabelRules, percentages
from labelwise.storage.tables.opening import open_file
from labelwise.storage.tables.table import Table
from labelwise.storage.tables.targets import label_columns
from labelwise.storage.tables.values.cells import (
    SHEET_ERRORS,
    fold,
    is_missing,
    quoted,
    tidy,
    without_zero_fraction,
)
from labelwise.storage.tables.values.numerals import (
    MARKS,
    cast_plain,
    marks_shown,
    other_mark,
    parse_number,
)
from labelwise.storage.tables.values.options import DETECT, Mark, ReadOptions
from labelwise.storage.tables.writer import FORMULA_GUARD, TableWriter, csv_lines, csv_start, saving

ROW_ID = "row_id"
UNLABELABLE = frozenset({"skip", "unlabelable", "unlabellable"})
_SPLIT_DECIMAL = re.compile(r"\s*[-+−]?\d+,\d+([eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class SheetEntry:
    """One line. A row that was measured several times has a line for each."""

    row: int
    where: str
    values: dict[str, Label | Censored]
    # The targets marked as unlabelable, and those whose percentage was read as a fraction.
    skipped: list[str]
    percent: list[str]
    cells: dict[str, str]

    @property
    def unlabelable(self) -> bool:
        """A skip beside another target's label means only that this one is missing."""
        return bool(self.skipped) and not self.values


@dataclass(frozen=True)
class Sheet:
    entries: list[SheetEntry]
    problems: list[str]
    notices: list[str] = field(default_factory=list)


def write_sheet(
    path: str | os.PathLike[str],
    *,
    ids: Sequence[str],
    rows: Sequence[Mapping[str, str]],
    columns: Sequence[str],
    targets: Sequence[str],
    like_decimal: Mark = ".",
    numeric: Collection[str] = (),
) -> None:
    """Write row_id, the columns and the empty targets; with semicolons for decimal commas.

    In a workbook, the `numeric` columns hold numbers and all others text.
    """
    reserved = {ROW_ID, *targets}
    shown = [column for column in columns if column not in reserved]
    cells = [
        list(ids),
        *([row.get(column, "") for row in rows] for column in shown),
        *([""] * len(ids) for _ in targets),
    ]
    names, arrays = [ROW_ID, *shown, *targets], [pa.array(each, pa.string()) for each in cells]
    if Path(path).suffix == ".xlsx":
        typed = [
            _as_numbers(text, like_decimal) if name in numeric else text
            for name, text in zip(names, arrays, strict=True)
        ]
        with TableWriter(path) as writer:
            writer.write(pa.record_batch(typed, names=names))
        return
    separator = ";" if like_decimal == "," else ","
    with saving(Path(path)) as stream:
        stream.write(csv_start(names, csv_lines(arrays, separator, like_decimal), separator))


def _as_numbers(text: pa.Array, decimal: Mark) -> pa.Array:
    """Unless they have units, or more whole digits than a workbook keeps."""
    values = cast_plain(text, decimal)
    return text if values is None or (abs(values) >= 1e15).any() else pa.array(values)


class _Line(NamedTuple):
    where: str
    cells: dict[str, str]
    # The labels that the file holds as numbers, and NaN for those it holds as text.
    stored: dict[str, float]


class _BadLineError(Exception):
    """Why a line cannot be taken, and the fix."""


def read_sheet(
    path: str | os.PathLike[str],
    *,
    targets: Sequence[str],
    resolve: Callable[[list[str]], dict[str, int]],
    id_column: str | None = None,
    options: ReadOptions = DETECT,
    rules: LabelRules | None = None,
    former: Collection[str] = (),
) -> Sheet:
    """Read the labels in a sheet. `resolve` gives the pool positions of the ids it knows.

    A line with a problem gives no entry, and the other lines are still returned. A sheet that
    has only `former` targets gives none.
    """
    problems: list[str] = []
    table = _open_sheet(Path(path), targets, id_column, options, problems)
    key = _id_column(table, id_column)
    rules = rules or LabelRules()
    columns = {
        target: found
        for target in targets
        if (found := label_columns(table, _column(table, target) or target, rules.kind(target)))
    }
    if not columns and any(_column(table, name) for name in former):
        return Sheet([], [])
    if not columns:
        raise InputError(
            f"{table.name} has no column {' or '.join(map(repr, targets))} to take labels from. "
            f"{table.hint(targets[0])}"
        )
    lines, marks = _filled_lines(table, [name for each in columns.values() for name in each])
    readers = [
        _LabelReader(lines, target, each, table, marks, rules) for target, each in columns.items()
    ]
    lines = [line for line in lines if not all(reader.is_pending(line) for reader in readers)]
    spellings = [_spellings(line.cells[key]) for line in lines]
    known = resolve(list(dict.fromkeys(each for tried in spellings for each in tried)))
    entries = []
    for line, tried in zip(lines, spellings, strict=True):
        row = next((known[spelling] for spelling in tried if spelling in known), None)
        try:
            if row is None:
                fault = f"{quoted(line.cells[key])} is not in the pool" if tried else "is empty"
                raise _BadLineError(
                    f"the {key} {fault}. Restore the id that the sheet gave, or remove the line."
                )
            entries.append(_entry(line, row, readers))
        except _BadLineError as fault:
            problems.append(f"{line.where}: {fault}")
    return Sheet(entries, list(dict.fromkeys(problems)), table.notices)


def _open_sheet(
    path: Path,
    targets: Sequence[str],
    id_column: str | None,
    options: ReadOptions,
    problems: list[str],
) -> Table:
    wanted = {fold(target) for target in targets}

    def on_long_row(where: str, cells: list[str], names: list[str]) -> list[str] | None:
        """A decimal comma typed into a comma-separated file splits the label in two."""
        last = len(names) - 1
        is_label = [fold(name).removeprefix(FORMULA_GUARD) in wanted for name in names]
        joined = ",".join(cells[last:])
        if not "".join(cells[last + 1 :]).strip() and not any(is_label[:last]):
            return cells[: last + 1]
        commas = table.separator == ","
        if commas and is_label[last] and sum(is_label) == 1 and _SPLIT_DECIMAL.fullmatch(joined):
            return [*cells[:last], joined]
        split = commas and any(
            is_label[i] and _SPLIT_DECIMAL.fullmatch(",".join(cells[i : i + 2]))
            for i in range(last + 1)
        )
        if not split and not "".join(cells[last + 1 :]).strip():
            return cells[: last + 1]
        problems.append(
            f"{where}: there are {len(cells)} cells for {len(names)} columns, ending in "
            f"{quoted(','.join(cells[-3:]))}. Write decimals with a point, and remove spare cells."
        )
        return None

    expect = [ROW_ID, *targets, *([id_column] if id_column else [])]
    table = open_file(
        path, Request(options.model_copy(update={"header": True}), expect, on_long_row)
    )
    return table


def _column(table: Table, name: str) -> str | None:
    return next((table.find(n) for n in (name, FORMULA_GUARD + name) if table.has(n)), None)


def _id_column(table: Table, id_column: str | None) -> str:
    found = _column(table, ROW_ID) or (_column(table, id_column) if id_column else None)
    if found is None:
        either = f"{ROW_ID!r} or {id_column!r}" if id_column else repr(ROW_ID)
        raise InputError(
            f"{table.name} has no column {either}, so its labels cannot be matched to rows. "
            "Keep that column and the header from the sheet."
        )
    return found


def _filled_lines(table: Table, columns: Sequence[str]) -> tuple[list[_Line], set[Mark]]:
    """The lines with something in a label's cell, and the marks that the other columns use."""
    lines: list[_Line] = []
    marks: set[Mark] = set()
    for batch in table.batches():
        marks |= batch.notation.marks_in_head(without=frozenset(columns))
        text = {name: batch.text(name).to_pylist() for name in table.columns}
        stored = {name: batch.stored(name) for name in columns}
        for row in range(len(batch)):
            if any(text[name][row].strip() for name in stored):
                cells = {name: column[row] for name, column in text.items()}
                numbers = {name: float(column[row]) for name, column in stored.items()}
                lines.append(_Line(batch.where(row), cells, numbers))
    return lines, marks


def _spellings(cell: str) -> list[str]:
    typed = cell.strip()
    bare = typed.removeprefix(FORMULA_GUARD).strip()
    tried = [cell, typed, bare, tidy(bare), without_zero_fraction(bare)]
    return list(dict.fromkeys(tried)) if typed else []


class _LabelReader:
    """Reads labels one by one, since each may have been typed by a different person."""

    def __init__(
        self,
        lines: Sequence[_Line],
        target: str,
        columns: list[str],
        table: Table,
        other_marks: set[Mark],
        rules: LabelRules,
    ) -> None:
        self.target, self.column, self.options = target, columns[0], table.options
        self._columns, self._rules, self._kind = columns, rules, rules.kind(target)
        cells = (line.cells[c] for line in lines for c in columns if math.isnan(line.stored[c]))
        typed = [cell.strip(" <>=≤≥") for cell in cells]
        self._own = set(marks_shown(typed))
        self._grouped = set(marks_shown(cell for cell in typed if "." in cell and "," in cell))
        self._usual = other_marks or (set() if table.separator == ";" else {"."})
        are_fractions = any(abs(line.stored[self.column]) <= 2 for line in lines)
        self._shown_as_percent = percentages(table.files[0], self.column) if are_fractions else ()

    def is_pending(self, line: _Line) -> bool:
        cells = [line.cells[column] for column in self._columns]
        return not self._is_class(cells[0]) and all(
            is_missing(cell, self.options.missing) and cell.strip() not in SHEET_ERRORS
            for cell in cells
        )

    def is_skipped(self, line: _Line) -> bool:
        cell = line.cells[self.column]
        return fold(cell) in UNLABELABLE and not self._is_class(cell)

    def is_fraction(self, line: _Line) -> bool:
        """Whether a percentage was typed, and is read as a fraction."""
        has_sign = (
            "%" in line.cells[self.column] or line.stored[self.column] in self._shown_as_percent
        )
        is_number = isinstance(self._kind, Number)
        return has_sign and is_number and self.target not in self._rules.out_of_100

    def label(self, line: _Line) -> Label | Censored | None:
        cell, stored = line.cells[self.column].strip(), line.stored[self.column]
        if len(self._columns) > 1:
            return self._kind.parse([self._point(line, column) for column in self._columns])
        if not isinstance(self._kind, Number):
            return self._kind.parse(cell)
        if math.isnan(stored):
            return self._rules.number(cell.removeprefix(FORMULA_GUARD), self.target, self._read)
        is_percent = stored in self._shown_as_percent
        return self._rules.percentage(stored, self.target) if is_percent else _finite(stored)

    def _is_class(self, cell: str) -> bool:
        """A class may be called none, NA or skip."""
        with suppress(LabelError):
            return isinstance(self._kind, Classes) and self._kind.parse(cell) is not None
        return False

    def _point(self, line: _Line, column: str) -> float:
        cell, stored = line.cells[column], line.stored[column]
        return stored if is_missing(cell) or not math.isnan(stored) else self._read(cell)

    def _read(self, cell: str) -> float:
        readings = {m: value for m in MARKS if (value := parse_number(cell, m)) is not None}
        if not readings:
            raise LabelError(
                "is not a number",
                "Type the number alone or a bound like <0.1, leave the cell blank for now, or type "
                f"skip if the row cannot be labelled. {CLASSES_HINT}",
            )
        if len(set(readings.values())) == 1:
            return _finite(next(iter(readings.values())))
        mark = self._mark("," if "," in cell else ".")
        if mark is None:
            small, large = sorted(readings.values(), key=abs)
            remedy = f"Type {cell}0 or {large:g}, or give --decimal."
            raise LabelError(f"may mean {small:g} or {large:g}", remedy)
        return readings[mark]

    def _mark(self, typed: Mark) -> Mark | None:
        """The decimal mark for a label like 1,234, which has the mark `typed`."""
        if self.options.decimal:
            return self.options.decimal
        if (self._own or self._usual) == {typed}:
            return typed
        # Only a label like 2,500.5 shows that thousands are grouped.
        other = other_mark(typed)
        return other if self._own == self._grouped == {other} else None


def _finite(value: float) -> float:
    if math.isinf(value):
        raise LabelError("is infinite", "Type a finite number, or skip.")
    return value


def _entry(line: _Line, row: int, readers: Sequence[_LabelReader]) -> SheetEntry:
    entry = SheetEntry(row, line.where, {}, [], [], line.cells)
    for reader in readers:
        try:
            if reader.is_skipped(line):
                entry.skipped.append(reader.target)
            elif not reader.is_pending(line) and (label := reader.label(line)) is not None:
                entry.values[reader.target] = label
                entry.percent.extend([reader.target] * reader.is_fraction(line))
        except LabelError as fault:
            cell = quoted(line.cells[reader.column])
            raise _BadLineError(f"{cell} in column {reader.column!r} {fault}") from None
    return entry
