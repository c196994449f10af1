"""Apply a study's model to arrays, data frames and files of any length."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from labelwise.numerics.arrays import Floats
from labelwise.numerics.errors import InputError
from labelwise.storage.pool.array_source import is_numeric_array, open_rows, sliceable, slices
from labelwise.storage.pool.stored import Pool, input_arrays
from labelwise.storage.study.folder import Study
from labelwise.storage.tables import (
    Packing,
    ReadOptions,
    Schema,
    Table,
    TableWriter,
    frame_table,
    to_raw,
)
from labelwise.tasks.model.stored_model import Prediction, StoredModel, load_model
from labelwise.tasks.runtime.compute import Compute
from labelwise.tasks.runtime.monitor import Monitor
from labelwise.tasks.scoring.bases import OwnBasis

_PIECE_ROWS = 32_768

_Piece = tuple[pa.RecordBatch, Floats]  # the cells to copy to the output, and their raw rows
_MoreColumns = Callable[[Floats], dict[str, Floats]]  # of raw rows, by name


@dataclass
class Predicted:
    rows: int = 0
    extrapolated: int = 0


def open_model(study: Study) -> StoredModel:
    study.manifest()
    if not study.model_path.exists():
        raise InputError(
            f"{study.path} has no model yet. `labelwise status` says what it needs, and "
            "`labelwise run` fits one."
        )
    model = load_model(study.model_path)
    if isinstance(model.basis, OwnBasis):
        workdir = study.locate(study.manifest().settings.workdir or model.basis.workdir)
        model = replace(model, basis=replace(model.basis, workdir=workdir))
    return model


def raw_rows(model: StoredModel, data: Any) -> Floats:
    """An array's columns are matched by position, and a data frame's by name."""
    if isinstance(data, list | tuple) and not (data and isinstance(data[0], dict)):
        data = np.array(data) if np.array(data).dtype.kind in "biuf" else np.array(data, object)
    numeric, columns = is_numeric_array(data), model.schema.columns
    data = sliceable(data) if numeric else data
    if numeric or isinstance(data, np.ndarray):
        if data.ndim == 1 and data.shape[0] and len(columns) > 1 and not data.dtype.names:
            raise InputError(f"X has shape {data.shape}. For one row, pass X.reshape(1, -1).")
        if data.ndim and not data.shape[0]:
            return np.empty((0, len(columns)))
    if numeric and all(column.kind == "number" for column in columns):
        packing = Packing.of(data, model.schema.missing) if model.schema.format > 1 else None
        values = np.concatenate(list(slices(data, packing)))
        if np.isinf(values).any():
            row = int(np.argmax(np.isinf(values).any(axis=1)))
            raise InputError(f"Row {row} of X holds an infinity. Correct it, or make it NaN.")
        return values[:, _positions(model, values.shape[1], "X")]
    table = frame_table(data, ReadOptions(missing=model.schema.missing))
    schema = _schema_for(model, table)
    parts = [to_raw(schema, batch, grow=False) for batch in table.batches()]
    return np.concatenate(parts) if parts else np.empty((0, len(columns)))


def _pool_columns(model: StoredModel) -> list[str]:
    """The pool's columns other than the targets, with each list column spread out."""
    items: dict[str | None, list[str]] = {}
    for column in model.schema.columns:
        items.setdefault(column.block, []).append(column.name)
    return [item for name in model.columns for item in items.get(name, [name])]


def _positions(model: StoredModel, width: int, name: str) -> list[int]:
    inputs = [column.name for column in model.schema.columns]
    every = _pool_columns(model)
    if width not in (len(inputs), len(every)):
        raise InputError(
            f"{name} has {width} unnamed columns, and the model takes {len(inputs)}: "
            f"{', '.join(inputs[:30])}. Give those in that order, or give them names."
        )
    place = {column: at for at, column in enumerate(every if width == len(every) else inputs)}
    return [place[column] for column in inputs]


def _schema_for(model: StoredModel, table: Table) -> Schema:
    """A table with no header has the pool's columns in order, with or without the targets."""
    fits_by_position = len(table.columns) in (len(model.schema.columns), len(_pool_columns(model)))
    if table.has_header or not (fits_by_position or model.schema.lacking(table)):
        return model.schema
    positions = _positions(model, len(table.columns), table.name)
    columns = [
        column.model_copy(update={"name": table.columns[position], "block": None})
        for column, position in zip(model.schema.columns, positions, strict=True)
    ]
    return model.schema.model_copy(update={"columns": columns})


