"""A study's labels as a table, in a form that --known reads back."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from labelwise.numerics.errors import InputError
from labelwise.storage.pool.stored import input_arrays, raw_row, typed_cells
from labelwise.storage.study.entries import Entry, Labels, Measured, Measurement, Place
from labelwise.storage.study.folder import Study
from labelwise.storage.tables import TableWriter
from labelwise.storage.tables.names import ColumnIndex
from labelwise.tasks.labels.filled import REPLICATE, raw_rows
from labelwise.tasks.pool.prepare import require_pool
from labelwise.tasks.pool.sources import ROW_ID
from labelwise.tasks.runtime.compute import Compute


class _Line(NamedTuple):
    place: Place
    replicate: int | None
    measurement: Measurement
    last: Entry


def export_labels(study: Study, out: Path) -> str:
    """A line for each measurement, and one with no label for each row that failed."""
    writer, settings, labels = TableWriter(out), study.manifest().settings, study.ledger.read()
    if not (lines := _lines(labels)):
        raise InputError(f"{study.path} has no labels yet. `labelwise status` says what it needs.")
    pool = require_pool(study, settings)
    columns, rows = (
        pool.schema.columns,
        [each.place for each in lines if isinstance(each.place, int)],
    )
    ids = [*pool.row_ids(np.array(rows, int)), *(str(each.place) for each in lines[len(rows) :])]
    raw = np.full((len(lines), len(columns)), np.nan)
    raw[: len(rows)] = raw_rows(Compute(), pool, rows)
    for row, line in zip(raw, lines, strict=True):
        if line.measurement.inputs:
            row[:] = raw_row(columns, typed_cells(columns, row) | line.measurement.inputs)
    table = {name: pa.array(ids) for name in (ROW_ID, pool.record.id_column) if name}
    table |= input_arrays(columns, raw)
    for target in dict.fromkeys(
        [*settings.target, *(t for e in lines for t in e.measurement.labels)]
    ):
        table[target] = _column([line.measurement.labels.get(target) for line in lines])
    rounds: dict[Place, int] = {
        row: number for number, each in enumerate(study.rounds(), 1) for row in each.rows
    }
    notes = {place: entry.note for place, entry in labels.notes.items()}
    about: dict[str, list[Any]] = {
        REPLICATE: [line.replicate for line in lines],
        "round": [rounds.get(line.place) for line in lines],
        "source": [line.last.source for line in lines],
        "error": [line.last.error for line in lines],
        "by": [line.last.by for line in lines],
        "note": [notes.get(line.place) for line in lines],
    }
    taken = ColumnIndex([*pool.record.columns, *table])
    for name, cells in about.items():
        if name in ("round", "source", "error") or set(cells) - {None, 1}:
            kind = pa.int64() if name in (REPLICATE, "round") else pa.string()
            table[f"label_{name}" if taken.get(name) else name] = pa.array(cells, kind)
    with writer:
        writer.write(pa.record_batch(table))
    failed = sum(not line.measurement.labels for line in lines)
    also = f" and {failed:,} that failed" * bool(failed)
    return f"Wrote {len(lines) - failed:,} labels{also} to {out}. --known reads them back."


def _lines(labels: Labels) -> list[_Line]:
    lines = []
    places: list[Place] = [*sorted(labels.values.keys() | labels.failed.keys())]
    places += sorted(labels.outside)
    for place in places:
        standing = labels.standing(place)
        for number, each in standing.items():
            last = next(entry for entry in reversed(each.history) if entry.kind == "label")
            lines.append(_Line(place, number, each, last))
        if not standing and isinstance(place, int):
            lines.append(_Line(place, None, Measurement(), labels.failed[place]))
    return lines


def _column(labels: list[Measured | None]) -> pa.Array:
    """Numbers, unless there are bounds, classes or curves among them."""
    if all(label is None or isinstance(label, float) for label in labels):
        return pa.array(labels, pa.float64())
    return pa.array([None if label is None else str(label) for label in labels], pa.string())
