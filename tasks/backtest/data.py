"""A labelled file, read once as `run` would read it, and split into a pool and a test set."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from labelwise.numerics.arrays import Floats, stream
from labelwise.numerics.errors import InputError
from labelwise.storage.pool.array_source import open_rows
from labelwise.storage.study.settings import Settings
from labelwise.storage.tables import Column, Schema, to_raw
from labelwise.tasks.pool.sources import choose_columns
from labelwise.tasks.runtime.job import read_options
from labelwise.tasks.runtime.monitor import Monitor

MOST_ROWS = 20_000
_ROWS_PER_LABEL = 10


@dataclass(frozen=True)
class Split:
    pool: pa.Table
    pool_labels: Floats
    test: pa.Table
    test_labels: Floats


@dataclass(frozen=True)
class Labelled:
    """`inputs` holds the feature columns alone, typed as `columns` says."""

    target: str
    columns: list[Column]
    inputs: pa.Table
    labels: Floats

    @property
    def test_rows(self) -> int:
        return len(self.labels) // 5

    @property
    def pool_rows(self) -> int:
        return len(self.labels) - self.test_rows

    def split(self, seed: int) -> Split:
        order = stream(seed, "backtest split").permutation(len(self.labels))
        test, pool = np.split(order, [self.test_rows])
        return Split(
            self.inputs.take(pool), self.labels[pool], self.inputs.take(test), self.labels[test]
        )


def read_labelled(settings: Settings, monitor: Monitor) -> Labelled:
    """The rows that have a label; of a large file, a uniform sample taken as it streams by."""
    named = [*settings.target, *settings.features, *settings.ignore, *filter(None, [settings.id])]
    table, batches = open_rows(str(settings.pool), read_options(settings), expect=named)
    target, record = table.find(settings.target[0]), choose_columns(table, settings)
    schema = Schema.model_validate(record.table_schema)
    most = max(MOST_ROWS, _ROWS_PER_LABEL * int(settings.budget or 0))
    rng, rows, labelled = stream(settings.seed, "backtest sample"), 0, 0
    kept = np.empty((0, len(schema.columns) + 2))  # the inputs, the label and a thinning ticket
    with monitor.bar("Reading the file", None) as advance:
        for batch in batches:
            raw, labels = to_raw(schema, batch, grow=True), batch.numbers(target)
            part = np.column_stack([raw, labels])[~np.isnan(labels)]
            kept = np.concatenate([kept, np.column_stack([part, rng.random(len(part))])])
            if len(kept) > most:
                kept = kept[np.sort(np.argpartition(kept[:, -1], most)[:most])]
            rows, labelled = rows + len(batch), labelled + len(part)
            advance(len(batch))
    for notice in dict.fromkeys([*table.notices, *record.notices]):
        monitor.notice(notice)
    if labelled < rows:
        monitor.notice(f"{rows - labelled:,} of {rows:,} rows have no {target} and are left out.")
    if len(kept) < labelled:
        monitor.notice(f"A random {len(kept):,} of the {labelled:,} labelled rows are used.")
    if len(np.unique(kept[:, -2])) < 2:
        raise InputError(
            f"Column {target!r} of {table.name} is empty or constant, so there is nothing to "
            "learn. A backtest needs a labelled file; check --target."
        )
    inputs = {each.name: _typed(each, kept[:, j]) for j, each in enumerate(schema.columns)}
    return Labelled(target, schema.columns, pa.table(inputs), kept[:, -2])


def _typed(column: Column, raw: Floats) -> pa.Array:
    missing = np.isnan(raw)
    if column.kind == "number":
        return pa.array(raw, mask=missing)
    whole = np.rint(np.nan_to_num(raw) * (86_400_000 if column.kind == "date" else 1))
    values = pa.array(whole.astype(np.int64), mask=missing)
    if column.kind == "date":
        return values.cast(pa.timestamp("ms"))
    return pa.array(column.levels, pa.string()).take(values)
