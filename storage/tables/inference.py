"""Telling numbers, categories and dates from ids and free text, by a table's first rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labelwise.numerics.errors import InputError
from labelwise.storage.tables.schema import Column, Kind, Schema, to_raw
from labelwise.storage.tables.table import Batch, Table
from labelwise.storage.tables.values import cells
from labelwise.storage.tables.values.dates import cast_iso, is_date_text
from labelwise.storage.tables.values.numerals import MARKS, cast_plain, is_numeral, split_unit

SAMPLE_ROWS = 10_000
# A column with no value yet is followed this far.
SEARCH_CELLS = 10_000_000
_SAMPLE_CELLS = 1_000_000
_FEW_LEVELS = 20

_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid|identifier)|id[\W_].*|unnamed: \d+|__index_level_\d+__|rowid)"
    r"|.*[a-z](Id|ID)"
)
_COUNTER_NAME = re.compile(
    r"(.*[\W_])?(no|nr|num|number|#)\.?|index|idx|i|key|row|rownames?|line|serial|record|obs"
    r"|observation|sample|run|case|instant|item|level_0",
    re.IGNORECASE,
)
_ZERO_PADDED = r"^0\d+$"


class _LeftOut(NamedTuple):
    reason: str


_IDENTIFIER = _LeftOut("it looks like an identifier")


@dataclass
class _Sample:
    """A column's first values, without the missing ones."""

    name: str
    type: pa.DataType
    pieces: list[pa.Array] = field(default_factory=list)
    first: Batch | None = None

    def add(self, batch: Batch) -> None:
        text = pc.utf8_trim_whitespace(batch.text(self.name))
        markers = pa.array([*cells.MISSING_LEVELS, *batch.table.options.missing])
        present = text.filter(pc.invert(pc.is_in(text, markers)))
        if len(present):
            if self.first is None:
                self.first, self.type = batch, batch.cells.column(self.name).type
            self.pieces.append(present[:SAMPLE_ROWS])

    @property
    def text(self) -> pa.Array:
        return pa.concat_arrays(self.pieces)


def infer_schema(
    table: Table,
    *,
    features: Sequence[str] = (),
    exclude: Sequence[str] = (),
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
) -> Schema:
    """Choose the input columns and their kinds. Levels are filled in by `to_raw`.

    Columns in `exclude` are never inputs, and need not be in the table.
    """
    excluded = {table.find(name) for name in exclude if table.has(name)}
    named = list(dict.fromkeys(table.find(name) for name in features))
    forced = _forced_kinds(table, categorical, numeric)
    names = [name for name in named or table.columns if name not in excluded]
    head, samples, complete = _read_head(table, names)
    schema = Schema(columns=[])
    for name, sample in samples.items():
        verdict = forced.get(name) or _judge(sample, table, complete=complete, keep=bool(named))
        if isinstance(verdict, _LeftOut):
            if named:
                raise InputError(
                    f"Column {name!r} of {table.name} cannot be an input: {verdict.reason}. Take "
                    "it out of --features, or give its kind with --numeric or --categorical."
                )
            schema.left_out[name] = verdict.reason
            if not sample.pieces and not complete:
                schema.empty_so_far.append(name)
            continue
        unit = sample.first.unit(name) if sample.first and verdict == "number" else ""
        if unit:
            reading = "fractions, so 12% is 0.12" if unit == "%" else f"numbers in {unit}"
            table.notify(f"Column {name!r} is read as {reading}.")
        schema.columns.append(Column(name=name, kind=verdict, unit=unit))
    if not schema.columns:
        reasons = "".join(f" {name!r} is left out: {why}." for name, why in schema.left_out.items())
        raise InputError(
            f"{table.name} has no column to learn from.{reasons[:600]} Name the inputs with "
            "--features, or check --separator."
        )
    # A stray word among the first rows is refused now, before any work is done.
    trial = Schema(columns=[column for column in schema.columns if column.kind != "category"])
    for batch in head:
        to_raw(trial, batch, grow=True)
    return schema


def _forced_kinds(
    table: Table, categorical: Sequence[str], numeric: Sequence[str]
) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {table.find(name): "category" for name in categorical}
    for name in map(table.find, numeric):
        if kinds.get(name) == "category":
            raise InputError(f"{name!r} is in both --categorical and --numeric. Choose one.")
        kinds[name] = "number"
    return kinds


class _Head(NamedTuple):
    batches: list[Batch]
    samples: dict[str, _Sample]
    # Whether a column without values in its sample has none at all.
    complete: bool


