"""The Prefect flow that takes a study through its stages, by hand or on a schedule."""

from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State as RunState
from prefect.exceptions import Abort
from prefect.states import Completed

from labelwise.flows.dashboard.artifacts import study_pages
from labelwise.flows.dashboard.monitor import DashboardMonitor
from labelwise.flows.dashboard.runs import printable
from labelwise.flows.engine import (
    as_task,
    deployed_job,
    failed,
    require_absolute,
    run_name,
)
from labelwise.flows.hosting.server import impatient_client
from labelwise.numerics.errors import LabelwiseError
from labelwise.storage.study.folder import BusyError, State, Study
from labelwise.tasks.pipeline.preflight import preflight
from labelwise.tasks.pipeline.reporting import refresh_report, reporting_failure
from labelwise.tasks.pipeline.stages import Stage, directly, run_stages
from labelwise.tasks.progress.status import Status, describe_cost, status_of
from labelwise.tasks.runtime.job import Job


@dataclass
class _Handover:
    """The job of a caller that holds the study, and how it went, whatever Prefect makes of it."""

    job: Job
    finished: bool = False
    error: Exception | None = None


_handover: ContextVar[_Handover | None] = ContextVar("handover", default=None)


@flow(name="labelwise-study", flow_run_name=run_name, persist_result=False, retries=0)
def study_flow(study: str) -> RunState[Any]:
    """Take in the labels that have come, go as far as they allow, and refresh the report.

    Args:
        study: The absolute path of a study that `labelwise run` has started.
    """
    folder, handover = Study(study), _handover.get()
    try:
        with DashboardMonitor(folder) as monitor:
            if handover:
                return _advance_for(handover, monitor)
            require_absolute("study", study)
            with reporting_failure(folder), deployed_job(folder, {}, monitor) as job:
                preflight(job)
                return _advance(job, monitor)
    except BusyError as busy:
        return Completed(name="Skipped", message=printable(str(busy)))
    except LabelwiseError as error:
        return failed(error)


def run_job(job: Job) -> None:
    """Run the flow on a study that the caller holds. The job's own errors come as they are."""
    handover, console = _Handover(job), job.monitor
    token = _handover.set(handover)
    try:
        with impatient_client():
            study_flow(printable(str(job.study.path)), return_state=True)
    except (Exception, Abort) as error:
        console.notice(
            f"Prefect could not record this run ({type(error).__name__}). The study does not "
            "depend on it."
        )
    finally:
        _handover.reset(token)
        job.monitor = console
    if handover.error:
        raise handover.error
    if not handover.finished:
        _run_and_report(job, directly)


def _advance_for(handover: _Handover, monitor: DashboardMonitor) -> RunState[Any]:
    handover.job.monitor = monitor
    try:
        ending = _advance(handover.job, monitor)
    except Exception as error:
        handover.error = error
        raise
    handover.finished = True
    return ending


def _advance(job: Job, monitor: DashboardMonitor) -> RunState[Any]:
    study = job.study
    before = _status(study, study.last_ending().state)
    if before.state == "interrupted":
        monitor.close_killed_runs()
    monitor.link_dask(job.compute)
    onlooker = Study(study.path)  # a ledger of its own, for the other thread
    try:
        with monitor.following(lambda: study_pages(onlooker, status_of(onlooker))):
            after = _status(study, _run_and_report(job, as_task))
    except LabelwiseError as error:
        with suppress(LabelwiseError):
            monitor.publish(*study_pages(study, _status(study, "failed", str(error))))
        raise
    monitor.publish(*study_pages(study, after))
    summary = f"{after.state.capitalize()}: {describe_cost(after)}"
    if after == before:
        return Completed(message=f"Nothing new. {summary}")
    targets = after.model.targets if after.model else []
    monitor.event(
        "waiting" if after.state == "waiting" else "finished",
        labels=after.labels.model_dump(),
        rounds=after.rounds,
        rmse={target.name: target.error.rmse for target in targets},
    )
    return Completed(message=summary)


def _run_and_report(job: Job, stage: Stage) -> State:
    state = run_stages(job, stage)
    job.study.mark(state)
    refresh_report(job, state, stage)
    return state


def _status(study: Study, state: State, error: str | None = None) -> Status:
    """While a run holds the study, its own status only says `running`."""
    return status_of(study).model_copy(update={"state": state, "error": error})
