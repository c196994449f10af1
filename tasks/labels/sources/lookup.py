"""Labels from a table that has them all, revealed for the chosen rows only."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labelwise.numerics.errors import InputError
from labelwise.storage.pool.array_source import Rows, open_rows
from labelwise.storage.pool.record import PoolRecord
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.entries import Measured
from labelwise.storage.study.folder import Study
from labelwise.storage.study.settings import Settings
from labelwise.storage.tables import Batch, ReadOptions, Table
from labelwise.storage.tables.labels import labels_on
from labelwise.storage.tables.targets import require_labels
from labelwise.tasks.labels.rules import label_rules
from labelwise.tasks.labels.sources.protocol import Answer, Answers
from labelwise.tasks.pool.sources import ROW_ID, looks_up_in_pool
from labelwise.tasks.runtime.job import read_options
from labelwise.tasks.runtime.workspace import Workspace

_ABSENT = "the table of labels has an empty cell or no line for it"


@dataclass(frozen=True)
class Lookup:
    work: Workspace
    settings: Settings
    name = "labels"
    can_break_down = False

    def check(self, record: PoolRecord) -> None:
        open_labels(self.work.study, self.settings)

    def request(self, pool: Pool, rows: Sequence[int]) -> Answers:
        found = look_up(self.work, self.settings, pool, rows)
        yield [
            Answer(row, labels, None if labels else _ABSENT)
            for row in rows
            for labels in _replicates(found.get(row, []))
        ]


def _replicates(lines: list[dict[str, Measured]]) -> list[dict[str, Measured]]:
    """Lines that agree are one measurement."""
    merged: dict[str, Measured] = {}
    agree = all(merged.setdefault(name, y) == y for line in lines for name, y in line.items())
    return [merged] if agree else lines


def other_file_options(settings: Settings) -> ReadOptions:
    """The options that carry over from the pool to another file; its layout is its own."""
    layout = {"separator": None, "header": None, "sheet": None, "encoding": None}
    return read_options(settings).model_copy(update=layout)


def open_labels(
    study: Study, settings: Settings, first_files: Sequence[str] = ()
) -> tuple[Rows, list[str]]:
    """The table, and the name that it has for each target."""
    rows = open_rows(
        study.locate(str(settings.labels)),
        read_options(settings) if looks_up_in_pool(settings) else other_file_options(settings),
        expect=settings.target,
        first_files=first_files,
    )
    if len(rows.table.columns) == len(settings.target) and not rows.table.has_header:
        return rows, rows.table.columns
    for target, kind in settings.kinds.items():
        require_labels(rows.table, target, kind)
    return rows, list(settings.target)


def id_column_of(table: Table, pool: Pool) -> str | None:
    names = [name for name in (pool.record.id_column, ROW_ID) if name and table.has(name)]
    return table.find(names[0]) if names else None


def look_up(
    work: Workspace, settings: Settings, pool: Pool, rows: Sequence[int]
) -> dict[int, list[dict[str, Measured]]]:
    """By row, the labels on each of its lines."""
    in_pool = looks_up_in_pool(settings)
    order = [file.name for file in pool.record.files if file.name and in_pool]
    (table, batches), columns = open_labels(work.study, settings, order)
    key = None if in_pool else id_column_of(table, pool)
    wanted = np.array(rows, dtype=np.int64)
    targets = dict(zip(columns, settings.target, strict=True))
    rules = label_rules(settings).renamed(targets)
    labels: dict[int, list[dict[str, Measured]]] = {row: [] for row in rows}
    stems = pa.array([row_id.lstrip("0") for row_id in pool.row_ids(wanted)]) if key else None
    start = 0
    with work.monitor.bar("Looking up labels", None) as advance:
        for batch in batches:
            if key is None:
                inside = wanted[(wanted >= start) & (wanted < start + len(batch))]
                found = [(row - start, row) for row in inside.tolist()]
            else:
                found = _match_ids(batch, key, stems, pool)
            if found := [(line, row) for line, row in found if row in labels]:
                lines = labels_on(batch, np.array([line for line, _ in found]), columns, rules)
                for (_, row), each in zip(found, lines, strict=True):
                    labels[row] += [{targets[name]: each[name] for name in each}] if each else []
            start += len(batch)
            advance(len(found))
    if key is None and (start < pool.rows or (start > pool.rows and not in_pool)):
        raise InputError(
            f"{table.name} has {start:,} rows and the pool has {pool.rows:,}, so they cannot be "
            f"matched by position. Give it a {pool.record.id_column or ROW_ID} column."
        )
    return labels


def _match_ids(batch: Batch, key: str, stems: pa.Array, pool: Pool) -> list[tuple[int, int]]:
    ids = pc.utf8_trim_whitespace(batch.text(key))
    lines = pc.indices_nonzero(pc.is_in(pc.utf8_ltrim(ids, "0"), stems))
    spellings = ids.take(lines).to_pylist()
    known = pool.resolve(spellings) if spellings else {}
    pairs = zip(lines.to_pylist(), spellings, strict=True)
    return [(line, known[spelling]) for line, spelling in pairs if spelling in known]
