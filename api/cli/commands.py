"""What `label` and `predict` do. Neither starts Prefect."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from labelwise.numerics.errors import InputError
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.folder import BusyError, Study
from labelwise.storage.study.settings import Settings, updated
from labelwise.tasks.labels.sources.sheet import take_in
from labelwise.tasks.model.prediction import open_model, predict_file, predict_pool
from labelwise.tasks.pipeline.stages import refit_only
from labelwise.tasks.pool.prepare import stored_pool
from labelwise.tasks.progress.status import describe, status_of
from labelwise.tasks.runtime.compute import Compute, computing
from labelwise.tasks.runtime.job import Job, read_options
from labelwise.tasks.runtime.monitor import ConsoleMonitor


def take_sheet(folder: Path, file: Path, options: dict[str, Any], *, correct: bool) -> None:
    study = Study(folder)
    job = Job(study, study.manifest().settings, Compute(), ConsoleMonitor())
    pool = _stored_pool(job)
    reading = read_options(updated(Settings(missing=job.settings.missing), options))
    intake = take_in(job, pool, file, options=reading, correct=correct)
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


def write_predictions(
    folder: Path, file: str | None, out: Path, options: dict[str, Any], *, network: bool
) -> None:
    study, monitor = Study(folder), ConsoleMonitor()
    model, settings = replace(open_model(study), by_network=network), study.manifest().settings
    if out.resolve() in (study.sheet_path.resolve(), Path(file or settings.pool or "").resolve()):
        raise InputError(f"--out {out} would overwrite an input. Give another name.")
    if status_of(study).model_is_stale:
        monitor.notice("Labels have come since this model was fitted; `labelwise run` refits it.")
    given = updated(Settings(missing=settings.missing), options)
    if (
        file
        and settings.pool
        and Path(file).resolve() == Path(study.locate(settings.pool)).resolve()
    ):
        given = updated(settings.model_copy(update={"workers": None, "scheduler": None}), options)
    with computing(workers=given.workers, scheduler=given.scheduler) as compute:
        if file is None:
            pool = _stored_pool(Job(study, settings, compute, monitor))
            done = predict_pool(model, pool, out, compute=compute, monitor=monitor)
        else:
            reading = read_options(given)
            done = predict_file(model, file, out, options=reading, compute=compute, monitor=monitor)
    print(f"Wrote {done.rows:,} rows to {out}; {done.extrapolated:,} are flagged as extrapolated.")


def _stored_pool(job: Job) -> Pool:
    pool = stored_pool(job)
    if pool is None:
        raise InputError(
            f"The pool of {job.study.path} is not stored yet. Let `labelwise run` read it first."
        )
    return pool
