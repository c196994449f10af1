"""Zarr arrays in full-width row blocks, on disk or in S3, that notice a lost or changed block."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import fsspec
import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from labelwise.numerics.arrays import Floats, Ints, tiles
from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.storage.records import FORMAT, DamagedError
from labelwise.storage.study.settings import is_remote
from labelwise.storage.tables import Packing

_BLOCK_ROWS = 16_384
_BLOCK_CELLS = 2**19
_PIECE_CELLS = 2**20
_SPAN_CELLS = 2**22


class DamagedBlockError(DamagedError):
    """A block does not hold what was written to it."""

    def __init__(self, url: str, cause: str) -> None:
        super().__init__(url, cause)
        self.url, self.cause = url, cause

    @property
    def finding(self) -> str:
        return f"{self.url} is damaged or has changed: {self.cause}."

    def __str__(self) -> str:
        return f"{self.finding} `labelwise run` on its study rebuilds what it can."


def block_rows_for(columns: int) -> int:
    """Depends on the width alone, so that a pool gives the same draws from any source."""
    rows = _BLOCK_ROWS
    while rows * columns > _BLOCK_CELLS and rows > 64:
        rows //= 2
    return rows


def checksum(block: Floats) -> int:
    return zlib.crc32(np.ascontiguousarray(block).data)


def filesystem(url: str) -> tuple[Any, str]:
    """Credentials come from each process's own environment, never from the address."""
    try:
        found, path = fsspec.core.url_to_fs(url, use_listings_cache=False)
    except ImportError:
        raise InputError(f"{url} needs s3fs. Install labelwise with its `s3` extra.") from None
    except ValueError:
        raise InputError(f"{url} is not a known kind of storage. Use s3:// or a path.") from None
    return found, path


def exists(url: str) -> bool:
    found, path = filesystem(url)
    try:
        return bool(found.exists(path))
    except Exception as error:
        if not is_remote(url):
            raise
        raise LabelwiseError(f"Cannot read {url}: {remote_advice(error)}") from None


def remove(url: str) -> None:
    found, path = filesystem(url)
    if found.exists(path):
        found.rm(path, recursive=True)


def is_zarr(url: str) -> bool:
    markers = ("zarr.json", ".zarray", ".zgroup")
    return any(exists(f"{url}/{marker}") for marker in markers)


def create_array(url: str, shape: tuple[int, ...], block_rows: int) -> zarr.Array[Any]:
    _reach(url)
    try:
        return zarr.create_array(
            url,
            shape=shape,
            chunks=(block_rows, *shape[1:]),
            dtype="float64",
            compressors=[BloscCodec(cname="lz4", clevel=1, shuffle="shuffle"), Crc32cCodec()],
            fill_value=np.nan,
            attributes={"labelwise_format": FORMAT},
            overwrite=True,
        )
    except Exception as error:
        if not is_remote(url):
            raise
        raise LabelwiseError(f"Cannot write to {url}: {remote_advice(error)}") from None


def open_array(url: str, *, writable: bool = False) -> zarr.Array[Any]:
    _reach(url)
    try:
        return zarr.open_array(url, mode="r+" if writable else "r")
    except Exception as error:
        if is_remote(url) and not isinstance(error, FileNotFoundError | ValueError):
            raise LabelwiseError(f"Cannot read {url}: {remote_advice(error)}") from None
        raise DamagedBlockError(url, "there is no Zarr array there") from error


def has_every_chunk(url: str) -> bool:
    return exists(f"{url}/zarr.json") and not absent_chunks(url)


