"""Labels that the user already has, in the pool's own target column or in a --known file."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from labelwise.numerics.arrays import Floats, Ints
from labelwise.numerics.errors import InputError
from labelwise.storage.pool.array_source import open_rows
from labelwise.storage.pool.blocks import Span
from labelwise.storage.pool.stored import Pool, typed_cells
from labelwise.storage.records import key_of, read_checkpoint, write_arrays
from labelwise.storage.study.entries import Cell, Labels, Measured, Place
from labelwise.storage.tables import Batch, to_raw
from labelwise.storage.tables.labels import filled_lines, labels_on
from labelwise.storage.tables.targets import label_columns
from labelwise.storage.tables.writer import FORMULA_GUARD
from labelwise.tasks.labels.edits import find_edits
from labelwise.tasks.labels.filled import raw_rows, replicate_column, replicate_number, resolver
from labelwise.tasks.labels.intake import Intake, record_lines
from labelwise.tasks.labels.matching import Line, Origin
from labelwise.tasks.labels.rules import label_rules
from labelwise.tasks.labels.sources.lookup import id_column_of, other_file_options
from labelwise.tasks.pool.sources import TableSource, own_targets
from labelwise.tasks.runtime.compute import Compute
from labelwise.tasks.runtime.job import Job

MOST_KNOWN = 50_000
_SOURCE = "known"


@dataclass
class _Known:
    where: str
    labels: dict[str, Measured]
    # None until the line has been placed by its id or its inputs.
    place: Place | None = None
    raw: Floats | None = None
    replicate: int | None = None
    # For a pool row: the inputs that the file has, and those that are not the pool's.
    shown: frozenset[str] = frozenset()
    edits: dict[str, Cell] = field(default_factory=dict)


def take_known_labels(job: Job, pool: Pool) -> None:
    """Read once for each state of the files. A value that has changed is a correction."""
    settings, ledger = job.settings, job.study.ledger
    location = settings.known and job.study.locate(settings.known)
    if not location and not pool.record.rows_with_target:
        return
    status = Path(location).stat() if location and Path(location).exists() else None
    stamp = key_of(settings.known, status and (status.st_size, status.st_mtime_ns))
    digests = [file.digest for file in pool.record.files]
    key = key_of(digests, pool.record.recipe, stamp, repr(label_rules(settings)))
    marker = job.study.pool_folder / "known.npz"
    before, _ = read_checkpoint(marker) or ({}, {})
    taken = partial(_count, ledger.read())
    if (before.get("key"), before.get("taken")) == (
        key,
        taken(),
    ) and pool.record.origin != "memory":
        return
    own = [] if taken() and job.pool_is_away else list(_from_pool(job, pool))
    filed = _from_file(job, pool, location) if location and (status or not taken()) else []
    # Other --features must not move the lines of a file that is as it was.
    is_same = before.get("stamp") == stamp and len(before["places"]) == len(filed)
    _place(job, pool, filed, before["places"] if is_same else None)
    intake = _record(job, pool, own, "pool") + _record(job, pool, filed, "file")
    if intake.new:
        outside = len({known.place for known in filed if isinstance(known.place, str)})
        job.monitor.notice(
            f"Took in {intake.new:,} labels that you already had, with {outside:,} rows from "
            "outside the pool. They are not bought again, and cost none of the budget."
        )
    for notice in intake.news:
        job.monitor.notice(notice)
    intake.raise_problems()
    places = [known.place for known in filed]
    write_arrays(marker, {"key": key, "taken": taken(), "stamp": stamp, "places": places}, {})


def _count(labels: Labels) -> int:
    return sum(entry.source == _SOURCE for entry in labels.entries)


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
    was_partly_filled = not job.settings.known and _count(job.study.ledger.read())
    if filled in (0, pool.rows) and not (filled and was_partly_filled):
        return
    _check_count(filled, f"Hide the pool's own with --ignore {target!r}, or blank some.")
    table, start = TableSource(job.workspace, job.settings, job.given.pool, pool.record).table, 0
    targets, rules = own_targets(table, job.settings), label_rules(job.settings)
    for batch in table.batches():
        lines = filled_lines(batch, targets, rules)
        for line, labels in zip(
            lines.tolist(), labels_on(batch, lines, targets, rules), strict=True
        ):
            yield _Known(batch.where(line), labels, start + line)
        start += len(batch)


def _from_file(job: Job, pool: Pool, location: str) -> list[_Known]:
    settings, rules = job.settings, label_rules(job.settings)
    table, batches = open_rows(location, other_file_options(settings), expect=settings.target)
    targets = [name for name, kind in rules.kinds.items() if label_columns(table, name, kind)]
    if not targets:
        table.find(settings.target[0])
    key, numbered = id_column_of(table, pool), replicate_column(table.columns, pool, settings)
    has_inputs = key is None or not pool.schema.lacking(table)
    found: list[_Known] = []
    for batch in batches:
        lines = filled_lines(batch, targets, rules)
        _check_count(len(found) + len(lines), "Give --known a sample of them.")
        raw = to_raw(pool.schema, batch, grow=False) if has_inputs else None
        numbers = batch.text(numbered).to_pylist() if numbered else [""] * len(batch)
        part = [
            _Known(batch.where(line), labels, replicate=replicate_number(numbers[line]))
            for line, labels in zip(
                lines.tolist(), labels_on(batch, lines, targets, rules), strict=True
            )
        ]
        for known, row in zip(part, () if raw is None else raw[lines], strict=False):
            known.raw = row
        if key and part:
            _place_by_id(job, pool, part, batch, lines, key)
        found += part
    return found


def _place_by_id(
    job: Job, pool: Pool, part: list[_Known], batch: Batch, lines: Ints, key: str
) -> None:
    ids = [
        cell.strip().removeprefix(FORMULA_GUARD) for cell in batch.text(key).take(lines).to_pylist()
    ]
    positions, held = resolver(job.study, pool)([*filter(None, ids)]), job.study.ledger.read()
    for known, name in zip(part, ids, strict=True):
        if name not in positions and known.raw is None:
            raise InputError(
                f"{known.where}: the id {name!r} is not in the pool. Correct it, or add the input "
                "columns to use the row as a label from outside the pool."
            )
        is_named = name and (pool.record.id_column or name in held.measurements)
        known.place = positions.get(name, name if is_named else None)
    inside = [place for place, name in enumerate(ids) if name in positions]
    asked = raw_rows(job.compute, pool, [positions[ids[place]] for place in inside])
    columns = [column for column in pool.schema.columns if batch.table.has(column.name)]
    shown = frozenset(column.name for column in columns)
    if inside and part[0].raw is not None:
        differs = (np.array([part[place].raw for place in inside]) != asked).any(axis=0)
        columns = [each for each, flag in zip(pool.schema.columns, differs, strict=True) if flag]
    present = [column.name for column in columns if column.name in shown]
    cells = {name: batch.text(name).take(lines[inside]).to_pylist() for name in present}
    edits = find_edits(pool.schema.columns, asked, cells, job.settings.missing)
    for line, known in enumerate(part[place] for place in inside):
        known.shown, known.edits = shown, edits.inputs[line]
        if not known.edits and line not in edits.faults:
            continue
        # A position with other inputs is that of another pool, as in another study's export.
        if not pool.record.id_column and known.raw is not None and not _is_held(known, held):
            known.place, known.shown, known.edits = None, frozenset(), {}
        elif line in edits.faults:
            raise InputError(f"{known.where}: {edits.faults[line]}")


def _is_held(known: _Known, labels: Labels) -> bool:
    assert known.place is not None
    measurements = labels.measurements.get(known.place, {}).values()
    past = [
        pair for each in measurements for entry in each.history for pair in entry.measured.items()
    ]
    return any(each.inputs == known.edits != {} for each in measurements) or all(
        pair in past for pair in known.labels.items()
    )


def _place(job: Job, pool: Pool, filed: list[_Known], before: list[Place] | None) -> None:
    """A line with no id is the pool row that it equals, or else a row outside the pool."""
    columns, held = pool.schema.columns, job.study.ledger.read().measurements
    loose = {at: known for at, known in enumerate(filed) if known.place is None}
    if before is not None:
        for at, known in loose.items():
            known.place = before[at]
        inside = [known for known in loose.values() if isinstance(known.place, int)]
        rows = [known.place for known in inside if isinstance(known.place, int)]
        for known, row in zip(inside, raw_rows(job.compute, pool, rows), strict=True):
            own, pools = (typed_cells(columns, np.asarray(each)) for each in (known.raw, row))
            known.shown = frozenset(own)
            known.edits = {name: cell for name, cell in own.items() if cell != pools[name]}
        return
    alike: dict[str, list[_Known]] = defaultdict(list)
    for known in loose.values():
        alike[f"outside-{key_of(typed_cells(columns, np.asarray(known.raw)))}"].append(known)
    # Format 1 took the first of equal lines for a pool row, and numbered the others.
    _match_by_inputs(job.compute, pool, list(loose.values()))
    for name, lines in alike.items():
        if name in held and not any(known.place in held for known in lines):
            lines[0].place = name
        rest = [known for known in lines if known.place is None]
        for number, known in enumerate(rest, 1 + (lines[0].place == name)):
            numbered = f"{name}-{number}" if number > 1 else name
            is_first = numbered in held or lines[0].place is None
            known.place = numbered if is_first else lines[0].place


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
                waiting[digest].pop(0).place = row

    search = partial(_matching_rows, dict(Counter(digests)), len(pool.schema.columns))
    compute.each(search, pool.array.spans(), take)


def _record(job: Job, pool: Pool, found: list[_Known], file: str) -> Intake:
    if not found:
        return Intake()
    rows = [known.place for known in found if isinstance(known.place, int)]
    row_ids: dict[Place, str] = dict(zip(rows, pool.row_ids(np.array(rows, int)), strict=True))
    lines = []
    for known in found:
        assert known.place is not None
        name = row_ids.get(known.place, str(known.place))
        line = Line(known.place, name, known.where, known.labels, replicate=known.replicate)
        if isinstance(known.place, str):
            known.edits = typed_cells(pool.schema.columns, np.asarray(known.raw))
            known.shown = frozenset(known.edits)
        lines.append(replace(line, shown=known.shown, inputs=known.edits))
    origin = Origin(_SOURCE, file, is_reread=True, overrides=True)
    return record_lines(job.study.ledger, origin, lines)
