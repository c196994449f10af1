"""The Prefect flow that takes a study through its stages, by hand or on a schedule."""

from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.states import Completed

from labelwise.flows.dashboard.runs import printable
from labelwise.flows.engine import as_task, failed, run_name
from labelwise.flows.tracking import tracked
from labelwise.numerics.errors import LabelwiseError
from labelwise.storage.study.folder import BusyError
from labelwise.tasks.pipeline.stages import Stages

read_pool = as_task("Read the pool", Stages.read_pool)
take_in_labels = as_task("Take in labels", Stages.take_in_labels)
score_pool = as_task("Score the pool", Stages.score_pool)
check_budget = as_task("Check the budget", Stages.check_budget)
fit_so_far = as_task("Fit before round {round}", Stages.fit_model)
choose_rows = as_task("Choose rows, round {round}", Stages.choose_rows)
collect_labels = as_task("Collect labels, round {round}", Stages.collect_labels)
fit_model = as_task("Fit the model", Stages.fit_model)
recover_network = as_task("Recover the network", Stages.recover_network)
answer_question = as_task("Answer the question", Stages.answer_question)
write_report = as_task("Write the report", Stages.write_report)


@flow(name="labelwise-study", flow_run_name=run_name, persist_result=False, retries=0)
def study_flow(study: str) -> State[Any]:
    """Take in the labels that have come, go as far as they allow, and refresh the report.

    Args:
        study: The absolute path of a study that `labelwise run` has started.
    """
    try:
        with tracked(study) as run:
            pool = read_pool(run)
            labels = take_in_labels(run, pool)
            scores = score_pool(run, pool)
            labels = check_budget(run, labels, scores)
            while run.wants_labels():
                so_far = fit_so_far(run, labels, final=False) if run.chooses_by_fit() else labels
                if not (rows := choose_rows(run, so_far)):
                    break
                labels = collect_labels(run, rows)
            result = labels
            if run.can_fit():
                fit = fit_model(run, labels, final=True)
                result = recover_network(run, fit)
            write_report(run, answer_question(run, result))
    except BusyError as busy:
        return Completed(name="Skipped", message=printable(str(busy)))
    except LabelwiseError as error:
        return failed(error)
    return Completed(message=run.summary)
