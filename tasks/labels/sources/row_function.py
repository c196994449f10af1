"""Labels from a function in this process, which `learn` calls with the values of each row."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import isnan
from typing import Any

from labelwise.numerics.arrays import Ints
from labelwise.storage.pool.record import PoolRecord
from labelwise.storage.pool.stored import Pool
from labelwise.tasks.labels.calls.oracle_worker import RowCall, adapt
from labelwise.tasks.labels.calls.requests import given_columns, requests_for
from labelwise.tasks.labels.sources.function import Function
from labelwise.tasks.labels.sources.protocol import Answers
from labelwise.tasks.runtime.workspace import Workspace


def takes_values(oracle: Callable[..., Any], *, is_generated: bool) -> bool:
    """Positions are of no use in a generated pool, nor to a function that cannot take them."""
    try:
        signature = inspect.signature(oracle)
        signature.bind(None)
    except TypeError:
        return True
    except ValueError:  # a built-in, such as an array's `take`
        return False
    return is_generated and list(signature.parameters) != ["rows"]


@dataclass
class RowFunction:
    """`reader` makes labels of each answer, as it does for an oracle of positions."""

    work: Workspace
    oracle: Callable[..., Any]
    reader: Function
    given_pool: Any
    name = "oracle"
    can_break_down = False

    def check(self, record: PoolRecord) -> None:
        self._adapted(record)

    def request(self, pool: Pool, rows: Sequence[int]) -> Answers:
        call = self._adapted(pool.record)
        for each in requests_for(self.work, pool, rows, self.reader.targets, self.given_pool):
            values = {**each.values, "row_id": each.row_id}
            self.reader.oracle = partial(self._table, call, values)
            for answers in self.reader.request(pool, [each.row]):
                if any(found.values for found in answers):
                    self.reader.name_targets = None
                yield answers

    def _adapted(self, record: PoolRecord) -> RowCall:
        return adapt(self.oracle, "the oracle", given_columns(record))

    def _table(self, call: RowCall, values: dict[str, Any], rows: Ints) -> Any:
        """One NaN or word fails all the targets, and a dict may leave some of them out."""
        answer, targets = call(int(rows[0]), values), self.reader.targets
        if (
            isinstance(answer, str)
            or answer is None
            or (isinstance(answer, float) and isnan(answer))
        ):
            return {target: [answer] for target in targets}
        if hasattr(answer, "keys") and any(target in answer for target in targets):
            answer = dict.fromkeys(targets) | dict(answer)
        if isinstance(answer, Mapping):
            return {name: [value] for name, value in answer.items()}
        return [answer]
