"""Store a table's rows: in ranges, side by side and resumably, or else as one stream.

Both ways store the same values, with the levels of a category numbered as they first appear.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow.compute as pc
from pydantic import BaseModel

from labelwise.numerics.arrays import Floats
from labelwise.numerics.errors import InputError
from labelwise.storage.pool import blocks
from labelwise.storage.pool.cells import Cells
from labelwise.storage.pool.record import PoolRecord
from labelwise.storage.pool.stored import pool_cells, values_name, write_values, write_values_at
from labelwise.storage.records import Arrays, joined, key_of, read_checkpoint
from labelwise.storage.tables import Batch, Schema, Table, to_raw
from labelwise.storage.tables.labels import LabelRules, filled_lines
from labelwise.storage.tables.ranges import Findings, RangeReader, RowRange, row_ranges
from labelwise.storage.tables.values.options import DateOrder
from labelwise.tasks.runtime.workspace import Workspace

_RANGE_CELLS = 2**22
_LEAST_BYTES = 2**20


class _Stored(BaseModel):
    """What storing some rows found. The columns are given by position."""

    rows_with_target: int = 0
    new_levels: dict[int, list[str]] = {}
    date_orders: dict[int, DateOrder] = {}
    findings: Findings = Findings()


@dataclass(frozen=True)
class _Destination:
    url: str
    cells: Cells
    text_columns: list[str]
    id_column: str | None
    targets: list[str]
    rules: LabelRules

    def keeping_text(
        self, rows: Iterable[tuple[Batch, Floats]], stored: _Stored, start: int | None = None
    ) -> Iterator[Floats]:
        with self.cells.writer(self.text_columns, start) as write:
            for batch, raw in rows:
                write([batch.text(name) for name in self.text_columns])
                self._check_ids(batch)
                stored.rows_with_target += len(filled_lines(batch, self.targets, self.rules))
                yield raw

    def _check_ids(self, batch: Batch) -> None:
        if self.id_column is None:
            return
        blank = pc.index(pc.utf8_trim_whitespace(batch.text(self.id_column)), "").as_py()
        if blank >= 0:
            raise InputError(
                f"{batch.where(blank)}: the id in column {self.id_column!r} is empty. Fill it in, "
                "or name another column with --id."
            )


def converted(table: Table, record: PoolRecord) -> Iterator[tuple[Batch, Floats]]:
    """Each batch and its raw rows. At their end `record` has every level."""
    schema = Schema.model_validate(record.table_schema)
    for batch in table.batches():
        yield batch, to_raw(schema, batch, grow=True)
    record.table_schema = schema.model_dump(mode="json")
    record.notices = list(dict.fromkeys([*table.notices, *record.notices]))


def ingest(
    work: Workspace,
    table: Table,
    record: PoolRecord,
    generation: int,
    targets: list[str],
    rules: LabelRules,
) -> None:
    """Complete `record` too. Rows that have a value for one of the `targets` are counted."""
    url, cells = work.study.array_url(values_name(generation)), pool_cells(work.study, generation)
    to = _Destination(url, cells, record.text_columns, record.id_column, targets, rules)
    cells.path.parent.mkdir(parents=True, exist_ok=True)
    is_stored = False
    # If a range cannot be read by itself, the stream reads the rows or says what is wrong.
    with suppress(InputError):
        is_stored = _in_ranges(work, table, record, to)
    for checkpoint in cells.path.parent.glob("ranges*.npz"):
        checkpoint.unlink()
    if not is_stored:
        _as_stream(work, table, record, to)


def _as_stream(work: Workspace, table: Table, record: PoolRecord, to: _Destination) -> None:
    def parts() -> Iterator[Floats]:
        for raw in to.keeping_text(converted(table, record), stored):
            yield raw
            advance(len(raw))

    stored = _Stored()
    to.cells.clear()
    with work.monitor.bar("Reading the pool", None) as advance:
        record.rows = write_values(to.url, len(record.table_schema["columns"]), parts())
    record.rows_with_target = stored.rows_with_target


def _in_ranges(work: Workspace, table: Table, record: PoolRecord, to: _Destination) -> bool:
    schema = Schema.model_validate(record.table_schema)
    width, block_rows = len(schema.columns), blocks.block_rows_for(len(schema.columns))
    stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in table.files]
    if sum(size for _, size, _ in stamps) < _LEAST_BYTES:
        return False
    size = max(block_rows, _RANGE_CELLS // max(width, len(table.columns)))
    ranges = row_ranges(table, lambda rows: size, block_rows)
    if len(ranges) < 2:
        return False
    # The first rows have most of the levels as a rule, which spares reading ranges twice.
    to_raw(schema, next(table.batches()), grow=True)
    key = key_of(stamps, record.model_dump(mode="json"), table.options.model_dump(), to.targets)
    checkpoint, again = (to.cells.path.with_name(f"ranges{n}.npz") for n in ("", "-again"))
    header, _ = read_checkpoint(checkpoint) or ({}, {})
    if header.get("key") != key or _lacks_rows(to, ranges[: header["done"]]):
        checkpoint.unlink(missing_ok=True)
        again.unlink(missing_ok=True)
        to.cells.clear()
        blocks.create_array(to.url, (ranges[-1].stop, width), block_rows)
    folders = [str(to.cells.path.parent)] if to.text_columns else []
    if unseen := work.compute.unseen([stamps[-1][0], to.url, *folders]):
        work.monitor.notice(f"The workers cannot see {unseen}, so this process reads the pool.")
        work = replace(work, compute=replace(work.compute, workers=None))
    store = partial(_store_range, RangeReader(table), schema.model_copy(deep=True), to)
    fold = partial(work.fold, merge=lambda *parts: joined(parts), key=key)
    total = fold("Reading the pool", store, [(rows, {}) for rows in ranges], checkpoint=checkpoint)
    parts = _unpacked(total)
    if misnumbered := _merge_levels(schema, ranges, parts):
        parts += _unpacked(fold("Numbering categories", store, misnumbered, checkpoint=again))
    findings = Findings(list(table.notices))
    for part in parts:
        findings.merge(part.findings)
        for position, order in part.date_orders.items():
            schema.columns[position].date_order = schema.columns[position].date_order or order
    record.rows, record.table_schema = ranges[-1].stop, schema.model_dump(mode="json")
    record.rows_with_target = sum(part.rows_with_target for part in parts[: len(ranges)])
    record.notices = list(dict.fromkeys([*findings.notices, *record.notices]))
    return True


def _lacks_rows(to: _Destination, done: list[RowRange]) -> bool:
    """Chunks are not synced, so a power cut may lose some that a checkpoint counts."""
    if not blocks.exists(f"{to.url}/zarr.json") or blocks.absent_chunks(to.url, done[-1].stop):
        return True
    return bool(to.text_columns) and not all(to.cells.part(rows.start).exists() for rows in done)


_Item = tuple[RowRange, dict[int, list[str]]]  # with the levels that earlier ranges have added


def _store_range(reader: RangeReader, first: Schema, to: _Destination, item: _Item) -> Arrays:
    (rows, earlier), schema, stored = item, first.model_copy(deep=True), _Stored()
    for position, levels in earlier.items():
        schema.columns[position].levels += levels
    batches = reader.batches(rows, stored.findings)
    raw = ((batch, to_raw(schema, batch, grow=True)) for batch in batches)
    write_values_at(to.url, rows.start, to.keeping_text(raw, stored, rows.start))
    for position, (was, column) in enumerate(zip(first.columns, schema.columns, strict=True)):
        if new := column.levels[len(was.levels) :]:
            stored.new_levels[position] = new
        if column.date_order:
            stored.date_orders[position] = column.date_order
    return {"lines": np.frombuffer(f"{stored.model_dump_json()}\n".encode(), np.uint8)}


def _unpacked(total: Arrays) -> list[_Stored]:
    return [_Stored.model_validate_json(line) for line in total["lines"].tobytes().splitlines()]


def _merge_levels(schema: Schema, ranges: list[RowRange], parts: list[_Stored]) -> list[_Item]:
    """Add the new levels in order. A range that numbered its own otherwise must be read again."""
    added: dict[int, list[str]] = {}
    misnumbered = []
    for rows, part in zip(ranges, parts, strict=True):
        before, new = dict(added), part.new_levels.items()
        for position, levels in new:
            added[position] = list(dict.fromkeys([*added.get(position, ()), *levels]))
        if any(added[position][: len(levels)] != levels for position, levels in new):
            misnumbered.append((rows, before))
    for position, levels in added.items():
        schema.columns[position].levels += levels
    return misnumbered
