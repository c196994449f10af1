"""Labels from a function in this process, which `learn` calls with a round's pool positions."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from threadpoolctl import threadpool_limits

from labelwise.numerics.arrays import Ints
from labelwise.numerics.errors import InputError
from labelwise.storage.kinds import Curve, LabelError, Number
from labelwise.storage.kinds.base import plain
from labelwise.storage.pool.record import PoolRecord
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.entries import Measured
from labelwise.storage.tables.labels import LabelRules
from labelwise.storage.tables.values.cells import is_missing
from labelwise.tasks.labels.sources.protocol import Answer, Answers

# By target: a cell for each row.
_Columns = dict[str, list[Any]]


@dataclass
class Function:
    oracle: Callable[[Ints], Any]
    rules: LabelRules
    blas_threads: int | None
    # Given while the oracle's first answer may still show how many targets there are.
    name_targets: Callable[[tuple[str, ...]], None] | None
    name = "oracle"
    can_break_down = False

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(self.rules.kinds)

    def check(self, record: PoolRecord) -> None:
        pass

    def request(self, pool: Pool, rows: Sequence[int]) -> Answers:
        with threadpool_limits(self.blas_threads, "blas"):
            answer = self.oracle(np.array(rows, dtype=np.int64))
        try:
            columns = self._columns(answer, len(rows))
        except InputError as error:
            vars(error).update(rows=list(rows), answer=answer)
            error.add_note("Its answer is kept in this error's `rows` and `answer`.")
            raise
        answers = []
        for place, row in enumerate(rows):
            labels, faults = self._labels({name: cells[place] for name, cells in columns.items()})
            lack = None if labels else "the oracle gave no value for it"
            cause = "; ".join(faults.values()) or lack
            answers += [Answer(row, each, cause) for each in labels or [{}]]
        yield answers

    def _labels(self, cells: dict[str, Any]) -> tuple[list[dict[str, Measured]], dict[str, str]]:
        """A row's replicates, and the fault in each target's cell that is no label."""
        replicates: dict[int, dict[str, Measured]] = {}
        faults = {}
        for target, cell in cells.items():
            has_several = isinstance(self.rules.kind(target), Number) and _is_list(plain(cell))
            for number, each in enumerate(_listed(cell) if has_several else [cell]):
                try:
                    if (label := self._label(target, each)) is not None:
                        replicates.setdefault(number, {})[target] = label
                except LabelError as error:
                    faults[target] = f"the oracle gave {each!r:.200}, which {error}"
        return list(replicates.values()), faults

    def _label(self, target: str, cell: Any) -> Measured | None:
        kind = self.rules.kind(target)
        if not (isinstance(kind, Number) and isinstance(cell, str)):
            return kind.parse(cell)
        if is_missing(cell):
            return None

        def read(numeral: str) -> float:
            if (value := Number().parse(numeral)) is None:
                raise LabelError("is not finite", "Give NaN for a row with no label.")
            return value

        return self.rules.number(cell, target, read)

    def _columns(self, answer: Any, rows: int) -> _Columns:
        targets = list(self.rules.kinds)
        is_curve = len(targets) == 1 and isinstance(self.rules.kind(targets[0]), Curve)
        named = _by_name(answer)
        if named and set(targets) <= set(named):
            found = {target: named[target] for target in targets}
        elif is_curve and not (named and len(named) == 1):
            found = {
                targets[0]: list(zip(*named.values(), strict=False)) if named else _listed(answer)
            }
        else:
            found = self._in_order(list(named.values()) if named else _by_place(answer), named)
        for cells in found.values():
            if len(cells) != rows:
                _refuse_shape(len(cells), rows)
        return found

    def _in_order(self, columns: list[list[Any]], names: Iterable[str] | None) -> _Columns:
        if len(columns) != len(self.rules.kinds):
            if self.name_targets is None:
                raise InputError(
                    f"The oracle returned {len(columns)} labels a row for the targets "
                    f"{list(self.rules.kinds)}. Return one for each, in that order."
                )
            targets = tuple(names or (f"y{n}" for n in range(1, len(columns) + 1)))
            self.name_targets(targets)
            self.rules = replace(self.rules, kinds=dict.fromkeys(targets, Number()))
        return dict(zip(self.rules.kinds, columns, strict=True))


def _refuse_shape(found: int, rows: int) -> NoReturn:
    raise InputError(
        f"The oracle returned shape ({found},) for {rows} rows. Return one label, or one row of "
        "labels, for each position that it is given."
    )


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | set)


def _listed(answer: Any) -> list[Any]:
    cells: Any = answer.to_pylist() if hasattr(answer, "to_pylist") else plain(answer)
    if hasattr(cells, "__array__") and not isinstance(cells, np.generic):
        cells = np.asarray(cells).tolist()
    return list(cells) if _is_list(cells) else []


def _by_name(answer: Any) -> _Columns | None:
    """From a mapping, a data frame, or a list with a mapping for each row."""
    if isinstance(answer, list | tuple) and any(isinstance(row, Mapping) for row in answer):
        names = dict.fromkeys(name for row in answer if isinstance(row, Mapping) for name in row)
        return {
            str(name): [row.get(name) if isinstance(row, Mapping) else row for row in answer]
            for name in names
        }
    columns = answer if isinstance(answer, Mapping) else getattr(answer, "columns", ())
    return {str(n): _listed(answer[n]) for n in getattr(answer, "column_names", columns)} or None


def _by_place(answer: Any) -> list[list[Any]]:
    """Among rows of several labels, one that is a single word or NaN fails as a whole."""
    rows = [_listed(row) if _is_list(plain(row)) else row for row in _listed(answer)]
    widths = Counter(len(row) for row in rows if isinstance(row, list) and row)
    if not widths:
        return [rows]
    ((width, _),) = widths.most_common(1)

    def cell(row: Any, place: int) -> Any:
        if isinstance(row, list) and len(row) == width:
            return row[place]
        return row if width == 1 or not row or row != row or isinstance(row, str) else repr([row])

    return [[cell(row, place) for row in rows] for place in range(width)]
