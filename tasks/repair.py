"""Rebuild derived data that turns out to be damaged."""

from collections.abc import Callable
from pathlib import PurePosixPath
from typing import TypeVar

from labelwise.numerics.errors import LabelwiseError
from labelwise.storage.blocks import DamagedBlockError
from labelwise.storage.pool import discard_sample
from labelwise.storage.pool_record import read_pool_record
from labelwise.tasks.job import Job
from labelwise.tasks.sources import changed_pool

Result = TypeVar("Result")


def with_repairs(job: Job, work: Callable[[], Result]) -> Result:
    """Do the work, starting it again once for each array that has to be rebuilt."""
    repaired: set[str] = set()
    while True:
        try:
            return work()
        except DamagedBlockError as damage:
            name = PurePosixPath(damage.url).stem
            if name in repaired:
                raise LabelwiseError(
                    f"{damage} Rebuilding it did not help, so check the disk. The labels are safe."
                ) from None
            repaired.add(name)
            _discard(job, damage, name)
            job.monitor.notice(f"{damage} It is being rebuilt; the labels are safe.")


def _discard(job: Job, damage: DamagedBlockError, name: str) -> None:
    record = read_pool_record(job.study.path)
    if damage.url == job.study.array_url(f"scores/{name}.zarr"):
        (job.study.scores_folder / f"{name}.npz").unlink(missing_ok=True)
    elif record is None or record.origin == "zarr":
        raise changed_pool(damage.cause) from None
    elif job.pool_is_away:
        raise LabelwiseError(
            f"{damage} It can be rebuilt from the pool's source, which is gone: put that back, or "
            "name it with --pool. The labels are safe."
        ) from None
    else:
        discard_sample(job.study)
