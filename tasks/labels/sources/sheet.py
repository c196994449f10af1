"""Labels from people: the sheet that goes out, and taking in what comes back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import numpy as np

from labelwise.numerics.errors import InputError
from labelwise.storage.pool.record import PoolRecord
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.ledger import Entry, Labels
from labelwise.storage.study.settings import Settings
from labelwise.storage.tables import ReadOptions, SheetEntry, open_table, read_sheet, write_sheet
from labelwise.tasks.labels.sources.protocol import Answers
from labelwise.tasks.pool.sources import ROW_ID
from labelwise.tasks.runtime.workspace import Workspace

SHEET = "sheet"
_SHOWN_PROBLEMS = 50


@dataclass(frozen=True)
class People:
    """Their answers come through `take_in`, in a later run or by `labelwise label`."""

    work: Workspace
    settings: Settings
    name = SHEET
    can_break_down = False

    def check(self, record: PoolRecord) -> None:
        pass

    def request(self, pool: Pool, rows: Sequence[int]) -> Answers:
        _write_requests(self.work, self.settings, pool, set(rows))
        yield from ()


@dataclass
class Intake:
    new: int = 0
    repeated: int = 0
    unlabelable: int = 0
    corrections: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def raise_problems(self) -> None:
        if self.problems:
            more = len(self.problems) - _SHOWN_PROBLEMS
            lines = self.problems[:_SHOWN_PROBLEMS] + [f"… and {more:,} more."] * (more > 0)
            raise InputError(
                f"{len(self.problems):,} line(s) were not taken in; the others were, and the file "
                "is as you left it.\n" + "\n".join(lines)
            )


def same_label(first: float, second: float) -> bool:
    """A spreadsheet keeps about ten digits when it saves a number again."""
    return math.isclose(first, second, rel_tol=1e-9)


def take_in(
    work: Workspace,
    settings: Settings,
    pool: Pool,
    path: Path,
    *,
    options: ReadOptions,
    correct: bool = False,
) -> Intake:
    """Record a filled sheet. A label that differs from the ledger's needs `correct`.

    Editing a cell of the study's own sheet after it was taken in is a correction too.
    """
    in_place = path.resolve() == work.study.sheet_path.resolve()
    source = SHEET if in_place else f"file {path.name}"
    sheet = read_sheet(
        path,
        targets=settings.target,
        resolve=pool.resolve,
        id_column=pool.record.id_column,
        options=options,
    )
    for notice in sheet.notices if not in_place else ():
        work.monitor.notice(notice)
    intake = Intake(problems=list(sheet.problems))
    row_ids = pool.row_ids(np.array([line.row for line in sheet.entries], dtype=np.int64))
    with work.study.ledger.lock:
        labels = work.study.ledger.read()
        judge = _Judge(labels, _last_from_sheet(labels) if in_place else {}, correct, intake)
        entries = []
        for line, row_id in zip(sheet.entries, row_ids, strict=True):
            about = {"row": line.row, "row_id": row_id, "source": source}
            if values := judge.accepted(line, row_id):
                entries.append(Entry.model_validate({"kind": "label", "values": values, **about}))
            elif line.unlabelable and judge.may_skip(line, row_id):
                error = "it was marked as unlabelable"
                entries.append(Entry.model_validate({"kind": "failed", "error": error, **about}))
        work.study.ledger.append(entries)
    for correction in intake.corrections:
        work.monitor.notice(correction)
    return intake


def take_in_own_sheet(work: Workspace, settings: Settings, pool: Pool) -> None:
    if work.study.sheet_path.exists():
        take_in(
            work, settings, pool, work.study.sheet_path, options=_sheet_options(settings)
        ).raise_problems()


def _sheet_options(settings: Settings) -> ReadOptions:
    return ReadOptions(header=True, decimal=settings.decimal, missing=settings.missing)


def _last_from_sheet(labels: Labels) -> dict[tuple[int | None, str], float]:
    return {
        (entry.row, target): value
        for entry in labels.entries
        if entry.source == SHEET
        for target, value in entry.values.items()
        if isinstance(value, float)
    }


@dataclass(frozen=True)
class _Judge:
    labels: Labels
    last_from_sheet: dict[tuple[int | None, str], float]
    correct: bool
    intake: Intake

    def accepted(self, line: SheetEntry, row_id: str) -> dict[str, float]:
        """The line's values that are news."""
        accepted = {}
        for target, value in line.values.items():
            held = self.labels.values.get(line.row, {}).get(target)
            before = self.last_from_sheet.get((line.row, target))
            unedited = before is not None and same_label(before, value) and not self.correct
            if not isinstance(held, float):
                self.intake.new += 1
            elif same_label(held, value) or unedited:
                self.intake.repeated += 1
                continue
            elif self.correct or before is not None:
                self.intake.corrections.append(
                    f"Row {row_id}: {target} is corrected from {held:.10g} to {value:.10g}; the "
                    "old value stays on record."
                )
            else:
                self.intake.problems.append(
                    f"{line.where}: {target} is {value:.10g}, in conflict with the {held:.10g} "
                    f"already recorded for row {row_id}. Change the cell, or replace the recorded "
                    "label with `labelwise label STUDY FILE --correct`."
                )
                continue
            accepted[target] = value
        return accepted

    def may_skip(self, line: SheetEntry, row_id: str) -> bool:
        was_skipped = any(
            entry.row == line.row and entry.kind == "failed" for entry in self.labels.entries
        )
        if line.row in self.labels.values and not was_skipped:
            self.intake.problems.append(
                f"{line.where}: row {row_id} is marked as unlabelable, but it has a label on "
                "record. Clear the cell, or type the right label."
            )
        is_news = line.row not in self.labels.values and line.row not in self.labels.failed
        self.intake.unlabelable += is_news
        return is_news


def _write_requests(work: Workspace, settings: Settings, pool: Pool, pending: set[int]) -> None:
    """Leave a sheet that lists the pending rows alone; put any other aside for a new one."""
    path = work.study.sheet_path
    if path.exists():
        if _blank_rows(settings, pool, path) == pending:
            return
        # Labels typed since the run began are taken in before their sheet is moved.
        take_in_own_sheet(work, settings, pool)
        folder = work.study.path / "sheets"
        folder.mkdir(exist_ok=True)
        names = (folder / f"to-label-{number}.csv" for number in count(1))
        path.rename(next(name for name in names if not name.exists()))
    labels = work.study.ledger.read()
    answered = labels.labelled(settings.target) | labels.failed.keys()
    rows = np.array(sorted(pending - answered), dtype=np.int64)
    cells = [text for text, _ in pool.describe(rows, work.compute.gather(pool.array, rows))]
    write_sheet(
        path,
        ids=pool.row_ids(rows),
        rows=cells,
        columns=[name for name in pool.record.columns if cells and name in cells[0]],
        targets=settings.target,
        like_decimal=pool.record.decimal,
    )


def _blank_rows(settings: Settings, pool: Pool, path: Path) -> set[int]:
    options = _sheet_options(settings)
    try:
        table = open_table(path, options, expect=[ROW_ID])
        ids = [cell for batch in table.batches() for cell in batch.text(ROW_ID).to_pylist()]
    except InputError:
        return set()
    listed = pool.resolve([spelling for cell in ids for spelling in (cell, cell.lstrip("'"))])
    filled = read_sheet(path, targets=settings.target, resolve=pool.resolve, options=options)
    return set(listed.values()) - {line.row for line in filled.entries}