def _read_head(table: Table, names: list[str]) -> _Head:
    width = max(len(table.columns), 1)
    wanted = max(200, min(SAMPLE_ROWS, _SAMPLE_CELLS // width))
    head: list[Batch] = []
    samples: dict[str, _Sample] = {}
    rows = 0
    for batch in table.batches():
        if rows < wanted:
            head.append(batch.head(wanted - rows))
            for name in names:
                samples.setdefault(name, _Sample(name, batch.cells.column(name).type)).add(head[-1])
        rows += len(batch)
        if rows >= wanted:
            for sample in samples.values():
                if not sample.pieces:
                    sample.add(batch)
            if rows * width > SEARCH_CELLS or all(sample.pieces for sample in samples.values()):
                return _Head(head, samples, complete=False)
    if not head:
        raise InputError(f"{table.name} has no rows of data. Save the table again, with its rows.")
    return _Head(head, samples, complete=True)


def _judge(sample: _Sample, table: Table, *, complete: bool, keep: bool) -> Kind | _LeftOut:
    """A column's kind, or why it is left out. With `keep`, looking like an id is no reason."""
    if pa.types.is_nested(sample.type):
        return _LeftOut("it holds lists or records, whose values each need a column of their own")
    if cells.is_date(sample.type) and (sample.pieces or not complete):
        return "date"
    if not sample.pieces:
        if cells.is_number(sample.type) and not complete:
            return "number"
        return _LeftOut("it is empty" if complete else "it is empty in the first rows")
    text = sample.text
    declared = pa.types.is_dictionary(sample.type)
    kind = "category" if declared else _kind_of_text(sample, table)
    if kind == "date" or (keep and kind == "category"):
        return kind
    if kind == "category":
        return _unless_unique(sample.name, text)
    _notice_errors(sample, table)
    if not cells.is_number(sample.type) and _is_zero_padded(text):
        return "category" if keep else _unless_unique(sample.name, text, least=2)
    return _IDENTIFIER if not keep and _numbers_the_rows(sample.name, text, table) else "number"


def _kind_of_text(sample: _Sample, table: Table) -> Kind:
    """Numbers or dates with a few words among them keep their kind, so the words get refused."""
    text, name = sample.text, sample.name
    if cells.is_number(sample.type):
        return "number"
    counts = pc.value_counts(text[:2000])
    if len(counts) > _FEW_LEVELS and any(cast_plain(text, mark) is not None for mark in MARKS):
        return "number"
    if cast_iso(text) is not None:
        return "date"
    kinds: dict[str, Counter[str]] = {}
    for cell, count in zip(counts.field(0).to_pylist(), counts.field(1).to_pylist(), strict=True):
        if not cells.is_missing(cell):
            kinds.setdefault(_kind_of_cell(cell), Counter())[cell] = count
    total = sum(found.total() for found in kinds.values())
    best = max(kinds.keys() - {"word"}, key=lambda k: (kinds[k].total(), k), default=None)
    if best is None:
        return "category"
    kind: Kind = "date" if best == "date" else "number"
    values = kinds[best]
    others = [cell for label, found in kinds.items() if label != best for cell in found]
    strays = total - values.total()
    if best.startswith("in ") and len(values) <= _FEW_LEVELS and (others or len(values) < 3):
        return "category"
    if not others:
        return kind
    measured = total - kinds.get("word", Counter()).total()
    is_code = _ID_NAME.fullmatch(name) or (
        len(kinds.get("word", ())) > 10 and measured < 0.9 * total
    )
    if is_code:
        return "category"
    if len(values) > _FEW_LEVELS or strays <= min(values.total(), max(2, 0.05 * total)):
        return kind
    if 2 * values.total() >= total:
        table.notify(
            f"Column {name!r} mixes {kind}s with text like {cells.quoted(others[0])}, so it is "
            "read as categories. If that text means no value, give --missing."
        )
    return "category"


def _kind_of_cell(cell: str) -> str:
    if is_numeral(cell):
        return "number"
    if is_date_text(cell):
        return "date"
    measure = split_unit(cell)
    # 12B is a code, where 12 B and 12kg are amounts.
    is_code = measure and len(measure.unit) == 1 and cell[-2:].isalnum() and cell[:-1].isdigit()
    return f"in {measure.unit}" if measure and not is_code else "word"


def _unless_unique(name: str, text: pa.Array, *, least: int = 8) -> Kind | _LeftOut:
    distinct, count = len(pc.unique(text)), len(text)
    is_prose = pc.mean(pc.count_substring(text, " ")).as_py() >= 3
    if is_prose and distinct >= least and distinct > 0.5 * count:
        return _LeftOut("it looks like free text")
    if distinct >= (2 if _ID_NAME.fullmatch(name) else least) and distinct > 0.9 * count:
        return _IDENTIFIER
    if distinct > 100 and distinct > 0.5 * count:
        return _LeftOut("most of its values occur only once")
    return "category"


def _is_zero_padded(text: pa.Array) -> bool:
    """Codes such as 00042, but not the months 01 to 12."""
    if not pc.all(pc.ascii_is_decimal(text)).as_py():
        return False
    padded = text.filter(pc.match_substring_regex(text, _ZERO_PADDED))
    return len(padded) > 0 and bool(pc.max(pc.binary_length(padded)).as_py() > 2)


def _numbers_the_rows(name: str, text: pa.Array, table: Table) -> bool:
    """Distinct whole numbers are an id only under a name that says so, or under none."""
    surely = name in table.unnamed or _ID_NAME.fullmatch(name) is not None
    values = cast_plain(text, ".") if surely or _COUNTER_NAME.fullmatch(name) else None
    if values is None or len(values) < 2 or not np.isfinite(values).all() or (values % 1).any():
        return False
    distinct = len(pc.unique(text))
    if surely:
        return distinct > 0.9 * len(values)
    return distinct == len(values) and bool(np.ptp(values) < 1.1 * len(values))


def _notice_errors(sample: _Sample, table: Table) -> None:
    if sample.first is None or cells.is_number(sample.type):
        return
    text = sample.first.text(sample.name)
    row = pc.index(pc.is_in(text, pa.array(sorted(cells.SHEET_ERRORS))), True).as_py()
    if row >= 0:
        table.notify(
            f"{sample.first.where(row)}: errors like {text[row]} in column {sample.name!r} "
            "are read as missing."
        )
