"""What the reader of each format hands over: one file's columns, and its rows in chunks."""

import datetime as dt
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from labelwise.numerics.arrays import Floats, Ints
from labelwise.numerics.errors import InputError
from labelwise.storage.tables.values.cells import fold, spell, tidy
from labelwise.storage.tables.values.options import DETECT, ReadOptions, check_width

# Given where a line is, its cells and the column names: the cells to use, or None to drop it.
LongRowHandler = Callable[[str, list[str], list[str]], list[str] | None]


@dataclass(frozen=True)
class Request:
    """What the caller asks of a reader, and where the reader leaves its notices."""

    options: ReadOptions = DETECT
    expect: Sequence[str] = ()
    on_long_row: LongRowHandler | None = None
    notices: list[str] = field(default_factory=list)

    def notify(self, notice: str) -> None:
        if notice not in self.notices:
            self.notices.append(notice)


@dataclass(frozen=True)
class Chunk:
    cells: pa.RecordBatch
    # "pool.csv line", and the number that follows it for each row.
    place: str
    positions: Ints
    # In columns that mix numbers with text: the true numbers, which no decimal style touches.
    stored: Mapping[str, Floats] = field(default_factory=dict)

    def where(self, row: int) -> str:
        return f"{self.place} {self.positions[row]}"

    def cut(self, start: int, stop: int) -> "Chunk":
        return replace(
            self,
            cells=self.cells[start:stop],
            positions=self.positions[start:stop],
            stored={name: values[start:stop] for name, values in self.stored.items()},
        )


class NotInRanges(InputError):
    """These rows can be read only as one stream, from the start."""


class Section(NamedTuple):
    """Rows that can be found without reading those before them."""

    rows: int
    # The first one's line or row in the file.
    position: int
    # In the format's own terms: row groups, or bytes.
    start: int
    stop: int


@dataclass(frozen=True)
class Sections:
    listed: Callable[[], list[Section]]
    # Of consecutive sections.
    read: Callable[[list[Section]], Iterator[Chunk]]
    # The file's first rows, found quickly.
    head: Callable[[], Chunk]


@dataclass(frozen=True)
class Part:
    """One file, or one frame in memory."""

    name: str
    columns: list[str]
    chunks: Callable[[], Iterator[Chunk]]
    has_header: bool = True
    # Columns whose header cell is blank.
    unnamed: frozenset[str] = frozenset()
    separator: str | None = None
    # Columns that hold the index of the data frame that was saved.
    index: frozenset[str] = frozenset()
    sections: Sections | None = None

    def changed(self, columns: list[str], change: Callable[[Chunk], Chunk]) -> "Part":
        was = self.sections
        sections = was and Sections(
            was.listed, lambda some: map(change, was.read(some)), lambda: change(was.head())
        )
        return replace(
            self, columns=columns, chunks=lambda: map(change, self.chunks()), sections=sections
        )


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


class Names(NamedTuple):
    columns: list[str]
    unnamed: frozenset[str]


class Packed(NamedTuple):
    column: pa.Array
    stored: Floats | None


def rows_per_chunk(width: int) -> int:
    return max(512, min(131_072, (1 << 20) // max(width, 1)))


def numbered(width: int) -> list[str]:
    return [f"c{position}" for position in range(1, width + 1)]


def name_columns(source: str, header: Sequence[str], request: Request) -> Names:
    """Distinct names: a blank one takes its position, and a repeated one a suffix."""
    check_width(source, len(header))
    given = [tidy(cell) for cell in header]
    expected = {fold(name) for name in request.expect}
    reserved, used = set(given), set()
    columns = []
    for position, cell in enumerate(given, 1):
        name, copy = cell or f"c{position}", 1
        while name in used or (name != cell and name in reserved):
            copy += 1
            name = f"{cell or f'c{position}'}_{copy}"
        if cell and copy > 1:
            if fold(cell) in expected:
                raise InputError(f"{source} has two columns named {cell!r}. Rename or remove one.")
            request.notify(f"{source} repeats the name {cell!r}: column {position} is {name!r}.")
        used.add(name)
        columns.append(name)
    return Names(columns, frozenset(n for n, cell in zip(columns, given, strict=True) if not cell))


def pack(values: Sequence[object]) -> Packed:
    """Python values of any mix as a column: of their own type if they share one, else as text."""
    present = [None if isinstance(value, str) and not value else value for value in values]
    kinds = {type(value) for value in present} - {type(None)}
    if kinds in ({float}, {int, float}, {bool}, {dt.date}, {dt.timedelta}):
        return Packed(pa.array(present, pa.float64() if float in kinds else None), None)
    if kinds and kinds <= {list, tuple, np.ndarray}:
        with suppress(TypeError, ValueError):
            rows = [None if row is None else np.asarray(row, float) for row in present]
            return Packed(pa.array(rows, pa.list_(pa.float64())), None)
    text = pa.array([spell(value) for value in present], pa.string())
    numeric = {kind for kind in kinds - {bool} if issubclass(kind, numbers.Real)}
    if not numeric:
        return Packed(text, None)
    stored = np.array([value if type(value) in numeric else np.nan for value in present], float)
    return Packed(text, stored)


def packed_chunk(columns: Mapping[str, Packed], place: str, positions: Ints) -> Chunk:
    cells = pa.record_batch({name: packed.column for name, packed in columns.items()})
    stored = {name: each.stored for name, each in columns.items() if each.stored is not None}
    return Chunk(cells, place, positions, stored)


def in_pieces(whole: Chunk) -> Iterator[Chunk]:
    step = rows_per_chunk(whole.cells.num_columns)
    for start in range(0, len(whole.cells), step):
        yield whole.cut(start, start + step)
