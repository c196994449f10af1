"""Set what people and their files say against the ledger, and record what is news.

A line may repeat a measurement, add one, correct one or withdraw one. Sheets and files are read
again and again, so a line that has not changed must never undo what was done since.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from labelwise.numerics.errors import InputError
from labelwise.storage.pool.stored import cell_text
from labelwise.storage.study.entries import (
    Cell,
    Entry,
    Labels,
    Measured,
    Measurement,
    Place,
    face_value,
)
from labelwise.storage.study.ledger import Ledger
from labelwise.tasks.labels.matching import Line, Origin, matched, same_label
from labelwise.tasks.labels.rules import fault_in, shown

_SHOWN_PROBLEMS, _SHOWN_NOTICES = 50, 10


@dataclass
class Intake:
    new: int = 0
    replicates: int = 0
    corrected: int = 0
    withdrawn: int = 0
    unlabelable: int = 0
    repeated: int = 0
    notices: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def __add__(self, other: "Intake") -> "Intake":
        return Intake(**{name: part + getattr(other, name) for name, part in vars(self).items()})

    @property
    def counts(self) -> str:
        others = {
            "of them further replicates": self.replicates,
            "corrected": self.corrected,
            "withdrawn": self.withdrawn,
            "unlabelable": self.unlabelable,
            "already on record": self.repeated,
        }
        rest = "".join(f", {count:,} {what}" for what, count in others.items() if count)
        return f"{self.new:,} new labels{rest}"

    @property
    def news(self) -> list[str]:
        return _first(list(dict.fromkeys(self.notices)), _SHOWN_NOTICES)

    def raise_problems(self) -> None:
        if self.problems:
            raise InputError(
                f"{len(self.problems):,} line(s) or file(s) were not taken in; the others were, "
                "and no file was changed.\n" + "\n".join(_first(self.problems, _SHOWN_PROBLEMS))
            )


def _first(lines: list[str], count: int) -> list[str]:
    return lines[:count] + [f"… and {len(lines) - count:,} more."] * (len(lines) > count)


def record_lines(ledger: Ledger, origin: Origin, lines: Sequence[Line]) -> Intake:
    """A line with a problem is reported, and the others are recorded."""
    intake, entries = Intake(), []
    with ledger.lock:
        labels = ledger.read()
        by_place: dict[Place, list[Line]] = {}
        for line in _sound(lines, labels, origin, intake):
            by_place.setdefault(line.place, []).append(line)
        skipped = {e.row for e in labels.entries if e.kind == "failed"}
        for its_lines in by_place.values():
            row = _Row(origin, intake, its_lines[0])
            entries += row.news(its_lines, labels, was_skipped=its_lines[0].place in skipped)
        ledger.append(entries)
    return intake


def withdraw(ledger: Ledger, rows: Mapping[str, Place], **about: Any) -> None:
    """Take back every label of these rows, given by id. Rows that were asked for wait again."""
    with ledger.lock:
        if bare := [name for name, place in rows.items() if not ledger.read().standing(place)]:
            raise InputError(f"Row {bare[0]} has no label to withdraw. Nothing was changed.")
        ledger.append(
            Entry(kind="withdrawn", row=_position(place), row_id=name, **about)
            for name, place in rows.items()
        )


def _position(place: Place) -> int | None:
    return place if isinstance(place, int) else None


def _sound(lines: Sequence[Line], labels: Labels, origin: Origin, intake: Intake) -> list[Line]:
    """85% is 0.85, and must not stand beside a plain 72. The commoner way on record wins."""

    def ways(measured: Mapping[str, Measured], percent: Sequence[str]) -> list[tuple[str, bool]]:
        sizes = {name: face_value(label) for name, label in measured.items()}
        large = [name for name, size in sizes.items() if isinstance(size, float) and abs(size) > 2]
        return [(name, name in percent) for name in sizes if name in percent or name in large]

    typed = Counter(way for line in lines for way in ways(line.labels, line.percent))
    held: Counter[tuple[str, bool]] = Counter()
    for place in labels.measurements if origin.mode != "correct" else ():
        for each in labels.standing(place).values():
            percent = {t: t in (e.percent or ()) for e in each.history for t in e.values}
            held.update(ways(each.labels, [name for name in percent if percent[name]]))
    sound = []
    for line in lines:
        fault = fault_in(line.labels) and f"{fault_in(line.labels)}. Correct it, or type skip."
        for name, is_percent in ways(line.labels, line.percent):
            own, other = (name, is_percent), (name, not is_percent)
            if (held[other], typed[other], is_percent) > (held[own], typed[own], False) and (
                held[other] or typed[other]
            ):
                fault = (
                    f"{name} {'has a' if is_percent else 'lacks the'} % sign, unlike other labels, "
                    "and 85% is read as 0.85. Write them all the same way, or give --bounds "
                    f"'{name}=0..100' to have it read as 85."
                )
        if fault:
            intake.problems.append(f"{line.where}: {fault}")
        else:
            sound.append(line)
    return sound


@dataclass(frozen=True)
class _Row:
    origin: Origin
    intake: Intake
    first: Line

    def news(self, lines: list[Line], labels: Labels, *, was_skipped: bool) -> list[Entry]:
        place = self.first.place
        held = labels.measurements.get(place, {})
        pairs, replaced = matched(lines, held, self.origin)
        entries = []
        for number, line in pairs.items():
            entries += self._compare(line, number, held.get(number, Measurement()))
        named = {target for line in lines for target in line.labels}
        for number in replaced:
            entries += self._withdraw(number, held[number], named)
        after = Labels(measurements={place: held})
        for entry in entries:
            after.apply(entry)
        if any(line.labels for line in lines) or not isinstance(place, int):
            return entries
        if not after.standing(place) and place not in labels.failed:
            self.intake.unlabelable += 1
            entries.append(self._entry("failed", error="it was marked as unlabelable"))
        elif after.standing(place) and not entries and not was_skipped:
            self.intake.problems.append(
                f"{self.first.where}: row {self.first.row_id} is marked as unlabelable, but it has "
                "a label on record. Clear the cell, or withdraw that label with `labelwise label "
                "STUDY FILE --correct`."
            )
        return entries

    def _compare(self, line: Line, number: int, held: Measurement) -> list[Entry]:
        verdicts = {target: self._verdict(line, target, held) for target in line.labels}
        news = {name: line.labels[name] for name in verdicts if verdicts[name] == "news"}
        may_edit = bool(news) or "refused" not in verdicts.values()
        inputs = self._inputs(line, held) if line.labels and may_edit else None
        self.intake.replicates += len(news) * (number > 1 and not held.history)
        entries = self._withdraw(number, held, {t for t in line.skipped if self._may_skip(t, held)})
        if news or (inputs is not None and held.labels):
            same = {name: held.labels[name] for name in verdicts if verdicts[name] == "same"}
            percent = [name for name in line.percent if name in (news or same)]
            about = {**self._about, "inputs": inputs, "percent": percent or None, "note": line.note}
            entries.append(Entry.label(news or same, replicate=number, **about))
            if inputs is not None and isinstance(line.place, int):
                where = ", ".join(f"{name} = {cell_text(cell)}" for name, cell in inputs.items())
                self.intake.notices.append(
                    f"Row {line.row_id} was measured at {where or 'the inputs asked for'}, as "
                    f"edited in {line.where}, and its label is fitted there."
                )
        return entries

    def _verdict(
        self, line: Line, target: str, measurement: Measurement
    ) -> Literal["news", "same", "old", "refused"]:
        origin, intake, label = self.origin, self.intake, line.labels[target]
        held, is_forced = measurement.labels.get(target), origin.mode == "correct"
        if held is not None and same_label(held, label, strictly=is_forced):
            intake.repeated += 1
            return "same"
        told = _told(measurement, target)
        own = [place for place, each in enumerate(told) if origin.is_reread and origin.wrote(each)]
        # What this sheet or file last said, and what the record has said since.
        since = told[own[-1] :] if own and not origin.is_filed else told
        seen = [e for e in since if target in e.values and same_label(e.measured[target], label)]
        gone = any(name == target and same_label(old, label) for name, old in measurement.withdrawn)
        is_overruled = origin.overrides and not own and len(told) > 1
        if not is_forced and (
            (origin.is_reread and (seen or is_overruled)) or (gone and not own and held is None)
        ):
            intake.repeated += 1
            if not any(origin.wrote(each) for each in seen):
                fate = "was withdrawn" if held is None else f"was corrected to {shown(held)}"
                intake.notices.append(
                    f"{line.where}: {target} is {shown(label)}, but row {line.row_id} {fate}, "
                    "which stands. To replace that, use `labelwise label STUDY FILE --correct`."
                )
            return "old"
        if held is None:
            intake.new += 1
        elif is_forced or own or (origin.overrides and told[-1].source != origin.source):
            intake.corrected += 1
            intake.notices.append(
                f"Row {line.row_id}: {target} is corrected from {shown(held)} to {shown(label)}; "
                "the old value stays on record."
            )
        else:
            intake.problems.append(
                f"{line.where}: {target} is {shown(label)}, in conflict with the {shown(held)} "
                f"already recorded for row {line.row_id}. Change the cell; or use `labelwise label "
                "STUDY FILE` with --correct to replace that label, or --replicate to keep both."
            )
            return "refused"
        return "news"

    def _inputs(self, line: Line, held: Measurement) -> dict[str, Cell] | None:
        """Where the label was measured, if that is news."""
        if not line.shown:
            return None
        unseen = {name: cell for name, cell in held.inputs.items() if name not in line.shown}
        inputs = unseen | line.inputs

        def says(earlier: Mapping[str, Cell] | None) -> bool:
            before = {name: cell for name, cell in (earlier or {}).items() if name in line.shown}
            return before.keys() == line.inputs.keys() and all(
                cell == line.inputs[name] or same_label(cell or "", line.inputs[name] or "")
                for name, cell in before.items()
            )

        if says(held.inputs):
            return None
        if self.origin.mode == "correct" or not held.labels:
            return inputs
        # The inputs as they stood at each entry. Only this file's own edit may return to any.
        states: list[dict[str, Cell]] = [{}]
        own = 0
        for entry in held.history:
            states.append(states[-1] if entry.inputs is None else entry.inputs)
            if self.origin.is_reread and self.origin.wrote(entry) and entry.inputs is not None:
                own = len(states) - 1
        return None if any(map(says, states[own:])) else inputs

    def _may_skip(self, target: str, held: Measurement) -> bool:
        """A label is withdrawn by --correct, or by typing skip over it."""
        told = _told(held, target)
        is_own = self.origin.is_reread and bool(told) and self.origin.wrote(told[-1])
        return self.origin.mode == "correct" or is_own

    def _withdraw(self, number: int, held: Measurement, targets: set[str]) -> list[Entry]:
        if not (gone := [name for name in held.labels if name in targets]):
            return []
        self.intake.withdrawn += len(gone)
        values = ", ".join(f"{name} = {shown(held.labels[name])}" for name in gone)
        self.intake.notices.append(
            f"Row {self.first.row_id}: {values} is withdrawn; it stays on record."
        )
        return [self._entry("withdrawn", replicate=number, targets=gone)]

    def _entry(self, kind: Literal["failed", "withdrawn"], **details: Any) -> Entry:
        return Entry(kind=kind, note=self.first.note, **self._about, **details)

    @property
    def _about(self) -> dict[str, Any]:
        row = {"row": _position(self.first.place), "row_id": self.first.row_id}
        return row | {"source": self.origin.source, "file": self.origin.file, "by": self.origin.by}


def _told(measurement: Measurement, target: str) -> list[Entry]:
    """The entries that gave or withdrew its label for the target."""
    return [
        entry
        for entry in measurement.history
        if target in (entry.values if entry.kind == "label" else entry.targets or [target])
    ]
