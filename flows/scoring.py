"""The Prefect flow that reads and scores a pool, and buys nothing."""

from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.states import Completed

from labelwise.flows.dashboard.artifacts import Page, pool_page, scores_page
from labelwise.flows.dashboard.monitor import DashboardMonitor
from labelwise.flows.engine import deployed_job, failed, require_absolute, run_name
from labelwise.flows.study import read_pool, score_pool
from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.storage.pool.record import read_pool_record
from labelwise.storage.study.folder import Study
from labelwise.storage.study.options import anchored
from labelwise.storage.study.settings import PATH_OPTIONS, Family
from labelwise.tasks.pipeline.stages import Stages
from labelwise.tasks.progress.statements import figure


@flow(name="labelwise-scoring", flow_run_name=run_name, persist_result=False)
def scoring_flow(
    study: str,
    pool: str | None = None,
    target: str | None = None,
    family: Family | None = None,
    degree: int | None = None,
    scheduler: str | None = None,
    store: str | None = None,
    options: dict[str, Any] | None = None,
) -> State[Any]:
    """Store a pool and every row's leverage in a study, where `labelwise run` finds them.

    Args:
        study: The absolute path of the study's folder, which is made if need be.
        pool: The absolute path or address of a table, a folder of tables or a Zarr array.
        target: The column to be predicted, if the pool has it, so that it is not a feature.
        family: The family whose basis is scored.
        degree: The degree of the polynomial family.
        scheduler: The address of a Dask scheduler. Without one, threads do the work.
        store: A folder or s3:// address for the Zarr arrays, in place of the study's folder.
        options: Any other option of `labelwise run`, such as {"ignore": ["note"]}.
    """
    named = {"pool": pool, "target": target, "family": family, "degree": degree}
    named |= {"scheduler": scheduler, "store": store}
    given = {name.replace("-", "_"): value for name, value in (options or {}).items()}
    given |= {name: value for name, value in named.items() if value is not None}
    try:
        require_absolute("study", study)
        for name in PATH_OPTIONS:
            require_absolute(name, str(given.get(name) or ""))
        return _score(Study(study), given)
    except LabelwiseError as error:
        return failed(error)


def _score(study: Study, options: dict[str, Any]) -> State[Any]:
    if study.rounds():
        raise InputError(
            f"{study.path} has already asked for labels, and scoring could change the settings "
            "behind them. Name a new folder, or go on with `labelwise run`."
        )
    options = anchored(options, study.path.parent)
    with DashboardMonitor(study) as monitor, deployed_job(study, options, monitor) as job:
        monitor.close_killed_runs()
        monitor.link_dask(job.compute)
        with monitor.following(lambda: _pool_pages(study)):
            run = Stages(job)
            score_pool(run, read_pool(run))
            scoring = run.scoring()
        study.mark("done")
        leverage = scoring.leverage
        monitor.publish(*_pool_pages(study), scores_page(scoring.summary(), leverage.array.url))
    return Completed(
        message=f"Scored {leverage.array.rows:,} rows: dimension {scoring.whitener.rank:,}, "
        f"K = {figure(leverage.maximum)}."
    )


def _pool_pages(study: Study) -> list[Page]:
    record = read_pool_record(study.path)
    return [pool_page(record)] if record else []
