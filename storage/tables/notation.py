"""A file's decimal mark, units and date order, settled column by column from what it shows."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import chain
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labelwise.storage.tables.formats.parts import Chunk, Part, Request
from labelwise.storage.tables.values.cells import as_text, is_missing, is_text
from labelwise.storage.tables.values.dates import orders_shown
from labelwise.storage.tables.values.numerals import is_numeral, marks_shown, split_unit
from labelwise.storage.tables.values.options import DateOrder, Mark

_Style = TypeVar("_Style", Mark, DateOrder)
# Cells that may tell: a mark with other than three digits after it, or unlike thousands before it.
_TELLS_MARK = r"[.,](\d{1,2}|\d{4,})(\D|$)|(^|\D)(0|\d{4,})?[.,]\d|[.,].*[.,]|\d\D\d{3}[.,]|\d[eE]"
_TELLS_ORDER = r"^\s*((1[3-9]|[23]\d)[-/.] ?\d\d?|\d\d?[-/.] ?(1[3-9]|[23]\d))[-/.]"


def written(chunk: Chunk, name: str) -> pa.Array:
    """A column's text, with blanks in place of the numbers that were stored as numbers."""
    text = as_text(chunk.cells.column(name))
    if name in chunk.stored:
        return pc.if_else(pa.array(np.isnan(chunk.stored[name])), text, "")
    return text


def _holds_text(chunk: Chunk, name: str) -> bool:
    kind = chunk.cells.column(name).type
    return is_text(kind.value_type if pa.types.is_dictionary(kind) else kind)


def _telling(chunk: Chunk, name: str, pattern: str) -> list[str]:
    if not _holds_text(chunk, name):
        return []
    text = written(chunk, name)
    # The first rows nearly always tell, which spares searching the rest.
    for some in (text[:50], text):
        cells: list[str] = some.filter(pc.match_substring_regex(some, pattern))[:7].to_pylist()
        if cells:
            break
    return cells


def _marks(chunk: Chunk, name: str) -> Counter[Mark]:
    return marks_shown(_telling(chunk, name, _TELLS_MARK))


def _orders(chunk: Chunk, name: str) -> Counter[DateOrder]:
    return orders_shown(_telling(chunk, name, _TELLS_ORDER))


def _commonest(shown: Counter[_Style]) -> _Style | None:
    return shown.most_common(1)[0][0] if shown else None


def _only(shown: set[_Style]) -> _Style | None:
    return next(iter(shown)) if len(shown) == 1 else None


class Notation:
    """Evidence counts in this order: an option, the column, the other columns, later rows.

    What is settled stays settled, so a cell in the other style is refused, not misread.
    """

    def __init__(
        self, part: Part, head: Chunk, request: Request, whole: Callable[[], Iterator[Chunk]]
    ) -> None:
        self.request = request
        self.marks: dict[str, Mark] = {}
        self.orders: dict[str, DateOrder | None] = {}
        self._part, self._head, self._whole = part, head, whole
        self._units: dict[str, str] = {}

    def settled(self) -> dict[str, str | None]:
        kinds: dict[str, Mapping[str, str | None]]
        kinds = {"mark": self.marks, "order": self.orders, "unit": self._units}
        return {f"{kind} {name}": how for kind, by in kinds.items() for name, how in by.items()}

    def marks_in_head(self, *, without: frozenset[str] = frozenset()) -> set[Mark]:
        """The marks that the columns of numbers show."""
        return {mark for name, mark in self._head_marks.items() if name not in without}

    @cached_property
    def _head_marks(self) -> dict[str, Mark]:
        head = self._head.cut(0, 2000)
        shown = {
            name: _commonest(_marks(head, name))
            for name in head.cells.schema.names
            if self._holds_numbers(name)
        }
        return {name: mark for name, mark in shown.items() if mark}

    def _sample(self, chunk: Chunk, name: str) -> list[str]:
        text = written(chunk, name)
        cells = text.filter(pc.not_equal(text, ""))[:20].to_pylist()
        return [cell for cell in cells if not is_missing(cell, self.request.options.missing)]

    def _holds_numbers(self, name: str) -> bool:
        cells = self._sample(self._head, name) if _holds_text(self._head, name) else []
        return 2 * sum(is_numeral(c) or split_unit(c) is not None for c in cells) > len(cells)

    def mark(self, chunk: Chunk, name: str) -> Mark | None:
        """The decimal mark of a column that has points or commas in it, if anything shows it."""
        mark = self.request.options.decimal or self.marks.get(name)
        mark = mark or _commonest(_marks(chunk, name)) or _only(self.marks_in_head())
        if mark is None and self._points_are_usual(chunk, name):
            mark = "."
        mark = mark or self._look_ahead(_marks, name)
        if mark:
            self.marks[name] = mark
        return mark

    def _points_are_usual(self, chunk: Chunk, name: str) -> bool:
        """1.234 is plain notation, unless semicolons or commas hint at the other one."""
        commas = pc.any(pc.match_substring(written(chunk, name), ",")).as_py()
        return not commas and self._part.separator != ";" and "," not in self.marks_in_head()

    def order(self, chunk: Chunk, name: str) -> DateOrder | None:
        """Whether the day or the month comes first in a column, if anything shows it."""
        if self.request.options.date_order:
            return self.request.options.date_order
        if name not in self.orders:
            self.orders[name] = (
                _commonest(_orders(chunk, name))
                or self._look_ahead(_orders, name)
                or _only({o for c in chunk.cells.schema.names for o in _orders(self._head, c)})
            )
        return self.orders[name]

    def _look_ahead(
        self, shown: Callable[[Chunk, str], Counter[_Style]], name: str
    ) -> _Style | None:
        """The first evidence in this file, or else in the folder's other files."""
        own = self._part.chunks() if name in self._part.columns else ()
        for chunk in chain(own, self._whole()):
            if name in chunk.cells.schema.names and (style := _commonest(shown(chunk, name))):
                return style
        return None

    def unit(self, chunk: Chunk, name: str) -> str:
        """The unit that most of a column's first cells carry, or no text."""
        if name not in self._units:
            cells = self._sample(chunk, name)
            if not cells:
                return ""
            units = Counter(m.unit if (m := split_unit(cell)) else "" for cell in cells)
            self._units[name] = units.most_common(1)[0][0]
        return self._units[name]
