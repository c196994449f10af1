"""Which columns are inputs and of what kind, and a batch of them as a matrix of floats."""

import re
import unicodedata
from collections import Counter
from typing import Literal

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import BaseModel

from labelwise.numerics.arrays import Floats
from labelwise.numerics.errors import InputError
from labelwise.storage.tables.table import Batch, Table
from labelwise.storage.tables.values.cells import MISSING_LEVELS, is_missing, level_of, quoted
from labelwise.storage.tables.values.numerals import parse_number
from labelwise.storage.tables.values.options import MAX_LEVELS, DateOrder
from labelwise.storage.tables.values.packing import Packing

Kind = Literal["number", "category", "date"]
UNSEEN = -1
_SLIPS = re.compile(r"[\s_]|(?<=[^\W\d])-(?=\w)|(?<=\w)[.,;:]+$")


class Column(BaseModel):
    name: str
    kind: Kind
    levels: list[str] = []
    # How the first table wrote the column, to check and to read later tables by.
    unit: str = ""
    date_order: DateOrder | None = None
    # The list column whose numbers this is one of. They are named block[0], block[1] and so on.
    block: str | None = None


class Schema(BaseModel):
    columns: list[Column]
    left_out: dict[str, str] = {}
    # Left out for having no value in the rows that were sampled; later rows may have one.
    empty_so_far: list[str] = []
    # The pool's markers for no value, which hold for rows to predict too.
    missing: tuple[str, ...] = ()
    # For a pool that is an array. A study of format 1 has none, and takes its numbers as stored.
    packing: Packing | None = None
    format: int = 1

    def lacking(self, table: Table) -> list[str]:
        """The inputs that a table has no column for. A block may come as one column or as many."""
        absent = (
            column.block or column.name for column in self.columns if not table.has(column.name)
        )
        return [name for name in dict.fromkeys(absent) if not table.has(name)]


def to_raw(schema: Schema, batch: Batch, *, grow: bool) -> NDArray[np.float64]:
    """(rows, columns): numbers, days since 1970 and level indices, with NaN for missing.

    A new level is appended to the schema if `grow`, and is -1 otherwise.
    """
    _check_present(schema, batch.table)
    if grow:
        _check_still_empty(schema, batch)
    by_column = np.empty((len(schema.columns), len(batch)))
    blocks = Counter(column.block for column in schema.columns if column.block)
    items = {
        block: iter(batch.vectors(block, width).T)
        for block, width in blocks.items()
        if batch.table.has(block)
    }
    for position, column in enumerate(schema.columns):
        if column.block in items:
            by_column[position] = next(items[column.block])
        elif column.kind == "number":
            by_column[position] = _numbers(column, batch)
        elif column.kind == "date":
            by_column[position] = batch.days(column.name, usual_order=column.date_order)
            if grow and column.date_order is None:
                shown = batch.notation.orders.get(batch.table.find(column.name))
                column.date_order = batch.table.options.date_order or shown
        else:
            by_column[position] = _codes(column, batch, grow=grow)
    return np.ascontiguousarray(by_column.T)


def _check_present(schema: Schema, table: Table) -> None:
    if lacking := schema.lacking(table):
        wanted = {column.name for column in schema.columns}
        spare = any(column not in wanted for column in table.columns)
        raise InputError(
            f"{table.name} lacks the column{'s' if len(lacking) > 1 else ''} "
            f"{', '.join(map(repr, lacking))}. Add or rename columns to match."
            + (f" {table.hint(lacking[0])}" if spare and not table.has_header else "")
        )


def _check_still_empty(schema: Schema, batch: Batch) -> None:
    for name in filter(batch.table.has, schema.empty_so_far):
        text = batch.text(name)
        for cell in pc.unique(text).to_pylist():
            if not is_missing(cell, batch.table.options.missing):
                raise InputError(
                    f"{batch.where(pc.index(text, cell).as_py())}: column {name!r} has its first "
                    f"value, {quoted(cell)}, too late to tell its kind. Give --numeric {name!r}, "
                    f"--categorical {name!r} or --ignore {name!r}."
                )


def _numbers(column: Column, batch: Batch) -> Floats:
    values = batch.numbers(column.name)
    if column.unit and (unit := batch.unit(column.name)) not in ("", column.unit):
        raise InputError(
            f"{batch.where(0)}: column {column.name!r} is in {unit}, but was in {column.unit} "
            f"before. Convert it to {column.unit}."
        )
    return values


def _codes(column: Column, batch: Batch, *, grow: bool) -> Floats:
    encoded = pc.dictionary_encode(batch.text(column.name))
    indices = encoded.indices.to_numpy()
    known = {level_of(level): code for code, level in enumerate(column.levels)}
    by_value = {} if grow else _by_value(column.levels)
    missing = MISSING_LEVELS | {level_of(word) for word in batch.table.options.missing}
    codes = np.full(len(encoded.dictionary), np.nan)
    cells, before = encoded.dictionary.to_pylist(), len(known)
    for index, cell in enumerate(cells):
        level = level_of(cell)
        if level in missing:
            continue
        if level in known:
            codes[index] = known[level]
        elif not grow:
            codes[index] = by_value.get(_value(level), UNSEEN)
        elif len(known) < MAX_LEVELS:
            codes[index] = known[level] = len(known)
            column.levels.append(level)
        else:
            raise InputError(
                f"{batch.where(int(np.argmax(indices == index)))}: column {column.name!r} passes "
                f"the limit of {MAX_LEVELS:,} categories. Give --ignore {column.name!r}, group its "
                f"rare values, or give --numeric {column.name!r} if it holds numbers."
            )
    if UNSEEN in codes or len(known) > before:
        _notice_spellings(column, cells, missing, batch.table)
    return np.asarray(codes[indices])


def _notice_spellings(
    column: Column, cells: list[str], missing: frozenset[str], table: Table
) -> None:
    """Water and water may be one level, but CO and Co are two, so only the user can tell."""
    first: dict[str, str] = {}
    for level in (*column.levels, *map(level_of, cells)):
        other = first.setdefault(
            _SLIPS.sub("", unicodedata.normalize("NFKC", level).casefold()), level
        )
        if other != level and level not in missing:
            table.notify(
                f"Column {column.name!r} has {quoted(other)} and {quoted(level)}, which differ "
                "only in case, spacing or punctuation and are read as two categories. If they "
                "are one, spell them alike."
            )
            return


def _value(level: str) -> float | None:
    return parse_number(level.replace(",", "."), ".")


def _by_value(levels: list[str]) -> dict[float | None, int]:
    """Levels that are numbers, so that 2,50 finds 2.5, and 7 finds 007 after Excel's re-save."""
    codes: dict[float | None, int] = {}
    for code, level in enumerate(levels):
        if (value := _value(level)) is not None:
            codes[value] = UNSEEN if value in codes else code
    return codes