def predict_file(
    model: StoredModel,
    location: str,
    out: Path,
    *,
    options: ReadOptions,
    compute: Compute,
    monitor: Monitor,
    more: _MoreColumns | None = None,
) -> Predicted:
    names = [column.block or column.name for column in model.schema.columns]
    table, batches = open_rows(location, options, expect=names, as_stored=model.schema.format == 1)
    schema = _schema_for(model, table)
    pieces = ((batch.cells, to_raw(schema, batch, grow=False)) for batch in batches)
    predicted = _write(model, pieces, out, table, compute, monitor, more)
    for notice in table.notices:
        monitor.notice(notice)
    return predicted


def predict_pool(
    model: StoredModel,
    pool: Pool,
    out: Path,
    *,
    compute: Compute,
    monitor: Monitor,
    more: _MoreColumns | None = None,
) -> Predicted:
    """The study's own pool, as row ids, inputs and predictions."""
    if model.schema.columns != pool.schema.columns:
        raise InputError("The model is older than the pool. Refit it with `labelwise run`.")

    def pieces() -> Iterator[_Piece]:
        for span in pool.array.spans():
            rows = np.arange(span.start, span.stop)
            ids = pa.array(pool.row_ids(rows) if pool.record.id_column else rows)
            raw = span.read()
            yield pa.record_batch({"row_id": ids} | input_arrays(pool.schema.columns, raw)), raw

    return _write(model, pieces(), out, None, compute, monitor, more)


def _write(
    model: StoredModel,
    pieces: Iterator[_Piece],
    out: Path,
    like: Table | None,
    compute: Compute,
    monitor: Monitor,
    more: _MoreColumns | None,
) -> Predicted:
    if model.by_network and not model.networks:
        raise InputError("A class or a curve has no recovered network. Drop --network.")
    blank = model.predict(np.zeros((1, len(model.schema.columns))))
    step = _PIECE_ROWS // (1 + sum(each.size for each in blank.others.values()) // 16) or 1
    small = (
        (cells.slice(start, step), raw[start : start + step])
        for cells, raw in pieces
        for start in range(0, len(raw), step)
    )
    predicted = Predicted()
    with TableWriter(out, like=like) as writer, monitor.bar("Predicting", None) as advance:

        def take(result: tuple[Prediction, dict[str, Floats]]) -> None:
            (cells, _), prediction = wave.pop(0), result[0]
            writer.write(_with_predictions(cells, model.targets, *result))
            predicted.rows += len(cells)
            predicted.extrapolated += int(prediction.extrapolated.sum())
            advance(len(cells))

        pieces_at_once = max(2, 2**22 // (_PIECE_ROWS * len(model.schema.columns))) * compute.slots
        while wave := list(islice(small, min(pieces_at_once, 8 * compute.slots))):
            compute.each(partial(_predict, model, more), [raw for _, raw in wave], take)
        if not predicted.rows:
            raise InputError("There are no rows to predict. Give a file that has some.")
    return predicted


def _predict(
    model: StoredModel, more: _MoreColumns | None, raw: Floats
) -> tuple[Prediction, dict[str, Floats]]:
    return model.predict(raw), more(raw) if more else {}


def _with_predictions(
    cells: pa.RecordBatch, targets: list[str], prediction: Prediction, more: dict[str, Floats]
) -> pa.RecordBatch:
    added = {}
    for index, target in enumerate(targets):
        parts = {"pred": prediction.values, "low": prediction.low, "high": prediction.high}
        for suffix, values in parts.items():
            column = np.ascontiguousarray(values[:, index])
            added[f"{target}_{suffix}"] = pa.array(column, from_pandas=True)
    added |= {name: _cells(column) for name, column in (prediction.others | more).items()}
    added["extrapolated"] = pa.array(prediction.extrapolated)
    # A file that was predicted before keeps its old figures, under other names.
    names = list(cells.schema.names)
    for place, name in enumerate(cells.schema.names):
        while name in added and names[place] in (*added, *names[:place], *names[place + 1 :]):
            names[place] += "_old"
    return pa.record_batch([*cells.columns, *added.values()], names=[*names, *added])


def _cells(column: NDArray[Any]) -> pa.Array:
    """A row of a two-dimensional array becomes a list."""
    cells = pa.array(column.ravel())
    return pa.FixedSizeListArray.from_arrays(cells, column.shape[1]) if column.ndim > 1 else cells
