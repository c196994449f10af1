"""Rows below the data that are not data: a total, or a note such as the table's source."""

import re
from collections.abc import Iterator

import pyarrow.compute as pc

from labelwise.storage.tables.formats.layout import is_value
from labelwise.storage.tables.formats.parts import Chunk, Request
from labelwise.storage.tables.values.cells import as_text, is_missing, quoted
from labelwise.storage.tables.values.numerals import is_numeral, parse_number

_MOST_ROWS = 10
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|totale|totaal|average|mean):?")


def without_footer(chunks: Iterator[Chunk], request: Request) -> Iterator[Chunk]:
    recent: list[Chunk] = []
    for chunk in chunks:
        yield from recent[-1:]
        recent = [*recent[-1:], chunk]
    if not recent:
        return
    last = recent[-1]
    stop = len(last.cells)
    least = max(1 if len(recent) == 1 else 0, stop - _MOST_ROWS)
    while stop > least and (label := _label(recent, stop - 1)):
        stop -= 1
        request.notify(f"{last.where(stop)} ({quoted(label)}) is a total or a note: skipped.")
    if stop:
        yield last.cut(0, stop)


def _label(recent: list[Chunk], row: int) -> str | None:
    """The text that marks a row of the last chunk as a total or a note, if it is one."""
    leading = recent[-1].cells.columns[:50]
    cells: list[str] = [as_text(column[row : row + 1])[0].as_py().strip() for column in leading]
    words = [i for i, cell in enumerate(cells) if not is_missing(cell) and not is_value(cell)]
    if len(cells) < 2 or len(words) != 1:
        return None
    position = words[0]
    label = cells[position]
    is_note = len(cells) > 2 and not any(cells[1:]) and " " in label
    if not is_note and not _TOTAL.fullmatch(label.lower()):
        return None
    # A level named "total" or "average" is data: it recurs, or follows a value that is no sum.
    columns = (pc.utf8_trim_whitespace(as_text(chunk.cells.column(position))) for chunk in recent)
    if sum(pc.sum(pc.equal(column, label)).as_py() for column in columns) > 1:
        return None
    return label if not any(cells[:position]) or _adds_up(recent[-1], row, cells) else None


def _adds_up(chunk: Chunk, row: int, cells: list[str]) -> bool:
    """Whether the first number in a row is the sum of those above it."""
    position = next((i for i, cell in enumerate(cells) if is_numeral(cell)), None)
    if position is None or row < 3:
        return False
    column = as_text(chunk.cells.column(position))[: row + 1].to_pylist()
    *above, total = (parse_number(c, ".") or parse_number(c, ",") or 0.0 for c in column)
    return total != 0 and abs(sum(above) - total) <= 1e-4 * abs(total)
