"""A run's time, memory and disk: a rehearsal's passes scaled up, and a model of the rest.

The constants come from benchmarks/scale.py, which also sets these forecasts beside real runs.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from labelwise.storage.pool.blocks import Span
from labelwise.storage.pool.stored import SAMPLE_ROWS, Pool
from labelwise.storage.study.settings import Settings
from labelwise.tasks.goals import goal_of
from labelwise.tasks.model.families import family_of
from labelwise.tasks.pool.sources import ALL_TEXT_BYTES
from labelwise.tasks.runtime.compute import Compute
from labelwise.tasks.runtime.monitor import Advance, ConsoleMonitor
from labelwise.tasks.scoring.bases import MODEL_SCORED_ROWS
from labelwise.tasks.scoring.leverage import Scoring
from labelwise.tasks.scoring.shortlist import shortlist_bytes

# Times are for a core that multiplies float64 matrices at this rate.
_REFERENCE_FLOPS = 55e9
_START_SECONDS = 13.0  # imports, Prefect's temporary server, recovery and the report
_LEARN_SECONDS_AT_512 = 10.0
_MODEL_SCORE_SECONDS_A_ROW = 7e-6
_SEARCH_SECONDS_A_ROW = 5e-7
_SEARCH_SECONDS_A_ROW_AND_LABEL = 1.9e-8
_MOST_SEARCH_LABELS = 1024  # beyond these, a goal's Gaussian process takes no longer
_READ_SECONDS_A_CELL = 12e-9
_TEXT_SECONDS_A_CELL = 3e-7
_ZARR_READ_CORES = 1.5  # that one stream keeps busy, since Zarr decodes in threads
_BASE_BYTES = 420e6


class Resources(BaseModel):
    """Of the `labelwise run` process: the labels' own time and Prefect's server are left out."""

    seconds: float
    memory_bytes: int
    disk_bytes: int


@dataclass(frozen=True)
class Rehearsal:
    """`read_seconds` is for the whole source; the rest, for a sample 1/`growth` of its size.

    `fixed_seconds` do not grow with the pool.
    """

    origin: str
    source_bytes: int
    growth: float
    read_seconds: float
    write_seconds: float
    pass_seconds: float
    fixed_seconds: float
    values_bytes: int
    # A goal's searches take the place of scoring.
    is_scored: bool = True


class Stopwatch(ConsoleMonitor):
    """Adds up the time under progress bars, which is that of the passes over the pool."""

    seconds = 0.0

    @contextmanager
    def bar(self, label: str, total: int | None) -> Iterator[Advance]:
        with super().bar(label, total) as advance:
            started = time.perf_counter()
            yield advance
            self.seconds += time.perf_counter() - started


def task_seconds(compute: Compute, pool: Pool) -> float:
    """What a pass takes that only reads."""
    started = time.perf_counter()
    compute.each(Span.read, pool.array.spans(), lambda values: None)
    return time.perf_counter() - started


def forecast_resources(
    settings: Settings, pool: Pool, scoring: Scoring, rehearsal: Rehearsal, labels: int, rounds: int
) -> Resources:
    rows, dimension = pool.rows, scoring.basis.size
    threads, adaptive = Compute().slots, not family_of(settings).is_fixed
    fitted = min(labels, 4096)
    scored = min(rows, MODEL_SCORED_ROWS) if settings.sampler == "auto" else rows
    if adaptive:
        fitting = _LEARN_SECONDS_AT_512 * (0.3 + 0.7 * (fitted / 512) ** 1.4)
        fitting += (
            rehearsal.is_scored * (rounds - 1) * scored * _MODEL_SCORE_SECONDS_A_ROW / threads
        )
    else:
        fitting = 1 + 40 * labels * dimension**2 / _REFERENCE_FLOPS
    known = min(labels / 2, _MOST_SEARCH_LABELS)  # the average search knows half of the labels
    weighing = _SEARCH_SECONDS_A_ROW + _SEARCH_SECONDS_A_ROW_AND_LABEL * known
    searching = goal_of(settings).searches(rounds) * rows * weighing / threads
    shortlist = shortlist_bytes(pool)
    passes = _passes(pool, labels, rounds, is_shortlisted=bool(shortlist))
    lookups = rounds if settings.labels and settings.labels == settings.pool else 0
    is_copied, slowness = rehearsal.origin != "zarr", _slowness()
    keeps_text = rehearsal.origin == "table" and rehearsal.source_bytes <= ALL_TEXT_BYTES
    texting = keeps_text * rows * pool.array.width * _TEXT_SECONDS_A_CELL
    copy_read = rows * pool.array.width * _READ_SECONDS_A_CELL * slowness
    # A user's Zarr has its own chunks and codec, so the rehearsal's read of it is the best guide.
    one_read = copy_read if is_copied else _ZARR_READ_CORES * rehearsal.read_seconds
    seconds = (
        rehearsal.read_seconds * (is_copied + 0.7 * lookups)
        + passes * one_read / threads
        + (rehearsal.write_seconds * is_copied + rehearsal.pass_seconds) * rehearsal.growth
        + rehearsal.fixed_seconds
        + (_START_SECONDS + texting + fitting + searching) * slowness
    )
    memory = (
        _BASE_BYTES
        + min(rows * pool.array.width * 8, 16e6) * (3 * threads + 4)
        + (4 * threads + 8) * 8 * dimension**2
        + 8 * (6 * fitted**2 if adaptive else 4 * labels * dimension)
    )
    values = rehearsal.values_bytes * rehearsal.growth
    disk = (
        values * (is_copied + 0.8 * keeps_text)
        + 5 * rehearsal.is_scored * (rows + scored * (adaptive and rounds > 1))
        + 8 * (min(rows, SAMPLE_ROWS) * pool.array.width + dimension**2)
        + shortlist * (1 + (adaptive and rounds > 1))
        + labels * (400 + 8 * pool.encoding.width * (10 if adaptive else 2))
        + (min(4e6, 1e6 + 8e3 * labels) if adaptive else 4e5)
    )
    return Resources(seconds=round(seconds, 1), memory_bytes=int(memory), disk_bytes=int(disk))


def _passes(pool: Pool, labels: int, rounds: int, *, is_shortlisted: bool) -> float:
    """Reads of the whole pool.

    Three score it, and one scores it anew for each later round. A round also reads it to choose
    rows, unless they are shortlisted, and reads their blocks to label them and to fit them.
    """
    gather = min(1.0, labels / 2 * pool.array.block_rows / pool.rows)
    return 2 + rounds * (1 + (not is_shortlisted) + 2 * gather)


def _slowness() -> float:
    """Against the reference core; only part of a run's time follows the multiply rate."""
    square, started = np.ones((600, 600)), time.perf_counter()
    for _ in range(10):
        square @ square
    flops = 10 * 2 * 600**3 / (time.perf_counter() - started)
    return float(np.sqrt(_REFERENCE_FLOPS / flops))
