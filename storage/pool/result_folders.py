"""Results that many processes write side by side: a folder of Parquet parts, or a Zarr group."""

import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import zarr
from numpy.typing import NDArray

from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.storage.pool.blocks import exists, filesystem, remote_advice
from labelwise.storage.study.settings import is_remote
from labelwise.storage.tables.writer import as_schema, parquet_writer

Write = Callable[[pa.RecordBatch], None]

_PART = re.compile(r"part-\d{12}\.parquet")
_MARK = "labelwise_predictions"


class ResultFolder(Protocol):
    @property
    def url(self) -> str: ...

    def writer(self, start: int) -> AbstractContextManager[Write]:
        """For consecutive rows from `start` on."""


@dataclass(frozen=True)
class _Parts:
    url: str
    schema: pa.Schema

    @classmethod
    def create(
        cls, url: str, whole: pa.Schema, added: pa.Schema, rows: int, chunk: int
    ) -> "_Parts":
        found, path = filesystem(url)
        if not is_remote(url):
            found.makedirs(path)
        found.pipe_file(f"{path}/part-{0:012}.parquet", b"")  # S3 has no empty folders to look for
        return cls(url, whole)

    @staticmethod
    def is_ours(url: str) -> bool:
        found, path = filesystem(url)
        return all(_PART.fullmatch(name.removeprefix(f"{path}/")) for name in found.find(path))

    @contextmanager
    def writer(self, start: int) -> Iterator[Write]:
        found, path = filesystem(self.url)
        with (
            found.open(f"{path}/part-{start:012}.parquet", "wb") as file,
            parquet_writer(file, self.schema) as writer,
        ):
            yield lambda batch: writer.write_batch(as_schema(batch, writer.schema))


@dataclass(frozen=True)
class _Group:
    """An array for each added column. Writers must start at multiples of `chunk` rows."""

    url: str
    names: list[str]
    chunk: int

    @classmethod
    def create(
        cls, url: str, whole: pa.Schema, added: pa.Schema, rows: int, chunk: int
    ) -> "_Group":
        group = zarr.create_group(url, attributes={_MARK: True})
        for field in added:
            empty = _values(pa.array([], field.type))
            group.create_array(
                _array_name(field.name),
                shape=(rows, *empty.shape[1:]),
                chunks=(chunk, *empty.shape[1:]),
                dtype=str if empty.dtype == object else empty.dtype,
                fill_value=np.nan if empty.dtype.kind == "f" else None,
                dimension_names=["row", f"{field.name}_point"][: empty.ndim],
            )
        return cls(url, added.names, chunk)

    @staticmethod
    def is_ours(url: str) -> bool:
        with suppress(FileNotFoundError, ValueError):
            return _MARK in zarr.open_group(url, mode="r").attrs
        return False

    @contextmanager
    def writer(self, start: int) -> Iterator[Write]:
        group: Any = zarr.open_group(self.url, mode="r+")
        arrays = [group[_array_name(name)] for name in self.names]
        held: list[pa.RecordBatch] = []

        def flush(rows: int) -> None:
            nonlocal start, held
            table = pa.Table.from_batches(held)
            for array, column in zip(arrays, table[:rows].columns, strict=True):
                if start + rows > array.shape[0]:  # a lone writer, of a stream of unknown length
                    array.resize((start + rows, *array.shape[1:]))
                array[start : start + rows] = _values(column.combine_chunks())
            start, held = start + rows, table[rows:].to_batches()

        def write(batch: pa.RecordBatch) -> None:
            held.append(batch.select(self.names))
            if (rows := sum(map(len, held))) >= 4 * self.chunk:
                flush(rows - rows % self.chunk)

        yield write
        if rows := sum(map(len, held)):
            flush(rows)


def _array_name(column: str) -> str:
    """Zarr would take a name such as `speed (m/s)_pred` for a path."""
    return re.sub(r"[/\\]", "_", column)


def _values(column: pa.Array) -> NDArray[Any]:
    if pa.types.is_fixed_size_list(column.type):
        return _values(column.flatten()).reshape(len(column), column.type.list_size)
    return np.asarray(column.to_numpy(zero_copy_only=False))


def folder_kind(out: str) -> type[_Parts] | type[_Group] | None:
    """None if the name is that of one file."""
    if out.rstrip("/").lower().endswith(".zarr"):
        return _Group
    if out.endswith("/") or (not Path(out).suffix and (is_remote(out) or Path(out).is_dir())):
        return _Parts
    if is_remote(out):
        raise InputError(f"{out} names one file. In S3, end --out with / or .zarr.")
    return None


@contextmanager
def filling(
    out: str, whole: pa.Schema, added: pa.Schema, rows: int, chunk: int
) -> Iterator[ResultFolder]:
    """A hidden folder that takes the place of `out` once it is complete.

    `whole` has all the columns, and `added` those that the source lacks.
    """
    kind = folder_kind(out)
    assert kind is not None
    url = out.rstrip("/") if is_remote(out) else os.path.realpath(out)
    (found, path), (parent, _, name) = filesystem(url), url.rpartition("/")
    if exists(url) and (found.isfile(path) or (found.ls(path) and not kind.is_ours(url))):
        raise InputError(f"--out {out} holds something other than predictions. Give another name.")
    hidden = f"{parent}/.{name[:100]}.partial"

    def discard(url: str) -> None:
        if exists(url):
            found.rm(filesystem(url)[1], recursive=True)

    try:
        discard(hidden)  # what a killed run has left
        folder = kind.create(f"{hidden}/{uuid.uuid4().hex[:8]}", whole, added, rows, chunk)
        yield folder
        discard(url)
        found.mv(filesystem(folder.url)[1], path, recursive=True)
    except OSError as error:
        advice = f"{error.strerror or error}. Check the disk and the folder's permissions."
        cause = remote_advice(error) if is_remote(url) else advice
        raise LabelwiseError(f"Cannot write to {out}: {cause}") from None
    finally:
        with suppress(OSError, LabelwiseError):
            discard(hidden)
