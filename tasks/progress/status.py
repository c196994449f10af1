"""Where a study stands, as data and in plain words. It reads no pool and loads no model."""

import shlex
from pathlib import Path

from pydantic import BaseModel

from labelwise.numerics.sampling.certificate import Certificate
from labelwise.storage.pool.record import Feature, Growth, read_pool_record
from labelwise.storage.study.answer import Answer, read_answer
from labelwise.storage.study.folder import State, Study
from labelwise.storage.study.outcome import Outcome, read_outcome
from labelwise.tasks.progress.answers import describe_answer
from labelwise.tasks.progress.kind_statements import describe_target
from labelwise.tasks.progress.labels import progress_of
from labelwise.tasks.progress.statements import (
    describe_target_error,
)

ROUGH_ELSEWHERE = (
    "The labels were chosen for the question, so predictions far from its answer are rough."
)


class LabelCounts(BaseModel):
    """`budget` and `spent` are in cost if the study has a cost column; the rest count rows."""

    budget: int | float | None
    have: int
    pending: int
    failed: int
    known: int
    spent: int | float


class Status(BaseModel):
    study: str
    state: State
    error: str | None
    pool_rows: int | None
    features: list[Feature]
    growth: list[Growth]
    labels: LabelCounts
    cost_column: str | None
    target_error: float | None
    rounds: int
    model: Outcome | None
    # Whether labels have come or changed since the model was fitted.
    model_is_stale: bool
    answer: Answer | None = None
    targets: list[str] = []
    sheet: str = "to-label.csv"
    # On replicates, bounds and edited inputs.
    label_notes: list[str] = []
    queue: str | None = None
    wants_guarantee: bool = False

    def speaks_of(self, certificate: Certificate | None) -> bool:
        """That no bound follows is news only to those who asked for one."""
        return self.wants_guarantee or bool(certificate and certificate.bound is not None)


def status_of(study: Study) -> Status:
    settings = study.manifest().settings
    progress, run = progress_of(study, settings), study.last_run()
    record, outcome = read_pool_record(study.path), read_outcome(study.model_path)
    answer = read_answer(study.path)
    return Status(
        study=str(study.path),
        state=run.state,
        error=run.error,
        pool_rows=record.rows if record else None,
        features=record.features if record else [],
        growth=record.growth if record else [],
        labels=LabelCounts(
            budget=None if progress.budget is None else _plain(progress.budget),
            have=len(progress.bought),
            pending=len(progress.pending),
            failed=len(progress.failed),
            known=progress.known,
            spent=_plain(progress.spent),
        ),
        cost_column=settings.cost,
        target_error=settings.target_error,
        rounds=len(progress.rounds),
        model=outcome,
        model_is_stale=outcome is not None and outcome.labels_key != progress.key,
        queue=settings.submit,
        wants_guarantee=bool(settings.epsilon) or settings.sampler == "bss",
        answer=answer if answer and answer.question == str(settings.question) else None,
        targets=list(settings.target),
        sheet=study.sheet_as(settings.sheet_format).name,
        label_notes=progress.notes,
    )


def _plain(number: float) -> int | float:
    return int(number) if float(number).is_integer() else number


def describe_cost(status: Status) -> str:
    labels = status.labels
    pool = f" from a pool of {status.pool_rows:,} rows" if status.pool_rows else ""
    rounds = f", in {status.rounds} rounds" if status.rounds > 1 else ""
    if status.cost_column:
        spent = f"{labels.spent:,.6g} of {labels.budget:,.6g} in {status.cost_column}"
        text = f"{labels.have:,} labels bought{pool}{rounds}, for {spent}."
    else:
        budget = f" of {labels.budget:,}" if labels.budget not in (None, labels.have) else ""
        text = f"{labels.have:,}{budget} labels bought{pool}{rounds}."
    counts = {"pending": labels.pending, "failed": labels.failed, "known before": labels.known}
    others = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    return f"{text} Also {others}." if others else text


def describe_next_step(status: Status, *, study: str | None = None) -> str:
    """`study` is how to write the study's path; by default, as short as it can be from here."""
    path = Path(status.study)
    if study is None:
        here = Path.cwd()
        study = str(path.relative_to(here) if path.is_relative_to(here) else path)
    run = f"`labelwise run {shlex.quote(study)}`"
    if status.state == "running":
        return "A run is under way."
    if status.state == "failed":
        return f"The last run failed: {status.error}\nMend that, then {run} goes on from there."
    if status.state == "interrupted":
        return f"The last run was cut short. {run} goes on from there."
    if status.labels.pending and status.queue:
        return f"{status.labels.pending:,} rows wait for the queue. {run} collects what has ended."
    if status.labels.pending:
        return (
            f"Fill in the {status.labels.pending:,} blank rows of {study}/{status.sheet}, then "
            f"{run}. Type skip for a row that cannot be labelled."
        )
    if status.state == "waiting" or status.model_is_stale:
        return f"New labels are in. {run} goes on with them."
    if status.model is None and not status.rounds:
        return f"The pool is scored. {run} with --target and --budget chooses rows from it."
    goal, verdict = status.target_error, ""
    if goal is not None:
        fitted = status.model.every if status.model else []
        verdict = describe_target_error(fitted * (len(fitted) >= len(status.targets)), goal) + " "
    use = _use_of(status.answer, shlex.quote(study))
    return f"{verdict}{use}, or buy more labels with a larger --budget."


def _use_of(answer: Answer | None, study: str) -> str:
    if answer is None:
        return f"Predict with `labelwise predict {study} FILE --out FILE`"
    if answer.best:
        return f"See the best rows, and those worth trying next, with `labelwise best {study}`"
    return f"Get each row's probability with `labelwise predict {study} --out FILE`"


def describe_result(status: Status) -> list[str]:
    """The answer to the study's question, and each target's error."""
    answer = describe_answer(status.answer) if status.answer else []
    return answer + [
        describe_target(each)[0] for each in (status.model.every if status.model else [])
    ]


def describe(status: Status) -> str:
    lines = [f"Study {Path(status.study).name}: {status.state}.", describe_cost(status)]
    lines += status.label_notes
    lines += describe_answer(status.answer) if status.answer else []
    if status.model:
        if status.state != "done" or status.model_is_stale:
            lines.append("The model so far:")
        said = list(map(describe_target, status.model.every))
        if status.answer:
            lines += [ROUGH_ELSEWHERE, *(each[0] for each in said)]
        else:
            lines += [line for each in said for line in each]
        if status.model.guarantee and status.speaks_of(status.model.certificate):
            lines.append(status.model.guarantee)
        lines += [f"Warning: {each}" for each in status.model.warnings]
    lines += [f"Warning: {growth.statement}" for growth in status.growth[-1:] if growth.drifted]
    return "\n".join([*lines, describe_next_step(status)])
