"""The type of each of a pool's columns, and rows with those types and every digit.

The Zarr pool holds floats alone, so booleans and integers are restored from the column's type,
and integers that are too long for a float from the cells as written.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from labelwise.numerics.arrays import Floats, Ints
from labelwise.numerics.errors import InputError
from labelwise.storage.pool.array_source import column_names
from labelwise.storage.pool.stored import Pool, cell_text
from labelwise.storage.study.ledger import Cell
from labelwise.storage.tables import Column, Table
from labelwise.storage.tables.values import cells

CellType = Literal["bool", "int", "float", "text"]
Value = bool | int | float | str | None

# A float holds every integer up to this one.
LARGEST_EXACT = 2**53
_JUDGED_ROWS = 1000
# A leading zero makes a code, such as 007.
_INTEGER = re.compile(r"[+-]?(0|[1-9]\d{0,99})", re.A)
_FLOAT = re.compile(r"[+-]?((0|[1-9]\d*)([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.A | re.I)


def judge_cells(
    table: Table, names: Sequence[str], stored: Sequence[Column]
) -> tuple[dict[str, CellType], set[str]]:
    """Each column's type by its first rows, and the columns of integers too long for a float."""
    first = next(table.batches(), None)
    if first is None:
        return {}, set()
    head, kinds = first.head(_JUDGED_ROWS), {column.name: column.kind for column in stored}
    types: dict[str, CellType] = {}
    too_long = set()
    # A workbook holds every number as a float.
    is_workbook = any(path.suffix.lower().startswith((".xls", ".ods")) for path in table.files)
    for name in names:
        declared = head.cells.column(table.find(name)).type
        declared = declared.value_type if pa.types.is_dictionary(declared) else declared
        if pa.types.is_floating(declared) and not is_workbook:
            types[name] = "float"
            continue
        words = head.text(name).unique().to_pylist()
        types[name] = _type_of(words, kinds.get(name), table.decimal, table.options.missing)
        if types[name] == "int" and max(map(len, words)) >= 15:
            too_long.add(name)
    return types, too_long


def _type_of(
    words: Sequence[str], kind: str | None, decimal: str, missing: Sequence[str] = ()
) -> CellType:
    """`kind` is what the model takes the column for, if it is an input."""
    gaps = cells.MISSING_LEVELS.union(missing)
    present = [word.strip() for word in words if word.strip() not in gaps]
    if kind == "number":
        present = [word for word in present if not cells.is_missing(word)]
    if kind == "date" or not present:
        return "float" if kind == "number" else "text"
    if all(word.lower() in ("true", "false") for word in present):
        return "bool"
    if all(map(_INTEGER.fullmatch, present)):
        return "int"
    # As categories, 1.10 and 1.1 are two things.
    other_mark = "." if decimal == "," else ","
    are_floats = all(_FLOAT.fullmatch(word) and other_mark not in word for word in present)
    return "float" if kind == "number" or (are_floats and kind is None) else "text"


def typed_rows(
    pool: Pool, rows: Ints, raw: Floats, array: Any = None
) -> Iterator[tuple[dict[str, str], dict[str, Value]]]:
    """Each row as a program's arguments, and as Python values.

    `array` is the pool's source, if that is an array of numbers.
    """
    types = pool.record.cell_types or _types_in_format_1(pool)
    inputs = {column["name"] for column in pool.record.table_schema["columns"]}
    kept = set(pool.record.text_columns)
    for row, (text, stored) in zip(rows.tolist(), pool.describe(rows, raw), strict=True):
        values = {
            name: _typed(
                cell,
                text[name],
                types.get(name, "text"),
                is_input=name in inputs,
                is_written=name in kept,
            )
            for name, cell in stored.items()
        }
        if array is not None and array.dtype.kind in "biu":
            values |= _as_in_array(array, row, stored)
        for name, value in values.items():
            is_rounded = isinstance(value, float) and abs(value) >= LARGEST_EXACT
            if is_rounded and types.get(name) == "int" and name not in kept:
                raise InputError(
                    f"The integer in column {name!r} of row {row} is too long to be an input with "
                    f"every digit. Give --ignore {name!r}: calls then still get it, as written."
                )
        yield {name: _argument(text[name], value) for name, value in values.items()}, values


def _types_in_format_1(pool: Pool) -> dict[str, CellType]:
    record = pool.record
    columns = {column["name"]: column for column in record.table_schema["columns"]}
    types: dict[str, CellType] = {
        name: "bool"
        for name, column in columns.items()
        if _type_of(column["levels"], "category", ".") == "bool"
    }
    if names := record.text_columns:
        head = pool.cells.take(np.arange(min(pool.rows, _JUDGED_ROWS)), names)
        for name in names:
            kind = columns.get(name, {}).get("kind")
            types[name] = _type_of([row[name] for row in head], kind, record.decimal)
    return types


def _typed(cell: Cell, written: str, kind: CellType, *, is_input: bool, is_written: bool) -> Value:
    """A cell that does not fit its column's type is left as it is."""
    if cell is None or (kind != "text" and not is_input and cells.is_missing(written)):
        return None
    word = written.strip()
    if kind == "bool" and word.lower() in ("true", "false"):
        return word.lower() == "true"
    if isinstance(cell, float):
        if kind == "int" and is_written and _INTEGER.fullmatch(word):
            return int(word)
        if kind in ("int", "bool") and cell.is_integer() and abs(cell) < LARGEST_EXACT:
            return int(cell) if kind == "int" else bool(cell)
        return cell
    if kind in ("int", "float") and _FLOAT.fullmatch(cell := cell.strip()):
        is_whole = kind == "int" and _INTEGER.fullmatch(cell)
        return int(cell) if is_whole else float(cell.replace(",", "."))
    return cell


def _as_in_array(array: Any, row: int, stored: dict[str, Cell]) -> dict[str, Value]:
    part = array[row : row + 1]
    exact = np.asarray(part.toarray() if hasattr(part, "toarray") else part).ravel().tolist()
    named = zip(column_names(array), exact, strict=True)
    # A packed or masked value is not the stored integer.
    return {name: value for name, value in named if stored.get(name) == float(value)}


def _argument(written: str, value: Value) -> str:
    """A program expects 1234.5, whatever the file's separators and units."""
    if isinstance(value, bool):
        return written if written.strip().isalpha() else str(int(value))
    if isinstance(value, str):
        return written
    if isinstance(value, int):
        return str(value)
    is_plain = _FLOAT.fullmatch(written) and "," not in written and float(written) == value
    return written if is_plain else cell_text(value)
