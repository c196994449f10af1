"""--maximize and --minimize: the best rows measured, those to try next, and the search so far."""

from functools import partial

import numpy as np

from labelwise.numerics.arrays import Floats
from labelwise.storage.study.answer import BestRows
from labelwise.tasks.progress.answers import describe_prospects, describe_winner
from labelwise.tasks.report import plots
from labelwise.tasks.report.answer_tables import best_in_short, best_tables
from labelwise.tasks.report.parts import Headline, Panel, Section, attempt
from labelwise.tasks.report.views.base import GoalView


class BestRowsView(GoalView):
    title = "The answer"

    @property
    def _best(self) -> BestRows | None:
        answer = self.evidence.status.answer
        return answer.best if answer else None

    def headlines(self) -> list[Headline]:
        if (best := self._best) is None:
            return [self.unanswered()]
        words = f"{describe_winner(best)}\n{describe_prospects(best)}"
        return [Headline(*best_in_short(best), words)]

    def sections(self) -> list[Section]:
        if (best := self._best) is None:
            return []
        panels = {
            title: Panel(caption, table=table, is_wide=True)
            for title, (table, caption) in best_tables(best).items()
        }
        makers = {f"The best {name} so far": partial(_course, best, name) for name in best.by_round}
        panels |= attempt(makers | {"All labelled rows": partial(self._labelled, best)})
        question = str(self.evidence.settings.question)
        return [Section(question[0].upper() + question[1:], panels)]

    def _labelled(self, best: BestRows) -> Panel | None:
        """Along the question's first two targets, or else its one target in the order of merit."""
        observations = self.evidence.model.observations if self.targets else None
        names = self.evidence.settings.question.targets[:2]
        if observations is None or not set(names) <= set(observations.targets):
            return None
        labels = observations.labels[:, [observations.targets.index(name) for name in names]]
        if len(names) == 1:
            return Panel(
                "The model's predictions for the pool, beside the labels that the search bought.",
                plots.histograms(self._predicted(names[0]), labels[~np.isnan(labels)]),
                axes=(names[0], ""),
            )
        top = np.array(
            [[row.measured.get(name, np.nan) for name in names] for row in best.measured]
        )
        groups = {"labelled": labels, "best" if best.requirements_met else "nearest": top}
        image = plots.scatter(groups, scaled=(True, True))
        return Panel("Each row as it was measured.", image, axes=(names[0], names[1]))

    def _predicted(self, name: str) -> Floats:
        subject = self.evidence.subject(self.evidence.model.targets.index(name))
        return subject.unit * subject.values


def _course(best: BestRows, name: str) -> Panel | None:
    if len(best.by_round[name]) < 2:
        return None
    among = ", among the rows that meet the requirements" * bool(best.requirements)
    image = plots.steps(*np.transpose(best.by_round[name]))
    return Panel(f"The best value measured after each round{among}.", image, axes=("labels", name))
