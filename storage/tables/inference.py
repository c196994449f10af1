"""Telling numbers, categories and dates from ids and free text, by a table's first rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from labelwise.numerics.errors import InputError
from labelwise.storage.tables import identifiers
from labelwise.storage.tables.schema import Column, Kind, Schema, to_raw
from labelwise.storage.tables.table import Batch, Table
from labelwise.storage.tables.values import cells
from labelwise.storage.tables.values.dates import cast_iso, is_date_text, parse_duration
from labelwise.storage.tables.values.numerals import MARKS, cast_plain, is_numeral, split_unit
from labelwise.storage.tables.values.options import check_width
from labelwise.storage.tables.values.vectors import as_vectors

SAMPLE_ROWS = 10_000
# A column with no value yet is followed this far.
SEARCH_CELLS = 10_000_000
_SAMPLE_CELLS = 1_000_000
_FEW_LEVELS = 20
_MANY_LEVELS = 100


class _LeftOut(NamedTuple):
    reason: str


class _Block(NamedTuple):
    width: int


@dataclass
class _Sample:
    """A column's first values, without the missing ones."""

    name: str
    type: pa.DataType
    pieces: list[pa.Array] = field(default_factory=list)
    first: Batch | None = None

    def add(self, batch: Batch) -> None:
        column = batch.cells.column(self.name)
        if cells.is_list(column.type):
            # A few lists show their length, and spelling them all out would be slow.
            column = column.drop_null()[:_FEW_LEVELS]
        text = pc.utf8_trim_whitespace(cells.as_text(column))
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

    Columns in `exclude` are never inputs, and need not be in the table. The other lists may hold
    patterns, and an identifier that only a pattern takes in is still left out.
    """
    excluded = {table.find(name) for name in exclude if table.has(name)}
    named = {table.find(name) for name in features if table.has(name)}
    forced = _forced_kinds(table, categorical, numeric)
    names = [name for name in table.select(features) or table.columns if name not in excluded]
    head, samples, complete = _read_head(table, names)
    schema = Schema(columns=[])
    for name, sample in samples.items():
        leading = name == table.columns[0] and len(names) > 1
        verdict = _judge(
            sample, table, forced.get(name), complete=complete, keep=name in named, leading=leading
        )
        if isinstance(verdict, _Block):
            items = (f"{name}[{item}]" for item in range(verdict.width))
            schema.columns += [Column(name=item, kind="number", block=name) for item in items]
            continue
        if isinstance(verdict, _LeftOut):
            if name in named:
                raise InputError(
                    f"Column {name!r} of {table.name} cannot be an input: {verdict.reason}. Take "
                    "it out of --features, or give its kind with --numeric or --categorical."
                )
            schema.left_out[name] = verdict.reason
            if not sample.pieces and not complete:
                schema.empty_so_far.append(name)
            continue
        if sample.pieces:
            _notice_doubts(sample, verdict, table, chosen=name in named or name in forced)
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
    check_width(table.name, len(schema.columns))
    # A stray word among the first rows is refused now, before any work is done.
    trial = Schema(columns=[column for column in schema.columns if column.kind != "category"])
    for batch in head:
        to_raw(trial, batch, grow=True)
    return schema


def _forced_kinds(
    table: Table, categorical: Sequence[str], numeric: Sequence[str]
) -> dict[str, Kind]:
    kinds: dict[str, Kind] = dict.fromkeys(table.select(categorical), "category")
    for name in table.select(numeric):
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


def _judge(
    sample: _Sample, table: Table, forced: Kind | None, *, complete: bool, keep: bool, leading: bool
) -> Kind | _Block | _LeftOut:
    """A column's kind, or why it is left out. With `keep`, looking like an id is no reason."""
    name = sample.name
    if forced != "category" and (block := _block(sample, surely=forced == "number")):
        return block
    if forced:
        return forced
    if pa.types.is_nested(sample.type):
        return _LeftOut("it holds records, or lists that are not of numbers")
    if not keep and (name in table.stored_index or identifiers.INDEX_NAME.fullmatch(name)):
        return _LeftOut(identifiers.STORED_INDEX)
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
        reason = identifiers.unique_text(name, text)
    elif not cells.is_number(sample.type) and identifiers.is_zero_padded(text):
        kind, reason = "category", identifiers.unique_text(name, text, least=2)
    else:
        _notice_errors(sample, table)
        reason = identifiers.numbering(name, text, unnamed=name in table.unnamed, leading=leading)
    return _LeftOut(reason) if reason and not keep else kind


def _block(sample: _Sample, *, surely: bool) -> _Block | _LeftOut | None:
    """Lists of numbers. As text they may be ranges like [0, 5], which repeat and are categories."""
    typed = cells.is_list(sample.type)
    if sample.first is None or not (typed or sample.pieces[0][0].as_py().startswith("[")):
        return None
    if not (typed or surely or 2 * len(pc.unique(sample.text)) > len(sample.text)):
        return None
    vectors = as_vectors(sample.first.cells.column(sample.name))
    if vectors is None or not len(vectors.values):
        return None
    lengths = Counter(vectors.lengths[vectors.lengths > 0].tolist())
    width, count = lengths.most_common(1)[0]
    # A few lists of another length are mistakes, which reading names by their row.
    if count < 0.9 * lengths.total():
        return _LeftOut(f"its lists differ in length, from {min(lengths)} to {max(lengths)}")
    return _Block(width)


def _notice_doubts(sample: _Sample, kind: Kind, table: Table, *, chosen: bool) -> None:
    """Speak up about an input that may be an identifier all the same."""
    name, text = sample.name, sample.text
    if kind == "number" and not chosen and identifiers.counts_rows(text):
        table.notify(
            f"Column {name!r} goes up by one from row to row, and is an input. If it only counts "
            f"the rows, give --ignore {name!r}."
        )
    distinct = len(pc.unique(text)) if kind == "category" else 0
    if distinct > _MANY_LEVELS or distinct > max(3, len(text) / 2):
        table.notify(
            f"Column {name!r} is read as categories, with {distinct:,} different values in "
            f"{len(text):,} rows. A label says nothing about the other values, so give text or "
            f"molecules as numbers (an embedding or a fingerprint), or give --ignore {name!r}."
        )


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
    spans = [cell for cell in counts.field(0).to_pylist() if not cells.is_missing(cell)]
    # Times of day are dates, unless one of them runs past a day.
    if all(parse_duration(cell) is not None for cell in spans) and not all(
        map(is_date_text, spans)
    ):
        return "number"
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
    is_code = identifiers.ID_NAME.fullmatch(name) or (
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
