"""A table as ranges of rows, each of which any process can read by itself.

Whatever might read otherwise in a range than in the table's one stream raises `NotInRanges`.
"""

import pickle
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import NamedTuple

import cloudpickle

from labelwise.storage.tables.formats.parts import NotInRanges, Section
from labelwise.storage.tables.table import Batch, Table

__all__ = ["Findings", "NotInRanges", "RangeReader", "RowRange", "row_ranges"]

# Reading from inside a section means decoding its earlier rows too.
_MOST_CUTS = 8


class _Placed(NamedTuple):
    file: int
    start: int  # in the table
    section: Section


class RowRange(NamedTuple):
    start: int
    stop: int
    sections: list[_Placed]


@dataclass
class Findings:
    """The notices from some ranges, and the decimal marks, units and date orders they settled."""

    notices: list[str] = field(default_factory=list)
    settled: dict[str, str | None] = field(default_factory=dict)

    def merge(self, later: "Findings") -> None:
        if any(self.settled.setdefault(key, how) != how for key, how in later.settled.items()):
            raise NotInRanges
        # The stream names only the first line that has a fault of some kind.
        kinds = set(map(_kind, self.notices))
        self.notices += [notice for notice in later.notices if _kind(notice) not in kinds]


def _kind(notice: str) -> str:
    return re.sub(r"^.* line \d+", "", notice)


def row_ranges(table: Table, size_for: Callable[[int], int], multiple: int) -> list[RowRange]:
    """Ranges of about size_for(the table's rows), which start at multiples of `multiple`."""
    placed, rows = [], 0
    for file in range(len(table.files)):
        if (sections := table.part(file).sections) is None:
            raise NotInRanges
        for section in sections.listed():
            placed.append(_Placed(file, rows, section))
            rows += section.rows
    size, cuts = size_for(rows), [0]
    for _, start, section in placed:
        pieces = min(max(1, round(section.rows / size)), _MOST_CUTS)
        for piece in range(pieces):
            cut = -(-(start + section.rows * piece // pieces) // multiple) * multiple
            if cuts[-1] + 0.7 * size <= cut < rows:
                cuts.append(cut)
    starts = [each.start for each in placed]
    ranges = [
        RowRange(start, stop, placed[bisect_right(starts, start) - 1 : bisect_left(starts, stop)])
        for start, stop in pairwise([*cuts, rows] if rows else [])
    ]
    # A total or a note is found in the last rows, and better before the work than after it.
    for _ in RangeReader(table).batches(RowRange(rows - 1, rows, placed[-1:]), Findings()):
        pass
    return ranges


class RangeReader:
    """Each range is read from its own copy of the table, so that threads share nothing."""

    def __init__(self, table: Table) -> None:
        self._packed = cloudpickle.dumps(table)

    def batches(self, rows: RowRange, findings: Findings) -> Iterator[Batch]:
        table: Table = pickle.loads(self._packed)
        table.notices.clear()
        for file, group in groupby(rows.sections, lambda each: each.file):
            part, placed = table.part(file), list(group)
            assert part.sections is not None
            notation = table.notation(part, part.sections.head())
            at = placed[0].start
            for chunk in part.sections.read([each.section for each in placed]):
                first, at = max(0, rows.start - at), at + len(chunk.cells)
                if first < (last := len(chunk.cells) - max(0, at - rows.stop)):
                    yield Batch(table, chunk.cut(first, last), notation)
                if at >= rows.stop:
                    break
            findings.settled |= {f"{file} {key}": how for key, how in notation.settled().items()}
        findings.notices += table.notices
