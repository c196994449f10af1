"""The sheet that people fill in with labels: writing it, and reading it however it comes back."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from labelwise.numerics.errors import InputError
from labelwise.storage.tables.formats.parts import Request
from labelwise.storage.tables.opening import open_file
from labelwise.storage.tables.table import Table
from labelwise.storage.tables.values.cells import (
    SHEET_ERRORS,
    fold,
    is_missing,
    quoted,
    tidy,
    without_zero_fraction,
)
from labelwise.storage.tables.values.numerals import MARKS, marks_shown, other_mark, parse_number
from labelwise.storage.tables.values.options import DETECT, Mark, ReadOptions
from labelwise.storage.tables.writer import FORMULA_GUARD, csv_lines, csv_start, saving

ROW_ID = "row_id"
UNLABELABLE = frozenset({"skip", "unlabelable", "unlabellable"})
_SPLIT_DECIMAL = re.compile(r"\s*[-+−]?\d+,\d+([eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class SheetEntry:
    row: int
    where: str
    values: dict[str, float]
    unlabelable: bool
    cells: dict[str, str]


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
) -> None:
    """Write row_id, the columns and the empty targets; with semicolons for decimal commas."""
    reserved = {ROW_ID, *targets}
    shown = [column for column in columns if column not in reserved]
    cells = [
        list(ids),
        *([row.get(column, "") for row in rows] for column in shown),
        *([""] * len(ids) for _ in targets),
    ]
    separator = ";" if like_decimal == "," else ","
    lines = csv_lines([pa.array(column, pa.string()) for column in cells], separator, like_decimal)
    with saving(Path(path)) as stream:
        stream.write(csv_start([ROW_ID, *shown, *targets], lines, separator))


class _Line(NamedTuple):
    where: str
    cells: dict[str, str]
    # The labels that the file holds as numbers, and NaN for those it holds as text.
    stored: dict[str, float]


class _BadLabelError(Exception):
    """Why a label cannot be taken, and the fix."""


def read_sheet(
    path: str | os.PathLike[str],
    *,
    targets: Sequence[str],
    resolve: Callable[[list[str]], dict[str, int]],
    id_column: str | None = None,
    options: ReadOptions = DETECT,
) -> Sheet:
    """Read the labels in a sheet. `resolve` gives the pool positions of the ids it knows.

    A line with a problem gives no entry, and the other lines are still returned.
    """
    problems: list[str] = []
    table = _open_sheet(Path(path), targets, id_column, options, problems)
    key = _id_column(table, id_column)
    columns = {target: column for target in targets if (column := _column(table, target))}
    if not columns:
        raise InputError(
            f"{table.name} has no column {' or '.join(map(repr, targets))} to take labels from. "
            f"{table.hint(targets[0])}"
        )
    lines, marks = _filled_lines(table, columns)
    readers = {
        target: _LabelReader(lines, column, table, marks) for target, column in columns.items()
    }
    spellings = [_spellings(line.cells[key]) for line in lines]
    known = resolve(list(dict.fromkeys(each for tried in spellings for each in tried)))
    entries = []
    for line, tried in zip(lines, spellings, strict=True):
        row = next((known[spelling] for spelling in tried if spelling in known), None)
        try:
            if row is None:
                fault = f"{quoted(line.cells[key])} is not in the pool" if tried else "is empty"
                raise _BadLabelError(
                    f"the {key} {fault}. Restore the id that the sheet gave, or remove the line."
                )
            entries.append(_entry(line, row, columns, readers))
        except _BadLabelError as fault:
            problems.append(f"{line.where}: {fault}")
    return Sheet(_agreeing(entries, key, problems), list(dict.fromkeys(problems)), table.notices)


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
            "Keep that column and the header from to-label.csv."
        )
    return found


def _filled_lines(table: Table, columns: Mapping[str, str]) -> tuple[list[_Line], set[Mark]]:
    """The lines with something in a label's cell, and the marks that the other columns use."""
    lines: list[_Line] = []
    marks: set[Mark] = set()
    for batch in table.batches():
        marks |= batch.notation.marks_in_head(without=frozenset(columns.values()))
        text = {name: batch.text(name).to_pylist() for name in table.columns}
        stored = {name: batch.stored(name) for name in columns.values()}
        for row in range(len(batch)):
            if not all(_is_pending(text[name][row], table.options) for name in stored):
                cells = {name: column[row] for name, column in text.items()}
                numbers = {name: float(column[row]) for name, column in stored.items()}
                lines.append(_Line(batch.where(row), cells, numbers))
    return lines, marks


