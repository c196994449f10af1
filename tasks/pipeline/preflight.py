"""Refuse what can be seen to be wrong from the settings and the files' first rows."""

from pathlib import Path

from labelwise.numerics.errors import InputError
from labelwise.storage.study.kind_rules import check_labels
from labelwise.tasks.labels.sources import label_source
from labelwise.tasks.model.families import family_of
from labelwise.tasks.pool.prepare import open_source, stored_pool
from labelwise.tasks.progress.labels import progress_of
from labelwise.tasks.runtime.job import Job


def preflight(job: Job) -> None:
    settings = job.settings
    if not (settings.pool or settings.inputs or job.given.pool is not None or job.study.rounds()):
        raise InputError("There is no pool. Give --pool FILE, or --inputs FILE to generate one.")
    if not settings.target:
        raise InputError("There is no target. Name what is to be predicted with --target NAME.")
    if not (settings.budget or settings.epsilon):
        raise InputError("There is no budget. Give --budget N labels, or --epsilon E.")
    stored = stored_pool(job.study, settings)
    record = stored.record if stored else open_source(job, None).describe()
    if stored is None:
        family_of(settings).check_size(len(record.table_schema["columns"]) - record.has_cost)
    progress = progress_of(job.study, settings)
    check_labels(
        settings.kinds, [*progress.labels.values.values(), *progress.labels.outside.values()]
    )
    may_buy = progress.pending or progress.budget is None or progress.spent < progress.budget
    if (
        settings.known
        and not progress.known
        and not Path(job.study.locate(settings.known)).exists()
    ):
        raise InputError(f"{settings.known} does not exist. Check the path given to --known.")
    if may_buy:
        label_source(job).check(record)
