"""How our functions meet Prefect's engine: stages as tasks, run names, and killed runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.exceptions import TerminationSignal
from prefect.logging import get_run_logger
from prefect.runtime import flow_run
from prefect.states import Failed

from labelwise.flows.dashboard.runs import printable
from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.storage.study.folder import Study
from labelwise.storage.study.settings import is_remote
from labelwise.tasks.pipeline.stages import Arguments, Result
from labelwise.tasks.runtime.compute import computing
from labelwise.tasks.runtime.job import Job
from labelwise.tasks.runtime.monitor import Monitor
from labelwise.tasks.runtime.session import running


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
