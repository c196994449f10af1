"""What the page asks of a study: the next row, the earlier ones, and where the study stands."""

import threading
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from labelwise.numerics.errors import InputError
from labelwise.storage.kinds import Classes
from labelwise.storage.pool.record import read_pool_record
from labelwise.storage.study.folder import Study
from labelwise.storage.study.options import updated
from labelwise.storage.study.settings import Settings, flag, is_remote
from labelwise.tasks.labels.rules import label_rules
from labelwise.tasks.labels.sources.sheet import shown_columns
from labelwise.tasks.page.answers import Reply, RowState, record_reply, state_of, version_of
from labelwise.tasks.page.claims import Claims
from labelwise.tasks.page.rows import Field, Rows
from labelwise.tasks.page.runner import Activity, Runner
from labelwise.tasks.pool.prepare import require_pool
from labelwise.tasks.progress.labels import Progress, progress_of
from labelwise.tasks.progress.status import describe_cost, describe_result, status_of

_MOST_EARLIER = 1000


class Target(BaseModel):
    name: str
    kind: str
    classes: list[str]


class Row(RowState):
    row: int
    id: str
    version: int
    fields: list[Field]


class Earlier(RowState):
    row: int
    id: str
    gist: str


class View(BaseModel):
    targets: list[Target]
    row: Row | None
    earlier: list[Earlier]
    pending: int
    round: int
    spent: float
    budget: float | None
    cost: str
    result: list[str]
    is_done: bool
    has_report: bool
    activity: Activity


class Desk:
    """Its methods may be called from any thread."""

    def __init__(self, folder: Path, show: Sequence[str], pictures: Path | None) -> None:
        self.study, self._show, self._lock = Study(folder), show, threading.Lock()
        settings = self._settings()
        for name in (name for name in ("labels", "command", "oracle") if getattr(settings, name)):
            raise InputError(
                f"This study gets its labels from {flag(name)}, and not from people. To label it "
                f"by hand, first clear that with `labelwise run STUDY {flag(name)} ''`."
            )
        self.pictures = pictures or self._pool_folder(settings)
        if pictures and not pictures.is_dir():
            raise InputError(f"--pictures {pictures} is not a folder. Check the path.")
        self._cached: tuple[object, Rows] | None = None
        self._rows(settings)
        self._claims, self.runner = Claims(self.study.path / "page.lock"), Runner(folder)

    def view(self, tab: str, holding: int | None) -> View:
        """The tab keeps the row that it is `holding`, while that waits and is not another's."""
        with self._lock:
            settings = self._settings()
            progress, rows = progress_of(self.study, settings), self._rows(settings)
            self.runner.keep_up(progress)
            status, pending = status_of(self.study), progress.pending
            row = self._claims.claim(tab, sorted(pending, key=lambda row: row != holding))
            touched = dict.fromkeys(entry.row for entry in reversed(progress.labels.entries))
            answered = progress.bought | progress.failed
            earlier = [row for row in touched if row is not None and row in answered]
            rows.fetch([*pending, *(earlier := earlier[:_MOST_EARLIER])])
            return View(
                targets=[
                    Target(
                        name=name,
                        kind=kind.name,
                        classes=kind.names if isinstance(kind, Classes) else [],
                    )
                    for name, kind in settings.kinds.items()
                ],
                row=None if row is None else self._row(settings, progress, row),
                earlier=[
                    Earlier(
                        row=row,
                        id=progress.row_ids[row],
                        gist=rows.gist(row),
                        **dict(state_of(progress.labels, row)),
                    )
                    for row in earlier
                ],
                pending=len(pending),
                round=status.rounds,
                spent=progress.spent,
                budget=progress.budget,
                cost=describe_cost(status),
                result=describe_result(status),
                is_done=status.state == "done" and not (pending or status.model_is_stale),
                has_report=self.study.report_path.exists(),
                activity=self.runner.activity,
            )

    def row(self, row: int) -> Row:
        with self._lock:
            settings = self._settings()
            return self._row(settings, self._progress_with(settings, row), row)

    def answer(self, reply: Reply) -> Row:
        with self._lock:
            settings = self._settings()
            row_id = self._progress_with(settings, reply.row).row_ids[reply.row]
            record_reply(self.study.ledger, label_rules(settings), reply, row_id)
            return self._row(settings, progress_of(self.study, settings), reply.row)

    def picture(self, row: int, place: int) -> Path | None:
        fields = dict(enumerate(self.row(row).fields))
        with self._lock:
            rows = self._rows(self._settings())
        return rows.picture(fields[place].text) if place in fields else None

    def release(self, tab: str) -> None:
        with self._lock:
            self._claims.release(tab)

    def _progress_with(self, settings: Settings, row: int) -> Progress:
        progress = progress_of(self.study, settings)
        if row not in progress.asked:
            raise InputError("The study no longer asks for this row, as its options have changed.")
        return progress

    def _row(self, settings: Settings, progress: Progress, row: int) -> Row:
        return Row(
            row=row,
            id=progress.row_ids[row],
            version=version_of(progress.labels, row),
            fields=self._rows(settings).fields(row),
            **dict(state_of(progress.labels, row)),
        )

    def _settings(self) -> Settings:
        return updated(self.study.manifest().settings, {"show": self._show or None})

    def _rows(self, settings: Settings) -> Rows:
        record = read_pool_record(self.study.path)
        key = record and (record.key, record.generation), settings.show
        if self._cached is None or self._cached[0] != key:
            pool = require_pool(self.study, settings)
            columns = [
                name
                for name in shown_columns(settings, pool.record)
                if settings.show or name != pool.record.id_column
            ]
            self._cached = key, Rows(pool, columns, self.pictures)
        return self._cached[1]

    def _pool_folder(self, settings: Settings) -> Path:
        if not settings.pool or is_remote(settings.pool):
            return self.study.path
        return Path(self.study.locate(settings.pool)).parent
