"""The rows to predict: as one stream, and where possible in shares that workers read themselves."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from labelwise.numerics.arrays import Floats, tiles
from labelwise.numerics.errors import InputError
from labelwise.storage.pool import array_source
from labelwise.storage.pool.blocks import Span, is_zarr, open_array, suits_spans
from labelwise.storage.pool.cells import Cells
from labelwise.storage.pool.mirror import local_copy
from labelwise.storage.pool.stored import Pool, input_arrays
from labelwise.storage.study.settings import is_remote
from labelwise.storage.tables import Column, Packing, ReadOptions, Schema, Table, to_raw
from labelwise.storage.tables.ranges import Findings, RangeReader, RowRange, row_ranges
from labelwise.tasks.model.prediction import schema_for
from labelwise.tasks.model.stored_model import StoredModel

_SHARE_CELLS = 2**22
_FEWEST_SHARES = 64


class Piece(NamedTuple):
    cells: pa.RecordBatch  # to copy to the output
    raw: Floats


@dataclass(frozen=True)
class Shares:
    """`read` gives the pieces of one of the `ranges`, in any process that sees the `urls`."""

    ranges: list[Any]
    read: Callable[[Any, Findings], Iterator[Piece]]
    urls: list[str]


class Rows(Protocol):
    @property
    def table(self) -> Table | None:
        """The table that a written one is to resemble, and that has the notices."""

    def pieces(self) -> Iterator[Piece]: ...

    def shares(self, multiple: int) -> Shares | None:
        """Each starts at a multiple of that many rows, which is a power of two."""


def rows_of_file(model: StoredModel, location: str, options: ReadOptions) -> Rows:
    location = location if is_remote(location) else str(Path(location).absolute())
    names = [column.block or column.name for column in model.schema.columns]
    as_stored, in_zarr = model.schema.format == 1, is_zarr(location)
    location = location if in_zarr else str(local_copy(location))
    table, _ = array_source.open_rows(location, options, expect=names, as_stored=as_stored)
    if not in_zarr:
        return _TableRows(table, schema_for(model, table))
    packing = None if as_stored else Packing.of(open_array(location), options.missing)
    return _ZarrRows(table, schema_for(model, table), location, packing)


def rows_of_pool(model: StoredModel, pool: Pool) -> Rows:
    if model.schema.columns != pool.schema.columns:
        raise InputError("The model is older than the pool. Refit it with `labelwise run`.")
    return _PoolRows(pool)


def _share_rows(rows: int, width: int, multiple: int) -> int:
    return max(1, min(rows // _FEWEST_SHARES, _SHARE_CELLS // width) // multiple) * multiple


@dataclass(frozen=True)
class _TableRows:
    table: Table
    schema: Schema

    def pieces(self) -> Iterator[Piece]:
        for batch in self.table.batches():
            yield Piece(batch.cells, to_raw(self.schema, batch, grow=False))

    def shares(self, multiple: int) -> Shares | None:
        width = max(len(self.table.columns), len(self.schema.columns))
        size = partial(_share_rows, width=width, multiple=multiple)
        if not (ranges := row_ranges(self.table, size, multiple)):
            return None
        read = partial(_read_table, RangeReader(self.table), self.schema)
        return Shares(ranges, read, [str(self.table.files[-1])])


def _read_table(
    reader: RangeReader, schema: Schema, rows: RowRange, findings: Findings
) -> Iterator[Piece]:
    for batch in reader.batches(rows, findings):
        yield Piece(batch.cells, to_raw(schema, batch, grow=False))


@dataclass(frozen=True)
class _ZarrRows:
    table: Table
    schema: Schema
    url: str
    packing: Packing | None

    def pieces(self) -> Iterator[Piece]:
        return _read_zarr(self.url, self.packing, self.schema, slice(None))

    def shares(self, multiple: int) -> Shares | None:
        array = open_array(self.url)
        if not suits_spans(array):
            return None
        rows = array.shape[0]
        size = _share_rows(rows, len(self.table.columns), multiple)
        size = max(size, -(-array.chunks[0] // multiple) * multiple)
        ranges = [slice(tile.start, min(tile.stop, rows)) for tile in tiles(rows, size)]
        return Shares(ranges, partial(_read_zarr, self.url, self.packing, self.schema), [self.url])


def _read_zarr(
    url: str, packing: Packing | None, schema: Schema, rows: slice, _: Findings | None = None
) -> Iterator[Piece]:
    array = open_array(url)
    names = array_source.column_names(array)
    for values in array_source.slices(array, packing, rows):
        table = array_source.named_table(values, names)
        for batch in table.batches():
            yield Piece(batch.cells, to_raw(schema, batch, grow=False))


@dataclass(frozen=True)
class _PoolRows:
    """The study's own pool, as row ids and inputs."""

    pool: Pool
    table = None

    @property
    def _read(self) -> Callable[..., Iterator[Piece]]:
        pool = self.pool
        return partial(_read_span, pool.schema.columns, pool.cells, pool.record.id_column)

    def pieces(self) -> Iterator[Piece]:
        for span in self.pool.array.spans():
            yield from self._read(span)

    def shares(self, multiple: int) -> Shares:
        array = self.pool.array
        size = _share_rows(array.rows, array.width, max(multiple, array.block_rows))
        spans = [
            array.span(start // array.block_rows, size // array.block_rows)
            for start in range(0, array.rows, size)
        ]
        ids = [str(self.pool.cells.path)] if self.pool.record.id_column else []
        return Shares(spans, self._read, [array.url, *ids])


def _read_span(
    columns: list[Column],
    cells: Cells,
    id_column: str | None,
    span: Span,
    _: Findings | None = None,
) -> Iterator[Piece]:
    raw = span.read()
    ids = (
        cells.between(id_column, span.start, span.stop)
        if id_column
        else pa.array(np.arange(span.start, span.stop))
    )
    yield Piece(pa.record_batch({"row_id": ids} | input_arrays(columns, raw)), raw)
