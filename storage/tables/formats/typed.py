"""Sources whose columns have types of their own: Parquet, .npy, data frames and arrays."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from labelwise.numerics.errors import InputError
from labelwise.storage.tables.formats.parts import (
    Chunk,
    Packed,
    Part,
    Request,
    Section,
    Sections,
    in_pieces,
    name_columns,
    numbered,
    pack,
    packed_chunk,
    rows_per_chunk,
)
from labelwise.storage.tables.values.cells import is_list, tidy
from labelwise.storage.tables.values.options import check_width


@contextmanager
def _reading(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"{name} is damaged, or is not {kind} ({error}). Copy or export it again."
        ) from error


def open_parquet(path: Path, name: str, request: Request) -> Part:
    from pyarrow import parquet

    def opened() -> parquet.ParquetFile:
        # Buffered reads hold a few pages of each column, however large a row group is.
        # Spark's INT96 dates, such as 9999-12-31, overflow if they are read in nanoseconds.
        return parquet.ParquetFile(
            path, pre_buffer=False, buffer_size=1 << 16, coerce_int96_timestamp_unit="us"
        )

    with _reading(name, "Parquet"), opened() as file:
        names, index = (
            name_columns(name, file.schema_arrow.names, request),
            _index(file.schema_arrow),
        )
        # A list counts for as many cells as it has numbers.
        first = next(file.iter_batches(16, use_threads=False), None)
        step = rows_per_chunk(len(names.columns) if first is None else _width(first))

    def chunks(some: list[Section] | None = None, rows: int = step) -> Iterator[Chunk]:
        groups = None if some is None else [each.start for each in some]
        start = some[0].position if some else 0
        with _reading(name, "Parquet"), opened() as file:
            batches = file.iter_batches(rows, groups, use_threads=False)
            yield from _counted(batches, name, names.columns, start)

    def listed() -> list[Section]:
        with _reading(name, "Parquet"), opened() as file:
            sizes = [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]
        places = enumerate(zip(sizes, accumulate(sizes, initial=0), strict=False))
        return [Section(rows, start, at, at + 1) for at, (rows, start) in places if rows]

    sections = Sections(listed, chunks, lambda: next(chunks(rows=min(step, 2000))))
    return Part(name, names.columns, chunks, unnamed=names.unnamed, index=index, sections=sections)


def _index(schema: pa.Schema) -> frozenset[str]:
    listed = (schema.pandas_metadata or {}).get("index_columns", [])
    return frozenset(tidy(column) for column in listed if isinstance(column, str))


def _width(cells: pa.RecordBatch | pa.Table) -> int:
    lists = (column for column in cells.columns if is_list(column.type))
    return int(cells.num_columns + sum(pc.max(pc.list_value_length(c)).as_py() or 0 for c in lists))


def _counted(
    batches: Iterator[pa.RecordBatch], name: str, columns: list[str], start: int = 0
) -> Iterator[Chunk]:
    for cells in batches:
        stop = start + len(cells)
        if stop > start:
            plain = pa.record_batch(list(map(_without_views, cells.columns)), names=columns)
            yield Chunk(plain, f"{name} row", np.arange(start, stop))
        start = stop


def _without_views(column: pa.Array) -> pa.Array:
    """Polars keeps text as string views, which few of Arrow's functions take."""
    if pa.types.is_dictionary(column.type):
        return pa.DictionaryArray.from_arrays(column.indices, _without_views(column.dictionary))
    return column.cast(pa.string()) if pa.types.is_string_view(column.type) else column


def open_npy(path: Path, name: str, request: Request) -> Part:
    def mapped() -> NDArray[Any]:
        # Mapped anew for each chunk, so that the pages already read leave memory.
        with _reading(name, "a .npy file without pickled objects, which can run code"):
            return np.asarray(np.lib.format.open_memmap(path, mode="r"))

    return _open_array(mapped, name, request)


def _array_columns(
    name: str, shape: tuple[int, ...], dtype: np.dtype[Any], request: Request
) -> list[str]:
    if len(shape) not in ((1,) if dtype.names else (1, 2)) or 0 in shape[1:]:
        raise InputError(f"{name} has shape {shape}. Reshape it to (rows, columns).")
    if dtype.names:
        return name_columns(name, dtype.names, request).columns
    width = shape[1] if len(shape) == 2 else 1
    check_width(name, width)
    return numbered(width)


def _array_chunk(block: NDArray[Any], name: str, columns: list[str], start: int) -> Chunk:
    if block.dtype.names:
        arrays = [block[field] for field in block.dtype.names]
    else:
        arrays = list(block.reshape(len(block), -1).T)
    packed = {
        column: _pack_array(array, name, column)
        for column, array in zip(columns, arrays, strict=True)
    }
    return packed_chunk(packed, f"{name} row", np.arange(start, start + len(block)))


