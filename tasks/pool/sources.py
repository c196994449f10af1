"""Where a pool comes from. Each source knows its columns cheaply, and can store its rows."""

import hashlib
import zlib
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from labelwise.numerics.arrays import Floats
from labelwise.numerics.errors import InputError
from labelwise.storage.pool import array_source
from labelwise.storage.pool.blocks import absent_chunks, filesystem, suits_spans
from labelwise.storage.pool.cell_types import judge_cells
from labelwise.storage.pool.mirror import local_copy
from labelwise.storage.pool.record import PoolRecord, SourceFile
from labelwise.storage.pool.stored import pool_cells, values_name, write_values
from labelwise.storage.records import key_of
from labelwise.storage.study.folder import Study
from labelwise.storage.study.settings import Settings
from labelwise.storage.tables import (
    Column,
    Packing,
    ReadOptions,
    Schema,
    Table,
    frame_table,
    infer_schema,
    open_table,
)
from labelwise.storage.tables.labels import LabelRules
from labelwise.storage.tables.targets import label_columns
from labelwise.tasks.pool.ingestion import converted, ingest
from labelwise.tasks.runtime.job import read_options
from labelwise.tasks.runtime.workspace import Workspace

ROW_ID = "row_id"
# Above this size, only the columns that the Zarr pool lacks are kept as written.
ALL_TEXT_BYTES = 200 * 2**20


class Source(Protocol):
    def describe(self) -> PoolRecord:
        """The columns, without reading every row."""

    def files(self, *, digests: bool) -> list[SourceFile]:
        """What shows whether the source has changed; empty if nothing does."""

    def parts(self, record: PoolRecord) -> Iterator[Floats]:
        """The raw rows in order, with nothing stored. At their end `record` has every level."""

    def store(self, generation: int, earlier: PoolRecord | None) -> PoolRecord:
        """Store the rows; as `earlier` read them, if it is given."""


def changed_pool(cause: str) -> InputError:
    return InputError(
        f"The pool has changed since this study chose rows from it: {cause}. Its labels belong to "
        "the old rows, so put the old pool back, or start a new study and bring the labels along "
        "with --known. Nothing was changed."
    )


def looks_up_in_pool(settings: Settings) -> bool:
    return settings.pool is not None and settings.labels == settings.pool


def choose_columns(table: Table, settings: Settings, *, schema: Schema | None = None) -> PoolRecord:
    """Sort a table's columns into features, id, cost and targets. `schema` spares the inference."""
    targets = [each for pair in settings.kinds.items() for each in label_columns(table, *pair)]
    named_id = settings.id or (ROW_ID if table.has(ROW_ID) else None)
    id_column = table.find(named_id) if named_id else None
    cost = table.find(settings.cost) if settings.cost else None
    features = table.select(settings.features)
    not_inputs = [*targets, *table.select(settings.ignore), *filter(None, [id_column])]
    if cost and cost not in [table.find(name) for name in settings.features if table.has(name)]:
        not_inputs.append(cost)
    if schema is None:
        schema = infer_schema(
            table,
            features=settings.features,
            exclude=not_inputs,
            categorical=settings.categorical,
            numeric=settings.numeric,
        )
    else:
        wanted = set(features or table.columns).difference(not_inputs)
        schema.columns = [column for column in schema.columns if column.name in wanted]
    if not schema.columns:
        raise InputError(f"{table.name} has no column left to learn from. Check --ignore.")
    notices = [f"Column {name!r} is left out: {why}." for name, why in schema.left_out.items()]
    inputs = [column.name for column in schema.columns]
    for target in settings.target:
        for near in () if table.has(target) else get_close_matches(target, inputs, 1, 0.8):
            notices.append(
                f"The pool has no column {target!r}, and {near!r} is an input. If you meant "
                f"--target {near!r}, give that before labelling."
            )
    schema.missing, schema.format = tuple(settings.missing), 2
    if cost:
        schema.columns.append(Column(name=cost, kind="number"))
    return PoolRecord(
        origin="table",
        rows=0,
        table_schema=schema.model_dump(mode="json"),
        has_cost=cost is not None,
        columns=[name for name in table.columns if name not in targets],
        id_column=id_column,
        notices=notices,
    )


def _is_format_1(record: PoolRecord | None) -> bool:
    """Such a study took frames and arrays as stored, and must find the same values again."""
    return record is not None and Schema.model_validate(record.table_schema).format == 1


