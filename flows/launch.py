"""Run a study from the command line, with as little waiting for Prefect as there can be."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labelwise.flows import idle
from labelwise.flows.hosting.server import lasting_api_url, prefect_api
from labelwise.numerics.errors import LabelwiseError
from labelwise.storage.study.folder import Study
from labelwise.tasks.pipeline.reporting import refresh_report, reporting_failure
from labelwise.tasks.progress.status import Status, status_of
from labelwise.tasks.runtime.monitor import RecordingMonitor
from labelwise.tasks.runtime.session import running

if TYPE_CHECKING:
    from labelwise.tasks.runtime.job import Job


def launch(
    folder: Path, options: Mapping[str, Any], tell: Callable[[Status], None] = lambda status: None
) -> Status:
    """`tell` gets the status as soon as the work is done, if Prefect is still to be waited for."""
    study, is_watched = Study(folder), bool(lasting_api_url())
    if not is_watched and idle.is_idle(study, options):
        return status_of(study)
    # The settings are saved before the slow imports, so that an early kill loses nothing.
    with (
        ExitStack() as spinner,
        reporting_failure(study),
        running(study, options) as settings,
        prefect_api() as connect,
    ):
        from labelwise.tasks.pipeline.preflight import preflight
        from labelwise.tasks.runtime.compute import computing
        from labelwise.tasks.runtime.job import Job

        inputs, before = idle.inputs_stamp(settings), status_of(study)
        before = before.model_copy(update={"state": study.last_ending().state, "error": None})
        with computing(workers=settings.workers, scheduler=settings.scheduler) as compute:
            job = Job(study, settings, compute, early := RecordingMonitor())
            preflight(job)
            # People wait for their next sheet, and nobody watches a temporary server. So the work
            # is done while it starts, and the flow finds its stages stored.
            by_people = not (settings.labels or settings.command or settings.oracle)
            if by_people and before.state == "waiting" and not is_watched:
                _work_ahead(job, tell)
                spinner.enter_context(early.console.status("Recording the run in Prefect"))
            connect()
            _run_flow(job, before, early)
            if not is_watched and idle.can_be_idle(study, settings):
                _note_if_idle(job, inputs)
    return status_of(study)


def _work_ahead(job: "Job", tell: Callable[[Status], None]) -> None:
    from labelwise.tasks.pipeline.direct import run_stages

    state = run_stages(job)
    job.settings = job.study.manifest().settings
    with suppress(BrokenPipeError):  # no failure of the study
        tell(status_of(job.study).model_copy(update={"state": state, "error": None}))
    refresh_report(job.study, state, job.monitor.notice)


def _run_flow(job: "Job", before: Status, early: RecordingMonitor) -> None:
    """The job's own errors come as they are, and if Prefect fails the job goes on without it."""
    from prefect.exceptions import Abort

    from labelwise.flows.dashboard.runs import printable
    from labelwise.flows.study import study_flow
    from labelwise.flows.tracking import HANDOVER, Handover
    from labelwise.tasks.pipeline.direct import run_stages

    token = HANDOVER.set(handover := Handover(job, before, early))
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


def _note_if_idle(job: "Job", inputs: str) -> None:
    """A sheet saved during the run is read once more, after the stamp, and so spoils the stamp."""
    from labelwise.tasks.pipeline.stages import Stages

    study, last_look = job.study, RecordingMonitor()
    last_look.console.quiet = True
    stamp, status = idle.stamp_of(study, inputs), status_of(study)
    is_waiting = study.last_ending().state == "waiting"
    if status.model_is_stale or is_waiting != bool(status.labels.pending):
        return
    with suppress(LabelwiseError):
        stages = Stages(replace(job, settings=study.manifest().settings, monitor=last_look))
        stages.take_in_labels(stages.read_pool())
        if not last_look.notices and study.report_path.exists():
            idle.note_idle(study, stamp)