def _pack_array(array: NDArray[Any], name: str, column: str) -> Packed:
    if array.dtype.kind in "cV" or array.ndim > 1:
        raise InputError(
            f"Column {column!r} of {name} holds {array.dtype} values. "
            "Give each real number a column of its own."
        )
    if array.dtype.kind in "OUS":
        return pack(array.tolist())
    kind = array.dtype.newbyteorder("=")
    if kind.kind == "f" and kind.itemsize > 8:
        kind = np.dtype(np.float64)
    elif kind.kind in "Mm" and np.datetime_data(kind)[0] not in ("s", "ms", "us", "ns"):
        kind = np.dtype(f"{kind.kind}8[s]")
    contiguous = np.ascontiguousarray(array, kind)
    return Packed(
        pa.array(contiguous, mask=np.ma.getmask(array) if np.ma.is_masked(array) else None), None
    )


def open_frame(data: Any, request: Request) -> Part:
    if hasattr(type(data), "npartitions") and hasattr(type(data), "to_parquet"):
        return _open_partitions(data, request)
    if hasattr(type(data), "data_vars"):
        # The coordinates of an xarray data set are columns too.
        data = data.to_dataframe().reset_index([name for name in data.dims if name in data.coords])
    # A series, a Polars query, and a SciPy sparse matrix.
    for method in ("to_frame", "collect", "toarray"):
        if hasattr(type(data), method):
            data = getattr(data, method)()
    if isinstance(data, list) and data and isinstance(data[0], dict):
        from pandas import DataFrame

        data = DataFrame(data)
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        return _open_pandas(data, request)
    try:
        if isinstance(data, dict) or hasattr(data, "__arrow_c_stream__"):
            return _open_arrow(pa.table(data), request)
        # Left to NumPy, one word in a list of rows would turn every number into text.
        array = np.asanyarray(data, dtype=object if isinstance(data, list | tuple) else None)
        if array.dtype == object and array.size and np.ndim(array.flat[0]):
            raise InputError("The array's rows differ in length. Give each row every column.")
    except InputError:
        raise
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"This {type(data).__name__} cannot be read as a table ({error}). "
            "Pass a data frame or a 2-D array."
        ) from error
    array = np.asarray(array) if isinstance(array, np.matrix) else array
    return _open_array(lambda: array, "the array", request)


def _open_array(array: Callable[[], NDArray[Any]], name: str, request: Request) -> Part:
    shape, dtype = array().shape, array().dtype
    columns = _array_columns(name, shape, dtype, request)

    def chunks() -> Iterator[Chunk]:
        step = rows_per_chunk(len(columns))
        for start in range(0, shape[0], step):
            yield _array_chunk(array()[start : start + step].copy("K"), name, columns, start)

    return Part(name, columns, chunks, has_header=dtype.names is not None)


def _open_arrow(table: pa.Table, request: Request) -> Part:
    name = "the data frame"
    names = name_columns(name, table.column_names, request)
    step = rows_per_chunk(_width(table[:16]))
    return Part(
        name,
        names.columns,
        lambda: _counted(iter(table.to_batches(step)), name, names.columns),
        unnamed=names.unnamed,
        index=_index(table.schema),
    )


def _open_partitions(frame: Any, request: Request) -> Part:
    """A Dask data frame, computed one partition at a time."""
    frame = frame.to_frame() if frame.ndim == 1 else frame
    name = "the data frame"
    names = name_columns(name, [str(label) for label in frame.columns], request)

    def chunks() -> Iterator[Chunk]:
        start = 0
        for partition in frame.partitions:
            rows = partition.compute()
            for chunk in _open_pandas(rows, request).chunks():
                yield replace(chunk, positions=chunk.positions + start)
            start += len(rows)

    return Part(name, names.columns, chunks, unnamed=names.unnamed)


def _open_pandas(frame: Any, request: Request) -> Part:
    name = "the data frame"
    names = name_columns(name, [str(label) for label in frame.columns], request)
    packed = {
        column: _pack_series(frame.iloc[:, position], name, column)
        for position, column in enumerate(names.columns)
    }
    whole = packed_chunk(packed, f"{name} row", np.arange(len(frame)))
    return Part(name, names.columns, lambda: in_pieces(whole), unnamed=names.unnamed)


def _pack_series(series: Any, name: str, column: str) -> Packed:
    try:
        array = pa.array(series, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        if series.dtype.kind == "c":
            return _pack_array(series.to_numpy(), name, column)
        return pack(series.astype(object).where(series.notna(), None).tolist())
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return Packed(_without_views(array), None)