class TableSource:
    """A file, a folder of files or a data frame, read into the study."""

    def __init__(
        self, work: Workspace, settings: Settings, frame: Any, earlier: PoolRecord | None
    ) -> None:
        self._work, self._settings = work, settings
        if frame is not None:
            options = ReadOptions() if _is_format_1(earlier) else read_options(settings)
            self._root, self.table = Path(), frame_table(frame, options)
            return
        self._root = local_copy(
            work.study.locate(str(settings.pool)), work.study.pool_folder / "source"
        )
        named = [*settings.target, *settings.features, *settings.ignore, settings.id, settings.cost]
        self.table = open_table(
            self._root,
            read_options(settings),
            expect=[name for name in named if name],
            first_files=[file.name for file in earlier.files if file.name] if earlier else (),
        )

    def describe(self) -> PoolRecord:
        record = choose_columns(self.table, self._settings)
        record.origin = "table" if self.table.files else "memory"
        return record

    def files(self, *, digests: bool) -> list[SourceFile]:
        return [describe_file(path, self._root, digest=digests) for path in self.table.files]

    def parts(self, record: PoolRecord) -> Iterator[Floats]:
        return (raw for _, raw in converted(self.table, record))

    def store(self, generation: int, earlier: PoolRecord | None) -> PoolRecord:
        settings = self._settings
        record = earlier.model_copy(deep=True) if earlier else self.describe()
        columns = Schema.model_validate(record.table_schema).columns
        stored, blocks = {column.name for column in columns}, {column.block for column in columns}
        size = sum(file.size for file in self.files(digests=False))
        names = [name for name in record.columns if self.table.has(name) and name not in blocks]
        record.cell_types, too_long = judge_cells(self.table, names, columns)
        all_text = self.table.files and size <= ALL_TEXT_BYTES
        record.text_columns = [
            name for name in names if all_text or name not in stored or name in too_long
        ]
        record.decimal = self.table.decimal
        targets = [] if looks_up_in_pool(settings) else own_targets(self.table, settings)
        ingest(self._work, self.table, record, generation, targets, LabelRules(settings.kinds))
        cells = pool_cells(self._work.study, generation)
        if record.id_column:
            record.id_checksum = _id_checksum(cells.ids(record.id_column), earlier)
        if record.id_column and (twice := cells.repeated_id(record.id_column)) is not None:
            raise InputError(
                f"The id {twice!r} stands on more than one row of column {record.id_column!r}. "
                "Make the ids unique, or name another column with --id."
            )
        return record


def own_targets(table: Table, settings: Settings) -> list[str]:
    """The targets that the pool has a column for, unless --ignore hides it."""
    hidden = table.select(settings.ignore)
    return [name for name in settings.target if table.has(name) and table.find(name) not in hidden]


def _id_checksum(pieces: Iterator[tuple[int, pa.Array]], earlier: PoolRecord | None) -> int:
    """It is also compared where the earlier pool ended."""
    checksum = 0

    def carried(spellings: Sequence[str]) -> int:
        return zlib.crc32("\0".join([*spellings, ""]).encode(), checksum)

    for start, ids in pieces:
        spellings = ids.to_pylist()
        old = earlier.rows - start if earlier else 0
        if earlier and 0 < old <= len(ids) and carried(spellings[:old]) != earlier.id_checksum:
            raise changed_pool("its ids are not the same")
        checksum = carried(spellings)
    return checksum


def describe_file(path: Path, root: Path, *, digest: bool) -> SourceFile:
    status = path.stat()
    described = SourceFile(
        name="" if path == root else path.relative_to(root).as_posix(),
        size=status.st_size,
        modified=status.st_mtime_ns,
    )
    if digest:
        with path.open("rb") as file:
            described.digest = hashlib.file_digest(file, "sha256").hexdigest()
    return described


class ArraySource:
    """Numbers alone. An array in memory is copied into the study; one at `url` stays there,
    unless it is chunked by columns, which would make every pass slow.
    """

    def __init__(
        self, study: Study, settings: Settings, array: Any, url: str | None = None
    ) -> None:
        self._study, self._settings, self._url = study, settings, url
        self._array = array_source.open_users_zarr(url) if url else array_source.sliceable(array)
        self._names = array_source.column_names(self._array)

    def describe(self) -> PoolRecord:
        settings = self._settings
        if settings.id or settings.categorical:
            raise InputError(
                "An array's rows are named by position and its columns are numbers. Drop --id "
                "and --categorical, or give the pool as a table."
            )
        table = array_source.named_table(np.zeros((1, len(self._names))), self._names)
        table.name = self._url or "The array"
        schema = Schema(columns=[Column(name=name, kind="number") for name in self._names])
        schema.packing = Packing.of(self._array, settings.missing)
        record = choose_columns(table, settings, schema=schema)
        used = [column["name"] for column in record.table_schema["columns"]]
        record.origin, record.id_column = ("zarr" if self._url else "memory"), None
        record.rows = int(self._array.shape[0])
        record.zarr_columns = [self._names.index(name) for name in used]
        return record

    def files(self, *, digests: bool) -> list[SourceFile]:
        if self._url is None:
            return []
        found, path = filesystem(self._url)
        listing = sorted(
            (name.removeprefix(path), info["size"], str(info.get("mtime") or info.get("ETag")))
            for name, info in found.find(path, detail=True).items()
        )
        return [SourceFile(name="", size=len(listing), modified=int(key_of(listing), 16))]

    def parts(self, record: PoolRecord) -> Iterator[Floats]:
        columns = record.zarr_columns or []
        parts = array_source.slices(self._array, Schema.model_validate(record.table_schema).packing)
        return (np.take(part, columns, axis=1) for part in parts)

    def store(self, generation: int, earlier: PoolRecord | None) -> PoolRecord:
        record = self.describe()
        if earlier and _is_format_1(earlier):
            record.table_schema = earlier.table_schema
        url, columns = self._study.array_url(values_name(generation)), record.zarr_columns or []
        if self._url is None:
            write_values(url, len(columns), self.parts(record))
            record.zarr_columns = None
            return record
        if not suits_spans(self._array):
            packing = Schema.model_validate(record.table_schema).packing
            parts = array_source.slices_by_way_of(self._study.path, self._array, packing)
            write_values(url, len(columns), (np.take(part, columns, axis=1) for part in parts))
            record.origin, record.zarr_columns = "table", None
        if absent := absent_chunks(self._url):
            record.notices.append(
                f"{absent:,} chunks of {self._url} are missing, and read as its fill value "
                f"{self._array.fill_value}. If they were lost, restore them before labelling."
            )
        return record
