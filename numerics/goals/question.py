"""What a study is asked: the best rows, the rows beyond a limit, or neither."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from labelwise.numerics.errors import InputError, suggest
from labelwise.numerics.goals.conditions import Condition, parse_condition


class Objective(NamedTuple):
    """`sign` is 1 to maximize and -1 to minimize."""

    name: str
    sign: int

    def __str__(self) -> str:
        return f"the {'highest' if self.sign > 0 else 'lowest'} {self.name}"


@dataclass(frozen=True)
class Question:
    """With nothing in it, the study seeks a low error everywhere."""

    objectives: tuple[Objective, ...] = ()
    requirements: tuple[Condition, ...] = ()
    limits: tuple[Condition, ...] = ()

    @property
    def targets(self) -> list[str]:
        """The targets that it names, each once."""
        parts: tuple[Objective | Condition, ...] = (
            *self.objectives,
            *self.requirements,
            *self.limits,
        )
        return list(dict.fromkeys(part.name for part in parts))

    def __str__(self) -> str:
        if self.limits:
            return "which rows have " + ", and which ".join(map(str, self.limits))
        among = " and ".join(map(str, self.requirements))
        aim = " and ".join(map(str, self.objectives))
        return f"which rows have {aim}" + f", among those with {among}" * bool(among)


def parse_question(
    *,
    maximize: Sequence[str] = (),
    minimize: Sequence[str] = (),
    require: Sequence[str] = (),
    find: Sequence[str] = (),
    targets: Sequence[str] | None = None,
) -> Question:
    """Refuse options that cannot be read, that conflict, or that name none of the `targets`."""
    if find and (maximize or minimize or require):
        raise InputError(
            "--find asks which rows meet a condition, and --maximize, --minimize and --require "
            "ask for the best rows. Give one of the two questions; a later run can ask the other."
        )
    if require and not (maximize or minimize):
        raise InputError(
            "--require limits the search for the best rows. Add --maximize or --minimize, or use "
            "--find to learn which rows meet the condition."
        )
    for name in sorted(set(maximize) & set(minimize)):
        raise InputError(f"{name!r} is both maximized and minimized. Give it to one of the two.")
    for flag, names in (("--maximize", maximize), ("--minimize", minimize)):
        for name in names:
            if targets is not None and name not in targets:
                raise InputError(f"{flag} {name!r} names no target. {suggest(name, targets)}")
    signs = dict.fromkeys(maximize, 1) | dict.fromkeys(minimize, -1)
    requirements, limits = (
        tuple(dict.fromkeys(parse_condition(text, targets) for text in texts))
        for texts in (require, find)
    )
    for one, other in combinations(requirements, 2):
        middle = np.array((one.limit + other.limit) / 2)
        opposed = one.name == other.name and one.sign != other.sign
        if opposed and not (one.holds(middle) and other.holds(middle)):
            raise InputError(f"No row can meet both '{one}' and '{other}'. Correct one of them.")
    return Question(tuple(Objective(*pair) for pair in signs.items()), requirements, limits)
