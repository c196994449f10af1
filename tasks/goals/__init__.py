"""What a study buys its labels for. `goal_of` is the one place that tells the goals apart."""

from collections.abc import Callable

from labelwise.numerics.goals.question import Question
from labelwise.storage.study.settings import Settings
from labelwise.tasks.goals.base import Goal
from labelwise.tasks.goals.best_rows import BestRowsGoal
from labelwise.tasks.goals.limits import LimitsGoal

# The first that applies is the study's.
GOALS: dict[type[Goal], Callable[[Question], bool]] = {
    BestRowsGoal: lambda question: bool(question.objectives),
    LimitsGoal: lambda question: bool(question.limits),
    Goal: lambda question: True,
}


def goal_of(settings: Settings, *, has_function: bool = False) -> Goal:
    """`has_function` says that a Python caller's own function gives the labels."""
    kind = next(kind for kind, applies in GOALS.items() if applies(settings.question))
    return kind(settings, has_function or any((settings.labels, settings.oracle, settings.command)))
