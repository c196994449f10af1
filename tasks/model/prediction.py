"""Open a study's model, and match the columns of arrays and tables to its inputs."""

from dataclasses import replace
from typing import Any

import numpy as np

from labelwise.numerics.arrays import Floats
from labelwise.numerics.errors import InputError
from labelwise.storage.pool.array_source import is_numeric_array, sliceable, slices
from labelwise.storage.study.folder import Study
from labelwise.storage.tables import Packing, ReadOptions, Schema, Table, frame_table, to_raw
from labelwise.tasks.model.stored_model import StoredModel, load_model
from labelwise.tasks.scoring.bases import OwnBasis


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
    schema = schema_for(model, table)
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


def schema_for(model: StoredModel, table: Table) -> Schema:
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