def absent_chunks(url: str, rows: int | None = None) -> int:
    """Among the first `rows`. Zarr's own count takes time that grows with the number squared."""
    array, (found, path) = open_array(url), filesystem(url)
    stored = {name.removeprefix(path).lstrip("/") for name in found.find(path)}
    files = array.shards or array.chunks
    shape = (array.shape[0] if rows is None else rows, *array.shape[1:])
    grid = [-(-size // step) for size, step in zip(shape, files, strict=True)]
    return sum(array.metadata.encode_chunk_key(place) not in stored for place in np.ndindex(*grid))


def suits_spans(array: zarr.Array[Any]) -> bool:
    """Whether a span of rows can be read without decoding many times as many."""
    return array.chunks[0] * prod(array.shape[1:]) <= _SPAN_CELLS


def _reach(url: str) -> None:
    """Fail on one request: Zarr's several at once would each print a traceback at exit."""
    if is_remote(url):
        exists(f"{url}/zarr.json")


def remote_advice(error: Exception) -> str:
    # The error's own text is left out: some servers echo the access key in it.
    return (
        f"{type(error).__name__}. Check that the bucket exists, and that AWS_ENDPOINT_URL, "
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY are set here and on every worker."
    )


class Handle:
    """An array that the tasks of one pass open once between them, or once each on a cluster."""

    def __init__(self, url: str, writable: bool = False) -> None:
        self.url, self._writable = url, writable
        self._array: zarr.Array[Any] | None = None

    @property
    def array(self) -> zarr.Array[Any]:
        if self._array is None:
            self._array = open_array(self.url, writable=self._writable)
        return self._array

    def __reduce__(self) -> tuple[type["Handle"], tuple[str, bool]]:
        # An open array may hold credentials, and those stay in their own process.
        return Handle, (self.url, self._writable)


@dataclass(frozen=True)
class Span:
    """Consecutive blocks: the unit of one Dask task. It is all that a worker needs to read them."""

    handle: Handle
    first_block: int
    block_rows: int
    stop: int
    columns: tuple[int, ...] | None
    checksums: tuple[int, ...] | None
    packing: Packing | None = None

    @property
    def start(self) -> int:
        return self.first_block * self.block_rows

    def read(self) -> Floats:
        return np.concatenate([values for _, values in self._pieces()])

    def blocks(self) -> Iterator[tuple[int, Floats]]:
        """Each block's number and values."""
        for start, values in self._pieces():
            for tile in tiles(len(values), self.block_rows):
                yield (start + tile.start) // self.block_rows, values[tile]

    def take(self, rows: Ints) -> Floats:
        """Sorted pool positions within this span. A few rows cost only their own blocks."""
        starts = np.unique(rows // self.block_rows) * self.block_rows
        pieces = self._pieces()
        if 3 * len(starts) * self.block_rows <= self.stop - self.start:
            pieces = (self._piece(start, self.block_rows) for start in starts.tolist())
        parts = [
            values[rows[(rows >= start) & (rows < start + len(values))] - start]
            for start, values in pieces
        ]
        return np.concatenate(parts)

    def _pieces(self) -> Iterator[tuple[int, Floats]]:
        """A few blocks at a time, so that memory does not grow with the span.

        A user's larger chunks are read in larger pieces, since each piece decodes them anew.
        """
        array = self.handle.array
        rows = max(_PIECE_CELLS // prod(array.shape[1:]), 2 * array.chunks[0])
        step = -(-rows // self.block_rows) * self.block_rows
        for start in range(self.start, self.stop, step):
            yield self._piece(start, step)

    def _piece(self, start: int, rows: int) -> tuple[int, Floats]:
        return start, self._read(start, min(start + rows, self.stop))

    def _read(self, start: int, stop: int) -> Floats:
        array, url = self.handle.array, self.handle.url
        try:
            values = np.asarray(array[start:stop])
        except Exception as error:
            if is_remote(url) and not isinstance(error, ValueError | RuntimeError):
                raise LabelwiseError(f"Cannot read {url}: {remote_advice(error)}") from None
            raise DamagedBlockError(url, f"a chunk after row {start} is corrupt") from error
        if self.columns is not None:
            values = np.take(values.reshape(len(values), -1), self.columns, axis=1)
        values = np.ascontiguousarray(
            self.packing.unpack(values) if self.packing else values, dtype=np.float64
        )
        if self.checksums is None:
            return values
        # A missing chunk reads as the fill value without complaint, so every block is checked.
        for row in range(start, stop, self.block_rows):
            block = values[row - start : row - start + self.block_rows]
            if checksum(block) != self.checksums[(row - self.start) // self.block_rows]:
                raise DamagedBlockError(url, f"the chunk at row {row} is missing or altered")
        return values


@dataclass(frozen=True)
class BlockArray:
    """A stored array, with its blocks' checksums once they are known."""

    url: str
    rows: int
    width: int
    columns: tuple[int, ...] | None = None
    checksums: tuple[int, ...] | None = None
    # For a user's array that is read where it lies.
    packing: Packing | None = None

    @property
    def block_rows(self) -> int:
        return block_rows_for(self.width)

    def spans(self) -> list[Span]:
        """At least 32 where there are that many blocks, and none above 32 MB."""
        blocks = -(-self.rows // self.block_rows)
        step = max(1, min(blocks // 32, _SPAN_CELLS // (self.block_rows * self.width)))
        handle = Handle(self.url)
        return [self.span(first, step, handle) for first in range(0, blocks, step)]

    def span(self, first: int, blocks: int = 1, handle: Handle | None = None) -> Span:
        return Span(
            handle=handle or Handle(self.url),
            first_block=first,
            block_rows=self.block_rows,
            stop=min(self.rows, (first + blocks) * self.block_rows),
            columns=self.columns,
            checksums=self.checksums and self.checksums[first : first + blocks],
            packing=self.packing,
        )
