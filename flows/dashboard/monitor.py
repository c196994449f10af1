"""A monitor that also tells Prefect: progress, notices, events and artifacts."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import Self
from uuid import UUID

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.events import emit_event
from prefect.logging import get_run_logger
from prefect.runtime import flow_run
from prefect.settings import temporary_settings

from labelwise.flows.dashboard.artifacts import Page, study_key, text
from labelwise.flows.dashboard.runs import mark_crashed, printable, unfinished_runs
from labelwise.flows.hosting.server import ANSWER_SECONDS, without_credentials
from labelwise.numerics.errors import LabelwiseError
from labelwise.storage.study.folder import Study
from labelwise.tasks.runtime.compute import Compute
from labelwise.tasks.runtime.monitor import Advance, ConsoleMonitor, Event

_PROGRESS_SECONDS = 2.0
_PAGES_SECONDS = 10.0
_QUIET_SECONDS = 30.0


class DashboardMonitor(ConsoleMonitor):
    """Made inside a flow run, which gets one artifact for each topic, updated in place.

    Requests go out on a thread of their own and may fail, so that no stage waits for the API or
    depends on it. Leaving the block waits for them.
    """

    def __init__(self, study: Study) -> None:
        super().__init__()
        self._study, self._key, self._run = study, study_key(study), UUID(flow_run.id)
        self._log = get_run_logger()
        with temporary_settings({"client.max_retries": 0}):  # slow, so not for each request
            self._context = copy_context()
        self._client = get_client(httpx_settings={"timeout": ANSWER_SECONDS}, sync_client=True)
        self._sender = ThreadPoolExecutor(1)
        self._quiet_until = 0.0
        self._progress: ArtifactUpdate | None = None
        self._stored: dict[str, tuple[UUID, ArtifactUpdate]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._send(self._store_progress)
        self._sender.shutdown()

    @contextmanager
    def following(self, pages: Callable[[], list[Page]]) -> Iterator[None]:
        """Keep progress and pages up to date through a long run. `pages` runs on another thread."""
        ended = threading.Event()

        def follow() -> None:
            due = 0.0
            while not ended.wait(_PROGRESS_SECONDS):
                self._send(self._store_progress)
                if (started := time.monotonic()) > due:
                    with suppress(LabelwiseError, OSError):
                        self.publish(*pages())
                    due = started + max(_PAGES_SECONDS, 50 * (time.monotonic() - started))

        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        try:
            yield
        finally:
            ended.set()
            follower.join()

    @contextmanager
    def bar(self, label: str, total: int | None) -> Iterator[Advance]:
        done = 0

        def advance(steps: int) -> None:
            nonlocal done
            on_console(steps)
            done += steps
            count = f"{done:,} of {total:,}" if total else f"{done:,}"
            self._progress = ArtifactUpdate(
                description=text(f"{label}: {count}" if done or total else label),
                data=round(100 * min(done / total, 1.0), 1) if total else 0.0,
            )

        with super().bar(label, total) as on_console:
            advance(0)
            yield advance
        if not total:
            self._progress = ArtifactUpdate(description=text(label), data=100.0)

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

    def publish(self, *pages: Page) -> None:
        for page in pages:
            content = ArtifactUpdate(description=page.headline, data=printable(page.markdown))
            self._send(partial(self._store, page.topic, "markdown", content))

    def link_dask(self, compute: Compute) -> None:
        if url := compute.dashboard_url:
            link = f"[Open the Dask dashboard](<{without_credentials(url)}>)"
            self.publish(Page("dask", link, [link]))

    def close_killed_runs(self) -> None:
        """For the run that holds the study: those that began before it cannot be alive."""
        self._send(self._close_earlier_runs)

    def _close_earlier_runs(self) -> None:
        started = {run.id: run.start_time for run in unfinished_runs(self._client, self._study)}
        ours = started.get(self._run)
        for run, start in started.items():
            if start and ours and start < ours:
                mark_crashed(self._client, run)

    def _store_progress(self) -> None:
        if self._progress is not None:
            self._store("progress", "progress", self._progress)

    def _store(self, topic: str, kind: str, content: ArtifactUpdate) -> None:
        artifact, shown = self._stored.get(topic, (None, None))
        if artifact is None:
            new = ArtifactCreate(
                type=kind,
                key=f"{topic}-{self._key}",
                description=content.description,
                data=content.data,
                flow_run_id=self._run,
            )
            artifact = self._client.create_artifact(new).id
        elif content != shown:
            self._client.update_artifact(artifact, content)
        self._stored[topic] = artifact, content

    def _send(self, request: Callable[[], None]) -> None:
        self._sender.submit(self._context.run, self._attempt, request)

    def _attempt(self, request: Callable[[], None]) -> None:
        if time.monotonic() < self._quiet_until:
            return
        try:
            request()
        except httpx.TimeoutException:
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
        except Exception as error:
            self._log.debug("The dashboard was not updated (%s).", type(error).__name__)
