"""Stage 4: get labels for the pending rows from the study's source, into the ledger."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import takewhile
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from labelwise.numerics.arrays import Floats
from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.storage.pool.stored import Pool, cell_text
from labelwise.storage.study.ledger import Entry
from labelwise.tasks.labels.calls.dispatch import Caller, Request, call_all
from labelwise.tasks.labels.sources.lookup import look_up
from labelwise.tasks.labels.sources.sheet import write_requests
from labelwise.tasks.progress.labels import Progress, progress_of
from labelwise.tasks.runtime.job import Job

# Failures in a row that mean a broken source: before its first label, and after.
_BROKEN_AT_START, _BROKEN_LATER = 12, 40


def caller_of(job: Job) -> Caller:
    settings = job.settings
    return Caller(
        command=settings.command,
        oracle=settings.oracle,
        targets=settings.target,
        workdir=job.workdir,
        timeout=settings.timeout,
        retries=settings.retries,
    )


def collect_labels(job: Job, pool: Pool) -> int:
    """Return how many rows still wait for people."""
    settings, progress = job.settings, progress_of(job.study, job.settings)
    if settings.by_people and job.given.oracle is None:
        write_requests(job, pool, progress)
        return len(progress.pending)
    if not progress.pending:
        return 0
    if job.given.oracle is not None:
        _record_table(job, progress, "oracle", _ask_oracle(job, progress.pending))
    elif settings.labels:
        _record_table(job, progress, "labels", look_up(job, pool, progress.pending))
    else:
        _call(job, pool, progress)
    after = progress_of(job.study, job.settings)
    if failed := after.failed - progress.failed:
        cause = _cause(after.labels.failed[min(failed)])
        job.monitor.event("labels-failed", failed=len(failed), cause=cause)
    return 0


def _cause(entry: Entry) -> str:
    return (entry.error or "").partition("\n")[0]


def _entry(
    progress: Progress, row: int, source: str, values: Mapping[str, float], error: str | None
) -> Entry:
    row_id = progress.row_ids[row]
    if values:
        return Entry(kind="label", row=row, row_id=row_id, source=source, values=dict(values))
    return Entry(kind="failed", row=row, row_id=row_id, source=source, error=error)


def _record_table(job: Job, progress: Progress, source: str, table: Floats) -> None:
    entries = []
    for row, labels in zip(progress.pending, table.tolist(), strict=True):
        named = zip(job.settings.target, labels, strict=True)
        values = {target: label for target, label in named if np.isfinite(label)}
        entries.append(_entry(progress, row, source, values, f"the {source} gave no value for it"))
    job.study.ledger.append(entries)
    _stop_if_broken(job, source)


def _ask_oracle(job: Job, rows: Sequence[int]) -> Floats:
    """(rows, targets) from a function in this process, which gets all the positions at once."""
    assert job.given.oracle is not None
    with threadpool_limits(job.compute.blas_threads, "blas"):
        answer: Any = job.given.oracle(np.array(rows, dtype=np.int64))
    names = [str(name) for name in answer] if _is_by_name(answer) else None
    try:
        columns = [np.asarray(answer[name], float) for name in answer] if names else None
        table = np.column_stack(columns) if columns else np.asarray(answer, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The oracle must return numbers, with NaN for none: {error}.") from None
    if table.ndim not in (1, 2) or len(table) != len(rows):
        raise InputError(
            f"The oracle returned shape {table.shape} for {len(rows)} rows. Return one label, or "
            "one row of labels, for each position that it is given."
        )
    table, targets = table.reshape(len(rows), -1), job.settings.target
    if names and set(targets) <= set(names):
        return table[:, [names.index(target) for target in targets]]
    if table.shape[1] != len(targets):
        if job.given.targets_named or job.study.ledger.read().entries:
            raise InputError(
                f"The oracle returned {table.shape[1]} labels a row for the targets "
                f"{list(targets)}. Return one for each, in that order."
            )
        job.settle(target=tuple(names or (f"y{n}" for n in range(1, table.shape[1] + 1))))
    return table


def _is_by_name(answer: object) -> bool:
    return isinstance(answer, Mapping) or hasattr(answer, "columns")


def _call(job: Job, pool: Pool, progress: Progress) -> None:
    source = "command" if job.settings.command else "oracle"
    parallel = job.settings.parallel or (job.compute.slots if job.compute.client else 1)
    requests = _unanswered(job, _requests(job, pool, progress))
    calls = call_all(caller_of(job), requests, parallel=parallel, client=job.compute.client)
    with job.monitor.bar("Collecting labels", len(progress.pending)) as advance, closing(calls):
        for outcome in calls:
            job.study.ledger.append(
                [_entry(progress, outcome.row, source, outcome.values, outcome.error)]
            )
            advance(1)
            if not outcome.values:
                _stop_if_broken(job, source)


def _requests(job: Job, pool: Pool, progress: Progress) -> list[Request]:
    rows = np.array(progress.pending, dtype=np.int64)
    requests = []
    for row, (text, values) in zip(
        progress.pending, pool.describe(rows, job.gather(pool.array, rows)), strict=True
    ):
        # A program expects 1234.5, whatever the file's separators and units.
        for name, value in values.items():
            if value is None or (isinstance(value, float) and not _reads_as(text[name], value)):
                text[name] = cell_text(value)
        requests.append(Request(row, progress.row_ids[row], text, values))
    return requests


def _reads_as(text: str, value: float) -> bool:
    try:
        return float(text) == value and text == text.strip() and text.isascii()
    except ValueError:
        return False


def _unanswered(job: Job, requests: Iterable[Request]) -> Iterator[Request]:
    """Skip a row whose label `labelwise label` brings in while the calls are under way."""
    for request in requests:
        labels = job.study.ledger.read()
        answered = labels.values.get(request.row, {}).keys() & set(job.settings.target)
        if not answered and request.row not in labels.failed:
            yield request


def _stop_if_broken(job: Job, source: str) -> None:
    """When only failures come, the fault is the source's, so its rows are to be tried again."""
    entries = job.study.ledger.read().entries
    streak = list(takewhile(lambda entry: entry.kind == "failed", reversed(entries)))
    if len(streak) < _BROKEN_AT_START:
        return
    has_worked = any(entry.kind == "label" and entry.source == source for entry in entries)
    if has_worked and (len(streak) < _BROKEN_LATER or source == "labels" or job.given.oracle):
        return
    job.study.ledger.append(
        Entry(kind="reopened", row=entry.row, row_id=entry.row_id, source=source)
        for entry in streak
    )
    job.monitor.event("labels-failed", failed=len(streak), cause=_cause(streak[0]))
    raise LabelwiseError(
        f"{len(streak)} rows in succession got no label, so the run stopped. Mend --{source} and "
        f"run again: those rows will be tried anew. For row {streak[0].row_id}, {streak[0].error}"
    )
