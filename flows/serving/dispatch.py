"""Start the runs that Prefect schedules for served studies, each in a guarded process.

Prefect's own runner would start every overdue run at once, leave its processes behind when it is
killed, and keep runs apart with a concurrency slot that outlives a killed run. Here a study has
one process at a time, overdue runs count as one, and the study's lock does the rest.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from uuid import UUID

import httpx
import psutil
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import DeploymentFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import SetStateStatus
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Schedule
from prefect.states import Cancelled, Pending
from prefect.types.entrypoint import EntrypointType

from labelwise.flows.dashboard.artifacts import study_key
from labelwise.flows.dashboard.runs import mark_crashed, printable, unfinished_runs
from labelwise.flows.hosting.server import impatient_client
from labelwise.flows.study import study_flow
from labelwise.numerics.errors import LabelwiseError
from labelwise.storage.study.folder import Study
from labelwise.tasks.runtime.guard import Guarded, describe_exit

_TAG = "labelwise-serve"
_POLL_SECONDS = 1.0
_STOP_SECONDS = 10.0
_GRACE_SECONDS = 3.0
_MOST_STARTING = 2
_ABANDONED_AFTER = timedelta(minutes=1)
_API_ERRORS = (httpx.HTTPError, ObjectNotFound)


class _Process:
    """One flow run, executed by Prefect's engine."""

    def __init__(self, run: UUID) -> None:
        self.run, self.starting = run, True
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed by stop)
        self._program = Guarded(
            [sys.executable, "-P", "-m", "prefect.engine", str(run)],
            env={"PREFECT_CLIENT_MAX_RETRIES": "2", **os.environ},
            stderr=self._errors.fileno(),
            grace=_GRACE_SECONDS,
        )

    @property
    def status(self) -> int | None:
        return self._program.process.poll()

    def cause_of_death(self) -> str:
        size = os.fstat(self._errors.fileno()).st_size
        tail = os.pread(self._errors.fileno(), 500, max(size - 500, 0)).decode(errors="replace")
        last_words = tail.strip().splitlines()[-1:] if self.status == 1 else []
        return " ".join([f"Its process {describe_exit(self.status or 0)}.", *last_words])

    def stop(self) -> None:
        """The run is asked first, so that it winds down its own workers and simulators."""
        with suppress(psutil.Error, subprocess.TimeoutExpired):
            if self.status is None:
                for engine in psutil.Process(self._program.process.pid).children():
                    engine.terminate()
                self._program.process.wait(_STOP_SECONDS)
        self._program.stop()
        self._errors.close()


