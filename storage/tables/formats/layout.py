"""Where the table lies in a text file or worksheet: below titles, a header and units."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from labelwise.numerics.errors import InputError
from labelwise.storage.tables.formats.parts import Names, Request, Row, name_columns, numbered
from labelwise.storage.tables.formats.stacked import another_block, refuse_plates
from labelwise.storage.tables.values.cells import fold, is_missing
from labelwise.storage.tables.values.dates import is_date_text
from labelwise.storage.tables.values.numerals import is_numeral, parse_number, split_unit
from labelwise.storage.tables.values.options import check_width

HEAD_ROWS = 200
_BRACKETED = re.compile(r"[\[(].*[\])]")
_UNIT = re.compile(
    r"[GMkhdcmuµμnp]?(m|g|s|[lL]|A|K|mol|M|Hz|N|Pa|J|W|Wh|V|F|T|S|Ω|bar|B|eV)[23]?|.*[/°%²³^].*"
    r"|(?i:t|h|c|hrs?|hours?|min|sec|days?|years?|deg ?[cf]?|rad|rpm|pp[mb]|psi|lbs?|in|ft|mph"
    r"|pcs|ohms?|usd|eur|gbp|[$€£-])"
)


class Layout(NamedTuple):
    names: Names
    has_header: bool
    # The data begins on this line and in this column, and a usual row has this many cells.
    first_line: int
    first_column: int
    row_width: int
    header_width: int


def _kind(cell: str) -> str | None:
    if is_numeral(cell):
        return "number"
    if is_date_text(cell):
        return "date"
    return "measure" if split_unit(cell) else None


def is_value(cell: str) -> bool:
    return _kind(cell) is not None


def _are_whole(numbers: list[float]) -> bool:
    return all(number.is_integer() for number in numbers)


def _counts_up(numbers: list[float]) -> bool:
    gaps = {round(after - before, 6) for before, after in pairwise(numbers)}
    if not gaps or min(gaps) <= 0:
        return False
    if len(numbers) == 2:
        return gaps == {1} and (numbers[0] == 0 or 1900 < numbers[0] < 2100)
    return len(gaps) == 1 or len(numbers) >= 10


class _Rank(NamedTuple):
    """What speaks for a row as the header, the weightiest first."""

    matches: int
    fits: bool
    uncommented: bool
    filled: int


class _Head:
    """The first rows, judged against the later ones among them, which are surely data."""

    def __init__(self, rows: Sequence[Row], request: Request) -> None:
        self.rows = rows
        self.missing = request.options.missing
        self.expected = {fold(name) for name in request.expect}
        plain = [row for row in rows if not row.is_comment] or rows
        self.body = plain[len(plain) // 2 :][-25:]
        self.width = Counter(len(row.cells) for row in self.body).most_common(1)[0][0]
        self.fullness = sorted(len(row.filled) for row in self.body)[len(self.body) // 2]
        self.typed = {i: kind for i in range(self.width) if (kind := self._usual_kind(i))}

    def _usual_kind(self, column: int) -> str | None:
        cells = (row.cell(column) for row in self.body)
        present = islice((cell for cell in cells if not is_missing(cell, self.missing)), 7)
        kinds = Counter(map(_kind, present))
        return next((kind for kind, count in kinds.items() if 2 * count > kinds.total()), None)

    def words(self, row: Row) -> int:
        """How many cells are unlike the numbers or dates below them."""
        present = sum(not is_missing(row.cell(column), self.missing) for column in self.typed)
        return present - self.values(row)

    def values(self, row: Row) -> int:
        cells = ((row.cell(column), kind) for column, kind in self.typed.items())
        return sum(_kind(cell) == kind and cell not in self.missing for cell, kind in cells)

    def matches(self, row: Row) -> int:
        return len(self.expected & {fold(n) for c in row.cells for n in (c, c.lstrip("'# "))})

    def is_wide(self, row: Row) -> bool:
        # pandas leaves the first name blank.
        if len(row.cells) == self.width and all(cell.strip() for cell in row.cells[1:]):
            return True
        return len(row.filled) >= max(0.6 * self.fullness, min(2, self.fullness))

    def is_title(self, row: Row) -> bool:
        if row.is_comment and (not self.values(row) or row.cells[0] in ("#", "%")):
            return True
        if len(row.cells) != self.width and not is_value(row.filled[0]):
            return True
        return not self.is_wide(row) and not is_value(row.filled[0])

    def is_units(self, row: Row) -> bool:
        others = [cell.strip() for i, cell in enumerate(row.cells) if i not in self.typed]
        if self.values(row) or any(c not in ("", "-") and not _BRACKETED.match(c) for c in others):
            return False
        if set(row.filled) == {"-"}:
            return "" in others
        units = sum(bool(_BRACKETED.fullmatch(c) or _UNIT.fullmatch(c)) for c in row.filled)
        return self.words(row) > 0 and 2 * units > len(row.filled)

    def numbers(self, row: Row) -> list[float]:
        parsed = (parse_number(row.cell(column), ".") for column in self.typed)
        return [number for number in parsed if number is not None]

    def names_by_number(self, index: int) -> bool:
        """Whether a row alone counts upwards, as years, wavelengths or pandas' 0, 1, 2 do."""
        numbers, *below = (self.numbers(row) for row in self.rows[index : index + 6])
        if not below or not _counts_up(numbers) or any(map(_counts_up, below)):
            return False
        fractions_only_below = _are_whole(numbers) and not any(map(_are_whole, below))
        return len(numbers) > 5 or self.words(self.rows[index]) > 0 or fractions_only_below

    def stands_apart(self, index: int) -> bool:
        """Whether a row has an empty line above it and none below."""
        if not 0 < index < len(self.rows) - 1:
            return False
        above, row, below = self.rows[index - 1 : index + 2]
        return row.line - above.line > below.line - row.line

    def rank(self, row: Row) -> _Rank:
        cells = _uncommented(row.cells, self.width)
        filled = sum(bool(cell.strip()) for cell in cells)
        return _Rank(self.matches(row), len(cells) == self.width, not row.is_comment, filled)

    def outranks(self, index: int, best: Row, *, after_data: bool) -> bool:
        """Whether a row of words is the header, and an earlier one only a title or metadata."""
        row = self.rows[index]
        rank, rival = self.rank(row), self.rank(best)
        if rank.matches != rival.matches:
            return rank.matches > rival.matches
        if self.values(row) > self.values(best) or row.cells == best.cells:
            return False
        # In a narrow table, only the gap below it tells "Operator, Ann" from the header.
        if best.is_comment or (self.stands_apart(index) and self.words(row) > 1):
            return rank >= rival
        return rank > rival and not self.is_units(row) and (not after_data or self.words(row) > 2)

    def named_row(self) -> int | None:
        """The row that looks most like names, before the data has clearly begun."""
        best, data_rows = None, 0
        for index, row in enumerate(self.rows):
            rank = self.rank(row)
            if not self.is_wide(row) or (row.is_comment and not (rank.fits or rank.matches)):
                continue
            words, values = self.words(row), self.values(row)
            if words > values or (rank.matches and (words or not data_rows)):
                if best is not None:
                    better = self.outranks(index, self.rows[best], after_data=data_rows > 0)
                else:
                    better = not data_rows or rank.matches > 0 or words > 1
                if better:
                    best, data_rows = index, 0
            elif values and not row.is_comment:
                data_rows += 1
                # "Runs, 40" is metadata, which a narrow table's rows are hard to tell from.
                patience = 2 if self.fullness > 3 else 12
                if is_value(row.filled[0]):
                    patience = 2 if best is None else 1
                if data_rows >= patience:
                    break
        return best

    def header(self, *, certain: bool) -> int | None:
        named = self.named_row()
        if named is not None:
            return named
        first = self.first_data_row()
        # Names for fewer cells than the rows have: reading on will say what is wrong.
        if first and self.typed and self.is_short_header(self.rows[first - 1]):
            return first - 1
        if certain or self.names_by_number(first):
            return first
        row, below = self.rows[first], self.rows[first + 1 :]
        if self.values(row):
            return None
        recurs = any(c.strip() and c == r.cell(i) for r in below for i, c in enumerate(row.cells))
        return None if recurs or (self.typed and not self.words(row)) else first

    def is_short_header(self, row: Row) -> bool:
        several = 1 < len(row.filled) <= self.width
        return several and not row.is_comment and not any(map(is_value, row.filled))

    def next_header(self, at: int) -> Row | None:
        """A later row of names, set apart by an empty line or a title, with values below it."""
        rows = self.rows[at + 1 :]
        for above, row, below in zip(rows, rows[1:], rows[2:], strict=False):
            apart = row.line - above.line > 1 or len(above.filled) == 1 < self.fullness
            if not apart or row.is_comment or len(row.filled) < 2 or not self.words(row):
                continue
            if any(map(is_value, below.filled)) and not any(map(is_value, row.filled)):
                return row
        return None

    def first_data_row(self) -> int:
        return next((i for i, row in enumerate(self.rows) if not self.is_title(row)), 0)


def find_layout(
    source: str, rows: Sequence[Row], request: Request, *, unit: str, row_names: bool = False
) -> Layout:
    """Find the header and the first data row. `row_names` allows R's header, one name short."""
    if not rows:
        raise InputError(f"{source} is empty. Save the table again, with its rows.")
    check_width(source, max(len(row.cells) for row in rows))
    refuse_plates(source, rows, unit)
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
    if not request.on_long_row and (again := head.next_header(at)):
        raise another_block(f"{source} {unit} {again.line}", again.filled[0])
    header, data = _uncommented(rows[at].cells, head.width), rows[at + 1 :]
    # "% yield" is a name, unless the lines above it are comments too.
    if at and (sign := rows[at - 1].cell(0)[:1]) in ("#", "%") and header == rows[at].cells:
        header = [header[0].removeprefix(sign), *header[1:]]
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
