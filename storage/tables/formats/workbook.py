"""Excel and OpenDocument workbooks, read whole: a worksheet holds about a million rows at most."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from labelwise.numerics.errors import InputError, suggest
from labelwise.storage.tables.formats.footer import without_footer
from labelwise.storage.tables.formats.layout import HEAD_ROWS, Row, find_layout
from labelwise.storage.tables.formats.parts import Part, Request, in_pieces, pack, packed_chunk
from labelwise.storage.tables.values.cells import fold, spell


class _Worksheet(NamedTuple):
    title: str
    # The rows that are not empty, by their number in the worksheet.
    rows: dict[int, Sequence[object]]

    def head(self) -> list[Row]:
        first = list(self.rows)[:HEAD_ROWS]
        return [Row(line, [spell(value) for value in self.rows[line]]) for line in first]


def open_workbook(path: Path, name: str, request: Request) -> Part:
    sheet = _choose(_read(path, name, request.options.sheet), name, request)
    layout = find_layout(name, sheet.head(), request, unit="row")
    rows = {line: row for line, row in sheet.rows.items() if line >= layout.first_line}
    columns = {
        column: pack([row[position] for row in rows.values()])
        for position, column in enumerate(layout.names.columns, layout.first_column)
    }
    first, stop = layout.first_column, layout.first_column + len(columns)
    beside = (line for line, row in rows.items() if not _is_blank([*row[:first], *row[stop:]]))
    if line := next(beside, None):
        request.notify(f"{name} row {line} has a cell beside the table; such cells are not read.")
    whole = packed_chunk(columns, f"{name} row", np.array(list(rows), np.int64))
    return Part(
        name,
        layout.names.columns,
        lambda: without_footer(in_pieces(whole), request),
        layout.has_header,
        layout.names.unnamed,
    )


def _is_blank(row: Sequence[object]) -> bool:
    return all(isinstance(value, str) and not value.strip() for value in row)


def _read(path: Path, name: str, wanted: str | None) -> list[_Worksheet]:
    try:
        # Opened as a stream, so that the content and not the extension decides the format.
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            return [_read_sheet(book, title) for title in _titles(book, name, wanted)]
    except CalamineError as error:
        raise InputError(
            f"{name} cannot be opened as a workbook ({error}). If it is a zip archive, unpack it; "
            "otherwise save it again as .xlsx or CSV, without a password."
        ) from error


def _titles(book: CalamineWorkbook, name: str, wanted: str | None) -> list[str]:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    titles = [sheet.name for sheet in sheets]
    matching = [title for title in titles if fold(title) == fold(wanted)]
    if not matching:
        raise InputError(f"{name} has no sheet {wanted!r} (--sheet). {suggest(wanted, titles)}")
    return matching[:1]


def _read_sheet(book: CalamineWorkbook, title: str) -> _Worksheet:
    sheet = book.get_sheet_by_name(title)
    top = sheet.start[0] + 1 if sheet.start else 1
    rows = enumerate(sheet.to_python(skip_empty_area=True), top)
    return _Worksheet(title, {line: row for line, row in rows if not _is_blank(row)})


def _choose(sheets: list[_Worksheet], name: str, request: Request) -> _Worksheet:
    """The sheet with most of the expected columns, and among those the largest."""
    expected = {fold(column) for column in request.expect}

    def merit(sheet: _Worksheet) -> tuple[int, int]:
        head = sheet.head()[:30]
        matches = max(len(expected.intersection(map(fold, row.cells))) for row in head)
        return matches, len(sheet.rows) * len(head[0].cells)

    filled = [sheet for sheet in sheets if sheet.rows]
    if not filled:
        raise InputError(f"{name} is empty. Save the table again, with its rows.")
    chosen = max(filled, key=merit)
    if len(filled) > 1:
        others = ", ".join(repr(sheet.title) for sheet in filled if sheet is not chosen)
        request.notify(f"{name}: read the sheet {chosen.title!r}, not {others} (see --sheet).")
    return chosen
