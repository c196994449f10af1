"""Rebuild derived data that turns out to be damaged."""

from collections.abc import Callable
from pathlib import PurePosixPath
from typing import TypeVar

from labelwise.numerics.errors import InputError, LabelwiseError
from labelwise.storage.pool.blocks import DamagedBlockError
from labelwise.storage.pool.stored import discard_sample
from labelwise.tasks.runtime.job import Job

Result = TypeVar("Result")


def with_repairs(job: Job, work: Callable[[], Result], forget: Callable[[], None]) -> Result:
    """Do the work, starting it again once for each array that has to be rebuilt.

    `forget` drops what the caller holds of the pool and its scores.
    """
    repaired: set[str] = set()
    while True:
        try:
            return work()
        except DamagedBlockError as damage:
            name = PurePosixPath(damage.url).stem
            if name in repaired:
                raise LabelwiseError(
                    f"{damage.finding} Rebuilding it did not help, so check the disk. The labels "
                    "are safe."
                ) from None
            repaired.add(name)
            _discard(job, damage, name)
            forget()
            job.monitor.notice(f"{damage.finding} It is being rebuilt; the labels are safe.")


def _discard(job: Job, damage: DamagedBlockError, name: str) -> None:
    if damage.url == job.study.array_url(f"scores/{name}.zarr"):
        (job.study.scores_folder / f"{name}.npz").unlink(missing_ok=True)
    elif job.settings.pool and damage.url == job.study.locate(job.settings.pool):
        raise InputError(
            f"{damage.finding} That pool is read where it lies, so it cannot be rebuilt here: "
            "restore it. The labels are safe."
        ) from None
    elif job.pool_is_away:
        raise LabelwiseError(
            f"{damage.finding} It can be rebuilt from the pool's source, which is gone: put that "
            "back, or name it with --pool. The labels are safe."
        ) from None
    else:
        discard_sample(job.study)
