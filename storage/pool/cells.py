"""A pool's cells as the user wrote them, kept in Parquet for sheets, commands and row ids."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from labelwise.numerics.arrays import Ints
from labelwise.storage.pool.blocks import DamagedBlockError
from labelwise.storage.records import FORMAT, replacing

_BUCKETS = 32


class Cells:
    """One file; or, for a pool that was read in ranges, a folder of files named by first row."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def part(self, start: int) -> Path:
        return self.path / f"{start:012}.parquet"

    def clear(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self.path.unlink(missing_ok=True)

    @contextmanager
    def writer(
        self, columns: Sequence[str], start: int | None = None
    ) -> Iterator[Callable[[list[Any]], None]]:
        """Takes each column's text, for all the rows or for a range of them from `start` on."""
        if not columns:
            yield lambda text: None
            return
        fields = [(name, pa.string()) for name in columns]
        schema = pa.schema(fields, metadata={"labelwise_format": str(FORMAT)})
        path = self.path if start is None else self.part(start)
        with (
            replacing(path) as file,
            pq.ParquetWriter(file, schema, compression="zstd", write_page_checksum=True) as writer,
        ):
            yield lambda text: writer.write_batch(pa.record_batch(text, schema=schema))

    def take(self, rows: Ints, columns: Sequence[str]) -> list[dict[str, str]]:
        found: dict[int, dict[str, str]] = {}

        def within(start: int, stop: int) -> Ints:
            return rows[(rows >= start) & (rows < stop)]

        for start, group in self._groups(columns, lambda *ends: len(within(*ends)) > 0):
            wanted = within(start, start + len(group))
            found.update(zip(wanted.tolist(), group.take(wanted - start).to_pylist(), strict=True))
        if not found.keys() >= set(rows.tolist()):
            raise self._damaged("it lacks some rows")
        return [{name: found[row][name] or "" for name in columns} for row in rows.tolist()]

    def between(self, column: str, first: int, last: int) -> pa.Array:
        """One column, from row `first` up to but not including `last`."""
        groups = self._groups([column], lambda start, stop: start < last and stop > first)
        parts = [group[max(0, first - start) : last - start] for start, group in groups]
        if sum(map(len, parts)) != last - first:
            raise self._damaged("it lacks some rows")
        return pa.concat_tables(parts).column(0).combine_chunks()

    def find(self, column: str, spellings: Sequence[str]) -> dict[str, int]:
        """Positions by id. An id whose leading zeros a spreadsheet ate is found if it is unique."""
        exact: dict[str, int] = {}
        loose: dict[str, list[int]] = {}
        wanted = pa.array({spelling.lstrip("0") for spelling in spellings}, pa.string())
        for start, ids in self.ids(column):
            hits = pc.indices_nonzero(pc.is_in(pc.utf8_ltrim(ids, "0"), wanted))
            for offset, row_id in zip(hits.to_pylist(), ids.take(hits).to_pylist(), strict=True):
                exact[row_id] = start + offset
                if row_id.isdigit():
                    loose.setdefault(row_id.lstrip("0") or "0", []).append(start + offset)
        unique = {spelling: rows[0] for spelling, rows in loose.items() if len(rows) == 1}
        known = unique | exact
        return {spelling: known[spelling] for spelling in spellings if spelling in known}

    def repeated_id(self, column: str) -> str | None:
        """Hashes go to buckets on disk, so that no array of pool length is held."""
        from pandas.util import hash_array

        def hashes(ids: pa.Array) -> Ints:
            return np.asarray(hash_array(ids.to_numpy(zero_copy_only=False), categorize=False))

        suspects: list[int] = []
        with ExitStack() as stack:
            buckets = [
                stack.enter_context(tempfile.TemporaryFile(dir=self.path.parent))
                for _ in range(_BUCKETS)
            ]
            for _, ids in self.ids(column):
                hashed = hashes(ids)
                for number, bucket in enumerate(buckets):
                    bucket.write(hashed[hashed % _BUCKETS == number].tobytes())
            for bucket in buckets:
                bucket.seek(0)
                ordered = np.sort(np.frombuffer(bucket.read(), np.uint64))
                suspects += ordered[1:][ordered[1:] == ordered[:-1]][:4].tolist()
        seen: set[str] = set()
        for _, ids in self.ids(column) if suspects else ():
            for row_id in ids.filter(
                np.isin(hashes(ids), np.array(suspects, np.uint64))
            ).to_pylist():
                if row_id in seen:
                    return str(row_id)
                seen.add(row_id)
        return None

    def ids(self, column: str) -> Iterator[tuple[int, pa.Array]]:
        """The whole column in pieces, each with its first row."""
        reached = 0
        for start, group in self._groups([column], lambda start, stop: True):
            if start != reached:
                raise self._damaged("it lacks some rows")
            yield start, group.column(0).combine_chunks()
            reached += len(group)

    def _groups(
        self, columns: Sequence[str], is_wanted: Callable[[int, int], bool]
    ) -> Iterator[tuple[int, pa.Table]]:
        """The row groups that are wanted, going by where they start and stop."""
        parts = {int(path.stem): path for path in sorted(self.path.glob("[0-9]*.parquet"))}
        for start, end in pairwise([*(parts or [0]), sys.maxsize]):
            if not is_wanted(start, end):
                continue
            with self._open(parts.get(start, self.path)) as file:
                for group in range(file.num_row_groups):
                    stop = start + file.metadata.row_group(group).num_rows
                    if is_wanted(start, stop):
                        yield start, file.read_row_group(group, list(columns)).select(columns)
                    start = stop

    def _damaged(self, cause: str) -> DamagedBlockError:
        return DamagedBlockError(str(self.path), cause)

    @contextmanager
    def _open(self, path: Path) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False) as file:
                yield file
        except (FileNotFoundError, pa.ArrowException) as error:
            raise self._damaged("it cannot be read") from error
        except OSError as error:
            if error.errno:
                raise
            raise self._damaged("it fails its checksum") from error
