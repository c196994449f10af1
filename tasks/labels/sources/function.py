"""Labels from a function in this process, which `learn` calls with a round's pool positions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from labelwise.numerics.arrays import Floats, Ints
from labelwise.numerics.errors import InputError
from labelwise.storage.pool.record import PoolRecord
from labelwise.storage.pool.stored import Pool
from labelwise.tasks.labels.sources.protocol import Answers, answers_in


@dataclass
class Function:
    oracle: Callable[[Ints], Any]
    targets: tuple[str, ...]
    blas_threads: int | None
    # Given while the oracle's first answer may still show how many targets there are.
    name_targets: Callable[[tuple[str, ...]], None] | None
    name = "oracle"
    can_break_down = False

    def check(self, record: PoolRecord) -> None:
        pass

    def request(self, pool: Pool, rows: Sequence[int]) -> Answers:
        with threadpool_limits(self.blas_threads, "blas"):
            answer = self.oracle(np.array(rows, dtype=np.int64))
        table = self._table(answer, rows)
        yield answers_in(table, rows, self.targets, self.name)

    def _table(self, answer: Any, rows: Sequence[int]) -> Floats:
        """(rows, targets)."""
        by_name = isinstance(answer, Mapping) or hasattr(answer, "columns")
        names = [str(name) for name in answer] if by_name else None
        try:
            columns = [np.asarray(answer[name], float) for name in answer] if names else None
            table = np.column_stack(columns) if columns else np.asarray(answer, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The oracle must return numbers, with NaN for none: {error}."
            ) from None
        if table.ndim not in (1, 2) or len(table) != len(rows):
            raise InputError(
                f"The oracle returned shape {table.shape} for {len(rows)} rows. Return one label, "
                "or one row of labels, for each position that it is given."
            )
        table, targets = table.reshape(len(rows), -1), self.targets
        if names and set(targets) <= set(names):
            return table[:, [names.index(target) for target in targets]]
        if table.shape[1] != len(targets):
            if self.name_targets is None:
                raise InputError(
                    f"The oracle returned {table.shape[1]} labels a row for the targets "
                    f"{list(targets)}. Return one for each, in that order."
                )
            self.targets = tuple(names or (f"y{n}" for n in range(1, table.shape[1] + 1)))
            self.name_targets(self.targets)
        return table
