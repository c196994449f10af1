"""Array types, and the seeded random streams that every stage draws from."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

# Maps (rows, inputs) to (rows, features), or to (rows,) for a prediction or a score.
RowFunction = Callable[[Floats], Floats]


def stream(seed: int, purpose: str, *position: int) -> np.random.Generator:
    """A generator of its own for one purpose, so that no stage's draws shift another's."""
    key = (zlib.crc32(purpose.encode()), *position)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
