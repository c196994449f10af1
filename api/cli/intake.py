"""What `label` does."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from labelwise.storage.study.folder import BusyError, Study
from labelwise.storage.study.settings import Settings, updated
from labelwise.tasks.labels.sources.sheet import take_in
from labelwise.tasks.pipeline.direct import refit_only
from labelwise.tasks.pool.prepare import require_pool
from labelwise.tasks.progress.status import describe, status_of
from labelwise.tasks.runtime.compute import Compute, computing
from labelwise.tasks.runtime.job import Job, read_options
from labelwise.tasks.runtime.monitor import ConsoleMonitor


def take_sheet(folder: Path, file: Path, options: dict[str, Any], *, correct: bool) -> None:
    study = Study(folder)
    job = Job(study, study.manifest().settings, Compute(), ConsoleMonitor())
    pool = require_pool(study, job.settings)
    reading = read_options(updated(Settings(missing=job.settings.missing), options))
    intake = take_in(job.workspace, job.settings, pool, file, options=reading, correct=correct)
    counts = {
        "corrected": len(intake.corrections),
        "unlabelable": intake.unlabelable,
        "already on record": intake.repeated,
    }
    others = "".join(f", {count:,} {what}" for what, count in counts.items() if count)
    print(f"Took in {file.name}: {intake.new:,} new labels{others}.")
    status = status_of(study)
    if status.state == "done" and status.model_is_stale:
        with suppress(BusyError), study.hold(), computing() as job.compute:
            refit_only(job, pool)
    print(describe(status_of(study)))
    intake.raise_problems()
