"""The rows of a generated pool, block by block, and the columns that hold them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from labelwise.numerics.arrays import Floats, Ints
from labelwise.numerics.errors import InputError
from labelwise.numerics.spaces.distributions import (
    Choice,
    Distribution,
    Integer,
    Truncated,
    Values,
    as_number,
    exact_array,
)
from labelwise.numerics.spaces.space import Columns, Space
from labelwise.storage.pool.cell_types import LARGEST_EXACT, CellType
from labelwise.storage.tables import Column
from labelwise.storage.tables.values.options import MAX_LEVELS


@dataclass(frozen=True)
class Pins:
    """Rows that keep their values, whatever is drawn around them."""

    rows: Ints = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    columns: Columns = field(default_factory=dict)


@dataclass(frozen=True)
class Drawing:
    space: Space
    seed: int
    stored: list[Column]
    pins: Pins
    # For a space that is listed and not drawn: each row's combination.
    combinations: Ints | None = None

    def block(self, start: int, rows: int, block_rows: int) -> Columns:
        if self.combinations is not None:
            return self.space.combination(self.combinations[start : start + rows])
        columns = self.space.draw(rows, self.seed, start // block_rows)
        here = (self.pins.rows >= start) & (self.pins.rows < start + rows)
        for name, values in self.pins.columns.items():
            columns[name][self.pins.rows[here] - start] = values[here]
        return columns

    def raw(self, columns: Columns) -> Floats:
        """(rows, stored columns), as the Zarr pool holds them."""
        laws = self.space.laws
        parts = [_raw(each, laws[each.name], columns[each.name]) for each in self.stored]
        return np.column_stack(parts).astype(np.float64, copy=False)


def _raw(column: Column, law: Distribution, values: Values) -> Values:
    if isinstance(law, Choice) and law.are_categories:
        is_kept = column.kind == "category"
        return values if is_kept else exact_array(list(map(as_number, law.values)))[values]
    if isinstance(law, Choice | Integer) and column.kind == "category":
        return Space({column.name: law}).numbers_of({column.name: values})
    return values


def column_of(
    name: str, law: Distribution, numeric: Collection[str], categorical: Collection[str]
) -> Column:
    if isinstance(law, Choice) and law.are_categories:
        if name not in numeric:
            return Column(name=name, kind="category", levels=law.levels)
        for value in (value for value in law.values if as_number(value) is None):
            raise InputError(
                f"--numeric names {name!r}, but its value {value!r} is not a number. Correct the "
                "value, or drop the option."
            )
    elif name in categorical:
        if not isinstance(law, Choice | Integer) or law.count > MAX_LEVELS:
            raise InputError(
                f"--categorical names {name!r}, which takes too many values. Give it a list of "
                '"categories", or drop the option.'
            )
        levels = law.nth(np.arange(law.count)).tolist()
        return Column(name=name, kind="category", levels=list(map(str, levels)))
    return Column(name=name, kind="number")


def cell_type_of(law: Distribution, *, as_numbers: bool) -> CellType:
    if isinstance(law, Choice):
        kinds = {type(value) for value in law.values}
        if bool in kinds:
            return "bool"
        if law.are_categories:
            # Each number is then read back as it was written, with a decimal point or without.
            return "int" if as_numbers or kinds - {str} else "text"
        return "float" if float in kinds else "int"
    is_whole = isinstance(law, Integer) or (isinstance(law, Truncated) and law.is_whole)
    return "int" if is_whole else "float"


def has_long_integers(law: Distribution) -> bool:
    values: Any = (law.low, law.high) if isinstance(law, Integer) else getattr(law, "values", ())
    numbers = map(as_number, values)
    return any(isinstance(number, int) and abs(number) >= LARGEST_EXACT for number in numbers)


def as_declared(laws: Mapping[str, Distribution], columns: Columns) -> Columns:
    """With each category's own value in place of its index."""

    def declared(law: Distribution, values: Values) -> Values:
        if not (isinstance(law, Choice) and law.are_categories):
            return values
        return np.array(law.values, dtype=object)[values]

    return {name: declared(laws[name], values) for name, values in columns.items()}
