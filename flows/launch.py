"""Run a study from the command line: bad input is refused before Prefect is started."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from labelwise.storage.study.folder import Study
from labelwise.tasks.pipeline.reporting import reporting_failure
from labelwise.tasks.progress.status import Status, status_of
from labelwise.tasks.runtime.session import running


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
                from labelwise.flows.study import run_job

                run_job(job)
    return status_of(study)
