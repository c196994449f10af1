"""A target that is one of a list of classes."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

from labelwise.numerics.errors import suggest
from labelwise.storage.kinds.base import Label, LabelError, TargetKind, plain

# As the user gave it, so that predictions come back in the same type.
ClassValue = bool | int | float | str
MOST_CLASSES = 200
UNKNOWN_CLASS = "is not one of the classes"

_UNSEEN = re.compile(r"[\s_\x00\u200b\ufeff]+")
_WHOLE = re.compile(r"(-?\d+)[.,]0+")
_NAMED = re.compile(r"\s*([\w(][^=,]*?)(?<![<>!])\s*=(.*)", re.S)


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _key(text: str) -> str:
    """What is left of a name without its case and spacing. 1.0 is 1."""
    key = _UNSEEN.sub("", unicodedata.normalize("NFC", text)).casefold()
    return whole[1] if (whole := _WHOLE.fullmatch(key)) else key


@dataclass(frozen=True)
class Classes(TargetKind):
    values: tuple[ClassValue, ...]
    name = "class"

    @cached_property
    def names(self) -> list[str]:
        """The classes as the ledger spells them."""
        return [_text(value) for value in self.values]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {_key(name): place for place, name in enumerate(self.names)}

    def parse(self, answer: object) -> str | None:
        value = plain(answer.value if isinstance(answer, Enum) else answer)
        if value is None or value != value:
            return None
        text = value.decode(errors="replace") if isinstance(value, bytes) else _text(value)
        # A comparison gives True where the classes are 0 and 1. A sheet guards "-" as "'-".
        number = [str(int(value))] if isinstance(value, bool) else []
        for spelling in (text, text.strip().strip("'\""), *number):
            if (place := self._places.get(_key(spelling))) is not None:
                return self.names[place]
        if _key(text) in ("", "nan"):
            return None
        advice = suggest(text, self.names)
        raise LabelError(UNKNOWN_CLASS, f"{advice} Add a new class to --classes.")

    def as_number(self, label: Label) -> float:
        """The class's place in the list."""
        return self._places[_key(str(label))]

    def check(self) -> None:
        if not 2 <= len(self.values) <= MOST_CLASSES:
            raise ValueError(
                f"--classes lists {len(self.values)}. Give 2 to {MOST_CLASSES} classes, as in "
                "--classes pass,fail."
            )
        for place, name in enumerate(self.names):
            if not _key(name):
                raise ValueError("--classes has an empty class. Name it, or remove the comma.")
            if (other := self._places[_key(name)]) != place:
                raise ValueError(
                    f"--classes has {name!r} and {self.names[other]!r}, which differ at most in "
                    "case or spacing and so are one class. Keep one of them."
                )


def classes_by_target(given: Any) -> Any:
    """From A,B or NAME=A,B, a list of classes, or a mapping. An unnamed target is ""."""
    if isinstance(given, Mapping):
        return {str(name): _listed(classes) for name, classes in given.items()}
    if not isinstance(given, Iterable):
        return given
    items = [given] if isinstance(given, str) else list(_listed(given))
    if all(isinstance(item, str) and "," in item for item in items):
        pairs = [_named(str(item)) for item in items]
        if len(pairs) == 1 or all(name for name, _ in pairs):
            return {name: _listed(text) for name, text in pairs}
    return {"": tuple(items)}


def _named(text: str) -> tuple[str, str]:
    named = _NAMED.fullmatch(text)
    # Neither <=50K,>50K nor n=1,n=2 starts with a target's name.
    return (named[1], named[2]) if named and f"{named[1]}=" not in named[2] else ("", text)


def _listed(classes: Any) -> Any:
    if isinstance(classes, str):
        names = [name.strip() for name in next(csv.reader([classes], skipinitialspace=True))]
        are_whole = all(re.fullmatch("0|-?[1-9][0-9]{0,17}", name) for name in names)
        return tuple(map(int, names) if are_whole else names)
    if not isinstance(classes, Iterable):
        return classes
    ordered = sorted(classes, key=str) if isinstance(classes, set | frozenset) else classes
    return tuple(plain(each.value if isinstance(each, Enum) else each) for each in ordered)
