"""Record what a person says on the page, unless someone else has spoken of the row meanwhile."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel, Field

from labelwise.numerics.errors import InputError
from labelwise.storage.kinds import LabelError, Number
from labelwise.storage.study.entries import Entry, Labels, Measured
from labelwise.storage.study.ledger import Ledger
from labelwise.storage.tables.labels import LabelRules
from labelwise.storage.tables.values.cells import quoted
from labelwise.storage.tables.values.numerals import parse_number
from labelwise.tasks.labels.rules import fault_in

PAGE = "page"


class RowState(BaseModel):
    """What is on record for a row. `labels` are spelled as they would be typed."""

    outcome: Literal["labelled", "skipped", "open"]
    labels: dict[str, str] = {}
    note: str = Field("", max_length=10_000)


class Reply(RowState):
    """The state that a person wants for a row, and the `version` of it that they saw."""

    row: int
    version: int
    by: str = Field("", max_length=200)


class ConflictError(InputError):
    """The row has changed since the person saw it."""


def version_of(labels: Labels, row: int) -> int:
    return sum(entry.row == row for entry in labels.entries)


def state_of(labels: Labels, row: int) -> RowState:
    typed = {name: _typed(label) for name, label in _standing(labels, row).items()}
    outcome: Any = "labelled" if typed else "skipped" if row in labels.failed else "open"
    note = labels.notes[row].note if row in labels.notes else None
    return RowState(outcome=outcome, labels=typed, note=note or "")


def record_reply(ledger: Ledger, rules: LabelRules, reply: Reply, row_id: str) -> None:
    """When this returns, the reply is on disk. The same reply again changes nothing."""
    wanted = _parsed(reply.labels, rules) if reply.outcome == "labelled" else {}
    row, note = reply.row, reply.note.strip()
    with ledger.lock:
        labels = ledger.read()
        now, held = state_of(labels, row), _standing(labels, row)
        if (now.outcome, held, now.note) == (reply.outcome, wanted, note):
            return
        if version_of(labels, row) != reply.version:
            raise ConflictError(_conflict(labels, row, now))
        about: dict[str, Any] = {"row": row, "row_id": row_id, "source": PAGE}
        about["by"] = reply.by.strip() or None
        entries = []
        if held != wanted:
            # A correction stands in place of all that the row had, replicates included.
            if held and (held.keys() - wanted.keys() or labels.standing(row).keys() != {1}):
                entries.append(Entry(kind="withdrawn", **about))
            entries += [Entry.label(wanted, **about)] if wanted else []
        if reply.outcome == "skipped" != now.outcome:
            entries.append(Entry(kind="failed", error="it was marked as unlabelable", **about))
        if (now.outcome, reply.outcome) == ("skipped", "open"):
            entries.append(Entry(kind="reopened", **about))
        if note != now.note:
            last = entries.pop() if entries else Entry(kind="note", **about)
            entries.append(last.model_copy(update={"note": note}))
        ledger.append(entries)


def _standing(labels: Labels, row: int) -> dict[str, Measured]:
    """The latest replicate's label for each target."""
    return {name: y for each in labels.standing(row).values() for name, y in each.labels.items()}


def _typed(label: Measured) -> str:
    if isinstance(label, list):
        return " ".join(map(repr, label))
    return repr(label).removesuffix(".0") if isinstance(label, float) else str(label)


def _parsed(typed: Mapping[str, str], rules: LabelRules) -> dict[str, Measured]:
    labels: dict[str, Measured] = {}
    for target, text in typed.items():
        if target not in rules.kinds:
            raise InputError(f"The study has no target {target!r} now. Reload the page.")
        if not text.strip():
            continue
        kind = rules.kind(target)
        try:
            is_number = isinstance(kind, Number)
            label = rules.number(text, target, _number) if is_number else kind.parse(text)
        except LabelError as fault:
            raise InputError(f"{quoted(text)} for {target} {fault}") from None
        if label is not None:
            labels[target] = label
    if not labels:
        raise InputError("There is no answer yet. Give one, or skip the row.")
    if too_large := fault_in(labels):
        raise InputError(f"{too_large}. Correct it.")
    return labels


def _number(text: str) -> float:
    """A point is always a decimal mark, and so is a comma unless it could group thousands."""
    with_point, with_comma = parse_number(text, "."), parse_number(text, ",")
    if "." not in text and None not in (with_point, with_comma) and with_point != with_comma:
        raise LabelError(f"may mean {with_comma:g} or {with_point:g}", "Type the one you mean.")
    with suppress(StopIteration):
        return next(each for each in (with_point, with_comma) if each is not None)
    raise LabelError("is not a number", "Type the number alone, or a bound such as <0.1.")


def _conflict(labels: Labels, row: int, now: RowState) -> str:
    last = next(entry for entry in reversed(labels.entries) if entry.row == row)
    what = {"labelled": f"labelled {', '.join(now.labels.values())[:200]}", "open": "reopened"}
    who = last.by or ("someone in another tab" if last.source == PAGE else f"the {last.source}")
    return (
        f"Row {last.row_id} was {what.get(now.outcome, 'skipped')} meanwhile, by {who}. Your "
        "answer has not been saved."
    )
