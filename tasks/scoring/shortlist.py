"""Poisson thinning of the pool by its scores: a row is kept if its uniform draw is low enough.

A round's draws are known before the scores are, so a scoring pass can store the rows that it keeps
as a shortlist, and the round need not read the pool again.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from labelwise.numerics.arrays import Floats, Ints, stream
from labelwise.storage.pool.blocks import Span
from labelwise.storage.pool.stored import SAMPLE_CELLS, Pool
from labelwise.storage.records import Arrays, joined

USUAL_CANDIDATES = 20_000
# A smaller pool is read again in about the time that a shortlist takes to store.
_FEWEST_ROWS_TO_SHORTLIST = 5 * USUAL_CANDIDATES


def room_for_candidates(inputs: int) -> int:
    return 2 * SAMPLE_CELLS // inputs


def shortlist_bytes(pool: Pool) -> int:
    """About the size of a pool's shortlist, or 0 if it gets none."""
    is_kept = pool.rows >= _FEWEST_ROWS_TO_SHORTLIST
    return is_kept * 8 * (pool.array.width + 3) * (3 * _candidates(pool) // 2)


def _candidates(pool: Pool) -> int:
    return min(USUAL_CANDIDATES, room_for_candidates(min(pool.array.width, pool.encoding.width)))


def merged(total: Arrays, part: Arrays) -> Arrays:
    """`joined`, but each span's raw values stay apart, since a wide pool's are slow to copy."""
    raw = {name: array for name, array in (total | part).items() if "/raw" in name}
    return raw | joined([total, part])


@dataclass(frozen=True)
class Shortlist:
    """Pool positions, ascending, with their raw values, scores and uniform draws."""

    rows: Ints
    raw: Floats
    scores: Floats
    uniforms: Floats

    @classmethod
    def of(cls, arrays: Arrays) -> "Shortlist":
        raw = np.concatenate([array for name, array in arrays.items() if name.startswith("raw")])
        return cls(arrays["rows"], raw, arrays["scores"], arrays["uniforms"])


@dataclass(frozen=True)
class Thinning:
    """A row is kept if its draw, uniform on [0, 1), is below slope·score + floor."""

    seed: int
    number: int  # of the round
    slope: float
    floor: float

    @classmethod
    def shortlisting(
        cls, pool: Pool, seed: int, mean_score: float, *, number: int = 1, taken: int = 0
    ) -> "Thinning | None":
        """One that covers a round's, if at least half of that goes by score.

        Where just half does, `mean_score` may be up to twice too high.
        """
        if not (pool.array.rows >= _FEWEST_ROWS_TO_SHORTLIST and mean_score > 0):
            return None
        rate = (_candidates(pool) + taken) / pool.array.rows
        return cls(seed, number, rate / mean_score, rate / 2)

    def covers(self, other: "Thinning") -> bool:
        """Whether this keeps every row that the other does."""
        same_draws = (self.seed, self.number) == (other.seed, other.number)
        return same_draws and self.slope >= other.slope and self.floor >= other.floor

    def draw(self, span: Span, scored: Iterable[tuple[Floats, Floats]], start: int = 0) -> Arrays:
        """A span's kept rows from position `start` on, given each block's values and scores."""
        seed = int(stream(self.seed, "thinning", self.number).integers(2**63))
        rng, first, parts = stream(seed, "span", span.first_block), span.start, []
        for raw, scores in scored:
            uniforms = rng.random(len(raw))
            kept = np.flatnonzero(uniforms < self.slope * scores + self.floor)
            kept = kept[kept >= start - first]
            parts.append(vars(Shortlist(first + kept, raw[kept], scores[kept], uniforms[kept])))
            first += len(raw)
        return joined(parts) | {"terms": np.array([repr(self)])}

    def shortlist(self, drawn: Arrays) -> Shortlist | None:
        """From the spans' joined draws; None unless this thinning made them all."""
        return Shortlist.of(drawn) if set(drawn.get("terms", ())) == {repr(self)} else None


def poisson_draws(shortlist: Shortlist, slope: float, rng: np.random.Generator) -> Ints:
    """Places in the shortlist that are independent draws from the whole pool by score.

    Each pool row is drawn Poisson(slope·score) times, and its uniform draw times its first arrival.
    A row that a thinning of this slope drops has no arrival, so the shortlist is enough.
    """
    time_left = slope * shortlist.scores + np.log1p(-shortlist.uniforms)
    arrived = np.flatnonzero(time_left > 0)
    return rng.permutation(np.repeat(arrived, 1 + rng.poisson(time_left[arrived])))
