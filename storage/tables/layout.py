"""Where the table lies in a text file or worksheet: below titles, a header and units."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from labelwise.numerics.errors import InputError
from labelwise.storage.tables.cells import fold, is_missing
from labelwise.storage.tables.dates import is_date_text
from labelwise.storage.tables.numerals import is_numeral, parse_number, split_unit
from labelwise.storage.tables.options import check_width
from labelwise.storage.tables.parts import Names, Request, name_columns, numbered

HEAD_ROWS = 200
_BRACKETED = re.compile(r"[\[(].*[\])]")


class Row(NamedTuple):
    """A row that is not empty, and its line in the file."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def is_comment(self) -> bool:
        return self.cells[0].lstrip().startswith(("#", "%", "```"))

    def cell(self, position: int) -> str:
        return self.cells[position].strip() if position < len(self.cells) else ""


class Layout(NamedTuple):
    names: Names
    has_header: bool
    # The data begins on this line and in this column, and a usual row has this many cells.
    first_line: int
    first_column: int
    row_width: int
    header_width: int


def is_value(cell: str) -> bool:
    return is_numeral(cell) or is_date_text(cell) or split_unit(cell) is not None


class _Head:
    """The first rows, judged against the later ones among them, which are surely data."""

    def __init__(self, rows: Sequence[Row], request: Request) -> None:
        self.rows = rows
        self.missing = request.options.missing
        self.expected = {fold(name) for name in request.expect}
        self.body = rows[len(rows) // 2 :][-25:]
        self.width = Counter(len(row.cells) for row in self.body).most_common(1)[0][0]
        self.fullness = sorted(len(row.filled) for row in self.body)[len(self.body) // 2]
        self.typed = [column for column in range(self.width) if self._holds_values(column)]

    def _holds_values(self, column: int) -> bool:
        cells = [c for row in self.body if not is_missing(c := row.cell(column), self.missing)]
        return 2 * sum(map(is_value, cells[:7])) > len(cells[:7])

    def words(self, row: Row) -> int:
        """How many cells hold a word above a column of numbers or dates."""
        cells = (row.cell(column) for column in self.typed)
        return sum(not is_missing(c, self.missing) and not is_value(c) for c in cells)

    def values(self, row: Row) -> int:
        return sum(is_value(row.cell(column)) for column in self.typed)

    def matches(self, row: Row) -> int:
        return len(self.expected & {fold(cell).lstrip("'# ") for cell in row.cells})

    def is_wide(self, row: Row) -> bool:
        return len(row.filled) >= max(0.6 * self.fullness, min(2, self.fullness))

    def is_title(self, row: Row) -> bool:
        if row.is_comment and not self.values(row):
            return True
        if len(row.cells) != self.width and not is_value(row.filled[0]):
            return True
        return not self.is_wide(row) and not is_value(row.filled[0])

    def is_units(self, row: Row) -> bool:
        typed = set(self.typed)
        others = [c.strip() for i, c in enumerate(row.cells) if i not in typed]
        if self.values(row) or any(c not in ("", "-") and not _BRACKETED.match(c) for c in others):
            return False
        if any(_BRACKETED.fullmatch(cell) for cell in row.filled):
            return True
        if set(row.filled) == {"-"}:
            return "" in others
        return len(row.filled) > 1 and self.words(row) > 0 and max(map(len, row.filled)) <= 12

    def names_by_number(self, index: int) -> bool:
        """Whether a row counts evenly upwards, as wavelengths or pandas' 0, 1, 2 do."""

        def numbers(row: Row) -> list[float]:
            parsed = (parse_number(row.cell(column), ".") for column in self.typed)
            return [number for number in parsed if number is not None]

        def counts(steps: list[float]) -> bool:
            gaps = {round(after - before, 6) for before, after in pairwise(steps)}
            return len(gaps) == 1 and min(gaps) > 0 and (len(steps) > 2 or steps == [0, 1])

        row, below = self.rows[index], self.rows[index + 1 : index + 6]
        if not below or not counts(numbers(row)) or any(counts(numbers(r)) for r in below):
            return False
        whole = all(cell.isdigit() for cell in row.filled if is_numeral(cell))
        fractions_below = all(any(n % 1 for n in numbers(other)) for other in below)
        return len(numbers(row)) > 5 or self.words(row) > 0 or (whole and fractions_below)

    def named_row(self) -> int | None:
        """The row that looks most like names, before the data has clearly begun."""
        best: int | None = None
        best_score, data_rows = (0, False, False, 0), 0
        for index, row in enumerate(self.rows):
            words, values, matches = self.words(row), self.values(row), self.matches(row)
            after_gap = index > 0 and row.line > self.rows[index - 1].line + 1
            if self.is_wide(row) and (words > values or (matches and (words or not data_rows))):
                score = (matches, not row.is_comment, len(row.cells) == self.width, len(row.filled))
                # In a narrow table, "Operator, Ann" is told from the header by the gap below it.
                fresh = after_gap and best is not None and row.cells != self.rows[best].cells
                if best is None:
                    better = not data_rows or after_gap or matches > 0 or words > 1
                elif data_rows:
                    better = matches > best_score[0] or (fresh and score >= best_score)
                else:
                    better = score > best_score or (fresh and score == best_score)
                if better and (best is None or not self.is_units(row)):
                    best, best_score, data_rows = index, score, 0
            elif values and self.is_wide(row) and not row.is_comment:
                data_rows += 1
                if data_rows >= (2 if is_value(row.filled[0]) or self.fullness > 3 else 12):
                    break
        return best

    def header(self, *, certain: bool) -> int | None:
        named = self.named_row()
        if named is not None:
            return named
        first = self.first_data_row()
        above = self.rows[first - 1] if first else None
        names_above = above and len(above.filled) > 1 and not any(map(is_value, above.filled))
        if above and names_above and not above.is_comment and self.typed:
            return first - 1
        if certain or self.names_by_number(first):
            return first
        row, below = self.rows[first], self.rows[first + 1 :]
        if self.values(row):
            return None
        recurs = any(c.strip() and c == r.cell(i) for r in below for i, c in enumerate(row.cells))
        return None if recurs or (self.typed and not self.words(row)) else first

    def first_data_row(self) -> int:
        return next((i for i, row in enumerate(self.rows) if not self.is_title(row)), 0)


def find_layout(
    source: str, rows: Sequence[Row], request: Request, *, unit: str, row_names: bool = False
) -> Layout:
    """Find the header and the first data row. `row_names` allows R's header, one name short."""
    if not rows:
        raise InputError(f"{source} is empty. Save the table again, with its rows.")
    check_width(source, max(len(row.cells) for row in rows))
    head = _Head(rows, request)
    wanted = request.options.header
    at = None if wanted is False else head.header(certain=bool(wanted))
    top = head.first_data_row() if at is None else at
    if top:
        request.notify(f"{source}: skipped the text above {unit} {rows[top].line}.")
    if at is None:
        width = max(head.width, *(_extent(row) for row in rows[top : top + 1]))
        width = min(width, max(_extent(row) for row in rows[top:]))
        if wanted is None:
            request.notify(
                f"{source} has no header, so its columns are c1 to c{width}. "
                f"If {unit} {rows[top].line} holds the names, give --header."
            )
        names = Names(numbered(width), frozenset())
        return Layout(names, False, rows[top].line, 0, max(width, head.width), width)
    if wanted is None and head.values(rows[at]) > head.words(rows[at]):
        request.notify(
            f"{source}: took {unit} {rows[at].line} as the header. If it is data, give --no-header."
        )
    header, data = _uncommented(rows[at].cells, head.width), rows[at + 1 :]
    first_line = rows[at].line + 1 + sum(cell.count("\n") for cell in header if unit == "line")
    if len(data) > 1 and head.is_units(data[0]):
        request.notify(f"{source}: skipped {unit} {data[0].line}, which holds units.")
        first_line, data = data[1].line, data[1:]
    if row_names and _lacks_first_name(header, data):
        request.notify(f"{source}: the header is one name short, so column 1 is read as row names.")
        header = ["", *header]
    used = [i for i, name in enumerate(header) if name.strip() or any(r.cell(i) for r in data)]
    names = name_columns(source, header[used[0] : used[-1] + 1], request)
    row_width = max(used[-1] + 1, head.width)
    return Layout(names, True, first_line, used[0], row_width, len(header))


def _extent(row: Row) -> int:
    return max(position for position, cell in enumerate(row.cells, 1) if cell.strip())


def _uncommented(header: list[str], width: int) -> list[str]:
    """NumPy and many simulators write their header as a comment."""
    if header[0] in ("#", "%") and len(header) == width + 1:
        return header[1:]
    commented = re.fullmatch(r"# (\S+)", header[0])
    return [commented[1], *header[1:]] if commented else header


def _lacks_first_name(header: list[str], data: Sequence[Row]) -> bool:
    one_more = all(len(row.cells) == len(header) + 1 for row in data)
    labels = {row.cell(0) for row in data if "." not in row.cell(0)}
    return one_more and len(labels) == len(data) and any(row.cells[-1].strip() for row in data)
