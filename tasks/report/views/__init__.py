"""The report's sections, in their order. A new goal or kind of target adds a file and a line."""

from collections.abc import Callable

from labelwise.storage.kinds import Classes, Curve
from labelwise.storage.study.settings import Settings
from labelwise.tasks.report.evidence import Evidence
from labelwise.tasks.report.parts import Headline, Section
from labelwise.tasks.report.views.base import GoalView, TargetView
from labelwise.tasks.report.views.best_rows import BestRowsView
from labelwise.tasks.report.views.certificate import certificate_sections
from labelwise.tasks.report.views.choice import choice_sections
from labelwise.tasks.report.views.kinds import ClassView, CurveView
from labelwise.tasks.report.views.limits import LimitsView
from labelwise.tasks.report.views.numbers import NumberView

MOST_TARGETS = 6

# In each, the first that applies is used.
GOAL_VIEWS: dict[type[GoalView], Callable[[Settings], bool]] = {
    BestRowsView: lambda settings: bool(settings.question.objectives),
    LimitsView: lambda settings: bool(settings.question.limits),
    GoalView: lambda settings: True,
}
TARGET_VIEWS: dict[type[TargetView], Callable[[Settings, str], bool]] = {
    ClassView: lambda settings, target: isinstance(settings.kinds[target], Classes),
    CurveView: lambda settings, target: isinstance(settings.kinds[target], Curve),
    NumberView: lambda settings, target: True,
}


def compose(evidence: Evidence) -> tuple[str, list[Headline], list[Section]]:
    """The opening card's title and headlines, and the sections below it."""
    settings = evidence.settings
    every = (_target_view(settings, name)(evidence, name) for name in settings.target)
    targets = [target for target in every if target.is_fitted]
    view = next(kind for kind, applies in GOAL_VIEWS.items() if applies(settings))
    goal = view(evidence, targets)
    shown = targets[:MOST_TARGETS]
    sections = [
        *goal.sections(),
        *(section for target in shown for section in target.what_matters()),
        *(section for target in shown for section in target.accuracy()),
        *choice_sections(evidence),
        *certificate_sections(evidence),
    ]
    return goal.title, goal.headlines(), [section for section in sections if section.panels]


def _target_view(settings: Settings, name: str) -> type[TargetView]:
    return next(kind for kind, applies in TARGET_VIEWS.items() if applies(settings, name))
