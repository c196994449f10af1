"""Whether rows that have no label are better than the measured ones, in joint posterior draws."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from labelwise.numerics.arrays import Bools, Floats
from labelwise.numerics.goals.belief import Belief
from labelwise.numerics.goals.question import Question

_DRAWS = 400


class Contest(NamedTuple):
    """(draws, rows): whether each row wins, and its lead in the first objective's own units."""

    wins: Bools
    leads: Floats


def contest(
    question: Question,
    beliefs: Mapping[str, Belief],
    measured: Floats,
    rows: Floats,
    rng: np.random.Generator,
) -> Contest:
    """A row wins if it meets the requirements and beats each `measured` row in some objective.

    Both are encoded rows, and `measured` are those that have met the requirements.
    """
    Z, held = np.vstack([measured, rows]), len(measured)
    draws = {name: belief.draws(Z, _DRAWS, rng) for name, belief in beliefs.items()}
    wins = np.ones((_DRAWS, len(rows)), dtype=bool)
    for requirement in question.requirements:
        wins &= requirement.holds(draws[requirement.name][:, held:])
    signed = np.array([sign * draws[name] for name, sign in question.objectives])
    for rival in range(held):
        wins &= (signed[:, :, held:] > signed[:, :, [rival]]).any(axis=0)
    best = signed[0, :, :held].max(axis=1, initial=-np.inf, keepdims=True)
    return Contest(wins, signed[0, :, held:] - best)
