"""The seam for label sources."""

from collections.abc import Generator, Mapping, Sequence
from typing import NamedTuple, Protocol

from labelwise.storage.pool.record import PoolRecord
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.entries import Measured


class Answer(NamedTuple):
    """A row's labels by target. With none at all, `error` says why.

    Several answers for one row in the same list are its replicates.
    """

    row: int
    values: Mapping[str, Measured]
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
