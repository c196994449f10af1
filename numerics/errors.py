"""The errors that every layer may raise. Each message names the cause and the remedy."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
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


@contextmanager
def explaining_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise LabelwiseError(
                f"The disk is full ({error.strerror}). Free some space or move the study, and run "
                "again: every label taken in so far is safe, and the run goes on from there."
            ) from error
        if error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR) and error.filename:
            raise InputError(
                f"Cannot use {error.filename} ({error.strerror}). Check the path and permissions."
            ) from error
        raise
