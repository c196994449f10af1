"""The ledger's entries, and where they leave each row."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, FiniteFloat

from labelwise.numerics.features.censoring import Censored, Side

Cell = float | str | None
# A number, the name of a class, or the points of a curve.
Value = FiniteFloat | str | list[FiniteFloat]
Measured = Value | Censored
# A pool position, or the name of a row outside the pool.
Place = int | str
# A fit squares its labels more than once, and anything larger overflows.
LARGEST_LABEL = 1e60


class Entry(BaseModel, frozen=True):
    """One event. A later label for the same row, replicate and target is a correction."""

    kind: Literal["label", "withdrawn", "failed", "reopened", "note"]
    # A pool position, or None for a row outside the pool.
    row: int | None
    row_id: str
    source: str
    values: dict[str, Value] = {}
    # The targets whose value is only a bound, and on which side of it the truth lies.
    censored: dict[str, Side] | None = None
    # The targets that were typed as percentages.
    percent: list[str] | None = None
    # Which measurement of the row this is. None is the first, or in a withdrawal, all of them.
    replicate: int | None = None
    # The targets that are withdrawn. None is all of them.
    targets: list[str] | None = None
    # Where the label was measured: all the inputs of a row outside the pool, or those that differ
    # from the pool's. None keeps what an earlier entry said.
    inputs: dict[str, Cell] | None = None
    error: str | None = None
    # Which sheet or file of the source it stood in.
    file: str | None = None
    note: str | None = None
    by: str | None = None
    time: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))

    @classmethod
    def label(cls, measured: Mapping[str, Measured], *, replicate: int = 1, **about: Any) -> Self:
        bounds = {name: each for name, each in measured.items() if isinstance(each, Censored)}
        return cls(
            kind="label",
            values={name: face_value(each) for name, each in measured.items()},
            censored={name: each.side for name, each in bounds.items()} or None,
            replicate=replicate if replicate > 1 else None,
            **about,
        )

    @property
    def place(self) -> Place:
        return self.row_id if self.row is None else self.row

    @property
    def measured(self) -> dict[str, Measured]:
        sides = self.censored or {}
        return {
            name: Censored(sides[name], value) if name in sides and type(value) is float else value
            for name, value in self.values.items()
        }


def face_value(measured: Measured) -> Value:
    return measured.limit if isinstance(measured, Censored) else measured


def is_too_large(measured: Measured) -> bool:
    value = face_value(measured)
    numbers = value if isinstance(value, list) else [value]
    return any(isinstance(number, float) and abs(number) > LARGEST_LABEL for number in numbers)


@dataclass(frozen=True)
class Measurement:
    """One replicate of one row. `labels` is empty once they have all been withdrawn."""

    labels: dict[str, Measured] = field(default_factory=dict)
    inputs: dict[str, Cell] = field(default_factory=dict)
    # The entries that gave it labels or took them away, and the (target, label) pairs taken.
    history: tuple[Entry, ...] = ()
    withdrawn: tuple[tuple[str, Measured], ...] = ()

    def with_label(self, entry: Entry) -> "Measurement":
        inputs = self.inputs if entry.inputs is None else entry.inputs
        history = (*self.history, entry)
        return Measurement(self.labels | entry.measured, inputs, history, self.withdrawn)

    def without(self, entry: Entry) -> "Measurement":
        targets = entry.targets or self.labels
        gone = {name: self.labels[name] for name in targets if name in self.labels}
        kept = {name: label for name, label in self.labels.items() if name not in gone}
        inputs = self.inputs if kept or entry.row is None else {}
        return Measurement(kept, inputs, (*self.history, entry), (*self.withdrawn, *gone.items()))


def summary(measurements: Iterable[Measurement]) -> dict[str, Value]:
    """By target: the mean of the numbers, with a bound at its limit; the last class or curve."""
    gathered: dict[str, list[Value]] = {}
    for measurement in measurements:
        for name, label in measurement.labels.items():
            gathered.setdefault(name, []).append(face_value(label))
    return {name: _typical(values) for name, values in gathered.items()}


def _typical(values: list[Value]) -> Value:
    numbers = [value / len(values) for value in values if isinstance(value, float)]
    return math.fsum(numbers) if len(numbers) == len(values) > 1 else values[-1]


@dataclass
class Labels:
    """`values` and `outside` hold a `summary` of each labelled row, in the pool and outside it."""

    entries: list[Entry] = field(default_factory=list)
    # By place, then by replicate.
    measurements: dict[Place, dict[int, Measurement]] = field(default_factory=dict)
    values: dict[int, dict[str, Value]] = field(default_factory=dict)
    outside: dict[str, dict[str, Value]] = field(default_factory=dict)
    failed: dict[int, Entry] = field(default_factory=dict)
    # The latest entry that has a note.
    notes: dict[Place, Entry] = field(default_factory=dict)

    def apply(self, entry: Entry) -> None:
        self.entries.append(entry)
        if entry.note is not None:
            self.notes[entry.place] = entry
        if entry.kind in ("label", "withdrawn"):
            self._measure(entry)
        if entry.row is not None and entry.kind == "failed":
            self.failed[entry.row] = entry
        elif entry.row is not None and entry.kind in ("label", "reopened"):
            self.failed.pop(entry.row, None)

    def _measure(self, entry: Entry) -> None:
        # A row's dictionaries are replaced and never changed, so that a snapshot can share them.
        held = dict(self.measurements.get(entry.place, {}))
        if entry.kind == "label":
            number = entry.replicate or 1
            held[number] = held.get(number, Measurement()).with_label(entry)
        for number, each in held.items() if entry.kind == "withdrawn" else ():
            if entry.replicate in (None, number):
                held[number] = each.without(entry)
        self.measurements[entry.place] = dict(sorted(held.items()))
        summaries: dict[Any, dict[str, Value]] = self.outside if entry.row is None else self.values
        summaries[entry.place] = summary(self.measurements[entry.place].values())
        if not summaries[entry.place]:
            del summaries[entry.place]

    def labelled(self, targets: Iterable[str]) -> set[int]:
        """The pool rows that have a label for at least one of `targets`."""
        wanted = set(targets)
        return {row for row, values in self.values.items() if not wanted.isdisjoint(values)}

    def standing(self, place: Place) -> dict[int, Measurement]:
        """A row's measurements that still have a label, by replicate."""
        return {n: each for n, each in self.measurements.get(place, {}).items() if each.labels}

    def snapshot(self) -> "Labels":
        """A copy that later entries leave as it is."""
        return Labels(**{name: part.copy() for name, part in vars(self).items()})
