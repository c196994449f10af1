"""A table of any format, streamed in batches whose cells read as text, numbers or dates."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labelwise.numerics.arrays import Floats
from labelwise.numerics.errors import InputError, suggest
from labelwise.storage.tables.formats.parts import Chunk, Part, Request
from labelwise.storage.tables.names import ColumnIndex
from labelwise.storage.tables.notation import Notation, written
from labelwise.storage.tables.values import cells, dates, numerals
from labelwise.storage.tables.values.cells import as_text, fold, is_missing, quoted
from labelwise.storage.tables.values.options import DateOrder, Mark
from labelwise.storage.tables.values.vectors import as_vectors


class Table:
    """Made by `open_table` or `frame_table`. Reading may add to `notices`."""

    def __init__(
        self,
        name: str,
        first: Part,
        request: Request,
        *,
        files: list[Path],
        later: Callable[[int], Part] | None = None,
    ) -> None:
        self.name, self.files = name, files
        self.columns, self.unnamed, self.stored_index = first.columns, first.unnamed, first.index
        self.has_header, self.separator = first.has_header, first.separator
        self.options, self.notices, self.notify = request.options, request.notices, request.notify
        self._first, self._later, self._request = first, later, request
        self._index = ColumnIndex(self.columns)

    def part(self, file: int) -> Part:
        return self._later(file) if self._later and file else self._first

    def notation(self, part: Part, head: Chunk) -> Notation:
        return Notation(part, head, self._request, self._chunks)

    def _parts(self) -> Iterator[Part]:
        return map(self.part, range(len(self.files) or 1))

    def _chunks(self) -> Iterator[Chunk]:
        for part in self._parts():
            yield from part.chunks()

    def batches(self) -> Iterator["Batch"]:
        """The rows in order, a bounded number at a time. No batch is empty."""
        for part in self._parts():
            notation = None
            for chunk in part.chunks():
                notation = notation or self.notation(part, chunk)
                yield Batch(self, chunk, notation)

    @cached_property
    def decimal(self) -> Mark:
        """The decimal mark that the table's text uses."""
        if self.options.decimal:
            return self.options.decimal
        first = next(self.batches(), None)
        return "," if first and first.notation.marks_in_head() == {","} else "."

    def has(self, name: str) -> bool:
        return self._index.get(name) is not None

    def find(self, name: str) -> str:
        """The table's own spelling of a column's name."""
        found = self._index.get(name)
        if found is None:
            raise InputError(f"{self.name} has no column {name!r}. {self.hint(name)}")
        return found

    def matching(self, pattern: str) -> list[str]:
        return self._index.matching(pattern)

    def select(self, patterns: Iterable[str]) -> list[str]:
        """The columns that these names or patterns stand for, each once."""
        found: list[str] = []
        for pattern in patterns:
            found += self._index.matching(pattern) or [self.find(pattern)]
        return list(dict.fromkeys(found))

    def hint(self, name: str) -> str:
        """What to try in place of a column that is not there."""
        if not self.has_header:
            return f"It has no header, so its columns are c1 to c{len(self.columns)}."
        start = fold(name)
        longer = [column for column in self.columns if start and fold(column).startswith(start)]
        return f"Did you mean {longer[0]!r}?" if len(longer) == 1 else suggest(name, self.columns)


class _BadCellError(Exception):
    """Why a cell cannot be read, and the remedy. The batch adds where the cell is."""


