"""What `predict` does."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from labelwise.storage.study.folder import Study
from labelwise.storage.study.outputs import check_output
from labelwise.storage.study.settings import Settings, updated
from labelwise.tasks.model.beliefs import ProbabilityColumns
from labelwise.tasks.model.prediction import open_model, predict_file, predict_pool
from labelwise.tasks.pool.prepare import require_pool
from labelwise.tasks.progress.status import status_of
from labelwise.tasks.runtime.compute import computing
from labelwise.tasks.runtime.job import read_options
from labelwise.tasks.runtime.monitor import ConsoleMonitor


def write_predictions(
    folder: Path, file: str | None, out: Path, options: dict[str, Any], *, network: bool
) -> None:
    study, monitor = Study(folder), ConsoleMonitor()
    model, settings = replace(open_model(study), by_network=network), study.manifest().settings
    check_output(out, study, file)
    if status_of(study).model_is_stale:
        monitor.notice("Labels have come since this model was fitted; `labelwise run` refits it.")
    given = updated(Settings(missing=settings.missing), options)
    if (
        file
        and settings.pool
        and Path(file).resolve() == Path(study.locate(settings.pool)).resolve()
    ):
        given = updated(settings.model_copy(update={"workers": None, "scheduler": None}), options)
    more = ProbabilityColumns.of(model, settings.question.limits)
    with computing(workers=given.workers, scheduler=given.scheduler) as compute:
        if file is None:
            pool = require_pool(study, settings)
            done = predict_pool(model, pool, out, compute=compute, monitor=monitor, more=more)
        else:
            reading = read_options(given)
            done = predict_file(
                model, file, out, options=reading, compute=compute, monitor=monitor, more=more
            )
    print(f"Wrote {done.rows:,} rows to {out}; {done.extrapolated:,} are flagged as extrapolated.")
