"""The kinds of target. It imports no NumPy, since every oracle's process loads it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from labelwise.numerics.errors import suggest
from labelwise.storage.kinds.base import Label, LabelError, TargetKind
from labelwise.storage.kinds.classes import Classes, ClassValue
from labelwise.storage.kinds.curve import Curve
from labelwise.storage.kinds.number import Number

__all__ = ["Classes", "Curve", "Kinds", "Label", "LabelError", "Number", "TargetKind"]

KINDS: dict[str, type[TargetKind]] = {kind.name: kind for kind in (Number, Classes, Curve)}

# By target, in the study's order.
Kinds = Mapping[str, TargetKind]


def curves_by_target(curve: Sequence[str]) -> dict[str, Curve]:
    """From NAME or NAME=COLUMNS."""
    parts = (text.partition("=") for text in curve)
    return {name.strip(): Curve(columns.strip()) for name, _, columns in parts}


def kinds_of(
    targets: Sequence[str],
    classes: Mapping[str, Sequence[ClassValue]],
    curve: Sequence[str],
    numeric: Collection[str] = (),
) -> dict[str, TargetKind]:
    """Unnamed classes belong to the one target that is neither a curve nor in `numeric`."""
    curves = curves_by_target(curve)
    kinds: dict[str, TargetKind] = dict(curves)
    for name, values in classes.items():
        (kind := Classes(tuple(values))).check()
        free = [each for each in targets if each not in (*curves, *classes)]
        free = [each for each in free if each not in numeric] or free
        if not name and len(free) > 1:
            raise ValueError(
                f"--classes could be those of {' or '.join(map(repr, free))}. Name the target, as "
                f"in --classes '{free[-1]}={','.join(kind.names)}', or from Python "
                f"classes={{{free[-1]!r}: [...]}}."
            )
        if name in curves or (targets and not name and not free):
            raise ValueError("A target has --classes or is a --curve, and not both. Drop one.")
        kinds[name or "".join(free)] = kind
    for name in kinds.keys() - set(targets) if targets else ():
        option = "--curve" if name in curves else "--classes"
        advice = f"{suggest(name, targets)} Or add it to --target."
        raise ValueError(f"{option} names {name!r}, which is no target. {advice}")
    return {target: kinds.get(target, Number()) for target in targets}


def kinds_to_json(kinds: Kinds) -> dict[str, Any]:
    return {target: {"kind": kind.name, **asdict(kind)} for target, kind in kinds.items()}


def kinds_from_json(content: Mapping[str, Any]) -> dict[str, TargetKind]:
    def restored(kind: str, **fields: Any) -> TargetKind:
        tupled = {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}
        return KINDS[kind](**tupled)

    return {target: restored(**fields) for target, fields in content.items()}
