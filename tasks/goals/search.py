"""One pass over the whole pool that keeps the rows which appeal most, in flat memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from labelwise.numerics.arrays import Floats, Ints, stream
from labelwise.numerics.goals.batch import leaders, priority_sample
from labelwise.storage.pool.blocks import Span
from labelwise.storage.pool.stored import Pool
from labelwise.storage.records import Arrays, joined, key_of
from labelwise.tasks.runtime.workspace import Workspace


class Found(NamedTuple):
    """Pool positions, their raw values, and how many rows each stands for; most wanted first."""

    rows: Ints
    raw: Floats
    mass: Floats


@dataclass(frozen=True)
class Search:
    """`appeal` maps raw rows to (rows, draws) log weights, and each draw keeps `count` rows.

    It passes over rows that are `excluded`, come before `start`, or cost over `highest_cost`.
    """

    appeal: Callable[[Floats], Floats]
    count: int
    excluded: Ints
    seed: int
    start: int = 0
    highest_cost: float | None = None

    def run(self, work: Workspace, pool: Pool, label: str, key: str) -> Found:
        """`key` names the appeal, so that a pass that was cut short goes on where it ended."""
        terms = self.count, self.excluded, self.seed, self.start, self.highest_cost
        kept = work.fold(
            label,
            self._in_span,
            [span for span in pool.array.spans() if span.stop > self.start],
            merge=partial(_merge, self.count),
            checkpoint=work.study.scores_folder / "search.npz",
            key=key_of(key, pool.record.key, *terms),
            keep=False,
        )
        drawn, mass = priority_sample(kept["appeal"], kept["luck"], self.count)
        keys = kept["appeal"][drawn] + kept["luck"][drawn, None]
        ranks = np.argsort(np.argsort(-keys, axis=0, kind="stable"), axis=0)
        order = np.argsort(ranks.min(axis=1), kind="stable")
        return Found(kept["rows"][drawn[order]], kept["raw"][drawn[order]], mass[order])

    def _in_span(self, span: Span) -> Arrays:
        parts = (self._in_block(number, span.block_rows, raw) for number, raw in span.blocks())
        return reduce(partial(_merge, self.count), parts)

    def _in_block(self, number: int, block_rows: int, raw: Floats) -> Arrays:
        rows = number * block_rows + np.arange(len(raw))
        luck = stream(self.seed, "search", number).exponential(size=len(raw))
        is_open = (rows >= self.start) & ~np.isin(rows, self.excluded)
        if self.highest_cost is not None:
            is_open &= raw[:, -1] <= self.highest_cost
        raw = raw[is_open]
        part = {
            "rows": rows[is_open],
            "raw": raw,
            "luck": luck[is_open],
            "appeal": self.appeal(raw),
        }
        return _merge(self.count, part)


def _merge(count: int, *parts: Arrays) -> Arrays:
    whole = joined(parts)
    kept = leaders(whole["appeal"] + whole["luck"][:, None], count + 1)
    return {name: array[kept] for name, array in whole.items()}
