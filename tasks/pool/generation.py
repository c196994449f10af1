"""A pool drawn from named distributions, in parallel, with a random stream per block."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from labelwise.numerics.arrays import Floats, stream
from labelwise.numerics.errors import InputError
from labelwise.numerics.features.distributions import (
    Distribution,
    parse_distribution,
    suggested_pool_size,
)
from labelwise.numerics.features.encoding import ColumnStatistics, fit_encoding
from labelwise.numerics.features.polynomial import Monomials
from labelwise.storage.pool.array_source import named_table
from labelwise.storage.pool.blocks import BlockArray, Span, block_rows_for, create_array, open_array
from labelwise.storage.pool.record import PoolRecord, SourceFile
from labelwise.storage.pool.stored import values_name
from labelwise.storage.study.settings import Settings, read_toml
from labelwise.storage.tables import Column, Schema
from labelwise.tasks.model.families import family_of
from labelwise.tasks.pool.sources import choose_columns, describe_file
from labelwise.tasks.runtime.workspace import Workspace

_PILOT_ROWS, _PILOT_CELLS = 20_000, 2**24
_FEWEST_ROWS, _MOST_SUGGESTED_ROWS = 10_000, 2_000_000


class GeneratedSource:
    def __init__(self, work: Workspace, settings: Settings, earlier: PoolRecord | None) -> None:
        self._work, self._settings = work, settings
        self._path = Path(work.study.locate(str(settings.inputs)))
        self._first = earlier if earlier and earlier.origin == "generated" else None
        entries = read_toml(self._path)
        if not entries:
            raise InputError(f"{self._path} names no input. Add a distribution for each one.")
        self._inputs = {name: parse_distribution(name, entry) for name, entry in entries.items()}

    def describe(self) -> PoolRecord:
        if self._settings.id:
            raise InputError("A generated pool's rows are named by position. Drop --id.")
        columns = [
            Column(name=name, kind="category" if law.levels else "number", levels=list(law.levels))
            for name, law in self._inputs.items()
        ]
        table = named_table(np.zeros((1, len(columns))), list(self._inputs))
        table.name = self._path.name
        record = choose_columns(table, self._settings, schema=Schema(columns=columns))
        record.origin = "generated"
        record.seed = self._first.seed if self._first else self._settings.seed
        return record

    def files(self, *, digests: bool) -> list[SourceFile]:
        """The size counts as part of the source, so that a larger one is a pool that grew."""
        described = describe_file(self._path, self._path, digest=digests)
        size = self._settings.size or 0
        return [described, SourceFile(name="", size=size, modified=0, digest=str(size))]

    def _laws_and_size(self, record: PoolRecord) -> list[tuple[int, Distribution]]:
        """Each stored column's law with its place in the file. Sets `record.rows`."""
        names = [column["name"] for column in record.table_schema["columns"]]
        laws = [(list(self._inputs).index(name), self._inputs[name]) for name in names]
        record.rows = self._settings.size or (self._first.rows if self._first else 0)
        if not record.rows:
            record.rows = self._suggested_size(laws, record)
        return laws

    def parts(self, record: PoolRecord) -> Iterator[Floats]:
        laws = self._laws_and_size(record)
        step = block_rows_for(len(laws))
        for start in range(0, record.rows, step):
            yield _draw(laws, record.seed, start // step, min(step, record.rows - start))

    def store(self, generation: int, earlier: PoolRecord | None) -> PoolRecord:
        record = self.describe()
        laws = self._laws_and_size(record)
        array = BlockArray(
            self._work.study.array_url(values_name(generation)), record.rows, len(laws)
        )
        create_array(array.url, (array.rows, array.width), array.block_rows)
        self._work.compute.require_visible(array.url)
        spans = array.spans()
        with self._work.monitor.bar("Generating the pool", len(spans)) as advance:
            self._work.compute.each(partial(_generate, laws, record.seed), spans, advance)
        return record

    def _suggested_size(self, laws: Sequence[tuple[int, Distribution]], record: PoolRecord) -> int:
        settings = self._settings
        raw = _draw(laws, record.seed, 0, _PILOT_ROWS)
        levels = [len(law.levels) for _, law in laws]
        kinds = [column["kind"] for column in record.table_schema["columns"]]
        encoding = fit_encoding(ColumnStatistics.of(raw, levels), kinds, levels).encoding
        inputs = encoding.without_first_levels()(raw)
        degree = family_of(settings).degree(inputs.shape[1])
        basis = Monomials(degree)
        dimension = basis(inputs[:1]).shape[1]
        orthonormal = np.linalg.qr(basis(inputs[: max(dimension, _PILOT_CELLS // dimension)]))[0]
        condition = len(orthonormal) * float((orthonormal**2).sum(axis=1).max())
        labels = int(settings.budget or 0) if not settings.cost else 0
        epsilon = settings.epsilon or (dimension / labels if labels else 0.1)
        wanted = suggested_pool_size(condition, dimension, epsilon)
        size = max(min(wanted, _MOST_SUGGESTED_ROWS), _FEWEST_ROWS, 10 * labels)
        record.notices.append(
            f"Generating {size:,} rows; K ≈ {condition:,.0f} and ε ≈ {epsilon:.2g} suggest "
            f"{wanted:,}. Give --size for another number."
        )
        return size


def _draw(laws: Sequence[tuple[int, Distribution]], seed: int, block: int, rows: int) -> Floats:
    return np.column_stack([law.draw(rows, stream(seed, "pool", block, j)) for j, law in laws])


def _generate(laws: Sequence[tuple[int, Distribution]], seed: int, span: Span) -> int:
    array = open_array(span.handle.url, writable=True)
    for start in range(span.start, span.stop, span.block_rows):
        rows = min(span.block_rows, span.stop - start)
        array[start : start + rows] = _draw(laws, seed, start // span.block_rows, rows)
    return 1
