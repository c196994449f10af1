"""The goal of --maximize and --minimize: the best rows that meet the requirements."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from labelwise.numerics.arrays import Bools, Floats, Ints, stream
from labelwise.numerics.goals.belief import Belief
from labelwise.numerics.goals.optimum import Optimum
from labelwise.numerics.goals.pareto import on_front
from labelwise.numerics.goals.prospects import Contest, contest
from labelwise.storage.pool.stored import typed_cells
from labelwise.storage.study.answer import Answer, BestRows, Estimate, Prospects, RankedRow
from labelwise.tasks.goals.knowledge import Knowledge
from labelwise.tasks.goals.seeking import SeekingGoal
from labelwise.tasks.model.beliefs import past_bounds

_SHOWN = 10
_CLEAR_LEAD = 0.5  # in deviations of an estimate
_CLEAR_CHANCE = 0.05  # rows whose chances to win are closer go by their predictions
_MOST_RIVALS = 200
_MOST_CHALLENGERS = 600


class BestRowsGoal(SeekingGoal):
    sampler = "optimum-seeking"
    confirms = True

    def acquisition(self, knowledge: Knowledge, left: float) -> Optimum:
        return Optimum(self.settings.question, knowledge.surrogates, knowledge.labelled, left)

    def conclude(self, knowledge: Knowledge, blank: Answer) -> Answer:
        best = _Ranking(knowledge, self.acquisition(knowledge, 0.0)).best_rows()
        return blank.model_copy(update={"best": best})


@dataclass(frozen=True)
class _Ranking:
    knowledge: Knowledge
    optimum: Optimum

    def best_rows(self) -> BestRows:
        question, training = self.optimum.question, self.knowledge.training
        leading = self._leading_places()
        measured = self._described(training.rows[leading], training.raw[leading], noisy=False)
        for row, place in zip(measured, leading.tolist(), strict=True):
            labels = zip(self.knowledge.settings.target, training.labels[place], strict=True)
            row.measured = {name: float(value) for name, value in labels if not np.isnan(value)}
            row.row_id = row.row_id or training.names[place]
        promising, prospects = self._unmeasured()
        return BestRows(
            objectives={
                name: "maximize" if sign > 0 else "minimize" for name, sign in question.objectives
            },
            requirements=list(map(str, question.requirements)),
            requirements_met=bool(self._meets.any()),
            measured=measured,
            promising=promising,
            prospects=prospects,
            by_round={name: self._by_round(name, sign) for name, sign in question.objectives},
        )

    def _leading_places(self) -> Ints:
        """Labelled rows rank by their estimates, so that the winner is not just the luckiest."""
        if not self._meets.any():
            return np.argsort(self._shortfalls, kind="stable")[:_SHOWN]
        estimates = self.optimum.signed_means(self._moments)
        places = np.flatnonzero(self._meets)
        places = places[np.argsort(-estimates[places, 0], kind="stable")]
        if estimates.shape[1] > 1:
            return np.asarray(places[on_front(estimates[places])])
        # The best measurement is always shown, and wins unless another row is clearly ahead.
        ((name, sign),) = self.optimum.question.objectives
        record = int(np.argmax(sign * self._labels(name)[places]))
        lead = estimates[places[0], 0] - estimates[places[record], 0]
        is_level = lead < _CLEAR_LEAD * np.sqrt(self._moments[name][1][places[record]])
        place = 0 if is_level else min(record, _SHOWN - 1)
        return np.insert(np.delete(places, record), place, places[record])[:_SHOWN]

    def _unmeasured(self) -> tuple[list[RankedRow], Prospects | None]:
        """The rows likeliest to be better, and what one more batch or all rows might bring."""
        knowledge, progress, optimum = self.knowledge, self.knowledge.progress, self.optimum
        sizes = [len(each.rows) for each in progress.rounds] or [_SHOWN]
        batch = min(knowledge.settings.batch or int(np.median(sizes)) or 1, _MOST_CHALLENGERS)
        failed = sorted(progress.labels.failed.keys() - progress.labelled)
        excluded = progress.labelled.union(failed)
        found = knowledge.search(optimum, label="Ranking the pool", count=batch, excluded=excluded)
        order = knowledge.ranked(optimum, found, batch, failed)[:_MOST_CHALLENGERS]
        if not len(order):
            return [], None
        Z = knowledge.pool.encoding(found.raw[order])
        result = contest(
            optimum.question,
            self._beliefs,
            knowledge.labelled[self._rivals()],
            Z,
            stream(knowledge.settings.seed, "contest"),
        )
        expected = optimum.expected(optimum.moments(Z))
        shown = np.lexsort((-expected, -(result.wins.mean(axis=0) // _CLEAR_CHANCE)))[:_SHOWN]
        promising = self._described(found.rows[order[shown]], found.raw[order[shown]], noisy=True)
        for row, chance in zip(promising, result.wins[:, shown].mean(axis=0), strict=True):
            row.chance_better, row.pending = float(chance), row.row in progress.pending
        return promising, self._prospects(result, min(batch, len(order)))

    def _prospects(self, result: Contest, batch: int) -> Prospects:
        succeeds = result.wins[:, :batch].any(axis=1)
        gains = np.where(result.wins, result.leads, 0)[succeeds, :batch].max(axis=1)
        has_gain = len(self.optimum.question.objectives) == 1 and self._meets.any() and len(gains)
        return Prospects(
            chance_in_pool=result.wins.any(axis=1).mean(),
            next_labels=batch,
            chance_in_next_labels=succeeds.mean(),
            likely_gain=float(np.median(gains)) if has_gain else None,
        )

    def _rivals(self) -> Ints:
        places = np.flatnonzero(self._meets)
        return places[np.argsort(-self.optimum.expected(self._moments)[places])[:_MOST_RIVALS]]

    def _described(self, rows: Ints, raw: Floats, *, noisy: bool) -> list[RankedRow]:
        pool, requirements = self.knowledge.pool, self.optimum.question.requirements
        Z, inside = pool.encoding(raw), rows[rows >= 0]
        spreads = {name: belief.spread(Z) for name, belief in self._beliefs.items()}
        ends = {
            name: belief.quantiles(spreads[name], noisy=noisy).tolist()
            for name, belief in self._beliefs.items()
        }
        chances = np.ones(len(rows))
        for name in {each.name for each in requirements}:
            own = [each for each in requirements if each.name == name]
            chances *= self._beliefs[name].probability_of_all(spreads[name], own)
        ids, columns = (
            dict(zip(inside.tolist(), pool.row_ids(inside), strict=True)),
            pool.schema.columns,
        )
        return [
            RankedRow(
                row=row if row >= 0 else None,
                row_id=ids.get(row, ""),
                inputs=typed_cells(columns, raw[place, : len(columns)]),
                measured={},
                estimates={
                    name: Estimate(value=each[place][0], low=each[place][1], high=each[place][2])
                    for name, each in ends.items()
                },
                chance_to_meet=float(chances[place]) if requirements else None,
            )
            for place, row in enumerate(rows.tolist())
        ]

    def _by_round(self, name: str, sign: int) -> list[tuple[int, float]]:
        """Labels that were not asked for count as a round before the first."""
        rounds = self.knowledge.progress.rounds
        number = {row: index + 1 for index, each in enumerate(rounds) for row in each.rows}
        numbers = np.array([number.get(row, 0) for row in self.knowledge.training.rows.tolist()])
        values = np.where(self._meets, sign * self._labels(name), -np.inf)
        groups = [values[numbers == each] for each in np.unique(numbers)]
        bests = accumulate((float(group.max()) for group in groups), max)
        points = zip(accumulate(map(len, groups)), bests, strict=True)
        return [(count, sign * best) for count, best in points if best > -np.inf]

    def _labels(self, name: str) -> Floats:
        return self.knowledge.training.labels[:, self.knowledge.settings.target.index(name)]

    def _values(self, name: str) -> Floats:
        """The labelled rows' labels, or their estimates where this target is missing."""
        targets, estimates = self.knowledge.settings.target, self._moments[name][0]
        sides = self.knowledge.observations.sides[:, targets.index(name)]
        labels = past_bounds(self._labels(name), sides)
        return np.where(np.isnan(labels), self.optimum.surrogates[name].inverse(estimates), labels)

    @cached_property
    def _meets(self) -> Bools:
        """Which labelled rows have every objective measured, and meet every requirement."""
        question = self.optimum.question
        measured = [~np.isnan(self._labels(name)) for name, _ in question.objectives]
        held = [each.holds(self._values(each.name)) for each in question.requirements]
        return np.asarray(np.all([*measured, *held], axis=0))

    @property
    def _shortfalls(self) -> Floats:
        """How far each labelled row is from the requirements, in each target's deviations."""
        total = np.zeros(len(self.knowledge.labelled))
        for each in self.optimum.question.requirements:
            values = self._values(each.name)
            total -= np.minimum(each.margin(values), 0) / (values.std() or 1)
        return total

    @cached_property
    def _moments(self) -> dict[str, tuple[Floats, Floats]]:
        return dict(self.optimum.moments(self.knowledge.labelled))

    @cached_property
    def _beliefs(self) -> dict[str, Belief]:
        return {name: Belief.of(each) for name, each in self.optimum.surrogates.items()}