class Batch:
    def __init__(self, table: Table, chunk: Chunk, notation: Notation) -> None:
        self.table, self.notation, self._chunk = table, notation, chunk
        self.cells: pa.RecordBatch = chunk.cells

    def __len__(self) -> int:
        return len(self.cells)

    def where(self, row: int) -> str:
        return self._chunk.where(row)

    def head(self, rows: int) -> "Batch":
        return Batch(self.table, self._chunk.cut(0, rows), self.notation)

    def with_text(self, name: str, text: list[str]) -> "Batch":
        cells = self.cells.set_column(self.cells.schema.get_field_index(name), name, pa.array(text))
        return Batch(self.table, replace(self._chunk, cells=cells), self.notation)

    def text(self, name: str) -> pa.Array:
        """The cells as they would have been typed, with empty text (never null) for no value."""
        return as_text(self.cells.column(self.table.find(name)))

    def stored(self, name: str) -> Floats:
        """The cells that the file holds as numbers and not as text, and NaN for the others."""
        name = self.table.find(name)
        column = self.cells.column(name)
        if cells.is_number(column.type):
            return _typed_numbers(column)
        return self._chunk.stored.get(name, np.full(len(self), np.nan))

    def unit(self, name: str) -> str:
        """The unit written beside a column's numbers, or no text."""
        name = self.table.find(name)
        is_typed = cells.is_number(self.cells.column(name).type)
        return "" if is_typed else self.notation.unit(self._chunk, name)

    def numbers(self, name: str) -> Floats:
        """A column as float64, with NaN where a value is missing. The array may be read-only."""
        name = self.table.find(name)
        column = self.cells.column(name)
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if cells.is_number(column.type) or pa.types.is_boolean(column.type):
            values = _typed_numbers(column)
        else:
            values = self._written_numbers(name)
            if name in self._chunk.stored:
                stored = self._chunk.stored[name]
                values = np.where(np.isnan(stored), values, stored)
        values = self._without_markers(values, name, column.type)
        infinite = np.isinf(values)
        if infinite.any():
            row = int(infinite.argmax())
            cell = self.text(name)[row].as_py()
            raise self._refusal(
                row,
                name,
                f"is infinite. Correct or empty the cell, or give --missing {quoted(cell)}.",
            )
        return values

    def vectors(self, name: str, width: int) -> Floats:
        """A column of lists as (rows, width), with NaN throughout where a row has none."""
        name = self.table.find(name)
        column = self.cells.column(name)
        vectors = as_vectors(column)
        if vectors is None:
            row = next((i for i in range(len(self)) if as_vectors(column[i : i + 1]) is None), 0)
            raise self._refusal(row, name, f"is not a list of {width} numbers. Correct the cell.")
        present = vectors.lengths > 0
        if (odd := np.flatnonzero(present & (vectors.lengths != width))).size:
            fault = f"has {vectors.lengths[odd[0]]} numbers, and the pool's lists have {width}."
            raise self._refusal(int(odd[0]), name, f"{fault} Give every row as many.")
        matrix = np.full((len(self), width), np.nan)
        kind = column.type.value_type if cells.is_list(column.type) else column.type
        matrix[present] = self._without_markers(vectors.values, name, kind).reshape(-1, width)
        if (infinite := np.isinf(matrix).any(axis=1)).any():
            raise self._refusal(int(infinite.argmax()), name, "holds an infinity. Make it NaN.")
        return matrix

    def _without_markers(self, values: Floats, name: str, kind: pa.DataType) -> Floats:
        markers = numerals.numbers_in(
            self.table.options.missing, self.notation.marks.get(name, ".")
        )
        bits = kind.bit_width if pa.types.is_floating(kind) else 64
        return numerals.masked(values, markers, np.dtype(f"float{bits}"))

    def _written_numbers(self, name: str) -> Floats:
        text = written(self._chunk, name)
        mark = self.table.options.decimal or self.notation.marks.get(name)
        if mark is None and any(numerals.has_mark(text, each) for each in numerals.MARKS):
            mark = self.notation.mark(self._chunk, name)
            plain = numerals.cast_plain(text, mark) if mark else None
        else:
            plain = numerals.cast_plain(text, mark or ".")
        if plain is not None:
            return plain
        unit = self.unit(name)
        # One 1:30:00 among plain numbers is a mistake, not 5,400 seconds.
        durations = not pc.any(pc.match_substring_regex(text, r"^[^:]*\d[^:]*$")).as_py()
        return self._each_distinct(
            name, text, lambda cell: _read_number(cell, name, mark, unit, durations=durations)
        )

    def days(self, name: str, *, usual_order: DateOrder | None = None) -> Floats:
        """A column of dates as days since 1970. `usual_order` decides if nothing else does."""
        name = self.table.find(name)
        column = self.cells.column(name)
        if cells.is_date(column.type):
            days = dates.typed_days(column)
            markers = (dates.parse_date(word, "dmy") for word in self.table.options.missing)
            return numerals.masked(days, [day for day in markers if day is not None], days.dtype)
        text = as_text(column)
        plain = None if self.table.options.missing else dates.cast_iso(text)
        if plain is not None:
            return plain

        def read(cell: str) -> float:
            readings = {order: dates.parse_date(cell, order) for order in dates.ORDERS}
            if readings["dmy"] == readings["mdy"]:
                return _date_or_refusal(readings["dmy"], name)
            order = self.notation.order(self._chunk, name) or usual_order
            if order is None and cell.count(".") >= 2:
                order = "dmy"
                self.table.notify(f"Dates in {name!r} are read day first (see --date-order).")
            if order is None:
                raise _BadCellError(
                    "may have the day or the month first, and no other date shows which. "
                    "Give --date-order dmy or --date-order mdy."
                )
            if (days := readings[order]) is None:
                raise _BadCellError(
                    f"is no date in the order {order}, which the column follows. "
                    "Correct the cell, or give the right --date-order."
                )
            return days

        return self._each_distinct(name, text, read)

    def _each_distinct(self, name: str, text: pa.Array, read: Callable[[str], float]) -> Floats:
        encoded = pc.dictionary_encode(text)
        codes = encoded.indices.to_numpy()
        values = np.full(len(encoded.dictionary), np.nan)
        for code, cell in enumerate(encoded.dictionary.to_pylist()):
            try:
                if not is_missing(cell, self.table.options.missing):
                    values[code] = read(cell)
            except _BadCellError as fault:
                raise self._refusal(int(np.argmax(codes == code)), name, str(fault)) from None
        return np.asarray(values[codes])

    def _refusal(self, row: int, name: str, fault: str) -> InputError:
        cell = self.text(name)[row].as_py()
        if row == 0 and self.table.separator and not self.table.has_header:
            fault += " If this line holds the column names, give --header."
        return InputError(f"{self.where(row)}: {quoted(cell)} in column {name!r} {fault}")


