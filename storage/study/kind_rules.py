"""The options that make no sense with a target that is a class or a curve."""

from collections.abc import Collection, Mapping
from typing import Any

from labelwise.storage.kinds import Kinds, Number

# They shape a least-squares fit, its guarantee or the recovered network.
_FOR_NUMBERS = ("epsilon", "basis", "degree", "width", "strict")


def check_kinds(
    kinds: Kinds, options: Mapping[str, Any], in_goal: Collection[str], scaled: Collection[str]
) -> None:
    """`in_goal` are the targets that the goal names, and `scaled` those of --bounds and --log."""
    others = {name: kind for name, kind in kinds.items() if not isinstance(kind, Number)}
    is_alone = len(others) == len(kinds)
    for name, kind in others.items():
        what = f"{name!r} is a {kind.name}"
        if name in in_goal:
            raise ValueError(
                f"--maximize, --minimize, --require and --find need a number, and {what}. Drop "
                "the goal, or give it a numeric target."
            )
        if name in scaled or (is_alone and options["bounds"]):
            raise ValueError(f"--bounds and --log are for a number, and {what}. Drop them.")
        given = [f"--{option}" for option in _FOR_NUMBERS if options[option]]
        given += ["--sampler bss"] * (options["sampler"] == "bss")
        given += [f"--family {options['family']}"] * (
            options["family"] in ("polynomial", "network")
        )
        if given and is_alone:
            raise ValueError(f"{given[0]} is for a numeric target, and {what}. Drop it.")
