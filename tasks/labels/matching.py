"""Which of a row's measurements each line of a sheet or a file speaks of."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import count
from typing import Literal

from labelwise.numerics.features.censoring import Censored
from labelwise.storage.study.entries import Cell, Entry, Measured, Measurement, Place

# With "add", another value for a labelled row is a conflict.
Mode = Literal["add", "correct", "replicate"]


@dataclass(frozen=True)
class Line:
    """What one line, or one answer, says of a row. `where` names it in messages."""

    place: Place
    row_id: str
    where: str
    labels: dict[str, Measured]
    # The targets that are marked as impossible to label, and those typed with a % sign.
    skipped: Sequence[str] = ()
    percent: Sequence[str] = ()
    # The inputs that the line has a cell for, and those of them that are not the pool's.
    shown: frozenset[str] = frozenset()
    inputs: dict[str, Cell] = field(default_factory=dict)
    replicate: int | None = None
    note: str | None = None


@dataclass(frozen=True)
class Origin:
    """Where lines come from, and how much they may change."""

    source: str
    file: str | None = None
    mode: Mode = "add"
    # Whether every run reads it, so that a cell that has changed in it is a correction.
    is_reread: bool = False
    # Whether it is a sheet that has been put away, where no earlier value counts as an edit.
    is_filed: bool = False
    # Whether it corrects what other sources gave, unless that was itself a correction.
    overrides: bool = False
    by: str | None = None

    def wrote(self, entry: Entry) -> bool:
        """Format 1 did not name the file."""
        return entry.source == self.source and entry.file in (None, self.file)


def same_label(held: Measured, typed: Measured, *, strictly: bool = False) -> bool:
    """Whether `typed` is `held` as a spreadsheet saves it again, cut to about ten digits."""
    if isinstance(held, Censored) and isinstance(typed, Censored):
        return held.side == typed.side and same_label(held.limit, typed.limit, strictly=strictly)
    if isinstance(held, list) and isinstance(typed, list):
        points = zip(held, typed, strict=False)
        return len(held) == len(typed) and all(same_label(*p, strictly=strictly) for p in points)
    if not (isinstance(held, float) and isinstance(typed, float)) or held == typed:
        return held == typed
    if strictly or math.isclose(held, typed, rel_tol=1e-14):
        return math.isclose(held, typed, rel_tol=1e-14)
    last_place = min(0, int(Decimal(repr(typed)).normalize().as_tuple().exponent))
    return abs(held - typed) <= min(0.51 * 10.0**last_place, 5e-9 * abs(held))


def matched(
    lines: Sequence[Line], held: Mapping[int, Measurement], origin: Origin
) -> tuple[dict[int, Line], list[int]]:
    """The lines by replicate number, and the measurements that a correction replaces besides."""
    lines = _distinct(lines, len(held))
    adds = origin.mode == "replicate" or (origin.mode == "add" and len(lines) > 1)
    pairs: dict[int, Line] = {}
    waiting = {}
    for place, line in enumerate(lines):
        if line.replicate and line.replicate not in pairs and origin.mode != "replicate":
            pairs[line.replicate] = line
        else:
            waiting[place] = line
    own = {number for number, each in held.items() if any(map(origin.wrote, each.history))}
    likeness = [
        (-score, place, number)
        for place, line in waiting.items()
        for number, each in held.items()
        if (number in own or origin.mode != "replicate")
        and (score := _likeness(line, each, wholly=adds and number not in own))
    ]
    for _, place, number in sorted(likeness):
        if place in waiting and number not in pairs:
            pairs[number] = waiting.pop(place)
    is_guess = False
    for line in sorted(waiting.values(), key=lambda each: not each.labels):
        free = [number for number in held if number not in pairs and origin.mode != "replicate"]
        targets = {*line.labels, *line.skipped}
        overlapping = [number for number in free if targets & held[number].labels.keys()]
        edited = [number for number in overlapping if number in own]
        lacking = [number for number in free if number not in overlapping]
        if origin.mode == "correct":
            choices = [*edited, *overlapping, *lacking]
            is_guess |= bool(overlapping) and len(edited) != 1
        else:
            choices = [*edited, *lacking, *(() if adds else overlapping)]
        unused = (number for number in count(1) if number not in held and number not in pairs)
        pairs[choices[0] if choices else next(unused)] = line
    return dict(sorted(pairs.items())), [n for n in held if n not in pairs and is_guess]


def _likeness(line: Line, measurement: Measurement, *, wholly: bool) -> int:
    """Two for each label that stands, and one for each that once did. `wholly` allows no other."""
    scores = []
    for target, label in line.labels.items():
        past = [entry.measured[target] for entry in measurement.history if target in entry.values]
        now = [measurement.labels[target]] if target in measurement.labels else []
        if past:
            scores.append(sum(any(same_label(a, label) for a in each) for each in (past, now)))
    return sum(scores) if all(scores) or not wholly else 0


def _distinct(lines: Sequence[Line], held: int) -> list[Line]:
    """Lines that all say the same were pasted twice. Lines of different targets are one."""
    first, *others = lines
    labels = dict(first.labels)
    if held <= 1 and all(
        (line.replicate, line.inputs, bool(line.labels))
        == (first.replicate, first.inputs, bool(first.labels))
        and all(labels.setdefault(name, label) == label for name, label in line.labels.items())
        for line in others
    ):
        percent = list(dict.fromkeys(name for line in lines for name in line.percent))
        return [replace(first, labels=labels, percent=percent)]
    return list(lines)