def _typed_numbers(column: pa.Array) -> Floats:
    if pa.types.is_duration(column.type):
        column = cells.seconds(column)
    elif pa.types.is_decimal(column.type):
        # By way of text, which rounds as a CSV file's digits would.
        column = column.cast(pa.string())
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _date_or_refusal(days: float | None, name: str) -> float:
    if days is None:
        raise _BadCellError(
            "is not a date. Write it like 2024-01-31 or empty the cell; or give --missing with "
            f"that word, or --categorical {name!r}."
        )
    return days


def _read_number(cell: str, name: str, mark: Mark | None, unit: str, *, durations: bool) -> float:
    if durations and (seconds := dates.parse_duration(cell)) is not None:
        return seconds
    measure = numerals.split_unit(cell) if unit else None
    number, divisor = cell, 1
    if measure and measure.unit == unit:
        # Per cent becomes a fraction, which is what a workbook stores for it.
        number, divisor = measure.number, 100 if unit == "%" else 1
    elif unit == "%" and numerals.parse_number(cell, mark or "."):
        raise _BadCellError("lacks the % sign of the cells around it. Add it.")
    elif not unit and cell.rstrip().endswith("%"):
        raise _BadCellError(
            "has a % sign, and the cells around it have none. Write them all the same way."
        )
    value = numerals.parse_number(number, mark or ".")
    if value is not None and mark is not None:
        return value / divisor
    other = numerals.parse_number(number, numerals.other_mark(mark or "."))
    if value is None and other is None:
        raise _BadCellError(
            f"is not a number{f' in {unit}' if unit else ''}. Correct or empty the cell; or give "
            f"--missing {quoted(cell)} if it means no value, or --categorical {name!r} if the "
            "column holds categories."
        )
    if value is None and mark is not None:
        raise _BadCellError(
            f"does not use {mark!r} as its decimal mark, as the column does. "
            "Correct the cell, or give the right --decimal."
        )
    if value is not None and other is not None and value != other:
        raise _BadCellError(
            f"may mean {value:g} or {other:g}, and no other number shows which. "
            "Name the decimal mark with --decimal . or --decimal ,"
        )
    return next(reading for reading in (value, other) if reading is not None) / divisor
