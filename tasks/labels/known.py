"""Labels that the user already has, in the pool's own target column or in a --known file."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from labelwise.numerics.arrays import Floats, Ints
from labelwise.numerics.errors import InputError
from labelwise.storage.pool.array_source import open_rows
from labelwise.storage.pool.blocks import Span
from labelwise.storage.pool.stored import Pool, typed_cells
from labelwise.storage.records import key_of, read_checkpoint, write_arrays
from labelwise.storage.study.ledger import Cell, Entry, Ledger
from labelwise.storage.study.settings import Settings
from labelwise.storage.tables import Batch, to_raw
from labelwise.tasks.labels.sources.lookup import id_column_of, other_file_options
from labelwise.tasks.labels.sources.sheet import same_label
from labelwise.tasks.pool.sources import TableSource, own_targets
from labelwise.tasks.runtime.compute import Compute
from labelwise.tasks.runtime.job import Job
from labelwise.tasks.runtime.monitor import Monitor

MOST_KNOWN = 50_000
_SOURCE = "known"


@dataclass
class _Known:
    where: str
    values: dict[str, float]
    row: int | None = None
    row_id: str | None = None
    raw: Floats | None = None


def take_known_labels(job: Job, pool: Pool) -> None:
    """Read once for each state of the files. A value that has changed is a correction."""
    location = job.settings.known and job.study.locate(job.settings.known)
    if not location and not pool.record.rows_with_target:
        return
    status = Path(location).stat() if location and Path(location).exists() else None
    key = key_of(
        [file.digest for file in pool.record.files],
        pool.record.recipe,
        job.settings.known,
        status and (status.st_size, status.st_mtime_ns),
        job.study.ledger.path.exists(),
    )
    marker = job.study.pool_folder / "known.npz"
    header, _ = read_checkpoint(marker) or ({}, {})
    if header.get("key") == key and pool.record.origin != "memory":
        return
    have_them = any(entry.source == _SOURCE for entry in job.study.ledger.read().entries)
    found = [] if have_them and job.pool_is_away else list(_from_pool(job, pool))
    if location and (status or not have_them):
        found += _from_file(job.compute, job.settings, pool, location)
    _record(job.study.ledger, job.monitor, pool, found)
    write_arrays(marker, {"key": key}, {})


def _labelled_lines(batch: Batch, targets: list[str]) -> Iterator[tuple[int, dict[str, float]]]:
    table = np.column_stack([batch.numbers(target) for target in targets])
    for line in np.flatnonzero(~np.isnan(table).all(axis=1)).tolist():
        named = zip(targets, table[line].tolist(), strict=True)
        yield line, {target: value for target, value in named if not np.isnan(value)}


def _check_count(count: int, remedy: str) -> None:
    if count > MOST_KNOWN:
        raise InputError(f"More than {MOST_KNOWN:,} labels are known already. {remedy}")


def _from_pool(job: Job, pool: Pool) -> Iterator[_Known]:
    filled, target = pool.record.rows_with_target, job.settings.target[0]
    if filled == pool.rows and job.given.pool is None and not job.study.rounds():
        job.monitor.notice(
            f"The pool has {target!r} on every row, and those values stay hidden. To reveal them "
            "for the chosen rows, give the pool file as --labels."
        )
    if filled in (0, pool.rows) and not (filled and _was_partly_filled(job)):
        return
    _check_count(filled, f"Hide the pool's own with --ignore {target!r}, or blank some.")
    table, start = TableSource(job.workspace, job.settings, job.given.pool, pool.record).table, 0
    for batch in table.batches():
        for line, values in _labelled_lines(batch, own_targets(table, job.settings)):
            yield _Known(batch.where(line), values, row=start + line)
        start += len(batch)


def _was_partly_filled(job: Job) -> bool:
    known = (entry.source == _SOURCE for entry in job.study.ledger.read().entries)
    return not job.settings.known and any(known)


def _from_file(compute: Compute, settings: Settings, pool: Pool, location: str) -> list[_Known]:
    table, batches = open_rows(location, other_file_options(settings), expect=settings.target)
    targets = [target for target in settings.target if table.has(target)]
    table.find((targets or settings.target)[0])
    key = id_column_of(table, pool)
    has_inputs = key is None or all(table.has(column.name) for column in pool.schema.columns)
    found: list[_Known] = []
    for batch in batches:
        raw = to_raw(pool.schema, batch, grow=False) if has_inputs else None
        ids = batch.text(key).to_pylist() if key else None
        for line, values in _labelled_lines(batch, targets):
            known = _Known(batch.where(line), values, raw=None if raw is None else raw[line])
            known.row_id = ids[line].strip() if ids else None
            found.append(known)
        _check_count(len(found), "Give --known a sample of them.")
    positions = pool.resolve([known.row_id for known in found if known.row_id]) if key else {}
    for known in found:
        known.row = positions.get(known.row_id or "")
        if known.row is None and known.raw is None:
            raise InputError(
                f"{known.where}: the id {known.row_id!r} is not in the pool. Correct it, or add "
                "the input columns to use the row as a label from outside the pool."
            )
    _match_by_inputs(compute, pool, [known for known in found if not known.row_id])
    return found


def _row_hashes(raw: Floats) -> Ints:
    bits = np.ascontiguousarray(np.nan_to_num(raw, nan=np.inf) + 0.0).view(np.uint64)
    hashes = np.zeros(len(raw), dtype=np.uint64)
    for column in bits.T:
        hashes = (hashes ^ column) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def _matching_rows(wanted: dict[int, int], width: int, span: Span) -> list[tuple[int, int]]:
    hashes = _row_hashes(span.read()[:, :width])
    left, matches = dict(wanted), []
    for offset in np.flatnonzero(np.isin(hashes, np.array(list(wanted), np.uint64))).tolist():
        if left[digest := int(hashes[offset])]:
            left[digest] -= 1
            matches.append((digest, span.start + offset))
    return matches


def _match_by_inputs(compute: Compute, pool: Pool, unplaced: list[_Known]) -> None:
    """A known row that equals a pool row is that row, and is not bought again."""
    if not unplaced:
        return
    waiting: dict[int, list[_Known]] = defaultdict(list)
    digests = _row_hashes(np.array([known.raw for known in unplaced])).tolist()
    for digest, known in zip(digests, unplaced, strict=True):
        waiting[digest].append(known)

    def take(matches: list[tuple[int, int]]) -> None:
        for digest, row in matches:
            if waiting[digest]:
                waiting[digest].pop(0).row = row

    search = partial(_matching_rows, dict(Counter(digests)), len(pool.schema.columns))
    compute.each(search, pool.array.spans(), take)


def _record(ledger: Ledger, monitor: Monitor, pool: Pool, found: list[_Known]) -> None:
    labels = ledger.read()
    # Compared with what this source last said, so that a later correction is not undone.
    said = {
        (entry.row is None, entry.row_id, target): value
        for entry in labels.entries
        if entry.source == _SOURCE
        for target, value in entry.values.items()
    }
    rows = np.array([known.row for known in found if known.row is not None], dtype=np.int64)
    row_ids = dict(zip(rows.tolist(), pool.row_ids(rows), strict=True))
    repeats: Counter[str] = Counter()
    given: dict[tuple[str, str], float] = {}
    entries = []
    for known in found:
        inputs: dict[str, Cell] | None = None
        if known.row is not None:
            row_id = row_ids[known.row]
        else:
            assert known.raw is not None
            inputs = typed_cells(pool.schema.columns, known.raw)
            repeats[name := known.row_id or f"outside-{key_of(inputs)}"] += 1
            row_id = name if repeats[name] == 1 else f"{name}-{repeats[name]}"
        for target, value in known.values.items():
            if not same_label(given.setdefault((row_id, target), value), value):
                raise InputError(
                    f"{known.where}: {target} is {value:.10g}, but row {row_id} was given "
                    f"{given[row_id, target]:.10g} before. Keep only the right one."
                )
        outside = known.row is None
        if any(said.get((outside, row_id, name)) != value for name, value in known.values.items()):
            about = {"row": known.row, "row_id": row_id, "source": _SOURCE, "inputs": inputs}
            entries.append(Entry.model_validate({"kind": "label", "values": known.values, **about}))
    ledger.append(entries)
    if entries:
        outside_count = sum(entry.row is None for entry in entries)
        monitor.notice(
            f"Took in {len(entries):,} labels that you already had, {outside_count:,} of them "
            "from outside the pool. They are not bought again, and cost none of the budget."
        )
