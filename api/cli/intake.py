"""What `label` does."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from labelwise.numerics.errors import InputError
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.entries import Place
from labelwise.storage.study.folder import BusyError, Study
from labelwise.storage.study.options import updated
from labelwise.storage.study.settings import Settings
from labelwise.tasks.labels.filled import resolver, take_in
from labelwise.tasks.labels.intake import Intake, withdraw
from labelwise.tasks.labels.matching import Mode
from labelwise.tasks.labels.sources.sheet import origin_of
from labelwise.tasks.pipeline.direct import refit_only
from labelwise.tasks.pipeline.reporting import refresh_report
from labelwise.tasks.pool.prepare import require_pool
from labelwise.tasks.progress.labels import progress_of
from labelwise.tasks.progress.status import describe, status_of
from labelwise.tasks.runtime.compute import Compute, computing
from labelwise.tasks.runtime.job import Job, read_options
from labelwise.tasks.runtime.monitor import ConsoleMonitor


def change_labels(
    folder: Path, files: list[Path], withdrawn: list[str], options: dict[str, Any], mode: Mode
) -> None:
    study = Study(folder)
    job = Job(study, study.manifest().settings, Compute(), ConsoleMonitor())
    pool, intake = require_pool(study, job.settings), Intake()
    entries = len(progress_of(study, job.settings).labels.entries)
    settings = updated(job.settings, {"detection_limit": options.pop("detection_limit", None)})
    reading = read_options(updated(Settings(missing=settings.missing), options))
    if rows := _rows(study, pool, withdrawn):
        withdraw(study.ledger, rows, source="label --withdraw")
        print(f"Withdrew the labels of {len(rows):,} row(s); they stay on record.")
    for file in files:
        origin = replace(origin_of(study, file), mode=mode)
        try:
            taken = take_in(job.workspace, settings, pool, file, origin, reading)
        except InputError as error:
            if len(files) == 1 and not rows:
                raise
            intake.problems.append(str(error))
        else:
            print(f"Took in {file.name}: {taken.counts}.")
            intake += taken
    with suppress(BusyError):
        _refresh(job, pool, has_changed=len(study.ledger.read().entries) > entries)
    print(describe(status_of(study)))
    intake.raise_problems()


def _rows(study: Study, pool: Pool, texts: list[str]) -> dict[str, Place]:
    """By id. a,b is two ids, unless a row is called just that."""
    parts = {text: [part.strip() for part in text.split(",")] for text in texts}
    known: dict[str, Place] = {name: name for name in study.ledger.read().outside}
    known |= resolver(study, pool)([*texts, *(part for each in parts.values() for part in each)])
    names = [name for text in texts for name in ([text] if text in known else parts[text])]
    for name in (name for name in names if name not in known):
        raise InputError(f"--withdraw {name!r} names no row. Give its row_id. Nothing was changed.")
    return {name: known[name] for name in names}


def _refresh(job: Job, pool: Pool, *, has_changed: bool) -> None:
    """A run that holds the study does this itself."""
    study, status = job.study, status_of(job.study)
    must_refit = status.state == "done" and status.model_is_stale
    if status.state not in ("done", "waiting") or not (has_changed or must_refit):
        return
    with study.hold(), computing() as job.compute:
        if must_refit and status.labels.have + status.labels.known:
            refit_only(job, pool)
        study.mark(state := "waiting" if status.labels.pending else status.state)
        refresh_report(study, state, job.monitor.notice)
