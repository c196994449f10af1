"""What `labelwise best` does. It does not start Prefect."""

import json
import shlex
from contextlib import suppress
from pathlib import Path

from labelwise.numerics.errors import InputError
from labelwise.storage.study.answer import Answer, BestRows, RankedRow, read_answer
from labelwise.storage.study.folder import BusyError, Study
from labelwise.tasks.progress.answers import cell, describe_answer, row_cells
from labelwise.tasks.progress.labels import progress_of


def show_best(folder: Path, *, as_json: bool) -> None:
    answer = _current_answer(Study(folder), f"`labelwise run {shlex.quote(str(folder))}")
    if as_json:
        whole = answer.model_dump(mode="json", exclude={"key", "labels_key", "best"})
        print(json.dumps(whole | (answer.best.model_dump() if answer.best else {}), indent=1))
        return
    print(f"The question: {answer.question}.")
    if best := answer.best:
        title = "The best rows measured" if len(best.objectives) == 1 else "The Pareto front"
        title = title if best.requirements_met else "The nearest rows measured"
        print(f"\n{title}, with 90% intervals of their values free of noise:")
        print(_table(best, best.measured))
        if best.promising:
            print("\nThe most promising rows not yet measured, with 90% prediction intervals:")
            print(_table(best, best.promising))
        print()
    print("\n".join(describe_answer(answer)))


def _current_answer(study: Study, run: str) -> Answer:
    settings = study.manifest().settings
    if not settings.question.targets:
        raise InputError(
            f"{study.path} has no question, so no row is best. Ask one of the labels it has, with "
            f"{run} --maximize {shlex.quote(settings.target[0]) if settings.target else 'NAME'}` "
            "or --minimize, and add a larger --budget to search further."
        )
    answer, current = read_answer(study.path), progress_of(study, settings).key
    if answer is None or (answer.labels_key, answer.question) != (current, str(settings.question)):
        answer = _answer_again(study, answer)
    if answer is None or answer.question != str(settings.question):
        raise InputError(
            f"{study.path} has no answer yet. `labelwise status` says which labels it needs, and "
            f"{run}` takes them in."
        )
    return answer


def _answer_again(study: Study, earlier: Answer | None) -> Answer | None:
    from labelwise.tasks.goals import goal_of
    from labelwise.tasks.pool.prepare import require_pool
    from labelwise.tasks.runtime.compute import computing
    from labelwise.tasks.runtime.monitor import ConsoleMonitor
    from labelwise.tasks.runtime.workspace import Workspace

    settings, monitor = study.manifest().settings, ConsoleMonitor()
    with suppress(BusyError), study.hold(), computing() as compute:
        pool, progress = require_pool(study, settings), progress_of(study, settings)
        return goal_of(settings).answer(Workspace(study, compute, monitor), pool, progress)
    monitor.notice("A run is under way. It brings the answer up to date when it ends.")
    return earlier


def _table(best: BestRows, rows: list[RankedRow]) -> str:
    records = [row_cells(best, row) for row in rows]
    names = [name for name, _ in records[0]]
    lines = [list(map(cell, names)), *([text for _, text in record] for record in records)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