class _Lane:
    """A study, its deployment, and its one process."""

    def __init__(self, client: SyncPrefectClient, study: Study, schedule: Schedule) -> None:
        self._client, self._study, self._name = client, study, printable(study.name)
        self.process: _Process | None = None
        self._said = ""
        deployment = RunnerDeployment.from_flow(
            study_flow,
            name=study_key(study),
            schedule=schedule,
            paused=False,
            parameters={"study": printable(str(study.path))},
            tags=[_TAG],
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        self.deployment = UUID(str(deployment.apply()))
        if study.last_run().state != "running":
            for run in unfinished_runs(client, study):
                mark_crashed(client, run.id)
        if schedule.interval:
            client.create_flow_run_from_deployment(self.deployment, name=self._name)

    def watch(self) -> None:
        if self.process is None:
            return
        status = self.process.status  # first, so that a process that has ended has had its say
        try:
            state = self._client.read_flow_run(self.process.run).state
        except ObjectNotFound:
            state = None
        if state is None or state.is_cancelling() or (state.is_cancelled() and status is None):
            self.stop("It was cancelled in the dashboard.")
        elif status is None:
            self.process.starting = state.is_pending()
        else:
            message = f"{state.name}. {state.message}" if state.is_failed() else state.message
            if not state.is_final():
                message = self.process.cause_of_death()
                mark_crashed(self._client, self.process.run, message)
            self.process.stop()
            self.process = None
            self._say(message or "")

    def take(self, scheduled: Sequence[FlowRun], *, may_start: bool) -> None:
        """Of the runs that are due, start the latest; it does all that the others would."""
        now = datetime.now(UTC)
        due = [run for run in scheduled if (run.next_scheduled_start_time or now) <= now]
        by_hand = [run for run in due if not run.auto_scheduled]
        kept = by_hand or due[-1:]
        for run in scheduled:
            if run in due and run not in kept:
                self._client.delete_flow_run(run.id)
            elif run.name != self._name:
                self._client.set_flow_run_name(run.id, self._name)
        if kept and may_start and self.process is None and self._claim(kept[0].id):
            self.process = _Process(kept[0].id)

    def stop(self, reason: str) -> None:
        if process := self.process:
            self.process = None
            process.stop()
            with suppress(*_API_ERRORS):
                state = self._client.read_flow_run(process.run).state
                if state and not (state.is_completed() or state.is_failed()):
                    self._client.set_flow_run_state(
                        process.run, Cancelled(message=reason), force=True
                    )

    def close(self) -> None:
        self.stop("`labelwise serve` was stopped. The next run goes on from the last checkpoint.")
        with suppress(*_API_ERRORS):
            _pause(self._client, self.deployment)

    def _claim(self, run: UUID) -> bool:
        return self._client.set_flow_run_state(run, Pending()).status == SetStateStatus.ACCEPT

    def _say(self, message: str) -> None:
        news = message.removeprefix("Nothing new. ")
        if news != self._said:
            self._said = news
            print(f"{datetime.now():%H:%M:%S} {self._name}: {news}", file=sys.stderr, flush=True)


class Dispatcher:
    def __init__(self, client: SyncPrefectClient, lanes: list[_Lane], own_server: bool) -> None:
        self._client, self._lanes, self._own_server = client, lanes, own_server

    def run(self) -> None:
        """Until Ctrl-C. Runs go on while the API is away, and the schedule when it is back."""
        away = False
        while True:
            try:
                self._poll()
                away = False
            except ObjectNotFound:
                pass  # deleted in the dashboard meanwhile
            except httpx.HTTPError as error:
                if not away:
                    cause = type(error).__name__
                    print(f"Note: Prefect's API does not answer ({cause}).", file=sys.stderr)
                away = True
                busy = any(lane.process and lane.process.status is None for lane in self._lanes)
                if self._own_server and isinstance(error, httpx.ConnectError) and not busy:
                    raise LabelwiseError(
                        "Prefect's server has stopped. Start `labelwise serve` again; the studies "
                        "are unharmed."
                    ) from None
            time.sleep(_POLL_SECONDS)

    def _poll(self) -> None:
        for lane in self._lanes:
            lane.watch()
        deployments = [lane.deployment for lane in self._lanes]
        found = self._client.get_scheduled_flow_runs_for_deployments(deployments)
        runs = [FlowRun.model_validate(run, from_attributes=True) for run in found]
        for lane in self._lanes:
            starting = sum(bool(each.process and each.process.starting) for each in self._lanes)
            own = [run for run in runs if run.deployment_id == lane.deployment]
            lane.take(own, may_start=starting < _MOST_STARTING)
            if starting < _MOST_STARTING and lane.process and lane.process.starting:
                # To the back of the queue, so that every study gets its turn.
                self._lanes = [*(each for each in self._lanes if each is not lane), lane]


@contextmanager
def dispatching(
    studies: Sequence[Study], schedule: Schedule, *, own_server: bool
) -> Iterator[Dispatcher]:
    """Register a deployment for each study. On leaving, end their runs and pause them."""
    with impatient_client(), get_client(sync_client=True) as client, ExitStack() as stack:
        lanes = []
        try:
            if own_server:
                _pause_abandoned(client)
            for study in studies:
                lanes.append(_Lane(client, study, schedule))
                stack.callback(lanes[-1].close)
        except httpx.HTTPError as error:
            raise LabelwiseError(
                f"Prefect's API did not take the deployments ({type(error).__name__}). Check the "
                "server's log, and that you may create deployments there."
            ) from None
        yield Dispatcher(client, lanes, own_server)


def _pause_abandoned(client: SyncPrefectClient) -> None:
    """A `serve` that was killed leaves schedules that would pile up late runs."""
    ours = DeploymentFilter.model_validate({"tags": {"all_": [_TAG]}})
    for deployment in client.read_deployments(deployment_filter=ours):
        seen = deployment.last_polled or deployment.updated
        if not deployment.paused and seen and seen < datetime.now(UTC) - _ABANDONED_AFTER:
            _pause(client, deployment.id)


def _pause(client: SyncPrefectClient, deployment: UUID) -> None:
    client.pause_deployment(deployment)
    for run in client.get_scheduled_flow_runs_for_deployments([deployment]):
        client.delete_flow_run(run.id)
