"""Labels from `--submit slurm`: a job for each row, which a later run collects.

A job's ticket, with a name that no other job has, is on disk before the job is submitted. After a
kill at any moment, the job is found by that name or by the mark that it left in its folder.
"""

import os
import time
import uuid
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, Field

from labelwise.numerics.errors import LabelwiseError
from labelwise.storage.pool.record import PoolRecord
from labelwise.storage.pool.stored import Pool
from labelwise.storage.records import read_record, write_record
from labelwise.storage.study.folder import Study
from labelwise.storage.study.ledger import Entry
from labelwise.tasks.labels.calls import slurm
from labelwise.tasks.labels.calls.answers import CallFailed
from labelwise.tasks.labels.calls.dispatch import Request
from labelwise.tasks.labels.calls.folders import Folders, failure_in
from labelwise.tasks.labels.sources.protocol import Answer, Answers
from labelwise.tasks.labels.sources.simulator import Simulator
from labelwise.tasks.runtime.guard import describe_exit

_LONGEST_PAUSE_SECONDS = 30.0
_TIMED_OUT = 124  # the status that `timeout` gives
_WORTH_RETRYING = ("NODE_FAIL", "BOOT_FAIL", "PREEMPTED")


class Ticket(BaseModel):
    row: int
    row_id: str
    name: str
    attempt: int
    # The row's entries in the ledger when it was sent. One more means that it is settled.
    entries: int
    job_id: str | None = None
    user: int = Field(default_factory=os.getuid)


class _Ending(NamedTuple):
    answer: Answer
    may_retry: bool = False


