"""A workbook's cells, by calamine, or by the slower openpyxl where calamine would go wrong."""

import datetime as dt
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from labelwise.numerics.errors import InputError, suggest
from labelwise.storage.tables.values.cells import fold

# A worksheet's rows that are not empty, by their number.
Grid = dict[int, Sequence[object]]

_ROW = re.compile(rb'row r="(\d+)"')
_COLUMN = re.compile(rb' r="([A-Z]{2,3})\d')


def is_blank(row: Sequence[object]) -> bool:
    return all(isinstance(value, str) and not value.strip() for value in set(row))


def read_worksheets(path: Path, name: str, wanted: str | None) -> dict[str, Grid]:
    """The wanted worksheet, or else every visible one."""
    try:
        # Opened as a stream, so that the content and not the extension decides the format.
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            titles = _titles(book, name, wanted)
            # Calamine holds every empty cell up to the furthest filled one in memory.
            if _is_mostly_empty(path):
                return _by_openpyxl(path, titles)
            grids = {title: _grid(book.get_sheet_by_name(title).iter_rows()) for title in titles}
        # It also reads a date before 1900, which is a negative number, as a time of day.
        rows = (row for grid in grids.values() for row in grid.values())
        if any(dt.time in map(type, row) for row in rows) and any(b"v>-" in x for x in _xml(path)):
            return _by_openpyxl(path, titles)
        return grids
    except (CalamineError, zipfile.BadZipFile) as error:
        if "limit exceeded" in str(error).lower():
            raise InputError(
                f"{name} has a stray cell far from its table, or over 100 million cells. Find the "
                "last cell with Ctrl+End and clear it, or save the table as .xlsx or CSV."
            ) from error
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


def _grid(rows: Iterable[Sequence[object]]) -> Grid:
    return {line: row for line, row in enumerate(rows, 1) if row and not is_blank(row)}


def _xml(path: Path) -> Iterator[bytes]:
    """The worksheets of an .xlsx file, in pieces. Other kinds of workbook give none."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for member in archive.namelist():
                if re.fullmatch(r"xl/worksheets/[^/]+\.xml", member):
                    with archive.open(member) as stream:
                        while piece := stream.read(1 << 24):
                            yield piece


def _is_mostly_empty(path: Path) -> bool:
    """Whether the cells up to the last row and column outnumber the bytes that describe them."""
    size, rows, columns = 0, 1, 26
    for piece in _xml(path):
        size += len(piece)
        rows = max([rows, *map(int, _ROW.findall(piece))])
        for letters in set(_COLUMN.findall(piece)):
            columns = max(columns, (letters[0] - ord("A") + 2) * 26 ** (len(letters) - 1))
    return rows * columns > max(size, 1 << 20)


def _by_openpyxl(path: Path, titles: list[str]) -> dict[str, Grid]:
    from openpyxl import load_workbook

    grids = {}
    # It warns of the styles and extensions that it does not read.
    with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        book = load_workbook(stream, read_only=True, data_only=True)
        for title in titles:
            book[title].reset_dimensions()
            rows = book[title].values
            grids[title] = _grid(["" if cell is None else cell for cell in row] for row in rows)
    return grids
