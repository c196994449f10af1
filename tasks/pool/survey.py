"""One pass over a stored pool for its checksums, column statistics, encoding and sample."""

from functools import partial, reduce
from pathlib import Path

import numpy as np

from labelwise.numerics.arrays import Floats, Ints, stream
from labelwise.numerics.errors import InputError
from labelwise.numerics.features.encoding import ColumnStatistics, fit_encoding
from labelwise.numerics.features.strays import limiting_strays
from labelwise.storage.pool.blocks import Span, checksum
from labelwise.storage.pool.record import Feature, PoolRecord
from labelwise.storage.pool.stored import SAMPLE_CELLS, SAMPLE_ROWS, Pool, pool_array, pool_cells
from labelwise.storage.records import Arrays, key_of, nest, unnest
from labelwise.storage.study.folder import Study
from labelwise.storage.tables import Column, Schema
from labelwise.tasks.runtime.workspace import Workspace

_LARGEST_VALUE = 1e150  # its square still fits in a float


def survey(work: Workspace, record: PoolRecord) -> Pool:
    if record.rows < 2:
        raise InputError(f"The pool has {record.rows} row(s). Give one with rows to choose from.")
    record = record.model_copy(update={"checksums": []}, deep=True)
    array = pool_array(work.study, record)
    columns = Schema.model_validate(record.table_schema).columns
    # The sample is the pool's own, whatever --seed is.
    rng = stream(0, "pool sample")
    size = min(array.rows, SAMPLE_ROWS, SAMPLE_CELLS // array.width)
    sampled = np.sort(rng.choice(array.rows, size, replace=False, shuffle=False))
    spans = array.spans()
    shares = np.split(sampled, np.searchsorted(sampled, [span.stop for span in spans[:-1]]))
    work.compute.require_visible(array.url)
    total = work.fold(
        "Surveying the pool",
        partial(_survey_span, columns),
        list(zip(spans, shares, strict=True)),
        merge=_merge,
        checkpoint=survey_checkpoint(work.study, record.generation),
        key=key_of(record.rows),
        keep=False,
    )
    record.checksums = total["checksums"].tolist()
    sample = total["sample"][rng.permutation(size)]
    return _encoded(work.study, record, columns, _statistics(total), sample)


def survey_checkpoint(study: Study, generation: int) -> Path:
    """It holds for one reading of the source, so whoever reads that again must remove it."""
    return study.pool_folder / str(generation) / "survey.npz"


def _part(statistics: ColumnStatistics, checksums: list[Ints], samples: list[Floats]) -> Arrays:
    listed = {"checksums": np.concatenate(checksums), "sample": np.concatenate(samples)}
    return nest("statistics", vars(statistics)) | listed


def _statistics(part: Arrays) -> ColumnStatistics:
    arrays = unnest("statistics", part)
    return ColumnStatistics(int(arrays.pop("rows")), **arrays)


def _merge(total: Arrays, part: Arrays) -> Arrays:
    return _part(
        _statistics(total).merge(_statistics(part)),
        [total["checksums"], part["checksums"]],
        [total["sample"], part["sample"]],
    )


def _survey_span(columns: list[Column], item: tuple[Span, Ints]) -> Arrays:
    span, sampled = item
    levels = [len(column.levels) for column in columns]
    statistics, checksums, samples = [], [], []
    for number, block in span.blocks():
        start = number * span.block_rows
        with np.errstate(over="ignore", invalid="ignore"):
            statistics.append(ColumnStatistics.of(block, levels))
        if (np.fmax(statistics[-1].high, -statistics[-1].low) > _LARGEST_VALUE).any():
            row, column = np.argwhere(np.abs(block) > _LARGEST_VALUE)[0]
            fault = "infinite" if np.isinf(block[row, column]) else "too large to compute with"
            raise InputError(
                f"Row {start + row} of the pool (from 0) has {block[row, column]} in column "
                f"{columns[column].name!r}, which is {fault}. Correct it, or make it missing."
            )
        checksums.append(checksum(block))
        samples.append(block[sampled[(sampled >= start) & (sampled < start + len(block))] - start])
    return _part(reduce(ColumnStatistics.merge, statistics), [np.array(checksums)], samples)


def _encoded(
    study: Study,
    record: PoolRecord,
    columns: list[Column],
    statistics: ColumnStatistics,
    sample: Floats,
) -> Pool:
    if record.has_cost and not (statistics.present[-1] == record.rows and statistics.low[-1] > 0):
        raise InputError(
            f"The cost column {columns[-1].name!r} has blanks, zeros or negative numbers. "
            "Give every row a positive cost."
        )
    features = columns[:-1] if record.has_cost else columns
    fitted = fit_encoding(
        statistics, [column.kind for column in features], [len(column.levels) for column in columns]
    )
    if not fitted.encoding.width:
        raise InputError("All rows of the pool have the same inputs. Give columns that vary.")
    record.features = [
        Feature(name=column.name, kind=column.kind, missing=record.rows - int(present))
        for column, present in zip(features, statistics.present, strict=False)
    ]
    record.unused = {features[j].name: "it is constant" for j in fitted.constant} | {
        features[j].name: f"it repeats {features[first].name!r}"
        for j, first in fitted.duplicate_of.items()
    }
    cells = pool_cells(study, record.generation)
    encoding = limiting_strays(fitted.encoding, statistics, sample)
    return Pool(record, pool_array(study, record), cells, encoding, sample)
