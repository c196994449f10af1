"""Arrays of numbers as a source of rows: NumPy, SciPy sparse, Dask, xarray or Zarr."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import zarr

from labelwise.numerics.arrays import Floats
from labelwise.numerics.errors import InputError
from labelwise.storage.pool.blocks import DamagedBlockError, block_rows_for, is_zarr, open_array
from labelwise.storage.pool.mirror import local_copy
from labelwise.storage.tables import Batch, Packing, ReadOptions, Table, frame_table, open_table

_SLICE_BLOCKS = 16


class Rows(NamedTuple):
    """A table's columns, and its batches to be read once."""

    table: Table
    batches: Iterator[Batch]


def is_numeric_array(data: object) -> bool:
    dtype = getattr(data, "dtype", None)
    is_series = hasattr(type(data), "to_frame")
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf" and not is_series


def open_users_zarr(url: str) -> Any:
    try:
        array = open_array(url)
    except DamagedBlockError:
        raise InputError(
            f"There is no Zarr array at {url}. Check the path; in a group, name the array itself"
            f"{_an_array_in(url)}."
        ) from None
    if not is_numeric_array(array):
        raise InputError(f"{url} holds {array.dtype}. Store plain numbers, or use Parquet.")
    return array


def _an_array_in(url: str) -> str:
    with suppress(OSError, ValueError):
        arrays = sorted(zarr.open_group(url, mode="r").arrays(), key=lambda each: -each[1].size)
        return f", as in {url}/{arrays[0][0]}" if arrays else ""
    return ""


def sliceable(array: Any) -> Any:
    """The same array, of a known length and in a form whose rows can be sliced."""
    if hasattr(array, "tocsr") and array.ndim == 2:
        return array.tocsr()
    if hasattr(array, "compute_chunk_sizes") and np.isnan(array.shape).any():
        return array.copy().compute_chunk_sizes()
    return array


def column_names(array: Any) -> list[str]:
    """The `columns` attribute of a Zarr array, else c1, c2 and so on."""
    if array.ndim not in (1, 2):
        raise InputError(f"The array has shape {array.shape}. Reshape it to (rows, columns).")
    if 0 in array.shape:
        raise InputError(f"The array of shape {array.shape} is empty. Give at least two rows.")
    width = array.shape[1] if array.ndim == 2 else 1
    names = getattr(array, "attrs", {}).get("columns")
    if isinstance(names, list) and len(set(map(str, names))) == len(names) == width:
        return [str(name) for name in names]
    return [f"c{number}" for number in range(1, width + 1)]


def slices(
    array: Any, packing: Packing | None = None, rows: slice = slice(None)
) -> Iterator[Floats]:
    """The rows as (rows, columns) float64, a bounded number at a time."""
    step = _SLICE_BLOCKS * block_rows_for(len(column_names(array)))
    first, stop, _ = rows.indices(array.shape[0])
    for start in range(first, stop, step):
        part = array[start : min(start + step, stop)]
        stored = part.toarray() if hasattr(part, "toarray") else np.asanyarray(_computed(part))
        yield (packing or Packing()).unpack(stored).reshape(len(stored), -1)


def slices_by_way_of(folder: Path, array: Any, packing: Packing | None) -> Iterator[Floats]:
    """`slices` of a Zarr array with long chunks. Each is decoded once, into a scratch file."""
    rows, width = array.shape[0], len(column_names(array))
    step, size = _SLICE_BLOCKS * block_rows_for(width), array.dtype.itemsize
    with tempfile.TemporaryFile(dir=folder) as scratch:
        for place in np.ndindex(*array.cdata_shape):
            chunk = np.asarray(array.blocks[place])
            top, left = (np.array([*place, 0]) * [*array.chunks, 1])[:2].tolist()
            for offset, column in enumerate(chunk.reshape(len(chunk), -1).T):
                scratch.seek(((left + offset) * rows + top) * size)
                scratch.write(column.tobytes())
        for start in range(0, rows, step):
            columns = np.empty((width, min(step, rows - start)), array.dtype)
            for number, column in enumerate(columns):
                scratch.seek((number * rows + start) * size)
                scratch.readinto(column.data)
            yield (packing or Packing()).unpack(columns.T)


def _computed(part: Any) -> Any:
    # Left to NumPy, a Dask array of masked arrays would lose its mask.
    return part.compute() if hasattr(part, "compute") else part


def named_table(values: Floats, names: Sequence[str]) -> Table:
    return frame_table(pa.table(list(np.ascontiguousarray(values.T)), names=list(names)))


def open_rows(
    location: str,
    options: ReadOptions,
    *,
    expect: Sequence[str] = (),
    first_files: Sequence[str] = (),
    as_stored: bool = False,
) -> Rows:
    """Any table file, or a Zarr array, which is unpacked unless it is wanted `as_stored`."""
    if not is_zarr(location):
        table = open_table(local_copy(location), options, expect=expect, first_files=first_files)
        return Rows(table, table.batches())
    array = open_users_zarr(location)
    names = column_names(array)
    head = named_table(np.asarray(array[:1], dtype=np.float64).reshape(1, -1), names)
    head.name, head.has_header = location, "columns" in array.attrs
    packing = Packing.of(array, options.missing)
    if as_stored and packing != Packing():
        head.notify(
            f"{location} is read as stored, without its scale or markers for no value, as "
            "Zarr was when this study began. Start a new study to have them applied."
        )
    parts = slices(array, None if as_stored else packing)
    return Rows(head, (batch for part in parts for batch in named_table(part, names).batches()))
