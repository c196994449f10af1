"""Get labels for the pending rows from the study's source, into the ledger."""

from contextlib import closing
from itertools import takewhile

from labelwise.numerics.errors import LabelwiseError
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.ledger import Entry, Ledger
from labelwise.tasks.labels.sources.protocol import Answer, LabelSource
from labelwise.tasks.progress.labels import Progress
from labelwise.tasks.runtime.monitor import Monitor

# Failures in a row that mean a broken source: before its first label, and after.
_BROKEN_AT_START, _BROKEN_LATER = 12, 40


def collect_labels(
    source: LabelSource, pool: Pool, progress: Progress, ledger: Ledger, monitor: Monitor
) -> None:
    """Rows that the source does not answer stay pending."""
    failures: list[Entry] = []
    with closing(source.request(pool, progress.pending)) as batches:
        for answers in batches:
            entries = [_entry(each, progress.row_ids[each.row], source.name) for each in answers]
            ledger.append(entries)
            if failed := [entry for entry in entries if entry.kind == "failed"]:
                failures += failed
                _stop_if_broken(source, ledger, monitor)
    if failures:
        first = min(failures, key=lambda entry: entry.row or 0)
        monitor.event("labels-failed", failed=len(failures), cause=_cause(first))


def _cause(entry: Entry) -> str:
    return (entry.error or "").partition("\n")[0]


def _entry(answer: Answer, row_id: str, source: str) -> Entry:
    row, values = answer.row, dict(answer.values)
    if values:
        return Entry.label(values, row=row, row_id=row_id, source=source)
    return Entry(kind="failed", row=row, row_id=row_id, source=source, error=answer.error)


def _stop_if_broken(source: LabelSource, ledger: Ledger, monitor: Monitor) -> None:
    """When only failures come, the fault is the source's, so its rows are to be tried again."""
    entries, name = ledger.read().entries, source.name
    streak = list(takewhile(lambda entry: entry.kind == "failed", reversed(entries)))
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
