"""Get labels for the pending rows from the study's source, into the ledger."""

from collections import Counter
from contextlib import closing
from itertools import takewhile
from typing import Any

from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.storage.kinds.classes import UNKNOWN_CLASS
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.entries import is_too_large
from labelwise.storage.study.folder import Study
from labelwise.storage.study.ledger import Entry, Ledger
from labelwise.tasks.labels.rules import fault_in
from labelwise.tasks.labels.sources.protocol import Answer, LabelSource
from labelwise.tasks.labels.unsaved import save_or_keep
from labelwise.tasks.progress.labels import Progress
from labelwise.tasks.runtime.monitor import Monitor

# Failures in a row that mean a broken source: before its first label, and after.
_BROKEN_AT_START, _BROKEN_LATER = 12, 40


def collect_labels(
    source: LabelSource, pool: Pool, progress: Progress, study: Study, monitor: Monitor
) -> None:
    """Rows that the source does not answer stay pending, as do those of an unknown class.

    As failures, they would steer the study away from that class once it is added.
    """
    failures: list[Entry] = []
    unknown: list[Entry] = []
    with closing(source.request(pool, progress.pending)) as batches:
        for answers in batches:
            entries = _entries(answers, progress, source.name)
            unknown += [entry for entry in entries if UNKNOWN_CLASS in _cause(entry)]
            entries = [each for each in entries if each.kind == "label" or each not in unknown]
            save_or_keep(study, entries)
            if failed := [entry for entry in entries if entry.kind == "failed"]:
                failures += failed
                _stop_if_broken(source, study.ledger, monitor)
    if failures:
        first = min(failures, key=lambda entry: entry.row or 0)
        monitor.event("labels-failed", failed=len(failures), cause=_cause(first))
    if unknown:
        lines = [f"For row {entry.row_id}, {_cause(entry)}" for entry in unknown[:10]]
        lines += [f"… and {len(unknown) - 10:,} more."] * (len(unknown) > 10)
        advice = "The other labels are recorded. For a row that cannot be labelled, answer NaN."
        raise InputError("\n".join([*lines, advice]))


def _cause(entry: Entry) -> str:
    return (entry.error or "").partition("\n")[0]


def _entries(answers: list[Answer], progress: Progress, source: str) -> list[Entry]:
    entries, replicates = [], Counter[int]()
    for row, values, error in answers:
        about: dict[str, Any] = {"row": row, "row_id": progress.row_ids[row], "source": source}
        labels = dict(values)
        held = progress.labels.measurements.get(row, {}).values()
        withdrawn = [pair for measurement in held for pair in measurement.withdrawn]
        if labels and all(pair in withdrawn for pair in labels.items()):
            labels, error = {}, "it got the label that was withdrawn again"
        if fault := fault_in(labels):
            labels = {name: label for name, label in labels.items() if not is_too_large(label)}
        if labels:
            replicates[row] += 1
            about |= {"replicate": replicates[row], "error": fault or error}
            entries.append(Entry.label(labels, **about))
        else:
            entries.append(Entry(kind="failed", error=fault or error, **about))
    return [entry for entry in entries if entry.kind == "label" or entry.row not in replicates]


def _stop_if_broken(source: LabelSource, ledger: Ledger, monitor: Monitor) -> None:
    """When only failures come, the fault is the source's, so its rows are to be tried again."""
    entries, name = ledger.read().entries, source.name
    streak = list(takewhile(lambda entry: entry.kind == "failed", reversed(entries)))
    streak = [entry for entry in streak if entry.source == name]
    if len(streak) < _BROKEN_AT_START:
        return
    has_worked = any(entry.kind == "label" and entry.source == name for entry in entries)
    if has_worked and (len(streak) < _BROKEN_LATER or not source.can_break_down):
        return
    ledger.append(
        Entry(kind="reopened", row=entry.row, row_id=entry.row_id, source=name) for entry in streak
    )
    monitor.event("labels-failed", failed=len(streak), cause=_cause(streak[0]))
    raise LabelwiseError(
        f"{len(streak)} rows in succession got no label, so the run stopped. Mend --{name} and "
        f"run again: those rows will be tried anew. For row {streak[0].row_id}, {streak[0].error}"
    )
