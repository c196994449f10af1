"""The seam for label sources."""

from collections.abc import Generator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from labelwise.numerics.arrays import Floats
from labelwise.storage.pool.record import PoolRecord
from labelwise.storage.pool.stored import Pool


class Answer(NamedTuple):
    """A row's finite labels by target. With none at all, `error` says why."""

    row: int
    values: Mapping[str, float]
    error: str | None


# Each list is in the ledger before the source is asked for the next.
Answers = Generator[list[Answer], None, None]


class LabelSource(Protocol):
    @property
    def name(self) -> str:
        """What the ledger calls it."""

    @property
    def can_break_down(self) -> bool:
        """Whether a long run of failures after a good start is its fault, and not the rows'."""

    def check(self, record: PoolRecord) -> None:
        """Refuse, before anything is bought, what would make every request fail."""

    def request(self, pool: Pool, rows: Sequence[int]) -> Answers:
        """Submit the rows, and yield what has come back. A later run asks for the rest again."""


def answers_in(
    table: Floats, rows: Sequence[int], targets: Sequence[str], name: str
) -> list[Answer]:
    """`table` is (rows, targets), with NaN for no label."""
    return [
        Answer(
            row,
            {target: y for target, y in zip(targets, labels, strict=True) if np.isfinite(y)},
            f"the {name} gave no value for it",
        )
        for row, labels in zip(rows, table.tolist(), strict=True)
    ]
