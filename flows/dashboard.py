"""A monitor that also tells Prefect: progress, notices, events and artifacts."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any, Self, TypeVar
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.context import TaskRunContext
from prefect.events import emit_event
from prefect.logging import get_run_logger
from prefect.runtime import flow_run
from prefect.settings import temporary_settings

from labelwise.flows.artifacts import Page, study_key, text
from labelwise.flows.engine import mark_crashed, printable, unfinished_runs
from labelwise.flows.server import ANSWER_SECONDS, without_credentials
from labelwise.storage.study import Study
from labelwise.tasks.compute import Compute
from labelwise.tasks.monitor import Advance, ConsoleMonitor, Event

Answer = TypeVar("Answer")

_UPDATE_SECONDS = 2.0
_QUIET_SECONDS = 30.0


class DashboardMonitor(ConsoleMonitor):
    """Made inside a flow run. Requests go out on a thread of their own and may fail unnoticed,
    so that no stage waits for the API or depends on it. Leaving the block waits for them."""

    def __init__(self, study: Study) -> None:
        super().__init__()
        self._study, self._key, self._run = study, study_key(study), UUID(flow_run.id)
        self._log = get_run_logger()
        self._context = copy_context()
        self._client = get_client(httpx_settings={"timeout": ANSWER_SECONDS}, sync_client=True)
        self._sender = ThreadPoolExecutor(1)
        self._quiet_until = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sender.shutdown()

    @contextmanager
    def bar(self, label: str, total: int | None) -> Iterator[Advance]:
        with super().bar(label, total) as on_console:
            if not total:
                yield on_console
                return
            created = self._create(type="progress", description=text(label), data=0.0)
            sent: Future[Any] = created
            done, due = 0, time.monotonic() + _UPDATE_SECONDS

            def advance(steps: int) -> None:
                nonlocal done, due, sent
                on_console(steps)
                done += steps
                if time.monotonic() > due and sent.done():
                    due = time.monotonic() + _UPDATE_SECONDS
                    sent = self._send(partial(_set_progress, created, done / total))

            try:
                yield advance
            finally:
                self._send(partial(_set_progress, created, done / total))

    def notice(self, text: str) -> None:
        super().notice(text)
        self._log.warning("%s", printable(text))

    def event(self, kind: Event, **details: object) -> None:
        resource = {
            "prefect.resource.id": f"labelwise.study.{self._key}",
            "prefect.resource.name": printable(self._study.name),
            "labelwise.study.path": printable(str(self._study.path)),
        }
        emit_event(f"labelwise.study.{kind}", resource, payload=details)

    def publish(self, page: Page) -> None:
        key, markdown = f"{page.topic}-{self._key}", printable(page.markdown)
        self._create(type="markdown", key=key, description=page.title, data=markdown)

    def link_dask(self, compute: Compute) -> None:
        if url := compute.dashboard_url:
            link = f"[Open the Dask dashboard](<{without_credentials(url)}>)"
            self.publish(Page("dask", "Dask dashboard", [link]))

    def close_killed_runs(self) -> None:
        """For the run that holds the study: those that began before it cannot be alive."""

        def close(client: SyncPrefectClient) -> None:
            started = {run.id: run.start_time for run in unfinished_runs(client, self._study)}
            ours = started.get(self._run)
            for run, start in started.items():
                if start and ours and start < ours:
                    mark_crashed(client, run)

        self._send(close)

    def _create(self, **fields: Any) -> Future[UUID | None]:
        stage = TaskRunContext.get()
        task_run = stage.task_run.id if stage else None
        artifact = ArtifactCreate(flow_run_id=self._run, task_run_id=task_run, **fields)
        return self._send(lambda client: client.create_artifact(artifact).id)

    def _send(self, request: Callable[[SyncPrefectClient], Answer]) -> Future[Answer | None]:
        return self._sender.submit(self._context.run, self._attempt, request)

    def _attempt(self, request: Callable[[SyncPrefectClient], Answer]) -> Answer | None:
        if time.monotonic() < self._quiet_until:
            return None
        try:
            with temporary_settings({"client.max_retries": 0}):
                return request(self._client)
        except httpx.TimeoutException:
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
        except Exception as error:
            self._log.debug("The dashboard was not updated (%s).", type(error).__name__)
        return None


def _set_progress(created: Future[UUID | None], share: float, client: SyncPrefectClient) -> None:
    if artifact := created.result():
        client.update_artifact(artifact, ArtifactUpdate(data=round(100 * min(share, 1.0), 1)))
