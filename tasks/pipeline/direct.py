"""The stages without Prefect, in the order of `study_flow`, and the parts of it that run alone."""

from labelwise.numerics.errors import InputError
from labelwise.storage.pool.stored import Pool
from labelwise.storage.study.folder import Round, State
from labelwise.tasks.pipeline.stages import Reference, Stages
from labelwise.tasks.runtime.job import Job


def run_stages(job: Job) -> State:
    """Take a study as far as it can go."""
    stages = Stages(job)
    conclude(stages, buy_labels(stages))
    return stages.state


def conclude(stages: Stages, labels: Reference) -> None:
    stages.answer_question(_finish(stages, labels) if stages.can_fit() else labels)


def buy_labels(stages: Stages) -> Reference:
    pool = stages.read_pool()
    labels = stages.check_budget(stages.take_in_labels(pool), stages.score_pool(pool))
    while stages.wants_labels():
        so_far = stages.fit_model(labels, final=False) if stages.chooses_by_fit() else labels
        if not (rows := stages.choose_rows(so_far)):
            break
        labels = stages.collect_labels(rows)
    return labels


def select_only(job: Job) -> Round:
    """The first round of a study, with no label source behind it."""
    stages = Stages(job)
    pool = stages.read_pool()
    if not stages.choose_rows(stages.check_budget(pool, stages.score_pool(pool))):
        raise InputError("The budget pays for no row. Raise it.")
    return job.study.rounds()[-1]


def refit_only(job: Job, pool: Pool) -> None:
    """Fit the labels in hand again, as after a correction, and buy nothing."""
    stages = Stages(job, pool)
    stages.answer_question(_finish(stages, stages.read_pool()))


def _finish(stages: Stages, labels: Reference) -> Reference:
    return stages.recover_network(stages.fit_model(labels, final=True))
