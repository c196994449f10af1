"""What a backtest judges a study by. A new goal or kind of target adds a file and a line."""

from collections.abc import Callable

from labelwise.storage.study.settings import Settings
from labelwise.tasks.backtest.measures.base import Measure
from labelwise.tasks.backtest.measures.best_rows import BestRowsFound
from labelwise.tasks.backtest.measures.kinds import CurveRmse, ErrorRate
from labelwise.tasks.backtest.measures.limits import RowsMisplaced
from labelwise.tasks.backtest.measures.rmse import HeldOutRmse

# The first that applies is the backtest's.
MEASURES: dict[type[Measure], Callable[[Settings], bool]] = {
    BestRowsFound: lambda settings: bool(settings.question.objectives),
    RowsMisplaced: lambda settings: bool(settings.question.limits),
    ErrorRate: lambda settings: bool(settings.classes),
    CurveRmse: lambda settings: bool(settings.curve),
    HeldOutRmse: lambda settings: True,
}


def measure_of(settings: Settings) -> type[Measure]:
    return next(kind for kind, applies in MEASURES.items() if applies(settings))
