"""How our functions meet Prefect's engine: stages as tasks, run names, and endings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Concatenate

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
from labelwise.tasks.pipeline.stages import Arguments, Result, Stages
from labelwise.tasks.runtime.compute import computing
from labelwise.tasks.runtime.job import Job
from labelwise.tasks.runtime.monitor import Monitor
from labelwise.tasks.runtime.session import running


def as_task(
    name: str, stage: Callable[Concatenate[Stages, Arguments], Result]
) -> Callable[Concatenate[Stages, Arguments], Result]:
    """A stage as a Prefect task. Its `name` may hold {round}, the round under way.

    Prefect sees only the references, and draws an edge for each. It would walk all of `stages`.
    """

    def call(stages: Stages, /, *after: Arguments.args, **options: Arguments.kwargs) -> Result:
        ending: list[Result | Exception] = []

        def run(*after: Any, **options: Any) -> Any:
            try:
                ending.append(stage(stages, *after, **options))
            except Exception as error:
                ending.append(error)
                if not isinstance(error, LabelwiseError):
                    raise
                return Failed(message=str(error))  # foreseen, so the log needs no traceback
            return ending[0]

        title = name.format(round=stages.round_number)
        decorate = task(
            name=title, task_run_name=title, cache_policy=NO_CACHE, persist_result=False, retries=0
        )
        decorate(run)(*after, return_state=True, **options)
        if isinstance(ending[0], Exception):
            raise ending[0]
        return ending[0]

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
