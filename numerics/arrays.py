"""Array types, and the seeded random streams that every stage draws from."""

import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

# Maps (rows, inputs) to (rows, features), or to (rows,) for a prediction or a score.
RowFunction = Callable[[Floats], Floats]

_CACHED_CELLS = 2**15


def stream(seed: int, purpose: str, *position: int) -> np.random.Generator:
    """A generator of its own for one purpose, so that no stage's draws shift another's."""
    key = (zlib.crc32(purpose.encode()), *position)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def tiles(rows: int, step: int) -> Iterator[slice]:
    """Consecutive ranges of `step` rows, the last perhaps shorter."""
    return (slice(start, start + step) for start in range(0, rows, step))


def cached_tiles(rows: int, columns: int, *, least: int = 16) -> Iterator[slice]:
    """Row ranges whose temporaries stay in the processor's cache."""
    return tiles(rows, max(least, _CACHED_CELLS // max(columns, 1)))
