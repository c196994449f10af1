"""Writing tables whole or not at all, with text that no spreadsheet takes for a formula."""

import codecs
import gzip
import io
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.storage.records import replacing
from labelwise.storage.tables.table import Table
from labelwise.storage.tables.values.cells import as_text, is_date, is_number, is_text
from labelwise.storage.tables.values.options import Mark

FORMULA_GUARD = "'"
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_HARMLESS = r"^\s*([-+]?[.,]?\d[\d.,' \x{a0}\x{202f}]*([eE][-+]?\d+)?%?|-+|\+)\s*$"
_EXTENSIONS = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx")
_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CELL = 1_048_575, 16_384, 32_767


@contextmanager
def saving(path: Path) -> Iterator[io.BufferedIOBase]:
    """Replace a file that a user may have open."""
    try:
        with replacing(path) as stream:
            yield stream
    except OSError as error:
        raise LabelwiseError(
            f"{path} could not be written ({error.strerror or error}). Check that the disk has "
            "room, that the folder is writable and that no program has the file open."
        ) from error


def csv_lines(columns: Sequence[pa.Array], separator: str, decimal: Mark) -> bytes:
    """Rows as UTF-8 text, quoted only where needed."""
    fields = [_csv_field(column, separator, decimal) for column in columns]
    if len(fields) == 1:
        # An empty line would not count as a row.
        fields[0] = pc.if_else(pc.equal(fields[0], ""), "NA", fields[0])
    fields[-1] = pc.binary_join_element_wise(fields[-1], "\n", "")
    return _content(pc.binary_join_element_wise(*fields, separator))


def csv_start(names: Sequence[str], lines: bytes, separator: str) -> bytes:
    """The header and the first lines. Excel needs a byte-order mark for all but ASCII."""
    header = _csv_field(pa.array(names, pa.string()), separator, ".").to_pylist()
    content = (separator.join(header) + "\n").encode() + lines
    return content if content.isascii() else codecs.BOM_UTF8 + content


def _content(text: pa.Array) -> bytes:
    """The bytes of all the cells, end to end."""
    _, offsets, data = text.buffers()
    if not len(text) or data is None:
        return b""
    bounds = np.frombuffer(offsets, np.int32, text.offset + len(text) + 1)
    return bytes(data[int(bounds[text.offset]) : int(bounds[-1])])


def _csv_field(column: pa.Array, separator: str, decimal: Mark) -> pa.Array:
    text = as_text(column)
    if is_number(column.type):
        text = pc.replace_substring(text, ".", ",") if decimal == "," else text
    elif any(sign in _content(text) for sign in (b"=", b"+", b"-", b"@", b"\t", b"\r")):
        text = _guarded(text)
    content = _content(text)
    if any(special.encode() in content for special in (separator, '"', "\n", "\r")):
        needs = pc.match_substring_regex(text, rf'["\n\r\x{ord(separator):02x}]')
        escaped = pc.replace_substring(text, '"', '""')
        text = pc.if_else(needs, pc.binary_join_element_wise('"', escaped, '"', ""), text)
    return text


def _guarded(text: pa.Array) -> pa.Array:
    try:
        # Plain numbers are the usual case, and a cast tells them faster than a pattern.
        text[:32].cast(pa.float64())
        if pc.all(pc.is_finite(text.cast(pa.float64()))).as_py():
            return text
    except pa.ArrowInvalid:
        pass
    risky = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _HARMLESS)
    )
    return pc.if_else(risky, pc.binary_join_element_wise(FORMULA_GUARD, text, ""), text)


class _Format(Protocol):
    def write(self, batch: pa.RecordBatch) -> None: ...

    def finish(self) -> None: ...


class _Csv:
    def __init__(self, stream: io.BufferedIOBase, separator: str, decimal: Mark) -> None:
        self._stream, self._separator, self._started = stream, separator, False
        self._decimal: Mark = decimal

    def write(self, batch: pa.RecordBatch) -> None:
        lines = csv_lines(batch.columns, self._separator, self._decimal)
        if not self._started:
            lines, self._started = csv_start(batch.schema.names, lines, self._separator), True
        self._stream.write(lines)

    def finish(self) -> None:
        self._stream.flush()


class _Parquet:
    def __init__(self, stream: io.BufferedIOBase, stack: ExitStack) -> None:
        self._stream, self._stack = stream, stack
        self._writer: Any = None

    def write(self, batch: pa.RecordBatch) -> None:
        if self._writer is None:
            self._writer = self._stack.enter_context(parquet_writer(self._stream, batch.schema))
        self._writer.write_batch(as_schema(batch, self._writer.schema))

    def finish(self) -> None:
        if self._writer is None:
            self.write(pa.record_batch({}))


