"""Files that hold several tables, one below another, as plate readers and loggers write them."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from labelwise.numerics.errors import InputError
from labelwise.storage.tables.formats.parts import Chunk, Request, Row
from labelwise.storage.tables.values.cells import is_text, quoted, tidy, to_mask

_WELL_COLUMN = re.compile(r"0?(\d\d?)")


def another_block(where: str, cell: str) -> InputError:
    return InputError(
        f"{where}: {quoted(cell)} begins another block, so the file holds several tables, one "
        "below another. Keep one block, or join them into one table with a single header and a "
        "column that says which block a row is from."
    )


def refuse_plates(source: str, rows: Sequence[Row], unit: str) -> None:
    """A plate is a grid with 1, 2, 3 above it and A, B, C beside it."""
    starts = [
        head.line
        for head, first, second in zip(rows, rows[1:], rows[2:], strict=False)
        if _numbers_wells(head) and _is_plate_row(first, "A") and _is_plate_row(second, "B")
    ]
    if len(starts) > 1:
        raise InputError(
            f"{source} holds several blocks laid out as plates (at {unit}s {starts[0]} and "
            f"{starts[1]}), as a plate reader exports them. Export it as one table, with a row "
            "for each well and a column for each reading."
        )


def _numbers_wells(row: Row) -> bool:
    numbers = [int(found[1]) for cell in row.filled if (found := _WELL_COLUMN.fullmatch(cell))]
    return len(numbers) >= 3 and all(after == before + 1 for before, after in pairwise(numbers))


def _is_plate_row(row: Row, letter: str) -> bool:
    # Some readers write the temperature before the letter.
    return letter in row.filled[:2]


def without_repeated_headers(
    chunks: Iterator[Chunk], names: Sequence[str], request: Request
) -> Iterator[Chunk]:
    """Files joined end to end repeat their header. After a gap or a title, it heads a new block."""
    for chunk in chunks:
        start = 0
        for row in _repeats(chunk, names):
            above = [column[row - 1].as_py() for column in chunk.cells.columns[1:]] if row else "?"
            if not any(above) or (row and chunk.positions[row] - chunk.positions[row - 1] > 1):
                raise another_block(chunk.where(row), names[-1])
            if not any("repeats the header" in notice for notice in request.notices):
                request.notify(f"{chunk.where(row)} repeats the header; such rows are skipped.")
            if row > start:
                yield chunk.cut(start, row)
            start = row + 1
        if start < len(chunk.cells):
            yield chunk.cut(start, len(chunk.cells))


def _repeats(chunk: Chunk, names: Sequence[str]) -> list[int]:
    last = chunk.cells.columns[-2:]
    if len(last) < 2 or not all(is_text(column.type) for column in last):
        return []
    likely = np.flatnonzero(to_mask(pc.ends_with(last[1], names[-1]).fill_null(False)))
    return [
        row
        for row, cell in zip(likely.tolist(), last[0].take(likely).to_pylist(), strict=True)
        if tidy(cell or "") == names[-2] and tidy(last[1][row].as_py()) == names[-1]
    ]
