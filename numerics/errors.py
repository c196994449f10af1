"""The errors that every layer may raise. Each message names the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class LabelwiseError(Exception):
    """A foreseen failure that is not the input's fault. The command line exits with 1."""


class InputError(LabelwiseError, ValueError):
    """A file, option or array that cannot be used as given. The command line exits with 2."""


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a mistyped name, or lists the choices."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.6)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    shown = ", ".join(repr(choice) for choice in list(by_folded.values())[:12])
    return f"Choose from {shown}{', …' if len(by_folded) > 12 else '.'}"
