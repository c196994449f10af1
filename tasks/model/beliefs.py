"""A stored model's chance that a row meets a condition, and the share of the pool that does."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from labelwise.numerics.arrays import Floats, Ints, stream, tiles
from labelwise.numerics.errors import InputError
from labelwise.numerics.features.encoding import Encoding
from labelwise.numerics.features.target_scale import TargetScale
from labelwise.numerics.features.warping import input_warp
from labelwise.numerics.goals.belief import LEVELS, Belief, Spread
from labelwise.numerics.goals.conditions import Condition, parse_condition
from labelwise.numerics.goals.share import count_draws
from labelwise.numerics.goals.surrogate import Inputs, Surrogate, fit_surrogate
from labelwise.storage.study.answer import Estimate, Limit
from labelwise.tasks.model.observations import Observations, WeightedRows
from labelwise.tasks.model.readings import filled_in
from labelwise.tasks.model.stored_model import StoredModel
from labelwise.tasks.model.training import Readings

_WARP_ROWS = 8192
_TILE_CELLS = 2**20
_SURE = 0.95


def inputs_of(observations: Observations, encoding: Encoding) -> Inputs:
    return Inputs(input_warp(encoding(observations.sample[:_WARP_ROWS])), encoding.source)


def surrogate_of(Z: Floats, readings: Readings, inputs: Inputs, scale: TargetScale) -> Surrogate:
    """Each replicate counts as a label, and a bound as the value that is likely to lie past it."""
    Z = Z[readings.line]

    def centres(lines: Ints, values: Floats) -> Floats:
        rough = fit_surrogate(Z[lines], values, inputs, scale)
        centre = rough.moments(Z)[0]
        centre[lines] = rough.held_out
        return rough.inverse(centre)

    labels = filled_in(readings._replace(line=np.arange(len(Z))), centres, scale)
    return fit_surrogate(Z, labels, inputs, scale)


def past_bounds(labels: Floats, sides: Ints) -> Floats:
    """A label such as `<0.1` is kept as 0.1, and must still meet the condition `y < 0.1`."""
    return np.where(sides, np.nextafter(labels, np.copysign(np.inf, sides)), labels)


class _Judge(NamedTuple):
    """One target's belief, and the model of that target alone."""

    belief: Belief
    model: StoredModel

    def spread(self, raw: Floats) -> Spread:
        predicted = self.model.values(raw)[:, 0] if self.belief.trust else None
        return self.belief.spread(self.model.encoding(raw), predicted)


@dataclass(frozen=True)
class Beliefs:
    """Each target's belief is fitted when it is first needed, so other studies pay nothing."""

    model: StoredModel
    _judges: dict[str, _Judge] = field(default_factory=dict)

    @property
    def observations(self) -> Observations:
        if self.model.observations is None:
            raise InputError(
                "This model was stored by an earlier release, without the rows that probabilities "
                "need, and its pool is not at hand. Run `labelwise run` on its study once."
            )
        return self.model.observations

    def condition(self, text: str) -> Condition:
        condition = parse_condition(text, self.model.names)
        if condition.name in self.model.others:
            raise InputError(
                f"A condition needs a numeric target, and {condition.name!r} is none. For the "
                "chance of a class, use predict_proba or the columns of `labelwise predict`."
            )
        return condition

    def belief(self, target: str) -> Belief:
        return self._judge(target).belief

    def probability(self, raw: Floats, condition: Condition) -> Floats:
        """(rows,): the chance that each raw row's label would meet the condition."""
        judge, chances = self._judge(condition.name), np.empty(len(raw))
        for tile in tiles(len(raw), max(256, _TILE_CELLS // self.model.encoding.width)):
            chances[tile] = judge.belief.probability(judge.spread(raw[tile]), condition)
        return chances

    def limit(self, condition: Condition) -> Limit:
        """Labelled rows count as they were measured, and the others by their chances."""
        observations, judge = self.observations, self._judge(condition.name)
        rows = observations.census.get(str(condition)) or observations.unlabelled(condition.name)
        labels, sides = (
            observations.in_pool(condition.name)[1],
            observations.sides_of(condition.name),
        )
        meeting = condition.holds(past_bounds(labels, sides[: len(labels)]))
        counts, chances = self._counts(judge, rows, condition)
        totals = np.rint(np.quantile(meeting.sum() + counts, LEVELS))
        value, low, high = totals / observations.pool_rows
        doubt = np.minimum(chances, 1 - chances)
        return Limit(
            condition=str(condition),
            target=condition.name,
            share=Estimate(value=min(value, 1), low=min(low, 1), high=min(high, 1)),
            misplaced=float(rows.mass @ doubt) / observations.pool_rows,
            in_doubt=float(rows.mass @ (doubt > 1 - _SURE)) / observations.pool_rows,
            measured=len(meeting),
            measured_meeting=int(meeting.sum()),
        )

    def _counts(
        self, judge: _Judge, rows: WeightedRows, condition: Condition
    ) -> tuple[Floats, Floats]:
        if not len(rows.mass):
            return np.zeros(1), np.empty(0)
        spread, Z = judge.spread(rows.raw), self.model.encoding(rows.raw)
        rng = stream(0, "share")
        counts = count_draws(judge.belief, condition, Z, spread=spread, mass=rows.mass, rng=rng)
        return counts, judge.belief.probability(spread, condition)

    def _judge(self, target: str) -> _Judge:
        if target not in self._judges:
            model = self.model.only(self.model.targets.index(target))
            inputs = inputs_of(self.observations, model.encoding)
            raw, labels = self.observations.labelled(target)
            readings = Readings(np.arange(len(raw)), labels, self.observations.sides_of(target))
            surrogate = surrogate_of(model.encoding(raw), readings, inputs, model.fits[0].scale)
            self._judges[target] = _Judge(Belief.of(surrogate, model.fits[0].held_out), model)
        return self._judges[target]


@dataclass(frozen=True)
class ProbabilityColumns:
    """What `predict` adds for a study's --find conditions, as a function of raw rows."""

    beliefs: Beliefs
    conditions: tuple[Condition, ...]

    @classmethod
    def of(cls, model: StoredModel, conditions: Sequence[Condition]) -> Self:
        """A model that is older than the question may lack what some conditions need."""
        known = tuple(
            each for each in conditions if model.observations and each.name in model.targets
        )
        beliefs = Beliefs(model)
        for condition in known:  # fitted here once, and not by every worker
            beliefs.belief(condition.name)
        return cls(beliefs, known)

    def __call__(self, raw: Floats) -> dict[str, Floats]:
        columns = {}
        for each in self.conditions:
            is_alone = sum(other.name == each.name for other in self.conditions) == 1
            name = f"{each.name if is_alone else each}_probability"
            columns[name] = self.beliefs.probability(raw, each)
        return columns
