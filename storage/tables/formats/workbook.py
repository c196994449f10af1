"""Excel and OpenDocument workbooks, read whole: a worksheet holds about a million rows at most."""

import datetime as dt
from collections.abc import Sequence
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from labelwise.numerics.errors import InputError
from labelwise.storage.tables.formats.footer import without_footer
from labelwise.storage.tables.formats.layout import HEAD_ROWS, find_layout
from labelwise.storage.tables.formats.parts import Part, Request, Row, in_pieces, pack, packed_chunk
from labelwise.storage.tables.formats.stacked import without_repeated_headers
from labelwise.storage.tables.formats.worksheets import Grid, is_blank, read_worksheets
from labelwise.storage.tables.values.cells import fold, quoted, spell

# This many cells or fewer, beyond this many empty rows or columns, are no part of the table.
_STRAYS, _EMPTY_ROWS, _EMPTY_COLUMNS = 10, 1000, 20


def open_workbook(path: Path, name: str, request: Request) -> Part:
    grid = _choose(read_worksheets(path, name, request.options.sheet), name, request)
    grid = _without_strays(grid, name, request)
    layout = find_layout(name, _head(grid, HEAD_ROWS), request, unit="row")
    rows = {line: row for line, row in grid.items() if line >= layout.first_line}
    columns = {
        column: pack(_alike([row[position] for row in rows.values()], column, request))
        for position, column in enumerate(layout.names.columns, layout.first_column)
    }
    first, stop = layout.first_column, layout.first_column + len(columns)
    beside = (line for line, row in rows.items() if not is_blank([*row[:first], *row[stop:]]))
    if line := next(beside, None):
        request.notify(f"{name} row {line} has a cell beside the table; such cells are not read.")
    whole = packed_chunk(columns, f"{name} row", np.array(list(rows), np.int64))
    return Part(
        name,
        layout.names.columns,
        lambda: without_footer(
            without_repeated_headers(in_pieces(whole), list(columns), request), request
        ),
        layout.has_header,
        layout.names.unnamed,
    )


def _head(grid: Grid, count: int) -> list[Row]:
    return [Row(line, list(map(spell, row))) for line, row in islice(grid.items(), count)]


def _choose(grids: dict[str, Grid], name: str, request: Request) -> Grid:
    """The sheet with most of the expected columns, and among those the largest."""
    expected = {fold(column) for column in request.expect}

    def merit(title: str) -> tuple[int, int]:
        head = _head(grids[title], 30)
        matches = max(len(expected.intersection(map(fold, row.filled))) for row in head)
        return matches, len(grids[title]) * max(len(row.filled) for row in head)

    filled = [title for title, grid in grids.items() if grid]
    if not filled:
        raise InputError(f"{name} is empty. Save the table again, with its rows.")
    chosen = max(filled, key=merit)
    if others := ", ".join(repr(title) for title in filled if title != chosen):
        request.notify(f"{name}: read the sheet {chosen!r}, not {others} (see --sheet).")
    return grids[chosen]


def _without_strays(grid: Grid, name: str, request: Request) -> Grid:
    """The rows at one width, less the few cells that a slip of the keyboard left far away."""

    def filled(lines: Sequence[int], start: int) -> list[tuple[int, object]]:
        cells = ((line, cell) for line in lines for cell in grid[line][start:] if cell != "")
        return list(islice(cells, _STRAYS + 1))

    lines, strays = list(grid), []
    for index in range(max(2, len(lines) - _STRAYS), len(lines)):
        below = filled(lines[index:], 0) if lines[index] - lines[index - 1] > _EMPTY_ROWS else []
        if 0 < len(below) <= _STRAYS:
            lines, strays = lines[:index], below
            break
    used = sorted({at for line in lines for at, cell in enumerate(grid[line]) if cell != ""})
    stop = used[-1] + 1
    for before, after in pairwise(used[-_STRAYS - 1 :]):
        if after - before > _EMPTY_COLUMNS and len(beside := filled(lines, after)) <= _STRAYS:
            stop, strays = before + 1, strays + beside
            break
    for line, cell in strays[:1]:
        request.notify(
            f"{name} row {line} has a stray cell, {quoted(spell(cell))}, far from the table; "
            "such cells are not read."
        )
    rows = ((line, [*grid[line][used[0] : stop]]) for line in lines)
    width = stop - used[0]
    return {line: row + [""] * (width - len(row)) for line, row in rows if not is_blank(row)}


def _alike(values: list[object], column: str, request: Request) -> list[object]:
    """A cell's format decides its type, and one column may have several formats."""
    kinds = set(map(type, values))
    if dt.timedelta in kinds and dt.time in kinds:
        midnight = dt.datetime.min
        return [
            dt.datetime.combine(midnight, value) - midnight if isinstance(value, dt.time) else value
            for value in values
        ]
    if dt.time in kinds and kinds & {dt.date, dt.datetime}:
        request.notify(
            f"Column {column!r} has times of day among its dates, which count as 1 January 1970. "
            "If they are dates before 1900, type them as text, like 1850-03-04."
        )
    return values
