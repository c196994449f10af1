"""What `predict` does."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from labelwise.storage.study.folder import Study
from labelwise.storage.study.options import updated
from labelwise.storage.study.outputs import check_output
from labelwise.storage.study.settings import Settings, is_remote
from labelwise.tasks.model.beliefs import ProbabilityColumns
from labelwise.tasks.model.prediction import open_model
from labelwise.tasks.pool.prepare import require_pool
from labelwise.tasks.predict import writing
from labelwise.tasks.predict.columns import AddedColumns
from labelwise.tasks.predict.rows import rows_of_file, rows_of_pool
from labelwise.tasks.progress.status import status_of
from labelwise.tasks.runtime.compute import computing
from labelwise.tasks.runtime.job import read_options
from labelwise.tasks.runtime.monitor import ConsoleMonitor


def write_predictions(
    folder: Path, file: str | None, out: str | Path, options: dict[str, Any], *, network: bool
) -> None:
    study, monitor = Study(folder), ConsoleMonitor()
    model, settings = replace(open_model(study), by_network=network), study.manifest().settings
    if not is_remote(str(out)):
        check_output(Path(out), study, file)
    if status_of(study).model_is_stale:
        monitor.notice("Labels have come since this model was fitted; `labelwise run` refits it.")
    given = updated(Settings(missing=settings.missing), options)
    if (
        file
        and settings.pool
        and Path(file).resolve() == Path(study.locate(settings.pool)).resolve()
    ):
        given = updated(settings.model_copy(update={"workers": None, "scheduler": None}), options)
    added = AddedColumns(model, ProbabilityColumns.of(model, settings.question.limits))
    rows = (
        rows_of_pool(model, require_pool(study, settings))
        if file is None
        else rows_of_file(model, file, read_options(given))
    )
    with computing(workers=given.workers, scheduler=given.scheduler) as compute:
        done = writing.write_predictions(added, rows, str(out), compute, monitor)
    print(f"Wrote {done.rows:,} rows to {out}; {done.extrapolated:,} are flagged as extrapolated.")
