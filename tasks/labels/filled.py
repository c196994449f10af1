"""Take in a sheet that people have filled, each label for its row and where it was measured."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from labelwise.numerics.arrays import Floats
from labelwise.storage.pool.stored import Pool, raw_row, typed_cells
from labelwise.storage.study.folder import Study
from labelwise.storage.study.settings import Settings
from labelwise.storage.tables import ReadOptions, Sheet, SheetEntry, read_sheet
from labelwise.storage.tables.names import ColumnIndex
from labelwise.storage.tables.writer import FORMULA_GUARD
from labelwise.tasks.labels.edits import Edits, find_edits
from labelwise.tasks.labels.intake import Intake, record_lines
from labelwise.tasks.labels.matching import Line, Origin
from labelwise.tasks.labels.rules import label_rules
from labelwise.tasks.runtime.compute import Compute
from labelwise.tasks.runtime.workspace import Workspace

REPLICATE = "replicate"


def resolver(study: Study, pool: Pool) -> Callable[[list[str]], dict[str, int]]:
    """Pool positions by id. A sheet that went out before --id changed keeps its own ids."""
    named = study.named_rows()
    return lambda ids: {name: named[name] for name in ids if name in named} | pool.resolve(ids)


def read_filled(
    study: Study, settings: Settings, pool: Pool, path: Path, options: ReadOptions
) -> Sheet:
    # The study's own sheet may have gone out for a target that has since been dropped.
    is_own = study.path in path.parents[:2] and path.name.startswith(study.sheet_path.stem)
    return read_sheet(
        path,
        targets=settings.target,
        resolve=resolver(study, pool),
        id_column=pool.record.id_column,
        options=options,
        rules=label_rules(settings),
        former=set().union(*study.ledger.read().values.values()) if is_own else (),
    )


def replicate_column(columns: Sequence[str], pool: Pool, settings: Settings) -> str | None:
    """The column that numbers a row's measurements, unless the study has one of that name."""
    is_taken = ColumnIndex([*pool.record.columns, *settings.target]).get(REPLICATE)
    return ColumnIndex(columns).get(f"label_{REPLICATE}" if is_taken else REPLICATE)


def replicate_number(cell: str) -> int | None:
    digits = cell.strip().removesuffix(".0")
    return int(digits) or None if digits.isdecimal() and len(digits) < 10 else None


def take_in(
    work: Workspace,
    settings: Settings,
    pool: Pool,
    path: Path,
    origin: Origin,
    options: ReadOptions,
) -> Intake:
    sheet = read_filled(work.study, settings, pool, path, options)
    intake = Intake(
        problems=list(sheet.problems), notices=[] if origin.is_reread else sheet.notices
    )
    if sheet.entries:
        lines = _lines(work, settings, pool, sheet.entries, intake.problems)
        intake += record_lines(work.study.ledger, origin, lines)
    if intake.new and (percent := sorted({t for each in sheet.entries for t in each.percent})):
        intake.notices.append(f"Percentages of {', '.join(percent)} are fractions: 85% is 0.85.")
    for notice in intake.news:
        work.monitor.notice(notice)
    return intake


def _lines(
    work: Workspace, settings: Settings, pool: Pool, entries: list[SheetEntry], problems: list[str]
) -> list[Line]:
    rows = np.array([entry.row for entry in entries], dtype=np.int64)
    index, columns = ColumnIndex(list(entries[0].cells)), pool.schema.columns
    cells = {
        column.name: [entry.cells[found] for entry in entries]
        for column in columns
        if (found := index.get(column.name) or index.get(FORMULA_GUARD + column.name))
    }
    asked = raw_rows(work.compute, pool, rows.tolist())
    kept = [name for name in cells if name in pool.record.text_columns]
    written = pool.cells.take(rows, kept) if kept else ()
    edits = find_edits(columns, asked, cells, settings.missing, written)
    _check_ids(work, pool, asked, edits)
    numbered = replicate_column(list(entries[0].cells), pool, settings)
    lines, shown = [], frozenset(cells)
    for place, (entry, row_id) in enumerate(zip(entries, pool.row_ids(rows), strict=True)):
        if place in edits.faults and entry.values:
            problems.append(f"{entry.where}: {edits.faults[place]}")
            continue
        number = replicate_number(entry.cells[numbered]) if numbered else None
        said = (entry.values, entry.skipped, entry.percent, shown, edits.inputs[place], number)
        lines.append(Line(entry.row, row_id, entry.where, *said))
    return lines


def raw_rows(compute: Compute, pool: Pool, rows: list[int]) -> Floats:
    """The inputs of rows that may repeat."""
    distinct, places = np.unique(np.array(rows, dtype=np.int64), return_inverse=True)
    return compute.gather(pool.array, distinct)[places, : len(pool.schema.columns)]


def _check_ids(work: Workspace, pool: Pool, asked: Floats, edits: Edits) -> None:
    """A line whose inputs are those of another row that was asked for has the wrong id."""
    suspects = [place for place, inputs in enumerate(edits.inputs) if len(inputs) > 1]
    if not suspects or not (named := work.study.named_rows()):
        return
    columns, others = pool.schema.columns, raw_rows(work.compute, pool, list(named.values()))
    for place in suspects:
        typed = raw_row(columns, typed_cells(columns, asked[place]) | edits.inputs[place])
        alike = np.isclose(others, typed, rtol=1e-6, atol=0, equal_nan=True).all(axis=1)
        if alike.any():
            edits.faults[place] = (
                f"the inputs on this line are those of row {list(named)[int(alike.argmax())]}, "
                "and not of its own id. Was a column sorted alone? Correct the id or the inputs."
            )
