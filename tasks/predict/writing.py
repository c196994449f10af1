"""Predict rows into one file, which this process writes, or into a folder, which workers fill."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from labelwise.numerics.arrays import Floats
from labelwise.numerics.errors import InputError
from labelwise.storage.pool.result_folders import ResultFolder, filling, folder_kind
from labelwise.storage.tables import TableWriter
from labelwise.storage.tables.ranges import Findings, NotInRanges
from labelwise.tasks.predict.columns import AddedColumns, beside
from labelwise.tasks.predict.rows import Piece, Rows, Shares
from labelwise.tasks.runtime.compute import Compute
from labelwise.tasks.runtime.monitor import Monitor


@dataclass
class Predicted:
    rows: int = 0
    extrapolated: int = 0
    findings: Findings = field(default_factory=Findings)

    def count(self, added: pa.RecordBatch) -> None:
        self.rows += len(added)
        self.extrapolated += added.column("extrapolated").true_count


def write_predictions(
    added: AddedColumns, rows: Rows, out: str, compute: Compute, monitor: Monitor
) -> Predicted:
    if folder_kind(out):
        predicted = _fill_folder(added, rows, out, compute, monitor)
    else:
        with TableWriter(out, like=rows.table) as writer:
            predicted = _stream(added, rows, writer.write, compute, monitor)
    for notice in [*(rows.table.notices if rows.table else ()), *predicted.findings.notices]:
        monitor.notice(notice)
    return predicted


def _no_rows() -> InputError:
    return InputError("There are no rows to predict. Give a file that has some.")


def _stream(
    added: AddedColumns,
    rows: Rows,
    write: Callable[[pa.RecordBatch], None],
    compute: Compute,
    monitor: Monitor,
) -> Predicted:
    """This process reads and writes, while threads or workers predict."""
    predicted = Predicted()
    waiting: deque[pa.RecordBatch] = deque()

    def raw_rows() -> Iterator[Floats]:
        for cells, raw in added.in_small(rows.pieces()):
            waiting.append(cells)
            yield raw

    def take(columns: pa.RecordBatch) -> None:
        write(beside(waiting.popleft(), columns))
        predicted.count(columns)
        advance(len(columns))

    with monitor.bar("Predicting", None) as advance:
        compute.stream(added, raw_rows(), take)
    if not predicted.rows:
        raise _no_rows()
    return predicted


def _fill_folder(
    added: AddedColumns, rows: Rows, out: str, compute: Compute, monitor: Monitor
) -> Predicted:
    if (first := next(rows.pieces(), None)) is None:
        raise _no_rows()
    columns = added(first.raw[:1])
    schemas = beside(first.cells[:1], columns).schema, columns.schema
    # If a share cannot be read by itself, the stream reads the rows or says what is wrong.
    with suppress(InputError):
        if shares := rows.shares(added.piece_rows):
            with filling(out, *schemas, shares.ranges[-1].stop, added.piece_rows) as folder:
                return _in_shares(added, shares, folder, compute, monitor)
    with filling(out, *schemas, 0, added.piece_rows) as folder, folder.writer(0) as write:
        return _stream(added, rows, write, compute, monitor)


def _in_shares(
    added: AddedColumns, shares: Shares, folder: ResultFolder, compute: Compute, monitor: Monitor
) -> Predicted:
    total = Predicted()

    def take(part: Predicted) -> None:
        total.rows += part.rows
        total.extrapolated += part.extrapolated
        total.findings.merge(part.findings)
        advance(part.rows)

    if unseen := compute.unseen([*shares.urls, folder.url]):
        monitor.notice(f"The workers cannot see {unseen}, so the rows pass through this process.")
        raise NotInRanges
    with monitor.bar("Predicting", shares.ranges[-1].stop) as advance:
        compute.each(partial(_predict_share, added, shares.read, folder), shares.ranges, take)
    return total


def _predict_share(
    added: AddedColumns,
    read: Callable[[Any, Findings], Iterator[Piece]],
    folder: ResultFolder,
    rows: Any,
) -> Predicted:
    predicted = Predicted()
    with folder.writer(rows.start) as write:
        for cells, raw in added.in_small(read(rows, predicted.findings)):
            write(beside(cells, columns := added(raw)))
            predicted.count(columns)
    return predicted
