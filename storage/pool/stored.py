"""A study's pool: its values in Zarr, its encoding, a uniform sample, and its cells as written."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

import numpy as np
import pyarrow as pa

from labelwise.numerics.arrays import Floats, Ints
from labelwise.numerics.features.encoding import Encoding
from labelwise.storage.pool.blocks import BlockArray, block_rows_for, create_array, open_array
from labelwise.storage.pool.cells import Cells
from labelwise.storage.pool.record import PoolRecord
from labelwise.storage.records import nest, read_checkpoint, unnest, write_arrays
from labelwise.storage.study.folder import Study
from labelwise.storage.study.ledger import Cell
from labelwise.storage.tables import Column, Schema

SAMPLE_ROWS = 32_768
SAMPLE_CELLS = 2**22

_EPOCH = datetime(1970, 1, 1)
_BLOCKS_PER_WRITE = 8


@dataclass(frozen=True)
class Pool:
    record: PoolRecord
    array: BlockArray
    cells: Cells
    encoding: Encoding
    sample: Floats  # raw rows drawn without replacement, in random order

    @property
    def rows(self) -> int:
        return self.record.rows

    @cached_property
    def schema(self) -> Schema:
        """The feature columns alone."""
        schema = Schema.model_validate(self.record.table_schema)
        return schema.model_copy(update={"columns": schema.columns[: len(self.record.features)]})

    def reference(self, rows: int = 8192) -> Floats:
        """A uniform sample of the encoded pool."""
        return self.encoding(self.sample[: min(rows, SAMPLE_CELLS // self.encoding.width)])

    def costs(self, raw: Floats) -> Floats:
        return raw[:, -1] if self.record.has_cost else np.ones(len(raw))

    def row_ids(self, rows: Ints) -> list[str]:
        if (column := self.record.id_column) is None:
            return [str(row) for row in rows.tolist()]
        return [cells[column] for cells in self.cells.take(rows, [column])]

    def resolve(self, spellings: list[str]) -> dict[str, int]:
        """Pool positions by row id; unknown ids are absent."""
        if self.record.id_column is not None:
            return self.cells.find(self.record.id_column, spellings)
        digits = [text for text in spellings if text.isdecimal() and len(text) < 20]
        return {text: int(text) for text in digits if int(text) < self.rows}

    def describe(self, rows: Ints, raw: Floats) -> list[tuple[dict[str, str], dict[str, Cell]]]:
        """Each row's cells as text, and as numbers where its column holds numbers."""
        stored = Schema.model_validate(self.record.table_schema).columns
        kept = self.record.text_columns
        written = self.cells.take(rows, kept) if kept else [{} for _ in rows]
        described = []
        for cells, values in zip(written, raw, strict=True):
            typed = typed_cells(stored, values)
            text = {name: cell_text(value, self.record.decimal) for name, value in typed.items()}
            described.append((text | cells, {**cells, **typed}))
        return described


def typed_cells(columns: Sequence[Column], raw: Floats) -> dict[str, Cell]:
    """One raw row as numbers, level names and ISO dates."""
    cells: dict[str, Cell] = {}
    for column, value in zip(columns, raw.tolist(), strict=True):
        if np.isnan(value) or (column.kind == "category" and value < 0):
            cells[column.name] = None
        elif column.kind == "category":
            cells[column.name] = column.levels[int(value)]
        elif column.kind == "date":
            moment = _EPOCH + timedelta(milliseconds=round(value * 86_400_000))
            cells[column.name] = moment.isoformat().removesuffix("T00:00:00")
        else:
            cells[column.name] = value
    return cells


def raw_row(columns: Sequence[Column], cells: dict[str, Cell]) -> list[float]:
    """The inverse of `typed_cells`, also for a column whose kind has changed since.

    A cell that does not fit its column is missing.
    """

    def raw(column: Column, cell: Cell) -> float:
        if cell is None:
            return np.nan
        if column.kind == "category":
            level = cell_text(cell)
            return column.levels.index(level) if level in column.levels else np.nan
        if isinstance(cell, float):
            return cell
        with suppress(ValueError):
            if column.kind == "date":
                return (datetime.fromisoformat(cell) - _EPOCH) / timedelta(days=1)
            return float(cell)
        return np.nan

    return [raw(column, cells.get(column.name)) for column in columns]