def parquet_writer(stream: io.BufferedIOBase, schema: pa.Schema) -> Any:
    from pyarrow import parquet

    # Building a dictionary of floats costs much time and seldom saves space.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    return parquet.ParquetWriter(stream, schema.remove_metadata(), use_dictionary=repeating)


def as_schema(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns = [_as_type(batch.column(i), field) for i, field in enumerate(schema)]
    return pa.record_batch(columns, schema=schema)


def _as_type(column: pa.Array, field: pa.Field) -> pa.Array:
    """The files of one folder may give a column different types, and Parquet allows one."""
    if column.type == field.type:
        return column
    try:
        return (as_text(column) if is_text(field.type) else column).cast(field.type)
    except pa.ArrowException:
        raise InputError(
            f"Column {field.name!r} changes from {field.type} to {column.type} part of the way "
            "through, which Parquet cannot hold. Write a .csv file instead."
        ) from None


class _Workbook:
    """Holds the rows until the end, so that too many are refused before the slow part."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream
        self._batches: list[pa.RecordBatch] = []

    def write(self, batch: pa.RecordBatch) -> None:
        self._batches.append(batch)
        longest = max(
            (pc.max(pc.utf8_length(as_text(c))).as_py() or 0 for c in batch if is_text(c.type)),
            default=0,
        )
        rows = sum(map(len, self._batches))
        if rows > _SHEET_ROWS or batch.num_columns > _SHEET_COLUMNS or longest > _SHEET_CELL:
            raise InputError(
                f"A worksheet holds {_SHEET_ROWS:,} rows, {_SHEET_COLUMNS:,} columns and "
                f"{_SHEET_CELL:,} characters in a cell. Write a .csv or .parquet file instead."
            )

    def finish(self) -> None:
        from openpyxl import Workbook
        from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
        from openpyxl.utils import get_column_letter

        book = Workbook(write_only=True)
        sheet = book.create_sheet("Sheet1")

        def cell(value: object) -> object:
            if isinstance(value, float) and not math.isfinite(value):
                value = "" if math.isnan(value) else str(value)
            if not isinstance(value, str):
                return value
            text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("", value))
            text.data_type = "s"
            return text if value else None

        for index, batch in enumerate(self._batches):
            if index == 0:
                sheet.freeze_panes = "B2"
                for place, name in enumerate(batch.schema.names, 1):
                    sheet.column_dimensions[get_column_letter(place)].width = max(len(name) + 3, 14)
                sheet.append([cell(name) for name in batch.schema.names])
            for row in zip(*map(_sheet_values, batch.columns), strict=True):
                sheet.append([cell(value) for value in row])
        book.save(self._stream)


def _sheet_values(column: pa.Array) -> list[object]:
    """Values of the types that Excel holds exactly, and text for all others."""
    kind = column.type
    native = is_number(kind) or pa.types.is_boolean(kind) or is_date(kind)
    if pa.types.is_integer(kind):
        native = (pc.max(pc.abs(column.cast(pa.float64(), safe=False))).as_py() or 0) < 1e15
    elif pa.types.is_timestamp(kind):
        native = kind.tz is None
    return list((column if native else as_text(column)).to_pylist())


class TableWriter:
    """Streams batches to a file whose extension names the format. Use it in a `with` block."""

    def __init__(self, path: str | os.PathLike[str], *, like: Table | None = None) -> None:
        self._path, self._like = Path(path), like
        self._name = self._path.name.lower()
        if not self._name.endswith(_EXTENSIONS) or self._path.is_dir():
            raise InputError(
                f"{path} cannot be written as a table. Name a file that ends in "
                f"{', '.join(_EXTENSIONS[:-1])} or {_EXTENSIONS[-1]}."
            )

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._format = self._start()
        return self

    def _start(self) -> _Format:
        decimal = self._like.decimal if self._like else "."
        stream = self._stack.enter_context(saving(self._path))
        if self._name.endswith(".parquet"):
            return _Parquet(stream, self._stack)
        if self._name.endswith(".xlsx"):
            return _Workbook(stream)
        if self._name.endswith(".gz"):
            stream = self._stack.enter_context(gzip.GzipFile("", "wb", 1, stream, mtime=0))
        return _Csv(stream, self._separator(decimal), decimal)

    def _separator(self, decimal: Mark) -> str:
        if self._name.endswith((".tsv", ".tsv.gz")):
            return "\t"
        like = self._like
        if like and like.separator and like.separator != " ":
            # The tabs of a .tsv or .dat file are not what a name ending in .csv asks for.
            from_csv = ".csv" in like.files[0].name.lower()
            if like.separator != "\t" or from_csv:
                return like.separator
        return ";" if decimal == "," else ","

    def write(self, batch: pa.RecordBatch) -> None:
        self._format.write(batch)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            with self._stack:
                self._format.finish()
        else:
            self._stack.__exit__(kind, error, traceback)
