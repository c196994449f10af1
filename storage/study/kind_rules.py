"""The options, and the labels on record, that do not suit a target's kind."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from labelwise.numerics.errors import InputError
from labelwise.storage.kinds import Classes, Curve, Kinds, LabelError, Number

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
        given += [f"--family {options['family']}"] * (options["family"] != "auto")
        if options["sampler"] not in ("auto", "uniform"):
            given.append(f"--sampler {options['sampler']}")
        if given and is_alone:
            raise ValueError(f"{given[0]} is for a numeric target, and {what}. Drop it.")


def check_labels(kinds: Kinds, rows: Iterable[Mapping[str, object]]) -> None:
    """A class may be added to a study, but no target may lose the labels that it has."""
    for name, label in (each for row in rows for each in row.items() if each[0] in kinds):
        held = Classes if isinstance(label, str) else Curve if isinstance(label, list) else Number
        if not isinstance(kinds[name], held):
            raise InputError(
                f"The labels make {name!r} a {held.name}, and it cannot become a "
                f"{kinds[name].name}. Keep --classes and --curve as they were, or start a new "
                "study with the labels of `labelwise export --what labels` as --known."
            )
        try:
            if held is Classes:
                kinds[name].parse(label)
        except LabelError:
            raise InputError(
                f"Some rows are labelled {label!r}, which --classes no longer lists. Put it back, "
                "or first correct those rows with `labelwise label STUDY FILE --correct`."
            ) from None