def input_arrays(columns: Sequence[Column], raw: Floats) -> dict[str, pa.Array]:
    """Raw rows as columns of numbers, level names and times, for a table that is written."""
    arrays = {}
    for column, values in zip(columns, raw.T, strict=False):
        missing = np.isnan(values) | ((values < 0) & (column.kind == "category"))
        if column.kind == "number":
            arrays[column.name] = pa.array(np.ascontiguousarray(values), mask=missing)
            continue
        ticks = np.where(missing, 0, values) * (86_400_000 if column.kind == "date" else 1)
        whole = pa.array(ticks.round().astype(np.int64), mask=missing)
        arrays[column.name] = (
            whole.cast(pa.timestamp("ms"))
            if column.kind == "date"
            else pa.array(column.levels, pa.string()).take(whole)
        )
    return arrays


def cell_text(cell: Cell, decimal: str = ".") -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return cell or ""


def values_name(generation: int) -> str:
    """Each reading of the source has its own folder, so a refused one harms nothing."""
    return f"pool/{generation}/values.zarr"


def pool_array(study: Study, record: PoolRecord) -> BlockArray:
    packing = None
    if record.origin == "zarr":
        url = study.locate(str(study.manifest().settings.pool))
        packing = Schema.model_validate(record.table_schema).packing
    else:
        url = study.array_url(values_name(record.generation))
    return BlockArray(
        url=url,
        rows=record.rows,
        width=len(record.table_schema["columns"]),
        columns=tuple(record.zarr_columns) if record.zarr_columns else None,
        checksums=tuple(record.checksums) or None,
        packing=packing,
    )


def pool_cells(study: Study, generation: int) -> Cells:
    return Cells(study.pool_folder / str(generation) / "cells.parquet")


def write_values(url: str, width: int, parts: Iterable[Floats]) -> int:
    """Stream (rows, width) parts of any length into a new array, and return its length."""
    array = create_array(url, (0, width), block_rows_for(width))
    for blocks in _whole_blocks(width, parts):
        array.append(blocks)
    return int(array.shape[0])


def write_values_at(url: str, start: int, parts: Iterable[Floats]) -> None:
    """Fill an array from the start of a block on. No other writer may touch the same blocks."""
    array = open_array(url, writable=True)
    for blocks in _whole_blocks(array.shape[1], parts):
        array[start : start + len(blocks)] = blocks
        start += len(blocks)


def _whole_blocks(width: int, parts: Iterable[Floats]) -> Iterator[Floats]:
    """The same rows, several blocks at a time, in one buffer that is used again."""
    buffer, used = np.empty((block_rows_for(width) * _BLOCKS_PER_WRITE, width)), 0
    for part in parts:
        while len(part):
            taken = min(len(part), len(buffer) - used)
            buffer[used : used + taken], part = part[:taken], part[taken:]
            used += taken
            if used == len(buffer):
                yield buffer
                used = 0
    if used:
        yield buffer[:used]


def save_sample(study: Study, pool: Pool) -> None:
    """Written last: it marks the stored pool as complete."""
    header = {"key": pool.record.key, "generation": pool.record.generation}
    arrays = {"sample": pool.sample, **nest("encoding", pool.encoding.to_arrays())}
    write_arrays(study.pool_folder / "sample.npz", header, arrays)


def open_pool(study: Study, record: PoolRecord) -> Pool | None:
    """None if the stored pool is incomplete."""
    header, arrays = read_checkpoint(study.pool_folder / "sample.npz") or ({}, {})
    if header != {"key": record.key, "generation": record.generation}:
        return None
    return Pool(
        record=record,
        array=pool_array(study, record),
        cells=pool_cells(study, record.generation),
        encoding=Encoding.from_arrays(unnest("encoding", arrays)),
        sample=arrays["sample"],
    )


def discard_sample(study: Study) -> None:
    (study.pool_folder / "sample.npz").unlink(missing_ok=True)
