"""Run a study from the command line: bad input is refused before Prefect is started."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from labelwise.flows.reporting import reporting_failure
from labelwise.storage.study.folder import Study
from labelwise.tasks.session import running
from labelwise.tasks.status import Status, status_of


def launch(folder: Path, options: Mapping[str, Any]) -> Status:
    study = Study(folder)
    # The settings are saved before the slow imports, so that an early kill loses nothing.
    with reporting_failure(study), running(study, options) as settings:
        from labelwise.flows.server import prefect_api
        from labelwise.tasks.compute import computing
        from labelwise.tasks.job import Job
        from labelwise.tasks.monitor import ConsoleMonitor
        from labelwise.tasks.preflight import preflight

        with computing(workers=settings.workers, scheduler=settings.scheduler) as compute:
            job = Job(study, settings, compute, ConsoleMonitor())
            preflight(job)
            with prefect_api():
                from labelwise.flows.study import run_job

                run_job(job)
    return status_of(study)
