"""Labels from `--command` or `--oracle`, called once for each row in a process of its own."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from labelwise.storage.pool.record import PoolRecord
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.settings import Settings
from labelwise.tasks.labels.calls.dispatch import Caller, Request, call_all
from labelwise.tasks.labels.calls.fields import formatted, is_numeric, split_field
from labelwise.tasks.labels.calls.folders import Folders
from labelwise.tasks.labels.calls.requests import given_columns, requests_for
from labelwise.tasks.labels.sources.protocol import Answer, Answers
from labelwise.tasks.runtime.workspace import Workspace


@dataclass(frozen=True)
class Simulator:
    work: Workspace
    settings: Settings
    workdir: str
    given_pool: Any = None
    can_break_down = True

    @property
    def name(self) -> str:
        return "command" if self.settings.command else "oracle"

    @property
    def folders(self) -> Folders:
        settings, study = self.settings, self.work.study
        templates = tuple(map(study.locate, settings.template))
        command, runs = str(settings.command), study.path / "runs"
        return Folders(command, templates, settings.read, settings.kinds, self.workdir, runs)

    def check(self, record: PoolRecord) -> None:
        caller, columns = self._caller(), given_columns(record)
        caller.check(columns)
        if caller.folders:
            stored = record.table_schema["columns"][: -1 if record.has_cost else None]
            inputs = [each["name"] for each in stored if each["name"] not in record.unused]
            for doubt in caller.folders.check(columns, inputs):
                self.work.monitor.notice(doubt)

    def request(self, pool: Pool, rows: Sequence[int]) -> Answers:
        compute = self.work.compute
        parallel = self.settings.parallel or (compute.slots if compute.client else 1)
        requests = self.requests(pool, rows)
        calls = call_all(self._caller(), requests, parallel=parallel, client=compute.client)
        with self.work.monitor.bar("Collecting labels", len(rows)) as advance, closing(calls):
            for outcome in calls:
                yield [Answer(outcome.row, outcome.values, outcome.error)]
                advance(1)

    def requests(self, pool: Pool, rows: Sequence[int]) -> Iterator[Request]:
        if rows and self.settings.command and not self.work.study.ledger.read().entries:
            self._notice_rounding(pool)
        return requests_for(self.work, pool, rows, self.settings.target, self.given_pool)

    def _notice_rounding(self, pool: Pool) -> None:
        """A label is fitted at the row's own value, so a format must not move that far."""
        names = [column.name for column in pool.schema.columns]
        for field in dict.fromkeys(self.folders.fields(names)):
            name, form = split_field(field, names)
            if not is_numeric(form) or pool.schema.columns[names.index(name)].kind != "number":
                continue
            values = pool.sample[:200, names.index(name)]
            values = values[np.isfinite(values)]
            moved = np.abs([float(formatted(x, form)) - x for x in values.tolist()])
            if (
                len(values)
                and (moved > 0.02 * np.minimum(values.std(), np.abs(values))).mean() > 0.1
            ):
                self.work.monitor.notice(
                    f"{{{field}}} rounds {name!r} by up to {moved.max():.2g}, and the model is "
                    "fitted to the values before rounding. Give the format more digits, or make "
                    'the input "levels" or an "integer".'
                )

    def _caller(self) -> Caller:
        options = self.settings.model_dump(include={"command", "oracle", "timeout", "retries"})
        folders = self.folders if self.folders.runs_inside else None
        return Caller(kinds=self.settings.kinds, workdir=self.workdir, folders=folders, **options)