@dataclass(frozen=True)
class Queue:
    """With `waits`, a request lasts until every job has ended."""

    simulator: Simulator
    waits: bool = False
    name = "command"
    can_break_down = True

    @property
    def _study(self) -> Study:
        return self.simulator.work.study

    @property
    def _folders(self) -> Folders:
        return self.simulator.folders

    def check(self, record: PoolRecord) -> None:
        self.simulator.check(record)
        options = slurm.parse_options(self.simulator.settings.submit_options)
        # A queue that our own jobs have filled would refuse the trial too.
        if not self._tickets():
            slurm.try_options(options)

    def request(self, pool: Pool, rows: Sequence[int]) -> Answers:
        left, pause = set(rows), 0.25
        while True:
            tickets = self._open_tickets(left)
            jobs = slurm.jobs_by_name({ticket.user for ticket in tickets})
            again: dict[int, int] = {}
            answers = []
            for ticket in tickets:
                ending = self._ending(ticket, jobs.get(ticket.name, []))
                if (
                    ending
                    and ending.may_retry
                    and ticket.attempt <= self.simulator.settings.retries
                ):
                    again[ticket.row] = ticket.attempt + 1
                elif ending:
                    answers.append(ending.answer)
            if answers:
                # Failures first, so that they do not pass for the end of a source that broke down.
                yield sorted(answers, key=lambda answer: bool(answer.values))
            for answer in answers:
                self._path(answer.row).unlink()
                left.remove(answer.row)
            sent = [each for each in tickets if each.row in left and each.row not in again]
            wanted = [row for row in rows if row in left.difference(each.row for each in sent)]
            wanted.sort(key=lambda row: row not in again)
            for answer in self._send(pool, wanted, again, sent):
                yield [answer]
                self._path(answer.row).unlink(missing_ok=True)
                left.remove(answer.row)
            # People may settle rows meanwhile, with `labelwise label`.
            labels = self._study.ledger.read()
            left -= labels.labelled(self.simulator.settings.target) | labels.failed.keys()
            if not (self.waits and left):
                return
            time.sleep(pause := min(1.3 * pause, _LONGEST_PAUSE_SECONDS))

    def _send(
        self, pool: Pool, rows: list[int], attempts: dict[int, int], sent: list[Ticket]
    ) -> list[Answer]:
        """Submit what there is room for. The answers are for rows that cannot be written out."""
        settings, queued, failures = self.simulator.settings, len(sent), []
        room = len(rows) if settings.parallel is None else max(0, settings.parallel - queued)
        entries = self._entry_counts()
        queued -= len(unsent := [ticket for ticket in sent if ticket.job_id is None])
        try:
            for ticket in unsent:
                self._submit(ticket)
                queued += 1
            for request in self.simulator.requests(pool, rows[:room]):
                try:
                    ticket = self._prepare(
                        request, attempts.get(request.row, 1), entries[request.row]
                    )
                except (CallFailed, ValueError) as cause:
                    failures.append(Answer(request.row, {}, f"could not be started: {cause}"))
                    continue
                self._submit(ticket)
                queued += 1
        except slurm.Refused as refusal:
            # Many queues limit a user's jobs, and have room again when some have ended.
            if not queued:
                raise
            self.simulator.work.monitor.notice(f"{queued:,} jobs are in the queue. {refusal}")
        return failures

    def _prepare(self, request: Request, attempt: int, entries: int) -> Ticket:
        folders, row = self._folders, request.row
        name = f"labelwise-{row}-{uuid.uuid4().hex[:8]}"
        ticket = Ticket(row=row, row_id=request.row_id, name=name, attempt=attempt, entries=entries)
        # The ticket of an earlier try must not point at the new folder.
        self._path(row).unlink(missing_ok=True)
        argv = folders.prepare(folder := self._folder(ticket), request.fields)
        cwd = None if folders.runs_inside else folders.workdir
        slurm.write_command(folder, argv, cwd, self.simulator.settings.timeout)
        write_record(self._path(row), ticket)
        return ticket

    def _submit(self, ticket: Ticket) -> None:
        options = slurm.parse_options(self.simulator.settings.submit_options)
        try:
            self._note_id(ticket, slurm.submit(ticket.name, self._folder(ticket), options))
        except slurm.Refused:
            # A busy controller may take a job and fail to say so.
            if ticket.name not in slurm.jobs_by_name({ticket.user}):
                self._path(ticket.row).unlink()
                raise

    def _note_id(self, ticket: Ticket, job_id: str) -> None:
        ticket.job_id = job_id
        write_record(self._path(ticket.row), ticket)

    def _ending(self, ticket: Ticket, jobs: list[slurm.Job]) -> _Ending | None:
        """None while it is queued or runs, and if it never reached the queue.

        `jobs` were listed before the folder is looked at, so a job cannot end in between unseen.
        """
        folder = self._folder(ticket)
        if job_id := slurm.started_as(folder) or (jobs[0].id if jobs else ""):
            self._note_id(ticket, job_id)
        if ticket.job_id is None or not all(job.has_ended for job in jobs):
            return None
        states = [job.state for job in jobs if job.id == ticket.job_id]
        state, status = (
            states[0] if states else slurm.logged_state(folder),
            slurm.exit_status(folder),
        )

        def failed(cause: str, *, may_retry: bool = False) -> _Ending:
            error = failure_in(folder, f"its job {ticket.job_id} {cause}")
            return _Ending(Answer(ticket.row, {}, str(error)), may_retry)

        if state in slurm.STOPPED:
            return failed(slurm.STOPPED[state], may_retry=state in _WORTH_RETRYING)
        if status is None and state == "COMPLETED":
            return None  # a shared disk may show a file a minute late
        if status is None and state == "FAILED":
            return failed("failed before its command had ended; see slurm.log", may_retry=True)
        if status is None:
            return failed("vanished from the queue, and left no result")
        if status == _TIMED_OUT and (timeout := self.simulator.settings.timeout):
            return failed(f"timed out after {timeout:g} s")
        if status:
            return failed(describe_exit(status), may_retry=True)
        try:
            return _Ending(Answer(ticket.row, self._folders.labels(folder), None))
        except CallFailed as failure:
            return _Ending(Answer(ticket.row, {}, str(failure)), may_retry=True)

    def withdraw(self, wanted: Collection[int]) -> None:
        """Cancel the jobs of all other rows. A label that is already paid for is kept."""
        monitor = self.simulator.work.monitor
        try:
            self._drop([ticket for ticket in self._tickets() if ticket.row not in wanted])
        except LabelwiseError as error:
            monitor.notice(f"Jobs that are no longer wanted could not be cancelled. {error}")

    def _open_tickets(self, rows: Collection[int]) -> list[Ticket]:
        entries, tickets = self._entry_counts(), self._tickets()
        self._drop([each for each in tickets if each.entries != entries[each.row]])
        return [each for each in tickets if each.entries == entries[each.row] and each.row in rows]

    def _drop(self, tickets: list[Ticket]) -> None:
        if not tickets:
            return
        jobs, entries = slurm.jobs_by_name({each.user for each in tickets}), self._entry_counts()
        live = [job for each in tickets for job in jobs.get(each.name, []) if not job.has_ended]
        slurm.cancel(live)
        for ticket in tickets:
            is_open = ticket.entries == entries[ticket.row]
            ending = is_open and self._ending(ticket, jobs.get(ticket.name, []))
            if ending and ending.answer.values:
                labels, row_id = dict(ending.answer.values), ticket.row_id
                entry = Entry.label(labels, row=ticket.row, row_id=row_id, source=self.name)
                self._study.ledger.append([entry])
            self._path(ticket.row).unlink()
        if live:
            self.simulator.work.monitor.notice(
                f"Cancelled {len(live):,} jobs whose rows are no longer asked for."
            )

    def _tickets(self) -> list[Ticket]:
        paths = sorted(self._study.path.glob("jobs/[0-9]*.json"))
        return [ticket for path in paths if (ticket := read_record(path, Ticket))]

    def _entry_counts(self) -> Counter[int | None]:
        return Counter(entry.row for entry in self._study.ledger.read().entries)

    def _path(self, row: int) -> Path:
        return self._study.path / "jobs" / f"{row}.json"

    def _folder(self, ticket: Ticket) -> Path:
        return self._folders.folder_of(ticket.row, ticket.row_id)
