"""The Prefect flow that takes a study through its stages."""

from collections.abc import Callable

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from labelwise.flows.sequence import Arguments, Result, run_stages
from labelwise.tasks.job import Job


def as_task(name: str, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        # Passed by closure, so that Prefect neither walks nor stores the arguments or the result.
        results: list[Result] = []
        task(lambda: results.append(function(*args, **kwargs)), name=name, cache_policy=NO_CACHE)()
        return results[0]

    return call


def run_job(job: Job) -> None:
    @flow(
        name="labelwise-study", flow_run_name=job.study.name.replace("{", "{{").replace("}", "}}")
    )
    def study_flow() -> None:
        job.study.mark(run_stages(job, as_task))

    study_flow()
