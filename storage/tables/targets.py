"""A target's labels in a table, whatever its kind."""

import math
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labelwise.numerics.arrays import Bools, Floats, Ints
from labelwise.numerics.errors import InputError
from labelwise.storage.kinds import Curve, Label, LabelError, Number, TargetKind
from labelwise.storage.kinds.number import CLASSES_HINT
from labelwise.storage.tables.table import Batch, Table
from labelwise.storage.tables.values.cells import fold, is_missing, quoted, to_mask

# Fewer, such as y1 and y2, are more likely inputs than the points of a curve y.
_FEWEST_POINTS = 4
_POSITION = re.compile(r"(?:(?<![^\W_])-)?\d+(?:\.\d+)?(?:e[-+]?\d+)?", re.I)


def label_columns(table: Table, target: str, kind: TargetKind) -> list[str]:
    """The column of the target's name, or a curve's row of columns. Empty if there is neither."""
    if table.has(target):
        return [table.find(target)]
    if not isinstance(kind, Curve):
        return []
    first, is_range, last = kind.columns.partition("..")
    if is_range and table.has(first) and table.has(last):
        start, stop = (table.columns.index(table.find(end)) for end in (first, last))
        return table.columns[start : stop + 1]
    if kind.columns:
        return table.matching(kind.columns)
    point = re.compile(rf"{re.escape(fold(target))}[ .:@(\[]*(\w=)?{_POSITION.pattern}\D{{0,8}}")
    points = [name for name in table.columns if point.fullmatch(fold(name))]
    # A file that was sorted by name has y_10 before y_2.
    if len(set(positions := [_position(name) for name in points])) == len(points):
        points = [name for _, name in sorted(zip(positions, points, strict=True))]
    return points if len(points) >= _FEWEST_POINTS else []


def require_labels(table: Table, target: str, kind: TargetKind) -> None:
    """Refuse a table that has no column for the target, and suggest another."""
    if label_columns(table, target, kind):
        return
    if not isinstance(kind, Curve):
        table.find(target)
    raise InputError(
        f"{table.name} has no column {target!r}, nor a row of columns such as {target}_1, "
        f"{target}_2 and so on. Name the curve's columns, as in --curve '{target}=FIRST..LAST'."
    )


def _position(column: str) -> float:
    return float((_POSITION.findall(column) or [math.nan])[-1])


def point_positions(columns: Sequence[str]) -> list[float] | None:
    """The times or wavelengths in the names of a curve's columns, if each has one of its own."""
    positions = [_position(name) for name in columns]
    is_sound = all(map(math.isfinite, positions)) and len(set(positions)) == len(positions) > 1
    return positions if is_sound else None


def read_cell(cell: str, kind: TargetKind, missing: Sequence[str] = ()) -> Label | None:
    """A class may be called "none" or "NA". Otherwise such a word is no label."""
    try:
        return kind.parse(cell)
    except LabelError:
        if is_missing(cell, missing):
            return None
        raise


def filled(batch: Batch, target: str, kind: TargetKind) -> Bools:
    """Which lines have something for a label. Only a number is checked as well."""
    column = label_columns(batch.table, target, kind)[0]
    if isinstance(kind, Number):
        return np.asarray(~np.isnan(_numbers(batch, column)))

    def is_blank(cell: str) -> bool:
        try:
            return read_cell(cell, kind, batch.table.options.missing) is None
        except LabelError:
            return False

    text = batch.text(column)
    blanks = [cell for cell in pc.unique(text).to_pylist() if len(cell) < 40 and is_blank(cell)]
    return ~to_mask(pc.is_in(text, pa.array(blanks, text.type)))


def read_labels(batch: Batch, target: str, kind: TargetKind, lines: Ints) -> list[Label | None]:
    """The labels on some lines of a batch. A wrong one is refused by its line."""
    columns = label_columns(batch.table, target, kind) or [batch.table.find(target)]
    if isinstance(kind, Number):
        return [kind.parse(number) for number in _numbers(batch, columns[0])[lines].tolist()]
    if len(columns) > 1:
        cells = np.column_stack([batch.numbers(name)[lines] for name in columns]).tolist()
    else:
        cells = batch.text(columns[0]).take(pa.array(lines, pa.int64())).to_pylist()
    labels, problems = [], []
    for line, cell in zip(lines.tolist(), cells, strict=True):
        try:
            is_text, missing = isinstance(cell, str), batch.table.options.missing
            labels.append(read_cell(cell, kind, missing) if is_text else kind.parse(cell))
        except LabelError as error:
            what = f"{quoted(cell)} in column {columns[0]!r}" if is_text else repr(target)
            problems.append(f"{batch.where(line)}: {what} {error}")
    if problems:
        more = [f"… and {len(problems) - 10:,} more."] * (len(problems) > 10)
        raise InputError("\n".join(problems[:10] + more))
    return labels


def _numbers(batch: Batch, column: str) -> Floats:
    try:
        return batch.numbers(column)
    except InputError as error:
        # The usual advice, --categorical, is for an input.
        fault, advised, _ = str(error).partition(", or --categorical")
        if not advised:
            raise
        is_list = "'[" in fault
        hint = f"If the labels are curves, give --curve {column!r}." if is_list else CLASSES_HINT
        raise InputError(f"{fault}. {hint}") from None
