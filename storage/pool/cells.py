"""A pool's cells as the user wrote them, kept in Parquet for sheets, commands and row ids."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from labelwise.numerics.arrays import Ints
from labelwise.storage.pool.blocks import DamagedBlockError
from labelwise.storage.records import FORMAT

_BUCKETS = 32


def cell_writer(path: Path, columns: Sequence[str]) -> pq.ParquetWriter:
    fields = [(name, pa.string()) for name in columns]
    schema = pa.schema(fields, metadata={"labelwise_format": str(FORMAT)})
    return pq.ParquetWriter(path, schema, compression="zstd", write_page_checksum=True)


class Cells:
    def __init__(self, path: Path) -> None:
        self.path = path

    def take(self, rows: Ints, columns: Sequence[str]) -> list[dict[str, str]]:
        found: dict[int, dict[str, str]] = {}
        with self._open() as file:
            start = 0
            for group in range(file.num_row_groups):
                stop = start + file.metadata.row_group(group).num_rows
                wanted = rows[(rows >= start) & (rows < stop)]
                if len(wanted):
                    table = file.read_row_group(group).select(columns).take(wanted - start)
                    found.update(zip(wanted.tolist(), table.to_pylist(), strict=True))
                start = stop
        return [{name: found[row][name] or "" for name in columns} for row in rows.tolist()]

    def find(self, column: str, spellings: Sequence[str]) -> dict[str, int]:
        """Positions by id. An id whose leading zeros a spreadsheet ate is found if it is unique."""
        exact: dict[str, int] = {}
        loose: dict[str, list[int]] = {}
        wanted = pa.array({spelling.lstrip("0") for spelling in spellings}, pa.string())
        for start, ids in self._ids(column):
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
            for _, ids in self._ids(column):
                hashed = hashes(ids)
                for number, bucket in enumerate(buckets):
                    bucket.write(hashed[hashed % _BUCKETS == number].tobytes())
            for bucket in buckets:
                bucket.seek(0)
                ordered = np.sort(np.frombuffer(bucket.read(), np.uint64))
                suspects += ordered[1:][ordered[1:] == ordered[:-1]][:4].tolist()
        seen: set[str] = set()
        for _, ids in self._ids(column) if suspects else ():
            for row_id in ids.filter(
                np.isin(hashes(ids), np.array(suspects, np.uint64))
            ).to_pylist():
                if row_id in seen:
                    return str(row_id)
                seen.add(row_id)
        return None

    def _ids(self, column: str) -> Iterator[tuple[int, pa.Array]]:
        with self._open() as file:
            start = 0
            for batch in file.iter_batches(columns=[column]):
                yield start, batch.column(column)
                start += len(batch)

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(
                self.path, page_checksum_verification=True, pre_buffer=False
            ) as file:
                yield file
        except (FileNotFoundError, pa.ArrowException) as error:
            raise DamagedBlockError(str(self.path), "it cannot be read") from error
        except OSError as error:
            if error.errno:
                raise
            raise DamagedBlockError(str(self.path), "it fails its checksum") from error
