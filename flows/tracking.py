"""Hold a study for one flow run, and keep the dashboard in step with it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace

from labelwise.flows.dashboard.artifacts import study_pages
from labelwise.flows.dashboard.monitor import DashboardMonitor
from labelwise.flows.engine import deployed_job, require_absolute
from labelwise.numerics.errors import LabelwiseError
from labelwise.storage.study.folder import State, Study
from labelwise.tasks.pipeline.preflight import preflight
from labelwise.tasks.pipeline.reporting import reporting_failure
from labelwise.tasks.pipeline.stages import Stages
from labelwise.tasks.progress.status import Status, describe_cost, status_of
from labelwise.tasks.runtime.job import Job
from labelwise.tasks.runtime.monitor import RecordingMonitor


class TrackedStages(Stages):
    summary = ""


@dataclass
class Handover:
    """The job of `labelwise run`, which holds its study before Prefect starts, and how it went."""

    job: Job
    # Where the study stood, and what was done while Prefect started.
    before: Status
    early: RecordingMonitor
    finished: bool = False
    error: Exception | None = None


HANDOVER: ContextVar[Handover | None] = ContextVar("handover", default=None)


@contextmanager
def tracked(path: str) -> Iterator[TrackedStages]:
    study = Study(path)
    with DashboardMonitor(study) as monitor, ExitStack() as stack:
        if handover := HANDOVER.get():
            job = stack.enter_context(_taken_over(handover, monitor))
        else:
            require_absolute("study", path)
            stack.enter_context(reporting_failure(study))
            job = stack.enter_context(deployed_job(study, {}, monitor))
            preflight(job)
        stages = TrackedStages(job)
        before = handover.before if handover else _status(study, study.last_ending().state)
        if before.state == "interrupted":
            monitor.close_killed_runs()
        monitor.link_dask(job.compute)
        onlooker = Study(job.study.path)  # a ledger of its own, for the other thread
        try:
            with monitor.following(lambda: study_pages(onlooker, status_of(onlooker))):
                yield stages
        except LabelwiseError as error:
            with suppress(LabelwiseError):
                monitor.publish(*study_pages(job.study, _status(job.study, "failed", str(error))))
            raise
        after = _status(job.study, stages.state)
        monitor.publish(*study_pages(job.study, after))
        stages.summary = f"{after.state.capitalize()}: {describe_cost(after)}"
        if after == before:
            stages.summary = f"Nothing new. {stages.summary}"
        else:
            _announce(monitor, after)


@contextmanager
def _taken_over(handover: Handover, monitor: DashboardMonitor) -> Iterator[Job]:
    handover.early.replay(monitor)
    try:
        yield replace(handover.job, monitor=monitor)
    except Exception as error:
        handover.error = error
        raise
    handover.finished = True


def _announce(monitor: DashboardMonitor, status: Status) -> None:
    targets = status.model.targets if status.model else []
    monitor.event(
        "waiting" if status.state == "waiting" else "finished",
        labels=status.labels.model_dump(),
        rounds=status.rounds,
        rmse={target.name: target.error.rmse for target in targets},
    )


def _status(study: Study, state: State, error: str | None = None) -> Status:
    """While a run holds the study, its own status only says `running`."""
    return status_of(study).model_copy(update={"state": state, "error": error})
