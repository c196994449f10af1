"""Where labels come from. `label_source` is the one place that tells the sources apart."""

from collections.abc import Collection

from labelwise.tasks.labels.rules import label_rules
from labelwise.tasks.labels.sources.function import Function
from labelwise.tasks.labels.sources.lookup import Lookup
from labelwise.tasks.labels.sources.protocol import LabelSource
from labelwise.tasks.labels.sources.queue import Queue
from labelwise.tasks.labels.sources.row_function import RowFunction, takes_values
from labelwise.tasks.labels.sources.sheet import People
from labelwise.tasks.labels.sources.simulator import Simulator
from labelwise.tasks.runtime.job import Job


def label_source(job: Job) -> LabelSource:
    settings, given = job.settings, job.given
    if given.oracle is not None:
        are_named = given.targets_named or settings.classes or job.study.ledger.read().entries
        rename = None if are_named else lambda names: job.settle(target=names)
        function = Function(given.oracle, label_rules(settings), job.compute.blas_threads, rename)
        if takes_values(given.oracle, is_generated=bool(settings.inputs) and given.pool is None):
            return RowFunction(job.workspace, given.oracle, function, given.pool)
        return function
    if settings.labels:
        return Lookup(job.workspace, settings)
    if settings.command or settings.oracle:
        simulator = Simulator(job.workspace, settings, job.workdir, given.pool)
        return Queue(simulator, given.waits_for_queue) if settings.submit else simulator
    return People(job.workspace, settings)


def withdraw_jobs(job: Job, pending: Collection[int]) -> None:
    """Whatever the source is now, an earlier one may have left jobs in a queue."""
    queue = Queue(Simulator(job.workspace, job.settings, job.workdir))
    queue.withdraw(pending if job.settings.submit else ())
