"""Keep Prefect's history of a served study true and tidy."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Crashed

from labelwise.flows.dashboard.runs import UNFINISHED, mark_crashed, printable, unfinished_runs
from labelwise.storage.study.folder import Study

TAG = "labelwise-serve"
_STOPPED = "`labelwise serve` was stopped. The next run goes on from the last checkpoint."


class History:
    def __init__(self, client: SyncPrefectClient, study: Study, deployment: UUID) -> None:
        self._client, self._deployment, self._name = client, deployment, printable(study.name)
        self._ours = {"deployment_id": {"any_": [str(deployment)]}}
        self._since, self._said = datetime.now(UTC), ""
        if study.last_run().state != "running":
            for run in unfinished_runs(client, study):
                mark_crashed(client, run.id)

    def update(self) -> list[str]:
        """Tidy up, and return a line for each change of the study's outcome."""
        now, lines = datetime.now(UTC), []
        with suppress(ObjectNotFound):  # deleted in the dashboard meanwhile
            for place, run in enumerate(self._runs(state={"type": {"any_": ["SCHEDULED"]}})):
                if place and run.auto_scheduled and (run.expected_start_time or now) < now:
                    self._client.delete_flow_run(run.id)  # the first overdue run does it all
                elif run.name != self._name:
                    self._client.set_flow_run_name(run.id, self._name)
        self._close_tasks()
        for run in self._runs(end_time={"after_": self._since}):
            if run.state and run.end_time:
                self._since = max(self._since, run.end_time + timedelta(microseconds=1))
                news = (run.state.message or "").removeprefix("Nothing new. ")
                news = news if run.state.is_completed() else f"{run.state.name}. {news}"
                if news != self._said:
                    lines.append(f"{datetime.now():%H:%M:%S} {self._name}: {news}")
                self._said = news
        return lines

    def close(self) -> None:
        _pause(self._client, self._deployment)
        for run in self._runs(state=UNFINISHED):
            self._client.set_flow_run_state(run.id, Cancelled(message=_STOPPED), force=True)
        self._close_tasks()

    def _close_tasks(self) -> None:
        """Prefect would show the task of a killed run as running for good."""
        killed = {**self._ours, "state": {"type": {"any_": ["CRASHED", "CANCELLED"]}}}
        query = {"flow_runs": killed, "task_runs": {"state": UNFINISHED}}
        for task in self._client.request("POST", "/task_runs/filter", json=query).json():
            self._client.set_task_run_state(UUID(task["id"]), Crashed(), force=True)

    def _runs(self, **wanted: object) -> list[FlowRun]:
        return self._client.read_flow_runs(
            flow_run_filter=FlowRunFilter.model_validate({**self._ours, **wanted}),
            sort=FlowRunSort.EXPECTED_START_TIME_ASC,
        )


def pause_abandoned(client: SyncPrefectClient) -> None:
    """A `serve` that was killed leaves schedules that would pile up late runs."""
    ours = DeploymentFilter.model_validate({"tags": {"all_": [TAG]}})
    for deployment in client.read_deployments(deployment_filter=ours):
        seen = deployment.last_polled or deployment.updated
        if not deployment.paused and seen and seen < datetime.now(UTC) - timedelta(minutes=1):
            _pause(client, deployment.id)


def _pause(client: SyncPrefectClient, deployment: UUID) -> None:
    with suppress(ObjectNotFound):
        client.pause_deployment(deployment)
        for run in client.get_scheduled_flow_runs_for_deployments([deployment]):
            client.delete_flow_run(run.id)
