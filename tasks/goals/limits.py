"""The goal of --find: which rows meet a condition, and what share of the pool they are."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from labelwise.numerics.arrays import Floats
from labelwise.numerics.features.encoding import Encoding
from labelwise.numerics.goals.batch import Acquisition
from labelwise.numerics.goals.belief import Belief
from labelwise.numerics.goals.conditions import Condition
from labelwise.numerics.goals.limit import Limits
from labelwise.storage.records import DamagedError, key_of
from labelwise.storage.study.answer import Answer
from labelwise.tasks.goals.knowledge import Knowledge
from labelwise.tasks.goals.search import Search
from labelwise.tasks.goals.seeking import SeekingGoal
from labelwise.tasks.model.beliefs import Beliefs
from labelwise.tasks.model.observations import WeightedRows
from labelwise.tasks.model.stored_model import StoredModel, load_model, save_model


class LimitsGoal(SeekingGoal):
    sampler = "limit-seeking"
    starts_at_the_edges = True

    def acquisition(self, knowledge: Knowledge, left: float) -> Acquisition:
        return Limits(self.settings.question.limits, knowledge.surrogates, left)

    def answer_key(self, knowledge: Knowledge) -> str:
        """It rests on the model, and on the rows that it has added to the model's file."""
        model = _current_model(knowledge)
        census = list(model.observations.census) if model and model.observations else []
        counted = all(str(each) in census for each in self.settings.question.limits)
        return key_of(knowledge.key, model and model.outcome.key, counted or _is_whole(knowledge))

    def conclude(self, knowledge: Knowledge, blank: Answer) -> Answer | None:
        if (model := _current_model(knowledge)) is None:
            return None
        conditions, observations = self.settings.question.limits, knowledge.observations
        if not _is_whole(knowledge):
            census = {str(each): _census(knowledge, each) for each in conditions}
            observations = replace(observations, census=census)
        model = replace(model, observations=observations)
        save_model(knowledge.work.study.model_path, model)
        limits = list(map(Beliefs(model).limit, conditions))
        return blank.model_copy(update={"key": self.answer_key(knowledge), "limits": limits})


def _current_model(knowledge: Knowledge) -> StoredModel | None:
    with suppress(DamagedError):
        model = load_model(knowledge.work.study.model_path)
        if model.outcome.labels_key == knowledge.progress.key:
            return model
    return None


def _is_whole(knowledge: Knowledge) -> bool:
    """Whether the model's sample is the whole pool."""
    return len(knowledge.observations.sample) == knowledge.pool.rows


def _census(knowledge: Knowledge, condition: Condition) -> WeightedRows:
    """A uniform sample holds too few rows of a rare kind, so draw from each side of the limit."""
    sample, training = knowledge.observations.sample, knowledge.training
    has_label = ~np.isnan(training.labels[:, knowledge.settings.target.index(condition.name)])
    belief = Belief.of(knowledge.surrogates[condition.name])
    appeal = partial(_census_appeal, knowledge.pool.encoding, belief, condition)
    search = Search(appeal, len(sample) // 4, training.rows[has_label], knowledge.settings.seed)
    label = f"Counting rows with {condition}"
    found = search.run(knowledge.work, knowledge.pool, label, key_of(knowledge.key, label))
    return WeightedRows(found.raw[:, : sample.shape[1]], found.mass)


def _census_appeal(encoding: Encoding, belief: Belief, condition: Condition, raw: Floats) -> Floats:
    chances = belief.probability(belief.spread(encoding(raw)), condition)
    return np.log(np.column_stack([chances, 1 - chances]) + 1e-9)
