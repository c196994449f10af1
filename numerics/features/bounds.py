"""What a target can be, as users write it: `yield=0..100`, with either end left out."""

import math
from collections.abc import Sequence

from labelwise.numerics.errors import InputError, suggest


def parse_bounds(texts: Sequence[str], targets: Sequence[str]) -> dict[str, tuple[float, float]]:
    """The lowest and highest value by target. With one target, its name may be left out."""
    bounds: dict[str, tuple[float, float]] = {}
    for text in texts:
        name, _, ends = (part.strip() for part in text.rpartition("="))
        name = name or (targets[0] if len(targets) == 1 else "")
        first, dots, last = ends.replace("−", "-").partition("..")
        try:
            low, high = float(first.strip() or "-inf"), float(last.strip() or "inf")
        except ValueError:
            low = high = math.nan
        if not (name and dots and low < high):
            raise InputError(
                f"Cannot use --bounds {text!r}. Write a target's name, its lowest and its highest "
                "value, as in 'yield=0..100'. Either end may be left out."
            )
        if name not in targets:
            raise InputError(f"--bounds {text!r} names no target. {suggest(name, targets)}")
        if bounds.setdefault(name, (low, high)) != (low, high):
            raise InputError(f"--bounds is given twice for {name!r}. Give it once.")
    return bounds
