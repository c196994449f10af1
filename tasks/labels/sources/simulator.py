"""Labels from `--command` or `--oracle`, called once for each row in a process of its own."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from labelwise.storage.pool.record import PoolRecord
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.settings import Settings
from labelwise.tasks.labels.calls.dispatch import Caller, call_all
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

    def check(self, record: PoolRecord) -> None:
        self._caller().check(given_columns(record))

    def request(self, pool: Pool, rows: Sequence[int]) -> Answers:
        compute = self.work.compute
        parallel = self.settings.parallel or (compute.slots if compute.client else 1)
        requests = requests_for(self.work, pool, rows, self.settings.target, self.given_pool)
        calls = call_all(self._caller(), requests, parallel=parallel, client=compute.client)
        with self.work.monitor.bar("Collecting labels", len(rows)) as advance, closing(calls):
            for outcome in calls:
                yield [Answer(outcome.row, outcome.values, outcome.error)]
                advance(1)

    def _caller(self) -> Caller:
        options = self.settings.model_dump(include={"command", "oracle", "timeout", "retries"})
        return Caller(targets=self.settings.target, workdir=self.workdir, **options)
