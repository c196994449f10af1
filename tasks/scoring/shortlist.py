"""Thin the pool by its scores. Each row holds a random ticket, and wins if that is low enough.

A round's tickets are known before the scores are, so a scoring pass can keep its winners as a
shortlist, and the round need not read the pool again.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np

from labelwise.numerics.arrays import Floats, Ints, stream
from labelwise.storage.pool.blocks import BlockArray, Span
from labelwise.storage.records import Arrays, joined

USUAL_CANDIDATES = 20_000
# A smaller pool is read again in no time, and a wider one's shortlist would be a burden.
_FEWEST_ROWS_TO_SHORTLIST = 5 * USUAL_CANDIDATES
_MOST_COLUMNS_TO_SHORTLIST = 100


def shortlist_bytes(rows: int, columns: int) -> int:
    """About the size of a pool's shortlist, or 0 if it gets none."""
    is_kept = rows >= _FEWEST_ROWS_TO_SHORTLIST and columns <= _MOST_COLUMNS_TO_SHORTLIST
    return is_kept * 8 * (columns + 3) * (3 * USUAL_CANDIDATES // 2)


@dataclass(frozen=True)
class Shortlist:
    """Pool positions, ascending, with their raw values, scores and tickets."""

    rows: Ints
    raw: Floats
    scores: Floats
    tickets: Floats

    @classmethod
    def of(cls, arrays: Arrays) -> "Shortlist":
        return cls(*(arrays[field.name] for field in fields(cls)))


@dataclass(frozen=True)
class Thinning:
    """A row wins if its ticket, uniform on [0, 1), is below slope·score + floor."""

    seed: int
    number: int  # of the round
    slope: float
    floor: float

    @classmethod
    def shortlisting(
        cls, array: BlockArray, seed: int, mean_score: float, *, number: int = 1, taken: int = 0
    ) -> "Thinning | None":
        """One that covers a round's, if at least half of that goes by score.

        Where just half does, `mean_score` may be up to twice too high.
        """
        if not (shortlist_bytes(array.rows, array.width) and mean_score > 0):
            return None
        rate = (USUAL_CANDIDATES + taken) / array.rows
        return cls(seed, number, rate / mean_score, rate / 2)

    def covers(self, other: "Thinning") -> bool:
        """Whether every winner of the other wins this one too."""
        same_tickets = (self.seed, self.number) == (other.seed, other.number)
        return same_tickets and self.slope >= other.slope and self.floor >= other.floor

    def draw(self, span: Span, scored: Iterable[tuple[Floats, Floats]], start: int = 0) -> Arrays:
        """A span's winners from pool position `start` on, given each block's values and scores."""
        seed = int(stream(self.seed, "thinning", self.number).integers(2**63))
        rng, first, parts = stream(seed, "span", span.first_block), span.start, []
        for raw, scores in scored:
            tickets = rng.random(len(raw))
            won = np.flatnonzero(tickets < self.slope * scores + self.floor)
            won = won[won >= start - first]
            parts.append(vars(Shortlist(first + won, raw[won], scores[won], tickets[won])))
            first += len(raw)
        return joined(parts) | {"terms": np.array([repr(self)])}

    def winners(self, drawn: Arrays) -> Shortlist | None:
        """From the spans' joined draws; None unless this thinning made them all."""
        return Shortlist.of(drawn) if set(drawn.get("terms", ())) == {repr(self)} else None


def poisson_draws(winners: Shortlist, slope: float, rng: np.random.Generator) -> Ints:
    """Places among the winners that are independent draws from the whole pool by score.

    Each pool row is drawn Poisson(slope·score) times, and its ticket times its first arrival. A
    row that lost a thinning of this slope has no arrival, so the winners are all that is needed.
    """
    time_left = slope * winners.scores + np.log1p(-winners.tickets)
    arrived = np.flatnonzero(time_left > 0)
    return rng.permutation(np.repeat(arrived, 1 + rng.poisson(time_left[arrived])))
