"""A labelled file, read once as `run` would read it, and split into a pool and a test set."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from labelwise.numerics.arrays import Floats, Ints, stream
from labelwise.numerics.errors import InputError
from labelwise.storage.kinds import Number
from labelwise.storage.pool.array_source import open_rows
from labelwise.storage.study.settings import Settings
from labelwise.storage.tables import Column, Schema, frame_table, to_raw
from labelwise.storage.tables.targets import filled, read_labels, require_labels
from labelwise.tasks.pool.sources import choose_columns
from labelwise.tasks.runtime.job import read_options
from labelwise.tasks.runtime.monitor import Monitor

MOST_ROWS = 20_000
_ROWS_PER_LABEL = 10

# By target: floats for a number, and objects for the other kinds.
Labels = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Split:
    pool: pa.Table
    pool_labels: Labels
    test: pa.Table
    test_labels: Labels


@dataclass(frozen=True)
class Labelled:
    """`inputs` holds the feature columns alone, typed as `columns` says."""

    columns: list[Column]
    inputs: pa.Table
    labels: Labels

    @property
    def rows(self) -> int:
        return self.inputs.num_rows  # type: ignore[no-any-return]

    def split(self, seed: int, test_rows: int) -> Split:
        test, pool = np.split(stream(seed, "backtest split").permutation(self.rows), [test_rows])
        return Split(
            self.inputs.take(pool),
            _take(self.labels, pool),
            self.inputs.take(test),
            _take(self.labels, test),
        )


def raw_rows(schema: Schema, inputs: pa.Table) -> Floats:
    return np.concatenate([to_raw(schema, b, grow=False) for b in frame_table(inputs).batches()])


def read_labelled(settings: Settings, monitor: Monitor) -> Labelled:
    """The rows that have every label; of a large file, a uniform sample taken as it streams by."""
    named = [*settings.target, *settings.features, *settings.ignore, *filter(None, [settings.id])]
    table, batches = open_rows(str(settings.pool), read_options(settings), expect=named)
    for name, kind in settings.kinds.items():
        require_labels(table, name, kind)
    record = choose_columns(table, settings)
    schema = Schema.model_validate(record.table_schema)
    most = max(MOST_ROWS, _ROWS_PER_LABEL * int(settings.budget or 0))
    rng, rows, labelled = stream(settings.seed, "backtest sample"), 0, 0
    kept = np.empty((0, len(schema.columns) + 1))  # the inputs, and a ticket to thin them by
    labels: Labels = {name: np.empty(0) for name in settings.target}
    with monitor.bar("Reading the file", None) as advance:
        for batch in batches:
            has = [filled(batch, name, kind) for name, kind in settings.kinds.items()]
            lines = np.flatnonzero(np.all(has, axis=0))
            part = np.column_stack(
                [to_raw(schema, batch, grow=True)[lines], rng.random(len(lines))]
            )
            kept = np.concatenate([kept, part])
            for name, kind in settings.kinds.items():
                dtype = float if isinstance(kind, Number) else object
                read = np.fromiter(read_labels(batch, name, kind, lines), dtype)
                labels[name] = np.concatenate([labels[name], read])
            if len(kept) > most:
                places = np.sort(np.argpartition(kept[:, -1], most)[:most])
                kept, labels = kept[places], _take(labels, places)
            rows, labelled = rows + len(batch), labelled + len(lines)
            advance(len(batch))
    for notice in dict.fromkeys([*table.notices, *record.notices]):
        monitor.notice(notice)
    if labelled < rows:
        lack = " or no ".join(settings.target)
        monitor.notice(f"{rows - labelled:,} of {rows:,} rows have no {lack} and are left out.")
    if len(kept) < labelled:
        monitor.notice(f"A random {len(kept):,} of the {labelled:,} labelled rows are used.")
    for name, values in labels.items():
        if all(value == values[0] for value in values):
            raise InputError(
                f"Column {name!r} of {table.name} is empty or constant, so there is nothing to "
                "learn. A backtest needs a labelled file; check --target."
            )
    return Labelled(schema.columns, _table(schema.columns, kept), labels)


def _take(labels: Labels, rows: Ints) -> Labels:
    return {name: values[rows] for name, values in labels.items()}


def _table(columns: list[Column], raw: Floats) -> pa.Table:
    """The numbers of a list column are put together again, since models treat it as one."""
    inputs = {}
    for name, group in groupby(enumerate(columns), lambda each: each[1].block or each[1].name):
        places, (column, *_) = zip(*group, strict=True)
        if column.block:
            numbers = pa.array(raw[:, places].ravel())
            inputs[name] = pa.FixedSizeListArray.from_arrays(numbers, len(places))
        else:
            inputs[name] = _typed(column, raw[:, places[0]])
    return pa.table(inputs)


def _typed(column: Column, raw: Floats) -> pa.Array:
    missing = np.isnan(raw)
    if column.kind == "number":
        return pa.array(raw, mask=missing)
    whole = np.rint(np.nan_to_num(raw) * (86_400_000 if column.kind == "date" else 1))
    values = pa.array(whole.astype(np.int64), mask=missing)
    if column.kind == "date":
        return values.cast(pa.timestamp("ms"))
    return pa.array(column.levels, pa.string()).take(values)
