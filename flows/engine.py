"""How our functions meet Prefect's engine: stages as tasks, run names, and killed runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun, State
from prefect.exceptions import TerminationSignal
from prefect.logging import get_run_logger
from prefect.runtime import flow_run
from prefect.states import Crashed, Failed

from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.storage.study.folder import Study
from labelwise.storage.study.settings import is_remote
from labelwise.tasks.pipeline.stages import Arguments, Result
from labelwise.tasks.runtime.compute import computing
from labelwise.tasks.runtime.job import Job
from labelwise.tasks.runtime.monitor import Monitor
from labelwise.tasks.runtime.session import running

UNFINISHED = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}
KILLED = "Its process was killed. The next run goes on from the last checkpoint."


def as_task(name: str, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        # Passed by closure, so that Prefect neither walks nor stores the arguments or the result.
        results: list[Result] = []
        errors: list[Exception] = []

        def stage() -> State[Any] | None:
            try:
                results.append(function(*args, **kwargs))
            except Exception as error:
                errors.append(error)
                if not isinstance(error, LabelwiseError):
                    raise
                return Failed(message=str(error))  # foreseen, so the log needs no traceback
            return None

        decorate = task(
            name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False, retries=0
        )
        decorate(stage)(return_state=True)
        if errors:
            raise errors[0]
        return results[0]

    return call


def run_name() -> str:
    """A function, since Prefect would fill in the braces of a string."""
    return printable(Study(flow_run.parameters["study"]).name)


def printable(text: str) -> str:
    """A file name may hold bytes that are no text, which JSON cannot carry."""
    return text.encode(errors="backslashreplace").decode()


def failed(error: LabelwiseError) -> State[Any]:
    message = printable(str(error))
    get_run_logger().error("%s", message)
    return Failed(message=message)


def require_absolute(name: str, location: str | None) -> None:
    if location and not is_remote(location) and not Path(location).expanduser().is_absolute():
        raise InputError(
            f"The parameter {name} is {location!r}, but a worker runs in a folder of its own. "
            "Give the absolute path."
        )


@contextmanager
def deployed_job(study: Study, options: dict[str, Any], monitor: Monitor) -> Iterator[Job]:
    """Hold a study from inside a flow run, where Prefect has taken over SIGTERM."""
    with running(study, options) as settings:
        try:
            with computing(workers=settings.workers, scheduler=settings.scheduler) as compute:
                yield Job(study, settings, compute, monitor)
        except TerminationSignal:
            study.mark("interrupted")
            raise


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
