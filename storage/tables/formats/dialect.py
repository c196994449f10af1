"""Which character separates the cells of a text file, and how its lines split into rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from labelwise.numerics.errors import InputError
from labelwise.storage.tables.formats.layout import HEAD_ROWS
from labelwise.storage.tables.formats.parts import Row
from labelwise.storage.tables.values.cells import is_missing
from labelwise.storage.tables.values.numerals import is_numeral
from labelwise.storage.tables.values.options import MAX_CELL_LENGTH, ReadOptions

# A space stands for any run of spaces and tabs.
SPACES = " "
_SEPARATORS = ("\t", ";", "|", ",")
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*', re.IGNORECASE)
_COMMA_DECIMAL = re.compile(r"\s*[-+]?[\d.]+(,\d+)?([eE][-+]?\d+)?\s*")
# Names end at a wide gap, or else at any gap that no unit follows.
_NAME_GAPS = (re.compile(r"\s{2,}|\t"), re.compile(r"(?<![@\s])\s+(?![\s(\[@])"))


class Dialect(NamedTuple):
    separator: str
    # Whether a quote may follow the separator after a space, which Arrow cannot parse.
    spaced_quotes: bool = False


class OpenQuoteError(InputError):
    """The lines end inside a quoted cell, which more lines may yet close."""

    def __init__(self, name: str, line: int) -> None:
        super().__init__(
            f'{name} line {line} opens a quote (") that is not closed. Close or remove it.'
        )
        self.line = line


def split_rows(name: str, lines: Sequence[str], first: int, dialect: Dialect) -> Iterator[Row]:
    """The rows that are not empty, each with the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
    spaced = dialect.separator == SPACES
    if spaced:
        lines = [line.replace("\t", " ").strip() for line in lines]

    def reader(some: Sequence[str], *, strict: bool) -> Iterator[list[str]]:
        return csv.reader(
            (line + "\n" for line in some),
            delimiter=dialect.separator,
            skipinitialspace=spaced or dialect.spaced_quotes,
            strict=strict,
        )

    start = 0
    try:
        for cells in reader(lines, strict=False):
            joined = "".join(cells)
            stop = start + 1 + joined.count("\n")
            if stop > len(lines):
                raise OpenQuoteError(name, first + start)
            if stop > start + 1:
                # Two stray quotes would otherwise swallow the rows between them.
                next(reader(lines[start:stop], strict=True))
            if joined.strip():
                yield Row(first + start, cells)
            start = stop
    except csv.Error:
        raise InputError(
            f'{name} line {first + start} has a stray quote ("), or a cell of over '
            f"{MAX_CELL_LENGTH:,} characters. Remove the quote, or shorten the cell."
        ) from None


def declared_separator(line: str) -> str | None:
    """The separator that a first line such as sep=; names for Excel."""
    declared = _DECLARED.fullmatch(line)
    return declared[1] if declared else None


def detect_dialect(lines: Sequence[str], options: ReadOptions) -> Dialect:
    separator = options.separator or declared_separator(lines[0]) or _detect(lines, options)
    return _dialect(lines, separator)


def _dialect(lines: Sequence[str], separator: str) -> Dialect:
    spaced_quote = re.compile(rf'{re.escape(separator)} +"(?!")')
    quoted_cell = re.compile(rf'(?<![^{re.escape(separator)}])"(?:[^"]|"")*"')
    bare = (quoted_cell.sub("", line) for line in lines[:HEAD_ROWS] if ' "' in line)
    return Dialect(separator, any(map(spaced_quote.search, bare)))


