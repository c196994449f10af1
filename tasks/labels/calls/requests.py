"""The pool's rows in the form in which programs and functions get them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from labelwise.storage.pool.array_source import is_numeric_array, open_users_zarr, sliceable
from labelwise.storage.pool.blocks import is_zarr
from labelwise.storage.pool.cell_types import typed_rows
from labelwise.storage.pool.record import PoolRecord
from labelwise.storage.pool.stored import Pool
from labelwise.tasks.labels.calls.dispatch import Request
from labelwise.tasks.runtime.workspace import Workspace


def given_columns(record: PoolRecord) -> list[str]:
    """The columns that a call can be given. The pool may be stored, or only described."""
    stored = [column["name"] for column in record.table_schema["columns"]]
    return list(dict.fromkeys([*stored, *(record.text_columns if record.rows else record.columns)]))


def requests_for(
    work: Workspace, pool: Pool, rows: Sequence[int], targets: Sequence[str], given: Any = None
) -> Iterator[Request]:
    """`given` is the pool as it was handed to `learn`."""
    positions = np.array(rows, dtype=np.int64)
    array = sliceable(given) if is_numeric_array(given) else None
    location = work.study.manifest().settings.pool
    if location and is_zarr(location := work.study.locate(location)):
        array = open_users_zarr(location)
    cells = typed_rows(pool, positions, work.compute.gather(pool.array, positions), array)
    for row, row_id, (text, values) in zip(rows, pool.row_ids(positions), cells, strict=True):
        # `labelwise label` may bring a row's label in while the calls are under way.
        labels = work.study.ledger.read()
        if row not in labels.failed and labels.values.get(row, {}).keys().isdisjoint(targets):
            yield Request(row, row_id, text, values)
