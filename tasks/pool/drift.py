"""Whether rows appended to a pool look like the rows before them, judged by leverage."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import bdtrc

from labelwise.numerics.arrays import Floats, RowFunction
from labelwise.storage.pool.blocks import Span
from labelwise.storage.pool.record import Growth, PoolRecord
from labelwise.storage.pool.stored import Pool
from labelwise.tasks.model.families.protocol import Family
from labelwise.tasks.pool.survey import survey
from labelwise.tasks.runtime.workspace import Workspace
from labelwise.tasks.scoring.leverage import Leverage, whiten

_TAIL = 0.01


def measure_growth(
    work: Workspace, family: Family, grown: Pool, earlier: PoolRecord, stored: Pool | None
) -> Growth:
    if stored is None:
        as_before = grown.record.model_copy(update={"rows": earlier.rows})
        stored = survey(work, as_before)
    old = replace(stored, array=replace(stored.array, url=grown.array.url))
    basis, name = family.drift_basis(old)
    whitener = whiten(work, old, basis, name=name).whitener
    leverage = Leverage(basis.function, whitener)
    usual = leverage(old.sample)
    # Rows that the whitening saw score a little lower than new rows from the same law.
    usual /= np.maximum(1 - usual / old.rows, 1e-3)
    limit = float(np.quantile(usual, 1 - _TAIL))
    spans = [span for span in grown.array.spans() if span.stop > old.rows]
    total, above = sum(
        work.compute.map(partial(_tail, leverage, old.rows, limit), spans), np.zeros(2)
    )
    rows = grown.rows - old.rows
    new_categories = _levels(grown.record) - _levels(earlier)
    unlikely = above / rows > 3 * _TAIL and bdtrc(int(above) - 1, rows, _TAIL) < 1e-3
    growth = Growth(
        start=old.rows,
        stop=grown.rows,
        mean_leverage_ratio=total / rows / whitener.rank,
        share_above_99th_percentile=above / rows,
        new_categories=new_categories,
        drifted=bool(unlikely or new_categories),
    )
    work.monitor.notice(growth.statement)
    if growth.drifted:
        work.monitor.event("drift", **growth.model_dump())
    return growth


def _levels(record: PoolRecord) -> int:
    return sum(len(column["levels"]) for column in record.table_schema["columns"])


def _tail(leverage: RowFunction, start: int, limit: float, span: Span) -> Floats:
    scores = leverage(span.read()[max(0, start - span.start) :])
    return np.array([scores.sum(), (scores > limit).sum()])