class _Trial(NamedTuple):
    rows: list[list[str]]
    width: int
    # The share of rows that have the usual width, and that split at all.
    regular: float
    split: float

    @property
    def cells(self) -> list[str]:
        return [cell for row in self.rows[len(self.rows) // 2 :][-10:] for cell in row[:50]]

    @property
    def all_numbers(self) -> bool:
        return all(is_missing(c) or (is_numeral(c) and not c.endswith(",")) for c in self.cells)


def _try(lines: Sequence[str], separator: str) -> _Trial:
    found: list[Row] = []
    with suppress(InputError):
        for row in islice(split_rows("", lines, 1, _dialect(lines, separator)), HEAD_ROWS):
            found.append(row)
    rows = [row.cells for row in found if not row.is_comment] or [row.cells for row in found]
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return _Trial(rows, 1, 0.0, 0.0)
    width, count = widths.most_common(1)[0]
    return _Trial(rows, width, count / len(rows), widths.total() / len(rows))


def _score(trial: _Trial) -> float:
    """Regular rows count for a separator, and other separators left in the cells against it."""
    cells = trial.cells
    leftovers = sum(any(mark in cell for mark in "\t;|") for cell in cells) / max(len(cells), 1)
    return trial.regular + trial.split - leftovers


def _detect(lines: Sequence[str], options: ReadOptions) -> str:
    trials = {separator: _try(lines, separator) for separator in _SEPARATORS}
    best = max(_SEPARATORS, key=lambda separator: _score(trials[separator]))
    if trials[","].regular == 1 and any(len(row) == 1 for row in trials[best].rows[:1]):
        # Only commas split the header, so the other mark belongs to the cells.
        best = ","
    trial, spaces = trials[best], _try(lines, SPACES)
    tail = trial.rows[len(trial.rows) // 2 :]
    splits = 2 * sum(len(row) > 1 for row in tail) > len(tail) or trial.split >= 0.5
    if spaces.regular >= 0.5 and any(map(is_numeral, spaces.cells)):
        # Spaces also win where tabs line the columns up, or the commas are decimal marks.
        tidier = not trial.all_numbers or spaces.regular == 1 > trial.regular
        mixed = best == "\t" and spaces.regular > 0.8 and _holds_runs(trial)
        if not splits or mixed or (spaces.all_numbers and tidier):
            return SPACES
    if not splits or (best == "," and _is_one_column(trial, options)):
        return "," if trials[","].width == 1 else ";"
    return best


def _holds_runs(trial: _Trial) -> bool:
    """Whether many rows have a cell that is really several, with spaces between its numbers."""

    def is_run(cell: str) -> bool:
        words = cell.split()
        numbers = sum(map(is_numeral, words))
        return not is_numeral(cell) and numbers > 1 and numbers >= len(words) - 1

    rows = trial.rows[-40:]
    return 4 * sum(any(map(is_run, row[:50])) for row in rows) > len(rows)


def with_whole_names(rows: list[Row], lines: Sequence[str]) -> list[Row]:
    """Between spaces, keep a name like T (K) whole, if that gives one name for each column."""
    widths = Counter(len(row.cells) for row in rows[len(rows) // 2 :] if not row.is_comment)
    width = widths.most_common(1)[0][0] if widths else 0
    fitting = (i for i, row in enumerate(rows) if len(row.cells) == width and not row.is_comment)
    data = next((i for i in fitting if any(map(is_numeral, rows[i].cells))), 0)
    mended = list(rows)
    for index, row in enumerate(rows[:data]):
        sign = row.cells[:1] if row.cells[0] in ("#", "%") else []
        line = lines[row.line - 1].strip()[len(sign) :].strip()
        if len(row.cells) - len(sign) > width > 1 and '"' not in line:
            splits = (gap.split(line) for gap in _NAME_GAPS)
            names = next((names for names in splits if len(names) == width), None)
            if names and not names[0].endswith(":"):
                mended[index] = Row(row.line, [*sign, *names])
    return mended


def _is_one_column(trial: _Trial, options: ReadOptions) -> bool:
    """Whether the commas are the decimal marks of a single column."""
    first, *rest = trial.rows
    numbers = all(_COMMA_DECIMAL.fullmatch(",".join(row)) for row in rest if len(row) > 1)
    return numbers and (len(first) == 1 or (options.decimal == "," and is_numeral(",".join(first))))
