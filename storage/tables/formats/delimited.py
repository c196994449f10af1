"""CSV and its relatives. Arrow parses each regular block; the csv module takes the others."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from labelwise.numerics.arrays import Ints
from labelwise.numerics.errors import InputError
from labelwise.storage.tables.formats.arff import is_arff, open_arff
from labelwise.storage.tables.formats.decoding import encoding_of, read_blocks
from labelwise.storage.tables.formats.dialect import (
    SPACES,
    Dialect,
    OpenQuoteError,
    declared_separator,
    detect_dialect,
    split_rows,
    with_whole_names,
)
from labelwise.storage.tables.formats.footer import without_footer
from labelwise.storage.tables.formats.layout import HEAD_ROWS, Layout, find_layout
from labelwise.storage.tables.formats.lines import line_sections
from labelwise.storage.tables.formats.parts import Chunk, Part, Request, Row, numbered
from labelwise.storage.tables.formats.stacked import without_repeated_headers
from labelwise.storage.tables.values.cells import quoted, to_mask
from labelwise.storage.tables.values.options import MAX_CELL_LENGTH

BLOCK_BYTES = 4 << 20
_HEAD_BYTES, _HEAD_LINES = 1 << 18, 10_000
_MOST_BLANK_LINES = 10_000_000
_FILLED_LINE = re.compile(rb"\S.*")
_NOT_A_TABLE = re.compile(r'\s*(<[?!]|<html|<table|%PDF|\{\s*"|\[\s*[\[{])', re.IGNORECASE)
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x19]")


def open_delimited(path: Path, name: str, request: Request) -> Part:
    encoding = request.options.encoding or encoding_of(path, name, request)
    lines = _head_lines(path, name, encoding)
    if is_arff(lines):
        return open_arff(path, name, encoding, request)
    dialect = detect_dialect(lines, request.options)
    if declared_separator(lines[0]):
        lines[0] = ""
    rows: list[Row] = []
    # The head may end inside a quoted cell. A quote that never closes is met again below.
    try:
        for row in islice(split_rows(name, lines, 1, dialect), HEAD_ROWS):
            rows.append(row)
    except OpenQuoteError:
        if not rows:
            raise
    if dialect.separator == SPACES:
        rows = with_whole_names(rows, lines)
    row_names = dialect.separator in (SPACES, "\t") and request.on_long_row is None
    layout = find_layout(name, rows, request, unit="line", row_names=row_names)
    reader = _Reader(path, name, encoding, request, dialect, layout)
    return Part(
        name,
        layout.names.columns,
        lambda: without_footer(
            without_repeated_headers(reader.chunks(), layout.names.columns, request), request
        ),
        layout.has_header,
        layout.names.unnamed,
        dialect.separator,
        sections=line_sections(path, encoding, layout, reader.block_bytes // 4, reader.whole_rows),
    )


def _head_lines(path: Path, name: str, encoding: str) -> list[str]:
    head = b""
    for block in read_blocks(path, name, encoding, size=_HEAD_BYTES):
        head += block
        filled = len(_FILLED_LINE.findall(head))
        if filled >= HEAD_ROWS or (len(head) > 1 << 20 and filled > 20):
            break
        if head.count(b"\n") > _HEAD_LINES:
            break
    text = head.decode()
    start = text[:4096]
    if _NOT_A_TABLE.match(start) or len(_CONTROL.findall(start)) > len(start) / 50:
        raise InputError(
            f"{name} is not a table that can be read. Save it as CSV, .xlsx, Parquet or .npy."
        )
    lines = text.split("\n")[:-1][:_HEAD_LINES]
    if lines and not "".join(lines).strip():
        extent = f"its first {_HEAD_LINES:,}" if len(lines) == _HEAD_LINES else "all its"
        raise InputError(
            f"{name} is empty: {extent} lines are blank. Save the table again, with its rows and "
            "without the blank lines."
        )
    return lines or [""]


@dataclass(frozen=True)
class _Reader:
    path: Path
    name: str
    encoding: str
    request: Request
    dialect: Dialect
    layout: Layout

    @property
    def span(self) -> slice:
        first = self.layout.first_column
        return slice(first, first + len(self.layout.names.columns))

    @property
    def block_bytes(self) -> int:
        """Wide tables take larger blocks, since each column of each block has a fixed cost."""
        return BLOCK_BYTES * min(1 + self.layout.row_width // 250, 6)

    def whole_rows(self, block: bytes, line: int, count: int) -> Chunk:
        """The rows of a block of `count` lines, less a last one that a later line completes."""
        return self._parse_regular(block, line, count) or self._parse_any(block, line)[0]

    def chunks(self) -> Iterator[Chunk]:
        line, rest, blank = 1, b"", 0
        for block in read_blocks(self.path, self.name, self.encoding, size=self.block_bytes):
            block, rest = rest + block, b""
            if line < self.layout.first_line:
                *skipped, block = block.split(b"\n", self.layout.first_line - line)
                line += len(skipped)
            count = block.count(b"\n")
            if not count:
                continue
            if block.isspace():
                line, blank = line + count, blank + count
                if blank > _MOST_BLANK_LINES:
                    raise InputError(
                        f"{self.name} has over {_MOST_BLANK_LINES:,} blank lines, which is the "
                        "limit. Save the table again without them."
                    )
                continue
            chunk = self._parse_regular(block, line, count)
            if chunk is None:
                chunk, rest = self._parse_any(block, line)
            line += count - rest.count(b"\n")
            if len(chunk.cells):
                yield chunk
        if rest:
            raise OpenQuoteError(self.name, line)

    def _chunk(self, columns: list[pa.Array], lines: Ints) -> Chunk:
        cells = pa.record_batch(columns, names=self.layout.names.columns)
        return Chunk(cells, f"{self.name} line", lines)

    def _parse_regular(self, block: bytes, line: int, count: int) -> Chunk | None:
        """The fast path, for a block in which each line is one row of the usual width."""
        if self.dialect.separator == SPACES:
            if b'"' in block or b"#" in block:
                return None
            block = _single_spaced(block)
        if self.dialect.spaced_quotes or self.request.on_long_row:
            return None
        names = numbered(self.layout.row_width)
        table = None
        with suppress(pa.ArrowInvalid):
            table = arrow_csv.read_csv(
                pa.BufferReader(block),
                arrow_csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=len(block) + 1
                ),
                arrow_csv.ParseOptions(delimiter=self.dialect.separator, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), check_utf8=False
                ),
            )
        if table is None or len(table) != count:
            return None
        columns = table.combine_chunks().to_batches()[0].columns
        outside = columns[: self.span.start] + columns[self.span.stop :]
        if (
            "\n" in columns[-1][-1].as_py()
            or any(_longest(column) > MAX_CELL_LENGTH for column in columns)
            or any(_longest(pc.utf8_trim_whitespace(column)) for column in outside)
        ):
            return None
        columns, lines = columns[self.span], np.arange(line, line + count)
        empty = _empty_rows(columns)
        if len(empty):
            kept = np.delete(np.arange(count), empty)
            columns, lines = [column.take(kept) for column in columns], lines[kept]
        return self._chunk(columns, lines)

    def _parse_any(self, block: bytes, line: int) -> tuple[Chunk, bytes]:
        """The block's rows, and the lines of a last row that the next block completes."""
        lines = block.decode().split("\n")[:-1]
        rows, rest = [], b""
        try:
            for row in split_rows(self.name, lines, line, self.dialect):
                cells = self._fitted(row)
                if cells is not None:
                    rows.append(Row(row.line, cells))
        except OpenQuoteError as error:
            rest = block.split(b"\n", error.line - line)[-1]
        columns = [
            pa.array([row.cells[position] for row in rows], pa.string())
            for position in range(len(self.layout.names.columns))
        ]
        return self._chunk(columns, np.array([row.line for row in rows], np.int64)), rest

    def _fitted(self, row: Row) -> list[str] | None:
        """A row's cells, one for each column, or None for a line that holds no data."""
        cells, span, names = row.cells, self.span, self.layout.names.columns
        spaced = self.dialect.separator == SPACES
        if len(cells) == span.stop and not span.start and not (spaced and cells[0] == "#"):
            return cells
        if row.is_comment and (spaced or len(cells) == 1):
            return None
        where = f"{self.name} line {row.line}"
        outside = [cell for cell in cells[: span.start] + cells[span.stop :] if cell.strip()]
        if self.request.on_long_row and len(cells) > self.layout.header_width:
            return self.request.on_long_row(where, cells[span.start :], names)
        if outside and not self.request.on_long_row:
            raise InputError(
                f"{where} has {len(cells)} cells for {len(names)} columns, with "
                f"{quoted(outside[0])} left over. Put quotes around a cell that holds "
                f"{self.dialect.separator!r}, name every column, or give the right --separator."
            )
        if len(cells) < span.stop:
            if spaced:
                raise InputError(
                    f"{where} has {len(cells)} values for {len(names)} columns, and spaces do "
                    "not show which are missing. Write NA in each gap; or give --no-header if "
                    "the first line is a title, or has names with spaces in them."
                )
            shortfall = "is short of cells; the last ones in such lines are read as missing."
            if not any(notice.endswith(shortfall) for notice in self.request.notices):
                self.request.notify(f"{where} {shortfall}")
        return (cells + [""] * (span.stop - len(cells)))[span]


def _longest(column: pa.Array) -> int:
    return int(pc.max(pc.binary_length(column)).as_py())


def _empty_rows(columns: list[pa.Array]) -> Ints:
    def blank(column: pa.Array) -> pa.Array:
        return pc.or_(pc.equal(pc.binary_length(column), 0), pc.utf8_is_space(column))

    rows = np.flatnonzero(to_mask(blank(columns[0])))
    for column in columns[1:]:
        if not len(rows):
            break
        rows = rows[to_mask(blank(column.take(rows)))]
    return rows


def _single_spaced(block: bytes) -> bytes:
    """The block with one space between values, and none at either end of a line."""
    characters = np.frombuffer(block.replace(b"\t", b" "), np.uint8)
    space = characters == ord(" ")
    redundant = space.copy()
    redundant[1:] &= space[:-1] | (characters[:-1] == ord("\n"))
    return bytes(characters[~redundant]).replace(b" \n", b"\n")
