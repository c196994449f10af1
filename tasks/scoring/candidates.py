"""Draw rows from the stored pool by their scores. Only the rows drawn reach the client."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import numpy as np

from labelwise.numerics.arrays import Floats, Ints, stream, tiles
from labelwise.storage.pool.blocks import Span
from labelwise.storage.pool.stored import SAMPLE_CELLS, Pool
from labelwise.storage.records import Arrays, joined
from labelwise.tasks.runtime.compute import Compute
from labelwise.tasks.scoring.leverage import RowScores
from labelwise.tasks.scoring.shortlist import (
    USUAL_CANDIDATES,
    Shortlist,
    Thinning,
    poisson_draws,
    room_for_candidates,
)


@dataclass(frozen=True)
class Drawn:
    """Pool positions, their raw values and scores, and the chance that each had to be kept."""

    rows: Ints
    raw: Floats
    scores: Floats
    chances: Floats

    def __getitem__(self, which: Ints | slice) -> "Drawn":
        return Drawn(self.rows[which], self.raw[which], self.scores[which], self.chances[which])

    @staticmethod
    def join(parts: list["Drawn"]) -> "Drawn":
        return Drawn(
            *(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0]))
        )


def proposals(
    compute: Compute,
    pool: Pool,
    scores: RowScores | None,
    *,
    seed: int,
    number: int,
    bulk: int,
    window: int = 256,
) -> Iterator[Drawn]:
    """Endless independent draws, by `scores` or uniform, gathered `bulk` at a time."""
    if scores and scores.thinning and scores.thinning.number == number:
        thinning = replace(scores.thinning, floor=0.0)
        kept = _shortlist(compute, pool, scores, thinning)
        places = poisson_draws(kept, thinning.slope, stream(seed, "arrivals", number))
        listed = Drawn(kept.rows, kept.raw, kept.scores, np.ones(len(kept.rows)))
        yield from (listed[places[tile]] for tile in tiles(len(places), window))
    bulk = max(window, min(bulk, SAMPLE_CELLS // pool.array.width))
    spans = pool.array.spans()
    score_spans = scores.array.spans() if scores else []
    for refill in count():
        rng = stream(seed, "proposals", number, refill)
        if scores is None:
            rows = rng.integers(pool.rows, size=bulk)
            drawn = Drawn(rows, compute.gather(pool.array, rows), np.ones(bulk), np.ones(bulk))
        else:
            counts = rng.multinomial(bulk, scores.block_sums / scores.block_sums.sum())
            shares = np.split(counts, [span.first_block for span in spans[1:]])
            items = [item for item in zip(spans, score_spans, shares, strict=True) if item[2].any()]
            parts = compute.map(partial(_propose, int(rng.integers(2**63))), items)
            drawn = Drawn.join(parts)[rng.permutation(bulk)]
        yield from (drawn[tile] for tile in tiles(bulk, window))


def _propose(seed: int, item: tuple[Span, Span, Ints]) -> Drawn:
    span, score_span, counts = item
    rows, values = [], []
    for (number, scores), wanted in zip(score_span.blocks(), counts, strict=True):
        cumulative = np.cumsum(scores)
        levels = np.sort(stream(seed, "block", number).random(wanted)) * cumulative[-1]
        offsets = np.searchsorted(cumulative, levels, side="right")
        rows.append(number * span.block_rows + offsets)
        values.append(scores[offsets])
    positions = np.concatenate(rows)
    return Drawn(positions, span.take(positions), np.concatenate(values), np.ones(len(positions)))


@dataclass(frozen=True)
class Marginals:
    """How much each row is wanted: part by score and part uniform, with a mean of about 1."""

    score_share: float
    mean_score: float

    def __call__(self, scores: Floats) -> Floats:
        return self.score_share * scores / self.mean_score + (1 - self.score_share)


def thin(
    compute: Compute,
    pool: Pool,
    scores: RowScores | None,
    marginals: Marginals,
    *,
    seed: int,
    number: int,
    picks: int,
    taken: Ints,
    start: int,
    highest_cost: float,
) -> Drawn:
    """The rows from `start` on that may be asked for, thinned by `marginals` if they are many."""
    room = room_for_candidates(pool.encoding.width)
    size = max(4 * picks, min(max(USUAL_CANDIDATES, 8 * picks), room)) + len(taken)
    rows, share = pool.rows - start, marginals.score_share
    rate = np.inf if rows <= 1.25 * size else size / rows
    terms = (0, 1) if np.isinf(rate) else (rate * share / marginals.mean_score, rate * (1 - share))
    kept = _shortlist(compute, pool, scores, Thinning(seed, number, *terms), start)
    chances = np.minimum(1.0, rate * marginals(kept.scores))
    keep = (kept.uniforms < chances) & (kept.rows >= start) & ~np.isin(kept.rows, taken)
    if pool.record.has_cost:
        keep &= pool.costs(kept.raw) <= highest_cost
    return Drawn(kept.rows, kept.raw, kept.scores, chances)[np.flatnonzero(keep)]


def _shortlist(
    compute: Compute, pool: Pool, scores: RowScores | None, thinning: Thinning, start: int = 0
) -> Shortlist:
    """At least the rows that the thinning keeps from `start` on; the stored ones if they do."""
    if scores and scores.thinning and scores.shortlist and scores.thinning.covers(thinning):
        return scores.shortlist
    spans = pool.array.spans()
    pairs = zip(spans, scores.array.spans() if scores else [None] * len(spans), strict=True)
    wanted = [pair for pair in pairs if pair[0].stop > start]
    return Shortlist.of(joined(compute.map(partial(_draw_span, thinning, start), wanted)))


def _draw_span(thinning: Thinning, start: int, item: tuple[Span, Span | None]) -> Arrays:
    span, score_span = item
    scores = score_span.read() if score_span else np.ones(span.stop - span.start)
    by_block = (scores[tile] for tile in tiles(len(scores), span.block_rows))
    return thinning.draw(span, zip((raw for _, raw in span.blocks()), by_block, strict=True), start)
