"""--find: how much of the pool meets each condition, and where those rows lie."""

from functools import cached_property, partial

import numpy as np

from labelwise.storage.study.answer import Limit
from labelwise.tasks.model.beliefs import Beliefs
from labelwise.tasks.progress.answers import describe_limit
from labelwise.tasks.report import plots
from labelwise.tasks.report.answer_tables import limit_in_short, limit_table
from labelwise.tasks.report.parts import Headline, Panel, Section, attempt
from labelwise.tasks.report.projection import project
from labelwise.tasks.report.views.base import GoalView

_MAP_ROWS = 4000


class LimitsView(GoalView):
    title = "The answer"

    def headlines(self) -> list[Headline]:
        if (answer := self.evidence.status.answer) is None:
            return [self.unanswered()]
        return [
            Headline(*limit_in_short(limit), describe_limit(limit, answer.pool_rows))
            for limit in answer.limits
        ]

    def sections(self) -> list[Section]:
        if (answer := self.evidence.status.answer) is None:
            return []
        hint = "`labelwise predict` gives each row's chance."
        return [
            Section(
                f"Which rows have {limit.condition}",
                attempt({"Where they lie": partial(self._map, limit)})
                | {"How many there are": Panel(hint, table=limit_table(limit, answer.pool_rows))},
            )
            for limit in answer.limits
        ]

    @cached_property
    def _beliefs(self) -> Beliefs:
        return Beliefs(self.evidence.model)

    def _map(self, limit: Limit) -> Panel:
        beliefs = self._beliefs
        condition, census = beliefs.condition(limit.condition), beliefs.observations.census
        raw = (
            census[limit.condition].raw
            if limit.condition in census
            else beliefs.observations.sample
        )
        raw = raw[:: -(-len(raw) // _MAP_ROWS)]
        chances = beliefs.probability(raw, condition)
        target = self.evidence.model.targets.index(limit.target)
        points, names, scaled = project(self.evidence, raw, target)
        bands = np.searchsorted([0.05, 0.5, 0.95], chances)
        groups = {name: points[bands == band] for band, name in enumerate(plots.CHANCES)}
        caption = f"{len(raw):,} of the pool's rows, by their chance to meet the condition."
        caption += " The rarer side is shown more densely." * (limit.condition in census)
        return Panel(caption, plots.scatter(groups, scaled=scaled), axes=names)