def _is_pending(cell: str, options: ReadOptions) -> bool:
    return is_missing(cell, options.missing) and cell.strip() not in SHEET_ERRORS


def _spellings(cell: str) -> list[str]:
    typed = cell.strip()
    bare = typed.removeprefix(FORMULA_GUARD).strip()
    tried = [cell, typed, bare, tidy(bare), without_zero_fraction(bare)]
    return list(dict.fromkeys(tried)) if typed else []


class _LabelReader:
    """Reads labels one by one, since each may have been typed by a different person."""

    def __init__(
        self, lines: Sequence[_Line], column: str, table: Table, other_marks: set[Mark]
    ) -> None:
        typed = [line.cells[column] for line in lines if math.isnan(line.stored[column])]
        self.options = table.options
        self._own = set(marks_shown(typed))
        self._grouped = set(marks_shown(cell for cell in typed if "." in cell and "," in cell))
        self._usual = other_marks or (set() if table.separator == ";" else {"."})

    def read(self, cell: str) -> float:
        cell = cell.strip().removeprefix(FORMULA_GUARD)
        readings = {m: value for m in MARKS if (value := parse_number(cell, m)) is not None}
        if not readings:
            raise _BadLabelError(
                "is not a number. Type the number alone, leave the cell blank for now, or type "
                "skip if the row cannot be labelled."
            )
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        mark = self._mark("," if "," in cell else ".")
        if mark is None:
            small, large = sorted(readings.values(), key=abs)
            raise _BadLabelError(
                f"may mean {small:g} or {large:g}. Type {cell}0 or {large:g}, or give --decimal."
            )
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


def _entry(
    line: _Line, row: int, columns: Mapping[str, str], readers: Mapping[str, _LabelReader]
) -> SheetEntry:
    values, skipped = {}, False
    for target, column in columns.items():
        cell, value = line.cells[column], line.stored[column]
        if fold(cell) in UNLABELABLE:
            skipped = True
        elif not _is_pending(cell, readers[target].options):
            try:
                values[target] = readers[target].read(cell) if math.isnan(value) else value
                if math.isinf(values[target]):
                    raise _BadLabelError("is infinite. Type a finite number, or skip.")
            except _BadLabelError as fault:
                raise _BadLabelError(f"{quoted(cell)} in column {column!r} {fault}") from None
    # "skip" beside another target's label means only that this one is missing.
    return SheetEntry(row, line.where, values, skipped and not values, line.cells)


def _agreeing(entries: Sequence[SheetEntry], key: str, problems: list[str]) -> list[SheetEntry]:
    """One entry for each row: lines that agree are merged, and lines that differ are dropped."""
    by_row: dict[int, list[SheetEntry]] = {}
    for entry in entries:
        by_row.setdefault(entry.row, []).append(entry)
    merged = []
    for first, *others in by_row.values():
        values = dict(first.values)
        agree = all(
            other.unlabelable == first.unlabelable
            and all(values.setdefault(name, value) == value for name, value in other.values.items())
            for other in others
        )
        if agree:
            merged.append(replace(first, values=values))
        else:
            said = " and ".join(f"{each.where} ({_said(each)})" for each in (first, *others))
            problems.append(
                f"{said} disagree about {key} {quoted(first.cells[key])}. Keep only the right one."
            )
    return merged


def _said(entry: SheetEntry) -> str:
    return ", ".join(f"{name} = {value!r}" for name, value in entry.values.items()) or "skip"
