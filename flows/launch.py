"""Run a study from the command line: bad input is refused before Prefect is started."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labelwise.storage.study.folder import Study
from labelwise.tasks.pipeline.reporting import refresh_report, reporting_failure
from labelwise.tasks.progress.status import Status, status_of
from labelwise.tasks.runtime.session import running

if TYPE_CHECKING:
    from labelwise.tasks.runtime.job import Job


def launch(folder: Path, options: Mapping[str, Any]) -> Status:
    study = Study(folder)
    # The settings are saved before the slow imports, so that an early kill loses nothing.
    with reporting_failure(study), running(study, options) as settings:
        from labelwise.flows.hosting.server import prefect_api
        from labelwise.tasks.pipeline.preflight import preflight
        from labelwise.tasks.runtime.compute import computing
        from labelwise.tasks.runtime.job import Job
        from labelwise.tasks.runtime.monitor import ConsoleMonitor

        with computing(workers=settings.workers, scheduler=settings.scheduler) as compute:
            job = Job(study, settings, compute, ConsoleMonitor())
            preflight(job)
            with prefect_api():
                _run_flow(job)
    return status_of(study)


def _run_flow(job: "Job") -> None:
    """The job's own errors come as they are, and if Prefect fails the job goes on without it."""
    from prefect.exceptions import Abort

    from labelwise.flows.dashboard.runs import printable
    from labelwise.flows.study import study_flow
    from labelwise.flows.tracking import HANDOVER, Handover
    from labelwise.tasks.pipeline.direct import run_stages

    token = HANDOVER.set(handover := Handover(job))
    try:
        study_flow(printable(str(job.study.path)), return_state=True)
    except (Exception, Abort) as error:
        job.monitor.notice(
            f"Prefect could not record this run ({type(error).__name__}). The study does not "
            "depend on it."
        )
    finally:
        HANDOVER.reset(token)
    if handover.error:
        raise handover.error
    if not handover.finished:
        job.settings = job.study.manifest().settings
        job.study.mark(state := run_stages(job))
        refresh_report(job.study, state, job.monitor.notice)
