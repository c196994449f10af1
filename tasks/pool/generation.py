"""A pool from an inputs file: drawn in parallel with a random stream per block, or listed."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from labelwise.numerics.arrays import Floats, Ints, stream
from labelwise.numerics.errors import InputError
from labelwise.numerics.features.encoding import ColumnStatistics, fit_encoding
from labelwise.numerics.features.polynomial import Monomials
from labelwise.numerics.spaces.distributions import Integer
from labelwise.numerics.spaces.space import Columns, parse_space
from labelwise.storage.pool.array_source import named_table
from labelwise.storage.pool.blocks import BlockArray, Span, block_rows_for, create_array, open_array
from labelwise.storage.pool.record import PoolRecord, SourceFile
from labelwise.storage.pool.stored import pool_cells, values_name, write_values
from labelwise.storage.study.options import read_toml
from labelwise.storage.study.settings import Settings
from labelwise.storage.tables import Schema
from labelwise.tasks.model.families import family_of
from labelwise.tasks.pool.drawing import (
    Drawing,
    Pins,
    as_declared,
    cell_type_of,
    column_of,
    has_long_integers,
)
from labelwise.tasks.pool.pinning import around_pins, check_room, read_pins
from labelwise.tasks.pool.sources import choose_columns, describe_file
from labelwise.tasks.runtime.workspace import Workspace

_PILOT_ROWS, _PILOT_CELLS = 20_000, 2**24
_FEWEST_ROWS, _MOST_SUGGESTED_ROWS = 10_000, 2_000_000
_MOST_COMBINATIONS = 10_000_000
# Under constraints, a pool of the suggested size takes at most about this many draws.
_MOST_DRAWS = 20_000_000


def read_inputs(path: Path) -> dict[str, Any]:
    """JSON is how a study keeps the inputs that it was given from Python."""
    if path.suffix == ".json" and path.is_file() and path.read_bytes().startswith(b"{"):
        try:
            return dict(json.loads(path.read_bytes()))
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON: {error}. Correct it.") from None
    return read_toml(path)


class GeneratedSource:
    def __init__(self, work: Workspace, settings: Settings, earlier: PoolRecord | None) -> None:
        self._work, self._settings = work, settings
        self._path = Path(work.study.locate(str(settings.inputs)))
        self._first = earlier if earlier and earlier.origin == "generated" else None
        # Such a study has to find its rows again, so it ignores what format 1 ignored.
        self._is_format_1 = bool(self._first and self._first.table_schema.get("format", 1) == 1)
        self._entries = read_inputs(self._path)
        if not self._entries:
            raise InputError(f"{self._path} names no input. Add a distribution for each one.")
        self.space = parse_space(self._entries)

    @cached_property
    def _is_listed(self) -> bool:
        entries = [each if isinstance(each, dict) else {} for each in self._entries.values()]
        only_categories = all(each.get("distribution") == "categories" for each in entries)
        has_weights = any("weights" in each for each in entries)
        # Format 1 drew these at random, and a command that asked for a size still gets those rows.
        if only_categories and (self._is_format_1 or self._settings.size or has_weights):
            return False
        return self.space.combination_count <= _MOST_COMBINATIONS

    @cached_property
    def _combinations(self) -> Ints:
        return self.space.combinations()

    @cached_property
    def _kept_share(self) -> float:
        return 1.0 if self._is_listed and len(self._combinations) else self.space.kept_share()

    def describe(self, earlier: PoolRecord | None = None) -> PoolRecord:
        """`earlier` was made with the same options."""
        settings, laws = self._settings, self.space.laws
        if settings.id:
            raise InputError("A generated pool's rows are named by position. Drop --id.")
        table = named_table(np.zeros((1, len(laws))), list(laws))
        table.name = self._path.name
        numeric, categorical = table.select(settings.numeric), table.select(settings.categorical)
        for name in set(numeric) & set(categorical):
            raise InputError(f"{name!r} is in both --categorical and --numeric. Choose one.")
        if earlier and self._is_format_1:
            was = {column["name"]: column["kind"] for column in earlier.table_schema["columns"]}
            numeric = [name for name in numeric if was.get(name) == "number"]
            categorical = [name for name in categorical if was.get(name) == "category"]
        columns = [column_of(name, law, numeric, categorical) for name, law in laws.items()]
        record = choose_columns(table, settings, schema=Schema(columns=columns))
        record.origin, record.id_column = "generated", None
        record.seed = self._first.seed if self._first else settings.seed
        record.table_schema["format"] = 1 if self._is_format_1 else record.table_schema["format"]
        kinds = {column["name"]: column["kind"] for column in record.table_schema["columns"]}
        given = [name for name in laws if name in record.columns]
        record.cell_types = {
            name: cell_type_of(laws[name], as_numbers=name in numeric) for name in given
        }
        record.text_columns = [
            name for name in given if name not in kinds or has_long_integers(laws[name])
        ]
        if self._kept_share < 1:
            record.notices.append(
                f"The constraints keep {100 * self._kept_share:.2g}% of the draws."
            )
        return record

    def files(self, *, digests: bool) -> list[SourceFile]:
        """The size counts as part of the source, so that a larger one is a pool that grew."""
        described = describe_file(self._path, self._path, digest=digests)
        size = self._settings.size or 0
        return [described, SourceFile(name="", size=size, modified=0, digest=str(size))]

    def parts(self, record: PoolRecord) -> Iterator[Floats]:
        drawing = self._drawing(record)
        return map(drawing.raw, _blocks(drawing, record.rows))

    def values(self) -> Columns:
        """The whole pool in memory, with the types of the inputs file."""
        drawing = self._drawing(record := self.describe())
        blocks = list(_blocks(drawing, record.rows))
        joined = {name: np.concatenate([each[name] for each in blocks]) for name in blocks[0]}
        return as_declared(self.space.laws, joined)

    def store(self, generation: int, earlier: PoolRecord | None) -> PoolRecord:
        drawing = self._drawing(record := self.describe(earlier))
        url = self._work.study.array_url(values_name(generation))
        if record.text_columns:
            self._store_text(drawing, record, generation)
        if self._is_listed:
            write_values(url, len(drawing.stored), map(drawing.raw, _blocks(drawing, record.rows)))
            return record
        array = BlockArray(url, record.rows, len(drawing.stored))
        create_array(array.url, (array.rows, array.width), array.block_rows)
        self._work.compute.require_visible(array.url)
        spans = array.spans()
        with self._work.monitor.bar("Generating the pool", len(spans)) as advance:
            self._work.compute.each(partial(_generate, drawing), spans, advance)
        return record

    def _store_text(self, drawing: Drawing, record: PoolRecord, generation: int) -> None:
        with pool_cells(self._work.study, generation).writer(record.text_columns) as write:
            for block in _blocks(drawing, record.rows):
                kept = as_declared(
                    self.space.laws, {name: block[name] for name in record.text_columns}
                )
                write([list(map(str, values.tolist())) for values in kept.values()])

    def _drawing(self, record: PoolRecord) -> Drawing:
        """Also sets `record.rows`."""
        stored = Schema.model_validate(record.table_schema).columns
        pins = read_pins(self._work.study, self.space)
        drawing = Drawing(self.space, record.seed, stored, pins)
        if not self._is_listed:
            record.rows = self._size(drawing, record)
        else:
            # In random order, so that the first rows of a smaller pool are a fair sample.
            shuffled = stream(record.seed, "combinations").permutation(self._combinations)
            listed = around_pins(self.space, shuffled, pins)
            drawing = replace(drawing, combinations=listed)
            has_ranges = any(isinstance(law, Integer) for law in self.space.laws.values())
            record.rows = count = len(listed)
            if self._settings.size or count > (
                _FEWEST_ROWS if has_ranges else _MOST_SUGGESTED_ROWS
            ):
                record.rows = min(count, self._size(drawing, record))
            share = "each of the" if record.rows == count else f"{record.rows:,} of the"
            record.notices.append(f"The pool holds {share} {count:,} combinations once.")
        check_room(pins, record.rows)
        return drawing

    def _size(self, drawing: Drawing, record: PoolRecord) -> int:
        if self._settings.size:
            return self._settings.size
        if not self._first:
            return self._suggested_size(drawing, record)
        is_same = self._first.files[0].digest == self.files(digests=True)[0].digest
        return max(self._first.rows, 0 if is_same else _FEWEST_ROWS)

    def _suggested_size(self, drawing: Drawing, record: PoolRecord) -> int:
        settings, affordable = self._settings, int(_MOST_DRAWS * self._kept_share)
        pilot = replace(drawing, pins=Pins()).block(0, min(_PILOT_ROWS, affordable), _PILOT_ROWS)
        raw = drawing.raw(pilot)
        levels = [len(column.levels) for column in drawing.stored]
        kinds = [column.kind for column in drawing.stored]
        encoding = fit_encoding(ColumnStatistics.of(raw, levels), kinds, levels).encoding
        inputs = encoding.without_first_levels()(raw)
        degree = family_of(settings).degree(inputs.shape[1])
        basis = Monomials(degree)
        dimension = basis(inputs[:1]).shape[1]
        orthonormal = np.linalg.qr(basis(inputs[: max(dimension, _PILOT_CELLS // dimension)]))[0]
        condition = len(orthonormal) * float((orthonormal**2).sum(axis=1).max())
        labels = int(settings.budget or 0) if not settings.cost else 0
        epsilon = settings.epsilon or (dimension / labels if labels else 0.1)
        # K log p + K/ε, with the constants that Lemmas F.1 and F.2 give at a tolerance of 1/2.
        wanted = math.ceil(condition * (12 * math.log(20 * dimension) + 2 / epsilon))
        size = max(min(wanted, _MOST_SUGGESTED_ROWS, affordable), _FEWEST_ROWS, 10 * labels)
        record.notices.append(
            f"Generating {size:,} rows; K ≈ {condition:,.0f} and ε ≈ {epsilon:.2g} suggest "
            f"{wanted:,}. Give --size for another number."
        )
        return size


def _blocks(drawing: Drawing, rows: int) -> Iterator[Columns]:
    step = block_rows_for(len(drawing.stored))
    return (drawing.block(start, min(step, rows - start), step) for start in range(0, rows, step))


def _generate(drawing: Drawing, span: Span) -> int:
    array = open_array(span.handle.url, writable=True)
    for start in range(span.start, span.stop, span.block_rows):
        rows = min(span.block_rows, span.stop - start)
        array[start : start + rows] = drawing.raw(drawing.block(start, rows, span.block_rows))
    return 1
