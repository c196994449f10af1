"""A study's runs in Prefect's history, and closing those that were killed."""

from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.states import Crashed

from labelwise.storage.study.folder import Study

UNFINISHED = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}
KILLED = "Its process was killed. The next run goes on from the last checkpoint."


def printable(text: str) -> str:
    """A file name may hold bytes that are no text, which JSON cannot carry."""
    return text.encode(errors="backslashreplace").decode()


def unfinished_runs(client: SyncPrefectClient, study: Study) -> list[FlowRun]:
    wanted = {"state": UNFINISHED, "name": {"any_": [printable(study.name)]}}
    runs = client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(wanted))
    here = study.path.resolve()
    return [run for run in runs if Study(str(run.parameters.get("study"))).path.resolve() == here]


def mark_crashed(client: SyncPrefectClient, run: UUID, message: str = KILLED) -> None:
    """Prefect would show a killed run and its task as running for good."""
    wanted = {"state": UNFINISHED, "flow_run_id": {"any_": [run]}}
    query = TaskRunFilter.model_validate(wanted).model_dump(mode="json", exclude_unset=True)
    for stage in client.request("POST", "/task_runs/filter", json={"task_runs": query}).json():
        client.set_task_run_state(UUID(stage["id"]), Crashed(message=message), force=True)
    client.set_flow_run_state(run, Crashed(message=message), force=True)
