"""Labels from `--command` or `--oracle`, called once for each row in a process of its own."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from labelwise.storage.pool.record import PoolRecord
from labelwise.storage.pool.stored import Pool, cell_text
from labelwise.storage.study.settings import Settings
from labelwise.tasks.labels.calls.dispatch import Caller, Request, call_all
from labelwise.tasks.labels.sources.protocol import Answer, Answers
from labelwise.tasks.runtime.workspace import Workspace


@dataclass(frozen=True)
class Simulator:
    work: Workspace
    settings: Settings
    workdir: str
    can_break_down = True

    @property
    def name(self) -> str:
        return "command" if self.settings.command else "oracle"

    def check(self, record: PoolRecord) -> None:
        stored = {column["name"] for column in record.table_schema["columns"]}
        with_text = record.origin == "table"
        self._caller().check([name for name in record.columns if with_text or name in stored])

    def request(self, pool: Pool, rows: Sequence[int]) -> Answers:
        compute = self.work.compute
        parallel = self.settings.parallel or (compute.slots if compute.client else 1)
        requests = self._requests(pool, rows)
        calls = call_all(self._caller(), requests, parallel=parallel, client=compute.client)
        with self.work.monitor.bar("Collecting labels", len(rows)) as advance, closing(calls):
            for outcome in calls:
                yield [Answer(outcome.row, outcome.values, outcome.error)]
                advance(1)

    def _caller(self) -> Caller:
        options = self.settings.model_dump(include={"command", "oracle", "timeout", "retries"})
        return Caller(targets=self.settings.target, workdir=self.workdir, **options)

    def _requests(self, pool: Pool, rows: Sequence[int]) -> Iterator[Request]:
        positions = np.array(rows, dtype=np.int64)
        cells = pool.describe(positions, self.work.compute.gather(pool.array, positions))
        for row, row_id, (text, values) in zip(rows, pool.row_ids(positions), cells, strict=True):
            # `labelwise label` may bring a row's label in while the calls are under way.
            labels = self.work.study.ledger.read()
            if row in labels.failed or labels.values.get(row, {}).keys() & set(
                self.settings.target
            ):
                continue
            # A program expects 1234.5, whatever the file's separators and units.
            for name, value in values.items():
                if value is None or (isinstance(value, float) and not _reads_as(text[name], value)):
                    text[name] = cell_text(value)
            yield Request(row, row_id, text, values)


def _reads_as(text: str, value: float) -> bool:
    try:
        return float(text) == value and text == text.strip() and text.isascii()
    except ValueError:
        return False
