"""Labels from people: the sheet that goes out, and the sheets that have been put away."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from labelwise.numerics.errors import InputError, suggest
from labelwise.storage.pool.record import PoolRecord
from labelwise.storage.pool.stored import Pool
from labelwise.storage.records import DamagedError, key_of, read_record, write_record
from labelwise.storage.study.folder import Study
from labelwise.storage.study.settings import Settings
from labelwise.storage.tables import ReadOptions, open_table, write_sheet
from labelwise.storage.tables.names import ColumnIndex
from labelwise.tasks.labels.filled import read_filled, resolver, take_in
from labelwise.tasks.labels.intake import Intake
from labelwise.tasks.labels.matching import Origin
from labelwise.tasks.labels.sources.protocol import Answers
from labelwise.tasks.pool.sources import ROW_ID
from labelwise.tasks.runtime.workspace import Workspace

SHEET = "sheet"
_FILED = re.compile(r"to-label-(\d+)\.(csv|xlsx)")


@dataclass(frozen=True)
class People:
    """Their answers come through `take_in`, in a later run or by `labelwise label`."""

    work: Workspace
    settings: Settings
    name = SHEET
    can_break_down = False

    def check(self, record: PoolRecord) -> None:
        shown_columns(self.settings, record)

    def request(self, pool: Pool, rows: Sequence[int]) -> Answers:
        _write_requests(self.work, self.settings, pool, set(rows))
        yield from ()


class _Seen(BaseModel):
    """What the current sheet was written to show, and each filed one's size and time when read."""

    layout: str | None = None
    stamps: dict[str, tuple[int, int]] = {}


def shown_columns(settings: Settings, record: PoolRecord) -> list[str]:
    """What people see of a row: the columns of --show in their order, or else all."""
    index, shown = ColumnIndex(record.columns), list[str]()
    for text in settings.show:
        for pattern in [text] if index.matching(text) else filter(None, text.split(",")):
            if not (found := index.matching(pattern.strip())) and pattern != ROW_ID:
                raise InputError(
                    f"--show {pattern!r} names no column of the pool. "
                    f"{suggest(pattern, record.columns)}"
                )
            shown += found
    return list(dict.fromkeys(shown)) if settings.show else record.columns


def origin_of(study: Study, path: Path) -> Origin:
    """A sheet keeps its name in the ledger when it is filed."""
    if path.resolve() in [each.resolve() for each in _current(study)]:
        return Origin(SHEET, f"to-label-{_next_number(study)}{path.suffix}", is_reread=True)
    if path.resolve() in [each.resolve() for each in _filed(study)]:
        return Origin(SHEET, path.name, is_reread=True, is_filed=True)
    return Origin(f"file {path.name}")


def take_in_own_sheet(work: Workspace, settings: Settings, pool: Pool) -> None:
    """The current sheet, and any filed one that has been saved since it was last read."""
    study, intake, seen = work.study, Intake(), _seen(work.study)
    for path in [*_filed(study), *_current(study)]:
        status, origin = path.stat(), origin_of(study, path)
        stamp = (status.st_size, status.st_mtime_ns)
        if seen.stamps.get(path.name) != stamp:
            taken = take_in(work, settings, pool, path, origin, _sheet_options(settings))
            intake += taken
            if origin.is_filed and not taken.problems:
                seen.stamps[path.name] = stamp
                write_record(study.sheets_seen_path, seen)
    intake.raise_problems()


def _seen(study: Study) -> _Seen:
    with suppress(DamagedError):
        return read_record(study.sheets_seen_path, _Seen) or _Seen()
    return _Seen()


def _current(study: Study) -> list[Path]:
    """Whoever saves the sheet in the other format, beside it, has it read too."""
    return [path for path in map(study.sheet_as, ("csv", "xlsx")) if path.exists()]


def _filed(study: Study) -> list[Path]:
    paths = (path for path in study.path.glob("sheets/*") if _FILED.fullmatch(path.name))
    return sorted(paths, key=lambda path: (len(path.stem), path.name))


def _next_number(study: Study) -> int:
    return 1 + max((int(path.stem.split("-")[-1]) for path in _filed(study)), default=0)


def _sheet_options(settings: Settings) -> ReadOptions:
    return ReadOptions(header=True, decimal=settings.decimal, missing=settings.missing)


def _write_requests(work: Workspace, settings: Settings, pool: Pool, pending: set[int]) -> None:
    """Leave a sheet that lists the pending rows alone; file any other, and write a new one."""
    study, path = work.study, work.study.sheet_as(settings.sheet_format)
    layout = key_of(settings.show, settings.target)
    if current := _current(study):
        is_as_asked = (
            path in current and (_seen(study).layout or key_of((), settings.target)) == layout
        )
        if is_as_asked and _blank_rows(study, settings, pool) == pending:
            return
        # Read before the move, so that a sheet with a problem stays where it is, and again after
        # it, for what was saved in between.
        take_in_own_sheet(work, settings, pool)
        (study.path / "sheets").mkdir(exist_ok=True)
        number = _next_number(study)
        for each in current:
            each.rename(study.path / "sheets" / f"to-label-{number}{each.suffix}")
        take_in_own_sheet(work, settings, pool)
    labels = study.ledger.read()
    answered = labels.labelled(settings.target) | labels.failed.keys()
    rows = np.array(sorted(pending - answered), dtype=np.int64)
    if not len(rows):
        return
    cells = [text for text, _ in pool.describe(rows, work.compute.gather(pool.array, rows))]
    write_record(study.sheets_seen_path, _seen(study).model_copy(update={"layout": layout}))
    write_sheet(
        path,
        ids=pool.row_ids(rows),
        rows=cells,
        columns=[name for name in shown_columns(settings, pool.record) if name in cells[0]],
        targets=settings.target,
        like_decimal=pool.record.decimal,
        numeric=[column.name for column in pool.schema.columns if column.kind == "number"],
    )


def _blank_rows(study: Study, settings: Settings, pool: Pool) -> set[int]:
    options, listed, filled = _sheet_options(settings), set[int](), set[int]()
    for path in _current(study):
        try:
            table = open_table(path, options, expect=[ROW_ID])
            ids = [cell for batch in table.batches() for cell in batch.text(ROW_ID).to_pylist()]
        except InputError:
            return set()
        spellings = [spelling for cell in ids for spelling in (cell, cell.lstrip("'"))]
        listed |= set(resolver(study, pool)(spellings).values())
        filled |= {line.row for line in read_filled(study, settings, pool, path, options).entries}
    return listed - filled
