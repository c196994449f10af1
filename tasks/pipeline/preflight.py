"""Refuse what can be seen to be wrong from the settings and the files' first rows."""

from pathlib import Path

from labelwise.numerics.errors import InputError
from labelwise.numerics.features.polynomial import basis_size
from labelwise.tasks.labels.collect import caller_of
from labelwise.tasks.labels.sources.lookup import open_labels
from labelwise.tasks.pool.prepare import open_source, stored_pool
from labelwise.tasks.progress.labels import progress_of
from labelwise.tasks.runtime.job import Job
from labelwise.tasks.scoring.bases import LARGEST_BASIS, check_basis_size


def preflight(job: Job) -> None:
    settings = job.settings
    if not (settings.pool or settings.inputs or job.given.pool is not None or job.study.rounds()):
        raise InputError("There is no pool. Give --pool FILE, or --inputs FILE to generate one.")
    if not settings.target:
        raise InputError("There is no target. Name what is to be predicted with --target NAME.")
    if not (settings.budget or settings.epsilon):
        raise InputError("There is no budget. Give --budget N labels, or --epsilon E.")
    stored = stored_pool(job)
    record = stored.record if stored else open_source(job, None).describe()
    if stored is None and settings.degree and settings.fixed_family:
        # Constant and repeated columns may yet drop out, so only the hopeless is refused here.
        inputs = len(record.table_schema["columns"]) - record.has_cost
        if basis_size(inputs // 2, settings.degree) > LARGEST_BASIS:
            what = f"Degree {settings.degree} in {inputs} inputs"
            check_basis_size(basis_size(inputs, settings.degree), what)
    progress = progress_of(job.study, settings)
    may_buy = progress.pending or progress.budget is None or progress.spent < progress.budget
    if (
        settings.known
        and not progress.known
        and not Path(job.study.locate(settings.known)).exists()
    ):
        raise InputError(f"{settings.known} does not exist. Check the path given to --known.")
    if settings.labels and may_buy:
        open_labels(job)
    elif (settings.command or settings.oracle) and may_buy:
        stored_columns = {column["name"] for column in record.table_schema["columns"]}
        with_text = record.origin == "table"
        caller_of(job).check([c for c in record.columns if with_text or c in stored_columns])
